"""What all custom derivatives share. `autodiff.custom` makes them from rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from plait._src.engine.ir.primitives.base import Primitive, SameValue
from plait._src.engine.ir.types import Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


class CustomDerivative(SameValue):
    """The first operand's value, with a derivative in terms of the others. It is removed before a program runs."""

    def is_differentiable(self, position: int) -> bool:
        return position > 0


class HasGradient(Primitive):
    """A primitive that gives its operands' gradients itself, from the sum of its cotangents."""

    def gradient(
        self, cotangent: Value, result: Value, operands: Sequence[Value], position: int, wanted: Sequence[int]
    ) -> Value:
        """For the operand at `position`, which is one of the positions `wanted`."""
        raise NotImplementedError

    def linearize(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        given = {position: tangent for position, tangent in enumerate(tangents) if tangent is not None}
        stand_in = _StandIn(self, operand_count=len(operands), wanted=tuple(given))
        return result.apply(stand_in, *operands, *given.values())


@dataclass(frozen=True)
class _StandIn(Primitive):
    """A tangent whose only meaning is its transpose. It reads the result, the operands and the tangents `wanted`."""

    of: HasGradient = field(repr=False)
    operand_count: int
    wanted: tuple[int, ...]

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def is_differentiable(self, position: int) -> bool:
        return position > self.operand_count

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        first_tangent = 1 + self.operand_count
        source = self.wanted[position - first_tangent]
        return self.of.gradient(cotangent, operands[0], operands[1:first_tangent], source, self.wanted)
