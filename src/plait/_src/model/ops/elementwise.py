"""The primitive operations that work element by element, and their values at the edges of their domains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.types import BOOL, DType
from plait._src.engine.ir.value import Operand, Value
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.promotion import Keeps, is_discrete, promoted
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import Elementwise

_SMALLEST_LOGGED, _LOWEST_LOGARITHM = 1e-37, -85.1
"""Smaller numbers, zero and negative ones included, all have this logarithm."""


def safe_reciprocal(x: Value) -> Value:
    """1 / x, and 0 for 0. The inner select keeps an infinity out of the derivative."""
    return x.select(1 / x.select(x, 1), 0)


def safe_log(x: Value, edge: Operand = _LOWEST_LOGARITHM) -> Value:
    too_small = x.map("less", _SMALLEST_LOGGED)
    return too_small.select(edge, too_small.select(1, x).map("log"))


def safe_sqrt(x: Value, edge: Operand = 0) -> Value:
    """`edge` is the result where `x` is not positive."""
    not_positive = x.map("less_equal", 0)
    return not_positive.select(edge, not_positive.select(1, x).map("sqrt"))


def finite(x: Value) -> Value:
    """Infinities become the largest numbers, which can be subtracted from themselves."""
    largest = float(np.finfo(x.dtype).max)
    return x.map("max", -largest).map("min", largest)


def zero_with_slope(x: Value) -> Value:
    """Zero, with the derivative of `x`."""
    bounded = finite(x)
    return bounded - _stop_gradient(bounded)


def _log(x: Value) -> Value:
    return safe_log(x, zero_with_slope(x) * math.exp(-_LOWEST_LOGARITHM) + _LOWEST_LOGARITHM)


def _sqrt(x: Value) -> Value:
    # The slope at 0 is infinite. Overflowing to it in two steps leaves a gradient of 0 as 0, where inf * 0 is NaN.
    largest = float(np.finfo(x.dtype).max)
    return safe_sqrt(x, zero_with_slope(x) * largest * largest)


def _divide(left: Value, right: Value) -> Value:
    return left * safe_reciprocal(right)


def _log_add_exp(left: Value, right: Value) -> Value:
    # In a tie the larger is `left` and the smaller is `right`, so the derivatives are right there too.
    larger, smaller = left.map("max", right), right.map("min", left)
    return larger + (smaller - finite(larger)).map("exp").map("log1p")


def _clip(x: Value, low: Value, high: Value) -> Value:
    return x.map("less", low).select(low, x.map("greater", high).select(high, x))


def _elu(x: Value) -> Value:
    negative = x.map("less", 0)
    return negative.select(negative.select(x, 0).map("exp") - 1, x)


def _straight_through(x: Value) -> Value:
    clipped = _clip(x, x.full(-1), x.full(1))
    return x.map("greater", 0).select(1, -1) + zero_with_slope(clipped)


def _stop_gradient(x: Value) -> Value:
    return x.apply(StopGradient())


def _unchanged(x: Value) -> Value:
    return x


_MEANINGS: dict[str, str | Callable[..., Value]] = {
    "Plus": "add",
    "Minus": "sub",
    "ElementTimes": "mul",
    "ElementDivide": _divide,
    "Pow": "pow",
    "LogPlus": _log_add_exp,
    "Negate": "neg",
    "Abs": "abs",
    "Floor": "floor",
    "Reciprocal": safe_reciprocal,
    "Sqrt": _sqrt,
    "Exp": "exp",
    "Log": _log,
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Asin": "asin",
    "Acos": "acos",
    "Atan": "atan",
    "Sinh": "sinh",
    "Cosh": "cosh",
    "Tanh": "tanh",
    "Asinh": "asinh",
    "Atanh": "atanh",
    "Sigmoid": "sigmoid",
    "StableSigmoid": "sigmoid",
    "ReLU": "relu",
    "ELU": _elu,
    "StraightThrough": _straight_through,
    "Equal": "equal",
    "NotEqual": "not_equal",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "Select": "select",
    "Clip": _clip,
    "StopGradient": _stop_gradient,
    "Pass": _unchanged,
}
"""By operation name: one of the IR's functions, or how to build it."""

_KEEPS = dict.fromkeys(
    [
        "Plus",
        "Minus",
        "ElementTimes",
        "Negate",
        "Abs",
        "Floor",
        "Equal",
        "NotEqual",
        "Less",
        "LessEqual",
        "Greater",
        "GreaterEqual",
        "Clip",
    ],
    Keeps.INTEGERS,
) | dict.fromkeys(["Select", "StopGradient", "Pass"], Keeps.ELEMENTS)

_TITLES = {
    "LogPlus": "log_add_exp",
    "StableSigmoid": "sigmoid",
    "ReLU": "relu",
    "ELU": "elu",
    "Select": "element_select",
}


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    kind: str

    @property
    def op_name(self) -> str:
        return self.kind

    @property
    def title(self) -> str:
        return _TITLES.get(self.kind) or super().title

    def attributes(self) -> dict[str, Any]:
        return {}

    def dtype(self, *operands: Variable) -> DType | None:
        if self.kind == "Select" and any(map(is_discrete, operands[1:])):
            return promoted(self, operands[1:], Keeps.ELEMENTS)
        return promoted(self, operands, _KEEPS.get(self.kind, Keeps.NOTHING))

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        dtypes = super().operand_dtypes(result, *operands)
        return [BOOL, *dtypes[1:]] if self.kind == "Select" and result is not None and result.kind != "f" else dtypes

    def lower(self, context: Lowering, *operands: Value) -> Value:
        meaning = _MEANINGS[self.kind]
        if self.kind == "Select":
            operands = operands[0].cast(operands[1].dtype), *operands[1:]
        if self.kind == "Floor" and operands[0].dtype.kind != "f":
            return operands[0]
        return operands[0].map(meaning, *operands[1:]) if isinstance(meaning, str) else meaning(*operands)
