"""The modified Bessel functions of the first kind. They compute in double precision, since their derivatives cancel."""

from __future__ import annotations

import functools
import math

from plait._src.engine.autodiff.custom import TangentRule, with_tangent
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value
from plait._src.tensor.arithmetic import sign
from plait._src.tensor.elementary import exp, rsqrt
from plait._src.tensor.operands import real
from plait._src.tensor.series import polynomial, unary_rule
from plait._src.tensor.traits import elementwise

_FAR = 20
"""The power series serves below this, and the asymptotic one from here on."""
_NEAR_TERMS = 36
_FAR_TERMS = 24


def _near(x: Value, order: int) -> Value:
    coefficients = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_NEAR_TERMS)]
    half = 0.5 * x
    result = polynomial(coefficients, half * half)
    for _ in range(order):
        result = result * half
    return result


def _far_and_scaled(x: Value, order: int) -> Value:
    coefficients = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, _FAR_TERMS):
        coefficients.append(coefficients[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    size = x.map("abs")
    result = polynomial(coefficients, 1 / size) * rsqrt(size)
    return result * sign(x) if order % 2 else result


def _bessel(x: Value, order: int, is_scaled: bool) -> Value:
    size = x.map("abs")
    near = _near(x, order)
    far = _far_and_scaled(x, order)
    if is_scaled:
        near = near * exp(-size)
    else:
        root = exp(0.5 * size)  # The whole exponential would overflow before the result does.
        far = far * root * root
    return with_tangent(size.map("less", _FAR).select(near, far), _rule(order, is_scaled), x)


@functools.cache
def _rule(order: int, is_scaled: bool) -> TangentRule:
    @unary_rule
    def rule(result: Value, x: Value, tangent: Value) -> Value:
        slope = 0.5 * _bessel(x, abs(order - 1), is_scaled) + 0.5 * _bessel(x, order + 1, is_scaled)
        if is_scaled:
            slope = slope - sign(x) * result
        return tangent * slope

    return rule


def _in_double_precision(x: Value, order: int, is_scaled: bool) -> Value:
    return _bessel(x.cast(FLOAT64), order, is_scaled).cast(real(x).dtype)


@elementwise
def i0(x: Value) -> Value:
    return _in_double_precision(x, order=0, is_scaled=False)


@elementwise
def i1(x: Value) -> Value:
    return _in_double_precision(x, order=1, is_scaled=False)


@elementwise
def i0e(x: Value) -> Value:
    """`i0(x) * exp(-abs(x))`."""
    return _in_double_precision(x, order=0, is_scaled=True)


@elementwise
def i1e(x: Value) -> Value:
    """`i1(x) * exp(-abs(x))`."""
    return _in_double_precision(x, order=1, is_scaled=True)
