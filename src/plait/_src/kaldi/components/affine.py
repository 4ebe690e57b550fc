"""Components that multiply by a matrix."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

import numpy as np

from plait._src.kaldi.components.base import (
    MOST_TAPS,
    Component,
    Kept,
    Seen,
    Setting,
    Tap,
    Term,
    Updatable,
    divide,
    from_file,
    normal,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import (
    EMPTY,
    FLAG,
    INTEGER,
    INTEGERS,
    MATRIX,
    REAL,
    VECTOR,
    Field,
    old_field,
    require,
)
from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.components.rows import joined
from plait._src.kaldi.components.summaries import attributes, norms, rms, settings, spread
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array, Reader
from plait._src.model import ops

WEIGHTS, BIAS = Field("<LinearParams>", MATRIX, "weights"), Field("<BiasParams>", VECTOR, "bias")
USE_NATURAL_GRADIENT = Field("<UseNaturalGradient>", FLAG, "use_natural_gradient")
RANKS = Field("<RankInOut>", INTEGER, "rank_in rank_out")
ALPHA = Field("<Alpha>", REAL, "alpha")
ALPHAS = (old_field("<Alpha>", REAL, "alpha"), Field("<AlphaInOut>", REAL, "alpha_in alpha_out"))
UPDATE_PERIOD = Field("<UpdatePeriod>", INTEGER, "update_period")
SAMPLES_HISTORY = Field("<NumSamplesHistory>", REAL, "num_samples_history")
_CONSTRAINT = Field("<OrthonormalConstraint>", REAL, "orthonormal_constraint", sparing=True)


def draw_weights(line: ConfigLine, rng: np.random.Generator, rows: int, columns: int) -> Array:
    return normal(rng, (rows, columns), line.real("param-stddev", columns**-0.5))


def draw_bias(line: ConfigLine, rng: np.random.Generator, dim: int, deviation: float = 1.0) -> Array:
    return normal(rng, (dim,), line.real("bias-stddev", deviation), line.real("bias-mean", 0.0))


def split_off_bias(matrix: Array) -> list[Array]:
    require(matrix.shape[1] > 1, "the matrix needs a column for each input and one more for the bias")
    return [matrix[:, :-1].copy(), matrix[:, -1].copy()]


def check_weights(weights: Array, bias: Array | None) -> None:
    require(weights.size, "the matrix of weights is empty")
    if bias is not None:
        require(len(bias) == len(weights), f"{len(weights)} rows of weights have {len(bias)} biases")


def _initial(line: ConfigLine, rng: np.random.Generator, has_bias: bool) -> list[Array]:
    if "matrix" not in line:
        weights = draw_weights(line, rng, size(line, "output-dim"), size(line, "input-dim"))
        return [weights, draw_bias(line, rng, len(weights)) if has_bias else EMPTY]
    matrix = from_file(line, "matrix", Reader.matrix)
    weights, bias = split_off_bias(matrix) if has_bias else (matrix, EMPTY)
    for key, found in zip(("output-dim", "input-dim"), weights.shape, strict=True):
        require(line.integer(key, found) == found, f"the matrix has {key}={found}, which is not what the line says")
    return [weights, bias]


class TwoSided(Updatable):
    """A matrix whose natural gradient has one factor for its inputs and one for its outputs."""

    weights: Array
    rank_in, rank_out, update_period = 20, 80, 4
    alpha_in, alpha_out, num_samples_history = 4.0, 4.0, 2000.0

    @property
    def alpha(self) -> float:
        return self.alpha_in

    @alpha.setter
    def alpha(self, value: float) -> None:
        self.alpha_in = self.alpha_out = value

    def choose_ranks(self, line: ConfigLine, columns: int, most_in: int = 20) -> None:
        rank_in, rank_out = line.integer("rank-in", -1), line.integer("rank-out", -1)
        self.rank_in = rank_in if rank_in >= 0 else min(most_in, (columns + 1) // 2)
        self.rank_out = rank_out if rank_out >= 0 else min(80, (len(self.weights) + 1) // 2)

    def check(self) -> None:
        check_natural_gradient(min(self.rank_in, self.rank_out), self.update_period, self.num_samples_history)
        require(self.alpha_in >= 0 and self.alpha_out >= 0, "alpha must not be negative")

    def natural(self, gradient: Array, seen: Seen, inputs: Joined, derivatives: Joined) -> Array:
        """The natural form of a gradient that equals `derivatives.T @ inputs`."""
        period, history = self.update_period, self.num_samples_history
        before = seen.preconditioner("in", self.rank_in, period, alpha=self.alpha_in, samples=history)
        after = seen.preconditioner("out", self.rank_out, period, alpha=self.alpha_out, samples=history)
        right, left = before.observe(inputs), after.observe(derivatives)
        return left.of(right.of(gradient).T).T * (left.scale * right.scale)


def check_natural_gradient(rank: int, period: int = 1, history: float = 1) -> None:
    require(rank > 0 and period > 0 and history > 0, "the natural gradient's rank, period and history must be positive")


class Dense(TwoSided):
    """`weights @ x + bias`, where an empty bias is none."""

    bias = EMPTY
    orthonormal_constraint = 0.0
    use_natural_gradient = True

    @property
    def input_dim(self) -> int:
        return int(self.weights.shape[1]) // len(self.taps)

    @property
    def output_dim(self) -> int:
        return len(self.weights)

    @property
    def _is_natural(self) -> bool:
        return self.use_natural_gradient

    def parameters(self) -> list[Array]:
        return [self.weights, self.bias] if self.bias.size else [self.weights]

    def check(self) -> None:
        super().check()
        check_weights(self.weights, self.bias if self.bias.size else None)

    def compute(self, setting: Setting, *inputs: Term) -> Term:
        x = joined(list(inputs))
        if self._is_natural:
            x = recorded(setting, self, "input", x, Kept.VALUES)
        y = ops.times_transpose(x, setting.parameter(self.weights))
        if self.bias.size:
            y = y + setting.parameter(self.bias)
        return recorded(setting, self, "output", y, Kept.DERIVATIVES) if self._is_natural else y

    def _minibatches(self, matrices: list[Joined]) -> list[Joined]:
        """The rows of all nodes that share the component count as one minibatch."""
        return [Joined.of(np.concatenate([x.dense() for x in matrices]))] if len(matrices) > 1 else matrices

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        if not self._is_natural:
            return gradients
        whole = np.column_stack(gradients)
        total, inputs = np.zeros_like(whole), self._minibatches(seen.joined("input", Kept.VALUES))
        for x, derivatives in zip(inputs, self._minibatches(seen.joined("output", Kept.DERIVATIVES)), strict=True):
            extended = replace(x, has_ones=bool(self.bias.size))
            gradient = whole if len(inputs) == 1 else extended.weighted_by(derivatives.dense())
            total += self.natural(gradient, seen, extended, derivatives)
        return split_off_bias(total) if self.bias.size else [total]

    def _constraint(self) -> list[str]:
        return attributes(self, "orthonormal_constraint") if self.orthonormal_constraint else []


class Affine(Dense):
    use_natural_gradient = False
    fields: ClassVar[tuple[Field, ...]] = (*Updatable.fields, WEIGHTS, BIAS, _CONSTRAINT)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.weights, self.bias = _initial(line, rng, has_bias=True)
        take(self, line, "orthonormal_constraint")

    def check(self) -> None:
        super().check()
        check_weights(self.weights, self.bias)

    def details(self) -> list[str]:
        matrix = norms("linear-params", self.weights)
        return [*super().details(), *self._constraint(), *matrix, spread("bias", self.bias)]


class NaturalGradientAffine(Affine):
    use_natural_gradient = True
    fields = (
        *Updatable.fields,
        WEIGHTS,
        BIAS,
        Field("<RankIn>", INTEGER, "rank_in"),
        Field("<RankOut>", INTEGER, "rank_out"),
        _CONSTRAINT,
        UPDATE_PERIOD,
        SAMPLES_HISTORY,
        ALPHA,
        *(
            Field(tag, REAL)
            for tag in ("<MaxChangePerSample>", "<UpdateCount>", "<ActiveScalingCount>", "<MaxChangeScaleStats>")
        ),
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.choose_ranks(line, self.input_dim)
        take(self, line, "update_period", "num_samples_history", "alpha")

    def details(self) -> list[str]:
        return [*super().details(), *attributes(self, "rank_in rank_out num_samples_history update_period alpha")]


class Linear(Dense):
    fields = (
        *Updatable.fields,
        Field("<Params>", MATRIX, "weights"),
        _CONSTRAINT,
        USE_NATURAL_GRADIENT,
        RANKS,
        ALPHA,
        SAMPLES_HISTORY,
        UPDATE_PERIOD,
    )

    @property
    def _is_natural(self) -> bool:
        """Kaldi stores this type's use-natural-gradient, and trains with the natural gradient whatever it says."""
        return True

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.weights, _ = _initial(line, rng, has_bias=False)
        self.choose_ranks(line, self.input_dim)
        take(self, line, "orthonormal_constraint", "use_natural_gradient")
        take(self, line, "update_period", "num_samples_history", "alpha")

    def details(self) -> list[str]:
        natural = attributes(self, "use_natural_gradient rank_in rank_out num_samples_history update_period alpha")
        return [*super().details(), *norms("params", self.weights), *self._constraint(), *natural]


class Tdnn(Dense):
    time_offsets: list[int]
    fields = (
        *Updatable.fields,
        Field("<TimeOffsets>", INTEGERS, "time_offsets"),
        WEIGHTS,
        BIAS,
        Field("<OrthonormalConstraint>", REAL, "orthonormal_constraint"),
        USE_NATURAL_GRADIENT,
        SAMPLES_HISTORY,
        *ALPHAS,
        RANKS,
    )

    @property
    def taps(self) -> tuple[Tap, ...]:
        return tuple(Tap(offset, True) for offset in self.time_offsets)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.time_offsets = line.integers("time-offsets")
        self._check_offsets()
        columns = size(line, "input-dim") * len(self.time_offsets)
        self.weights = draw_weights(line, rng, size(line, "output-dim"), columns)
        bias = draw_bias(line, rng, len(self.weights))
        self.bias = bias if line.flag("use-bias", True) else EMPTY
        self.choose_ranks(line, columns)
        take(self, line, "orthonormal_constraint", "use_natural_gradient")
        take(self, line, "num_samples_history", "alpha_in", "alpha_out")

    def _check_offsets(self) -> None:
        count = len(self.time_offsets)
        require(0 < count <= MOST_TAPS, f"there must be from 1 to {MOST_TAPS} time offsets")
        require(len(set(self.time_offsets)) == count, "a time offset is repeated")

    def check(self) -> None:
        super().check()
        self._check_offsets()
        divide(self.weights.shape[1], len(self.time_offsets), "the number of columns", "the number of time offsets")

    def _minibatches(self, matrices: list[Joined]) -> list[Joined]:
        return matrices[::-1]

    def details(self) -> list[str]:
        natural = "rank_in rank_out num_samples_history update_period alpha_in alpha_out"
        return [
            *super().details(),
            *self._constraint(),
            *settings(time_offsets=",".join(map(str, self.time_offsets))),
            *norms("linear-params", self.weights),
            spread("bias", self.bias) if self.bias.size else "has-bias=false",
            *attributes(self, natural if self.use_natural_gradient else "use_natural_gradient"),
        ]


class FixedAffine(Component):
    weights: Array
    bias: Array
    fields = (WEIGHTS, BIAS)

    @property
    def input_dim(self) -> int:
        return int(self.weights.shape[1])

    @property
    def output_dim(self) -> int:
        return len(self.weights)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        if "matrix" in line:
            self.weights, self.bias = _initial(line, rng, has_bias=True)
        else:
            shape = size(line, "output-dim"), size(line, "input-dim") + 1
            self.weights, self.bias = split_off_bias(normal(rng, shape, 1.0))

    def check(self) -> None:
        check_weights(self.weights, self.bias)

    def compute(self, setting: Setting, x: Term) -> Term:
        return ops.times_transpose(x, setting.stored(lambda: self.weights)) + setting.stored(lambda: self.bias)

    def details(self) -> list[str]:
        return [*super().details(), rms("linear-params", self.weights), spread("bias", self.bias)]
