"""Components that exist for what they do to derivatives."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.value import Value
from plait._src.kaldi.components.altered import REPAIR_CHANCE, alter, limit_norm, norm, occasionally, repairs
from plait._src.kaldi.components.base import (
    Kept,
    MadeRows,
    SameDim,
    Seen,
    Setting,
    Term,
    recorded,
    size,
    take,
)
from plait._src.kaldi.components.fields import DOUBLE, FLAG, INTEGER, REAL, Field, require
from plait._src.kaldi.components.nonlinearities import DROPPED_STATISTICS
from plait._src.kaldi.components.per_element import DIM
from plait._src.kaldi.components.summaries import attributes, settings
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array

_TINY = 1e-30
_LARGEST_COUNT = 2**31 - 1


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


class NoOp(SameDim):
    backprop_scale = 1.0
    fields = (DIM, Field("<BackpropScale>", REAL, "backprop_scale"), *DROPPED_STATISTICS)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        take(self, line, "backprop_scale")

    def compute(self, setting: Setting, x: Term) -> Term:
        if self.backprop_scale == 1 or not setting.alters_derivatives:
            return x
        return alter(x, lambda derivative, *_: derivative * self.backprop_scale)

    def details(self) -> list[str]:
        return attributes(self, "dim" if self.backprop_scale == 1 else "dim backprop_scale")


class ClipGradient(SameDim):
    clipping_threshold, norm_based_clipping = 15.0, False
    self_repair_clipped_proportion_threshold, self_repair_target, self_repair_scale = 1.0, 0.0, 0.0
    clipped = count = repaired = passes = 0
    tallies, counts_going_back = "clipped count repaired passes", True
    fields = (
        DIM,
        Field("<ClippingThreshold>", REAL, "clipping_threshold"),
        Field("<NormBasedClipping>", FLAG, "norm_based_clipping"),
        Field("<SelfRepairClippedProportionThreshold>", REAL, "self_repair_clipped_proportion_threshold"),
        Field("<SelfRepairTarget>", REAL, "self_repair_target"),
        Field("<SelfRepairScale>", REAL, "self_repair_scale"),
        Field("<NumElementsClipped>", INTEGER, "clipped"),
        Field("<NumElementsProcessed>", INTEGER, "count"),
        Field("<NumSelfRepaired>", INTEGER, "repaired"),
        Field("<NumBackpropped>", INTEGER, "passes"),
    )
    _REPAIR_SETTINGS = "self_repair_clipped_proportion_threshold self_repair_target self_repair_scale"

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        self.self_repair_clipped_proportion_threshold, self.self_repair_scale = 0.01, 1.0
        take(self, line, "clipping_threshold", "norm_based_clipping", *self._REPAIR_SETTINGS.split())
        require(self.clipping_threshold >= 0, "clipping-threshold must not be negative")

    def compute(self, setting: Setting, x: Term) -> Term:
        if not setting.alters_derivatives or self.clipping_threshold < 0:
            return x
        if self.self_repair_scale and self.norm_based_clipping and repairs(setting):
            x = alter(x, self._shrink_input, occasionally(setting, 1, self._strength))
        return recorded(setting, self, "output", alter(x, self._clip), Kept.DERIVATIVES)

    def _clip(self, derivative: Value, *_: Value) -> Value:
        if self.norm_based_clipping and self.clipping_threshold:
            return limit_norm(derivative, self.clipping_threshold)
        return derivative.map("max", -self.clipping_threshold).map("min", self.clipping_threshold)

    def _strength(self) -> Array:
        share = _share(self.clipped, self.count)
        return np.array([self.self_repair_scale * share * (share > self.self_repair_clipped_proportion_threshold)])

    def _shrink_input(self, derivative: Value, x: Value, strength: Value) -> Value:
        """Turn the derivative towards a smaller input, and keep its norm.

        Kaldi averages the norms over the sequences of a step. Here each row uses its own.
        """
        excess = x - x.map("max", -self.self_repair_target).map("min", self.self_repair_target)
        length = norm(derivative)
        turned = derivative - excess / norm(excess).map("max", _TINY) * (strength * length)
        return strength.select(turned * (length / norm(turned).map("max", _TINY)), derivative)

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for slopes in seen.derivatives("output"):
            self.passes += 1
            self.repaired += bool(self._strength()[0] and rng.random() < REPAIR_CHANCE)
            if self.norm_based_clipping and self.count + len(slopes) <= _LARGEST_COUNT:
                self.clipped += int((np.linalg.norm(slopes, axis=1) > self.clipping_threshold).sum())
                self.count += len(slopes)

    def details(self) -> list[str]:
        return [
            *attributes(self, "dim norm_based_clipping clipping_threshold"),
            *settings(clipped_proportion=_share(self.clipped, self.count)),
            *attributes(self, self._REPAIR_SETTINGS if self.self_repair_scale else ""),
        ]


class BackpropTruncation(SameDim):
    scale, clipping_threshold, zeroing_threshold = 1.0, 30.0, 15.0
    zeroing_interval, recurrence_interval = 20, 1
    clipped = zeroed = count = boundaries = 0.0
    tallies = "clipped zeroed count boundaries"
    fields = (
        DIM,
        Field("<Scale>", REAL, "scale"),
        Field("<ClippingThreshold>", REAL, "clipping_threshold"),
        Field("<ZeroingThreshold>", REAL, "zeroing_threshold"),
        Field("<ZeroingInterval>", INTEGER, "zeroing_interval"),
        Field("<RecurrenceInterval>", INTEGER, "recurrence_interval"),
        Field("<NumElementsClipped>", DOUBLE, "clipped"),
        Field("<NumElementsZeroed>", DOUBLE, "zeroed"),
        Field("<NumElementsProcessed>", DOUBLE, "count"),
        Field("<NumZeroingBoundaries>", DOUBLE, "boundaries"),
    )

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "dim")
        take(self, line, "scale", "clipping_threshold", "zeroing_threshold", "zeroing_interval", "recurrence_interval")

    def check(self) -> None:
        require(min(self.zeroing_interval, self.recurrence_interval) > 0, "the intervals must be positive")

    def compute(self, setting: Setting, x: Term) -> Term:
        if setting.alters_derivatives:
            boundary = recorded(setting, self, "boundary", setting.per_row(1, self._boundaries), Kept.VALUES)
            x = recorded(setting, self, "output", alter(x, self._truncate, boundary), Kept.DERIVATIVES)
        return x if self.scale == 1 else x * self.scale

    def _boundaries(self, indexes: Array, rng: np.random.Generator) -> MadeRows:
        time, interval = indexes[:, 1].astype(np.int64) - indexes[:, 0], self.zeroing_interval
        crosses: Array = time // interval != (time - self.recurrence_interval) // interval
        return MadeRows(np.array([[0], [1]]), crosses)

    def _truncate(self, derivative: Value, x: Value, boundary: Value) -> Value:
        clipped = limit_norm(derivative, self.clipping_threshold) if self.clipping_threshold > 0 else derivative
        if self.zeroing_threshold <= 0:
            return clipped
        return (boundary * norm(derivative).map("greater", self.zeroing_threshold)).select(0, clipped)

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        for slopes, boundary in zip(seen.derivatives("output"), seen.values("boundary"), strict=False):
            lengths = np.linalg.norm(slopes, axis=1)
            self.clipped += float((lengths > self.clipping_threshold).sum()) * (self.clipping_threshold > 0)
            self.zeroed += float(boundary[lengths > self.zeroing_threshold].sum()) * (self.zeroing_threshold > 0)
            self.count += len(slopes)
            self.boundaries += float(boundary.sum())

    def details(self) -> list[str]:
        return [
            *attributes(self, "dim scale"),
            f"count={self.count:.3g}",
            *attributes(self, "recurrence_interval clipping_threshold"),
            *settings(clipped_proportion=_share(self.clipped, self.count)),
            *attributes(self, "zeroing_threshold zeroing_interval"),
            *settings(zeroed_proportion=_share(self.zeroed, self.boundaries)),
            *settings(count_zeroing_boundaries=int(np.nan_to_num(self.boundaries))),
        ]
