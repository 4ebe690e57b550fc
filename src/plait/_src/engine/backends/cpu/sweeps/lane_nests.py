"""A nest whose last axis is exactly one vector: scalar loops over the others, with a block of them unrolled."""

from __future__ import annotations

import itertools
from contextlib import ExitStack

from plait._src.engine.backends.cpu.assembly import INT, Integer, Pointer, Term, Variable, element_type, vector_type
from plait._src.engine.backends.cpu.sweeps.place import Place
from plait._src.engine.backends.cpu.sweeps.unrolling import choose_blocking, copies_of_sum, dependence, moving_axes
from plait._src.engine.backends.cpu.vector_math import apply_function, apply_operation, cast
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import Active, Apply, Entry, Expression, Literal, Load, Position
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.tables import RowMap

_Index = dict[int, int]
"""Within the unrolled block."""


def write_lane_nest(nest: Nest, place: Place) -> None:
    _LaneWriter(nest, place).write()


class _LaneWriter:
    def __init__(self, nest: Nest, place: Place) -> None:
        self.nest, self.place, self.code, self.width = nest, place, place.code, place.sweep.width
        domain = numbers(nest.domain)
        self.axes = {axis: domain[axis] for axis in range(len(place.slices), len(domain) - 1) if domain[axis] > 1}
        self.factors, self.loops = choose_blocking(nest, self.axes, place.target.registers)
        self.varies = dependence(nest, self.axes)
        ranges = (range(factor) for factor in self.factors.values())
        self.block = [dict(zip(self.factors, index, strict=True)) for index in itertools.product(*ranges)]
        self.counters: dict[int, Term] = {}
        # These are found outside the loops, where they dominate the later nests too.
        self.starts = {access: place.start(access) for access in nest.accesses}
        self.entries = {x: place.entry(x.path, x.table) for x in self.varies if isinstance(x, Entry)}
        self.sums: dict[Assignment, dict[int, list[Variable]]] = {}
        """For each element of a target that the block reaches, by its offset, the parts of its sum."""
        if place.sweep.lanes.are_rows:
            place.lanes_in_use((), 0, 1)

    def write(self) -> None:
        for store in self.nest.assignments:
            if store.combine and store.fresh and not self._is_written_once(store):
                self._fill_with_identity(store)
        self._write_level(0)

    def _level(self, store: Assignment) -> int:
        """The depth of loops from which a target stays put."""
        level = len(self.loops)
        while level and store.target.strides[self.loops[level - 1]] == 0:
            level -= 1
        return level

    def _is_written_once(self, store: Assignment) -> bool:
        return store.fresh and all(store.target.strides[axis] != 0 for axis in self.loops[: self._level(store)])

    def _identity(self, store: Assignment) -> Term:
        dtype = store.value.dtype
        return self.code.term(identity(store.combine or "", dtype), vector_type(element_type(dtype), self.width))

    def _fill_with_identity(self, store: Assignment) -> None:
        with ExitStack() as loops:
            start = self.starts[store.target]
            for axis in sorted(moving_axes(store.target.strides, self.axes)):
                start += loops.enter_context(self.code.loop(0, self.axes[axis])) * numbers(store.target.strides)[axis]
            start.store(self._identity(store))

    def _write_level(self, level: int) -> None:
        summing = [store for store in self.nest.assignments if store.combine and self._level(store) == level]
        for store in summing:
            offsets = dict.fromkeys(_offset(store.target.strides, index) for index in self.block)
            parts = copies_of_sum(len(self.block), len(offsets)) if level < len(self.loops) else 1
            self.sums[store] = {offset: [Variable(self._start(store)) for _ in range(parts)] for offset in offsets}
        if level < len(self.loops):
            axis = self.loops[level]
            with self.code.loop(0, self.axes[axis], self.factors[axis]) as self.counters[axis]:
                self._write_level(level + 1)
            del self.counters[axis]
        else:
            self._write_block()
        for store in summing:
            self._store_sums(store)

    def _start(self, store: Assignment) -> Term:
        """Adding -0.0 changes nothing, so LLVM leaves it out. A fresh sum starts from 0.0, as the reference's does."""
        start = self._identity(store)
        is_continued = store.combine == "add" and start.is_float and not self._is_written_once(store)
        return start.like(-0.0) if is_continued else start

    def _store_sums(self, store: Assignment) -> None:
        combine, done = store.combine or "", set()
        base = self._base(store.target)
        for index in self.block:
            if (offset := _offset(store.target.strides, index)) in done:
                continue
            done.add(offset)
            total, *others = (part.get() for part in self.sums[store][offset])
            if not self._is_written_once(store):
                others.append(self._load(store.target, base + offset, index))
            for other in others:
                total = apply_function(combine, total, other)
            self._store(store.target, base + offset, index, total)

    def _moved(self, strides: Shape) -> Integer:
        terms = [counter * numbers(strides)[axis] for axis, counter in self.counters.items() if strides[axis] != 0]
        return sum(terms[1:], terms[0]) if terms else 0

    def _base(self, access: Access) -> Pointer:
        return self.starts[access] + self._moved(access.strides)

    def _write_block(self) -> None:
        bases = {access: self._base(access) for access in self.nest.accesses}
        known: dict[tuple[Expression, tuple[int, ...]], Term] = {}
        for index in self.block:
            values: dict[Expression, Term] = {}
            for item, axes in self.varies.items():
                if (key := (item, tuple(index[axis] for axis in axes))) not in known:
                    known[key] = self._value(item, index, values, bases)
                values[item] = known[key]
            for store in self.nest.assignments:
                offset = _offset(store.target.strides, index)
                if not store.combine:
                    self._store(store.target, bases[store.target] + offset, index, values[store.value])
                    continue
                parts = self.sums[store][offset]
                parts.append(part := parts.pop(0))
                if store.factors:
                    left, right = (values[x] for x in store.factors)
                    part.set(left.times_plus(right, part.get()))
                else:
                    part.set(apply_function(store.combine, part.get(), values[store.value]))

    def _value(
        self, item: Expression, index: _Index, values: dict[Expression, Term], bases: dict[Access, Pointer]
    ) -> Term:
        code, element = self.code, element_type(item.dtype)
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
                return code.first_lanes(self._in_use((), index), self.width).convert("zext", element)
        assert isinstance(item, Apply)
        return apply_operation(item.function, element, [values[argument] for argument in item.arguments])

    def _in_use(self, path: tuple[RowMap, ...], index: _Index) -> Integer:
        axis = len(self.nest.domain) - 2
        blocks = numbers(self.nest.domain)[axis] if axis >= 0 else 1
        return self.place.lanes_in_use(path, self.counters.get(axis, 0) + index.get(axis, 0), blocks)

    def _load(self, access: Access, address: Pointer, index: _Index) -> Term:
        if access.strides[-1] == 0:
            return address.load().splat(self.width)
        if self.place.is_private(access) or (count := self._in_use(access.path, index)) == self.width:
            return address.load(self.width)
        return address.load(self.width, self.code.first_lanes(count, self.width))

    def _store(self, access: Access, address: Pointer, index: _Index, value: Term) -> None:
        if self.place.is_private(access) or (count := self._in_use((), index)) == self.width:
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
