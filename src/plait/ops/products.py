"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait.graph.dimensions import INFERRED
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.ir.errors import ShapeError, entry_point
from plait.ir.sizes import volume
from plait.ir.types import NONE
from plait.ir.value import Value
from plait.runtime.batches import Dims

TIMES_NO_INFERRED_INPUT_RANK = -1


def matrix_product(left: Value, right: Value) -> Value:
    """(m, k) or (k,) times (k, n), where either operand may have rows."""
    depth, width = right.shape
    left.build.require(left.shape[-1], depth, "a product cannot pair {} elements with {}")
    left = left.reshape((*left.shape[:-1], depth))
    if right.space == NONE:
        return left @ right
    if left.space == NONE and len(left.shape) == 2:
        return (right.transpose((1, 0)) @ left.transpose((1, 0))).transpose((1, 0))
    return (left.reshape((*left.shape, 1)) * right).sum([-2]).reshape((*left.shape[:-1], width))


@dataclass(frozen=True)
class Times(Operation):
    output_rank: int = 1
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK
    stored_reversed = True

    def shape(self, *operands: Operand) -> Dims:
        left, right = operands
        for side, operand in (("left", left), ("right", right)):
            if not operand.shape:
                number = getattr(operand.variable, "_number", None)
                scalar = "a scalar" if number is None else f"the scalar {number:g}"
                hint = f"To scale a tensor, write {'factor' if number is None else f'{number:g}'} * x."
                raise ShapeError(f"times is a matrix product, and its {side} operand is {scalar}", hint=hint)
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
            could_transpose = len(right.shape) == 2 and left.shape[-1] == right.shape[1]
            raise ShapeError(
                f"times cannot multiply shape {left.shape} by shape {right.shape}: the left must end in {theirs}",
                hint="To multiply by the transpose, use times_transpose." if could_transpose else "",
            )
        return kept + right.shape[count:]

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
        count = len(right.shape) - self.output_rank
        kept, outputs = left.shape[: len(left.shape) - count], right.shape[count:]
        leading = kept if right.space == NONE else (volume(kept),)
        matrix = right.reshape((volume(right.shape[:count]), volume(outputs)))
        return matrix_product(left.reshape((*leading, volume(left.shape[len(kept) :]))), matrix).reshape(kept + outputs)


@entry_point
def times(
    left: Any,
    right: Any,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """The matrix product, also written `left @ right`. `left` may be sparse.

    The last `output_rank` axes of `right` stay, and its others are summed against the last axes of `left`.
    If `right` has an inferred dimension, it takes in all but `infer_input_rank_to_map` axes of `left`.
    """
    return apply(Times(output_rank, infer_input_rank_to_map), left, right, name=name)
