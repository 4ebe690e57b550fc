"""Components that scale or shift each element, and those that give a learned vector."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from plait._src.kaldi.components.affine import (
    ALPHA,
    SAMPLES_HISTORY,
    UPDATE_PERIOD,
    USE_NATURAL_GRADIENT,
    check_natural_gradient,
)
from plait._src.kaldi.components.base import (
    Component,
    Kept,
    SameDim,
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
from plait._src.kaldi.components.fields import FLAG, INTEGER, REAL, VECTOR, Field, require
from plait._src.kaldi.components.natural_gradient import Preconditioner
from plait._src.kaldi.components.rows import as_row, in_blocks
from plait._src.kaldi.components.summaries import attributes, settings, spread
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array, Reader
from plait._src.model import ops

RANK = Field("<Rank>", INTEGER, "rank")
DIM = Field("<Dim>", INTEGER, "dim")
_SMALLEST_SCALE = 1e-4


def _given(line: ConfigLine, key: str) -> Array:
    vector = from_file(line, key, Reader.vector)
    require(line.integer("dim", len(vector)) == len(vector), f"the vector has dim={len(vector)}")
    return vector


def _drawn(line: ConfigLine, rng: np.random.Generator, dim: int, mean: float) -> Array:
    return normal(rng, (dim,), line.real("param-stddev", 0.0), line.real("param-mean", mean))


def _range(name: str, values: Array) -> list[str]:
    return [f"{name}-min={values.min():g}", f"{name}-max={values.max():g}"]


def natural_sum(precondition: Preconditioner, terms: list[Array], dim: int) -> Array:
    """The natural gradient of a vector, from each row's share of its gradient."""
    total: Array = precondition(np.concatenate(terms).reshape(-1, dim)).sum(0)
    return total


def scale_terms(seen: Seen) -> list[Array]:
    return [x * slope for x, slope in zip(seen.values("input"), seen.derivatives("output"), strict=True)]


class PerElementScale(Updatable):
    scales: Array
    fields: ClassVar[tuple[Field, ...]] = (*Updatable.fields, Field("<Params>", VECTOR, "scales"))
    _file_key = "vector"

    @property
    def input_dim(self) -> int:
        return len(self.scales)

    def parameters(self) -> list[Array]:
        return [self.scales]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        is_given = self._file_key in line
        self.scales = _given(line, self._file_key) if is_given else _drawn(line, rng, size(line, "dim"), 1.0)

    def compute(self, setting: Setting, x: Term) -> Term:
        return x * setting.parameter(self.scales)

    def details(self) -> list[str]:
        return [*super().details(), *_range("scales", self.scales), spread("scales", self.scales)]


class NaturalGradientPerElementScale(PerElementScale):
    rank, update_period, num_samples_history, alpha = 8, 10, 2000.0, 4.0
    fields = (
        *PerElementScale.fields,
        Field("<IsGradient>", FLAG, "is_gradient"),
        RANK,
        UPDATE_PERIOD,
        SAMPLES_HISTORY,
        ALPHA,
        Field("<MaxChangePerMinibatch>", REAL),
    )
    _file_key = "scales"

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        take(self, line, "rank", "update_period", "num_samples_history", "alpha")

    def check(self) -> None:
        check_natural_gradient(self.rank, self.update_period, self.num_samples_history)

    def compute(self, setting: Setting, x: Term) -> Term:
        y = super().compute(setting, recorded(setting, self, "input", x, Kept.VALUES))
        return recorded(setting, self, "output", y, Kept.DERIVATIVES)

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        history = self.num_samples_history
        precondition = seen.preconditioner("scales", self.rank, self.update_period, alpha=self.alpha, samples=history)
        return [natural_sum(precondition, scale_terms(seen), self.input_dim)]

    def details(self) -> list[str]:
        return [*super().details(), *attributes(self, "rank update_period num_samples_history alpha")]


class PerElementOffset(Updatable, SameDim):
    offsets: Array
    dim, use_natural_gradient = 0, True
    pauses_estimates = False
    fields = (*Updatable.fields, Field("<Offsets>", VECTOR, "offsets"), DIM, USE_NATURAL_GRADIENT)

    def parameters(self) -> list[Array]:
        return [self.offsets]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        if "vector" in line:
            self.offsets = from_file(line, "vector", Reader.vector)
            self.dim = size(line, "dim", len(self.offsets))
        else:
            self.dim = size(line, "dim")
            self.offsets = _drawn(line, rng, size(line, "block-dim", self.dim), 0.0)
        take(self, line, "use_natural_gradient")

    def check(self) -> None:
        self.dim = self.dim or len(self.offsets)
        divide(self.dim, len(self.offsets), "dim", "block-dim")

    def compute(self, setting: Setting, x: Term) -> Term:
        sizes = self.dim, len(self.offsets)
        y = in_blocks(x, *sizes) + setting.parameter(self.offsets)
        return recorded(setting, self, "output", as_row(y, *sizes), Kept.DERIVATIVES)

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        if not self.use_natural_gradient:
            return gradients
        return [natural_sum(seen.preconditioner("offsets", 20), seen.derivatives("output"), len(self.offsets))]

    def details(self) -> list[str]:
        own = settings(block_dim=len(self.offsets), use_natural_gradient=self.use_natural_gradient)
        return [*super().details(), *_range("offsets", self.offsets), *own, spread("offsets", self.offsets)]


class ScaleAndOffset(Updatable, SameDim):
    scales: Array
    offsets: Array
    use_natural_gradient, rank = True, 20
    pauses_estimates = False
    fields = (
        *Updatable.fields,
        DIM,
        Field("<Scales>", VECTOR, "scales"),
        Field("<Offsets>", VECTOR, "offsets"),
        USE_NATURAL_GRADIENT,
        RANK,
    )

    def parameters(self) -> list[Array]:
        return [self.scales, self.offsets]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.dim = size(line, "dim")
        self.scales = np.ones(size(line, "block-dim", self.dim), np.float32)
        self.offsets = np.zeros_like(self.scales)
        take(self, line, "use_natural_gradient", "rank")

    def check(self) -> None:
        divide(self.dim, len(self.scales), "dim", "block-dim")
        require(len(self.scales) == len(self.offsets), "there must be as many offsets as scales")
        check_natural_gradient(self.rank)

    def compute(self, setting: Setting, x: Term) -> Term:
        scales, sizes = setting.parameter(self.scales), (self.dim, len(self.scales))
        # A scale that is too small still learns, as if it had been used.
        raised = ops.element_select(ops.less(scales, 0), -_SMALLEST_SCALE, _SMALLEST_SCALE)
        raised = raised + (scales - ops.stop_gradient(scales))
        used = ops.element_select(ops.less(ops.abs(scales), _SMALLEST_SCALE), raised, scales)
        y = in_blocks(recorded(setting, self, "input", x, Kept.VALUES), *sizes) * used + setting.parameter(self.offsets)
        return recorded(setting, self, "output", as_row(y, *sizes), Kept.DERIVATIVES)

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        if not self.use_natural_gradient:
            return gradients
        terms = {"scales": scale_terms(seen), "offsets": seen.derivatives("output")}
        return [
            natural_sum(seen.preconditioner(key, self.rank, 1), rows, len(self.scales)) for key, rows in terms.items()
        ]

    def details(self) -> list[str]:
        block = settings(block_size=len(self.scales)) if len(self.scales) != self.dim else []
        own = [*settings(rank=self.rank), *block, spread("scales", self.scales), spread("offsets", self.offsets)]
        return [*super().details(), *own]


class FixedScale(Component):
    scales: Array
    fields = (Field("<Scales>", VECTOR, "scales"),)

    @property
    def input_dim(self) -> int:
        return len(self.scales)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        if "scales" in line:
            self.scales = _given(line, "scales")
        else:
            self.scales = normal(rng, (size(line, "dim"),), float("scale" not in line), line.real("scale", 0.0))

    def compute(self, setting: Setting, x: Term) -> Term:
        return x * setting.stored(lambda: self.scales)

    def details(self) -> list[str]:
        return [*super().details(), spread("scales", self.scales)]


class FixedBias(Component):
    bias: Array
    fields = (Field("<Bias>", VECTOR, "bias"),)

    @property
    def input_dim(self) -> int:
        return len(self.bias)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.bias = _given(line, "bias") if "bias" in line else normal(rng, (size(line, "dim"),), 1.0)

    def compute(self, setting: Setting, x: Term) -> Term:
        return x + setting.stored(lambda: self.bias)

    def details(self) -> list[str]:
        return [*super().details(), spread("bias", self.bias)]


class _Learned(Updatable):
    output: Array
    learns, use_natural_gradient = True, True
    pauses_estimates = False
    own_fields = (Field("<Output>", VECTOR, "output"), Field("<IsUpdatable>", FLAG, "learns"), USE_NATURAL_GRADIENT)

    @property
    def output_dim(self) -> int:
        return len(self.output)

    @property
    def is_updatable(self) -> bool:
        return self.learns

    def parameters(self) -> list[Array]:
        return [self.output] if self.learns else []

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        deviation, mean = line.real("output-stddev", 0.0), line.real("output-mean", 0.0)
        self.output = normal(rng, (size(line, "output-dim"),), deviation, mean)
        self.learns = line.flag("is-updatable", True)
        take(self, line, "use_natural_gradient")

    def compute(self, setting: Setting, *ignored: Term) -> Term:
        if not self.learns:
            return setting.spread(setting.stored(lambda: self.output))
        return recorded(setting, self, "output", setting.spread(setting.parameter(self.output)), Kept.DERIVATIVES)

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        if not self.use_natural_gradient:
            return gradients
        return [natural_sum(seen.preconditioner("output", 40, 1), seen.derivatives("output"), self.output_dim)]

    def _details(self, dims: str) -> list[str]:
        flags = settings(is_updatable=self.learns, use_natural_gradient=self.use_natural_gradient)
        return [*super().details(), self.type_name, *attributes(self, dims), *flags, spread("output", self.output)]


class ConstantFunction(_Learned, SameDim):
    fields = (*Updatable.fields, Field("<InputDim>", INTEGER, "dim"), *_Learned.own_fields)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.dim = size(line, "input-dim")

    def details(self) -> list[str]:
        return self._details("input_dim output_dim")


class Constant(_Learned):
    fields = (*Updatable.fields, *_Learned.own_fields)

    @property
    def input_dim(self) -> int:
        return self.output_dim

    @property
    def taps(self) -> tuple[Tap, ...]:
        return ()

    def details(self) -> list[str]:
        return self._details("output_dim")
