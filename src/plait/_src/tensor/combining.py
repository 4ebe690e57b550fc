"""Reductions in terms of any way of summing, so that they also serve across rows and for scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value, concatenate
from plait._src.tensor.operands import finite, known_size

Reduction: TypeAlias = Callable[[Value], Value]


def product_by_sums(x: Value, total: Reduction) -> Value:
    """Through logarithms, in double precision. Zeros are multiplied in apart, which keeps two derivatives right."""
    wide = x.cast(FLOAT64)
    magnitude = total(wide.select(wide.map("abs"), 1).map("log")).map("exp")
    if x.dtype.kind != "f":
        magnitude = (magnitude + 0.5).map("floor")
    negative_pairs = total(wide.map("less", 0)) * 0.5
    sign = negative_pairs.map("equal", negative_pairs.map("floor")).select(1, -1)
    zero_count = total(wide.map("equal", 0))
    zeros = wide.select(0, wide)  # All are 0, but only the elements that are 0 pass their derivatives on.
    one_zero = total(zeros)
    two_zeros = (one_zero * one_zero - total(zeros * zeros)) * 0.5
    has_one_zero = zero_count.map("equal", 1)
    several_zeros = zero_count.map("equal", 2).select(two_zeros, 0)
    product_of_zeros = zero_count.select(has_one_zero.select(one_zero, several_zeros), 1)
    return (zero_count.select(product_of_zeros * sign + 0, sign) * magnitude).cast(x.dtype)


def log_sum_exp(x: Value, largest: Reduction, total: Reduction) -> Value:
    """The results of both reductions must broadcast against `x`."""
    shift = finite(largest(x)).apply(StopGradient())
    return total((x - shift).map("exp")).map("log") + shift


def mean_at_extreme(x: Value, extreme: Value, tangent: Value, total: Reduction) -> Value:
    """The tangent of an extreme whose ties share its derivative."""
    is_tied = x.map("equal", extreme)
    return total(is_tied.select(tangent, 0)) / total(is_tied).map("max", 1)


def doubling_scan(x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    """Each element combined with all before it. `combine` takes the earlier and the later, and must be associative."""
    size = known_size(x.shape[axis], "a running result")
    reach = 1
    while reach < size:
        combined = combine(x.slice(axis, 0, size - reach), x.slice(axis, reach, size))
        x = concatenate([x.slice(axis, 0, reach), combined], axis)
        reach *= 2
    return x
