"""The functions that `Map` applies element by element, with their meanings and derivatives.

They follow IEEE arithmetic. Comparisons give 1 or 0 in the type of their operands.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.ir.types import Array

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

Derivative = Callable[..., "Value"]
"""Takes an operand's tangent `t`, the result `y` and all operands; gives that operand's part of the tangent of `y`."""


@dataclass(frozen=True)
class ScalarFunction:
    """`derivatives` has an entry for each operand: None where the result is piecewise constant in it.

    `cost` is roughly a count of vector instructions, for choosing between storing and recomputing.
    `kinds` are the kinds of element that it takes, in NumPy's letters.
    """

    meaning: Callable[..., Any]
    derivatives: tuple[Derivative | None, ...]
    cost: int = 1
    kinds: str = "f"


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _relu(x: Array) -> Array:
    return np.where(x < 0, 0, x)


def _select(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(condition != 0, chosen, otherwise)


def _quotient(dividend: Array, divisor: Array) -> Array:
    """Of integers, rounded towards zero. Dividing by 0 gives 0."""
    return (dividend - np.fmod(dividend, divisor)) // divisor


MIX_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))
"""Shifts and multipliers of a 32-bit avalanche hash (the constants of Chris Wellons's lowbias32)."""
MIX_STRIDE = 0x9E3779B1


def _mix(key: Array, counter: Array) -> Array:
    """Random-looking bits that depend only on the operands."""
    spread = (counter.astype(np.uint32) + np.uint32(1)) * np.uint32(MIX_STRIDE)
    bits = key.astype(np.uint32) ^ spread
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ (bits >> np.uint32(shift))) * np.uint32(multiplier)
    return bits.astype(np.int32)


def _unchanged(t: Value, *_: Value) -> Value:
    return t


def _negated(t: Value, *_: Value) -> Value:
    return -t


def _by_right(t: Value, y: Value, left: Value, right: Value) -> Value:
    return t * right


def _by_left(t: Value, y: Value, left: Value, right: Value) -> Value:
    return t * left


def _of_dividend(t: Value, y: Value, dividend: Value, divisor: Value) -> Value:
    return t / divisor


def _of_divisor(t: Value, y: Value, dividend: Value, divisor: Value) -> Value:
    return t * -(y / divisor)


def _of_modulus(t: Value, y: Value, dividend: Value, divisor: Value) -> Value:
    # The quotient is whole but for rounding.
    return t * -((dividend - y) / divisor + 0.5).map("floor")


def _if_left_won(t: Value, y: Value, left: Value, right: Value) -> Value:
    return y.map("equal", left).select(t, 0)


def _unless_left_won(t: Value, y: Value, left: Value, right: Value) -> Value:
    return y.map("equal", left).select(0, t)


def _if_chosen(t: Value, y: Value, condition: Value, *_: Value) -> Value:
    return condition.select(t, 0)


def _unless_chosen(t: Value, y: Value, condition: Value, *_: Value) -> Value:
    return condition.select(0, t)


def _of_base(t: Value, y: Value, base: Value, exponent: Value) -> Value:
    # With an exponent of 0, a power of -1 would give 0 times infinity at a base of 0.
    lowered = exponent.select(exponent - 1, 1)
    return t * (exponent * base.map("pow", lowered))


def _of_exponent(t: Value, y: Value, base: Value, exponent: Value) -> Value:
    positive_base = base.map("greater", 0).select(base, 1)
    return t * (y * positive_base.map("log"))


def _of_abs(t: Value, y: Value, x: Value) -> Value:
    return t * (x.map("greater", 0) - x.map("less", 0))


def _of_relu(t: Value, y: Value, x: Value) -> Value:
    return y.map("greater", 0).select(t, 0)


def _of_sqrt(t: Value, y: Value, x: Value) -> Value:
    return t * (0.5 / y)


def _of_exp(t: Value, y: Value, x: Value) -> Value:
    return t * y


def _of_expm1(t: Value, y: Value, x: Value) -> Value:
    return t * (y + 1)


def _of_log(t: Value, y: Value, x: Value) -> Value:
    return t / x


def _of_log1p(t: Value, y: Value, x: Value) -> Value:
    return t / (x + 1)


def _of_sigmoid(t: Value, y: Value, x: Value) -> Value:
    return t * (y * (1 - y))


def _of_tanh(t: Value, y: Value, x: Value) -> Value:
    return t * (1 - y * y)


def _of_sin(t: Value, y: Value, x: Value) -> Value:
    return t * x.map("cos")


def _of_cos(t: Value, y: Value, x: Value) -> Value:
    return t * -x.map("sin")


def _of_tan(t: Value, y: Value, x: Value) -> Value:
    return t * (1 + y * y)


def _of_asin(t: Value, y: Value, x: Value) -> Value:
    return t / (1 - x * x).map("sqrt")


def _of_acos(t: Value, y: Value, x: Value) -> Value:
    return t / -(1 - x * x).map("sqrt")


def _of_atan(t: Value, y: Value, x: Value) -> Value:
    return t / (1 + x * x)


def _of_sinh(t: Value, y: Value, x: Value) -> Value:
    return t * x.map("cosh")


def _of_cosh(t: Value, y: Value, x: Value) -> Value:
    return t * x.map("sinh")


def _of_asinh(t: Value, y: Value, x: Value) -> Value:
    return t / (1 + x * x).map("sqrt")


def _of_atanh(t: Value, y: Value, x: Value) -> Value:
    return t / (1 - x * x)


_LIBRARY_CALL = 100
"""The cost of a function that is computed one element at a time."""

FUNCTIONS: dict[str, ScalarFunction] = {
    "add": ScalarFunction(np.add, (_unchanged, _unchanged), kinds="if"),
    "sub": ScalarFunction(np.subtract, (_unchanged, _negated), kinds="if"),
    "neg": ScalarFunction(np.negative, (_negated,), kinds="if"),
    "mul": ScalarFunction(np.multiply, (_by_right, _by_left), kinds="if"),
    "div": ScalarFunction(np.divide, (_of_dividend, _of_divisor), cost=8),
    "max": ScalarFunction(np.maximum, (_if_left_won, _unless_left_won), kinds="bif"),
    "min": ScalarFunction(np.minimum, (_if_left_won, _unless_left_won), kinds="bif"),
    "select": ScalarFunction(_select, (None, _if_chosen, _unless_chosen), kinds="bif"),
    "equal": ScalarFunction(np.equal, (None, None), kinds="bif"),
    "not_equal": ScalarFunction(np.not_equal, (None, None), kinds="bif"),
    "less": ScalarFunction(np.less, (None, None), kinds="bif"),
    "less_equal": ScalarFunction(np.less_equal, (None, None), kinds="bif"),
    "greater": ScalarFunction(np.greater, (None, None), kinds="bif"),
    "greater_equal": ScalarFunction(np.greater_equal, (None, None), kinds="bif"),
    "floor": ScalarFunction(np.floor, (None,)),
    "mix": ScalarFunction(_mix, (None, None), cost=10, kinds="i"),
    "and": ScalarFunction(np.bitwise_and, (None, None), kinds="bi"),
    "or": ScalarFunction(np.bitwise_or, (None, None), kinds="bi"),
    "xor": ScalarFunction(np.bitwise_xor, (None, None), kinds="bi"),
    "quotient": ScalarFunction(_quotient, (None, None), cost=_LIBRARY_CALL, kinds="i"),
    "fmod": ScalarFunction(np.fmod, (_unchanged, _of_modulus), cost=_LIBRARY_CALL, kinds="if"),
    "abs": ScalarFunction(np.abs, (_of_abs,), kinds="if"),
    "relu": ScalarFunction(_relu, (_of_relu,)),
    "sqrt": ScalarFunction(np.sqrt, (_of_sqrt,), cost=10),
    "exp": ScalarFunction(np.exp, (_of_exp,), cost=12),
    "log": ScalarFunction(np.log, (_of_log,), cost=20),
    "sigmoid": ScalarFunction(_sigmoid, (_of_sigmoid,), cost=16),
    "tanh": ScalarFunction(np.tanh, (_of_tanh,), cost=16),
    "expm1": ScalarFunction(np.expm1, (_of_expm1,), cost=14),
    "log1p": ScalarFunction(np.log1p, (_of_log1p,), cost=32),
    "pow": ScalarFunction(np.power, (_of_base, _of_exponent), cost=_LIBRARY_CALL),
    "sin": ScalarFunction(np.sin, (_of_sin,), cost=_LIBRARY_CALL),
    "cos": ScalarFunction(np.cos, (_of_cos,), cost=_LIBRARY_CALL),
    "tan": ScalarFunction(np.tan, (_of_tan,), cost=_LIBRARY_CALL),
    "asin": ScalarFunction(np.arcsin, (_of_asin,), cost=_LIBRARY_CALL),
    "acos": ScalarFunction(np.arccos, (_of_acos,), cost=_LIBRARY_CALL),
    "atan": ScalarFunction(np.arctan, (_of_atan,), cost=_LIBRARY_CALL),
    "sinh": ScalarFunction(np.sinh, (_of_sinh,), cost=_LIBRARY_CALL),
    "cosh": ScalarFunction(np.cosh, (_of_cosh,), cost=_LIBRARY_CALL),
    "asinh": ScalarFunction(np.arcsinh, (_of_asinh,), cost=_LIBRARY_CALL),
    "atanh": ScalarFunction(np.arctanh, (_of_atanh,), cost=_LIBRARY_CALL),
}

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
