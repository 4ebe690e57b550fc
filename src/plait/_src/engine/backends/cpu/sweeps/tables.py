"""The tables by which a sweep finds its rows. Where stretches run side by side, each counts as a sequence."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arguments import OwnTable
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.stretches import STRETCH, stretches_of
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class RankedLengths(OwnTable):
    """The length of each sequence, the longest first."""

    axis: Space


class Fact(enum.Enum):
    """About a stretch."""

    ROW = "its row among the stretches"
    LENGTH = "its number of steps"
    TIME = "its first step"
    RANK = "the rank of its sequence"


@dataclass(frozen=True)
class RankedStretches:
    """One fact about each stretch of an axis, the longest first."""

    axis: Space
    fact: Fact

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        stretches = geometry.layout(stretches_of(self.axis))
        time = stretches.time * STRETCH
        lengths = np.minimum(layout.lengths[stretches.owner] - time, STRETCH)
        if self.fact is Fact.ROW:
            return np.argsort(-lengths, kind="stable")
        facts = {Fact.LENGTH: lengths, Fact.TIME: time, Fact.RANK: np.argsort(layout.order)[stretches.owner]}
        longest_first = geometry.table(RankedStretches(self.axis, Fact.ROW))
        ranked: Array = facts[self.fact][longest_first]
        return ranked


@dataclass(frozen=True)
class StretchStepStarts:
    """Where each step would start, if the stretches were packed as sequences are."""

    axis: Space

    def build(self, geometry: Geometry) -> Array:
        lengths = geometry.table(RankedStretches(self.axis, Fact.LENGTH))
        counts = len(lengths) - np.bincount(lengths, minlength=STRETCH + 1).cumsum()
        return np.append(0, counts.cumsum())
