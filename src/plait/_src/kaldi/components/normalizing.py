"""Components that bring a row, or a minibatch, to a standard size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._src.kaldi.components.base import (
    Kept,
    SameDim,
    Seen,
    Setting,
    Term,
    divide,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import DOUBLE, FLAG, INTEGER, REAL, VECTOR, Field, old_field, require
from plait._src.kaldi.components.nonlinearities import BLOCK_DIM, DROPPED_STATISTICS
from plait._src.kaldi.components.per_element import DIM
from plait._src.kaldi.components.rows import as_row, at_least, in_blocks
from plait._src.kaldi.components.summaries import attributes, settings, summary
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_SMALLEST_SQUARE = 2.0**-66
_TARGET_RMS = Field("<TargetRms>", REAL, "target_rms")


class _Normalizing(SameDim):
    block_dim, target_rms = 0, 1.0

    def check(self) -> None:
        self.block_dim = self.block_dim or self.dim
        divide(self.dim, self.block_dim, "dim", "block-dim")
        require(1e-15 <= self.target_rms <= 1e15, "target-rms must be from 1e-15 to 1e15")


class Normalize(_Normalizing):
    add_log_stddev = False
    fields = (
        old_field("<Dim>", INTEGER, "dim"),
        Field("<InputDim>", INTEGER, "dim"),
        BLOCK_DIM,
        _TARGET_RMS,
        Field("<AddLogStddev>", FLAG, "add_log_stddev"),
        *DROPPED_STATISTICS,
    )

    @property
    def output_dim(self) -> int:
        return self.dim + self.add_log_stddev * self.dim // self.block_dim

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "input-dim" if "input-dim" in line else "dim")
        self.block_dim = size(line, "block-dim", self.dim)
        take(self, line, "target_rms", "add_log_stddev")

    def compute(self, setting: Setting, x: Term) -> Term:
        blocks = in_blocks(x, self.dim, self.block_dim)
        share = 1 / self.block_dim / self.target_rms / self.target_rms
        excess = ops.sqrt(at_least(ops.reduce_sum(blocks * blocks, axis=-1) * share, _SMALLEST_SQUARE))
        y = blocks / excess
        if self.add_log_stddev:
            y = ops.splice(y, ops.log(excess) + math.log(self.target_rms), axis=-1)
        return as_row(y, self.output_dim, self.block_dim + self.add_log_stddev)

    def details(self) -> list[str]:
        block = " block_dim" if self.block_dim != self.dim else ""
        return [*super().details(), *attributes(self, "target_rms add_log_stddev" + block)]


class BatchNorm(_Normalizing):
    mean: Array
    variance: Array
    epsilon, test_mode, count = 0.001, False, 0.0
    tallies = "count"
    fields = (
        DIM,
        Field("<BlockDim>", INTEGER, "block_dim"),
        Field("<Epsilon>", REAL, "epsilon"),
        _TARGET_RMS,
        Field("<TestMode>", FLAG, "test_mode"),
        Field("<Count>", DOUBLE, "count"),
        Field("<StatsMean>", VECTOR, "mean"),
        Field("<StatsVar>", VECTOR, "variance"),
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        self.block_dim = size(line, "block-dim", self.dim)
        take(self, line, "epsilon", "target_rms", "test_mode")
        self.mean, self.variance = np.zeros((2, self.block_dim), np.float32)

    def check(self) -> None:
        super().check()
        require(self.epsilon > 0, "epsilon must be positive")
        require(len(self.mean) == len(self.variance) == self.block_dim, "the statistics do not fit block-dim")

    def scale(self) -> Array:
        """The factor for each element of a block in test mode. Without statistics, the variance is taken to be 1."""
        variance = np.maximum(self.variance, 0) if self.count else np.ones_like(self.variance)
        scale: Array = (self.target_rms / np.sqrt(variance.astype(np.float64) + self.epsilon)).astype(np.float32)
        return scale

    def offset(self) -> Array:
        return -self.mean * self.scale() if self.count else np.zeros_like(self.mean)

    def compute(self, setting: Setting, x: Term) -> Term:
        sizes = self.dim, self.block_dim
        if self.test_mode or not setting.training:
            return as_row(in_blocks(x, *sizes) * setting.stored(self.scale) + setting.stored(self.offset), *sizes)

        def average(key: str, blocks: Term) -> Term:
            within = blocks if self.dim == self.block_dim else ops.reduce_mean(blocks, axis=0, keepdims=False)
            return setting.mean_over_rows(recorded(setting, self, key, within, Kept.SUM))

        blocks = in_blocks(x, *sizes)
        centred = blocks - average("mean", blocks)
        variance = average("variance", centred * centred)
        return as_row(centred * (self.target_rms / ops.sqrt(variance + self.epsilon)), *sizes)

    def zero_statistics(self) -> None:
        if not self.test_mode:
            self.count, self.mean, self.variance = 0.0, np.zeros_like(self.mean), np.zeros_like(self.mean)

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for (mean, rows), (variance, _) in zip(seen.sums("mean"), seen.sums("variance"), strict=True):
            self._add(rows * (self.dim // self.block_dim), mean / rows, variance / rows)

    def absorb_statistics(self, other: Any) -> None:
        self._add(other.count, other.mean.astype(np.float64), other.variance)

    def _add(self, count: float, mean: Array, variance: Array) -> None:
        self.count += count
        new, step = count / (self.count or 1), mean - self.mean
        variance = (1 - new) * self.variance + new * variance + new * (1 - new) * step**2
        self.mean, self.variance = (self.mean + new * step).astype(np.float32), variance.astype(np.float32)

    def details(self) -> list[str]:
        shown = attributes(self, "dim block_dim epsilon target_rms count test_mode")
        if self.count > 0:
            shown += settings(data_mean=summary(self.mean), data_stddev=summary(np.sqrt(np.maximum(self.variance, 0))))
        return shown
