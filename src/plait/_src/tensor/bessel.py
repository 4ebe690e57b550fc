"""The modified Bessel functions of the first kind. They compute in double precision, since their derivatives cancel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from plait._src.engine.autodiff.custom import TangentRule, with_tangent
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value
from plait._src.tensor.arithmetic import sign
from plait._src.tensor.elementary import exp, rsqrt
from plait._src.tensor.operands import real
from plait._src.tensor.series import polynomial
from plait._src.tensor.traits import elementwise

_FAR, _NEAR_TERMS, _FAR_TERMS = 20, 36, 24
"""The power series serves below the first, and the asymptotic one from there on."""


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
    size, near, far = x.map("abs"), _near(x, order), _far_and_scaled(x, order)
    if is_scaled:
        near = near * exp(-size)
    else:
        root = exp(0.5 * size)  # The whole exponential would overflow before the result does.
        far = far * root * root
    return with_tangent(size.map("less", _FAR).select(near, far), _rule(order, is_scaled), x)


@functools.cache
def _rule(order: int, is_scaled: bool) -> TangentRule:
    def rule(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (x,), (tangent,) = sources, tangents
        assert tangent is not None
        slope = 0.5 * _bessel(x, abs(order - 1), is_scaled) + 0.5 * _bessel(x, order + 1, is_scaled)
        return tangent * (slope - sign(x) * result if is_scaled else slope)

    return rule


def _widely(x: Value, order: int, is_scaled: bool) -> Value:
    return _bessel(x.cast(FLOAT64), order, is_scaled).cast(real(x).dtype)


@elementwise
def i0(x: Value) -> Value:
    return _widely(x, 0, is_scaled=False)


@elementwise
def i1(x: Value) -> Value:
    return _widely(x, 1, is_scaled=False)


@elementwise
def i0e(x: Value) -> Value:
    """`i0(x) * exp(-abs(x))`."""
    return _widely(x, 0, is_scaled=True)


@elementwise
def i1e(x: Value) -> Value:
    """`i1(x) * exp(-abs(x))`."""
    return _widely(x, 1, is_scaled=True)
