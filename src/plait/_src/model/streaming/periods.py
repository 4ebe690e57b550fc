"""When two positions in a sequence have the same future."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.retiming import Ticks
from plait._src.engine.ir.types import Space
from plait._src.model.streaming.choices import FOREVER
from plait._src.model.streaming.clocks import Clock, length_of
from plait._src.model.streaming.increments import Link


class Period:
    """A number of input frames over which every clock advances by a fixed number of its own, once past the start.

    `most` has the frames that each clock would reach in an endless sequence. No axis may be chosen by data.
    """

    def __init__(self, inputs: Sequence[Space], most: dict[Clock, int], links: Sequence[Link]) -> None:
        self._most, self._links = most, links
        axes = {axis for clock in most for axis in _lineage(clock.axis)}
        self._frames = math.lcm(*map(_period_of, axes))
        late, later = dict.fromkeys(inputs, FOREVER), dict.fromkeys(inputs, FOREVER + self._frames)
        self._gains = {axis: length_of(axis, later) - length_of(axis, late) for axis in axes}
        self._settled_lengths = {axis: 1 if self._gains[axis] else length_of(axis, late) for axis in axes}

    def phase(self, given: dict[Space, int], done: dict[Clock, int]) -> Hashable:
        """The counts, less any whole periods that make no difference."""
        is_settled = self._is_settled(given, done)
        periods = min(given.values()) // self._frames if is_settled else 0
        return (
            is_settled,
            *(count - periods * self._frames for count in given.values()),
            *(count - periods * self._gains[clock.axis] for clock, count in done.items()),
        )

    def _is_settled(self, given: dict[Space, int], done: dict[Clock, int]) -> bool:
        """Whether endless axes have begun, the others are whole, and what is yet to be read moves with its reader."""
        if any(length_of(axis, given) < length for axis, length in self._settled_lengths.items()):
            return False
        for _, source, reading, reader, _, _ in self._links:
            if done[reader] == self._most[reader]:
                continue
            pace = reading.pace
            first = pace.reached(np.array(done[reader])) + done[source] * reading.from_end
            keeps_step = pace.multiplier * self._gains[reader.axis] == pace.divisor * self._gains[source.axis]
            if first < 0 or not (keeps_step or reading.from_end):
                return False
        return True


def _lineage(axis: Space | None) -> list[Space]:
    return [] if axis is None else [axis, *_lineage(axis.parent)]


def _period_of(axis: Space) -> int:
    if axis.parent is None:
        return 1
    rule = axis.rule
    assert isinstance(rule, Ticks | Sliced)
    return _period_of(axis.parent) * math.lcm(rule.stride, rule.period if isinstance(rule, Ticks) else 1)
