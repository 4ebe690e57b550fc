"""Operations that take or give the positions of elements. Positions may be integers or floating-point numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.indices import NO_SUCH_ENTRY, Indicator
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.types import BOOL, INDEX, INT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import AxisLike
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.promotion import Keeps, is_discrete, is_real, is_whole_literal
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within, static_axis
from plait._src.model.ops.composing import unary
from plait._src.tensor.operands import around, number, with_extent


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

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [result if known_dtype(operands[0]) == BOOL else None]

    def is_sparse(self, *operands: Variable) -> bool:
        return self.sparse

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def attributes(self) -> dict[str, Any]:
        return {"numClass": self.classes, "oneHotOutputSparse": self.sparse}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (ids,), dtype = operands, np.dtype(context.node.outputs[0].dtype)
        complaint = "one_hot is given the id {}, but there are only {} classes"
        return tensor.moveaxis(ids.apply(Indicator(self.classes, complaint, dtype)).apply(Densify()), -1, self.axis)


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
        table, indices = operands
        if is_discrete(indices) and is_whole_literal(table):
            return INT64
        adapts = source_of(table).is_constant and is_real(table) and not is_discrete(indices)
        return super().dtype(*operands) if adapts else known_dtype(table)

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [*super().operand_dtypes(result, operands[0]), None]

    def attributes(self) -> dict[str, Any]:
        return {"axis": ("ordered", "static", -1 - self.axis)} if self.axis else {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        table, indices = operands
        return entries_at(table, indices, self.axis % len(table.shape), NO_SUCH_ENTRY)


def entries_at(table: Value, ids: Value, axis: int, complaint: str) -> Value:
    """Unlike an index of `take`, a negative id is an error."""
    places = tensor.checked_indices(number(ids), table.shape[axis], from_end=False, complaint=complaint)
    return tensor.look_up(around(table, axis), tensor.ravel(places)).reshape(with_extent(table.shape, axis, *ids.shape))


@dataclass(frozen=True)
class TopK(Operation):
    count: int
    axis: int = -1
    output_count = 2

    keeps = Keeps.INTEGERS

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
        values, indices = tensor.top_k(operands[0], self.count, self.axis)
        return values, indices.cast(values.dtype)


@entry_point
def one_hot(
    x: TensorLike, num_classes: int, sparse_output: bool = False, axis: AxisLike = -1, name: str = ""
) -> Function:
    """For each id in `x`, a vector along a new axis with a 1 at that id and zeros elsewhere.

    A product with the result never writes out its zeros.

    Args:
        x: Ids, counted from 0, of an integer or a floating type. One outside the classes is an error.
        num_classes: The length of each vector.
        sparse_output: Whether `eval` returns sparse matrices.
        axis: The place of the new axis in the result.
        name: The name of the result.

    Example:
        >>> P.one_hot([2, 0], 3).eval().tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    classes, place = whole_number(num_classes, "the number of classes"), static_axis(axis)
    return unary(OneHot(classes, bool(sparse_output), place), x, name)


@entry_point
def gather(reference: TensorLike, indices: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The entries of `reference` at `indices`, such as the rows of a table of embeddings.

    Args:
        reference: The tensor to read from. It gets the gradient.
        indices: Positions, counted from 0, of an integer or a floating type. One that is negative or past the end is an
            error. Their shape takes the place of `axis` in the result.
        axis: The axis of `reference` that is indexed. None is the first.
        name: The name of the result.

    Example:
        >>> table = P.constant([[1, 2], [3, 4], [5, 6]])
        >>> P.gather(table, [2, 0]).eval().tolist()
        [[5.0, 6.0], [1.0, 2.0]]
        >>> P.gather(table, 1, axis=1).eval().tolist()
        [2.0, 4.0, 6.0]
    """
    return apply(Gather(0 if axis is None else static_axis(axis)), reference, indices, name=name)


@entry_point
def top_k(x: TensorLike, k: int, axis: AxisLike = -1, name: str = "") -> Function:
    """Two outputs: the `k` largest elements of `x` along `axis`, largest first, and their indices.

    Of equal elements, the earlier comes first. The indices have the element type of the values.

    Example:
        >>> best = P.top_k([3, 9, 1, 7], 2)
        >>> results = best.eval()
        >>> [results[output].tolist() for output in best.outputs]
        [[9.0, 7.0], [1.0, 3.0]]
    """
    return unary(TopK(whole_number(k, "k"), static_axis(axis)), x, name)


__all__ = ["gather", "one_hot", "top_k"]
