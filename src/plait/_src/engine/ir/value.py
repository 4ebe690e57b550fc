"""A handle on a node under construction, with array-like methods. Arithmetic broadcasts as NumPy's does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.maps import Cast, Map
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, Regroup
from plait._src.engine.ir.primitives.shapes import Broadcast, Concat, Reshape, Slice, Transpose, with_extent
from plait._src.engine.ir.primitives.sources import Fill, Iota, SizeOf
from plait._src.engine.ir.sizes import Extent, Shape, Size, volume
from plait._src.engine.ir.tables import Aligned, Owner, RowMap, Shifted
from plait._src.engine.ir.types import NONE, DType, Space, Type, check_same_batch

if TYPE_CHECKING:
    from plait._src.engine.ir.builder import Builder
    from plait._src.engine.ir.program import Node

Operand: TypeAlias = "Value | float | Size"


class Value:
    """The result of the node with this `number`. Its methods add nodes to the same builder."""

    __slots__ = ("build", "number", "type")

    def __init__(self, build: Builder, number: int) -> None:
        self.build = build
        self.number = number
        self.type = build.nodes[number].type

    def __repr__(self) -> str:
        return f"%{self.number}: {self.type}"

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def space(self) -> Space:
        return self.type.space

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def node(self) -> Node:
        return self.build.nodes[self.build.resolve(self.number)]

    @property
    def primitive(self) -> Primitive:
        return self.node.primitive

    @property
    def operands(self) -> list[Value]:
        return [Value(self.build, number) for number in self.node.operands]

    @property
    def constant(self) -> float | None:
        """The value of every element, if it is known to be one number."""
        primitive = self.primitive
        return primitive.value if isinstance(primitive, Fill) else None

    def apply(self, primitive: Primitive, *others: Value) -> Value:
        return self.build.apply(primitive, self, *others)

    def full(self, value: float) -> Value:
        """A constant of this value's type."""
        return self.build.fill(value, self.type)

    def iota(self, axis: int) -> Value:
        """Each element's index along `axis`, in this value's type."""
        return self.build.apply(Iota(self.shape, axis)).cast(self.dtype).broadcast_rows(self.space)

    # Element by element

    def map(self, function: str, *others: Operand) -> Value:
        return self.build.apply(Map(function), *align(self, *others))

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        """`chosen` where this value is not zero. A NaN in the other branch does not spread."""
        return self.map("select", chosen, otherwise)

    def cast(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else self.apply(Cast(dtype))

    def __add__(self, other: Operand) -> Value:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.map("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.map("div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Value:
        return self.build.apply(Map("sub"), *align(other, self))

    def __rtruediv__(self, other: Operand) -> Value:
        return self.build.apply(Map("div"), *align(other, self))

    def __neg__(self) -> Value:
        return self.map("neg")

    # Within a row

    def reshape(self, shape: Iterable[Extent]) -> Value:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        self.build.require(self.type.size, volume(shape), "cannot reshape {} elements into {}")
        return self.apply(Reshape(shape))

    def transpose(self, order: Iterable[int]) -> Value:
        order = tuple(order)
        return self if order == tuple(sorted(order)) else self.apply(Transpose(order))

    def slice(self, axis: int, begin: Extent, end: Extent) -> Value:
        axis %= len(self.shape)
        if begin == 0 and end == self.shape[axis]:
            return self
        self.build.require(0, begin, "a slice starts at {1}, before its axis does", at_most=True)
        self.build.require(begin, end, "a slice starts at {}, after its end at {}", at_most=True)
        self.build.require(end, self.shape[axis], "a slice ends at {}, on an axis of {} elements", at_most=True)
        return self.apply(Slice(axis, begin, end))

    def pad(self, axis: int, before: Extent, after: Extent, value: float = 0) -> Value:
        axis %= len(self.shape)
        head = self.build.fill(value, self.type.with_shape(with_extent(self.shape, axis, before)))
        tail = self.build.fill(value, self.type.with_shape(with_extent(self.shape, axis, after)))
        return concatenate([head, self, tail], axis)

    def broadcast_to(self, shape: Shape) -> Value:
        """Add leading axes, and repeat along axes of one element."""
        if shape == self.shape:
            return self
        padded = _with_rank(self.shape, len(shape))
        for have, want in zip(padded, shape, strict=True):
            if have != 1:
                self.build.require(have, want, "cannot pair an axis of {} elements with one of {}")
        fitted = tuple(1 if have == 1 else want for have, want in zip(padded, shape, strict=True))
        value = self if fitted == self.shape else self.apply(Reshape(fitted))
        return value if fitted == shape else value.apply(Broadcast(shape))

    def reduce(self, function: str, axes: Iterable[int] | None = None) -> Value:
        """Combine along `axes` (default: all) with "add", "max" or "min". The axes stay, with one element."""
        chosen = range(len(self.shape)) if axes is None else sorted({axis % len(self.shape) for axis in axes})
        needed = tuple(axis for axis in chosen if self.shape[axis] != 1)
        return self.apply(Reduce(function, needed)) if needed else self

    def sum(self, axes: Iterable[int] | None = None) -> Value:
        return self.reduce("add", axes)

    def __matmul__(self, weights: Value) -> Value:
        return self.apply(Product(), weights)

    def outer(self, other: Value) -> Value:
        """The outer products with `other`, summed over all rows."""
        return self.apply(Outer(), other)

    # Across rows

    def shift(self, steps: int) -> Value:
        """The value `steps` frames earlier, and zero outside the sequence."""
        return self.gather_rows(Shifted(self.space, steps)) if steps else self

    def has_frame(self, steps: int) -> Value:
        """A scalar that is 1 where `shift(steps)` finds a frame, and 0 elsewhere."""
        return self.build.fill(1, self.type.with_shape(())).shift(steps)

    def gather_rows(self, rows: RowMap) -> Value:
        return self.apply(GatherRows(rows))

    def reduce_rows(self, function: str = "add", groups: RowMap | None = None) -> Value:
        """Combine all rows into one, or each row into the row that `groups` gives for it."""
        return self if self.space == NONE else self.apply(ReduceRows(function, groups))

    def total(self) -> Value:
        """The sum of every element of every row, as a scalar."""
        return self.sum().reshape(()).reduce_rows()

    def broadcast_rows(self, space: Space) -> Value:
        """For each row of `space`, the only row, its sequence's row, or the same frame of an equally long axis."""
        if space == self.space:
            return self
        if self.space == NONE:
            return self.apply(BroadcastRows(space))
        check_same_batch(self.space, space)
        if self.space == space.batch:
            return self.gather_rows(Owner(space))
        return self.gather_rows(Aligned(space, self.space, self.build.location))

    def regroup(self, space: Space, shape: Shape) -> Value:
        """The same elements in the same order, divided into rows differently."""
        have = self.space.rows * self.type.size
        want = space.rows * volume(shape)
        self.build.require(have, want, "cannot regroup {} elements into {}")
        return self.apply(Regroup(space, shape))


def common_space(values: Iterable[Value]) -> Space:
    """The space that values broadcast to: the first that has frames, or else the first batch."""
    spaces = [value.space for value in values if value.space != NONE]
    for space in spaces:
        if space != space.batch:
            return space
    return spaces[0] if spaces else NONE


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to. Whether they can is checked when they do."""
    rank = max(map(len, shapes))
    padded = [_with_rank(shape, rank) for shape in shapes]
    return tuple(_common_extent(extents) for extents in zip(*padded, strict=True))


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _common_extent(extents: Sequence[Extent]) -> Extent:
    """A 1 gives way to any other extent, and a run-time size to a number."""
    others = [extent for extent in extents if extent != 1]
    for extent in others:
        if isinstance(extent, int):
            return extent
    return others[0] if others else 1


def align(*operands: Operand) -> list[Value]:
    """Broadcast values, numbers and run-time sizes to one type."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    build = values[0].build
    type = values[0].type
    if any(value.type != type for value in values):
        type = Type(type.dtype, common_space(values), common_shape([value.shape for value in values]))

    def fit(operand: Operand) -> Value:
        if isinstance(operand, Size):
            operand = build.apply(SizeOf(operand, type.dtype))
        if not isinstance(operand, Value):
            return build.fill(operand, type)
        # Rows first: the transpose then sums within each row before it sums the rows.
        return operand.broadcast_rows(type.space).broadcast_to(type.shape)

    return [fit(operand) for operand in operands]


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    kept = [piece for piece in pieces if piece.shape[axis] != 0]
    if not kept:
        return pieces[0]
    first, *others = kept
    return first.apply(Concat(axis % len(first.shape)), *others) if others else first


def add_all(terms: Iterable[Value]) -> Value:
    return reduce(Value.__add__, terms)
