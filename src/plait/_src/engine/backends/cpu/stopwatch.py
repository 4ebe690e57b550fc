"""Timing each task of a call, by the processor's counter, which the driver reads after every command."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from plait._src.engine.backends import timing
from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.cpu.commands import Commands
from plait._src.engine.backends.cpu.driver import STOPWATCH
from plait._src.engine.backends.cpu.manifests import Manifest
from plait._src.engine.backends.cpu.threads import driver_entry
from plait._src.engine.backends.parts import Parts
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.tasks import Loop, Task


class _Moment(NamedTuple):
    seconds: float
    ticks: int


class Stopwatch:
    """For one call."""

    def __init__(self, parts: Parts, commands: Commands, manifest: Manifest) -> None:
        self._parts = parts
        self._commands = commands
        self._manifest = manifest
        self._ticks = np.zeros(commands.count + 1, np.int64)
        """For each command, and then a word to read the counter into."""
        self._ticks_in_python: Counter[Task] = Counter()
        manifest.words[STOPWATCH] = address_of(self._ticks)
        self._began = self._now()

    def _now(self) -> _Moment:
        driver_entry("read_counter", arguments=1)(address_of(self._ticks[-1:]))
        return _Moment(time.perf_counter(), int(self._ticks[-1]))

    @contextmanager
    def timing(self, task: Task) -> Iterator[None]:
        """For a task that Python runs or starts."""
        start = self._now().ticks
        yield
        self._ticks_in_python[task] += self._now().ticks - start

    def _native_ticks(self, step: Task | Loop) -> int:
        position = self._commands.position.get(step)
        return 0 if position is None else int(self._ticks[position])

    def stop(self, schedule: Schedule) -> None:
        """Report the call to the listeners."""
        began = self._began
        ended = self._now()
        self._manifest.words[STOPWATCH] = 0
        seconds_per_tick = (ended.seconds - began.seconds) / max(ended.ticks - began.ticks, 1)
        timed = []
        for step in schedule.steps:
            ticks = [self._ticks_in_python[task] or self._native_ticks(task) for task in tasks_of(step)]
            # One thread does the timing. Its wait for the others at the end of a loop is spread over the body.
            whole_loop = self._native_ticks(step) if isinstance(step, Loop) else 0
            scale = whole_loop / max(sum(ticks), 1) if whole_loop else 1
            for task, count in zip(tasks_of(step), ticks, strict=True):
                described = self._parts.described[task]
                operations = self._manifest.geometry.size(described.operations)
                timed.append(timing.Timed(described.part, count * scale * seconds_per_tick, operations))
        for listener in timing.listeners:
            listener(began.seconds, ended.seconds, timed)
