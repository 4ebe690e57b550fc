"""Gamma and Poisson numbers. Their rejection methods make a fixed number of attempts at once, along a new first axis.

All attempts fail less than once in 10**10 draws, and the number is then one near the mean.
"""

from __future__ import annotations

from plait._src.engine.ir import random
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value
from plait._src.tensor import reductions
from plait._src.tensor.arithmetic import floor
from plait._src.tensor.elementary import exp, log, sqrt, xlogy
from plait._src.tensor.error_function import ndtri
from plait._src.tensor.gamma_function import gammaln
from plait._src.tensor.logic import equal, stop_gradient, where
from plait._src.tensor.operands import counting, positions

_GAMMA_ATTEMPTS = 8
_POISSON_ATTEMPTS = 18
_LARGE_RATE = 10
_MOST_EVENTS = 36
"""Below `_LARGE_RATE`, a count beyond this is too rare for a uniform number to reach."""


def _uniform(key: Value, like: Value, attempts: int, *, salt: int) -> Value:
    """Numbers with different salts are independent."""
    return random.uniform(key.map("mix", salt), like.type.with_shape((attempts, *like.shape)))


def _first_accepted(candidates: Value, are_accepted: Value, otherwise: Value) -> Value:
    attempt = positions(candidates, 0)
    count = candidates.shape[0]
    first = reductions.min(where(are_accepted, attempt, count), 0)
    return where(equal(first, count), otherwise, reductions.sum(where(equal(attempt, first), candidates, 0), 0))


def log_of_gamma(key: Value, shape: Value) -> Value:
    """The logarithms of gamma numbers, which a small shape makes underflow, by Marsaglia's and Tsang's method."""
    shape = stop_gradient(shape).cast(FLOAT64)
    is_small = shape.map("less", 1)
    centre = shape + is_small - 1 / 3
    normal = ndtri(_uniform(key, shape, _GAMMA_ATTEMPTS, salt=0))
    log_cube = 3 * log(1 + normal / sqrt(9 * centre))
    bound = 0.5 * normal * normal + centre * (1 - exp(log_cube) + log_cube)
    are_accepted = log(_uniform(key, shape, _GAMMA_ATTEMPTS, salt=1)).map("less", bound)
    shrinking = is_small.select(log(random.uniform(key.map("mix", 2), shape.type)) / shape, 0)
    return log(centre) + _first_accepted(log_cube, are_accepted, shape.full(0)) + shrinking


def _poisson_by_inversion(key: Value, rate: Value) -> Value:
    counts = counting(rate, _MOST_EVENTS).cast(FLOAT64).reshape((_MOST_EVENTS, *[1] * len(rate.shape)))
    chances = exp(xlogy(counts, rate) - rate - gammaln(counts + 1))
    are_exceeded = reductions.cumsum(chances, axis=0).map("less", _uniform(key, rate, attempts=1, salt=0))
    return reductions.sum(are_exceeded, axis=0)


def _poisson_by_rejection(key: Value, rate: Value) -> Value:
    """Hörmann's transformed rejection (1993), with his constants."""
    b = 0.931 + 2.53 * sqrt(rate)
    a = 0.02483 * b - 0.059
    centred = _uniform(key, rate, _POISSON_ATTEMPTS, salt=1) - 0.5
    height = _uniform(key, rate, _POISSON_ATTEMPTS, salt=2)
    margin = 0.5 - centred.map("abs")
    counts = floor((2 * a / margin + b) * centred + rate + 0.43)
    hat = log(height * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
    are_accepted = hat.map("less_equal", counts * log(rate) - rate - gammaln(counts + 1))
    return _first_accepted(counts, are_accepted, floor(rate))


def poisson(key: Value, rate: Value) -> Value:
    """Counts, in double precision."""
    rate = stop_gradient(rate).cast(FLOAT64)
    return rate.map("less", _LARGE_RATE).select(_poisson_by_inversion(key, rate), _poisson_by_rejection(key, rate))
