"""The error function, the normal distribution's integral, and their inverses."""

from __future__ import annotations

import math

import numpy as np

from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.types import FLOAT32, FLOAT64, Array, DType
from plait._src.engine.ir.value import Value
from plait._src.tensor.elementary import exp, log, log1p, sqrt, tanh
from plait._src.tensor.operands import real
from plait._src.tensor.series import chebyshev, fitted, polynomial, unary_rule, with_derivatives
from plait._src.tensor.traits import elementwise, public

_ROOT_HALF = math.sqrt(0.5)
_ROOT_PI = math.sqrt(math.pi)

_SATURATED = 6
"""From here on, the error function is 1 in double precision."""
_PIVOT = 3.75
"""The tail's series is centred on this."""
_VANISHED = 30
"""From here on, the tail is 0 in double precision."""


def _slope_of_erf(place: Array) -> Array:
    """atanh(erf(x)) / x, which is nearly a straight line."""
    from scipy import special

    x = (place + 1) * _SATURATED / 2
    return np.log1p(2 * special.erf(x) / special.erfc(x)) / (2 * x)


def _scaled_tail(place: Array) -> Array:
    """erfc(x) * exp(x**2) * (1 + 2 * x), which stays between 1 and 1.3."""
    from scipy import special

    x = _PIVOT * (1 + place) / (1 - place)
    return special.erfcx(x) * (1 + 2 * x)


@unary_rule
def _of_erf(result: Value, x: Value, tangent: Value) -> Value:
    return tangent * (exp(-(x * x)) * (2 / _ROOT_PI))


@public
@elementwise
def erf(x: Value) -> Value:
    """The error function of each element of `x`, which rises from -1 to 1.

    `(1 + erf(x / sqrt(2))) / 2` is the chance that a standard normal number is below `x`.

    Example:
        >>> P.erf([-10, 0, 1]).eval().round(3)
        array([-1.   ,  0.   ,  0.843], dtype=float32)
    """
    x = real(x)
    bounded = x.map("min", _SATURATED).map("max", -_SATURATED)
    coefficients = fitted(_slope_of_erf, degree=17 if x.dtype == FLOAT32 else 44)
    slope = chebyshev(coefficients, bounded.map("abs") * (2 / _SATURATED) - 1)
    return with_tangent(tanh(bounded * slope), _of_erf, x)


@elementwise
def saturated_erf(x: Value) -> Value:
    """As files of version 1 have it: with a gradient of 0 where it has reached 1, and at NaN."""
    return erf(real(x).map("min", _SATURATED).map("max", -_SATURATED))


@public
@elementwise
def erfc(x: Value) -> Value:
    """`1 - erf(x)`, element by element, with all its digits for a large `x`.

    Example:
        >>> x = P.constant(5)
        >>> print(f"{P.erfc(x).eval():.3g} {(1 - P.erf(x)).eval():.3g}")
        1.54e-12 0
    """
    x = real(x)
    size = x.map("abs").map("min", _VANISHED)
    coefficients = fitted(_scaled_tail, degree=11 if x.dtype == FLOAT32 else 24)
    tail = chebyshev(coefficients, (size - _PIVOT) / (size + _PIVOT)) / (1 + 2 * size) * exp(-(size * size))
    return with_tangent(x.map("less", 0).select(2 - tail, tail), _of_erf, -x)


_FAR = 10
_FAR_TERMS = 18
"""From `_FAR` on, so many terms of its asymptotic series give `erfcx` and its derivatives."""


def _near_erfcx(x: Value, order: int) -> Value:
    """The derivatives follow from y' = 2 * x * y - 2 / sqrt(pi), which cancels more the larger x is."""
    size = x.map("abs")
    right = chebyshev(fitted(_scaled_tail, degree=24), 1 - 2 * _PIVOT / (size + _PIVOT)) / (1 + 2 * size)
    result = x.map("less", 0).select(2 * exp(x * x) - right, right)
    addend = x.full(-2 / _ROOT_PI)
    for n in range(1, order + 1):
        result, addend = 2 * x * result + addend, 2 * n * result
    return result


def _far_erfcx(x: Value, order: int) -> Value:
    coefficients = [
        (-1) ** (k + order) * math.factorial(2 * k + order) / (math.factorial(k) * 4**k * _ROOT_PI)
        for k in range(_FAR_TERMS)
    ]
    inverse = 1 / x
    result = polynomial(coefficients, inverse * inverse)
    for _ in range(order + 1):
        result = result * inverse
    return result


def _derivative_of_erfcx(x: Value, order: int) -> Value:
    wide = x.cast(FLOAT64)
    near = _near_erfcx(wide, order)
    if order == 0:
        return near.cast(x.dtype)
    return wide.map("greater", _FAR).select(_far_erfcx(wide, order), near).cast(x.dtype)


@elementwise
def erfcx(x: Value) -> Value:
    """`exp(x * x) * erfc(x)`, which neither overflows nor underflows for a large `x`."""
    return with_derivatives(_derivative_of_erfcx, real(x))


@elementwise
def ndtr(x: Value) -> Value:
    """The chance that a standard normal number is below `x`."""
    return 0.5 * erfc(real(x) * -_ROOT_HALF)


@unary_rule
def _of_log_ndtr(result: Value, x: Value, tangent: Value) -> Value:
    """The density over the chance. On the left both underflow, and on the right `erfcx` overflows."""
    is_left = x.map("less", 0)
    left, right = is_left.select(x, 0), is_left.select(0, x)
    on_left = 2 / erfcx(left * -_ROOT_HALF)
    on_right = exp(-0.5 * (right * right) - is_left.select(0, result))
    return tangent * (is_left.select(on_left, on_right) * (_ROOT_HALF / _ROOT_PI))


@elementwise
def log_ndtr(x: Value) -> Value:
    x = real(x)
    wide = x.cast(FLOAT64)
    scaled_tail = 0.5 * erfcx(wide.map("abs") * _ROOT_HALF)
    exponent = -0.5 * wide * wide
    result = wide.map("less", 0).select(log(scaled_tail) + exponent, log1p(-scaled_tail * exp(exponent)))
    return with_tangent(result.cast(x.dtype), _of_log_ndtr, x)


_DEEPEST = 750
"""No positive number in double precision has a logarithm below minus this."""
_KNEE = 4
"""Places go with the logarithm of the depth plus this, which makes the series shortest."""


def _slope_of_erfinv(place: Array) -> Array:
    """erfinv(x) / x / sqrt(_KNEE + depth), which stays between 0.4 and 1. The depth is -log(1 - x**2)."""
    from scipy import special

    depth = _KNEE * np.expm1((place + 1) / 2 * math.log1p(_DEEPEST / _KNEE))
    x = np.sqrt(-np.expm1(-depth))
    in_tail = special.ndtri_exp(-depth - np.log(2 + 2 * x)) * -_ROOT_HALF
    return np.where(depth < 1, special.erfinv(x), in_tail) / x / np.sqrt(_KNEE + depth)


def _inverse(x: Value, gap: Value, dtype: DType) -> Value:
    """`erfinv(x)` to the precision of `dtype`. `gap` is `1 - x * x`, of which the caller may know more digits."""
    depth = -log(gap)
    place = log(1 + depth.map("min", _DEEPEST) / _KNEE) * (2 / math.log1p(_DEEPEST / _KNEE)) - 1
    coefficients = fitted(_slope_of_erfinv, degree=30 if dtype == FLOAT32 else 60)
    return x * sqrt(_KNEE + depth) * chebyshev(coefficients, place)


@unary_rule
def _of_erfinv(result: Value, x: Value, tangent: Value) -> Value:
    return tangent * (exp(result * result) * (_ROOT_PI / 2))


@elementwise
def erfinv(x: Value) -> Value:
    x = real(x)
    wide = x.cast(FLOAT64)
    return with_tangent(_inverse(wide, (1 - wide) * (1 + wide), x.dtype), _of_erfinv, wide).cast(x.dtype)


@elementwise
def ndtri(chance: Value) -> Value:
    """The inverse of `ndtr`."""
    chance = real(chance)
    wide = chance.cast(FLOAT64)
    centred = 2 * wide - 1
    inverse = with_tangent(_inverse(centred, 4 * wide * (1 - wide), chance.dtype), _of_erfinv, centred)
    return (inverse * math.sqrt(2)).cast(chance.dtype)
