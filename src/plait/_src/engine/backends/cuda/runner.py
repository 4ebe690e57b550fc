"""A program compiled for a card."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

from plait._src.base.interrupts import holding_signals
from plait._src.base.memos import cached_property
from plait._src.engine.backends import timing
from plait._src.engine.backends.cuda.calls import CardCall, Launch, Sizes
from plait._src.engine.backends.cuda.cards import Card
from plait._src.engine.backends.cuda.checks import changes_an_input, postpone_checks
from plait._src.engine.backends.cuda.launches import launcher_for_task
from plait._src.engine.backends.cuda.linking import KernelLaunch, Launcher, Linker, Series, in_series
from plait._src.engine.backends.cuda.loops.choosing import Strategy, choose_strategies
from plait._src.engine.backends.cuda.loops.launches import launcher_for_loop
from plait._src.engine.backends.cuda.preparation import prepare
from plait._src.engine.backends.cuda.routine import TEAM_ROWS
from plait._src.engine.backends.cuda.sweeps.writing import describe_sweep
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.backends.parts import Parts
from plait._src.engine.backends.scratch import Borrower
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.compiler.checking import check_schedule
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.tiny_states import tiny_loops_as_arithmetic
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.scheduling import make_schedule
from plait._src.engine.compiler.sweeps.sweep import CARD, Sweep
from plait._src.engine.compiler.tasks import Loop
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import typical


def cuda_schedule(program: Program, options: Options, target: Target) -> tuple[Schedule, dict[Loop, Strategy]]:
    schedule = make_schedule(tiny_loops_as_arithmetic(program, options), options, TEAM_ROWS, CARD)
    prepare(schedule, target)
    postpone_checks(schedule)
    return schedule, choose_strategies(schedule, target, options)


def explain_for_card(program: Program, options: Options, target: Target) -> str:
    schedule, strategies = cuda_schedule(program, options, target)
    remarks: dict[Step, str] = {loop: strategy.reason for loop, strategy in strategies.items()}
    remarks |= {step: describe_sweep(step, target) for step in schedule.steps if isinstance(step, Sweep)}
    return format_schedule(schedule, remarks)


class CardProgram:
    """Calling it only launches the work. Dense outputs are `DeviceArray`s, and dense inputs may be too."""

    def __init__(self, program: Program, options: Options, card: Card, precision: str) -> None:
        self._card = card
        self._bounds = Bounds(program)
        target = Target(card.properties, precision)
        schedule, strategies = cuda_schedule(program, options, target)
        self.schedule = schedule
        self.strategies = strategies
        plan = MemoryPlan(schedule, TEAM_ROWS, options)
        check_schedule(schedule, plan)
        linker = Linker(card, target)
        self._launchers = [
            launcher_for_loop(step, strategies[step], linker)
            if isinstance(step, Loop)
            else launcher_for_task(step, linker)
            for step in schedule.steps
        ]
        self._layout = linker.layout
        self._slots = np.array(linker.slots, np.intp)
        self._layout.close(plan)
        self._output_types = [program[number].type for number in program.outputs]
        overwrites = [changes_an_input(step, schedule) for step in schedule.steps]
        self._first_update = overwrites.index(True) if any(overwrites) else len(overwrites)
        self._sizes: dict[Geometry, Sizes] = {}
        self._borrower = Borrower(self._sizes.clear)

    def _sizes_for(self, geometry: Geometry) -> Sizes:
        sizes = self._sizes.get(geometry)
        if sizes is None:
            others_kept = geometry.worth_keeping - 1
            for old in list(self._sizes)[:-others_kept]:
                self._sizes.pop(old, None)
            self._bounds.check(geometry)
            sizes = Sizes(self._layout, geometry, self.schedule, self._output_types)
            self._sizes[geometry] = sizes
        return sizes

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        card = self._card
        began = time.perf_counter()
        with card:
            sizes = self._sizes_for(geometry)
            marks: list[Any] = []
            before, updating = self._timed_launches(geometry, marks) if timing.listeners else self._launches(sizes)
            with CardCall(card, self.schedule, self._layout, self._slots, sizes, inputs, self._borrower) as call:
                for launch in before:
                    launch(call)
                self._update(updating, call)
                if marks:
                    self._report(began, marks, geometry)
        return [call.values[buffer] for buffer in self.schedule.outputs]

    def _update(self, launches: list[Launch], call: CardCall) -> None:
        """Ctrl-C must never leave some parameters updated and others not. Holding signals is slow, though."""
        copied_back = call.begin_updates()
        is_one_launch = len(launches) == 1 and isinstance(launches[0], Series) and launches[0].is_one_launch(call)
        is_indivisible = not self.schedule.updates or (is_one_launch and not copied_back)
        with nullcontext() if is_indivisible else holding_signals():
            for launch in launches:
                launch(call)
            call.copy_back(copied_back)

    def _launches(self, sizes: Sizes) -> tuple[list[Launch], list[Launch]]:
        """Those before the first update, and the rest."""
        if sizes.launches is None:
            before = _joined(self._launchers[: self._first_update], sizes.geometry)
            updating = _joined(self._launchers[self._first_update :], sizes.geometry)
            while before and isinstance(before[-1], KernelLaunch):  # They may then be one graph with the updates.
                updating.insert(0, before.pop())
            sizes.launches = in_series(before), in_series(updating)
        return sizes.launches

    def _timed_launches(self, geometry: Geometry, marks: list[Any]) -> tuple[list[Launch], list[Launch]]:
        """Like `_launches`, but they add an event to `marks` at the start and after each step."""

        def mark(call: CardCall) -> None:
            marks.append(call.card.mark(is_timed=True))

        before = _joined(self._launchers[: self._first_update], geometry, mark)
        updating = _joined(self._launchers[self._first_update :], geometry, mark)
        return [mark, *before], updating

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.schedule)

    def _report(self, began: float, marks: list[Any], geometry: Geometry) -> None:
        """A loop is timed as a whole, and its tasks share that time by their estimated work."""
        self._card.wait()
        timed = []
        for step, events in zip(self.schedule.steps, pairwise(marks), strict=True):
            seconds = self._card.seconds_between(*events)
            works = {task: typical(task.work) + 1 for task in tasks_of(step)}
            for task, work in works.items():
                part, operations = self._parts.described[task]
                timed.append(timing.Timed(part, seconds * work / sum(works.values()), geometry.size(operations)))
        for listener in timing.listeners:
            listener(began, time.perf_counter(), timed)


def _joined(launchers: list[Launcher], geometry: Geometry, *after_each: Launch) -> list[Launch]:
    return [launch for launcher in launchers for launch in (*launcher(geometry), *after_each)]
