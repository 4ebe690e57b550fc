"""Timing each task of a call, by the processor's counter, which the driver reads after every command."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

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


class Stopwatch:
    """For one call."""

    def __init__(self, parts: Parts, commands: Commands, manifest: Manifest) -> None:
        self._parts, self._commands, self._manifest = parts, commands, manifest
        self._ticks = np.zeros(commands.count + 1, np.int64)
        self._by_hand: Counter[Task] = Counter()
        manifest.words[STOPWATCH] = address_of(self._ticks)
        self._began = self._now()

    def _now(self) -> tuple[float, int]:
        driver_entry("read_counter", 1)(address_of(self._ticks[-1:]))
        return time.perf_counter(), int(self._ticks[-1])

    @contextmanager
    def timing(self, task: Task) -> Iterator[None]:
        """For a task that Python runs or starts."""
        start = self._now()[1]
        yield
        self._by_hand[task] += self._now()[1] - start

    def stop(self, schedule: Schedule) -> None:
        (began, first), (ended, last) = self._began, self._now()
        self._manifest.words[STOPWATCH], tick = 0, (ended - began) / max(last - first, 1)
        position, timed = self._commands.position, []
        for step in schedule.steps:
            ticks = [
                self._by_hand[task] or int(self._ticks[position[task]] if task in position else 0)
                for task in tasks_of(step)
            ]
            # One thread does the timing. Its wait for the others at the end of a loop is spread over the body.
            whole = int(self._ticks[position[step]]) if isinstance(step, Loop) else 0
            stretch = whole / max(sum(ticks), 1) if whole else 1
            for task, count in zip(tasks_of(step), ticks, strict=True):
                part, operations = self._parts.described[task]
                timed.append(timing.Timed(part, count * stretch * tick, self._manifest.geometry.size(operations)))
        for listener in timing.listeners:
            listener(began, ended, timed)
