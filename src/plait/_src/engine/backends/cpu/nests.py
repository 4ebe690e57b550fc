"""One loop nest of a fused kernel as vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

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
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.vector_math import apply_function, cast
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import (
    Apply,
    Entry,
    Expression,
    Literal,
    Load,
    Position,
    arguments_of,
    strides_of,
    subexpressions,
)
from plait._src.engine.compiler.tasks import Nest, Store
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Extent, Shape, typical
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.types import FLOAT32, FLOAT64

_GATHER_COST = 8
_SHARE_UNIT = 64

Share = Callable[[Integer, int], tuple[Term, Term]]


class Rows(Protocol):
    """What a nest needs from the kernel around it."""

    code: Code

    def size(self, extent: Extent) -> Integer: ...
    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> Term: ...
    def row_start(self, access: Access) -> Pointer: ...


def can_be_divided(nest: Nest) -> bool:
    """Whether threads can each take a part of any one axis without writing the same element."""
    return bool(nest.domain) and all(store.covers and 0 not in store.target.strides for store in nest.stores)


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
        accesses = [*nest.reads, *(store.target for store in nest.stores)]
        # LLVM gives wider elements two registers, so a few of them need not halve the speed of the rest.
        dtypes = {item.dtype for item in self.items}
        self.lanes = target.lanes(FLOAT64 if FLOAT64 in dtypes and FLOAT32 not in dtypes else FLOAT32)
        self.axes = self._order_axes(accesses)
        length = nest.domain[self.axes[-1]] if self.axes else 1
        while isinstance(length, int) and self.lanes // 2 >= max(length, 1):
            self.lanes //= 2
        # Rows and table entries are found here, outside the loops, so that they dominate every later nest too.
        self.starts = {access: rows.row_start(access) for access in accesses}
        self.entries = {item: rows.entry(item.path, item.table) for item in self.items if isinstance(item, Entry)}
        self.index: dict[int, Integer] = dict.fromkeys(self.axes, 0)
        self.sums: dict[int, Variable] = {}
        self.invariant: dict[Expression, Term] = {}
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
        return [load.index for load in loads if load.index] + [store.index for store in self.nest.stores if store.index]

    def _register_level(self, store: Store) -> int:
        """The depth from which a combining store's target stays put, so that it can accumulate in a register."""
        level = len(self.axes)
        while store.combine and not store.index and level and store.target.strides[self.axes[level - 1]] == 0:
            level -= 1
        return level

    def _writes_once(self, store: Store) -> bool:
        outer = self.axes[: self._register_level(store)]
        return not store.combine or (store.fresh and store.covers and all(store.target.strides[a] != 0 for a in outer))

    def _identity(self, store: Store) -> Term:
        dtype = store.value.dtype
        return self.code.term(identity(store.combine or "", dtype), vector_type(element_type(dtype), self.lanes))

    def write(self, share: Share | None) -> None:
        for store in self.nest.stores:
            if store.combine and store.fresh and not self._writes_once(store):
                row = self.starts[store.target]
                for index, mask in vector_loop(self.code, 0, self.rows.size(store.target.buffer.type.size), self.lanes):
                    (row + index).store(self._identity(store), mask)
        if self.axes:
            self._write_level(0, share)
        else:
            self._write_body({}, None)

    def write_shared_scatter(self, own_entries: tuple[Term, Term]) -> None:
        self.own_entries = own_entries
        self.write(None)

    def _write_level(self, level: int, share: Share | None) -> None:
        axis = self.axes[level]
        extent, innermost = self.rows.size(self.nest.domain[axis]), level == len(self.axes) - 1
        low, high = share(extent, _SHARE_UNIT if innermost else 1) if share else (0, extent)
        with self._accumulating(level):
            if innermost:
                self._find_invariant_values()
                with self._if_wanted():
                    for index, mask in vector_loop(self.code, low, high, self.lanes):
                        self.index[axis] = index
                        self._write_body(dict(self.invariant), mask)
            else:
                with self.code.loop(low, high) as self.index[axis]:
                    self._write_level(level + 1, None)

    def _if_wanted(self) -> AbstractContextManager[None]:
        """Skips a whole vector loop that would add to another thread's entry."""
        store = self.nest.stores[0]
        if self.own_entries is None or store.index not in self.invariant:
            return nullcontext()
        return self.code.when(self._is_writable(store, self._entry(store.target, store.index, self.invariant)))

    @contextmanager
    def _accumulating(self, level: int) -> Iterator[None]:
        mine = {n: store for n, store in enumerate(self.nest.stores) if self._register_level(store) == level}
        for n, store in mine.items():
            self.sums[n] = Variable(self._identity(store))
        yield
        for n, store in mine.items():
            total, place = self.sums[n].get().fold_lanes(store.combine or ""), self._address(store.target)
            place.store(total if self._writes_once(store) else apply_function(store.combine or "", place.load(), total))

    def _inner_stride(self, strides: Shape) -> Extent:
        return strides[self.axes[-1]] if self.axes else 0

    def _find_invariant_values(self) -> None:
        """What does not change along the vectorised axis. LLVM cannot hoist it, for fear that buffers overlap."""
        for item in self.items:
            strides = strides_of(item)
            stays_put = not strides or self._inner_stride(strides) == 0
            if stays_put and all(argument in self.invariant for argument in arguments_of(item)):
                self.invariant[item] = self._value(item, self.invariant, None)

    def _write_body(self, values: dict[Expression, Term], mask: Term | None) -> None:
        for item in self.items:
            if item not in values:
                values[item] = self._value(item, values, mask)
        for n, store in enumerate(self.nest.stores):
            if n in self.sums:
                before = self.sums[n].get()
                after = self._combined(store, before, values)
                self.sums[n].set(mask.choose(after, before) if mask else after)
                continue
            if store.index:
                self._scatter(store, store.index, values, mask)
                continue
            place = self._lanes_of(store.target)
            once = self._writes_once(store)
            place.store(
                values[store.value] if once else self._combined(store, place.load(self.lanes, mask), values), mask
            )

    def _entry(self, access: Access, index: Expression, values: dict[Expression, Term]) -> Term:
        """The entry that an index means: one number if all lanes have the same, and otherwise a vector."""
        assert access.lookup is not None
        given = cast(values[index].lane(0) if index in self.invariant else values[index], INT)
        return given.at_most(self._size_like(access.lookup.entries - 1, given)).at_least(0)

    def _size_like(self, extent: Extent, other: Term) -> Term:
        size = self.code.term(self.rows.size(extent))
        return size.splat(other.lanes) if other.lanes else size

    def _lanes_at(self, access: Access, entry: Term) -> Pointer:
        assert access.lookup is not None
        offset = entry * self._size_like(access.lookup.stride, entry)
        if not entry.lanes:
            return self._lanes_of(access) + offset
        return self._address(access) + (offset + self._lane_steps(self._inner_stride(access.strides)))

    def _gather(self, access: Access, index: Expression, values: dict[Expression, Term], mask: Term | None) -> Term:
        assert access.lookup is not None
        entries, entry = access.lookup.entries, self._entry(access, index, values)
        if not isinstance(entries, int) or entries == 0:
            has_entries = self.code.term(self.rows.size(entries)).test(">", 0).splat(self.lanes)
            mask = has_entries & mask if mask else has_entries
        elif not entry.lanes and self._inner_stride(access.strides) == 0:
            return (self._address(access) + entry * self.rows.size(access.lookup.stride)).load().splat(self.lanes)
        return self._lanes_at(access, entry).load(self.lanes, mask)

    def _is_writable(self, store: Store, entry: Term) -> Term:
        assert store.target.lookup is not None
        low, high = self.own_entries or (0, self.rows.size(store.target.lookup.entries))
        return entry.test(">=", low) & entry.test("<", high)

    def _scatter(self, store: Store, index: Expression, values: dict[Expression, Term], mask: Term | None) -> None:
        entry = self._entry(store.target, index, values)
        if not entry.lanes and self._inner_stride(store.target.strides) != 0:
            with self.code.when(self._is_writable(store, entry)):
                place = self._lanes_at(store.target, entry)
                place.store(self._combined(store, place.load(self.lanes, mask), values), mask)
            return
        # Two lanes may name one entry, so they take turns.
        entries = entry if entry.lanes else entry.splat(self.lanes)
        places = self._lanes_at(store.target, entries)
        present = mask.convert("zext", TRUTH).fold_lanes("add").convert("zext", INT) if mask else self.lanes
        with self.code.loop(0, present) as lane, self.code.when(self._is_writable(store, entries.lane(lane))):
            place = Pointer(places.address.lane(lane), places.element)
            place.store(apply_function(store.combine or "", place.load(), values[store.value].lane(lane)))

    def _combined(self, store: Store, before: Term, values: dict[Expression, Term]) -> Term:
        value = store.value
        if store.combine == "add" and isinstance(value, Apply) and value.function == "mul":
            return values[value.arguments[0]].times_plus(values[value.arguments[1]], before)
        return apply_function(store.combine or "", before, values[value])

    def _offset(self, offset: Extent, strides: Shape) -> Integer:
        total = self.rows.size(offset)
        for axis in self.axes:
            if strides[axis] != 0:
                total = total + self.index[axis] * self.rows.size(strides[axis])
        return total

    def _lane_steps(self, stride: Extent) -> Term:
        return self.code.vector("i64", range(self.lanes)) * self.code.term(self.rows.size(stride)).splat(self.lanes)

    def _address(self, access: Access) -> Pointer:
        return self.starts[access] + self._offset(access.offset, access.strides)

    def _lanes_of(self, access: Access) -> Pointer:
        stride = self._inner_stride(access.strides)
        return self._address(access) + (0 if stride == 1 or self.lanes == 1 else self._lane_steps(stride))

    def _value(self, item: Expression, values: dict[Expression, Term], mask: Term | None) -> Term:
        element = element_type(item.dtype)
        match item:
            case Load(access, index) if index is not None:
                return self._gather(access, index, values, mask)
            case Load(access) if self._inner_stride(access.strides) == 0:
                return self._address(access).load().splat(self.lanes)
            case Load(access):
                return self._lanes_of(access).load(self.lanes, mask)
            case Literal(fill):
                return self.code.term(fill.value, vector_type(element, self.lanes))
            case Position(offset, strides):
                first = self.code.term(self._offset(offset, strides)).splat(self.lanes)
                positions = first + self._lane_steps(self._inner_stride(strides))
                return cast(positions, element)
            case Entry():
                return self.entries[item].convert("trunc", "i32").splat(self.lanes)
            case Apply("if_found", (row, found)):
                return values[row].test(">=", 0).choose(values[found], 0)
            case Apply("cast", (argument,)):
                return cast(values[argument], element)
        assert isinstance(item, Apply)
        return apply_function(item.function, *(values[argument] for argument in item.arguments))
