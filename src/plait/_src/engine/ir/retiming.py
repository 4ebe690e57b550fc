"""Axes that tick at a fixed rate against another, and the tables that lead between such axes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.axis_rules import AxisRule, steps_within
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.tables import Inverse, OverAxis, RowMap
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class Ticks(AxisRule):
    """The times `first`, `first + stride`, ... up to `beyond` past the parent's last multiple of `period`.

    A time outside the parent comes from its nearest frame. An empty sequence stays empty.
    """

    first: int
    stride: int
    period: int
    beyond: int
    repeats_frames = True

    def count(self, lengths: Array | int) -> Array:
        """The number of ticks for each of the parent's lengths."""
        last = (lengths - 1) // self.period * self.period + self.beyond
        counts: Array = np.maximum((last - self.first) // self.stride + 1, 0) * (lengths > 0)
        return counts

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        assert space.parent is not None
        lengths = geometry.layout(space.parent).lengths
        counts = self.count(lengths)
        times = self.first + self.stride * steps_within(counts)
        return counts, times.clip(0, lengths.repeat(counts) - 1)


@dataclass(frozen=True)
class Pace:
    """Step j stands for step `(multiplier * j + addend) / divisor` of another axis.

    Between two steps there is nothing, unless the earlier one `holds`.
    """

    multiplier: int
    addend: int
    divisor: int = 1
    holds: bool = True

    def reached(self, steps: Array) -> Array:
        """The other axis's steps at these ones, rounded down."""
        return (self.multiplier * steps + self.addend) // self.divisor

    def sources(self, steps: Array) -> Array:
        """Like `reached`, with -1 where there is nothing."""
        if self.holds:
            return self.reached(steps)
        is_between = (self.multiplier * steps + self.addend) % self.divisor != 0
        return np.where(is_between, -1, self.reached(steps))


@dataclass(frozen=True)
class Retimed(OverAxis, RowMap):
    """For each frame of `axis`, the frame of the same sequence on `other` that `pace` gives, if there is one."""

    other: Space
    pace: Pace

    @property
    def source(self) -> Space:
        return self.other

    def inverse(self) -> RowMap | None:
        pace = self.pace
        # At a slower pace, two frames have the same source.
        least_multiplier = pace.divisor if pace.holds else 1
        return Inverse(self) if pace.multiplier >= least_multiplier else None

    def build(self, geometry: Geometry) -> Array:
        ours = geometry.layout(self.axis)
        return geometry.layout(self.other).row(ours.owner, self.pace.sources(ours.time))

    def __str__(self) -> str:
        pace = self.pace
        return f"{self.other}[({pace.multiplier}t{pace.addend:+})/{pace.divisor}]"
