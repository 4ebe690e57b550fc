"""Arithmetic and activation functions, element by element."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.ir.errors import entry_point
from plait.ir.value import Value
from plait.ops.broadcasting import Elementwise

_SMALLEST_LOGGED = 1e-37
"""Smaller numbers, zero and negative ones included, have this one's logarithm: -85.1."""


def safe_reciprocal(x: Value) -> Value:
    """1 / x, and 0 for 0. The inner select keeps an infinity out of the derivative."""
    return x.select(1 / x.select(x, 1), 0)


def safe_log(x: Value) -> Value:
    return x.map("max", _SMALLEST_LOGGED).map("log")


def safe_sqrt(x: Value) -> Value:
    """The root of a negative number is 0, and so is the derivative there and at 0."""
    not_positive = x.map("less_equal", 0)
    return not_positive.select(0, not_positive.select(1, x).map("sqrt"))


def _divide(left: Value, right: Value) -> Value:
    return left * safe_reciprocal(right)


_MEANINGS: dict[str, str | Callable[..., Value]] = {
    "Plus": "add",
    "Minus": "sub",
    "ElementTimes": "mul",
    "ElementDivide": _divide,
    "Pow": "pow",
    "Negate": "neg",
    "Abs": "abs",
    "Reciprocal": safe_reciprocal,
    "Sqrt": safe_sqrt,
    "Exp": "exp",
    "Log": safe_log,
    "StableSigmoid": "sigmoid",
    "Tanh": "tanh",
    "ReLU": "relu",
}
"""By operation name: one of the IR's functions, or how to build it."""


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    kind: str

    @property
    def op_name(self) -> str:
        return self.kind

    def attributes(self) -> dict[str, Any]:
        return {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        meaning = _MEANINGS[self.kind]
        return operands[0].map(meaning, *operands[1:]) if isinstance(meaning, str) else meaning(*operands)


@entry_point
def plus(left: Any, right: Any, name: str = "") -> Function:
    """The sum, also written `left + right`."""
    return apply(Arithmetic("Plus"), left, right, name=name)


@entry_point
def minus(left: Any, right: Any, name: str = "") -> Function:
    """The difference, also written `left - right`."""
    return apply(Arithmetic("Minus"), left, right, name=name)


@entry_point
def element_times(left: Any, right: Any, name: str = "") -> Function:
    """The product element by element, also written `left * right`."""
    return apply(Arithmetic("ElementTimes"), left, right, name=name)


@entry_point
def element_divide(left: Any, right: Any, name: str = "") -> Function:
    """The quotient, also written `left / right`. Dividing by zero gives zero."""
    return apply(Arithmetic("ElementDivide"), left, right, name=name)


@entry_point
def pow(base: Any, exponent: Any, name: str = "") -> Function:
    """The power, also written `base ** exponent`."""
    return apply(Arithmetic("Pow"), base, exponent, name=name)


@entry_point
def negate(x: Any, name: str = "") -> Function:
    """The negative, also written `-x`."""
    return apply(Arithmetic("Negate"), x, name=name)


@entry_point
def abs(x: Any, name: str = "") -> Function:
    """The absolute value."""
    return apply(Arithmetic("Abs"), x, name=name)


@entry_point
def reciprocal(x: Any, name: str = "") -> Function:
    """`1 / x`, and zero for zero."""
    return apply(Arithmetic("Reciprocal"), x, name=name)


@entry_point
def sqrt(x: Any, name: str = "") -> Function:
    """The square root, and zero for a negative number."""
    return apply(Arithmetic("Sqrt"), x, name=name)


@entry_point
def exp(x: Any, name: str = "") -> Function:
    """The exponential."""
    return apply(Arithmetic("Exp"), x, name=name)


@entry_point
def log(x: Any, name: str = "") -> Function:
    """The natural logarithm, never below -85.1."""
    return apply(Arithmetic("Log"), x, name=name)


@entry_point
def sigmoid(x: Any, name: str = "") -> Function:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return apply(Arithmetic("StableSigmoid"), x, name=name)


@entry_point
def tanh(x: Any, name: str = "") -> Function:
    """The hyperbolic tangent."""
    return apply(Arithmetic("Tanh"), x, name=name)


@entry_point
def relu(x: Any, name: str = "") -> Function:
    """`max(x, 0)`."""
    return apply(Arithmetic("ReLU"), x, name=name)
