"""The shape rule that element-wise operations share, and the reading of axis arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from plait.graph.axis import Axis
from plait.graph.dimensions import FREE, INFERRED
from plait.graph.operation import Operand, Operation
from plait.ir.errors import ArgumentError, ShapeError
from plait.runtime.batches import Dims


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
    """A lone inferred dimension takes on the whole shape of the other operands; several match it axis by axis."""
    sizes = tuple(1 if size == FREE else size for size in others)
    if shape == (INFERRED,):
        return sizes
    padded = ((1,) * len(shape) + sizes)[-len(shape) :]
    return tuple(other if size == INFERRED else size for size, other in zip(shape, padded, strict=True))


def static_axis(axis: Any) -> int:
    """An index, or a static `Axis`, as an index."""
    try:
        return axis.static_axis_index() if isinstance(axis, Axis) else operator.index(axis)
    except TypeError:
        raise ArgumentError(f"an axis must be a whole number or an Axis, not {axis!r}") from None


def axis_within(title: str, axis: int, shape: Sequence[object]) -> int:
    """An axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"{title} is given axis {axis}, but its operand has shape {tuple(shape)}")
    return axis % len(shape)
