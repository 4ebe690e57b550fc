"""Learning to rank."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ShapeError, entry_point
from plait._src.engine.ir.primitives.ranking import RankingLoss, TopGain
from plait._src.engine.ir.value import Value, align
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, apply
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
def lambda_rank(output: Any, gain: Any, group: Any, name: str = "") -> Function:
    """The LambdaRank loss: 100 * samples * (1 - the mean NDCG of the groups), when each is ranked by `output`.

    A group is a run of samples with one value of `group`. Its NDCG is the sum of `gain / log(2 + rank)`, over the
    largest that any order gives. This value moves only in steps, so the gradient is LambdaRank's smooth stand-in.
    """
    return apply(LambdaRank(), output, gain, group, name=name)


@entry_point
def ndcg_at_1(output: Any, gain: Any, group: Any, name: str = "") -> Function:
    """100 * samples * the mean, over groups, of the top-scoring sample's gain divided by the group's largest.

    A group is a run of samples with one value of `group`.
    """
    return apply(NDCG(), output, gain, group, name=name)
