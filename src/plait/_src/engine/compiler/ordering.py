"""Ordering tasks: each strongly connected component becomes a loop, and neighbouring statements become kernels."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from plait._src.engine.compiler.fusion import KernelDraft, is_small
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of, users_of_buffers
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Clear, Loop, Statement, Task, Verify
from plait._src.engine.ir.loops import plan_loop
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.ir.types import NONE

_Unit = TypeVar("_Unit", bound=Step)


_MOST_UNRELATED = 256
"""Of the ready tasks that are offered to one kernel. It keeps the search from being quadratic."""


class _Priority(IntEnum):
    """Of the steps that are ready, the lowest goes first."""

    CHECK = 0
    """So that no function of the user's is called with what a bad index fetched."""
    LIBRARY_TASK = 1
    STATEMENT = 2
    """They wait for products, so that more of them are ready to fuse."""
    LOOP = 3
    UPDATE = 4
    """They wait for every read."""


def order_tasks(schedule: Schedule, options: Options) -> list[Step]:
    """The schedule's tasks as loops, kernels and other steps, each after those that it reads.

    Before: in any order, h = tanh(z), y = h @ V, z = u + shift(h) @ R, u = x @ W.
    After:  u = x @ W;  loop { z = u + shift(h) @ R;  kernel { h = tanh(z) } };  y = h @ V.
    """
    return _Orderer(schedule, options).run()


class _Agenda(Generic[_Unit]):
    """List scheduling: the units whose dependencies are done, best priority first."""

    def __init__(
        self, units: Sequence[_Unit], needs: Callable[[_Unit], Iterable[_Unit]], priority: Callable[[_Unit], int]
    ) -> None:
        self._key = {unit: (priority(unit), position) for position, unit in enumerate(units)}
        self._units = units
        self._waiting: dict[_Unit, int] = {}
        self._followers: defaultdict[_Unit, list[_Unit]] = defaultdict(list)
        for unit in units:
            needed = set(needs(unit)) - {unit}
            self._waiting[unit] = len(needed)
            for other in needed:
                self._followers[other].append(unit)
        self.ready = {unit: None for unit in units if not self._waiting[unit]}
        self._heap = sorted(self._key[unit] for unit in self.ready)

    def __iter__(self) -> Iterator[_Unit]:
        while self._heap:
            _, position = heapq.heappop(self._heap)
            unit = self._units[position]
            if unit in self.ready:
                yield unit
        assert not any(self._waiting.values()), "the dependencies have a cycle"

    def done(self, unit: _Unit) -> list[_Unit]:
        """Mark a unit as scheduled, and return those that this makes ready."""
        del self.ready[unit]
        released = []
        for follower in self._followers[unit]:
            self._waiting[follower] -= 1
            if not self._waiting[follower]:
                self.ready[follower] = None
                heapq.heappush(self._heap, self._key[follower])
                released.append(follower)
        return released

    def grow(
        self,
        candidates: Iterable[_Unit],
        take: Callable[[_Unit], bool],
        related: Callable[[_Unit], Iterable[_Unit]] = lambda _: (),
    ) -> None:
        """Offer ready units to `take`. For each that it takes, also offer the `related` and the newly ready ones."""
        pending = list(candidates)
        for unit in pending:  # It grows meanwhile.
            if unit in self.ready and take(unit):
                pending += self.done(unit)
                pending += related(unit)


class _Orderer:
    """Finds the loops, orders them among the other tasks, and fuses statements as they become ready."""

    def __init__(self, schedule: Schedule, options: Options) -> None:
        self.schedule = schedule
        self.options = options
        self.tasks = list(schedule.tasks())
        self.position = {task: position for position, task in enumerate(self.tasks)}
        self.error_words = {task.error_word for task in self.tasks if isinstance(task, Verify)}
        self.writers, self.readers = users_of_buffers(self.tasks)

    def _needs(self, task: Task) -> list[Task]:
        """The writers of what it reads, and any `Clear` of what it writes."""
        needed = [writer for access in task.reads for writer in self.writers[access.buffer]]
        fellow_writers = [writer for access in task.writes for writer in self.writers[access.buffer]]
        return needed + [writer for writer in fellow_writers if isinstance(writer, Clear) and writer is not task]

    def _is_update(self, step: Step) -> bool:
        return isinstance(step, Statement) and step.target.buffer in self.schedule.updates

    def _priority(self, step: Step) -> _Priority:
        if isinstance(step, Loop | Sweep):
            return _Priority.LOOP
        if isinstance(step, Verify) or step.writes[0].buffer in self.error_words:
            return _Priority.CHECK
        if isinstance(step, Statement):
            return _Priority.UPDATE if self._is_update(step) else _Priority.STATEMENT
        return _Priority.LIBRARY_TASK

    def run(self) -> list[Step]:
        unit_of = self._find_loops()

        def needed_units(unit: Step) -> list[Step]:
            return [unit_of[needed] for task in tasks_of(unit) for needed in self._needs(task)]

        units = list(dict.fromkeys(unit_of[task] for task in self.tasks))
        agenda = _Agenda(units, needed_units, self._priority)
        steps: list[Step] = []
        for unit in agenda:
            released = agenda.done(unit)
            if isinstance(unit, Loop):
                self._finish_loop(unit, released, agenda)
            steps.append(self._kernel(unit, released, agenda) if isinstance(unit, Statement) else unit)
        return steps

    def _finish_loop(self, loop: Loop, released: list[Step], agenda: _Agenda[Step]) -> None:
        written = {task.writes[0].buffer for task in loop.body}
        loop.going = next((buffer for buffer in self.schedule.going if buffer in written), None)
        # What follows a loop that may stop must still run for every frame.
        if self.options.runs("widen-loops") and loop.going is None:
            agenda.grow(released, partial(self._absorb, loop))
        self._order_body(loop)

    def _find_loops(self) -> dict[Task, Step]:
        """For each task, its loop or else itself. The loops have neither a direction nor lags yet."""
        unit_of: dict[Task, Step] = {}
        # Readers come first, so that a whole chain of statements can follow its last one into a loop.
        for members in reversed(components(self.tasks, self._needs)):
            loop: Loop | None
            if is_cycle(members, self._needs):
                loop = Loop(members[0].space, direction=0)
            else:
                loop = self._loop_reading(members[0], unit_of)
            for task in members:
                unit_of[task] = loop or task
                if loop:
                    loop.body[task] = 0
        return unit_of

    def _loop_reading(self, task: Task, unit_of: dict[Task, Step]) -> Loop | None:
        """The loop that alone reads a statement's result, and only at the same step."""
        target = task.writes[0]
        if not (self.options.runs("widen-loops") and isinstance(task, Statement) and target.is_local(task.space)):
            return None
        readers = self.readers[target.buffer]
        units = {unit_of[reader] for reader in readers}
        if len(units) != 1:
            return None
        (loop,) = units
        if not isinstance(loop, Loop) or loop.space != task.space:
            return None
        reads = [access for reader in readers for access in reader.reads if access.buffer is target.buffer]
        return loop if all(access.is_local(task.space) for access in reads) else None

    def _absorb(self, loop: Loop, step: Step) -> bool:
        """Take into a loop a statement that reads its results at the same step, while they are in the cache."""
        if not isinstance(step, Statement) or step.space != loop.space or self._is_update(step):
            return False
        if step.assignment.is_shared_scatter:
            return False
        # The rows of one step belong to different sequences, so they can accumulate by sequence without a race.
        if step.groups is not None and not isinstance(step.groups, Owner):
            return False
        for access in step.reads:
            is_from_loop = any(writer in loop.body for writer in self.writers[access.buffer])
            if is_from_loop and not access.is_local(loop.space):
                return False
        loop.body[step] = 0
        return True

    def _order_body(self, loop: Loop) -> None:
        """Give a loop its direction, and its tasks their order and their lags."""
        members = sorted(loop.body, key=self.position.__getitem__)
        reads = []
        for reader in members:
            for access in reader.reads:
                steps = access.steps_back(loop.space) or 0
                reads += [(reader, writer, steps) for writer in self.writers[access.buffer] if writer in loop.body]
        plan = plan_loop(members, reads, members[0].location)
        same_iteration: defaultdict[Task, list[Task]] = defaultdict(list)
        for reader, writer, steps in reads:
            if plan.lags[reader] == plan.lags[writer] - plan.direction * steps:
                same_iteration[reader].append(writer)
        agenda = _Agenda(members, same_iteration.__getitem__, self._priority)
        loop.direction = plan.direction
        loop.body = {}
        for task in agenda:
            agenda.done(task)
            step = self._kernel_in_loop(task, plan.lags, agenda) if isinstance(task, Statement) else task
            loop.body[step] = plan.lags[task]

    def _kernel_in_loop(self, first: Statement, lags: dict[Task, int], agenda: _Agenda[Task]) -> Task:
        draft = KernelDraft(first, in_loop=True)

        def take(other: Task) -> bool:
            return isinstance(other, Statement) and lags[other] == lags[first] and draft.take(other)

        if self.options.runs("fuse"):
            agenda.grow(agenda.ready, take)
        return draft.finish()

    def _kernel(self, first: Statement, released: list[Step], agenda: _Agenda[Step]) -> Task:
        draft = KernelDraft(first, in_loop=False)

        def take(other: Step) -> bool:
            is_early_update = self._is_update(other) and not self._is_update(first)
            return isinstance(other, Statement) and not is_early_update and draft.take(other)

        if self.options.runs("fuse"):
            candidates = [*released, *self._relatives(first)]
            # Small statements without rows cost mostly their call, so even unrelated ones are worth joining.
            if first.space == NONE and is_small(first.domain):
                candidates += islice(agenda.ready, _MOST_UNRELATED)
            agenda.grow(candidates, take, self._relatives)
        return draft.finish()

    def _relatives(self, statement: Step) -> list[Task]:
        """The tasks that write the same buffer as a statement, or read the same rows."""
        assert isinstance(statement, Statement)
        local = dict.fromkeys(access.buffer for access in statement.reads if access.is_local(statement.space))
        relatives = list(self.writers[statement.target.buffer])
        for buffer in local:
            if buffer.type.size != 1:
                relatives += self.readers[buffer]
        return relatives
