"""How far one sequence has come, and the call that takes it further."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.geometry import Geometry, Table
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.retiming import Pace
from plait._src.engine.ir.types import Array, Space
from plait._src.engine.runtime.executable import Executable
from plait._src.model.streaming.choices import FOREVER, Choice, LastCopy, Return, is_chosen
from plait._src.model.streaming.clocks import Clock, Reading, length_of
from plait._src.model.streaming.increments import Increment, Link, history_space
from plait._src.model.streaming.preparing import prepared

_MISSING = -FOREVER
"""Among frames that are counted from the first new one."""


@dataclass(frozen=True)
class Progress:
    """Nothing in it is ever changed, so a failed call loses nothing, and a copy is free."""

    given: dict[Space, int] = field(default_factory=dict)
    done: dict[Clock, int] = field(default_factory=dict)
    histories: dict[int, Array] = field(default_factory=dict)
    """For each kept node, the last frames that its clock has done."""
    choices: dict[Space, Choice] = field(default_factory=dict)


class Advancer:
    """Runs a program a few frames at a time."""

    def __init__(self, program: Program) -> None:
        self._count, self._inputs = len(program.outputs), program.inputs
        program, self._chosen = prepared(program)
        conditions = dict(zip(self._chosen, program.outputs[self._count :], strict=True))
        self._increment = increment = Increment(program, conditions)
        self._is_timed = [clock is not None for clock in increment.output_clocks[: self._count]]
        self._axes = {type.space for type in program.inputs if type.space.is_sequence}
        self._waits: dict[Clock, list[Link]] = {
            x: [] for x in sorted(set(increment.clocks.values()), key=lambda x: x.level)
        }
        for link in increment.links:
            if link.new is not None:
                self._waits[link.reader].append(link)
        self._history_types = dict(zip(increment.kept, increment.program.inputs[len(program.inputs) :], strict=True))
        forever = dict.fromkeys([*self._axes, *self._chosen], FOREVER)
        self._most = {clock: length_of(clock.axis, forever) for clock in self._waits}
        self._run = Executable(increment.program)
        self._geometries: dict[object, Geometry] = {}

    def __call__(
        self, progress: Progress, inputs: Sequence[Any], sizes: Geometry, is_last: bool
    ) -> tuple[list[Array], Progress]:
        """The new frames of each output. `sizes` describes `inputs`, which hold one sequence, unless that has ended."""
        if not is_last:
            given = {axis: progress.given.get(axis, 0) + sizes.layout(axis).rows for axis in self._axes}
            progress = replace(progress, given=given)
        rounds: list[list[Array]] = []
        while not rounds or any(map(len, rounds[-1][self._count :])):  # A condition has chosen more frames.
            if rounds or is_last:
                inputs = [x[:0] if type.space.is_sequence else x for x, type in zip(inputs, self._inputs, strict=True)]
            results, progress = self._round(progress, inputs, sizes, is_last)
            rounds.append(results)
        return [
            (np.concatenate(parts) if len(parts) > 1 else parts[0]) if is_timed else parts[0][: int(is_last)]
            for is_timed, *parts in zip(self._is_timed, *rounds, strict=False)
        ], progress

    def _round(
        self, before: Progress, inputs: Sequence[Any], sizes: Geometry, is_last: bool
    ) -> tuple[list[Array], Progress]:
        increment = self._increment
        choices = before.choices or dict.fromkeys(self._chosen, Choice())
        start = dict.fromkeys(self._waits, 0) | before.done
        done = self._reachable(start, before.given, choices, is_last)
        histories = before.histories or {
            source: np.zeros((0, *sizes.sizes(type.shape)), type.dtype) for source, type in self._history_types.items()
        }
        remembered = {source: len(rows) for source, rows in histories.items()}
        results, _ = self._run([*inputs, *histories.values()], self._geometry(sizes, start, done, remembered, choices))
        count = len(increment.output_clocks)
        choices = {
            axis: choices[axis].extended(x) for axis, x in zip(choices, results[self._count : count], strict=True)
        }
        needed, choices = self._still_needed(done, choices)
        histories = {
            source: _last_frames(old, new, needed[source])
            for (source, old), new in zip(histories.items(), results[count:], strict=True)
        }
        return results[:count], Progress(before.given, done, histories, choices)

    def _geometry(
        self,
        sizes: Geometry,
        start: dict[Clock, int],
        done: dict[Clock, int],
        remembered: dict[int, int],
        choices: dict[Space, Choice],
    ) -> Geometry:
        """Equal chunks soon repeat a few geometries, and a back end has nothing to prepare for one that it has seen."""
        links, clocks = self._increment.links, self._increment.clocks
        steps = {clock: np.arange(start[clock], done[clock]) for clock in done}
        reads = []
        for link in links:
            clock = clocks[link.source]
            frames = _frames_read(link.reading, choices, steps[link.reader], done[clock])
            reads.append(np.where(frames < 0, _MISSING, frames - start[clock]))
        counts = (*map(len, steps.values()), *remembered.values())
        key = *sizes.symbols.items(), counts, b"".join(each.tobytes() for each in reads)
        if (geometry := self._geometries.get(key)) is None:
            spaces = [*(clock.space for clock in steps), *map(history_space, remembered)]
            layouts = {space: Layout.of([count]) for space, count in zip(spaces, counts, strict=True)}
            tables: dict[Table, Array] = {}
            for link, frames in zip(links, reads, strict=True):
                tables[link.old] = np.where((frames < 0) & (frames != _MISSING), frames + remembered[link.source], -1)
                if link.new is not None:
                    tables[link.new] = np.maximum(frames, -1)
            geometry = Geometry(sizes.symbols, layouts, None, tables)
            if len(self._geometries) >= geometry.worth_keeping:
                self._geometries = {}
            self._geometries[key] = geometry
        return geometry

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

        lengths = {clock: length_of(clock.axis, given) for clock in self._waits}
        done = dict(lengths)
        for clock, links in self._waits.items():
            for source, reading, *_ in links:
                theirs = self._increment.clocks[source]
                if done[theirs] < lengths[theirs] or not has_ended(theirs.axis):
                    waiting = _pace(reading, choices).reached(np.arange(start[clock], done[clock]))
                    waiting = np.maximum(waiting, 0) if reading.clamps else waiting
                    done[clock] = start[clock] + (0 if reading.from_end else int(waiting.searchsorted(done[theirs])))
                elif reading.must_match and has_ended(clock.axis) and lengths[theirs] != lengths[clock]:
                    raise DataError(
                        f"cannot pair frames: one axis ended after {lengths[theirs]}, the other after {lengths[clock]}"
                    )
        return done

    def _still_needed(
        self, done: dict[Clock, int], choices: dict[Space, Choice]
    ) -> tuple[dict[int, int], dict[Space, Choice]]:
        """What some reader may yet want: how many of each kept node's last frames, and the end of each choice."""
        needed, oldest = dict.fromkeys(self._increment.kept, 0), {axis: x.seen for axis, x in choices.items()}
        for source, reading, reader, _, _ in self._increment.links:
            if done[reader] < self._most[reader]:
                first = int(_pace(reading, choices).reached(np.array(done[reader])))
                count = -first if reading.from_end else done[self._increment.clocks[source]] - first
                needed[source] = max(needed[source], count, reading.clamps)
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


def _last_frames(old: Array, new: Array, count: int) -> Array:
    from_new = min(count, len(new))
    return np.concatenate([old[max(len(old) - (count - from_new), 0) :], new[len(new) - from_new :]])
