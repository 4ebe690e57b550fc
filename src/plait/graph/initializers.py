"""Recipes for a parameter's first values. They are drawn once its shape is settled."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from plait.ir.types import Array
from plait.runtime.batches import Dims

UNSPECIFIED_RANK = 2147483647
_seeds = itertools.count(1)


def next_seed() -> int:
    """The seed for something random that was given none. They count up, so a script repeats exactly."""
    return next(_seeds)


def restart_seeds(first: int) -> None:
    global _seeds
    _seeds = itertools.count(first)


class Initializer:
    def draw(self, shape: Dims) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class RandomInitializer(Initializer):
    """Draws from "uniform" or "normal", with a spread of `scale`, times sqrt(gain / fan) if there is a `gain`."""

    distribution: str
    scale: float
    seed: int | None = None
    gain: float | None = None
    counts_outputs: bool = False
    output_rank: int = UNSPECIFIED_RANK
    filter_rank: int = UNSPECIFIED_RANK

    def _fans(self, shape: Dims) -> tuple[int, int]:
        """The outputs are the last `output_rank` axes, or with a negative rank the first. The window comes last."""
        filters = 0 if self.filter_rank == UNSPECIFIED_RANK else self.filter_rank
        outputs = 1 if self.output_rank == UNSPECIFIED_RANK else self.output_rank
        window, rest = math.prod(shape[len(shape) - filters :]), shape[: len(shape) - filters]
        fan_out = math.prod(rest[:-outputs] if outputs < 0 else rest[max(len(rest) - outputs, 0) :])
        return window * math.prod(rest) // max(fan_out, 1), window * fan_out

    def draw(self, shape: Dims) -> Array:
        rng = np.random.default_rng(next_seed() if self.seed is None else self.seed)
        fan_in, fan_out = self._fans(shape)
        spread = self.scale * (
            math.sqrt(self.gain / max(fan_in + fan_out * self.counts_outputs, 1)) if self.gain else 1
        )
        return spread * (rng.uniform(-1, 1, shape) if self.distribution == "uniform" else rng.standard_normal(shape))


def uniform(scale: float, seed: int | None = None) -> Initializer:
    """Uniform between -scale and scale."""
    return RandomInitializer("uniform", scale, seed)


def normal(
    scale: float, output_rank: int = UNSPECIFIED_RANK, filter_rank: int = UNSPECIFIED_RANK, seed: int | None = None
) -> Initializer:
    """Normal, with standard deviation `scale`."""
    return RandomInitializer("normal", scale, seed, None, False, output_rank, filter_rank)


def glorot_uniform(
    scale: float = 1, output_rank: int = UNSPECIFIED_RANK, filter_rank: int = UNSPECIFIED_RANK, seed: int | None = None
) -> Initializer:
    """Uniform within scale * sqrt(6 / (fan_in + fan_out))."""
    return RandomInitializer("uniform", scale, seed, 6, True, output_rank, filter_rank)
