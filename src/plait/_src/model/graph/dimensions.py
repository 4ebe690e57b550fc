"""Declared shapes, and checking the sizes and element types that users pass."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.engine.ir.types import ELEMENT_TYPES, FLOAT32, FLOAT64, INT32, INT64, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dialects import Dialect

ShapeLike: TypeAlias = int | Sequence[int]
"""A shape, or one size for a shape of one axis."""

INFERRED = -1
"""A size that the first use settles for good."""
FREE = -3
"""A size that each call settles anew."""
UNKNOWN_SHAPE: Dims = (-2,)
_CHOICES = "float32 or float64, or else bool, int32 or int64"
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
    """One of the five element types. Narrower integers widen."""
    try:
        result: DType = np.dtype(_OTHER_SPELLINGS.get(dtype, dtype))
    except TypeError:
        raise ArgumentError(f"the element type must be {_CHOICES}, not {dtype!r}") from None
    if result == np.float16:
        raise UnsupportedError("float16 is not supported", hint="Use float32.")
    if result.kind in "iu":
        return INT32 if np.can_cast(result, INT32) else INT64
    if result not in ELEMENT_TYPES:
        raise ArgumentError(f"the element type must be {_CHOICES}, not {result}")
    return result


def as_real_dtype(dtype: Any) -> DType:
    """Where only floating point will do, an integer or bool type stands for float32."""
    result = as_dtype(dtype)
    return result if result.kind == "f" else FLOAT32


def as_dtype_in(dialect: Dialect, dtype: Any) -> DType:
    """CNTK has no integers."""
    return as_real_dtype(dtype) if dialect.is_cntk else as_dtype(dtype)
