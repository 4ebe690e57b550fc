"""Primitives that move rows: along a sequence, and from one space to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, Trait, expect
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.tables import RowMap, Shifted
from plait._src.engine.ir.types import NONE, Array, Space, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class BroadcastRows(Multilinear):
    """The operand's only row, for every row of a space."""

    space: Space = field(repr=False)
    traits = Trait.VIEW | Trait.KEEPS_ELEMENTS | Trait.REREADS | Trait.KEEPS_CONSTANTS | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and x.space == NONE, self, x)
        return x.with_space(self.space)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.reduce_rows()


@dataclass(frozen=True)
class GatherRows(Multilinear):
    """The rows that a map names, and zeros where it names none.

    With a `Shifted` map this is the shift, the only primitive that may close a cycle. Its transpose is the
    opposite shift, which is why the gradient of a recurrence needs no rule of its own.
    """

    rows: RowMap
    is_row_local = False
    traits = Trait.VIEW | Trait.KEEPS_ELEMENTS | Trait.REREADS

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.NONE if shift_of(self) else None

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and x.space == self.rows.source, self, x)
        return x.with_space(self.rows.target)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        rows = site.geometry.table(self.rows)[site.rows]
        if self.rows.is_total:
            return operands[0][rows]
        result = np.zeros(site.shape, site.type.dtype)
        is_named = rows >= 0
        result[is_named] = operands[0][rows[is_named]]
        return result

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        inverse = self.rows.inverse()
        return cotangent.gather_rows(inverse) if inverse else cotangent.reduce_rows("add", self.rows)

    def __str__(self) -> str:
        steps = shift_of(self)
        return f"shift<{steps}>" if steps else super().__str__()


def shift_of(primitive: Primitive) -> int:
    """How many steps back a primitive reads: 0 unless it is a shift."""
    if isinstance(primitive, GatherRows) and isinstance(primitive.rows, Shifted):
        return primitive.rows.steps
    return 0


@dataclass(frozen=True)
class Regroup(Multilinear):
    """The same elements in the same order, as rows of another space."""

    space: Space = field(repr=False)
    shape: Shape = field(repr=False)
    is_row_local = False
    traits = Trait.VIEW | Trait.KEEPS_MEMORY | Trait.KEEPS_ROWS | Trait.KEEPS_CONSTANTS

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_MEMORY

    def result_type(self, *operands: Type) -> Type:
        expect(operands[0].is_dense, self, *operands)
        return Type(operands[0].dtype, self.space, self.shape)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return operands[0].reshape(site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Regroup(operands[0].space, operands[0].shape))


@dataclass(frozen=True)
class DefineAxis(Primitive):
    """Hands its operand to the rule of an axis whose lengths depend on data. The runtime cuts the program here."""

    axis: Space
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        expect(self.axis.rule is not None and self.axis.rule.reads_data, self, *operands)
        return operands[0]

    def is_differentiable(self, position: int) -> bool:
        return False
