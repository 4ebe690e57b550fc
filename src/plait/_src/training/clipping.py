"""Limiting gradients, of any finite size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from plait._src.engine.ir.value import Value, add_all
from plait._src.training.rules import scaled


def within(x: Value, limit: Value) -> Value:
    return x.map("min", limit).map("max", -limit)


def within_norm(gradients: Sequence[Value], limit: Value) -> list[Value]:
    """Scaled down by one factor, if their norm, all taken together, exceeds the limit, which is a float64."""
    dtype = np.result_type(*(x.dtype for x in gradients))
    widened = [x.cast(dtype) for x in gradients]
    unit = _safe_unit(widened)
    norm = add_all(((x * unit) * (x * unit)).total().cast(limit.dtype) for x in widened).map("sqrt")
    exceeds = norm.map("greater", scaled(limit, unit))
    # The factors are applied in turn, since their product may be too small for the type.
    for factor in unit.cast(limit.dtype), 1 / norm, limit:
        widened = [scaled(x, exceeds.select(factor, 1)) for x in widened]
    return [x.cast(given.dtype) for x, given in zip(widened, gradients, strict=True)]


def _safe_unit(values: Sequence[Value]) -> Value:
    """A power of two, mostly 1, after which the largest elements' squares neither overflow nor vanish."""
    extremes = [x.map("abs").reduce("max").reshape(()) for x in values]
    largest = reduce(lambda a, b: a.map("max", b), extremes)
    exponent = np.finfo(largest.dtype).maxexp
    edge, shift = 2.0 ** (exponent // 4), 2.0 ** (exponent * 5 // 8)
    return largest.map("greater", edge).select(1 / shift, largest.map("less", 1 / edge).select(shift, 1))


def fit_to_square(gradient: Value) -> Value:
    """With finite elements cut to a size at which many squares can be summed.

    A variance that overflowed would stop its element for good. What is not finite stays so, and shows.
    """
    limit = 2.0 ** (np.finfo(gradient.dtype).maxexp // 2 - 4)
    is_finite = gradient.map("abs").map("less", math.inf)
    return is_finite.select(gradient.map("min", limit).map("max", -limit), gradient)
