"""How far each clock advances in a call, and the tables between old and new frames, as tensors.

This is what `model.streaming.positions` does on the host. A history ends with the last frame that its clock has made,
and has zeros for those before the start of the sequence.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from functools import partial

from plait._src.engine.ir.retiming import Pace
from plait._src.engine.ir.tables import Origin, Supplied
from plait._src.engine.ir.types import BATCH, INT64, Space
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.streaming.choices import Choice
from plait._src.formats.onnx.export.streaming.states import States, insisting
from plait._src.formats.onnx.export.tensors import Tensor, concatenate
from plait._src.model.streaming.choices import chosen_along
from plait._src.model.streaming.clocks import Clock
from plait._src.model.streaming.increments import Link
from plait._src.model.streaming.rewriting import Rewritten


class Positions:
    """Declares the spaces and tables of a stream's program when they are first needed, since some wait for data.

    On `axes`, the model's own axes get the lengths that they would have if the inputs ended with this chunk.
    """

    def __init__(self, axes: Axes, states: States, stream: Rewritten) -> None:
        self._axes, self._states, self._stream, self._increment = axes, states, stream, stream.increment
        clocks = dict.fromkeys([*(Clock(0, axis) for axis in stream.axes), *stream.planner.waits])
        self._counts = states.add("frames", INT64, len(clocks))
        self._start = {clock: self._counts.value.take(0, axes.graph.constant(n)) for n, clock in enumerate(clocks)}
        self._done: dict[Clock, Tensor] = {}
        self._choices: dict[Space, Choice] = {}
        for axis in stream.axes:
            self._take_chunk(axis)
        self._behind = deque(clock for clock in clocks if clock not in self._done)
        axes.postponed.update((clock.space, partial(self._advance_to, clock)) for clock in self._behind)

        self.histories = []
        limits = stream.planner.longest_histories()
        for number, history in enumerate(self._increment.histories):
            rows = None if limits is None else max(limits[number], 1)
            self.histories.append(states.add(str(number), history.type.dtype, rows, history.type.shape))
            axes.declare(history.before, self.histories[-1].value.shape[0])
            axes.postponed[history.after] = partial(self._declare_next_history, number, rows)
            self._supply(history.old, history.new, history.clock, partial(self._frames_kept, number))
        for link in self._increment.links:
            self._supply(link.old, link.new, link.source, partial(self._frames_read, link))

    def keep(self) -> None:
        """Give the states of the counts their next values, once the whole program is translated."""
        self._advance_to(None)
        rows = [self._done[clock].reshape((1, BATCH.rows)) for clock in self._start]
        self._counts.next = concatenate(rows, 0).where(~self._states.is_last, 0)
        oldest = defaultdict(list)
        for link in self._increment.links:
            if (way := link.reading.through) is not None:
                frame = self._next_read(link) if isinstance(way, Origin) else self._done[link.reader]
                parent = Origin(way.axis).source
                oldest[way.axis].append(frame.where(self._has_more(link.reader), self._length(parent)))
        for axis, choice in self._choices.items():
            choice.keep(oldest[axis])

    # Clocks

    def _take_chunk(self, axis: Space) -> None:
        clock, chunk = Clock(0, axis), self._axes[axis]
        fits = (chunk.lengths >= 0) & (chunk.lengths < chunk.width + 1)
        lengths = insisting(chunk.lengths, fits, "a length is negative, or more than the steps of its chunk")
        self._done[clock] = self._start[clock] + lengths
        self._axes.fit(clock.space, lengths, is_ragged=True)
        self._axes.declare(axis, 1, self._done[clock])

    def _length(self, axis: Space) -> Tensor:
        if axis == BATCH:
            return self._axes.graph.constant(1).expand((BATCH.rows,))
        for chosen in chosen_along(axis):
            if chosen not in self._choices:
                clock = self._stream.chosen_on[chosen]
                self._choices[chosen] = Choice(self._axes, self._states, chosen, clock.space, self._start[clock])
                self._axes.declare(chosen, 1, self._choices[chosen].length)
        return self._axes[axis].lengths

    def _advance_to(self, last: Clock | None) -> None:
        """In the order of their levels. With None, all the clocks."""
        while self._behind and last not in self._done:
            clock = self._behind.popleft()
            self._done[clock] = length = self._length(clock.axis)
            links = self._stream.planner.waits[clock]
            for link in links:
                self._done[clock] = self._done[clock].map("Min", self._frames_ready(link))
            if links:
                self._done[clock] = length.where(self._states.is_last, self._done[clock].map("Max", self._start[clock]))
            for other in dict.fromkeys(link.source.axis for link in links if link.reading.must_match):
                matches = length.map("Equal", self._length(other)) | ~self._states.is_last
                complaint = "cannot pair frames: one axis ended with more than the other"
                self._done[clock] = insisting(self._done[clock], matches, complaint)
            self._axes.fit(clock.space, self._done[clock] - self._start[clock], is_ragged=True)

    def _frames_ready(self, link: Link) -> Tensor:
        """How many of the reader's frames need no more of the source than there is."""
        reading, pace, available = link.reading, _in_lowest_terms(link.reading.pace), self._done[link.source]
        if (way := reading.through) is not None:
            choice = self._choices[way.axis]
            return choice.before(available) if isinstance(way, Origin) else choice.origin(available)
        if reading.from_end:
            return available.like(0)
        if pace.multiplier == 0:
            return self._done[link.reader].where(available > pace.addend // pace.divisor, 0)
        ready = (available * pace.divisor + (pace.multiplier - 1 - pace.addend)) // pace.multiplier
        return ready.where(available > 0, 0) if reading.clamps else ready

    # Histories

    def _has_more(self, clock: Clock) -> Tensor:
        """Whether a later call may give it frames."""
        return (self._done[clock] < self._stream.planner.most[clock]) & ~self._states.is_last

    def _next_read(self, link: Link) -> Tensor:
        """No frame before this will be read in a later call."""
        reading, pace, step = link.reading, link.reading.pace, self._done[link.reader]
        if (way := reading.through) is not None:
            choice = self._choices[way.axis]
            return choice.origin(step) if isinstance(way, Origin) else choice.before(step + 1) - 1
        frame = (step * pace.multiplier + pace.addend) // pace.divisor
        return frame + self._done[link.source] if reading.from_end else frame

    def _declare_next_history(self, number: int, rows: int | None) -> None:
        history = self._increment.histories[number]
        if rows is not None:
            self._axes.declare(history.after, rows)
            return
        self._advance_to(None)
        needed = self._axes.graph.constant(1).expand((BATCH.rows,))
        for link in self._increment.links:
            if link.history == number:
                count = self._done[link.source] - self._next_read(link).map("Max", 0)
                needed = needed.map("Max", count.where(self._has_more(link.reader), 0))
        self._axes.declare_measured(history.after, needed.reduce("max", [0], keep=True))

    # Tables. In these, frames are counted from the first that their clock makes in this call.

    def _frames_read(self, link: Link) -> Tensor:
        reading, pace, space = link.reading, _in_lowest_terms(link.reading.pace), link.reader.space
        time, start, origin = self._axes.time(space), self._start[link.reader], self._start[link.source]
        if (way := reading.through) is not None:
            choice = self._choices[way.axis]
            frames = choice.origins(start, space) if isinstance(way, Origin) else choice.last_copies(time + start)
            return frames - origin
        if link.new is None:
            return time + pace.addend
        scaled = (time + start) * pace.multiplier + pace.addend
        frames = scaled // pace.divisor
        if pace.divisor > 1 and not pace.holds:
            frames = frames.where(scaled % pace.divisor < 1, -1)
        if reading.from_end:
            frames += self._done[link.source]
        if reading.clamps:
            frames = frames.clip(0, self._done[link.source] - 1)
        return frames - origin

    def _frames_kept(self, number: int) -> Tensor:
        history = self._increment.histories[number]
        added = self._axes[history.clock.space].lengths
        from_end = self._axes.time(history.after) - self._axes[history.after].width
        return from_end.where(~self._states.is_last, 0) + added

    def _supply(self, old: Supplied, new: Supplied | None, source: Clock, frames: partial[Tensor]) -> None:
        def old_steps() -> Tensor:
            return frames().clip(-1 - self._axes[old.source].width, 0)

        def new_steps() -> Tensor:
            return (frames() + 1).map("Max", 0).where(frames() < self._axes[source.space].lengths, 0)

        self._axes.supplied[old] = old_steps
        if new is not None:
            self._axes.supplied[new] = new_steps


def _in_lowest_terms(pace: Pace) -> Pace:
    """Most of Kaldi's then need no division, and in a small call each operator counts."""
    factor = math.gcd(pace.multiplier, pace.divisor)
    if not pace.holds:
        factor = math.gcd(factor, pace.addend)
    return Pace(pace.multiplier // factor, pace.addend // factor, pace.divisor // factor, pace.holds)
