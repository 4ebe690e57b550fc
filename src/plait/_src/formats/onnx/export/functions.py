"""The functions of `Map`, where ONNX has them under another name, lacks them, or leaves cases open."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.ir.types import BOOL, FLOAT32, DType
from plait._src.formats.onnx.export.tensors import Tensor, stored_as

_RENAMED = {
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
}
_OF_BOOLS = {"and": "And", "min": "And", "or": "Or", "max": "Or", "xor": "Xor"}
_ONLY_FLOAT32 = {"tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"}
"""ONNX Runtime has no other kernels for these."""


def mapped(function: str, operands: Sequence[Tensor], dtype: DType) -> Tensor:
    if function == "select":
        chosen, otherwise = (x.cast(stored_as(dtype)) for x in operands[1:])
        return chosen.where(operands[0], otherwise)
    if dtype == BOOL and function in _OF_BOOLS:
        return operands[0].cast(BOOL).map(_OF_BOOLS[function], operands[1].cast(BOOL))
    x, *others = (each.cast(stored_as(dtype)) for each in operands)
    match function:
        case "not_equal":
            return ~x.map("Equal", *others)
        case "log1p":
            return _log1p(x)
        case "expm1":
            return (x * 0.5).map("Tanh") * (x.map("Exp") + 1)
        case "quotient":
            return _quotient(x, *others)
        case "fmod":
            return _fmod(x, *others)
        case _ if function in _ONLY_FLOAT32:
            return x.cast(FLOAT32).map(function.capitalize()).cast(x.dtype)
    return x.map(_RENAMED.get(function, function.capitalize()), *others)


def _log1p(x: Tensor) -> Tensor:
    """The logarithm is scaled back by as much as adding 1 has rounded `x`."""
    logarithm, rounded = (x + 1).map("Log"), (x + 1) - 1
    scaled = (logarithm * (x / rounded)).where(rounded, x)
    return logarithm.where(rounded.map("Equal", x), scaled)


def _quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Dividing integers by 0 or -1 can end the process, and padding may hold either. Multiplying gives those."""
    if divisor.number not in (None, 0, -1):
        return dividend / divisor
    is_safe = (divisor > 0) | (divisor < -1)
    return (dividend / divisor.where(is_safe, 1)).where(is_safe, dividend * divisor)


def _fmod(dividend: Tensor, divisor: Tensor) -> Tensor:
    """ONNX Runtime would take integers through double precision."""
    if dividend.dtype.kind == "f":
        return dividend.map("Mod", divisor, fmod=1)
    return (dividend - _quotient(dividend, divisor) * divisor).where(divisor, 0)
