"""CNTK's dialect: its values at the edges of the functions' domains, and its gradients there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from plait._src import tensor
from plait._src.engine.ir.value import Operand, Value
from plait._src.tensor.operands import finite

_SMALLEST_LOGGED, _LOWEST_LOGARITHM = 1e-37, -85.1
"""Smaller numbers, zero and negative ones included, all have this logarithm."""


def reciprocal_or_zero(x: Value) -> Value:
    """The inner select keeps an infinity out of the derivative."""
    return x.select(1 / x.select(x, 1), 0)


def floored_log(x: Value, edge: Operand = _LOWEST_LOGARITHM) -> Value:
    too_small = x.map("less", _SMALLEST_LOGGED)
    return too_small.select(edge, too_small.select(1, x).map("log"))


def zero_with_slope(x: Value) -> Value:
    """Zero, with the derivative of `x`."""
    bounded = finite(x)
    return bounded - tensor.stop_gradient(bounded)


def _log(x: Value) -> Value:
    return floored_log(x, zero_with_slope(x) * math.exp(-_LOWEST_LOGARITHM) + _LOWEST_LOGARITHM)


def _sqrt(x: Value) -> Value:
    # The slope at 0 is infinite. Overflowing to it in two steps leaves a gradient of 0 as 0, where inf * 0 is NaN.
    largest = float(np.finfo(x.dtype).max)
    edge, not_positive = zero_with_slope(x) * largest * largest, x.map("less_equal", 0)
    return not_positive.select(edge, not_positive.select(1, x).map("sqrt"))


def _divide(left: Value, right: Value) -> Value:
    return left * reciprocal_or_zero(right)


def _log_add_exp(left: Value, right: Value) -> Value:
    """Its gradients at infinities and NaN are not the library's."""
    larger, smaller = left.map("max", right), right.map("min", left)
    return larger + tensor.log1p(tensor.exp(smaller - finite(larger)))


def clip_keeping_slope(x: Value, low: Operand, high: Operand) -> Value:
    """On a bound, `x` has the whole derivative."""
    return x.map("less", low).select(low, x.map("greater", high).select(high, x))


def _elu(x: Value) -> Value:
    negative = x.map("less", 0)
    return negative.select(negative.select(x, 0).map("exp") - 1, x)


def _larger(left: Value, right: Value) -> Value:
    return left.map("greater", right).select(left, right)


def _smaller(left: Value, right: Value) -> Value:
    return left.map("less", right).select(left, right)


def first_extreme(x: Value, function: str, axis: int) -> Value:
    """The index of the first "max" or "min" along an axis, or with a NaN there the last index."""
    is_extreme = x.map("equal", x.reduce(function, [axis]))
    return is_extreme.select(x.iota(axis % len(x.shape)), x.shape[axis] - 1).reduce("min", [axis])


def mark_largest(x: Value) -> Value:
    """`hardmax`, by `first_extreme`."""
    return x.iota(len(x.shape) - 1).map("equal", first_extreme(x, "max", -1))


def cross_entropy(scores: Value, targets: Value, axes: Sequence[int] | None) -> Value:
    """It takes the targets to sum to 1, and every score to be finite."""
    largest = tensor.stop_gradient(scores.reduce("max", axes))
    return tensor.log(tensor.exp(scores - largest).sum(axes)) + largest - (targets * scores).sum(axes)


CNTK_MEANINGS: dict[str, Callable[..., Value]] = {
    "ElementDivide": _divide,
    "Reciprocal": reciprocal_or_zero,
    "Sqrt": _sqrt,
    "RootOfSquares": _sqrt,
    "Log": _log,
    "LogPlus": _log_add_exp,
    "ELU": _elu,
    "Clip": clip_keeping_slope,
    "ElementMax": _larger,
    "ElementMin": _smaller,
}
"""The kinds of `Arithmetic` that differ from Plait's."""
