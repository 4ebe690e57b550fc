"""Measures of how well scores rank groups of samples. The operands are scores, gains and groups, one in each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.types import NONE, Array, Space, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


class _Ranking:
    """A group is a run of samples, in the user's order, that have one number. Among equal scores, the worse leads."""

    def __init__(self, site: Site, space: Space, operands: Sequence[Array]) -> None:
        self.layout = site.geometry.layout(space) if space.is_sequence else None
        if self.layout is not None:
            operands = [self.layout.end_to_end(x) for x in operands]
        self.scores, self.gains, numbers = (x.astype(np.float64) for x in operands)
        is_start = np.diff(numbers, prepend=np.nan) != 0
        self.group = np.cumsum(is_start) - 1
        self.starts = np.flatnonzero(is_start)
        self.ranks = self._ranks(self.gains, -self.scores)
        self.ideal_ranks = self._ranks(-self.gains)

    def _ranks(self, *keys: Array) -> Array:
        """Each sample's place within its group, if that is sorted by the last key, and ties by the one before."""
        order = np.lexsort((*keys, self.group))
        ranks: Array = np.argsort(order) - self.starts[self.group]
        return ranks

    def discounted_gain(self, ranks: Array, depth: int | None) -> Array:
        """For each group, over its first `depth` places or over all."""
        terms = self.gains / np.log(2 + ranks)
        if depth is not None:
            terms = np.where(ranks < depth, terms, 0)
        return np.bincount(self.group, weights=terms, minlength=len(self.starts))

    def normalisers(self, depth: int | None) -> Array:
        """For each group, 1 over the best discounted gain that it could have, or 0 if that is 0."""
        ideal = self.discounted_gain(self.ideal_ranks, depth)
        has_gain = ideal != 0
        return np.where(has_gain, 1 / np.where(has_gain, ideal, 1), 0)

    def mean_ndcg(self, depth: int | None) -> float:
        return float(self.discounted_gain(self.ranks, depth) @ self.normalisers(depth)) / max(len(self.starts), 1)

    def lambdas(self) -> Array:
        """Each pair pushes its scores towards the right order, in proportion to what swapping it would change."""
        discounts = 1 / np.log(2 + self.ranks)
        normalisers = np.abs(self.normalisers(depth=None))[self.group]
        samples = len(self.group)
        ends = np.append(self.starts[1:], samples)[self.group]
        lambdas = np.zeros(samples)
        i = np.arange(samples)
        # All the pairs (i, j) that lie equally far apart within a group are taken at once.
        for distance in range(1, samples):
            i = i[i + distance < ends[i]]
            if not i.size:
                break
            j = i + distance
            lead = self.gains[i] - self.gains[j]
            disorder = 1 / (1 + np.exp(np.sign(lead) * (self.scores[i] - self.scores[j])))
            push = lead * np.abs(discounts[i] - discounts[j]) * normalisers[i] * disorder
            lambdas[i] -= push
            lambdas[j] += push
        return lambdas[self.layout.position] if self.layout else lambdas


@dataclass(frozen=True)
class _OfRanking(Primitive):
    """A primitive whose operands are the scores, gains and groups of the samples in `space`."""

    space: Space
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        scalars = Type(operands[0].dtype, self.space, ())
        expect(operands == (scalars, scalars, scalars), self, *operands)
        return operands[0].with_space(NONE)

    def is_differentiable(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class TopGain(_OfRanking):
    """The mean NDCG at 1 as a percentage, times the number of samples."""

    def evaluate(self, site: Site, *operands: Array) -> Array:
        ndcg = _Ranking(site, self.space, operands).mean_ndcg(depth=1)
        return np.full(1, 100 * len(operands[0]) * ndcg, site.type.dtype)

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class RankingLoss(_OfRanking):
    """The mean shortfall of NDCG as a percentage, times the number of samples. `Lambdas` stands for its gradient."""

    def evaluate(self, site: Site, *operands: Array) -> Array:
        shortfall = 1 - _Ranking(site, self.space, operands).mean_ndcg(depth=None)
        return np.full(1, 100 * len(operands[0]) * shortfall, site.type.dtype)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return (tangents[0] * result.build.apply(Lambdas(self.space), *operands)).total()


@dataclass(frozen=True)
class Lambdas(_OfRanking):
    """LambdaRank's push on each score."""

    def result_type(self, *operands: Type) -> Type:
        return super().result_type(*operands).with_space(self.space)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return _Ranking(site, self.space, operands).lambdas().astype(site.type.dtype)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError("lambda_rank has no second derivative", at=result.node.location)
