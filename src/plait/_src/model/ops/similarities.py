"""The cosine of the angle between two samples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import AxisError, ShapeError, entry_point
from plait._src.engine.ir.rotations import Rotated
from plait._src.engine.ir.value import Value, common_space, concatenate
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.cntk_values import reciprocal_or_zero


def _expect_equal_sizes(title: str, *operands: Operand) -> None:
    x, y = (operand.shape for operand in operands)
    if min((*x, *y), default=0) >= 0 and math.prod(x) != math.prod(y):
        raise ShapeError(f"{title} cannot compare {math.prod(x)} elements with {math.prod(y)}")


def _near_one(vector: Value) -> Value:
    """In the same direction, with squares that neither overflow nor vanish."""
    return vector * tensor.stop_gradient(reciprocal_or_zero(tensor.absolute(vector).reduce("max")))


def _directions(context: Lowering, x: Value, y: Value) -> list[Value]:
    """Both as vectors of length one. Zeros stay zeros."""
    vectors = [each.reshape([x.type.size]) for each in (x, y)]
    if not context.node.is_cntk:
        vectors = list(map(_near_one, vectors))
    return [vector * reciprocal_or_zero(tensor.vector_norm(vector, keepdims=True)) for vector in vectors]


@dataclass(frozen=True)
class CosDistance(Operation):
    @property
    def title(self) -> str:
        return "cosine_distance"

    def shape(self, *operands: Operand) -> Dims:
        _expect_equal_sizes(self.title, *operands)
        return ()

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, y = _directions(context, *operands)
        return (x * y).sum().reshape(())


@dataclass(frozen=True)
class CosDistanceWithNegativeSamples(Operation):
    shift: int
    negatives: int

    def __post_init__(self) -> None:
        whole_number(self.negatives, "the number of negative samples", 0)

    @property
    def title(self) -> str:
        return "cosine_distance_with_negative_samples"

    def shape(self, *operands: Operand) -> Dims:
        _expect_equal_sizes(self.title, *operands)
        return (self.negatives + 1,)

    def axes(self, *operands: Axes) -> Axes:
        if not operands[1]:
            raise AxisError(f"{self.title} takes its negative samples from the batch, but its second operand has none")
        return super().axes(*operands)

    def attributes(self) -> dict[str, Any]:
        return {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, y = (each.broadcast_rows(common_space(operands)) for each in _directions(context, *operands))
        others = (y.gather_rows(Rotated(y.space, self.shift + n)) for n in range(self.negatives))
        return concatenate([(x * each).sum() for each in (y, *others)], 0)


@entry_point
def cosine_distance(x: TensorLike, y: TensorLike, name: str = "") -> Function:
    """The cosine of the angle between `x` and `y`: 1 for the same direction, and 0 if either is all zeros.

    Despite its name it is a similarity, so as a loss write `1 - cosine_distance(x, y)`. Each sample counts as one
    vector and gives a scalar. The two must have equally many elements.

    Example:
        >>> [round(P.cosine_distance([3, 4], y).eval().item(), 3) for y in ([6, 8], [1, 0], [-3, -4])]
        [1.0, 0.6, -1.0]
    """
    return apply(CosDistance(), x, y, name=name)


@entry_point
def cosine_distance_with_negative_samples(
    x: TensorLike, y: TensorLike, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """For each sample, a vector of cosines: of its `x` with its own `y`, and then with others of the minibatch.

    Args:
        x: The queries.
        y: What each should match, with as many elements. It must have a batch axis.
        shift: The others of sample `i` are `i + shift`, `i + shift + 1` and so on, wrapping around at the end.
        num_negative_samples: How many others each query is compared with.
        name: The name of the result.

    Example:
        >>> x, y = P.input_variable(2), P.input_variable(2)
        >>> cosines = P.cosine_distance_with_negative_samples(x, y, shift=1, num_negative_samples=1)
        >>> cosines.eval({x: [[1, 0], [0, 1]], y: [[2, 0], [0, -2]]}).round(3).tolist()
        [[1.0, 0.0], [-1.0, 0.0]]
    """
    counts = whole_number(shift, "the shift"), whole_number(num_negative_samples, "the number of negative samples")
    return apply(CosDistanceWithNegativeSamples(*counts), x, y, name=name)
