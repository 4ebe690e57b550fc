"""What every primitive provides."""

from __future__ import annotations

import enum
import functools
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from plait._src.base.errors import InvalidProgram
from plait._src.base.location import Location
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


@dataclass(frozen=True, slots=True)
class Site:
    """Where a primitive is being evaluated: which `rows` of a result of this `type`."""

    geometry: Geometry
    type: Type
    rows: slice
    location: Location

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array to return."""
        return (self.rows.stop - self.rows.start, *self.geometry.sizes(self.type.shape))


class Trait(enum.Flag):
    """What the compiler may assume of a primitive. One that is not `FUSED` needs a routine, or else the host."""

    NONE = 0
    ARITHMETIC = enum.auto()
    """Each element is computed from a few of the operands', wherever it is wanted."""
    GENERATED = enum.auto()
    """Each element follows from its position."""
    VIEW = enum.auto()
    """Each element is one of the operand's."""
    ACCUMULATES = enum.auto()
    """Each element of the operands is written or combined into the result's memory."""
    KEEPS_MEMORY = enum.auto()
    """A view whose elements lie just as the operand's do."""
    KEEPS_ELEMENTS = enum.auto()
    """A view each of whose rows is one of the operand's, in the same order."""
    KEEPS_ROWS = enum.auto()
    """A view that a matrix product can read through strides."""
    REREADS = enum.auto()
    """A view that reads elements repeatedly or out of order, so that its operand is worth storing."""
    KEEPS_CONSTANTS = enum.auto()
    """A view that gives a constant for a constant."""
    FREE = enum.auto()
    """Computing it again costs no more than saving it."""

    INLINED = ARITHMETIC | GENERATED | VIEW
    FUSED = INLINED | ACCUMULATES
    IDENTITY = VIEW | KEEPS_MEMORY | KEEPS_ELEMENTS | KEEPS_ROWS | KEEPS_CONSTANTS | FREE


class Primitive:
    """Subclasses are frozen dataclasses, so equal primitives on equal operands are the same value.

    A primitive for which a back end has no code runs there on the host, through `evaluate`.
    """

    is_row_local: ClassVar[bool] = True
    """Whether a row of the result needs only the same row of the operands that are in its space."""
    traits: ClassVar[Trait] = Trait.NONE

    @property
    def cost(self) -> int:
        """Of arithmetic: roughly the vector instructions for one vector of results."""
        return 1

    def has(self, traits: Trait) -> bool:
        """Whether it has any of these."""
        return bool(self.traits & traits)

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        """The views that may stand between it and an operand's memory, or None if the operand needs no memory."""
        return None if self.has(Trait.FUSED) else Trait.KEEPS_MEMORY

    def result_type(self, *operands: Type) -> Type:
        raise NotImplementedError

    def evaluate(self, site: Site, *operands: Any) -> Any:
        """The meaning. Every dense array has a leading axis of rows; operands must not be changed.

        A row-local primitive gets just `site.rows` of the operands in its own space.
        """
        raise NotImplementedError

    def is_differentiable(self, position: int) -> bool:
        """Whether a derivative flows through the operand at `position`."""
        return True

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        """The result's tangent. None stands for zero, and at least one tangent is not None."""
        raise NotImplementedError(f"{self} has no derivative")

    def linearize(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        """Like `jvp`, for a tangent that will only be transposed."""
        return self.jvp(result, operands, tangents)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        """The transpose of this primitive as a linear function of the operand at `position`."""
        raise InvalidProgram(f"{self} is not linear in operand {position}")

    def __str__(self) -> str:
        snake_case = re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()
        fields = getattr(self, "__dataclass_fields__", {})
        shown = [str(getattr(self, name)) for name, field in fields.items() if field.repr]
        if not shown:
            return snake_case
        return f"{snake_case}<{', '.join(shown)}>"


class SameValue(Primitive):
    """A primitive that gives its first operand unchanged, and matters only to derivatives."""

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return operands[0]


class Multilinear(Primitive):
    """A primitive that is linear in each differentiable operand, so its derivative is the primitive again."""

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        terms = [
            result.build.apply(self, *operands[:position], tangent, *operands[position + 1 :])
            for position, tangent in enumerate(tangents)
            if tangent is not None
        ]
        total: Value = functools.reduce(operator.add, terms)
        return total


def expect(condition: bool, primitive: Primitive, *operands: Type) -> None:
    """Insist on a part of a type rule. A failure is Plait's own fault, since users' mistakes are reported earlier."""
    if not condition:
        raise InvalidProgram(f"{primitive} cannot take {', '.join(map(str, operands))}")
