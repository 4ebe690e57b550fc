"""Affine maps that treat each block of a row by itself."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.components.affine import BIAS, WEIGHTS, check_weights, draw_bias, draw_weights, split_off_bias
from plait._src.kaldi.components.base import Seen, Setting, Term, Updatable, divide, size
from plait._src.kaldi.components.fields import INTEGER, Field, require
from plait._src.kaldi.components.rows import joined, pieces
from plait._src.kaldi.components.summaries import attributes, rms, spread
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_MOST_SEPARATE_PRODUCTS = 16


class _Blocked(Updatable):
    weights: Array
    bias: Array

    def parameters(self) -> list[Array]:
        return [self.weights, self.bias]

    def _details(self, count: str) -> list[str]:
        counted = [*super().details(), *attributes(self, count)]
        return [*counted, rms("linear-params", self.weights), spread("bias", self.bias)]


def _block_shape(line: ConfigLine, count: str) -> list[int]:
    return [divide(size(line, key), size(line, count), key, count) for key in ("output-dim", "input-dim")]


class BlockAffine(_Blocked):
    num_blocks: int
    fields = (*Updatable.fields, Field("<NumBlocks>", INTEGER, "num_blocks"), WEIGHTS, BIAS)

    @property
    def input_dim(self) -> int:
        return int(self.weights.shape[1]) * self.num_blocks

    @property
    def output_dim(self) -> int:
        return len(self.weights)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.num_blocks = size(line, "num-blocks")
        rows, columns = _block_shape(line, "num-blocks")
        self.weights = draw_weights(line, rng, rows * self.num_blocks, columns)
        self.bias = draw_bias(line, rng, len(self.weights))

    def check(self) -> None:
        check_weights(self.weights, self.bias)
        divide(self.output_dim, self.num_blocks, "output-dim", "num-blocks")

    def compute(self, setting: Setting, x: Term) -> Term:
        count, rows, columns = self.num_blocks, self.output_dim // self.num_blocks, self.weights.shape[1]
        weights = setting.parameter(self.weights)
        if count <= _MOST_SEPARATE_PRODUCTS:
            blocks = enumerate(pieces(x, *[columns] * count))
            y = joined(
                [ops.times_transpose(part, ops.slice(weights, 0, n * rows, (n + 1) * rows)) for n, part in blocks]
            )
        else:
            terms = ops.reshape(x, (count, 1, columns)) * ops.reshape(weights, (count, rows, columns))
            y = ops.reshape(ops.reduce_sum(terms, axis=2), (self.output_dim,))
        return y + setting.parameter(self.bias)

    def details(self) -> list[str]:
        return self._details("num_blocks")


class RepeatedAffine(_Blocked):
    num_repeats: int
    fields = (*Updatable.fields, Field("<NumRepeats>", INTEGER, "num_repeats"), WEIGHTS, BIAS)

    @property
    def input_dim(self) -> int:
        return int(self.weights.shape[1]) * self.num_repeats

    @property
    def output_dim(self) -> int:
        return len(self.weights) * self.num_repeats

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.num_repeats = size(line, "num-repeats")
        self.weights = draw_weights(line, rng, *_block_shape(line, "num-repeats"))
        self.bias = draw_bias(line, rng, len(self.weights), deviation=0.0)

    def check(self) -> None:
        check_weights(self.weights, self.bias)
        require(self.num_repeats > 0, "num-repeats must be positive")

    def compute(self, setting: Setting, x: Term) -> Term:
        blocks = ops.reshape(x, (self.num_repeats, self.weights.shape[1]))
        y = ops.times_transpose(blocks, setting.parameter(self.weights)) + setting.parameter(self.bias)
        return ops.reshape(y, (self.output_dim,))

    def as_blocks(self) -> BlockAffine:
        """The same map, in which each block can then learn by itself."""
        blocks = BlockAffine()
        blocks.learn_like(self)
        blocks.num_blocks = count = self.num_repeats
        blocks.weights, blocks.bias = np.tile(self.weights, (count, 1)), np.tile(self.bias, count)
        return blocks

    def details(self) -> list[str]:
        return self._details("num_repeats")


class NaturalGradientRepeatedAffine(RepeatedAffine):
    pauses_estimates = False

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        rank = max(1, min(40, self.weights.shape[1] // 2))
        return split_off_bias(seen.preconditioner("in", rank)(np.column_stack(gradients)))
