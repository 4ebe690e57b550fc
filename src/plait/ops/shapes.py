"""Reshaping, slicing and joining."""

from __future__ import annotations

import builtins
import math
from dataclasses import dataclass
from typing import Any

from plait.graph.axis import Axis
from plait.graph.dimensions import FREE, INFERRED, as_dims
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.ir.errors import ArgumentError, ShapeError, entry_point
from plait.ir.primitives.shapes import Lattice, Strided
from plait.ir.sizes import Extent, row_major_strides, volume
from plait.ir.value import Value, common_shape, common_space, concatenate
from plait.ops.broadcasting import axis_within, broadcast_dims, static_axis
from plait.runtime.batches import Dims


@dataclass(frozen=True)
class Reshape(Operation):
    """`new_shape` replaces the axes from `begin` up to `end`. None is the edge; -1 is also the far edge."""

    new_shape: Dims
    begin: int | None = None
    end: int | None = None

    def _span(self, rank: int) -> builtins.slice:
        begin, end = (
            default if n is None else n if n >= 0 else n + rank + 1
            for n, default in ((self.begin, 0), (self.end, rank))
        )
        if not 0 <= begin <= end <= rank:
            raise ShapeError(
                f"reshape cannot replace the axes from {self.begin} to {self.end} of an operand with {rank}"
            )
        return builtins.slice(begin, end)

    def shape(self, *operands: Operand) -> Dims:
        shape = operands[0].shape
        span = self._span(len(shape))
        old, known = shape[span], math.prod(size for size in self.new_shape if size >= 0)
        missing, size = sum(size < 0 for size in self.new_shape), math.prod(old)
        if missing > 1:
            raise ShapeError(f"reshape can work out one size of {self.new_shape}, not {missing}")
        if min(old, default=0) < 0:
            rest = min(old)
        elif (known == 0 or size % known) if missing else size != known:
            raise ShapeError(
                f"reshape cannot turn {old}, with {size} elements, into {self.new_shape}"
                + (f", with {known}" * (not missing))
            )
        else:
            rest = size // max(known, 1)
        return (*shape[: span.start], *(rest if n < 0 else n for n in self.new_shape), *shape[span.stop :])

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return (
            self.new_shape if (self.begin, self.end) == (None, None) and min(self.new_shape, default=0) >= 0 else None
        )

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        span = self._span(len(x.shape))
        rest = volume(x.shape[span]) // max(math.prod(size for size in self.new_shape if size >= 0), 1)
        return x.reshape(
            (*x.shape[: span.start], *(rest if n < 0 else n for n in self.new_shape), *x.shape[span.stop :])
        )


@dataclass(frozen=True)
class Slice(Operation):
    """An end of 0 is the end of the axis. A negative stride takes the same range backwards."""

    slice_axes: tuple[int, ...]
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    strides: tuple[int, ...]

    def _ranges(self) -> list[tuple[int, int, int, int]]:
        return list(zip(self.slice_axes, self.begins, self.ends, self.strides, strict=True))

    def shape(self, *operands: Operand) -> Dims:
        shape = list(operands[0].shape)
        for axis, begin, end, stride in self._ranges():
            size = shape[axis_within("slice", axis, shape)]
            first, last = _bounds(begin, end, max(size, 0))
            assert isinstance(first, int) and isinstance(last, int)
            if size >= 0 and not 0 <= first <= last <= size:
                raise ShapeError(f"slice cannot take {begin} to {end} from axis {axis}, which has {size} elements")
            shape[axis] = size if size < 0 and (begin < 0) != (end <= 0) else -((first - last) // builtins.abs(stride))
        return tuple(shape)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        for axis, begin, end, stride in self._ranges():
            x = x.slice(axis, *_bounds(begin, end, x.shape[axis]))
            if stride != 1:
                shape, strides = list(x.shape), list(row_major_strides(x.shape))
                offset = (shape[axis] - 1) * strides[axis] if stride < 0 else 0
                shape[axis], strides[axis] = (shape[axis] + abs(stride) - 1) // abs(stride), strides[axis] * stride
                x = x.apply(Strided(Lattice(tuple(shape), tuple(strides), offset)))
        return x


def _bounds(begin: int, end: int, size: Extent) -> tuple[Extent, Extent]:
    return size + begin if begin < 0 else begin, size + end if end <= 0 else end


@dataclass(frozen=True)
class Splice(Operation):
    """The other axes broadcast. An axis before the first adds leading axes."""

    axis: int

    def _padded(self, shapes: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        rank = max(-self.axis, *map(len, shapes))
        return [(1,) * (rank - len(shape)) + shape + (1,) * (self.axis + 1 - rank) for shape in shapes]

    def shape(self, *operands: Operand) -> Dims:
        shapes = self._padded([x.shape for x in operands])
        axis, sizes = self.axis % len(shapes[0]), [shape[self.axis] for shape in shapes]
        others = broadcast_dims("splice", [(*shape[:axis], 1, *shape[axis + 1 :]) for shape in shapes])
        total = INFERRED if INFERRED in sizes else FREE if FREE in sizes else sum(sizes)
        return (*others[:axis], total, *others[axis + 1 :])

    def lower(self, context: Lowering, *operands: Value) -> Value:
        shapes, space = self._padded([x.shape for x in operands]), common_space(operands)
        axis, common = self.axis % len(shapes[0]), common_shape(shapes)
        pieces = [
            x.reshape(shape).broadcast_rows(space).broadcast_to((*common[:axis], shape[axis], *common[axis + 1 :]))
            for x, shape in zip(operands, shapes, strict=True)
        ]
        return concatenate(pieces, axis)


@entry_point
def reshape(
    x: Any, shape: Any, begin_axis: int | Axis | None = None, end_axis: int | Axis | None = None, name: str = ""
) -> Function:
    """Give the axes from `begin_axis` up to `end_axis` (default: all) a new shape. One size may be -1."""
    edges = (None, Axis.new_leading_axis())
    begin, end = (None if axis in edges else static_axis(axis) for axis in (begin_axis, end_axis))
    return apply(Reshape(as_dims(shape), begin, 0 if end_axis == edges[1] else end), x, name=name)


@entry_point
def slice(x: Any, axis: Any, begin_index: Any, end_index: Any, strides: Any = None, name: str = "") -> Function:
    """A range along one axis, or with lists along several. An `end_index` of 0 means the end."""
    axes, begins, ends = (tuple(n) if isinstance(n, list | tuple) else (n,) for n in (axis, begin_index, end_index))
    steps = tuple(strides) if isinstance(strides, list | tuple) else (1 if strides is None else strides,) * len(axes)
    if not len(axes) == len(begins) == len(ends) == len(steps) or 0 in steps:
        raise ArgumentError("slice needs a beginning, an end and a stride other than 0 for each axis")
    return apply(Slice(*(tuple(map(static_axis, numbers)) for numbers in (axes, begins, ends, steps))), x, name=name)


def subscript(x: Any, index: Any) -> Function:
    """`x[index]`. A whole number keeps its axis, with one element."""
    items = index if isinstance(index, tuple) else (index,)
    ellipsis = next((n for n, item in enumerate(items) if item is ...), len(items))
    ranges = []
    for position, item in enumerate(items):
        axis = position if position < ellipsis else position - len(items)
        if isinstance(item, builtins.slice):
            ranges.append((axis, item.start or 0, item.stop or 0, item.step or 1))
        elif item is not ...:
            ranges.append((axis, static_axis(item), static_axis(item) + 1, 1))
    axes, begins, ends, strides = ([each[n] for each in ranges] for n in range(4))
    return slice(x, axes, begins, ends, strides)


@entry_point
def splice(*inputs: Any, axis: int | Axis = -1, name: str = "") -> Function:
    """Join the inputs along an axis."""
    return apply(Splice(static_axis(axis)), *inputs, name=name)
