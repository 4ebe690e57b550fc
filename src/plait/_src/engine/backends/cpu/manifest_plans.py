"""Filling a manifest for new sizes. Real batches need that for every call, so it is planned once and runs natively.

Python evaluates only the atoms of the sizes' polynomials, and the row tables that have no native routine.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import InvalidProgram, ShapeError
from plait._src.engine.backends.arena import Arena, address_of
from plait._src.engine.backends.arguments import ManifestLayout, OwnTable, Word
from plait._src.engine.backends.cpu.assembly import WORD_BYTES
from plait._src.engine.backends.cpu.manifest_library import Addend, PlacedBuffer, manifest_routines, run_routines
from plait._src.engine.backends.cpu.row_tables import NativeLayout, native_table
from plait._src.engine.backends.records import flattened
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.ir.geometry import Geometry, Table
from plait._src.engine.ir.sizes import Extent, Monomial, terms_of
from plait._src.engine.ir.types import Array, Space

_LARGEST_SUM = 2**62


class _Given(IntEnum):
    """What native code is given first. Then come the products of atoms, and last the lengths of each axis."""

    WORDS = 0
    TABLES = 1
    ARENA = 2
    ROOM = 3
    """The bytes at `TABLES`."""
    LENGTHS = 4


class _RoutineCall(NamedTuple):
    name: str
    argument_slots: list[int]


class _ProductOfAtoms(NamedTuple):
    factors: list[int]
    """Positions in the plan's list of atoms."""
    largest_coefficient: int


class ManifestPlan:
    """Adds words of its own after the layout's. `reported` holds some extents that Python needs.

    The methods that plan a word return its slot.
    """

    def __init__(self, layout: ManifestLayout, bounds: Bounds, reported: Sequence[Extent]) -> None:
        self._bounds = bounds
        self._words = layout.constants.tolist()
        self._addends: list[Addend] = []
        self._largest_coefficients: dict[Monomial, int] = {}
        self._positions: dict[Monomial, int] = {}
        """Of each product of atoms among the given numbers."""
        self._slots: dict[Extent, int] = {}
        self._held: list[Array] = []
        self._layouts: dict[Space, list[int]] = {}
        self._table_bytes: Extent = 0
        self._calls: list[_RoutineCall] = []
        self.other_tables: list[tuple[int, Table]] = []
        """Those that Python must build."""

        self._fault_slot = self._constant(0)
        self._manifest_slot = self._constant(0)
        self._given_slot = self._constant(0)
        self._fault_address_slot = self._address_of_slot(self._fault_slot)
        self.reported = self._adjacent_slots(reported)
        for slot, size in layout.sizes:
            self._slots[size] = self._sum(size, slot=slot)
        for argument, slot in layout.slots.items():
            if isinstance(argument, Word):
                self._addends.append(Addend(slot, coefficient=0, position=0))  # This resets it.
            elif isinstance(argument, OwnTable):
                self._add_table(slot, argument)
        for slot, table in layout.tables:
            self._add_table(slot, table)
        self.offsets = self._add_arena(layout)
        """Of each slot of the arena, and then of its end."""
        self._finish()

    # Planning

    def _constant(self, number: int) -> int:
        self._words.append(number)
        return len(self._words) - 1

    def _sum(self, extent: Extent, base: _Given | None = None, slot: int | None = None) -> int:
        """The slot that will hold an extent, or its sum with a given number."""
        if slot is None:
            slot = self._constant(0)
        if base is not None:
            self._addends.append(Addend(slot, coefficient=1, position=base))
        for atoms, coefficient in terms_of(extent):
            self._largest_coefficients[atoms] = max(self._largest_coefficients.get(atoms, 0), abs(coefficient))
            position = self._positions.setdefault(atoms, len(_Given) + len(self._positions))
            if abs(coefficient) < _LARGEST_SUM:  # With a larger one, `fill` refuses all but a product of 0.
                self._addends.append(Addend(slot, coefficient, position))
        return slot

    def _address_of_slot(self, slot: int) -> int:
        return self._sum(WORD_BYTES * slot, _Given.WORDS)

    def _size(self, extent: Extent) -> int:
        if extent not in self._slots:
            self._slots[extent] = self._constant(extent) if isinstance(extent, int) else self._sum(extent)
        return self._slots[extent]

    def _adjacent_slots(self, extents: Iterable[Extent]) -> slice:
        first = len(self._words)
        for extent in extents:
            if isinstance(extent, int):
                self._constant(extent)
            else:
                self._sum(extent)
        return slice(first, len(self._words))

    def _native_list(self, entries: Iterable[Iterable[int]]) -> int:
        """The address of the entries' words, which end with a 0."""
        self._held.append(np.array([*chain.from_iterable(entries), 0], np.int64))
        return address_of(self._held[-1])

    def _memory(self, entries: Extent, slot: int | None = None) -> int:
        """The address of room for so many words and a spare one, among the tables."""
        slot = self._sum(self._table_bytes, _Given.TABLES, slot)
        self._table_bytes += WORD_BYTES * (entries + 1)
        return slot

    def _layout(self, axis: Space) -> list[int]:
        """The slots of an axis's `NativeLayout`."""
        if axis not in self._layouts:
            batch = axis.batch.rows
            earlier_lengths = sum(earlier.batch.rows for earlier in self._layouts)
            given_lengths = self._sum(WORD_BYTES * earlier_lengths, _Given.LENGTHS)
            layout = NativeLayout(
                lengths=self._memory(batch),
                order=self._memory(batch),
                ranks=self._memory(batch),
                starts=self._memory(axis.longest),
                batch=self._size(batch),
                longest=self._size(axis.longest),
            )
            self._layouts[axis] = flattened(layout)
            self._calls.append(_RoutineCall("sort", [*self._layouts[axis], given_lengths]))
        return self._layouts[axis]

    def _add_table(self, slot: int, table: Table | OwnTable) -> None:
        native = native_table(table)
        if native is None:
            assert not isinstance(table, OwnTable)
            self.other_tables.append((slot, table))
            return
        arguments = [*self._layout(native.axis), self._fault_address_slot, self._memory(native.size, slot)]
        arguments += map(self._size, native.numbers)
        if native.parent:
            arguments += self._layout(native.parent)
        self._calls.append(_RoutineCall(native.routine, arguments))

    def _add_arena(self, layout: ManifestLayout) -> slice:
        plan = layout.plan
        unread_slot = self._constant(0)  # For the addresses that no routine takes.
        buffers = sorted(
            PlacedBuffer(arena_slot, self._size(plan.sizes[buffer]), layout.slots.get(buffer, unread_slot))
            for buffer, arena_slot in plan.slot_of.items()
        )
        arena_slots = len(set(plan.slot_of.values()))
        offsets = self._adjacent_slots([0] * (arena_slots + 1))
        arguments = [
            self._manifest_slot,
            self._address_of_slot(offsets.start),
            self._constant(self._native_list(buffers)),
            self._sum(0, _Given.ARENA),
            self._constant(len(buffers)),
        ]
        self._calls.append(_RoutineCall("place", arguments))
        return offsets

    def _finish(self) -> None:
        margins = self._adjacent_slots(self._bounds.margins)
        self._room_left_slot = self._sum(-self._table_bytes, _Given.ROOM)  # It counts as the last margin.
        first_margin = self._address_of_slot(margins.start)
        margin_count = self._constant(len(self._bounds.margins) + 1)
        addends = self._constant(self._native_list(self._addends))
        addend_count = self._constant(len(self._addends))
        calls = [
            _RoutineCall("evaluate", [self._manifest_slot, self._given_slot, addends, addend_count]),
            _RoutineCall("check", [self._fault_address_slot, first_margin, margin_count]),
            *self._calls,
        ]
        self._entries = self._native_list([manifest_routines()[name], len(slots), *slots] for name, slots in calls)
        self._atoms = list(dict.fromkeys(chain.from_iterable(self._largest_coefficients)))
        self._products = [
            _ProductOfAtoms([self._atoms.index(atom) for atom in atoms], coefficient)
            for atoms, coefficient in self._largest_coefficients.items()
        ]
        self._run = run_routines()

    # For each geometry

    def new_words(self) -> Array:
        words = np.array(self._words, np.int64)
        words[self._manifest_slot] = address_of(words)
        return words

    def fill(self, geometry: Geometry, words: memoryview, tables: Arena, arena_address: int) -> Arena:
        """Check the sizes, and fill in all but the inputs, outputs and other tables. Returns the tables' memory."""
        manifest = words[self._manifest_slot]
        numbers = [manifest, tables.address, arena_address, tables.size, 0]  # In the order of `_Given`.
        values = [atom.value(geometry) for atom in self._atoms]
        largest_sum = 0
        for factors, largest_coefficient in self._products:
            product = 1
            for factor in factors:
                product *= values[factor]
            numbers.append(product)
            largest_sum += largest_coefficient * abs(product)
        if largest_sum >= _LARGEST_SUM:
            self._bounds.check(geometry)
            raise ShapeError("these sizes are too large to compute with")
        self._bounds.check_lattices(geometry)
        lengths_start = len(numbers)
        for axis in self._layouts:
            numbers += geometry.layout(axis).key
        given = array("q", numbers)
        given_address, _ = given.buffer_info()
        words[self._given_slot] = given_address
        words[self._fault_slot] = 0
        given[_Given.LENGTHS] = given_address + WORD_BYTES * lengths_start
        self._run(self._entries, manifest, self._fault_slot)
        if not words[self._fault_slot]:
            return tables
        self._bounds.check(geometry)
        if words[self._room_left_slot] >= 0:
            raise InvalidProgram("a table leads outside the rows that it reads")
        needed = tables.size - words[self._room_left_slot]
        return self.fill(geometry, words, Arena(needed + needed // 4), arena_address)
