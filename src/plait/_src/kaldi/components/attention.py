"""Self-attention over a window of frames."""

from __future__ import annotations

import functools
import operator

import numpy as np

from plait._src.kaldi.components.base import (
    MOST_TAPS,
    Component,
    Kept,
    Seen,
    Setting,
    Tap,
    Term,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import DOUBLE, EMPTY, FLAG, INTEGER, MATRIX, REAL, VECTOR, Field, require
from plait._src.kaldi.components.rows import pieces
from plait._src.kaldi.components.summaries import attributes, settings
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_HEADS_SHOWN = 5


class RestrictedAttention(Component):
    key_dim: int
    value_dim: int
    num_left_inputs: int
    num_right_inputs: int
    num_left_inputs_required: int
    num_right_inputs_required: int
    key_scale: float
    num_heads, time_stride, output_context = 1, 1, True
    count, entropy_sums, weight_sums = 0.0, EMPTY, EMPTY.reshape(0, 0)
    tallies = "count entropy_sums weight_sums"
    fields = (
        Field("<NumHeads>", INTEGER, "num_heads"),
        Field("<KeyDim>", INTEGER, "key_dim"),
        Field("<ValueDim>", INTEGER, "value_dim"),
        Field("<NumLeftInputs>", INTEGER, "num_left_inputs"),
        Field("<NumRightInputs>", INTEGER, "num_right_inputs"),
        Field("<TimeStride>", INTEGER, "time_stride"),
        Field("<NumLeftInputsRequired>", INTEGER, "num_left_inputs_required"),
        Field("<NumRightInputsRequired>", INTEGER, "num_right_inputs_required"),
        Field("<OutputContext>", FLAG, "output_context"),
        Field("<KeyScale>", REAL, "key_scale"),
        Field("<StatsCount>", DOUBLE, "count"),
        Field("<EntropyStats>", VECTOR, "entropy_sums"),
        Field("<PosteriorStats>", MATRIX, "weight_sums"),
    )

    @property
    def context_dim(self) -> int:
        return self.num_left_inputs + 1 + self.num_right_inputs

    @property
    def input_dim(self) -> int:
        return self.num_heads * (2 * self.key_dim + self.value_dim + self.context_dim)

    @property
    def output_dim(self) -> int:
        return self.num_heads * (self.value_dim + self.context_dim * self.output_context)

    @property
    def taps(self) -> tuple[Tap, ...]:
        return tuple(
            Tap(n * self.time_stride, -self.num_left_inputs_required <= n <= self.num_right_inputs_required)
            for n in range(-self.num_left_inputs, self.num_right_inputs + 1)
        )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.key_dim, self.value_dim = size(line, "key-dim"), size(line, "value-dim")
        self.num_left_inputs, self.num_right_inputs = line.integer("num-left-inputs"), line.integer("num-right-inputs")
        take(self, line, "num_heads", "time_stride", "output_context")
        left, right = (line.integer(f"num-{side}-inputs-required", -1) for side in ("left", "right"))
        self.num_left_inputs_required = left if left >= 0 else self.num_left_inputs
        self.num_right_inputs_required = right if right >= 0 else self.num_right_inputs
        self.key_scale = scale if (scale := line.real("key-scale", -1.0)) >= 0 else self.key_dim**-0.5

    def check(self) -> None:
        sizes = self.num_heads, self.key_dim, self.value_dim, self.time_stride
        require(min(sizes) > 0, "num-heads, key-dim, value-dim and time-stride must be positive")
        require(
            0 <= self.num_left_inputs_required <= self.num_left_inputs,
            "the required left inputs must be from 0 to num-left-inputs",
        )
        require(
            0 <= self.num_right_inputs_required <= self.num_right_inputs,
            "the required right inputs must be from 0 to num-right-inputs",
        )
        require(1 < self.context_dim <= MOST_TAPS, f"the window must have from 2 to {MOST_TAPS} frames")
        shapes = self.entropy_sums.shape, self.weight_sums.shape
        require(
            shapes in (((0,), (0, 0)), ((self.num_heads,), (self.num_heads, self.context_dim))),
            "the statistics do not fit the heads",
        )

    def compute(self, setting: Setting, *inputs: Term) -> Term:
        sizes = self.key_dim, self.value_dim, self.key_dim, self.context_dim
        frames = [pieces(ops.reshape(x, (self.num_heads, sum(sizes))), *sizes) for x in inputs]
        *_, query, bias = frames[self.num_left_inputs]
        scores = ops.splice(*(ops.reduce_sum(query * key, axis=-1) for key, *_ in frames))
        weights = ops.softmax(scores * self.key_scale + bias, axis=-1)
        flat = recorded(
            setting, self, "weights", ops.reshape(weights, (self.num_heads * self.context_dim,)), Kept.VALUES
        )
        weights = ops.reshape(flat, (self.num_heads, self.context_dim))
        shares = pieces(weights, *[1] * self.context_dim)
        y = functools.reduce(operator.add, [share * frame[1] for share, frame in zip(shares, frames, strict=True)])
        return ops.reshape(ops.splice(y, weights) if self.output_context else y, (self.output_dim,))

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for rows in seen.values("weights"):
            weights = rows.reshape(len(rows), self.num_heads, self.context_dim)
            entropy = -(weights * np.log(np.maximum(weights, 1e-20))).sum((0, 2))
            is_first = not self.entropy_sums.size
            self.entropy_sums = entropy + (0 if is_first else self.entropy_sums)
            self.weight_sums = weights.sum(0) + (0 if is_first else self.weight_sums)
            self.count += len(rows)

    def details(self) -> list[str]:
        def averages(sums: Array) -> str:
            return ",".join(f"{x / self.count:g}" for x in sums.tolist())

        shown = [*super().details(), *attributes(self, "num_heads time_stride key_dim value_dim")]
        shown += attributes(self, "num_left_inputs num_right_inputs context_dim")
        shown += attributes(self, "num_left_inputs_required num_right_inputs_required output_context key_scale")
        if self.count:
            heads = [f"posterior-stats[{n}]={averages(row)}" for n, row in enumerate(self.weight_sums[:_HEADS_SHOWN])]
            shown += [*settings(entropy=averages(self.entropy_sums)), *heads, *settings(stats_count=self.count)]
        return shown
