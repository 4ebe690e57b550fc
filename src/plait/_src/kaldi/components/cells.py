"""The gates of LSTM and GRU cells. The recurrence itself is in the network's descriptors."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.components.affine import ALPHA, RANKS, UPDATE_PERIOD, TwoSided, check_natural_gradient
from plait._src.kaldi.components.altered import alter, centre_sigmoid, centre_tanh, occasionally, repairs
from plait._src.kaldi.components.base import (
    Kept,
    Seen,
    Setting,
    Sum,
    Term,
    Updatable,
    blend,
    normal,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import DOUBLE, FLAG, INTEGER, MATRIX, REAL, VECTOR, Field, require
from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.components.nonlinearities import Sigmoid, Tanh
from plait._src.kaldi.components.per_element import RANK, natural_sum, scale_terms
from plait._src.kaldi.components.rows import pieces
from plait._src.kaldi.components.summaries import attributes, rms, settings, summary
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_GATES = ("i_t_sigmoid", "f_t_sigmoid", "c_t_tanh", "o_t_sigmoid", "m_t_tanh")
_SQUASHERS = (Sigmoid, Sigmoid, Tanh, Sigmoid, Tanh)
_COUNT = Field("<Count>", DOUBLE, "count")


class LstmNonlinearity(Updatable):
    """`repair_settings` has a threshold for each of the five squashing functions, and then a scale for each."""

    peepholes: Array
    value_avg: Array
    deriv_avg: Array
    repair_settings: Array
    repaired_share: Array
    use_dropout, count = False, 0.0
    tallies, counts_going_back = "count", True
    averages = "value_avg deriv_avg repaired_share"
    fields = (
        *Updatable.fields,
        Field("<Params>", MATRIX, "peepholes"),
        Field("<ValueAvg>", MATRIX, "value_avg"),
        Field("<DerivAvg>", MATRIX, "deriv_avg"),
        Field("<SelfRepairConfig>", VECTOR, "repair_settings"),
        Field("<SelfRepairProb>", VECTOR, "repaired_share"),
        Field("<UseDropout>", FLAG, "use_dropout", sparing=True),
        _COUNT,
    )

    @property
    def cell_dim(self) -> int:
        return int(self.peepholes.shape[1])

    @property
    def input_dim(self) -> int:
        return 5 * self.cell_dim + 3 * self.use_dropout

    @property
    def output_dim(self) -> int:
        return 2 * self.cell_dim

    def parameters(self) -> list[Array]:
        return [self.peepholes]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.peepholes = normal(rng, (3, size(line, "cell-dim")), line.real("param-stddev", 1.0))
        thresholds = [
            line.real(f"{kind.__name__.lower()}-self-repair-threshold", kind.least_slope) for kind in _SQUASHERS
        ]
        self.repair_settings = (
            np.array(thresholds + [line.real("self-repair-scale", 1e-5)] * 5).clip(-1, 1).astype(np.float32)
        )
        take(self, line, "use_dropout")
        self.zero_statistics()

    def check(self) -> None:
        require(len(self.peepholes) == 3, "the peephole weights must have three rows")
        require(
            self.value_avg.shape == self.deriv_avg.shape == (5, self.cell_dim), "the statistics do not fit cell-dim"
        )
        require(
            (len(self.repair_settings), len(self.repaired_share)) == (10, 5),
            "self-repair needs settings for five gates",
        )

    def _strengths(self, gate: int) -> Array:
        strengths: Array = (self.deriv_avg[gate] < self.repair_settings[gate]) * self.repair_settings[5 + gate]
        return strengths * (self.count > 0)

    def compute(self, setting: Setting, x: Term) -> Term:
        def squash(gate: int, value: Term) -> Term:
            kind = _SQUASHERS[gate]
            if self.repair_settings[5 + gate] and repairs(setting):
                strength = occasionally(setting, self.cell_dim, lambda: self._strengths(gate), chance=1)
                value = alter(value, centre_tanh if kind is Tanh else centre_sigmoid, strength)
            return recorded(setting, self, _GATES[gate], kind.function(value), Kept.VALUES)

        i, f, g, o, previous, *masks = pieces(x, *[self.cell_dim] * 5, *[1] * 3 * self.use_dropout)
        peepholes = ops.reshape(setting.parameter(self.peepholes), (3 * self.cell_dim,))
        w_i, w_f, w_o = pieces(peepholes, *[self.cell_dim] * 3)
        i, f = squash(0, i + w_i * previous), squash(1, f + w_f * previous)
        if masks:
            i, f = i * masks[0], f * masks[1]
        cell = f * previous + i * squash(2, g)
        o = squash(3, o + w_o * cell)
        return ops.splice(cell, (o * masks[2] if masks else o) * squash(4, cell))

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        return [seen.preconditioner("peepholes", 20, 2, samples=1000)(gradients[0])]

    def zero_statistics(self) -> None:
        self.value_avg, self.deriv_avg = np.zeros((2, 5, self.cell_dim), np.float32)
        self.repaired_share, self.count = np.zeros(5, np.float32), 0.0

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for gates in zip(*map(seen.values, _GATES), strict=True):
            repaired = np.array([np.count_nonzero(self._strengths(n)) for n in range(5)]) / self.cell_dim
            slopes = [kind.slope(y) for kind, y in zip(_SQUASHERS, gates, strict=True)]
            self.value_avg = blend(self.value_avg, self.count, Sum.of(np.stack(gates, 1)))
            self.deriv_avg = blend(self.deriv_avg, self.count, Sum.of(np.stack(slopes, 1)))
            self.repaired_share = blend(self.repaired_share, self.count, Sum(repaired * len(gates[0]), len(gates[0])))
            self.count += len(gates[0])

    def details(self) -> list[str]:
        shown = [*super().details(), *attributes(self, "cell_dim use_dropout")]
        shown += [rms(name, row) for name, row in zip(("w_ic", "w_fc", "w_oc"), self.peepholes, strict=True)]
        shown += [f"count={self.count:.3g}"] * (self.count > 0)
        for n, name in enumerate(_GATES):
            gate = settings(
                self_repair_lower_threshold=self.repair_settings[n], self_repair_scale=self.repair_settings[5 + n]
            )
            if self.count:
                averages = {"value_avg": summary(self.value_avg[n]), "deriv_avg": summary(self.deriv_avg[n])}
                gate += settings(self_repaired_proportion=self.repaired_share[n], **averages)
            shown.append(f"{name}={{ {', '.join(gate)} }}")
        return shown


class _Gru(Updatable):
    """What the two kinds share: the candidate's tanh with its self-repair, and the update of the state."""

    cell_dim: int
    weights: Array
    value_avg: Array
    deriv_avg: Array
    repaired = count = 0.0
    tallies, counts_going_back = "repaired count", True
    averages = "value_avg deriv_avg"
    self_repair_threshold, self_repair_scale = 0.2, 1e-5
    statistics_fields = (
        Field("<ValueAvg>", VECTOR, "value_avg"),
        Field("<DerivAvg>", VECTOR, "deriv_avg"),
        Field("<SelfRepairTotal>", DOUBLE, "repaired"),
        _COUNT,
        Field("<SelfRepairThreshold>", REAL, "self_repair_threshold"),
        Field("<SelfRepairScale>", REAL, "self_repair_scale"),
    )

    @property
    def output_dim(self) -> int:
        return 2 * self.cell_dim

    def parameters(self) -> list[Array]:
        return [self.weights]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.cell_dim = size(line, "cell-dim")
        take(self, line, "self_repair_threshold", "self_repair_scale", "alpha", "update_period")
        self.zero_statistics()

    def check(self) -> None:
        super().check()
        sizes = {len(self.weights), len(self.value_avg), len(self.deriv_avg)}
        require(sizes == {self.cell_dim}, "the weights or the statistics do not fit cell-dim")

    def _strengths(self) -> Array:
        return (self.deriv_avg < self.self_repair_threshold) * self.self_repair_scale * (self.count > 0)

    def _update(self, setting: Setting, keep: Term, candidate: Term, previous: Term) -> Term:
        candidate = recorded(setting, self, "output", candidate, Kept.DERIVATIVES)
        if self.self_repair_scale and repairs(setting):
            candidate = alter(candidate, centre_tanh, occasionally(setting, self.cell_dim, self._strengths))
        h = recorded(setting, self, "tanh", ops.tanh(candidate), Kept.VALUES)
        return ops.splice(h, h + keep * (previous - h))

    def zero_statistics(self) -> None:
        self.value_avg, self.deriv_avg = np.zeros((2, self.cell_dim), np.float32)
        self.repaired = self.count = 0.0

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for h in seen.values("tanh"):
            if len(h) and rng.random() < 0.5:
                self.value_avg = blend(self.value_avg, self.count, Sum.of(h))
                self.deriv_avg = blend(self.deriv_avg, self.count, Sum.of(Tanh.slope(h)))
                self.count += len(h)
                self.repaired += float(np.count_nonzero(self._strengths()))

    def _details(self, dims: str, natural: str) -> list[str]:
        shown = [*super().details(), *attributes(self, dims), rms("w_h", self.weights)]
        shown += attributes(self, "self_repair_threshold self_repair_scale")
        if self.count > 0:
            shown += settings(
                count=f"{self.count:.3g}", self_repaired_proportion=self.repaired / self.count / self.cell_dim
            )
            shown += settings(value_avg=summary(self.value_avg), deriv_avg=summary(self.deriv_avg))
        return shown + attributes(self, natural)


class GruNonlinearity(_Gru, TwoSided):
    recurrent_dim: int
    fields = (
        *Updatable.fields,
        Field("<CellDim>", INTEGER, "cell_dim"),
        Field("<RecurrentDim>", INTEGER, "recurrent_dim"),
        Field("<w_h>", MATRIX, "weights"),
        *_Gru.statistics_fields,
        ALPHA,
        RANKS,
        UPDATE_PERIOD,
    )

    @property
    def _input_sizes(self) -> list[int]:
        cell, recurrent = self.cell_dim, self.recurrent_dim
        return [cell, recurrent, cell, cell, *[recurrent] * (recurrent != cell)]

    @property
    def input_dim(self) -> int:
        return sum(self._input_sizes)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.recurrent_dim = self.cell_dim if line.integer("recurrent-dim", -1) < 0 else size(line, "recurrent-dim")
        self.weights = normal(rng, (self.cell_dim, self.recurrent_dim), line.real("param-stddev", self.cell_dim**-0.5))
        take(self, line, "rank_in", "rank_out")

    def check(self) -> None:
        super().check()
        require(0 < self.recurrent_dim <= self.cell_dim, "recurrent-dim must be from 1 to cell-dim")
        require(self.weights.shape[1] == self.recurrent_dim, "the weights do not fit recurrent-dim")

    def compute(self, setting: Setting, x: Term) -> Term:
        keep, reset, fresh, *states = pieces(x, *self._input_sizes)
        remembered = recorded(setting, self, "input", reset * states[-1], Kept.VALUES)
        candidate = fresh + ops.times_transpose(remembered, setting.parameter(self.weights))
        return self._update(setting, keep, candidate, states[0])

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        inputs, derivatives = np.concatenate(seen.values("input")), np.concatenate(seen.derivatives("output"))
        return [self.natural(gradients[0], seen, Joined.of(inputs), Joined.of(derivatives))]

    def details(self) -> list[str]:
        return self._details("cell_dim recurrent_dim", "alpha rank_in rank_out update_period")


class OutputGruNonlinearity(_Gru):
    alpha, rank, update_period = 4.0, 8, 10
    fields = (
        *Updatable.fields,
        Field("<CellDim>", INTEGER, "cell_dim"),
        Field("<w_h>", VECTOR, "weights"),
        *_Gru.statistics_fields,
        ALPHA,
        RANK,
        UPDATE_PERIOD,
    )

    @property
    def input_dim(self) -> int:
        return 3 * self.cell_dim

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        self.weights = normal(rng, (self.cell_dim,), line.real("param-stddev", 1.0), line.real("param-mean", 0.0))
        take(self, line, "rank")

    def check(self) -> None:
        super().check()
        check_natural_gradient(self.rank, self.update_period)

    def compute(self, setting: Setting, x: Term) -> Term:
        keep, fresh, previous = pieces(x, *[self.cell_dim] * 3)
        previous = recorded(setting, self, "input", previous, Kept.VALUES)
        return self._update(setting, keep, fresh + previous * setting.parameter(self.weights), previous)

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        precondition = seen.preconditioner("weights", self.rank, self.update_period, alpha=self.alpha)
        return [natural_sum(precondition, scale_terms(seen), self.cell_dim)]

    def details(self) -> list[str]:
        return self._details("cell_dim", "alpha rank update_period")
