"""Filling a manifest for new sizes. Real batches need that for every call, so it is planned once and runs natively."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import chain

import numpy as np

from plait._src.base.errors import InvalidProgram, ShapeError
from plait._src.engine.backends.arena import Arena, address_of
from plait._src.engine.backends.arguments import ManifestLayout, OwnTable, Word
from plait._src.engine.backends.cpu.manifest_library import manifest_routines, run_routines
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


class ManifestPlan:
    """Adds words of its own after the layout's. `reported` holds some extents that Python needs."""

    def __init__(self, layout: ManifestLayout, bounds: Bounds, reported: Sequence[Extent]) -> None:
        self._bounds, self._words = bounds, layout.constants.tolist()
        self._terms: list[tuple[int, int, int]] = []
        self._weights: dict[Monomial, int] = {}
        """For each product of atoms, its largest coefficient."""
        self._positions: dict[Monomial, int] = {}
        self._slots: dict[Extent, int] = {}
        self._held: list[Array] = []
        self._layouts: dict[Space, list[int]] = {}
        self._table_bytes: Extent = 0
        self._calls: list[tuple[str, list[int]]] = []
        self.other_tables: list[tuple[int, Table]] = []
        """Those that Python must build."""

        self._fault, self._manifest, self._given = self._constant(0), self._constant(0), self._constant(0)
        self._fault_address = self._sum(8 * self._fault, _Given.WORDS)
        self.reported = self._run_of(reported)
        for slot, size in layout.sizes:
            self._slots[size] = self._sum(size, slot=slot)
        for argument, slot in layout.slots.items():
            if isinstance(argument, Word):
                self._terms.append((slot, 0, 0))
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
        slot = self._constant(0) if slot is None else slot
        if base is not None:
            self._terms.append((slot, 1, base))
        for atoms, coefficient in terms_of(extent):
            self._weights[atoms] = max(self._weights.get(atoms, 0), abs(coefficient))
            position = self._positions.setdefault(atoms, len(_Given) + len(self._positions))
            if abs(coefficient) < _LARGEST_SUM:  # With a larger one, `fill` refuses all but a product of 0.
                self._terms.append((slot, coefficient, position))
        return slot

    def _size(self, extent: Extent) -> int:
        if extent not in self._slots:
            self._slots[extent] = self._constant(extent) if isinstance(extent, int) else self._sum(extent)
        return self._slots[extent]

    def _run_of(self, extents: Iterable[Extent]) -> slice:
        first = len(self._words)
        for extent in extents:
            if isinstance(extent, int):
                self._constant(extent)
            else:
                self._sum(extent)
        return slice(first, len(self._words))

    def _list(self, entries: Iterable[Iterable[int]]) -> int:
        self._held.append(np.array([*chain.from_iterable(entries), 0], np.int64))
        return address_of(self._held[-1])

    def _memory(self, entries: Extent, slot: int | None = None) -> int:
        slot = self._sum(self._table_bytes, _Given.TABLES, slot)
        self._table_bytes += 8 * entries + 8
        return slot

    def _layout(self, axis: Space) -> list[int]:
        if axis not in self._layouts:
            count = axis.batch.rows
            given = self._sum(8 * sum(earlier.batch.rows for earlier in self._layouts), _Given.LENGTHS)
            arrays = [self._memory(size) for size in (count, count, count, axis.longest)]
            self._layouts[axis] = flattened(NativeLayout(self._size(count), self._size(axis.longest), *arrays))
            self._calls.append(("sort", [*self._layouts[axis], given]))
        return self._layouts[axis]

    def _add_table(self, slot: int, table: Table | OwnTable) -> None:
        if (native := native_table(table)) is None:
            assert not isinstance(table, OwnTable)
            self.other_tables.append((slot, table))
            return
        arguments = [*self._layout(native.axis), self._fault_address, self._memory(native.size, slot)]
        arguments += map(self._size, native.numbers)
        arguments += self._layout(native.parent) if native.parent else []
        self._calls.append((native.routine, arguments))

    def _add_arena(self, layout: ManifestLayout) -> slice:
        plan, unused = layout.plan, self._constant(0)
        buffers = sorted(
            (place, self._size(plan.sizes[x]), layout.slots.get(x, unused)) for x, place in plan.slot_of.items()
        )
        offsets = self._run_of([0] * (len(set(plan.slot_of.values())) + 1))
        arguments = self._sum(8 * offsets.start, _Given.WORDS), self._constant(self._list(buffers))
        self._calls.append(
            ("place", [self._manifest, *arguments, self._sum(0, _Given.ARENA), self._constant(len(buffers))])
        )
        return offsets

    def _finish(self) -> None:
        margins = self._run_of(self._bounds.margins)
        self._room_left = self._sum(-self._table_bytes, _Given.ROOM)  # It counts as the last margin.
        checked = self._sum(8 * margins.start, _Given.WORDS), self._constant(len(self._bounds.margins) + 1)
        terms = self._constant(self._list(self._terms)), self._constant(len(self._terms))
        calls = [
            ("evaluate", [self._manifest, self._given, *terms]),
            ("check", [self._fault_address, *checked]),
            *self._calls,
        ]
        self._entries = self._list([manifest_routines()[name], len(slots), *slots] for name, slots in calls)
        self._atoms = list(dict.fromkeys(chain.from_iterable(self._weights)))
        self._products = [([*map(self._atoms.index, atoms)], weight) for atoms, weight in self._weights.items()]
        self._run = run_routines()

    # For each geometry

    def new_words(self) -> Array:
        words = np.array(self._words, np.int64)
        words[self._manifest] = address_of(words)
        return words

    def fill(self, geometry: Geometry, words: memoryview, tables: Arena, arena_address: int) -> Arena:
        """Check the sizes, and fill in all but the inputs, outputs and other tables. Returns the tables' memory."""
        manifest = words[self._manifest]
        numbers = [manifest, tables.address, arena_address, tables.size, 0]
        values, largest_sum = [atom.value(geometry) for atom in self._atoms], 0
        for factors, weight in self._products:
            product = 1
            for factor in factors:
                product *= values[factor]
            numbers.append(product)
            largest_sum += weight * abs(product)
        if largest_sum >= _LARGEST_SUM:
            self._bounds.check(geometry)
            raise ShapeError("these sizes are too large to compute with")
        self._bounds.check_lattices(geometry)
        lengths_start = len(numbers)
        for axis in self._layouts:
            numbers += geometry.layout(axis).key
        given = array("q", numbers)
        words[self._given], words[self._fault] = given.buffer_info()[0], 0
        given[_Given.LENGTHS] = words[self._given] + 8 * lengths_start
        self._run(self._entries, manifest, self._fault)
        if not words[self._fault]:
            return tables
        self._bounds.check(geometry)
        if words[self._room_left] >= 0:
            raise InvalidProgram("a table leads outside the rows that it reads")
        needed = tables.size - words[self._room_left]
        return self.fill(geometry, words, Arena(needed + needed // 4), arena_address)
