"""Giving the same elements another shape, or their axes another order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import AxesLike, Axis, AxisLike
from plait._src.model.graph.dimensions import FREE, INFERRED, ShapeLike, as_dims
from plait._src.model.graph.facts import shape_is_guess
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within, listed, static_axis
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.library import call

PAST_LAST = 2**31 - 1
"""As a bound of `Reshape`, the place after the last axis."""


@dataclass(frozen=True)
class Reshape(Operation):
    """`new_shape` replaces the axes `begin:end`, which are read as a Python slice's bounds are.

    One negative size takes the elements that are left. Beside it, free sizes take the operand's free ones in turn.
    """

    new_shape: Dims
    begin: int | None = None
    end: int | None = None

    keeps = Keeps.ELEMENTS

    def span(self, rank: int) -> tuple[int, int]:
        begin, end = (
            rank if n == PAST_LAST else n + rank * (n < 0)
            for n in (self.begin or 0, PAST_LAST if self.end is None else self.end)
        )
        if not 0 <= begin <= end <= rank:
            raise ShapeError(f"reshape cannot replace the axes from {begin} up to {end} of an operand with {rank}")
        return begin, end

    def shape(self, *operands: Operand) -> Dims:
        shape = operands[0].shape
        begin, end = self.span(len(shape))
        old, known = shape[begin:end], math.prod(size for size in self.new_shape if size >= 0)
        missing, size = sum(size < 0 for size in self.new_shape), math.prod(old)
        if missing > 1 and (self.new_shape.count(INFERRED) > 1 or self.new_shape.count(FREE) > old.count(FREE)):
            raise ShapeError(f"reshape can work out one size of {self.new_shape}, not {missing}")
        if min(old, default=0) < 0:
            rest = min(old)
        elif (known == 0 or size % known) if missing else size != known:
            wanted = "" if missing else f", with {known}"
            raise ShapeError(f"reshape cannot turn {old}, with {size} elements, into {self.new_shape}{wanted}")
        else:
            rest = size // max(known, 1)
        return (*shape[:begin], *(rest if n < 0 else n for n in self.new_shape), *shape[end:])

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        is_whole = not self.begin and self.end in (None, PAST_LAST)
        return self.new_shape if is_whole and min(self.new_shape, default=0) >= 0 else None

    def attributes(self) -> dict[str, Any]:
        return {"newShape": self.new_shape}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        begin, end = self.span(len(x.shape))
        sizes: list[Extent] = list(self.new_shape)
        if sum(n < 0 for n in self.new_shape) > 1:
            declared = context.node.inputs[0].shape
            free = iter(x.shape[axis] for axis in range(begin, end) if declared[axis] == FREE)
            sizes = [next(free) if n == FREE else n for n in sizes]
        known = volume(n for n in sizes if n not in (FREE, INFERRED))
        rest = volume(x.shape[begin:end]) // (known or 1)
        return x.reshape((*x.shape[:begin], *(rest if n in (FREE, INFERRED) else n for n in sizes), *x.shape[end:]))


@dataclass(frozen=True)
class Squeeze(Operation):
    """Drops these axes, or with None all that are declared with one element."""

    over: tuple[int, ...] | None = None

    keeps = Keeps.ELEMENTS

    def _kept(self, shape: Dims) -> list[int]:
        if self.over is None:
            return [axis for axis, size in enumerate(shape) if size != 1]
        dropped = {axis_within(self.title, axis, shape) for axis in self.over}
        if wide := [axis for axis in dropped if shape[axis] >= 0 and shape[axis] != 1]:
            raise ShapeError(f"squeeze cannot drop axis {wide[0]} of shape {shape}: it has {shape[wide[0]]} elements")
        return [axis for axis in range(len(shape)) if axis not in dropped]

    def shape(self, *operands: Operand) -> Dims:
        return tuple(operands[0].shape[axis] for axis in self._kept(operands[0].shape))

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        return x.reshape(x.shape[axis] for axis in self._kept(context.node.inputs[0].shape))


class _Transposition(Operation):
    keeps = Keeps.ELEMENTS

    @property
    def op_name(self) -> str:
        return "TransposeAxes"

    def order_for(self, shape: Sequence[object]) -> list[int]:
        """For each axis of the result, the operand's. A longer list first adds leading axes to the operand."""
        raise NotImplementedError

    def shape(self, *operands: Operand) -> Dims:
        order = self.order_for(operands[0].shape)
        padded = (1,) * (len(order) - len(operands[0].shape)) + operands[0].shape
        return tuple(padded[axis] for axis in order)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        order = self.order_for(x.shape)
        return x.reshape((1,) * (len(order) - len(x.shape)) + x.shape).transpose(order)


@dataclass(frozen=True)
class Transpose(_Transposition):
    """Permutes the last axes, as many as `order` has entries."""

    order: tuple[int, ...]

    def __post_init__(self) -> None:
        if sorted(self.order) != list(range(len(self.order))):
            raise ArgumentError(f"transpose needs each of its {len(self.order)} axes once, not {self.order}")

    @property
    def title(self) -> str:
        return "transpose"

    def order_for(self, shape: Sequence[object]) -> list[int]:
        if (untouched := len(shape) - len(self.order)) < 0:
            raise ShapeError(f"transpose is given {len(self.order)} axes, but its operand has shape {tuple(shape)}")
        return [*range(untouched), *(untouched + axis for axis in self.order)]


@dataclass(frozen=True)
class SwapAxes(_Transposition):
    first: int
    second: int

    @property
    def title(self) -> str:
        return "swapaxes"

    def order_for(self, shape: Sequence[object]) -> list[int]:
        a, b = (n if n < 0 else axis_within(self.title, n, shape) - len(shape) for n in (self.first, self.second))
        order = list(range(max(len(shape), -a, -b)))
        order[a], order[b] = order[b], order[a]
        return order


def _bound(axis: int | Axis | None) -> int | None:
    return None if axis is None else PAST_LAST if axis == Axis.new_leading_axis() else static_axis(axis)


@entry_point
def reshape(
    x: TensorLike,
    shape: ShapeLike,
    begin_axis: AxisLike | None = None,
    end_axis: AxisLike | None = None,
    name: str = "",
) -> Function:
    """The elements of each sample in a new shape, with the last axis running fastest.

    Args:
        x: The operand. Its batch and sequence axes stay as they are.
        shape: The sizes that replace the chosen axes. One may be -1, and takes the elements that are left.
        begin_axis: The first axis to replace. None is the first of all.
        end_axis: The axis after the last one to replace. None goes to the end.
        name: The name of the result.

    Example:
        >>> P.reshape([1, 2, 3, 4, 5, 6], (2, -1)).eval().tolist()
        [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
        >>> P.reshape(P.input_variable((2, 12, 5)), (3, 4), begin_axis=1, end_axis=2).shape
        (2, 3, 4, 5)
    """
    return unary(Reshape(as_dims(shape), _bound(begin_axis), _bound(end_axis)), x, name)


@entry_point
def squeeze(x: TensorLike, axes: AxesLike | None = None, name: str = "") -> Function:
    """`x` without some axes that have one element: `axes`, which is one or a list, or with None all such axes.

    Example:
        >>> x = P.input_variable((1, 3, 1))
        >>> P.squeeze(x).shape, P.squeeze(x, -1).shape
        ((3,), (1, 3))
    """
    return unary(Squeeze(None if axes is None else tuple(map(static_axis, listed(axes)))), x, name)


def _after(axis: int) -> int:
    return PAST_LAST if axis == -1 else axis + 1


@entry_point
def expand_dims(x: TensorLike, axis: AxisLike, name: str = "") -> Function:
    """`x` with an axis of one element inserted *after* `axis`. `Axis.new_leading_axis()` puts it first.

    NumPy's function agrees for a negative `axis`, but inserts before any other.

    Example:
        >>> x = P.input_variable((2, 3))
        >>> [P.expand_dims(x, axis).shape for axis in (0, -1, P.Axis.new_leading_axis())]
        [(2, 1, 3), (2, 3, 1), (1, 2, 3)]
    """
    place = 0 if axis == Axis.new_leading_axis() else _after(static_axis(axis))
    return block("ExpandDims", lambda a: reshape(a, 1, place, place), as_operand(x), name=name)


@entry_point
def flatten(x: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """Each sample of `x` as a matrix, with the axes before `axis` as its rows and the others as its columns.

    None gives one row. A negative `axis` is itself the last axis of the rows. For a vector, use `reshape(x, -1)`.

    Example:
        >>> x = P.input_variable((2, 3, 4))
        >>> P.flatten(x).shape, P.flatten(x, 1).shape, P.flatten(x, -2).shape
        ((1, 24), (2, 12), (6, 4))
    """
    place = 0 if axis is None else static_axis(axis)
    place = place if place >= 0 else _after(place)
    return block("Flatten", lambda a: reshape(reshape(a, -1, 0, place), -1, 1), as_operand(x), name=name)


@entry_point
def transpose(x: TensorLike, perm: Sequence[AxisLike], name: str = "") -> Function:
    """Reorder the static axes: axis `i` of the result is axis `perm[i]` of `x`.

    A shorter `perm` reorders only the last axes, and numbers those from 0. To reverse them all, write `x.T`.

    Example:
        >>> x = P.input_variable((2, 3, 4))
        >>> P.transpose(x, (2, 0, 1)).shape, P.transpose(x, (1, 0)).shape
        ((4, 2, 3), (2, 4, 3))
    """
    if not np.iterable(perm):
        raise ArgumentError("transpose needs the whole new order of the axes", hint="To exchange two, use swapaxes.")
    order = [static_axis(axis) for axis in perm]
    return unary(Transpose(tuple(axis + len(order) * (axis < 0) for axis in order)), x, name)


def reversed_axes(x: Variable) -> Function:
    """`x.T`. Where the rank is known, it is an operation that CNTK has too."""
    if shape_is_guess(x) or not x.shape:
        return call("transpose", x)
    return transpose(x, range(len(x.shape))[::-1])


@entry_point
def swapaxes(x: TensorLike, axis1: AxisLike = 0, axis2: AxisLike = 1, name: str = "") -> Function:
    """`x` with the static axes `axis1` and `axis2` exchanged.

    A negative axis before the first adds leading axes of one element, so `swapaxes(vector, -1, -2)` is a column.

    Example:
        >>> P.swapaxes([[1, 2, 3], [4, 5, 6]]).eval().tolist()
        [[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]]
    """
    return unary(SwapAxes(static_axis(axis1), static_axis(axis2)), x, name)


__all__ = ["expand_dims", "flatten", "reshape", "squeeze", "swapaxes", "transpose"]
