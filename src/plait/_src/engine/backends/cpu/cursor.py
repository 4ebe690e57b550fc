"""The place that a loop nest has reached, and the vectors of addresses and values there."""

from __future__ import annotations

from typing import Protocol

from plait._src.engine.backends.cpu.assembly import (
    INT,
    KEEP_IN_L2,
    Code,
    Integer,
    Pointer,
    Term,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.vector_math import apply_operation, cast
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
)
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.sizes import Extent, Shape
from plait._src.engine.ir.tables import RowMap, RowTable


class Rows(Protocol):
    """What a nest needs from the kernel around it."""

    code: Code

    def size(self, extent: Extent) -> Integer: ...
    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> Term: ...
    def row_start(self, access: Access) -> Pointer: ...
    def next_step(self, access: Access) -> Integer | None:
        """How far on an access will be at the next step of a loop, if it is worth fetching now."""


class Cursor:
    """`axes` are outermost first, and the last is vectorised. The nest's writer keeps `index` current."""

    def __init__(self, nest: Nest, rows: Rows, axes: list[int], lanes: int) -> None:
        self.rows = rows
        self.code = rows.code
        self.axes = axes
        self.lanes = lanes
        self.expressions = nest.expressions
        # Rows and table entries are found here, outside the loops, so that they dominate every later nest too.
        self.starts = {access: rows.row_start(access) for access in nest.accesses}
        self._ahead = {access: rows.next_step(access) for access in self.starts if not access.lookup}
        self.entries = {item: rows.entry(item.path, item.table) for item in self.expressions if isinstance(item, Entry)}
        self.index: dict[int, Integer] = dict.fromkeys(axes, 0)
        self.invariant: dict[Expression, Term] = {}

    def values(self, mask: Term | None) -> dict[Expression, Term]:
        """Of all the nest's expressions."""
        values = dict(self.invariant)
        for item in self.expressions:
            if item not in values:
                values[item] = self._value(item, values, mask)
        return values

    def fetch_next_step(self) -> None:
        for access, distance in self._ahead.items():
            if distance is not None and self.inner_stride(access.strides) == 1:
                (self.address(access) + distance).prefetch(KEEP_IN_L2)

    def inner_stride(self, strides: Shape) -> Extent:
        return strides[self.axes[-1]] if self.axes else 0

    def find_invariant_values(self) -> None:
        """What does not change along the vectorised axis. LLVM cannot hoist it, for fear that buffers overlap."""
        for item in self.expressions:
            strides = strides_of(item)
            stays_put = not strides or self.inner_stride(strides) == 0
            if stays_put and all(argument in self.invariant for argument in arguments_of(item)):
                self.invariant[item] = self._value(item, self.invariant, mask=None)

    def _value(self, item: Expression, values: dict[Expression, Term], mask: Term | None) -> Term:
        element = element_type(item.dtype)
        match item:
            case Load(access, index) if index is not None:
                return self._gather(access, index, values, mask)
            case Load(access) if self.inner_stride(access.strides) == 0:
                return self.address(access).load().splat(self.lanes)
            case Load(access):
                return self.lanes_of(access).load(self.lanes, mask)
            case Literal(fill):
                return self.code.term(fill.value, vector_type(element, self.lanes))
            case Position(offset, strides):
                first = self.code.term(self._offset(offset, strides)).splat(self.lanes)
                positions = first + self._lane_steps(self.inner_stride(strides))
                return cast(positions, element)
            case Entry():
                return self.entries[item].convert("trunc", "i32").splat(self.lanes)
        assert isinstance(item, Apply)
        return apply_operation(item.function, element, [values[argument] for argument in item.arguments])

    def _gather(self, access: Access, index: Expression, values: dict[Expression, Term], mask: Term | None) -> Term:
        assert access.lookup is not None
        entries = access.lookup.entries
        entry = self.entry(access, index, values)
        may_be_empty = not isinstance(entries, int) or entries == 0
        if may_be_empty:
            has_entries = self.code.term(self.rows.size(entries)).test(">", 0).splat(self.lanes)
            mask = has_entries & mask if mask else has_entries
        elif not entry.lanes and self.inner_stride(access.strides) == 0:
            place = self.address(access) + entry * self.rows.size(access.lookup.stride)
            return place.load().splat(self.lanes)
        return self.lanes_at(access, entry).load(self.lanes, mask)

    def entry(self, access: Access, index: Expression, values: dict[Expression, Term]) -> Term:
        """The entry that an index means: one number if all lanes have the same, and otherwise a vector."""
        assert access.lookup is not None
        given = values[index].lane(0) if index in self.invariant else values[index]
        given = cast(given, INT)
        return given.at_most(self._size_like(access.lookup.entries - 1, given)).at_least(0)

    def _size_like(self, extent: Extent, other: Term) -> Term:
        size = self.code.term(self.rows.size(extent))
        return size.splat(other.lanes) if other.lanes else size

    def _offset(self, offset: Extent, strides: Shape) -> Integer:
        total = self.rows.size(offset)
        for axis in self.axes:
            if strides[axis] != 0:
                total = total + self.index[axis] * self.rows.size(strides[axis])
        return total

    def _lane_steps(self, stride: Extent) -> Term:
        return self.code.vector(INT, range(self.lanes)) * self.code.term(self.rows.size(stride)).splat(self.lanes)

    def address(self, access: Access) -> Pointer:
        """Of the first lane's element."""
        return self.starts[access] + self._offset(access.offset, access.strides)

    def lanes_of(self, access: Access) -> Pointer:
        """Where the lanes' elements are: one address if they are neighbours, and otherwise a vector of addresses."""
        stride = self.inner_stride(access.strides)
        if stride == 1 or self.lanes == 1:
            return self.address(access)
        return self.address(access) + self._lane_steps(stride)

    def lanes_at(self, access: Access, entry: Term) -> Pointer:
        """As `lanes_of`, at an entry of the access's lookup."""
        assert access.lookup is not None
        offset = entry * self._size_like(access.lookup.stride, entry)
        if not entry.lanes:
            return self.lanes_of(access) + offset
        return self.address(access) + (offset + self._lane_steps(self.inner_stride(access.strides)))
