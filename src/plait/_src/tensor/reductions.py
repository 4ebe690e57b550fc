"""Sums, products, extremes and statistics along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from plait._src.base.errors import ShapeError
from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.primitives.ordering import RunningSum
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.types import BOOL, INT64
from plait._src.engine.ir.value import Value
from plait._src.tensor import shapes
from plait._src.tensor.arithmetic import power
from plait._src.tensor.combining import doubling_scan, log_sum_exp, mean_at_extreme, product_by_sums
from plait._src.tensor.logic import equal, isnan, logical_or, not_equal, where
from plait._src.tensor.operands import Axes, around, axes_of, axis_of, one_of, positions, real
from plait._src.tensor.series import unary_rule
from plait._src.tensor.traits import public


def _kept(reduced: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """A reduction leaves its axes with one element each. They are dropped, unless `keepdims`."""
    if keepdims:
        return reduced
    return reduced.reshape(size for axis, size in enumerate(reduced.shape) if axis not in axes)


def _count(x: Value, axes: Sequence[int]) -> Extent:
    return volume(x.shape[axis] for axis in axes)


def _widened(x: Value) -> Value:
    return x if x.dtype.kind == "f" else x.cast(INT64)


def _expect_elements(x: Value, axes: Sequence[int]) -> None:
    if _count(x, axes) == 0:
        raise ShapeError(f"there is no largest or smallest element along an empty axis of shape {x.shape}")


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(x.shape, axis)
    return _kept(_widened(x).sum(axes), axes, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return sum(real(x), axis, keepdims) / _count(x, axes_of(x.shape, axis))


def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(x.shape, axis)
    x = _widened(x)
    if not isinstance(_count(x, axes), int):
        return _kept(product_by_sums(x, lambda terms: terms.sum(axes)), axes, keepdims)
    for reduced_axis in axes:
        x = _product_by_halves(x, reduced_axis)
    return _kept(x, axes, keepdims)


def _product_by_halves(x: Value, axis: int) -> Value:
    """Plain multiplications, so every derivative is exact, zeros or not."""
    if x.shape[axis] == 0:
        return x.pad(axis, 0, 1, 1)
    size = x.shape[axis]
    while isinstance(size, int) and size > 1:
        half = size // 2
        pairs = x.slice(axis, 0, half) * x.slice(axis, half, 2 * half)
        x = shapes.concatenate([pairs, x.slice(axis, 2 * half, size)], axis)
        size = x.shape[axis]
    return x


@unary_rule
def _of_shared_extreme(extreme: Value, x: Value, tangent: Value) -> Value:
    axes = [axis for axis, size in enumerate(x.shape) if size != extreme.shape[axis]]
    return mean_at_extreme(x, extreme, tangent, lambda terms: terms.sum(axes))


def _extreme(function: str, x: Value, axis: Axes, keepdims: bool, ties: str) -> Value:
    axes = axes_of(x.shape, axis)
    _expect_elements(x, axes)
    extreme = x.reduce(function, axes)
    one_of(ties, "ties", "shared", "first", "all")
    if ties == "all" or x.dtype.kind != "f":
        return _kept(extreme, axes, keepdims)
    if ties == "shared":
        return _kept(with_tangent(extreme, _of_shared_extreme, x), axes, keepdims)
    for reduced_axis in sorted(axes, reverse=True):
        is_first = equal(positions(x, reduced_axis), _first_extreme(function, x, reduced_axis))
        x = where(is_first, x, 0).sum([reduced_axis])
    return _kept(x, axes, keepdims)


def max(
    x: Value, axis: Axes = None, keepdims: bool = False, ties: Literal["shared", "first", "all"] = "shared"
) -> Value:
    """Tied elements share the derivative, or the first has it, or as in CNTK they all get the whole of it."""
    return _extreme("max", x, axis, keepdims, ties)


def min(
    x: Value, axis: Axes = None, keepdims: bool = False, ties: Literal["shared", "first", "all"] = "shared"
) -> Value:
    return _extreme("min", x, axis, keepdims, ties)


def _first_extreme(function: str, x: Value, axis: int) -> Value:
    """Its index along the axis. A NaN is the most extreme of all."""
    wins = logical_or(equal(x, x.reduce(function, [axis])), isnan(x))
    return where(wins, positions(x, axis), x.shape[axis] - 1).reduce("min", [axis])


def _extreme_index(function: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        index = _extreme_index(function, shapes.ravel(x), 0, keepdims=False)
        return index.reshape([1] * len(x.shape)) if keepdims else index
    axis = axis_of(x.shape, axis)
    _expect_elements(x, [axis])
    return _kept(_first_extreme(function, x, axis), [axis], keepdims).cast(INT64)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return _extreme_index("max", x, axis, keepdims)


def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return _extreme_index("min", x, axis, keepdims)


def any(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(x.shape, axis)
    return _kept(x.cast(BOOL).reduce("max", axes), axes, keepdims)


def all(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(x.shape, axis)
    return _kept(x.cast(BOOL).reduce("min", axes), axes, keepdims)


def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = axes_of(x.shape, axis)
    result = log_sum_exp(real(x), lambda terms: terms.reduce("max", axes), lambda terms: terms.sum(axes))
    return _kept(result, axes, keepdims)


def var(x: Value, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> Value:
    centred = real(x) - mean(x, axis, keepdims=True)
    squares = sum(centred * centred, axis, keepdims)
    freedom = squares.full(-ddof) + _count(x, axes_of(x.shape, axis))
    return squares / freedom.map("max", 0)


def root(x: Value, degree: float = 2) -> Value:
    """`x ** (1 / degree)`, with a derivative of 0 at 0, where that of a norm is not defined."""
    return x.select(power(x.select(x, 1), 1 / degree), 0)


def std(x: Value, axis: Axes = None, ddof: float = 0, keepdims: bool = False) -> Value:
    return root(var(x, axis, ddof, keepdims), 2)


def vector_norm(x: Value, order: float = 2, axis: Axes = None, keepdims: bool = False) -> Value:
    x = real(x)
    if math.isinf(order):
        extreme = max if order > 0 else min
        return extreme(x.map("abs"), axis, keepdims)
    if order == 0:
        return sum(not_equal(x, 0).cast(x.dtype), axis, keepdims)
    if order < 1:  # The power has no derivative at 0. Where the order is negative, one 0 makes the norm 0.
        powers = x.select(power(x.select(x, 1).map("abs"), order), 0)
        norm = root(sum(powers, axis, keepdims), order)
        return norm if order > 0 else where(all(x, axis, keepdims), norm, 0)
    powers = x * x if order == 2 else power(x.map("abs"), order)
    total = sum(powers, axis, keepdims)
    return total if order == 1 else root(total, order)


@public
def cumsum(x: Value, axis: int | None = None, reverse: bool = False) -> Value:
    """The running sum along an axis of each sample: every element plus all before it.

    Args:
        x: The terms. Integers and bools give int64.
        axis: An axis of the shape, and so never the batch or a sequence. With None, the sample is flattened first.
            For a running sum over a sequence, use `layers.Recurrence(plus)`.
        reverse: Whether to start from the axis's end, so that each element gets all after it.

    Example:
        >>> x = P.input_variable(3)
        >>> P.cumsum(x, axis=0).eval([[1, 2, 3], [10, 20, 30]]).tolist()
        [[1.0, 3.0, 6.0], [10.0, 30.0, 60.0]]
        >>> P.cumsum([1, 2, 3], reverse=True).eval().tolist()
        [6, 5, 3]
    """
    if axis is None:
        return cumsum(shapes.ravel(x), 0, reverse)
    return around(_widened(x), axis_of(x.shape, axis)).apply(RunningSum(bool(reverse))).reshape(x.shape)


@public
def cumprod(x: Value, axis: int | None = None, reverse: bool = False) -> Value:
    """The running product along an axis of each sample: every element times all before it.

    Args:
        x: The factors. Integers and bools give int64. The gradient is right at zeros too.
        axis: An axis of the shape, and so never the batch or a sequence. With None, the sample is flattened first.
        reverse: Whether to start from the axis's end, so that each element gets all after it.

    Example:
        >>> P.cumprod([[1, 2, 3], [4, 5, 6]], axis=1).eval().tolist()
        [[1, 2, 6], [4, 20, 120]]
    """
    if axis is None:
        return cumprod(shapes.ravel(x), 0, reverse)
    axis = axis_of(x.shape, axis)
    x = _widened(x)
    if not isinstance(x.shape[axis], int):
        return product_by_sums(x, lambda terms: cumsum(terms, axis, reverse))
    if reverse:
        return shapes.flip(doubling_scan(shapes.flip(x, axis), axis, Value.__mul__), axis)
    return doubling_scan(x, axis, Value.__mul__)
