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

    def __init__(self, at: Site, space: Space, operands: Sequence[Array]) -> None:
        self.layout = at.geometry.layout(space) if space.is_sequence else None
        self.scores, self.gains, numbers = (
            (self.layout.end_to_end(x) if self.layout else x).astype(np.float64) for x in operands
        )
        is_start = np.diff(numbers, prepend=np.nan) != 0
        self.group, self.starts = np.cumsum(is_start) - 1, np.flatnonzero(is_start)
        self.ranks, self.ideal_ranks = self._ranks(self.gains, -self.scores), self._ranks(-self.gains)

    def _ranks(self, *keys: Array) -> Array:
        ranks: Array = np.argsort(np.lexsort((*keys, self.group))) - self.starts[self.group]
        return ranks

    def discounted_gain(self, ranks: Array, depth: int | None) -> Array:
        """For each group."""
        terms = self.gains / np.log(2 + ranks)
        return np.bincount(self.group, terms if depth is None else np.where(ranks < depth, terms, 0), len(self.starts))

    def normalisers(self, depth: int | None) -> Array:
        ideal = self.discounted_gain(self.ideal_ranks, depth)
        return np.where(ideal != 0, 1 / np.where(ideal != 0, ideal, 1), 0)

    def mean_ndcg(self, depth: int | None) -> float:
        return float(self.discounted_gain(self.ranks, depth) @ self.normalisers(depth)) / max(len(self.starts), 1)

    def lambdas(self) -> Array:
        """Each pair pushes its scores towards the right order, in proportion to what swapping it would change."""
        discounts, normalisers = 1 / np.log(2 + self.ranks), np.abs(self.normalisers(None))[self.group]
        ends = np.append(self.starts[1:], len(self.group))[self.group]
        lambdas, i, distance = np.zeros(len(self.group)), np.arange(len(self.group)), 1
        while (i := i[i + distance < ends[i]]).size:
            j = i + distance
            lead = self.gains[i] - self.gains[j]
            disorder = 1 / (1 + np.exp(np.sign(lead) * (self.scores[i] - self.scores[j])))
            push = lead * np.abs(discounts[i] - discounts[j]) * normalisers[i] * disorder
            lambdas[i] -= push
            lambdas[j] += push
            distance += 1
        return lambdas[self.layout.position] if self.layout else lambdas


@dataclass(frozen=True)
class _OfRanking(Primitive):
    space: Space
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        expect(operands == (Type(operands[0].dtype, self.space, ()),) * 3, self, *operands)
        return operands[0].with_space(NONE)

    def is_differentiable(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class TopGain(_OfRanking):
    """The mean NDCG at 1 as a percentage, times the number of samples."""

    def evaluate(self, at: Site, *operands: Array) -> Array:
        return np.full(1, 100 * len(operands[0]) * _Ranking(at, self.space, operands).mean_ndcg(1), at.type.dtype)

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class RankingLoss(_OfRanking):
    """The mean shortfall of NDCG as a percentage, times the number of samples. `Lambdas` stands for its gradient."""

    def evaluate(self, at: Site, *operands: Array) -> Array:
        shortfall = 1 - _Ranking(at, self.space, operands).mean_ndcg(None)
        return np.full(1, 100 * len(operands[0]) * shortfall, at.type.dtype)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return (tangents[0] * result.build.apply(Lambdas(self.space), *operands)).total()


@dataclass(frozen=True)
class Lambdas(_OfRanking):
    def result_type(self, *operands: Type) -> Type:
        return super().result_type(*operands).with_space(self.space)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return _Ranking(at, self.space, operands).lambdas().astype(at.type.dtype)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        raise UnsupportedError("lambda_rank has no second derivative", at=result.node.location)
