"""Learning to rank."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.base.errors import ShapeError, entry_point
from plait._src.engine.ir.primitives.ranking import RankingLoss, TopGain
from plait._src.engine.ir.value import Value, align
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.recurrent.rules import MinibatchScalar


class _OfRanking(MinibatchScalar):
    def shape(self, *operands: Operand) -> Dims:
        for x, role in zip(operands, ("score", "gain", "group"), strict=True):
            if any(size >= 0 and size != 1 for size in x.shape):
                raise ShapeError(f"{self.title} needs one {role} for each sample, not shape {x.shape}")
        return ()

    def axes(self, *operands: Axes) -> Axes:
        Operation.axes(self, *operands)
        return super().axes(*operands)


@dataclass(frozen=True)
class LambdaRank(_OfRanking):
    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[0].needs_gradient

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scalars = align(*(x.reshape(()) for x in operands))
        return context.build.apply(RankingLoss(scalars[0].space), *scalars)


@dataclass(frozen=True)
class NDCG(_OfRanking):
    @property
    def title(self) -> str:
        return "ndcg_at_1"

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scalars = align(*(x.reshape(()) for x in operands))
        return context.build.apply(TopGain(scalars[0].space), *scalars)


@entry_point
def lambda_rank(output: TensorLike, gain: TensorLike, group: TensorLike, name: str = "") -> Function:
    """The LambdaRank loss of the minibatch: 100 * samples * (1 - the mean NDCG of the groups).

    A group's NDCG is the sum of `gain / log(2 + rank)`, with ranks counted from 0, over the largest that any order
    gives. This value moves only in steps, so the gradient is LambdaRank's smooth stand-in.

    Args:
        output: A score for each sample. The highest ranks first.
        gain: How relevant each sample is.
        group: A number for each sample, such as that of its query. A group is a run of samples with one number.
        name: The name of the result.

    Example:
        >>> score, gain, query = (P.input_variable(()) for _ in range(3))
        >>> loss = P.lambda_rank(score, gain, query)
        >>> [round(loss.eval({score: each, gain: [1, 0], query: [7, 7]}).item()) for each in ([2, 1], [1, 2])]
        [0, 74]
    """
    return apply(LambdaRank(), output, gain, group, name=name)


@entry_point
def ndcg_at_1(output: TensorLike, gain: TensorLike, group: TensorLike, name: str = "") -> Function:
    """100 * samples * the mean, over groups, of the top-scoring sample's gain divided by the group's largest.

    It is one number for the whole minibatch, which a `Trainer` turns into a percentage. It has no gradient.

    Args:
        output: A score for each sample. The highest ranks first.
        gain: How relevant each sample is.
        group: A number for each sample, such as that of its query. A group is a run of samples with one number.
        name: The name of the result.

    Example:
        >>> score, gain, query = (P.input_variable(()) for _ in range(3))
        >>> P.ndcg_at_1(score, gain, query).eval({score: [2, 1], gain: [1, 4], query: [7, 7]}).item()
        50.0
    """
    return apply(NDCG(), output, gain, group, name=name)
