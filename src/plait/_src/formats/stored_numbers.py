"""The element types of safetensors, and whether a file's numbers survive in a network's type."""

from __future__ import annotations

import numpy as np

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.engine.ir.types import Array, DType
from plait._src.engine.runtime.elements import check_convertible

_IN_NUMPY = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_UPPER_HALVES = {"BF16": ("<u2", np.uint32, np.float32), "F8_E5M2": ("u1", np.uint16, np.float16)}
"""Types whose bits are the upper half of a wider float's."""
_FINITE_FLOAT8 = {"F8_E4M3": (3, 7, [0x7F, 0xFF]), "F8_E4M3FNUZ": (3, 8, [0x80]), "F8_E5M2FNUZ": (2, 16, [0x80])}
"""The bits of the fraction, the bias of the exponent, and the codes of NaN."""


def decode_elements(data: bytes, kind: str) -> Array:
    """Exactly, as a flat array. A type that NumPy lacks is widened."""
    if kind in _IN_NUMPY:
        return np.frombuffer(data, _IN_NUMPY[kind])
    if kind in _UPPER_HALVES:
        half, whole, real = _UPPER_HALVES[kind]
        halves = np.frombuffer(data, half)
        return np.left_shift(halves, 8 * halves.itemsize, dtype=whole).view(real)
    if kind in _FINITE_FLOAT8:
        return _float8_table(*_FINITE_FLOAT8[kind])[np.frombuffer(data, np.uint8)]
    raise UnsupportedError(f"its elements are {kind}, which Plait cannot read", hint="Save it as float32.")


def _float8_table(fraction_bits: int, bias: int, nans: list[int]) -> Array:
    exponents, fractions = np.divmod(np.arange(128), 2**fraction_bits)
    significands = np.where(exponents > 0, fractions + 2**fraction_bits, fractions)
    sizes = significands * 2.0 ** (np.maximum(exponents, 1) - bias - fraction_bits)
    table = np.concatenate([sizes, -sizes], dtype=np.float32)
    table[nans] = np.nan
    return table


def check_survives(array: Array, dtype: DType) -> None:
    """A real number may be rounded. It may not overflow, and a whole number may not change at all."""
    check_convertible(array, dtype)
    is_real = array.dtype.kind == "f"
    if dtype.kind != "f" or (is_real and array.itemsize <= dtype.itemsize):
        return
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = array.astype(dtype)
        is_lost = np.isinf(narrowed) & np.isfinite(array) if is_real else narrowed.astype(array.dtype) != array
    if is_lost.any():
        raise DataError(f"it holds {array[is_lost][0]}, which {dtype} cannot")
