"""How far one sequence has come, and the call that takes it further."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.ir.errors import DataError
from plait.ir.geometry import Geometry, Table
from plait.ir.layout import Layout
from plait.ir.program import Program
from plait.ir.types import Array, Space
from plait.runtime.executable import Executable
from plait.streaming.clocks import Clock, length_of, with_running_reductions
from plait.streaming.increments import Increment, Link, history_space

_FOREVER = 1 << 60


@dataclass(frozen=True)
class Progress:
    """Nothing in it is ever changed, so a failed call loses nothing, and a copy is free."""

    given: dict[Space, int] = field(default_factory=dict)
    done: dict[Clock, int] = field(default_factory=dict)
    histories: dict[int, Array] = field(default_factory=dict)
    """For each kept node, the last frames that its clock has done."""


class Advancer:
    """Runs a program a few frames at a time."""

    def __init__(self, program: Program) -> None:
        self.increment = increment = Increment(with_running_reductions(program))
        self._axes = {type.space for type in program.inputs if type.space.is_sequence}
        self._waits: dict[Clock, list[Link]] = {
            x: [] for x in sorted(set(increment.clocks.values()), key=lambda x: x.level)
        }
        for link in increment.links:
            if link.new is not None:
                self._waits[link.reader].append(link)
        self._history_types = dict(zip(increment.kept, increment.program.inputs[len(program.inputs) :], strict=True))
        forever = dict.fromkeys(self._axes, _FOREVER)
        self._most = {clock: length_of(clock.axis, forever) for clock in self._waits}
        self._run = Executable(increment.program)

    def __call__(
        self, before: Progress, inputs: Sequence[Any], sizes: Geometry, is_last: bool
    ) -> tuple[list[Array], Progress]:
        """The new frames of each output. `sizes` describes `inputs`, which hold one sequence."""
        increment = self.increment
        given = {axis: before.given.get(axis, 0) + sizes.layout(axis).rows for axis in self._axes}
        start, done = dict.fromkeys(self._waits, 0) | before.done, self._reachable(before, given, is_last)
        histories = before.histories or {
            source: np.zeros((0, *sizes.sizes(type.shape)), type.dtype) for source, type in self._history_types.items()
        }
        layouts = {clock.space: Layout.of([done[clock] - start[clock]]) for clock in done}
        layouts.update((history_space(source), Layout.of([len(rows)])) for source, rows in histories.items())
        tables: dict[Table, Array] = {}
        for link in increment.links:
            clock = increment.clocks[link.source]
            frames = _frames_read(link, np.arange(start[link.reader], done[link.reader]), done[clock])
            is_new, is_old = frames >= start[clock], (frames >= 0) & (frames < start[clock])
            tables[link.old] = np.where(is_old, frames - start[clock] + len(histories[link.source]), -1)
            if link.new is not None:
                tables[link.new] = np.where(is_new, frames - start[clock], -1)
        results, _ = self._run([*inputs, *histories.values()], Geometry(sizes.symbols, layouts, None, tables))
        count, needed = len(increment.output_clocks), self._still_needed(done)
        histories = {
            source: _last_frames(old, new, needed[source])
            for (source, old), new in zip(histories.items(), results[count:], strict=True)
        }
        return results[:count], Progress(given, done, histories)

    def _reachable(self, before: Progress, given: dict[Space, int], is_last: bool) -> dict[Clock, int]:
        done: dict[Clock, int] = {}
        for clock, links in self._waits.items():
            start, done[clock] = before.done.get(clock, 0), length_of(clock.axis, given)
            for link in links:
                available = done[self.increment.clocks[link.source]]
                if not is_last:
                    waiting = link.reading.pace.reached(np.arange(start, done[clock]))
                    waiting = waiting.clip(min=0) if link.reading.clamps else waiting
                    done[clock] = start + (0 if link.reading.from_end else int(waiting.searchsorted(available)))
                elif link.reading.must_match and available != done[clock]:
                    raise DataError(
                        f"cannot pair frames: one axis ended after {available}, the other after {done[clock]}"
                    )
        return done

    def _still_needed(self, done: dict[Clock, int]) -> dict[int, int]:
        """For each kept node, how many of its last frames some reader may yet want."""
        needed = dict.fromkeys(self.increment.kept, 0)
        for source, reading, reader, _, _ in self.increment.links:
            if done[reader] < self._most[reader]:
                first = int(reading.pace.reached(np.array(done[reader])))
                count = -first if reading.from_end else done[self.increment.clocks[source]] - first
                needed[source] = max(needed[source], count, reading.clamps)
        return needed


def _frames_read(link: Link, steps: Array, available: int) -> Array:
    """Negative where there is no frame to read."""
    frames = link.reading.pace.sources(steps) + available * link.reading.from_end
    return frames.clip(0, available - 1) if link.reading.clamps else np.where(frames < available, frames, -1)


def _last_frames(old: Array, new: Array, count: int) -> Array:
    from_new = min(count, len(new))
    return np.concatenate([old[max(len(old) - (count - from_new), 0) :], new[len(new) - from_new :]])
