"""Axes whose frames a condition chooses, as in `sequence.gather`.

The condition is one more output of the stream. Only once it has been read are those frames known to exist.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from plait._src.engine.ir.axis_rules import Repeated, check_counts, whole_frames
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.selections import Patterned
from plait._src.engine.ir.tables import Origin, RowMap
from plait._src.engine.ir.types import Array, Space

FOREVER = 1 << 60


def is_chosen(axis: Space) -> bool:
    return isinstance(axis.rule, Repeated | Patterned)


def chosen_along(axis: Space | None) -> list[Space]:
    """The chosen axes among an axis and its ancestors."""
    return [] if axis is None else [*chosen_along(axis.parent), *[axis] * is_chosen(axis)]


@dataclass(frozen=True)
class LastCopy(RowMap):
    """For each frame of the parent, the last frame of `axis` that came from it."""

    axis: Space

    @property
    def source(self) -> Space:
        return self.axis

    @property
    def target(self) -> Space:
        return Origin(self.axis).source

    def build(self, geometry: Geometry) -> Array:
        raise NotImplementedError("a stream replaces this table before it runs")


@dataclass(frozen=True)
class Choice:
    """What a condition has said so far. As a pace, it leads from the chosen frames to their parent's.

    `starts[n]` frames were chosen before the parent's frame `first + n`. Earlier frames are forgotten.
    """

    first: int = 0
    starts: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    total: float = 0.0

    @property
    def seen(self) -> int:
        return self.first + len(self.starts) - 1

    @property
    def length(self) -> int:
        return int(self.starts[-1])

    def extended(self, counts: Array) -> Choice:
        """Fractions carry over from the counts seen before."""
        check_counts(counts)
        running = np.cumsum(np.append(self.total, counts.astype(np.float64)))
        ends = whole_frames(running[1:], counts.dtype)
        return Choice(self.first, np.maximum.accumulate(np.append(self.starts, ends)), running[-1])

    def since(self, frame: int) -> Choice:
        return replace(self, first=frame, starts=self.starts[frame - self.first :])

    def reached(self, steps: Array) -> Array:
        return self.first + self.starts.searchsorted(steps, "right") - 1

    sources = reached


@dataclass(frozen=True)
class Return:
    """The pace of `LastCopy`."""

    choice: Choice

    def reached(self, steps: Array) -> Array:
        ends = np.append(self.choice.starts[1:], FOREVER)
        return ends.take(steps - self.choice.first, mode="clip") - 1

    def sources(self, steps: Array) -> Array:
        last = self.reached(steps)
        return np.where(last < self.choice.starts[steps - self.choice.first], -1, last)
