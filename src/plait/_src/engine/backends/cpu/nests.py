"""One loop nest of a fused kernel as vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from plait._src.engine.backends.cpu.assembly import (
    INT,
    TRUTH,
    Code,
    Integer,
    Pointer,
    Term,
    Variable,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.cursor import Cursor, Rows
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.vector_math import apply_function
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import Expression, Load, strides_of, subexpressions
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.types import FLOAT32, FLOAT64

_GATHER_COST = 8
_SHARE_UNIT = 64
_MOST_VECTORS_OF_SUMS = 4

Share = Callable[[Integer, int], tuple[Term, Term]]


def can_be_divided(nest: Nest) -> bool:
    """Whether threads can each take a part of any one axis without writing the same element."""
    return bool(nest.domain) and all(store.covers and 0 not in store.target.strides for store in nest.assignments)


def vector_loop(code: Code, low: Integer, high: Integer, lanes: int) -> Iterator[tuple[Integer, Term | None]]:
    """Yields an index and a mask for each body to write: one for whole vectors, and one for the rest."""
    rest = (high - low) % lanes
    whole_end = high - rest
    if whole_end != low:
        with code.loop(low, whole_end, lanes) as index:
            yield index, None
    if isinstance(rest, Term):
        with code.when(rest.test(">", 0)):
            yield whole_end, code.first_lanes(rest, lanes)
    elif rest:
        yield whole_end, code.first_lanes(rest, lanes)


def _varies_along(expression: Expression, axis: int) -> bool:
    return any(strides[axis] != 0 for item in subexpressions([expression]) if (strides := strides_of(item)))


class NestWriter:
    def __init__(self, nest: Nest, rows: Rows, target: Target) -> None:
        self.nest, self.rows, self.code = nest, rows, rows.code
        self.items = nest.expressions
        # LLVM gives wider elements two registers, so a few of them need not halve the speed of the rest.
        dtypes = {item.dtype for item in self.items}
        self.lanes = target.lanes(FLOAT64 if FLOAT64 in dtypes and FLOAT32 not in dtypes else FLOAT32)
        self.axes = self._order_axes(nest.accesses)
        length = nest.domain[self.axes[-1]] if self.axes else 1
        while isinstance(length, int) and self.lanes // 2 >= max(length, 1):
            self.lanes //= 2
        self.at = Cursor(nest, rows, self.axes, self.lanes)
        self.short_vectors = self._short_vectors()
        self.sums: dict[int, Variable] = {}
        self.vector_sums: dict[tuple[int, Integer], Variable] = {}
        """By a store's position and the start of a vector."""
        self.own_entries: tuple[Term, Term] | None = None
        """Of a table that all rows add to, the range that this thread may write."""

    def _order_axes(self, accesses: list[Access]) -> list[int]:
        """Outermost first. The last is the one to vectorise: long, and contiguous in as many accesses as possible."""

        def cost(axis: int) -> float:
            gathers = sum(access.strides[axis] not in (0, 1) for access in accesses)
            gathers += sum(_varies_along(index, axis) for index in self._indices())
            return (len(self.items) + _GATHER_COST * gathers) / max(min(typical(self.nest.domain[axis]), self.lanes), 1)

        axes = list(range(len(self.nest.domain)))
        if axes:
            axes.append(axes.pop(min(reversed(axes), key=cost)))
        return axes

    def _indices(self) -> list[Expression]:
        loads = [item for item in self.items if isinstance(item, Load)]
        return [load.index for load in loads if load.index] + [
            store.index for store in self.nest.assignments if store.index
        ]

    def _short_vectors(self) -> list[tuple[int, Term | None]]:
        """The start and mask of each vector, if they are few, and sums along an outer axis would need a masked store.

        A load cannot take its value from such a store without a long wait, so those sums stay in registers.
        """
        length = self.nest.domain[self.axes[-1]] if len(self.axes) > 1 else 0
        if not isinstance(length, int) or length % self.lanes == 0 or length > _MOST_VECTORS_OF_SUMS * self.lanes:
            return []
        if not any(self._sums_whole_vectors(store) for store in self.nest.assignments):
            return []
        whole, rest = divmod(length, self.lanes)
        return [
            *((n * self.lanes, None) for n in range(whole)),
            (length - rest, self.code.first_lanes(rest, self.lanes)),
        ]

    def _sums_whole_vectors(self, store: Assignment) -> bool:
        outer, inner = (store.target.strides[axis] for axis in self.axes[-2:])
        return store.combine is not None and store.index is None and outer == 0 and inner != 0

    def _register_level(self, store: Assignment) -> int:
        """The depth from which a combining store's target stays put, so that it can accumulate in a register."""
        level = len(self.axes)
        if self.short_vectors and self._sums_whole_vectors(store):
            level -= 1
        while store.combine and not store.index and level and store.target.strides[self.axes[level - 1]] == 0:
            level -= 1
        return level

    def _writes_once(self, store: Assignment) -> bool:
        outer = self.axes[: self._register_level(store)]
        return not store.combine or (store.fresh and store.covers and all(store.target.strides[a] != 0 for a in outer))

    def _identity(self, store: Assignment) -> Term:
        dtype = store.value.dtype
        return self.code.term(identity(store.combine or "", dtype), vector_type(element_type(dtype), self.lanes))

    def write(self, share: Share | None) -> None:
        for store in self.nest.assignments:
            if store.combine and store.fresh and not self._writes_once(store):
                row = self.at.starts[store.target]
                for index, mask in vector_loop(self.code, 0, self.rows.size(store.target.buffer.type.size), self.lanes):
                    (row + index).store(self._identity(store), mask)
        if self.axes:
            self._write_level(0, share)
        else:
            self._write_body(0, None)

    def write_shared_scatter(self, own_entries: tuple[Term, Term]) -> None:
        self.own_entries = own_entries
        self.write(None)

    def _write_level(self, level: int, share: Share | None) -> None:
        axis = self.axes[level]
        extent, innermost = self.rows.size(self.nest.domain[axis]), level == len(self.axes) - 1
        low, high = share(extent, _SHARE_UNIT if innermost else 1) if share else (0, extent)
        with self._accumulating(level):
            if innermost:
                self.at.find_invariant_values()
                with self._if_wanted():
                    for index, mask in self.short_vectors or vector_loop(self.code, low, high, self.lanes):
                        self.at.index[axis] = index
                        self._write_body(index, mask)
            else:
                with self.code.loop(low, high) as self.at.index[axis]:
                    self._write_level(level + 1, None)

    def _if_wanted(self) -> AbstractContextManager[None]:
        """Skips a whole vector loop that would add to another thread's entry."""
        if self.own_entries is None:
            return nullcontext()
        store = self.nest.assignments[0]
        if store.index not in self.at.invariant:
            return nullcontext()
        return self.code.when(self._is_writable(store, self.at.entry(store.target, store.index, self.at.invariant)))

    @contextmanager
    def _accumulating(self, level: int) -> Iterator[None]:
        mine = {n: store for n, store in enumerate(self.nest.assignments) if self._register_level(store) == level}
        for n, store in mine.items():
            if self.at.inner_stride(store.target.strides) == 0:
                self.sums[n] = Variable(self._identity(store))
            else:
                self.vector_sums.update(
                    {(n, start): Variable(self._identity(store)) for start, _ in self.short_vectors}
                )
        yield
        for n, store in mine.items():
            if n in self.sums:
                total = self.sums[n].get().fold_lanes(store.combine or "")
                self._store_total(store, self.at.address(store.target), total, None)
                continue
            for start, mask in self.short_vectors:
                self.at.index[self.axes[-1]] = start
                self._store_total(store, self.at.lanes_of(store.target), self.vector_sums[n, start].get(), mask)

    def _store_total(self, store: Assignment, place: Pointer, total: Term, mask: Term | None) -> None:
        if not self._writes_once(store):
            total = apply_function(store.combine or "", place.load(total.lanes, mask), total)
        place.store(total, mask)

    def _write_body(self, start: Integer, mask: Term | None) -> None:
        self.at.fetch_next_step()
        values = self.at.values(mask)
        for n, store in enumerate(self.nest.assignments):
            if n in self.sums:
                before = self.sums[n].get()
                after = self._combined(store, before, values)
                self.sums[n].set(mask.choose(after, before) if mask else after)
            elif total := self.vector_sums.get((n, start)):
                total.set(self._combined(store, total.get(), values))
            elif store.index:
                self._scatter(store, store.index, values, mask)
            elif self._writes_once(store):
                self.at.lanes_of(store.target).store(values[store.value], mask)
            else:
                place = self.at.lanes_of(store.target)
                place.store(self._combined(store, place.load(self.lanes, mask), values), mask)

    def _is_writable(self, store: Assignment, entry: Term) -> Term:
        assert store.target.lookup is not None
        low, high = self.own_entries or (0, self.rows.size(store.target.lookup.entries))
        return entry.test(">=", low) & entry.test("<", high)

    def _scatter(self, store: Assignment, index: Expression, values: dict[Expression, Term], mask: Term | None) -> None:
        entry = self.at.entry(store.target, index, values)
        if not entry.lanes and self.at.inner_stride(store.target.strides) != 0:
            with self.code.when(self._is_writable(store, entry)):
                place = self.at.lanes_at(store.target, entry)
                place.store(self._combined(store, place.load(self.lanes, mask), values), mask)
            return
        # Two lanes may name one entry, so they take turns.
        entries = entry if entry.lanes else entry.splat(self.lanes)
        places = self.at.lanes_at(store.target, entries)
        present = mask.convert("zext", TRUTH).fold_lanes("add").convert("zext", INT) if mask else self.lanes
        with self.code.loop(0, present) as lane, self.code.when(self._is_writable(store, entries.lane(lane))):
            place = Pointer(places.address.lane(lane), places.element)
            place.store(apply_function(store.combine or "", place.load(), values[store.value].lane(lane)))

    def _combined(self, store: Assignment, before: Term, values: dict[Expression, Term]) -> Term:
        if store.factors:
            left, right = store.factors
            return values[left].times_plus(values[right], before)
        return apply_function(store.combine or "", before, values[store.value])
