"""Reading and writing at computed positions.

Both work on tables of shape (groups, entries, width), with indices of shape (groups, count). An index outside the
entries means the nearest one, so neither can leave its table. `CheckedIndices` comes first where that is a mistake.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, Trait, expect
from plait._src.engine.ir.primitives.reductions import UFUNCS, accumulator, identity
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import NONE, Array, Space, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


def _fit(table: Type, indices: Type) -> bool:
    """Whether they have the shapes that the module describes."""
    has_ranks = len(table.shape) == 3 and len(indices.shape) == 2
    return has_ranks and table.is_dense and indices.dtype.kind == "i" and table.shape[0] == indices.shape[0]


def _places(table: Array, indices: Array) -> tuple[Array, Array, Array]:
    """An index for NumPy, into a table that has a row for each row of `indices`, or one for all."""
    table_rows, _, entries, _ = table.shape
    rows = np.arange(table_rows)[:, None, None]
    groups = np.arange(indices.shape[1])[:, None]
    return rows, groups, indices.clip(0, entries - 1)


@dataclass(frozen=True)
class Gather(Multilinear):
    """result[g, i] = table[g, indices[g, i]]. The table has the rows of the indices, or is shared by them all.

    A table without entries gives zeros.
    """

    traits = Trait.ARITHMETIC

    @property
    def cost(self) -> int:
        return 8

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.VIEW if position == 0 else None

    def result_type(self, *operands: Type) -> Type:
        table, indices = operands
        expect(_fit(table, indices) and table.space in (NONE, indices.space), self, *operands)
        return Type(table.dtype, indices.space, (*indices.shape, table.shape[2]))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        table, indices = operands
        if not table.size:
            return np.zeros(site.shape, site.type.dtype)
        return table[_places(table, indices)]

    def is_differentiable(self, position: int) -> bool:
        return position == 0

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        table, indices = operands
        _, entries, _ = table.shape
        scatter = Scatter(entries) if table.space == indices.space else ScatterShared(entries)
        return cotangent.apply(scatter, indices)


@dataclass(frozen=True)
class Scatter(Multilinear):
    """A table of `entries`, each of which combines the updates that name it, in their order.

    `function` is "add", "max" or "min". Only a sum has a derivative.
    """

    entries: Extent = field(repr=False)
    function: str = "add"
    traits = Trait.ACCUMULATES

    def table_space(self, indices: Type) -> Space:
        return indices.space

    def result_type(self, *operands: Type) -> Type:
        updates, indices = operands
        expect(_fit(updates, indices) and updates.space == indices.space, self, *operands)
        expect(updates.shape[1] == indices.shape[1], self, *operands)
        groups, _, width = updates.shape
        return Type(updates.dtype, self.table_space(indices), (groups, self.entries, width))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        updates, indices = operands
        dtype = site.type.dtype
        table = np.full(site.shape, identity(self.function, dtype), accumulator(dtype))
        if table.size:
            UFUNCS[self.function].at(table, _places(table, indices), updates.astype(table.dtype))
        return table.astype(dtype)

    def is_differentiable(self, position: int) -> bool:
        return position == 0 and self.function == "add"

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Gather(), operands[1])


@dataclass(frozen=True)
class ScatterShared(Scatter):
    """The updates of all rows go into one table: the gradient of a table that all rows read."""

    is_row_local = False

    def table_space(self, indices: Type) -> Space:
        return NONE


@dataclass(frozen=True)
class AddToEntries(Primitive):
    """A value without rows, seen as a table of the shape `view`, with amounts (groups, count, width) added in turn.

    Every group uses the same indices (count,). As the update of that very value, it touches no other entry.
    """

    view: Shape

    def result_type(self, *operands: Type) -> Type:
        table, amounts, indices = operands
        groups, _, width = self.view
        expect(all(x.space == NONE and x.is_dense for x in operands) and indices.dtype.kind == "i", self, *operands)
        expect(table.size == volume(self.view) and amounts.dtype == table.dtype, self, *operands)
        expect(amounts.shape == (groups, *indices.shape, width) and len(indices.shape) == 1, self, *operands)
        return table

    def evaluate(self, site: Site, *operands: Array) -> Array:
        table, amounts, indices = (operand[0] for operand in operands)  # Each has one row.
        table = table.reshape(site.geometry.sizes(self.view)).copy()
        np.add.at(table.swapaxes(0, 1), indices.clip(0, table.shape[1] - 1), amounts.swapaxes(0, 1))
        return table.reshape(site.shape)
