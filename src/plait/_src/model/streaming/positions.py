"""How far one sequence has come, and which frames take it further. No data is seen here, only counts of frames."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.memos import Memo
from plait._src.engine.ir.retiming import Pace
from plait._src.engine.ir.types import Array, Space
from plait._src.model.streaming.choices import FOREVER, Choice, LastCopy, Return, is_chosen
from plait._src.model.streaming.clocks import Clock, Reading, length_of
from plait._src.model.streaming.increments import Increment
from plait._src.model.streaming.patterns import MOST_REMEMBERED_FRAMES, Pattern, Patterns
from plait._src.model.streaming.periods import Period

_MISSING = -FOREVER

Counts: TypeAlias = tuple[int, ...]
"""Of the frames that a chunk has on each of the inputs' axes."""


@dataclass(frozen=True, eq=False)
class Position:
    """One may stand in for another that is whole periods later, so only differences between its counts are true."""

    given: dict[Space, int]
    done: dict[Clock, int]
    remembered: tuple[int, ...]
    """The frames in each history."""
    choices: dict[Space, Choice]

    def having_chosen(self, conditions: Sequence[Array]) -> Position:
        pairs = zip(self.choices.items(), conditions, strict=True)
        return replace(self, choices={axis: choice.extended(counts) for (axis, choice), counts in pairs})


class Move(NamedTuple):
    pattern: Pattern
    after: Position


class Planner:
    """Equal chunks soon go round a few positions, whose moves are then looked up."""

    def __init__(self, increment: Increment, axes: Sequence[Space], chosen: Sequence[Space]) -> None:
        self._increment, self._axes = increment, axes
        self.waits = {
            clock: [link for link in increment.links if link.reader == clock and link.new is not None]
            for clock in sorted(dict.fromkeys(increment.clocks.values()), key=lambda x: x.level)
        }
        """For each clock, in the order of their levels, the links that may hold it back."""
        forever = dict.fromkeys([*axes, *chosen], FOREVER)
        self.most = {clock: length_of(clock.axis, forever) for clock in self.waits}
        """The frames that each would reach in an endless sequence."""
        self._period = None if chosen else Period(axes, self.most, increment.links)
        self.start = Position(
            dict.fromkeys(axes, 0),
            dict.fromkeys(self.waits, 0),
            (0,) * len(increment.histories),
            dict.fromkeys(chosen, Choice()),
        )
        self._moves: Memo[tuple[Position, Counts], Move] = Memo(1024)
        self._positions: Memo[Hashable, Position] = Memo(1024)
        spaces = [clock.space for clock in (*(Clock(0, axis) for axis in axes), *self.waits)]
        spaces += [space for history in increment.histories for space in (history.before, history.after)]
        self.patterns = Patterns(list(dict.fromkeys(spaces)), increment.tables)

    def move(self, before: Position, counts: Counts) -> Move:
        if (move := self._moves.get((before, counts))) is None:
            move = self._plan(before, counts, is_last=False)
            if self._period and sum(counts) <= MOST_REMEMBERED_FRAMES:
                after = move.after
                key = self._period.phase(after.given, after.done), after.remembered
                after = self._positions.get(key) or self._positions.keep(key, after)
                move = self._moves.keep((before, counts), Move(move.pattern, after))
        return move

    def last_move(self, before: Position) -> Move:
        return self._plan(before, (0,) * len(self._axes), is_last=True)

    def longest_histories(self) -> list[int] | None:
        """The most frames that each ever holds. None if data decides that, or if no period is soon reached."""
        if self._period is None or len(self._axes) > 1:
            return None
        seen: dict[Hashable, tuple[int, ...]] = {}
        position = self._plan(self.start, (0,), is_last=False).after
        for _ in range(MOST_REMEMBERED_FRAMES):
            key = self._period.phase(position.given, position.done), position.remembered
            if key in seen:
                return list(map(max, zip(*seen.values(), strict=True)))
            seen[key] = position.remembered
            position = self._plan(position, (1,), is_last=False).after
        return None

    def _plan(self, before: Position, counts: Counts, is_last: bool) -> Move:
        increment, start, choices = self._increment, before.done, before.choices
        given = {axis: before.given[axis] + count for axis, count in zip(self._axes, counts, strict=True)}
        done = self._reachable(start, given, choices, is_last)
        needed, later_choices = self._still_needed(done, choices)
        sizes = {Clock(0, axis).space: count for axis, count in zip(self._axes, counts, strict=True)}
        sizes.update((clock.space, done[clock] - start[clock]) for clock in done)
        frames = []
        for number, source, reading, reader, _, new in increment.links:
            read = _frames_read(reading, choices, np.arange(start[reader], done[reader]), done[source])
            from_new = np.where(read < 0, _MISSING, read - start[source])
            frames.append(from_new + before.remembered[number])
            if new is not None:
                frames.append(from_new)
        for history, remembered, wanted in zip(increment.histories, before.remembered, needed, strict=True):
            added = sizes[history.clock.space]
            sizes[history.before], sizes[history.after] = remembered, min(wanted, remembered + added)
            from_new = np.arange(added - sizes[history.after], added)
            frames += from_new + remembered, from_new
        kept = tuple(sizes[history.after] for history in increment.histories)
        return Move(self.patterns.of(sizes, frames), Position(given, done, kept, later_choices))

    def _reachable(
        self, start: dict[Clock, int], given: dict[Space, int], choices: dict[Space, Choice], is_last: bool
    ) -> dict[Clock, int]:
        given = given | {axis: choice.length for axis, choice in choices.items()}

        def has_ended(axis: Space) -> bool:
            if axis.parent is None:
                return is_last
            return has_ended(axis.parent) and (
                not is_chosen(axis) or choices[axis].seen == length_of(axis.parent, given)
            )

        lengths = {clock: length_of(clock.axis, given) for clock in self.waits}
        done = dict(lengths)
        for clock, links in self.waits.items():
            for _, source, reading, *_ in links:
                if done[source] < lengths[source] or not has_ended(source.axis):
                    waiting = _pace(reading, choices).reached(np.arange(start[clock], done[clock]))
                    waiting = np.maximum(waiting, 0) if reading.clamps else waiting
                    done[clock] = start[clock] + (0 if reading.from_end else int(waiting.searchsorted(done[source])))
                elif reading.must_match and has_ended(clock.axis) and lengths[source] != lengths[clock]:
                    excess = abs(lengths[source] - lengths[clock])
                    raise DataError(f"cannot pair frames: one axis ended with {excess} more than the other")
        return done

    def _still_needed(
        self, done: dict[Clock, int], choices: dict[Space, Choice]
    ) -> tuple[list[int], dict[Space, Choice]]:
        """What some reader may yet want: how many of each history's last frames, and the end of each choice."""
        needed, oldest = [0] * len(self._increment.histories), {axis: x.seen for axis, x in choices.items()}
        for history, source, reading, reader, _, _ in self._increment.links:
            if done[reader] < self.most[reader]:
                first = int(_pace(reading, choices).reached(np.array(done[reader])))
                count = -first if reading.from_end else done[source] - first
                needed[history] = max(needed[history], count, int(reading.clamps))
                if way := reading.through:
                    oldest[way.axis] = min(oldest[way.axis], done[reader] if isinstance(way, LastCopy) else first)
        return needed, {axis: choice.since(oldest[axis]) for axis, choice in choices.items()}


def _pace(reading: Reading, choices: dict[Space, Choice]) -> Pace | Choice | Return:
    if (way := reading.through) is None:
        return reading.pace
    return Return(choices[way.axis]) if isinstance(way, LastCopy) else choices[way.axis]


def _frames_read(reading: Reading, choices: dict[Space, Choice], steps: Array, available: int) -> Array:
    """Negative where there is no frame to read."""
    frames = _pace(reading, choices).sources(steps) + available * reading.from_end
    return frames.clip(0, available - 1) if reading.clamps else np.where(frames < available, frames, -1)
