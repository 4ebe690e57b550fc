"""A frame is the table of one call's sizes and addresses, from which routines take their arguments."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plait.backends.arena import address_of
from plait.backends.cpu.driver import STOPWATCH
from plait.compiler.buffers import Buffer
from plait.compiler.memory import MemoryPlan
from plait.ir.errors import DataError, InvalidProgram
from plait.ir.geometry import Geometry, Table
from plait.ir.sizes import Extent, Size
from plait.ir.tables import RowMap
from plait.ir.types import INDEX, Array


@dataclass(frozen=True)
class SparsePart:
    """The address of one of a CSR matrix's arrays."""

    buffer: Buffer
    attribute: str


SPARSE_PARTS = ("indptr", "indices", "data")

Argument: TypeAlias = Extent | Buffer | SparsePart | Table

_NO_ROWS = np.zeros(1, np.int64)
"""Stands in for an empty table, whose row 0 may be read and discarded."""


def _unbound() -> None:
    """Like a dead weak reference."""


def _check_rows(rows: RowMap, table: Array, geometry: Geometry) -> None:
    count, sources = geometry.sizes((rows.target.rows, rows.source.rows))
    if len(table) != count or (count and not rows.is_total - 1 <= table.min() <= table.max() < sources):
        raise InvalidProgram(f"the table {rows} does not lead from {count} rows to {sources}")


def _check_entries(buffer: Buffer, parts: list[Array], geometry: Geometry, is_whole: bool) -> None:
    """A sparse matrix's arrays can be changed after it was checked, by whoever holds it."""
    starts, columns, values = parts
    *leading, width = (
        geometry.array_shape(buffer.type) if buffer.type.shape else (*geometry.array_shape(buffer.type), 1)
    )
    if (
        (is_whole and len(starts) != math.prod(leading) + 1)
        or not 0 <= starts[0] <= starts[-1] <= min(len(columns), len(values))
        or (starts[1:] < starts[:-1]).any()
        or columns[: starts[-1]].view(np.uint32).max(initial=0) >= max(width, starts[-1] == 0)
    ):
        raise DataError(f"sparse data does not fit its {width} columns, or its row pointers do not match its entries")


class FrameLayout:
    """Gives each distinct argument a slot."""

    def __init__(self) -> None:
        self.slots: dict[Argument | None, int] = {None: STOPWATCH}

    def slot(self, argument: Argument) -> int:
        if isinstance(argument, Buffer):
            argument = argument.alias or argument
        return self.slots.setdefault(argument, len(self.slots))

    def close(self, plan: MemoryPlan) -> None:
        """Sort the slots by what fills them, once all are given."""
        self.plan = plan
        self.constants = np.array([x if isinstance(x, int) else 0 for x in self.slots], np.int64)
        self.sizes = [(slot, x) for x, slot in self.slots.items() if isinstance(x, Size)]
        self.tables = [
            (slot, x) for x, slot in self.slots.items() if not isinstance(x, int | Size | Buffer | SparsePart | None)
        ]
        in_arena = [
            (slot, plan.slot_of[x]) for x, slot in self.slots.items() if isinstance(x, Buffer) and x in plan.slot_of
        ]
        self.arena_slots, self.arena_places = np.array(in_arena, np.intp).reshape(-1, 2).T


class Frame:
    """The frame for one geometry. Calls with the same sizes reuse it, and rewrite only what has moved."""

    def __init__(self, layout: FrameLayout, geometry: Geometry, inputs: list[Buffer]) -> None:
        self._layout, self.geometry = layout, geometry
        self.words = layout.constants.copy()
        self.address = address_of(self.words)
        for slot, size in layout.sizes:
            self.words[slot] = geometry.size(size)
        for slot, recipe in layout.tables:
            table = geometry.table(recipe)
            if isinstance(recipe, RowMap):
                _check_rows(recipe, table, geometry)
            self.words[slot] = address_of(table if table.size else _NO_ROWS)
        self.offsets, self.arena_bytes = layout.plan.offsets(geometry.size)
        self.arena_address, self._inputs = 0, inputs
        # Only for the dense inputs that native code reads: the others may be on axes that do not exist yet.
        self._input_sizes = [math.prod(geometry.array_shape(x.type)) if x in layout.slots else None for x in inputs]
        self.bound: list[Any] = [_unbound] * len(inputs)
        """Weak references to the arrays whose addresses are in the frame."""
        self._held: dict[Buffer, Any] = {}

    def use_arena(self, address: int) -> None:
        self.words[self._layout.arena_slots] = address + self.offsets[self._layout.arena_places]
        self.arena_address = address

    def bind_input(self, position: int, value: Any) -> None:
        buffer, size = self._inputs[position], self._input_sizes[position]
        is_array = size is not None and value is not None
        # Native code checks no bounds, so nothing of the wrong size may get this far.
        if is_array and (value.size != size or value.dtype != buffer.type.dtype or not value.flags.c_contiguous):
            raise InvalidProgram(f"{buffer} is {buffer.type} with {size} elements, and got {value.dtype}{value.shape}")
        self.bind(buffer, value)
        self.bound[position] = weakref.ref(value) if is_array else _unbound

    def bind(self, buffer: Buffer, value: Any, first_line: int | None = None) -> None:
        """Point a buffer that lives outside the arena at its value. A sparse one may be a step's lines."""
        slots = self._layout.slots
        if (slot := slots.get(buffer)) is not None:
            if not value.size:  # A missing row is read as row 0.
                value = self._held[buffer] = np.zeros(self.geometry.size(buffer.type.size) + 1, value.dtype)
            self.words[slot] = address_of(value)
        elif SparsePart(buffer, "data") in slots:
            types = INDEX, INDEX, buffer.type.dtype
            parts = [
                np.ascontiguousarray(getattr(value, name), type) for name, type in zip(SPARSE_PARTS, types, strict=True)
            ]
            self._held[buffer] = parts
            _check_entries(buffer, parts, self.geometry, is_whole=first_line is None)
            for name, part in zip(SPARSE_PARTS, parts, strict=True):
                skipped = (first_line or 0) * part.itemsize if name == "indptr" else 0
                self.words[slots[SparsePart(buffer, name)]] = address_of(part) - skipped
