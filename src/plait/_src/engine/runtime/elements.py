"""The types of the elements of data, and converting between them without changing a whole number."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, UnsupportedError
from plait._src.engine.ir.types import BOOL, ELEMENT_TYPES, FLOAT32, INT64, Array, DType

_UINT32 = np.dtype(np.uint32)
_UINT64 = np.dtype(np.uint64)


def element_type(dtype: Any) -> DType:
    """One of the element types from any of its names; float32 from None."""
    if dtype is None or (isinstance(dtype, str) and dtype == "float"):
        return FLOAT32
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        raise ArgumentError(f"{dtype!r} is not a type of number", hint="Use np.float32 or np.float64.") from None
    if found == np.float16:
        raise UnsupportedError("float16 is not supported", hint="Use np.float32 or np.float64.")
    if found not in ELEMENT_TYPES:
        raise ArgumentError(f"the elements must be float32 or float64, or else bool, int32 or int64, not {found}")
    return found


def sparse_element_type(dtype: Any) -> DType:
    found = element_type(dtype)
    if found.kind != "f":
        raise ArgumentError(f"the elements of sparse data must be float32 or float64, not {found}")
    return found


def type_that_holds(dtype: DType) -> DType:
    """The type for dense data whose variable is not known. Short integers, such as pixels, become floats."""
    native = np.dtype(dtype.type)
    if native in (_UINT32, _UINT64):
        return INT64
    return element_type(native) if native.kind == "f" or native in ELEMENT_TYPES else FLOAT32


def check_convertible(array: Array, dtype: DType) -> None:
    """Floats take any number, and round it. Integers and bools take only the numbers that they can hold."""
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype) or not array.size:
        return
    is_float = array.dtype.kind == "f"
    if is_float:
        fractions = array[~np.isfinite(array) | (array != np.floor(array))]
        if fractions.size:
            raise DataError(f"the elements are {dtype}, and {fractions[0]} is not a whole number")
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for number in int(array.min()), int(array.max()):
        if not least <= number <= most:
            raise DataError(f"the elements are {dtype}, from {least} to {most}, and {number} is out of that range")
        if is_float and abs(number) >= 2 ** (np.finfo(array.dtype).nmant + 1):
            raise DataError(
                f"the elements are {dtype}, and {number} came as {array.dtype}, which may have rounded it",
                hint="Pass an array of integers. Readers give float32, which is exact below 2**24.",
            )


def converted(array: Array, dtype: DType) -> Array:
    """The same numbers with this element type. It is the array itself if that has the type already."""
    check_convertible(array, dtype)
    return array.astype(dtype, copy=False)
