"""Values whose derivatives come from a rule, and not from the way in which they were computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from plait._src.engine.autodiff.reverse import vjp
from plait._src.engine.ir.primitives.custom import CustomDerivative, HasGradient
from plait._src.engine.ir.primitives.maps import Mark
from plait._src.engine.ir.value import Value, add_all

TangentRule: TypeAlias = Callable[[Value, Sequence[Value], Sequence[Value | None]], Value]
"""From the result, the sources and their tangents, of which None is zero, to the result's tangent.

It must be linear in the tangents. Programs are copied between builders, so it may use no values but its arguments.
"""

GradientRule: TypeAlias = Callable[[Value, Value, Sequence[Value], int], Value]
"""From the result's cotangent, the result and the sources, to the gradient of the source at a position.

It sees the sum of all cotangents at once, so it need not be linear. It may use no values but its arguments.
"""


@dataclass(frozen=True)
class _WithTangent(CustomDerivative):
    rule: TangentRule = field(repr=False)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        tangent = self.rule(result, operands[1:], tangents[1:])
        return tangent.broadcast_rows(result.space).broadcast_to(result.shape)


@dataclass(frozen=True)
class _WithGradient(CustomDerivative, HasGradient):
    """`use` keeps equal uses apart, whose cotangents must not be added before the rule sees them."""

    rule: GradientRule = field(repr=False)
    source_count: int
    use: object = field(repr=False)

    def is_differentiable(self, position: int) -> bool:
        return 0 < position <= self.source_count

    def gradient(
        self, cotangent: Value, result: Value, operands: Sequence[Value], position: int, wanted: Sequence[int]
    ) -> Value:
        return self.rule(cotangent, result, operands[1:], position - 1)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        """The transpose of the rule, as a function of a cotangent near zero."""
        cotangent = result.full(0).apply(Mark(f"cotangent {len(result.build.nodes)}"))
        terms = []
        for position, tangent in enumerate(tangents[1:]):
            if tangent is not None:
                gradient = self.rule(cotangent, result, operands[1:], position)
                terms += vjp(result.build, [(gradient, tangent)], [cotangent])
        return add_all(terms)


def with_tangent(value: Value, rule: TangentRule, *sources: Value) -> Value:
    """`value`, as a function of `sources` whose derivative is `rule`. Higher derivatives differentiate the rule."""
    return value.apply(_WithTangent(rule), *sources)


def with_gradient(value: Value, rule: GradientRule, sources: Sequence[Value], saved: Sequence[Value] = ()) -> Value:
    """`value`, as a function of `sources` whose gradients `rule` gives. The rule finds `saved` after the sources."""
    return value.apply(_WithGradient(rule, len(sources), use=object()), *sources, *saved)


def same_tangent(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    """The rule for a result that varies as its first source does."""
    assert tangents[0] is not None
    return tangents[0]
