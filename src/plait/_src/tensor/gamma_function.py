"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

All compute in double precision, since their terms cancel. Results in float32 take fewer terms.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from numpy.polynomial import Polynomial

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.types import FLOAT32, FLOAT64, Array
from plait._src.engine.ir.value import Operand, Value, add_all
from plait._src.tensor.arithmetic import rint
from plait._src.tensor.elementary import exp, log
from plait._src.tensor.operands import real, reals
from plait._src.tensor.series import chebyshev, fitted, polynomial, with_derivatives
from plait._src.tensor.traits import elementwise

_LARGE = 10
"""From here on, the asymptotic series reach double precision within `_TERMS` terms."""
_TERMS = 8
_HIGHEST_ORDER = 100
"""Not far above it, the coefficients of polygamma overflow."""


@functools.cache
def _bernoulli(n: int) -> Fraction:
    """The Bernoulli number over n!."""
    if n == 0:
        return Fraction(1)
    return -sum((_bernoulli(k) / math.factorial(n + 1 - k) for k in range(n)), start=Fraction(0))


def _asymptotic(order: int, terms: int) -> list[float]:
    """The coefficients of 1 / x**2, 1 / x**4 and so on in Stirling's series, differentiated `order` times."""
    return [float(_bernoulli(2 * k) * math.factorial(2 * k + order - 2)) for k in range(1, terms + 1)]


def _sine_of_half_turns(x: Value, is_single: bool) -> Value:
    """sin(pi * x) for a magnitude up to 1/2. The C library's sine would take one element at a time."""
    terms = 8 if is_single else 11
    taylor = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(terms)]
    return x * polynomial(taylor, x * x)


def _without_roots(place: Array) -> Array:
    """gammaln(x) / ((x - 1) * (x - 2)) from 1 to `_LARGE`, where the place goes with the logarithm of x."""
    from scipy import special

    x = _LARGE ** ((place + 1) / 2)
    return special.gammaln(x) / ((x - 1) * (x - 2))


def _gammaln(x: Value, is_single: bool) -> Value:
    size = x.map("abs")
    is_small = size.map("less", 1)
    log_size = log(size)
    # Below 1 it is gammaln(size + 1) - log(size). The roots are taken from the size itself, which is not rounded.
    place = is_small.select(log(size + 1), log_size) * (2 / math.log(_LARGE)) - 1
    rest = chebyshev(fitted(_without_roots, degree=11 if is_single else 22), place) * (size - 1)
    near = is_small.select(rest * size - log_size, rest * (size - 2))
    stirling = _asymptotic(order=0, terms=3 if is_single else _TERMS)
    correction = polynomial(stirling, 1 / (size * size)) / size
    far = (size - 0.5) * (log_size - 1) + (correction + (math.log(2 * math.pi) - 1) / 2)
    right = size.map("less", _LARGE).select(near, far)
    sine = _sine_of_half_turns((x - rint(x)).map("abs"), is_single)
    left = -log(sine / math.pi) - (right + log_size)
    return size.map("equal", math.inf).select(size, x.map("less", 0).select(left, right))


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent == 0:
        return x.full(1)
    if exponent == 1:
        return x
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _right_polygamma(x: Value, order: int, is_single: bool) -> Value:
    """For x from 0 on: the first terms of its sum, and then the asymptotic series."""
    steps = 6 if is_single else _LARGE
    terms = 5 if is_single else _TERMS
    first = add_all(_whole_power(1 / (x + k), order + 1) for k in reversed(range(steps)))
    inverse = 1 / (x + steps)
    factorial = float(math.factorial(order))
    rest = inverse * (factorial / 2 + inverse * polynomial(_asymptotic(order + 1, terms), inverse * inverse))
    if order == 0:
        return log(x + steps) - (rest + first)
    return ((rest + factorial / order) * _whole_power(inverse, order) + first * factorial) * (-1) ** (order + 1)


def _derivative_of_cotangent(x: Value, order: int, is_single: bool) -> Value:
    """Of pi * cot(pi * x), for a magnitude up to 1/2. Each is a polynomial in the cotangent, even or odd."""
    cotangent = _sine_of_half_turns(0.5 - x.map("abs"), is_single) / _sine_of_half_turns(x, is_single)
    derivative = Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    if order % 2:
        return polynomial(derivative.coef[::2].tolist(), cotangent * cotangent)
    return polynomial(derivative.coef[1::2].tolist(), cotangent * cotangent) * cotangent


def _polygamma(x: Value, order: int, is_single: bool) -> Value:
    """At the poles it has the values of SciPy and PyTorch, where the two sides differ."""
    is_left = x.map("less", 0)
    offset = x - rint(x)
    right = _right_polygamma(is_left.select(1 - x, x), order, is_single)
    left = right * (-1) ** order - _derivative_of_cotangent(offset, order, is_single)
    if order == 0:
        at_zero = -1 / x
        return is_left.select(offset.select(left, math.nan), x.select(right, at_zero))
    at_pole = math.inf * (-1) ** (order + 1)
    return is_left.select(offset.select(left, at_pole), x.select(right, at_pole))


def _derivative_of_gammaln(x: Value, order: int) -> Value:
    wide = x.cast(FLOAT64)
    is_single = x.dtype == FLOAT32
    if order == 0:
        return _gammaln(wide, is_single).cast(x.dtype)
    return _polygamma(wide, order - 1, is_single).cast(x.dtype)


@elementwise
def gammaln(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude."""
    return with_derivatives(_derivative_of_gammaln, real(x))


@elementwise
def polygamma(x: Value, order: int = 0) -> Value:
    """The derivative of `gammaln`, differentiated `order` times more."""
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ArgumentError(f"the order of polygamma must be from 0 to {_HIGHEST_ORDER}, not {order}")
    return with_derivatives(_derivative_of_gammaln, real(x), order + 1)


def _right_zeta(s: Value, q: Value) -> Value:
    """For a positive q, by Euler's and Maclaurin's formula."""
    first = add_all(exp(-s * log(q + k)) for k in reversed(range(_LARGE)))
    end = q + _LARGE
    power = exp(-s * log(end))
    rest = exp((1 - s) * log(end)) / (s - 1) + 0.5 * power
    term = power * s / end
    for k in range(1, _TERMS + 1):
        rest = rest + term * float(_bernoulli(2 * k))
        term = term * ((s + (2 * k - 1)) / end) * ((s + 2 * k) / end)
    return first + rest


@elementwise
def zeta(s: Operand, q: Operand) -> Value:
    """The sum of `(q + k) ** -s` over k from 0 on. It needs an `s` above 1, and for a negative `q` a whole one."""
    s, q = reals(s, q)
    dtype = s.dtype
    s, q = s.cast(FLOAT64), q.cast(FLOAT64)
    is_left = q.map("less_equal", 0)
    below = q.map("floor")
    right = _right_zeta(s, is_left.select(q - below, q))
    # The terms of negative numbers are those from the nearest one on, less those beyond q.
    negative_terms = _right_zeta(s, is_left.select((below + 1) - q, 1)) - _right_zeta(s, is_left.select(1 - q, 1))
    sign = (s * 0.5).map("equal", (s * 0.5).map("floor")).select(1, -1)
    left = s.map("equal", s.map("floor")).select(right + sign * negative_terms, math.nan)
    result = is_left.select(q.map("equal", below).select(math.inf, left), right)
    return s.map("greater", 1).select(result, s.map("equal", 1).select(math.inf, math.nan)).cast(dtype)
