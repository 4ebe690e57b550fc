"""Activation functions, with the statistics by which they find and repair saturated units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from plait._src.kaldi.components import altered
from plait._src.kaldi.components.base import (
    Kept,
    SameDim,
    Seen,
    Setting,
    Term,
    blend,
    divide,
    pooled,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import DOUBLE, EMPTY, INTEGER, REAL, VECTOR, Field, old_field, require
from plait._src.kaldi.components.per_element import DIM
from plait._src.kaldi.components.summaries import attributes, settings, summary
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_UNSET = -1000.0
_REPAIR_SETTINGS = ("self_repair_lower_threshold", "self_repair_upper_threshold", "self_repair_scale")
_STATISTICS = (
    Field("<ValueAvg>", VECTOR, "value_avg"),
    Field("<DerivAvg>", VECTOR, "deriv_avg"),
    old_field("<ValueSum>", VECTOR, "value_sum"),
    old_field("<DerivSum>", VECTOR, "deriv_sum"),
    Field("<Count>", DOUBLE, "count"),
    Field("<OderivRms>", VECTOR, "oderiv_rms"),
    Field("<OderivCount>", DOUBLE, "oderiv_count"),
    Field("<NumDimsSelfRepaired>", DOUBLE, "dims_repaired"),
    Field("<NumDimsProcessed>", DOUBLE, "dims_processed"),
)
DROPPED_STATISTICS = tuple(Field(field.tag, field.kind) for field in _STATISTICS)
"""What old files hold for components that were once nonlinearities."""
BLOCK_DIM = Field("<BlockDim>", INTEGER, "block_dim", when=lambda component: component.block_dim != component.dim)


class _Nonlinearity(SameDim):
    function: ClassVar[Callable[[Term], Term]]
    tallies = "count oderiv_count dims_repaired dims_processed"
    averages = "value_avg deriv_avg"
    block_dim = 0
    value_avg = deriv_avg = value_sum = deriv_sum = oderiv_rms = EMPTY
    count = oderiv_count = dims_repaired = dims_processed = 0.0
    self_repair_lower_threshold = self_repair_upper_threshold = _UNSET
    self_repair_scale = 0.0
    fields = (
        DIM,
        BLOCK_DIM,
        *_STATISTICS,
        Field("<SelfRepairLowerThreshold>", REAL, "self_repair_lower_threshold", sparing=True),
        Field("<SelfRepairUpperThreshold>", REAL, "self_repair_upper_threshold", sparing=True),
        Field("<SelfRepairScale>", REAL, "self_repair_scale", sparing=True),
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        self.block_dim = size(line, "block-dim", self.dim)
        take(self, line, *_REPAIR_SETTINGS)

    def check(self) -> None:
        self.block_dim = self.block_dim or self.dim
        divide(self.dim, self.block_dim, "dim", "block-dim")
        if self.value_sum.size and self.count:
            self.value_avg, self.deriv_avg = self.value_sum / self.count, self.deriv_sum / self.count
            self.value_sum = self.deriv_sum = EMPTY
        sizes = {len(self.value_avg), len(self.deriv_avg), len(self.oderiv_rms)}
        require(sizes <= {0, self.dim}, f"the statistics do not have dim={self.dim}")

    def compute(self, setting: Setting, x: Term) -> Term:
        return recorded(setting, self, "output", type(self).function(x), Kept.SUM, Kept.SUM_OF_SQUARED_DERIVATIVES)

    def zero_statistics(self) -> None:
        self.value_avg, self.deriv_avg, self.oderiv_rms = map(
            np.zeros_like, (self.value_avg, self.deriv_avg, self.oderiv_rms)
        )
        super().zero_statistics()

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        # Kaldi samples the minibatches at these rates, and counts are compared between its models.
        for node in range(len(seen.sums("output"))):
            if not self.count or rng.random() < 0.5:
                self._add_values(seen, node)
        for squares in seen.sums("output", Kept.SUM_OF_SQUARED_DERIVATIVES):
            if not self.oderiv_count or rng.random() < 0.75:
                self.oderiv_rms = np.sqrt(blend(self.oderiv_rms**2, self.oderiv_count, squares))
                self.oderiv_count += squares.rows

    def _add_values(self, seen: Seen, node: int) -> None:
        outputs = seen.sums("output")[node]
        self.value_avg = blend(self.value_avg, self.count, outputs)
        self.count += outputs.rows

    def absorb_statistics(self, other: Any) -> None:
        squares = pooled(self.oderiv_rms**2, self.oderiv_count, other.oderiv_rms**2, other.oderiv_count)
        self.oderiv_rms = np.sqrt(np.maximum(squares, 0))
        super().absorb_statistics(other)

    def details(self) -> list[str]:
        changed = [name for name in _REPAIR_SETTINGS if getattr(self, name) != getattr(_Nonlinearity, name)]
        shown = attributes(self, " ".join(["dim", *["block_dim"] * (self.block_dim != self.dim), *changed]))
        if self.count > 0 and self.value_avg.size:
            repaired = self.dims_repaired / self.dims_processed if self.dims_processed else 0
            shown += settings(
                count=f"{self.count:.3g}", self_repaired_proportion=repaired, value_avg=summary(self.value_avg)
            )
            shown += settings(deriv_avg=summary(self.deriv_avg)) if self.deriv_avg.size else []
        if self.oderiv_count > 0 and self.oderiv_rms.size:
            shown += settings(oderiv_rms=summary(self.oderiv_rms), oderiv_count=self.oderiv_count)
        return shown


class _Repairable(_Nonlinearity):
    """A function of each element. Self-repair moves the inputs of units whose average slope is too small."""

    rule: ClassVar[altered.Rule]
    least_slope: ClassVar[float]

    @staticmethod
    def slope(y: Any) -> Any:
        raise NotImplementedError

    def _faults(self) -> Array:
        lower = self.self_repair_lower_threshold
        return self.deriv_avg < (self.least_slope if lower == _UNSET else lower)

    def _strengths(self) -> Array:
        has_statistics = self.count and self.deriv_avg.size
        return self._faults() * self.self_repair_scale if has_statistics else np.zeros(self.dim)

    def compute(self, setting: Setting, x: Term) -> Term:
        if self.self_repair_scale and altered.repairs(setting):
            x = altered.alter(x, type(self).rule, altered.occasionally(setting, self.dim, self._strengths))
        y = super().compute(setting, x)
        recorded(setting, self, "slope", self.slope(y), Kept.SUM)
        return y

    def _add_values(self, seen: Seen, node: int) -> None:
        self.dims_processed += self.dim
        self.dims_repaired += float(np.count_nonzero(self._strengths()))
        self.deriv_avg = blend(self.deriv_avg, self.count, seen.sums("slope")[node])
        super()._add_values(seen, node)


class Sigmoid(_Repairable):
    function, rule, least_slope = ops.sigmoid, altered.centre_sigmoid, 0.05

    @staticmethod
    def slope(y: Any) -> Any:
        return y * (1 - y)


class Tanh(_Repairable):
    function, rule, least_slope = ops.tanh, altered.centre_tanh, 0.2

    @staticmethod
    def slope(y: Any) -> Any:
        return 1 - y * y


class RectifiedLinear(_Repairable):
    function, rule, least_slope = ops.relu, altered.push, 0.05

    @staticmethod
    def slope(y: Any) -> Any:
        return ops.greater(y, 0)

    def _faults(self) -> Array:
        """1 for units that are hardly ever on, and -1 for those that are hardly ever off."""
        lower, upper = self.self_repair_lower_threshold, self.self_repair_upper_threshold
        active = self.deriv_avg.reshape(-1, self.block_dim).mean(0)
        seldom = active <= (self.least_slope if lower == _UNSET else lower)
        always = active > (1 - self.least_slope if upper == _UNSET else upper)
        return np.tile(seldom.astype(np.float32) - always, self.dim // self.block_dim)


class Softmax(_Nonlinearity):
    function = ops.softmax


class LogSoftmax(_Nonlinearity):
    function = ops.log_softmax

    def _add_values(self, seen: Seen, node: int) -> None:
        pass
