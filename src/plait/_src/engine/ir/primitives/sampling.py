"""Host primitives that draw classes in proportion to their weights, and say how often each is drawn."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.location import Location
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.types import Array, Type

_LARGEST_LOGARITHM = 700
"""Its exponential still fits a float64."""


def probabilities(weights: Array, draws: int, with_replacement: bool, at: Location | None = None) -> Array:
    """The weights scaled to sum to one, if so many draws are possible from them."""
    usable = np.isfinite(weights) & (weights >= 0)
    if not usable.all():
        position = int(np.argmin(usable))
        raise DataError(f"class {position} cannot be sampled with the weight {weights[position]}", at=at)
    available = np.count_nonzero(weights)
    needed = 1 if with_replacement else draws
    if available < needed:
        kind = "" if with_replacement else " different"
        raise DataError(f"cannot sample {draws}{kind} classes: {available} have a weight above 0", at=at)
    return np.asarray(weights / weights.sum(dtype=np.float64), np.float64)


def expected_counts(chances: Array, draws: int, with_replacement: bool) -> Array:
    """How often each class occurs in a sample.

    Without replacement this is an estimate: the chance of occurring at all in as many independent draws as give
    `draws` different classes on average.
    """
    from scipy.optimize import brentq

    if with_replacement or draws == 1:
        return chances * draws
    if draws == np.count_nonzero(chances):
        return np.asarray(chances > 0, np.float64)
    with np.errstate(divide="ignore"):
        log_misses = np.log1p(-chances)

    def counts(log_tries: float) -> Array:
        return np.asarray(-np.expm1(np.exp(log_tries) * log_misses))

    def surplus(log_tries: float) -> float:
        return counts(log_tries).sum() - draws

    return counts(brentq(surplus, 0, _LARGEST_LOGARITHM))


@dataclass(frozen=True)
class _Sampling(Primitive):
    """The first operand is a vector of weights, without rows."""

    draws: int
    with_replacement: bool

    def _chances(self, site: Site, weights: Array) -> Array:
        return probabilities(weights[0], self.draws, self.with_replacement, site.location)

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class DrawClasses(_Sampling):
    """The ids of the classes drawn. They depend only on the weights and the second operand, a random key."""

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_shape((self.draws,))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        weights, key = operands
        chances = self._chances(site, weights)
        rng = np.random.default_rng(key.item() % 2**32)
        ids = rng.choice(len(chances), site.shape, replace=self.with_replacement, p=chances)
        return ids.astype(site.type.dtype)


@dataclass(frozen=True)
class ExpectedCounts(_Sampling):
    """How often `DrawClasses` draws each class, on average."""

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, site: Site, *operands: Array) -> Array:
        counts = expected_counts(self._chances(site, operands[0]), self.draws, self.with_replacement)
        return counts.astype(site.type.dtype)[None]
