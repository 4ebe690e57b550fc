"""What native routines are passed, on any device, and the checks that let them trust it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import DataError, InvalidProgram
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.ir.geometry import Geometry, Table
from plait._src.engine.ir.sizes import Extent, Shape, Size
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import INDEX, Array, Space


@dataclass(frozen=True)
class SparsePart:
    """The address of one of a CSR matrix's arrays."""

    buffer: Buffer
    attribute: str


@dataclass(frozen=True)
class Word:
    """Something about a buffer that the back end may set before each call. It starts as 0."""

    buffer: Buffer
    meaning: str


class OwnTable:
    """A table that only its back end can build."""


SPARSE_PARTS = ("indptr", "indices", "data")

Argument: TypeAlias = Extent | Buffer | SparsePart | Word | Table | OwnTable

_MISSING_ROW = -1
_NO_ROWS = np.zeros(1, np.int64)
"""Stands in for an empty table, whose row 0 may be read and discarded."""


@dataclass(frozen=True)
class StepStarts:
    """The first row of each step of an axis, and then the number of its rows."""

    axis: Space

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.axis).starts


@dataclass(frozen=True)
class Taps:
    """Where each row of the implicit matrix starts within one group of an image."""

    offsets: Shape
    channels: Extent
    span: Extent

    def build(self, geometry: Geometry) -> Array:
        channels = np.arange(geometry.size(self.channels)) * geometry.size(self.span)
        return np.add.outer(channels, geometry.sizes(self.offsets)).reshape(-1)


def checked_table(recipe: Table, geometry: Geometry) -> Array:
    """A table that native code may follow: it has a first entry, and leads only to rows that exist."""
    table = geometry.table(recipe)
    if isinstance(recipe, RowMap):
        count = _rows_of(recipe.target, geometry)
        sources = _rows_of(recipe.source, geometry)
        lowest = 0 if recipe.is_total else _MISSING_ROW
        if len(table) != count or (count and (table.min() < lowest or table.max() >= sources)):
            raise InvalidProgram(f"the table {recipe} does not lead from {count} rows to {sources}")
    return table if table.size else _NO_ROWS


def _rows_of(space: Space, geometry: Geometry) -> int:
    """Asking the layout is several times as quick, and a batch of streams has dozens of tables."""
    return geometry.layout(space).rows if space.is_sequence else geometry.size(space.rows)


def check_dense(buffer: Buffer, value: Any, size: int) -> None:
    """Native code checks no bounds, so nothing of the wrong size may get this far."""
    is_scattered = isinstance(value, np.ndarray) and not value.flags.c_contiguous
    if value.size != size or value.dtype != buffer.type.dtype or is_scattered:
        raise InvalidProgram(f"{buffer} is {buffer.type} with {size} elements, and got {value.dtype}{value.shape}")


def checked_parts(buffer: Buffer, value: Any, geometry: Geometry, is_whole: bool) -> list[Array]:
    """A sparse matrix's arrays. They can be changed after it was first checked, by whoever holds it."""
    types = INDEX, INDEX, buffer.type.dtype
    parts = [np.ascontiguousarray(getattr(value, name), type) for name, type in zip(SPARSE_PARTS, types, strict=True)]
    starts, columns, values = parts
    shape = geometry.array_shape(buffer.type)
    if not buffer.type.shape:
        shape = (*shape, 1)
    *leading, width = shape
    if (
        (is_whole and len(starts) != math.prod(leading) + 1)
        or not 0 <= starts[0] <= starts[-1] <= min(len(columns), len(values))
        or (starts[1:] < starts[:-1]).any()
        # Read as unsigned, a negative column is too large.
        or (starts[-1] > 0 and columns[: starts[-1]].view(np.uint32).max() >= width)
    ):
        raise DataError(f"sparse data does not fit its {width} columns, or its row pointers do not match its entries")
    return parts


class ManifestLayout:
    """Gives each distinct argument a slot in a manifest. The first slot is the back end's own."""

    def __init__(self) -> None:
        self.slots: dict[Argument | None, int] = {None: 0}

    def slot(self, argument: Argument) -> int:
        if isinstance(argument, Buffer):
            argument = argument.alias or argument
        return self.slots.setdefault(argument, len(self.slots))

    def close(self, plan: MemoryPlan) -> None:
        """Sort the slots by what fills them, once all are given."""
        self.plan = plan
        self.constants = np.zeros(len(self.slots), np.int64)
        self.sizes: list[tuple[int, Size]] = []
        self.tables: list[tuple[int, Table]] = []
        in_arena: dict[int, int] = {}
        for argument, slot in self.slots.items():
            if isinstance(argument, int):
                self.constants[slot] = argument
            elif isinstance(argument, Size):
                self.sizes.append((slot, argument))
            elif isinstance(argument, Buffer):
                if argument in plan.slot_of:
                    in_arena[slot] = plan.slot_of[argument]
            elif not isinstance(argument, SparsePart | Word | OwnTable | None):
                self.tables.append((slot, argument))
        self.buffer_slots = np.array(list(in_arena), np.intp)
        """The manifest's slots for the buffers that live in the arena."""
        self.arena_slots = np.array(list(in_arena.values()), np.intp)
        """For each of those, its slot in the arena."""
