"""Cutting, joining and padding along static axes."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value, common_shape, common_space
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import AxesLike, Axis, AxisLike
from plait._src.model.graph.defaults import default_override_or, get_global_option, resolve_default
from plait._src.model.graph.dimensions import FREE, INFERRED
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Combine, Operand, Operation
from plait._src.model.graph.operators import written_for_arrays
from plait._src.model.graph.promotion import Keeps, keeps_beside, promoted
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within, listed, shown_axis, static_axis
from plait._src.model.ops.composing import unary

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = 0, 1, 2
_MODES: tuple[Any, ...] = "constant", "reflect", "symmetric"


class SubscriptError(ArgumentError, IndexError):
    """Something between square brackets that is not an index."""


def _every(x: Value, axis: int, stride: int) -> Value:
    """Every so many elements along an axis, from the last one backwards if the stride is negative."""
    size = x.shape[axis]
    return tensor.narrow(x, axis, size - 1 if stride < 0 else 0, (size + abs(stride) - 1) // abs(stride), stride)


def _bounds(begin: int, end: int, size: Extent) -> tuple[Extent, Extent]:
    return size + begin if begin < 0 else begin, size + end if end <= 0 else end


@dataclass(frozen=True)
class Slice(Operation):
    """An end of 0 is the end of the axis. A negative stride takes the same range backwards."""

    slice_axes: tuple[int, ...]
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    strides: tuple[int, ...]

    keeps = Keeps.ELEMENTS

    def __post_init__(self) -> None:
        if not len(self.slice_axes) == len(self.begins) == len(self.ends) == len(self.strides) or 0 in self.strides:
            raise ArgumentError("slice needs a beginning, an end and a stride other than 0 for each axis")

    def _ranges(self) -> list[tuple[int, int, int, int]]:
        return list(zip(self.slice_axes, self.begins, self.ends, self.strides, strict=True))

    def shape(self, *operands: Operand) -> Dims:
        shape = list(operands[0].shape)
        for axis, begin, end, stride in self._ranges():
            size = shape[axis_within("slice", axis, shape)]
            first, last = _bounds(begin, end, max(size, 0))
            assert isinstance(first, int) and isinstance(last, int)
            if size < 0 and (begin < 0) != (end <= 0):
                continue
            if first >= last or (size >= 0 and (first < 0 or last > size)):
                extent = f", which has {size} elements" if size >= 0 else ""
                raise ShapeError(f"slice cannot take {begin} to {end} from axis {axis}{extent}")
            shape[axis] = -((first - last) // abs(stride))
        return tuple(shape)

    def attributes_given(self, *operands: Variable) -> dict[str, Any]:
        axes = [shown_axis(axis, operands[0]) for axis in self.slice_axes]
        lists = {"axis": axes, "beginIndex": self.begins, "endIndex": self.ends, "sliceStrides": self.strides}
        if len(axes) == 1:
            return {key: values[0] for key, values in lists.items()}
        return {f"{key}Vec": list(values) for key, values in lists.items()}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        for axis, begin, end, stride in self._ranges():
            x = _every(x.slice(axis, *_bounds(begin, end, x.shape[axis])), axis, stride)
        return x


@dataclass(frozen=True)
class Splice(Operation):
    """The other axes broadcast. An axis before the first adds leading axes, and None adds just one."""

    axis: int | None

    keeps = Keeps.ELEMENTS

    def position(self, shapes: Sequence[Sequence[object]]) -> int:
        """The axis, counted from the end."""
        longest = max(shapes, key=len)
        if self.axis is None:
            return -len(longest) - 1
        return self.axis if self.axis < 0 else axis_within(self.title, self.axis, longest) - len(longest)

    def _padded(self, shapes: list[tuple[Any, ...]]) -> tuple[int, list[tuple[Any, ...]]]:
        axis = self.position(shapes)
        rank = max(-axis, *map(len, shapes))
        return axis + rank, [(1,) * (rank - len(shape)) + shape for shape in shapes]

    def shape(self, *operands: Operand) -> Dims:
        axis, shapes = self._padded([x.shape for x in operands])
        result = []
        for position, sizes in enumerate(zip(*shapes, strict=True)):
            known = {size for size in sizes if size >= 0 and size != 1}
            if position == axis:
                result.append(INFERRED if INFERRED in sizes else FREE if FREE in sizes else sum(sizes))
            elif len(known) > 1:
                found = " and ".join(dict.fromkeys(str(x.shape) for x in operands))
                raise ShapeError(f"splice cannot join shapes {found} along axis {axis}: they differ in axis {position}")
            else:
                result.append(known.pop() if known else min(sizes))
        return tuple(result)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        axis, shapes = self._padded([x.shape for x in operands])
        space, common = common_space(operands), common_shape(shapes)
        pieces = [
            x.reshape(shape).broadcast_rows(space).broadcast_to((*common[:axis], shape[axis], *common[axis + 1 :]))
            for x, shape in zip(operands, shapes, strict=True)
        ]
        return tensor.concatenate(pieces, axis)


@dataclass(frozen=True)
class Pad(Operation):
    """`heads` and `feet` count the new elements before and after each axis."""

    heads: tuple[int, ...]
    feet: tuple[int, ...]
    mode: int = CONSTANT_PAD
    value: float = 0.0

    def __post_init__(self) -> None:
        if self.mode not in (CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD):
            raise ArgumentError(f"pad's mode must be CONSTANT_PAD, REFLECT_PAD or SYMMETRIC_PAD, not {self.mode!r}")
        if len(self.heads) != len(self.feet) or min((*self.heads, *self.feet), default=0) < 0:
            raise ArgumentError("pad needs two counts of at least 0 for each axis")

    def shape(self, *operands: Operand) -> Dims:
        shape = operands[0].shape
        if len(self.heads) != len(shape):
            raise ShapeError(f"pad has a pattern for {len(self.heads)} axes, but its operand has shape {shape}")
        margins = list(zip(shape, self.heads, self.feet, strict=True))
        for size, head, foot in margins:
            if self.mode != CONSTANT_PAD and 0 <= size < max(head, foot) + (self.mode == REFLECT_PAD):
                raise ShapeError(f"pad cannot mirror {max(head, foot)} elements of an axis that has {size}")
        return tuple(size if size < 0 else head + size + foot for size, head, foot in margins)

    def dtype(self, *operands: Variable) -> DType | None:
        return promoted(self, operands, keeps_beside(self.value))

    def attributes(self) -> dict[str, Any]:
        counts = {"paddingHead": list(self.heads[::-1]), "paddingFoot": list(self.feet[::-1])}
        return {**counts, "paddingMode": self.mode, "paddingConstantValue": self.value}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return tensor.pad(operands[0], list(zip(self.heads, self.feet, strict=True)), _MODES[self.mode], self.value)


@entry_point
def slice(
    x: TensorLike,
    axis: AxesLike,
    begin_index: int | Sequence[int],
    end_index: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    name: str = "",
) -> Function:
    """A range of `x` along one static axis, or with lists along several. For frames, use `sequence.slice`.

    Negative indices count from the end. A range that is empty, or reaches past the axis, is an error.

    Args:
        x: The operand.
        axis: The axis, or a list of them. The next three arguments are then lists as long.
        begin_index: The first index to keep.
        end_index: The index after the last one to keep. 0 means the end of the axis.
        strides: The step between the elements that are kept, or None for 1. A negative one goes through the same range
            backwards.
        name: The name of the result.

    Example:
        >>> P.slice([[1, 2, 3], [4, 5, 6]], 1, 1, 0).eval().tolist()
        [[2.0, 3.0], [5.0, 6.0]]
        >>> P.slice([0, 1, 2, 3, 4], 0, 1, 5, strides=-2).eval().tolist()
        [4.0, 2.0]
    """
    axes = tuple(map(static_axis, listed(axis)))
    begins, ends, steps = (
        tuple(whole_number(n, "a bound or stride of slice") for n in listed(numbers))
        for numbers in (begin_index, end_index, [1] * len(axes) if strides is None else strides)
    )
    return unary(Slice(axes, begins, ends, steps), x, name)


def _as_python_means(item: builtins.slice, shape: Dims, axis: int) -> builtins.slice:
    """Python's range in the terms of `slice`, which differs at an end of 0, past the axis, and going backwards."""
    if not -len(shape) <= axis < len(shape) or shape[axis] <= 0 or item == builtins.slice(None):
        return item
    if not (chosen := range(shape[axis])[item]):
        raise SubscriptError(f"the range {item.start}:{item.stop} is empty, and a slice needs at least one element")
    return builtins.slice(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1, chosen.step)


def subscript(x: Any, index: Any) -> Any:
    """`x[index]`. A whole number keeps its axis, with one element, and a list picks several elements."""
    items = index if isinstance(index, tuple) else (index,)
    ellipsis = next((n for n, item in enumerate(items) if item is ...), len(items))
    # Keras's back end sets this option, and then counts the dynamic axes too.
    skipped = resolve_default(None, "axis_offset", default_override_or(len(x.dynamic_axes)))
    skipped = skipped if get_global_option("align_axis", 0) == 1 and x.dynamic_axes else 0
    if written_for_arrays.get() and sum(len(listed(item)) > 1 for item in items) > 1:
        raise SubscriptError("several lists cannot index together", hint="Use gather on the flattened value.")
    for position, item in enumerate(items):
        axis = position - skipped if position < ellipsis else position - len(items)
        if isinstance(item, builtins.slice):
            item = _as_python_means(item, x.shape, axis) if written_for_arrays.get() else item
            if item.start or item.stop or item.step not in (None, 1):
                x = slice(x, axis, item.start or 0, item.stop or 0, item.step)
        elif item is not ...:
            chosen = listed(item)
            if not chosen or not all(hasattr(n, "__index__") and not isinstance(n, bool) for n in chosen):
                raise SubscriptError(
                    f"an index must be a whole number, a list of them or a range, not {item!r}",
                    hint="gather picks by data, element_select by a mask, and expand_dims adds an axis.",
                )
            pieces = [slice(x, axis, n, n + 1) for n in chosen]
            x = splice(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]
    return x


@entry_point
def splice(*inputs: TensorLike, axis: AxisLike = -1, name: str = "") -> Function:
    """Join the `inputs` along the static `axis`. With `Axis.new_leading_axis()` they are stacked along a new one.

    They are given one by one, not as a list. Along all other axes, dynamic ones included, they broadcast.

    Example:
        >>> P.splice([1, 2], [3], [4, 5]).eval().tolist()
        [1.0, 2.0, 3.0, 4.0, 5.0]
        >>> P.splice([1, 2], [3, 4], axis=P.Axis.new_leading_axis()).eval().tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    if not inputs:
        raise ArgumentError("splice needs at least one input")
    if isinstance(inputs[0], list | tuple) and any(isinstance(x, Variable | Function) for x in inputs[0]):
        raise ArgumentError("splice takes its inputs one by one, not as a list", hint="Write splice(*inputs).")
    if len(inputs) == 1:
        return apply(Combine(), *inputs, name=name)
    return apply(Splice(None if axis == Axis.new_leading_axis() else static_axis(axis)), *inputs, name=name)


@entry_point
def pad(
    x: TensorLike, pattern: Sequence[Sequence[int]], mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = ""
) -> Function:
    """Add elements around `x`, along its static axes.

    Args:
        x: The operand.
        pattern: For each axis, a pair: how many elements to add before and after.
        mode: `CONSTANT_PAD` adds `constant_value`. `REFLECT_PAD` mirrors `x` about its edge elements, and
            `SYMMETRIC_PAD` repeats those too. Neither can add more than there is to mirror.
        constant_value: The number that `CONSTANT_PAD` adds. The other modes do not read it.
        name: The name of the result.

    Example:
        >>> P.pad([1, 2, 3], [(1, 2)], constant_value=9).eval().tolist()
        [9.0, 1.0, 2.0, 3.0, 9.0, 9.0]
        >>> P.pad([1, 2, 3], [(1, 2)], mode=P.REFLECT_PAD).eval().tolist()
        [2.0, 1.0, 2.0, 3.0, 2.0, 1.0]
    """
    if any(len(listed(pair)) != 2 for pair in listed(pattern)):
        raise ArgumentError(f"pad needs a pair (before, after) for each axis, not {pattern!r}")
    heads, feet = (tuple(whole_number(pair[side], "a count in pad's pattern") for pair in pattern) for side in (0, 1))
    return unary(Pad(heads, feet, mode, real_number(constant_value, "constant_value")), x, name)


__all__ = ["CONSTANT_PAD", "REFLECT_PAD", "SYMMETRIC_PAD", "pad", "slice", "splice"]
