"""What special functions are made of: polynomials, fitted series, and derivatives that have formulas of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait._src.engine.autodiff.custom import TangentRule, with_tangent
from plait._src.engine.ir.value import Value

Derivatives: TypeAlias = Callable[[Value, int], Value]
"""From a place and an order, to a function's derivative of that order there."""


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """The constant term comes first."""
    total = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def chebyshev(coefficients: Sequence[float], place: Value) -> Value:
    """The sum of a Chebyshev series, by Clenshaw's recurrence."""
    last = earlier = place.full(0)
    twice = place * 2
    for coefficient in reversed(coefficients[1:]):
        last, earlier = twice * last - earlier + coefficient, last
    return place * last - earlier + coefficients[0]


@functools.cache
def fitted(function: Callable[[Any], Any], degree: int) -> list[float]:
    """The Chebyshev series of a function on the places from -1 to 1."""
    return np.polynomial.chebyshev.chebinterpolate(function, degree).tolist()


def unary_rule(tangent_of: Callable[[Value, Value, Value], Value]) -> TangentRule:
    """The rule for a function of one operand, from a function of its result, the operand and the operand's tangent."""

    @functools.wraps(tangent_of)
    def rule(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (x,) = sources
        (tangent,) = tangents
        assert tangent is not None
        return tangent_of(result, x, tangent)

    return rule


def with_derivatives(derivatives: Derivatives, x: Value, order: int = 0) -> Value:
    """`derivatives(x, order)`, whose own derivative is that of the next order."""
    return with_tangent(derivatives(x, order), _rule(derivatives, order + 1), x)


@functools.cache
def _rule(derivatives: Derivatives, order: int) -> TangentRule:
    @unary_rule
    def rule(result: Value, x: Value, tangent: Value) -> Value:
        return tangent * with_derivatives(derivatives, x, order)

    return rule
