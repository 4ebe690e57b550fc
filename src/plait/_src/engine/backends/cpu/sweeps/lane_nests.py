"""A nest whose last axis is exactly one vector: scalar loops over the others, with a block of them unrolled."""

from __future__ import annotations

import itertools
from contextlib import ExitStack

from plait._src.engine.backends.cpu.assembly import INT, Integer, Pointer, Term, Variable, element_type, vector_type
from plait._src.engine.backends.cpu.combining import accumulated, combined, identity_vector
from plait._src.engine.backends.cpu.sweeps.place import SweepPlace
from plait._src.engine.backends.cpu.sweeps.unrolling import choose_blocking, copies_of_sum, dependence, moving_axes
from plait._src.engine.backends.cpu.vector_math import apply_operation, cast
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import Active, Apply, Entry, Expression, Literal, Load, Position
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.tables import RowMap

_Index = dict[int, int]
"""Within the unrolled block."""


def write_lane_nest(nest: Nest, place: SweepPlace) -> None:
    _LaneWriter(nest, place).write()


class _LaneWriter:
    """`block` has the index of each copy of the body that the innermost loop unrolls."""

    def __init__(self, nest: Nest, place: SweepPlace) -> None:
        self.nest = nest
        self.place = place
        self.code = place.code
        self.width = place.sweep.width
        domain = numbers(nest.domain)
        middle_axes = range(len(place.slices), len(domain) - 1)
        self.axes = {axis: domain[axis] for axis in middle_axes if domain[axis] > 1}
        """The extent of each that needs a loop or unrolling."""
        self.factors, self.loops = choose_blocking(nest, self.axes, place.target.registers)
        self.varies = dependence(nest, self.axes)
        ranges = (range(factor) for factor in self.factors.values())
        self.block = [dict(zip(self.factors, index, strict=True)) for index in itertools.product(*ranges)]
        self.counters: dict[int, Term] = {}
        # These are found outside the loops, where they dominate the later nests too.
        self.starts = {access: place.start(access) for access in nest.accesses}
        self.entries = {item: place.entry(item.path, item.table) for item in self.varies if isinstance(item, Entry)}
        self.sums: dict[Assignment, dict[int, list[Variable]]] = {}
        """For each element of a target that the block reaches, by its offset, the parts of its sum."""
        if place.sweep.lanes.are_rows:
            place.lanes_in_use((), block=0, blocks=1)  # The place remembers it, so this too is outside the loops.

    def write(self) -> None:
        for assignment in self.nest.assignments:
            if assignment.combine and assignment.fresh and not self._is_written_once(assignment):
                self._fill_with_identity(assignment)
        self._write_level(0)

    def _level(self, assignment: Assignment) -> int:
        """The depth of loops from which a target stays put."""
        level = len(self.loops)
        while level > 0 and assignment.target.strides[self.loops[level - 1]] == 0:
            level -= 1
        return level

    def _is_written_once(self, assignment: Assignment) -> bool:
        outer_axes = self.loops[: self._level(assignment)]
        return assignment.fresh and all(assignment.target.strides[axis] != 0 for axis in outer_axes)

    def _identity(self, assignment: Assignment) -> Term:
        return identity_vector(self.code, assignment, self.width)

    def _fill_with_identity(self, assignment: Assignment) -> None:
        with ExitStack() as loops:
            start = self.starts[assignment.target]
            for axis in sorted(moving_axes(assignment.target.strides, self.axes)):
                counter = loops.enter_context(self.code.loop(0, self.axes[axis]))
                start += counter * numbers(assignment.target.strides)[axis]
            start.store(self._identity(assignment))

    def _write_level(self, level: int) -> None:
        summing = [
            assignment
            for assignment in self.nest.assignments
            if assignment.combine and self._level(assignment) == level
        ]
        for assignment in summing:
            offsets = dict.fromkeys(_offset(assignment.target.strides, index) for index in self.block)
            parts = copies_of_sum(len(self.block), len(offsets)) if level < len(self.loops) else 1
            self.sums[assignment] = {}
            for offset in offsets:
                self.sums[assignment][offset] = [Variable(self._start(assignment)) for _ in range(parts)]
        if level < len(self.loops):
            axis = self.loops[level]
            with self.code.loop(0, self.axes[axis], self.factors[axis]) as counter:
                self.counters[axis] = counter
                self._write_level(level + 1)
            del self.counters[axis]
        else:
            self._write_block()
        for assignment in summing:
            self._store_sums(assignment)

    def _start(self, assignment: Assignment) -> Term:
        """Adding -0.0 changes nothing, so LLVM leaves it out. A fresh sum starts from 0.0, as the reference's does."""
        start = self._identity(assignment)
        is_continued = assignment.combine == "add" and start.is_float and not self._is_written_once(assignment)
        return start.like(-0.0) if is_continued else start

    def _store_sums(self, assignment: Assignment) -> None:
        done = set()
        base = self._base(assignment.target)
        for index in self.block:
            offset = _offset(assignment.target.strides, index)
            if offset in done:
                continue
            done.add(offset)
            total, *others = (part.get() for part in self.sums[assignment][offset])
            if not self._is_written_once(assignment):
                others.append(self._load(assignment.target, base + offset, index))
            for other in others:
                total = combined(assignment, total, other)
            self._store(assignment.target, base + offset, index, total)

    def _moved(self, strides: Shape) -> Integer:
        """How far the enclosing loops have moved an access."""
        terms = [counter * numbers(strides)[axis] for axis, counter in self.counters.items() if strides[axis] != 0]
        if not terms:
            return 0
        first, *others = terms
        return sum(others, start=first)

    def _base(self, access: Access) -> Pointer:
        return self.starts[access] + self._moved(access.strides)

    def _write_block(self) -> None:
        bases = {access: self._base(access) for access in self.nest.accesses}
        known: dict[tuple[Expression, tuple[int, ...]], Term] = {}
        for index in self.block:
            values: dict[Expression, Term] = {}
            for item, axes in self.varies.items():
                key = item, tuple(index[axis] for axis in axes)
                if key not in known:
                    known[key] = self._value(item, index, values, bases)
                values[item] = known[key]
            for assignment in self.nest.assignments:
                offset = _offset(assignment.target.strides, index)
                if not assignment.combine:
                    self._store(assignment.target, bases[assignment.target] + offset, index, values[assignment.value])
                    continue
                parts = self.sums[assignment][offset]
                part = parts.pop(0)  # The parts take turns.
                parts.append(part)
                part.set(accumulated(assignment, part.get(), values))

    def _value(
        self, item: Expression, index: _Index, values: dict[Expression, Term], bases: dict[Access, Pointer]
    ) -> Term:
        code = self.code
        element = element_type(item.dtype)
        match item:
            case Load(access):
                return self._load(access, bases[access] + _offset(access.strides, index), index)
            case Literal(fill):
                return code.term(fill.value, vector_type(element, self.width))
            case Position(offset, strides):
                first = self.place.slice_offset(offset, numbers(strides)) + self._moved(strides)
                first = first + _offset(strides, index)
                steps = code.vector(INT, [lane * numbers(strides)[-1] for lane in range(self.width)])
                return cast(code.term(first).splat(self.width) + steps, element)
            case Entry():
                entry = self.entries[item].convert("trunc", element)
                return entry if entry.lanes else entry.splat(self.width)
            case Active():
                return code.first_lanes(self._lanes_in_use((), index), self.width).convert("zext", element)
        assert isinstance(item, Apply)
        return apply_operation(item.function, element, [values[argument] for argument in item.arguments])

    def _lanes_in_use(self, path: tuple[RowMap, ...], index: _Index) -> Integer:
        axis = len(self.nest.domain) - 2
        blocks = numbers(self.nest.domain)[axis] if axis >= 0 else 1
        block = self.counters.get(axis, 0) + index.get(axis, 0)
        return self.place.lanes_in_use(path, block, blocks)

    def _load(self, access: Access, address: Pointer, index: _Index) -> Term:
        if access.strides[-1] == 0:
            return address.load().splat(self.width)
        count = self.width if self.place.is_private(access) else self._lanes_in_use(access.path, index)
        if count == self.width:
            return address.load(self.width)
        return address.load(self.width, self.code.first_lanes(count, self.width))

    def _store(self, access: Access, address: Pointer, index: _Index, value: Term) -> None:
        count = self.width if self.place.is_private(access) else self._lanes_in_use((), index)
        if count == self.width:
            address.store(value)
        elif isinstance(count, int) or self.place.target.has_fast_masks:
            address.store(value, self.code.first_lanes(count, self.width))
        else:
            with self.code.when(count.test("==", self.width)):
                address.store(value)
            with self.code.when(count.test("<", self.width)):
                address.store(value, self.code.first_lanes(count, self.width))


def _offset(strides: Shape, index: _Index) -> int:
    return sum(numbers(strides)[axis] * position for axis, position in index.items())
