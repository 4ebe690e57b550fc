"""Operations that take or give the positions of elements. Like all values, positions are floating-point numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.lookups import LookUp
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import INDEX, NONE, DType
from plait._src.engine.ir.value import Value, common_space
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within, static_axis
from plait._src.model.ops.composing import unary
from plait._src.model.ops.reductions import ReduceElements


def _move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(len(x.shape)))
    order.insert(target % len(order), order.pop(source))
    return x.transpose(order)


def _take(entries: Value, indices: Value) -> Value:
    """From entries (a, n, b) and indices (a, m, 1) or (m, 1), the chosen entries (a, m, b)."""
    (groups, count, width), chosen = entries.shape, indices.shape[-2]
    shape, space = (groups, chosen, width), common_space([entries, indices])
    indices = indices.broadcast_rows(space).broadcast_to(shape)
    places = (indices.iota(0) * count + indices) * width + indices.iota(2)
    flat = entries.broadcast_rows(space).reshape([entries.type.size])
    return flat.apply(LookUp(), places.reshape([volume(shape)])).reshape(shape)


@dataclass(frozen=True)
class OneHot(Operation):
    """`axis` is where the classes go in the result."""

    classes: int
    sparse: bool = False
    axis: int = -1

    def __post_init__(self) -> None:
        if whole_number(self.classes, "the number of classes", 1) > np.iinfo(INDEX).max:
            raise ArgumentError(f"one_hot is limited to {np.iinfo(INDEX).max} classes, and is given {self.classes}")

    @property
    def op_name(self) -> str:
        return "OneHotOp"

    @property
    def title(self) -> str:
        return "one_hot"

    def shape(self, *operands: Operand) -> Dims:
        shape = operands[0].shape
        if not -len(shape) - 1 <= self.axis <= len(shape):
            raise ShapeError(f"one_hot cannot add axis {self.axis} to shape {shape}")
        axis = self.axis % (len(shape) + 1)
        return (*shape[:axis], self.classes, *shape[axis:])

    def is_sparse(self, *operands: Variable) -> bool:
        return self.sparse

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def attributes(self) -> dict[str, Any]:
        return {"numClass": self.classes, "oneHotOutputSparse": self.sparse}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (ids,) = operands
        if not self.sparse and self._cannot_miss(context.node.inputs[0]):
            # With nothing to check on the host, a decoder that feeds back its best guess stays one native loop.
            spread = ids.reshape((*ids.shape, 1)).broadcast_to((*ids.shape, self.classes))
            marks = spread.map("equal", spread.iota(len(ids.shape)))
        else:
            complaint = "one_hot is given the id {}, but there are only {} classes"
            marks = ids.apply(Indicator(self.classes, complaint)).apply(Densify())
        return _move_axis(marks, -1, self.axis)

    def _cannot_miss(self, ids: Variable) -> bool:
        node = source_of(ids)._node
        if node is None or not isinstance(search := node.operation, ReduceElements) or not search.finds_index:
            return False
        shape = node.inputs[0].shape
        searched = shape if search.over is None else [shape[axis] for axis in search.over]
        return min(searched, default=1) > 0 and math.prod(searched) <= self.classes


@dataclass(frozen=True)
class Gather(Operation):
    """The operands are the table and the indices."""

    axis: int = 0
    stored_reversed = True

    def shape(self, *operands: Operand) -> Dims:
        table, indices = (x.shape for x in operands)
        axis = axis_within(self.title, self.axis, table)
        return (*table[:axis], *indices, *table[axis + 1 :])

    def dtype(self, *operands: Variable) -> DType | None:
        return super().dtype(*operands) if source_of(operands[0]).is_constant else operands[0]._dtype

    def attributes(self) -> dict[str, Any]:
        return {"axis": ("ordered", "static", -1 - self.axis)} if self.axis else {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        table, indices = operands[0], operands[1].cast(operands[0].dtype)
        axis = self.axis % len(table.shape)
        before, count, after = table.shape[:axis], table.shape[axis], table.shape[axis + 1 :]
        entries, ids = table.reshape((volume(before), count, volume(after))), indices.reshape([indices.type.size])
        if table.space == NONE:
            # A shared table is an embedding: a sparse product reads, and its gradient adds to, only the chosen entries.
            matrix = entries.transpose((1, 0, 2)).reshape((count, volume((*before, *after))))
            found = ids.apply(Indicator(count)).apply(Densify()) @ matrix
            chosen = found.reshape((*ids.shape, volume(before), volume(after))).transpose((1, 0, 2))
        else:
            chosen = _take(entries, ids.apply(CheckedIndices(count)).reshape((*ids.shape, 1)))
        return chosen.reshape((*before, *indices.shape, *after))


@dataclass(frozen=True)
class TopK(Operation):
    count: int
    axis: int = -1
    output_count = 2

    def __post_init__(self) -> None:
        whole_number(self.count, "k", 1)

    def shapes(self, *operands: Operand) -> Sequence[Dims]:
        shape = operands[0].shape
        axis = axis_within(self.title, self.axis, shape)
        if 0 <= shape[axis] < self.count:
            raise ShapeError(f"top_k cannot take {self.count} elements from axis {self.axis}, which has {shape[axis]}")
        return [(*shape[:axis], self.count, *shape[axis + 1 :])] * 2

    def attributes(self) -> dict[str, Any]:
        return {"numItems": self.count, "axis": ("ordered", "static", -1 - self.axis)}

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        x = _move_axis(operands[0], self.axis, -1)
        *others, size = x.shape
        context.build.require(self.count, size, "top_k cannot take {} elements from an axis of {}", at_most=True)
        indices = x.reshape((volume(others), size)).apply(Leaders(self.count))
        found = _take(x.reshape((volume(others), size, 1)), indices.reshape((*indices.shape, 1))), indices.cast(x.dtype)
        return [_move_axis(each.reshape((*others, self.count)), -1, self.axis) for each in found]


@entry_point
def one_hot(x: Any, num_classes: int, sparse_output: bool = False, axis: int | Axis = -1, name: str = "") -> Function:
    """For each id in `x`, a vector along the new `axis` with a 1 at that id. An id outside the classes is an error.

    A product with the result never writes out its zeros. With `sparse_output`, neither does `eval`.
    """
    classes, place = whole_number(num_classes, "the number of classes"), static_axis(axis)
    return unary(OneHot(classes, bool(sparse_output), place), x, name)


@entry_point
def gather(reference: Any, indices: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """The entries of `reference` at `indices`, whose shape takes the place of `axis` (default: the first)."""
    return apply(Gather(0 if axis is None else static_axis(axis)), reference, indices, name=name)


@entry_point
def top_k(x: Any, k: int, axis: int | Axis = -1, name: str = "") -> Function:
    """Two outputs: the `k` largest elements along an axis, largest first, and their indices."""
    return unary(TopK(whole_number(k, "k"), static_axis(axis)), x, name)


__all__ = ["gather", "one_hot", "top_k"]
