"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import AxisError, ShapeError, entry_point
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse, WeightedBags
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.facts import number_of
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.operators import written_for_arrays
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import same_dims
from plait._src.model.ops.library import call, operation_of

TIMES_NO_INFERRED_INPUT_RANK = -1
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = -2
MATMUL = operation_of("matmul", None, None)


def _is_sparse(x: Value) -> bool:
    return isinstance(x.primitive, Densify)


def _reshaped(x: Value, shape: Shape) -> Value:
    """Like `reshape`, but a sparse value stays sparse even if its last axis changes."""
    if _is_sparse(x) and shape[-1:] != x.shape[-1:]:
        return x.operands[0].apply(ReshapeSparse(shape)).apply(Densify())
    return x.reshape(shape)


def _are_stacks_of_matrices(left: Dims, right: Dims) -> bool:
    """Whether `matmul` could take them."""
    stacks = zip(reversed(left[:-2]), reversed(right[:-2]), strict=False)
    return same_dims(left[-1:], right[-2:-1]) and all(1 in (a, b) or same_dims((a,), (b,)) for a, b in stacks)


def _refuse_scalars(title: str, *operands: Operand) -> None:
    for side, operand in zip(("left", "right"), operands, strict=True):
        if not operand.shape:
            number = number_of(operand.variable)
            scalar = "a scalar" if number is None else f"the scalar {number:g}"
            hint = f"To scale a tensor, write {'factor' if number is None else f'{number:g}'} * x."
            raise ShapeError(f"{title} is a matrix product, and its {side} operand is {scalar}", hint=hint)


@dataclass(frozen=True)
class Times(Operation):
    output_rank: int = 1
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK
    may_pair_stacks: bool = False
    """For `@`: where the operands suit only `matmul`, it is that."""

    stored_reversed = True
    keeps = Keeps.INTEGERS

    def pairs_stacks(self, left: Dims | None, right: Dims | None) -> bool:
        if not self.may_pair_stacks or not left or right is None or len(right) < 3:
            return False
        return not same_dims(left[1 - len(right) :], right[:-1])

    def refuse_mistakes(self, *operands: Variable) -> None:
        left, right = (x.shape for x in operands)
        if not self.may_pair_stacks or min(len(left), len(right)) < 3 or self.pairs_stacks(left, right):
            return
        if _are_stacks_of_matrices(left, right):
            raise ShapeError(
                f"@ has two meanings for shapes {left} and {right}",
                hint="To multiply the stacks pair by pair, write matmul(a, b)."
                " To sum over all but the last axis of the right operand, write times(a, b).",
            )

    @property
    def _sums_frames(self) -> bool:
        return self.infer_input_rank_to_map == TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK

    def shape(self, *operands: Operand) -> Dims:
        left, right = operands
        _refuse_scalars(self.title, left, right)
        if self.pairs_stacks(left.shape, right.shape):
            return MATMUL.shapes(left, right)[0]
        if not 0 <= self.output_rank <= len(right.shape):
            raise ShapeError(f"times cannot keep {self.output_rank} axes of a right operand of shape {right.shape}")
        self._settle(left, right)
        count = len(right.shape) - self.output_rank
        kept, ours, theirs = (
            left.shape[: len(left.shape) - count],
            left.shape[len(left.shape) - count :],
            right.shape[:count],
        )
        if count > len(left.shape) or any(a != b and a >= 0 and b >= 0 for a, b in zip(ours, theirs, strict=True)):
            of_stacks = "To multiply stacks of matrices pair by pair, use matmul." if len(right.shape) > 2 else ""
            could_transpose = len(right.shape) == 2 and left.shape[-1] == right.shape[1]
            raise ShapeError(
                f"times cannot multiply shape {left.shape} by shape {right.shape}: the left must end in {theirs}",
                hint="To multiply by the transpose, use times_transpose." if could_transpose else of_stacks,
            )
        if (source := source_of(left.variable)).is_input and source.is_sparse and math.prod(ours[:-1]) != 1:
            raise ShapeError(
                f"times can sum over only the last axis of a sparse input, not over {ours}",
                hint="Multiply by a matrix, or declare the input with these axes as one.",
            )
        return kept + right.shape[count:]

    def axes(self, *operands: Axes) -> Axes:
        axes = super().axes(*operands)
        if self._sums_frames and len(axes) < 2:
            raise AxisError("times is asked to sum over a sequence, but neither operand is one")
        return axes[:1] if self._sums_frames else axes

    def attributes(self) -> dict[str, Any]:
        return {"outputRank": self.output_rank, "inferInputRankToMap": self.infer_input_rank_to_map}

    def _settle(self, left: Operand, right: Operand) -> None:
        count = len(right.shape) - self.output_rank
        if right.is_unsettled and INFERRED in right.shape[:count]:
            declared = right.shape[:count]
            if self.infer_input_rank_to_map >= 0:
                declared = (INFERRED,) * (len(left.shape) - self.infer_input_rank_to_map - count) + declared
            if len(declared) <= len(left.shape):
                pairs = zip(declared, left.shape[len(left.shape) - len(declared) :], strict=True)
                right.settle(
                    (*(have if want == INFERRED and have >= 0 else want for want, have in pairs), *right.shape[count:])
                )
        elif left.is_unsettled and 0 < count <= len(left.shape):
            left.settle(left.shape[:-count] + right.shape[:count])

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        right = shapes[1]
        return None if right is None else right[len(right) - self.output_rank :]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        left, right = operands
        if self.pairs_stacks(*(x.shape for x in context.node.inputs)):
            return tensor.matmul(left, right)
        count = len(right.shape) - self.output_rank
        kept, outputs = left.shape[: len(left.shape) - count], right.shape[count:]
        if self._sums_frames and not count and _is_sparse(right) and right.space.is_sequence:
            weights = left.broadcast_rows(right.space).reshape([volume(kept)])
            vectors = _reshaped(right, (volume(outputs),)).operands[0]
            return weights.apply(WeightedBags(Owner(right.space)), vectors).reshape(kept + outputs)
        leading = kept if right.space == NONE else (volume(kept),)
        matrix = right.reshape((volume(right.shape[:count]), volume(outputs)))
        product = tensor.matmul(_reshaped(left, (*leading, volume(left.shape[len(kept) :]))), matrix)
        if self._sums_frames:
            product = product.reduce_rows("add", Owner(product.space))
        return product.reshape(kept + outputs)


@dataclass(frozen=True)
class TransposeTimes(Operation):
    stored_reversed = True
    keeps = Keeps.INTEGERS

    @property
    def title(self) -> str:
        return "times_transpose"

    def shape(self, *operands: Operand) -> Dims:
        left, right = operands
        _refuse_scalars(self.title, left, right)
        if len(right.shape) > 2:
            raise ShapeError(f"times_transpose needs a matrix or a vector on the right, not shape {right.shape}")
        for ours, theirs in ((right, left), (left, right)):
            if ours.shape[-1] == INFERRED and theirs.shape[-1] >= 0:
                ours.settle((*ours.shape[:-1], theirs.shape[-1]))
        if not same_dims(left.shape[-1:], right.shape[-1:]):
            raise ShapeError(
                f"times_transpose cannot multiply shape {left.shape} by the transpose of shape {right.shape}",
                hint="Both must end in the same size.",
            )
        return (*left.shape[:-1], *(right.shape[:-1] or (1,)))

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return None if shapes[1] is None else shapes[1][:-1] or (1,)

    def attributes(self) -> dict[str, Any]:
        return {"outputRank": 1}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        left, right = operands
        kept, depth, width = left.shape[:-1], left.shape[-1], volume(right.shape[:-1])
        context.build.require(depth, right.shape[-1], "a product cannot pair {} elements with {}")
        matrix = right.reshape((width, right.shape[-1]))
        # Only the left operand of a product can be sparse, or have rows.
        if left.space == NONE and (right.space != NONE or _is_sparse(right)):
            flipped = tensor.matmul(matrix, left.reshape((volume(kept), depth)).transpose((1, 0)))
            return flipped.transpose((1, 0)).reshape((*kept, width))
        return tensor.matmul(left, matrix.transpose((1, 0)))


@entry_point
def times(
    left: TensorLike,
    right: TensorLike,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """The matrix product, also written `left @ right`.

    The last `output_rank` axes of `right` stay, and its others are summed against the last axes of `left`. So two
    vectors give their outer product, or with `output_rank=0` their inner one. To multiply stacks of matrices pair by
    pair, use `matmul`.

    Args:
        left: Usually the data. It may be sparse.
        right: Usually the weights, of shape (inputs, outputs). An inferred dimension is settled from `left`.
        output_rank: How many axes of `right` the result has.
        infer_input_rank_to_map: If `right` has an inferred dimension, it takes in all but this many axes of `left`.
            With `TIMES_NO_INFERRED_INPUT_RANK` (-1) it keeps its rank. With
            `TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK` (-2), the products of a sequence's frames are also
            summed.
        name: The name of the result.

    Example:
        >>> P.times([1, 2], [[1, 0, 10], [0, 1, 100]]).eval().tolist()
        [1.0, 2.0, 210.0]
        >>> P.times(P.input_variable((5, 2, 3)), P.parameter((2, 3, 4))).shape
        (5, 4)
    """
    ranks = whole_number(output_rank, "output_rank"), whole_number(infer_input_rank_to_map, "the rank to map", -2)
    return apply(Times(*ranks), left, right, name=name)


def matrix_product(left: Any, right: Any) -> Function:
    """`left @ right`. As in `times`, the right operand keeps its last axis, so a vector gives an outer product."""
    shape: Dims = getattr(right, "shape", None) or ()
    if written_for_arrays.get() and len(shape) > 2:
        return call("matmul", left, right)
    sums_last_axis = written_for_arrays.get() and len(shape) == 1 and shape[0] > 0
    return apply(Times(0 if sums_last_axis else 1, may_pair_stacks=True), left, right)


@entry_point
def times_transpose(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """`left` times the transpose of the matrix `right`: the last axes of the two are summed against each other.

    A vector on the right counts as a matrix with one row, so two vectors give their inner product, with shape (1,).

    Example:
        >>> P.times_transpose([1, 2], [[1, 0], [0, 1], [10, 100]]).eval().tolist()
        [1.0, 2.0, 210.0]
    """
    return apply(TransposeTimes(), left, right, name=name)


__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK",
    "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK",
    "times",
    "times_transpose",
]
