"""What the condition of a `sequence.gather` has said so far, as tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from plait._src.engine.ir.axis_rules import Repeated
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, FLOAT64, INT64, Space
from plait._src.formats.onnx.export.axes import Axes, frames_so_far, origins_of
from plait._src.formats.onnx.export.streaming.states import States, insisting
from plait._src.formats.onnx.export.tensors import Tensor, concatenate

_FRACTIONS = 2.0**62
"""The parts of 1 in which a total's fraction is kept. So a model of float32 needs no state of float64."""


def marker_of(axis: Space) -> Space:
    """The axis that the condition of a chosen one defines, only so that the translation hands it over."""
    return Space(f"condition of {axis}", rule=Repeated())


class Choice:
    """A condition has a count for each of the parent's frames in `space`, which come after `start` others.

    `_ends[n]` frames were chosen up to and with the parent's frame `_first + n`. Earlier frames are forgotten.
    """

    def __init__(self, axes: Axes, states: States, axis: Space, space: Space, start: Tensor) -> None:
        self._axes, self._is_last, self._seen = axes, states.is_last, start + axes[space].lengths
        self._total, self._recent = states.add("total", INT64, 2), states.add("chosen", INT64, None)
        counts = axes.data[marker_of(axis)]
        wanted = counts.cast(FLOAT64).where(axes.has_frame(space), 0)
        whole, fraction = (self._total.value.slice(0, n, n + 1).cast(FLOAT64) for n in range(2))
        totals = concatenate([whole + fraction / _FRACTIONS, wanted], 0).running_sum()
        self._next_total = totals.slice(0, wanted.shape[0], totals.shape[0])

        earlier = self._recent.value
        running = totals.slice(0, 1, totals.shape[0])
        is_sane = wanted.map("Abs") < 2**31
        ends = frames_so_far(running, counts.dtype).map("Max", _last(earlier))
        ends = insisting(ends, is_sane, "a count of frames to keep is NaN or absurdly large")
        self._ends, self._first = concatenate([earlier, ends], 0), start - earlier.shape[0]
        self.length = _last(self._ends)

    def before(self, frames: Tensor) -> Tensor:
        """How many were chosen before each of these frames of the parent."""
        places = (frames - self._first - 1).clip(0, self._ends.shape[0] - 1)
        rows = places.reshape((1, BATCH.rows)) if len(frames.shape) == 1 else places
        return self._ends.take_along(0, rows).reshape(places.shape)

    def origin(self, step: Tensor) -> Tensor:
        """The parent's frame that one chosen frame comes from, or the first unseen one."""
        passed = (step >= self._ends).cast(INT64).reduce("add", [0])
        return (self._first + passed).map("Min", self._seen)

    def origins(self, start: Tensor, space: Space) -> Tensor:
        """The same for all the frames of `space`, which come after `start` others."""
        width = self._axes[space].width
        return origins_of((self._ends - start).clip(0, width), width) + self._first

    def last_copies(self, frames: Tensor) -> Tensor:
        """For each of the parent's frames, the last that came from it, or -1."""
        after = self.before(frames + 1)
        return (after - 1).where(after > self.before(frames), -1)

    def keep(self, oldest: Sequence[Tensor]) -> None:
        """Enough to answer for the parent's frames from any of these onwards."""
        axes, whole = self._axes, self._next_total.map("Floor")
        total = concatenate([whole, (self._next_total - whole) * _FRACTIONS], 0).cast(INT64)
        self._total.next = total.where(~self._is_last, 0)

        first = reduce(lambda x, y: x.map("Min", y), oldest, self._seen)
        count = Symbol(f"rows after {self._recent.name}")
        axes.sizes[count] = (self._seen - first).where(~self._is_last, 0).reduce("max", [0], keep=True) + 1
        frames = axes.graph.count(count.size, 2) + (self._seen - count.size + 1)
        self._recent.next = self.before(frames).where(~self._is_last, 0)


def _last(x: Tensor) -> Tensor:
    return x.take(0, x.graph.constant(-1))
