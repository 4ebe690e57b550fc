"""The shape rule that element-wise operations share, and the reading of axis arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, AxisError, ShapeError
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import FREE, INFERRED
from plait._src.model.graph.facts import known_shape
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable


def broadcast_dims(title: str, shapes: Sequence[Dims]) -> Dims:
    """NumPy's rule. A known size wins over a free one, and that over one still to be inferred."""
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        known = {size for size in sizes if size >= 0 and size != 1}
        if len(known) > 1:
            listed = " and ".join(map(str, dict.fromkeys(shapes)))
            raise ShapeError(f"{title} cannot pair the elements of shapes {listed}: {min(known)} is not {max(known)}")
        result.append(known.pop() if known else FREE if FREE in sizes else INFERRED if INFERRED in sizes else 1)
    return tuple(result)


def same_dims(left: Dims, right: Dims) -> bool:
    """Whether two shapes agree, as far as their sizes are known."""
    return len(left) == len(right) and all(a == b or min(a, b) < 0 for a, b in zip(left, right, strict=True))


class Elementwise(Operation):
    def shape(self, *operands: Operand) -> Dims:
        if settled := [x.shape for x in operands if not x.is_unsettled]:
            others = broadcast_dims(self.title, settled)
            for x in operands:
                if x.is_unsettled and others:
                    x.settle(_completed(x.shape, others))
        return broadcast_dims(self.title, [x.shape for x in operands])

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return max((shape for shape in shapes if shape and INFERRED not in shape), key=len, default=None)


def _completed(shape: Dims, others: Dims) -> Dims:
    """Inferred dimensions take the other operands' sizes, axis by axis from the last."""
    sizes = tuple(1 if size == FREE else size for size in others)
    padded = ((1,) * len(shape) + sizes)[-len(shape) :]
    return tuple(other if size == INFERRED else size for size, other in zip(shape, padded, strict=True))


def listed(items: Any) -> list[Any]:
    """An argument that is one item or several, as a list."""
    is_several = isinstance(items, list | tuple | range) or (isinstance(items, np.ndarray) and items.ndim > 0)
    return list(items) if is_several else [items]


def static_axis(axis: Any) -> int:
    """An index, or a static `Axis`, as an index."""
    if isinstance(axis, Axis) and not axis.is_static_axis:
        hint = "The operations along a sequence are in `sequence`." if axis.is_sequence_axis else ""
        raise AxisError(f"this operation works along an axis of the shape, not along {axis!r}", hint=hint)
    try:
        return axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)
    except TypeError:
        raise ArgumentError(f"an axis must be a whole number or an Axis, not {axis!r}") from None


def static_axis_or_all(axis: Any) -> int | None:
    """None stands for all static axes together."""
    return None if axis is None or axis == Axis.all_static_axes() else static_axis(axis)


def shown_axis(axis: int, operand: Variable) -> tuple[str, str, int]:
    """A static axis as `Function.attributes` shows it: counted from the last, which is 0."""
    return "ordered", "static", -1 - axis + (len(known_shape(operand) or ()) if axis >= 0 else 0)


def axis_within(title: str, axis: int, shape: Sequence[object]) -> int:
    """An axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"{title} is given axis {axis}, but its operand has shape {tuple(shape)}")
    return axis % len(shape)
