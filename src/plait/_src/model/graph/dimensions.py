"""Declared shapes, and checking the sizes and element types that users pass."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.engine.runtime.batches import Dims

INFERRED = -1
"""A size that the first use settles for good."""
FREE = -3
"""A size that each call settles anew."""
UNKNOWN_SHAPE: Dims = (-2,)
_OTHER_SPELLINGS: dict[Any, DType] = {"float": FLOAT32, "double": FLOAT64, 1: FLOAT32, 2: FLOAT64}


def as_dims(shape: Any) -> Dims:
    sizes = tuple(shape) if np.iterable(shape) else (shape,)
    for size in sizes:
        if not isinstance(size, numbers.Real) or size % 1 != 0:
            hint = "For half of a size, write size // 2." if isinstance(size, float) else ""
            raise ArgumentError(f"a size must be a whole number, not {size!r}", hint=hint)
        if size < 0 and size not in (INFERRED, FREE):
            raise ArgumentError(f"a size cannot be {size}")
    return tuple(map(int, sizes))


def as_dtype(dtype: Any) -> DType:
    try:
        result: DType = np.dtype(_OTHER_SPELLINGS.get(dtype, dtype))
    except TypeError:
        raise ArgumentError(f"the element type must be float32 or float64, not {dtype!r}") from None
    if result == np.float16:
        raise UnsupportedError("float16 is not supported", hint="Use float32.")
    if result.kind in "iub":
        return FLOAT32
    if result not in (FLOAT32, FLOAT64):
        raise ArgumentError(f"the element type must be float32 or float64, not {result}")
    return result
