"""Ordering tasks: each strongly connected component becomes a loop, and neighbouring statements become kernels."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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


def order_tasks(schedule: Schedule, options: Options) -> list[Step]:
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
            if (unit := self._units[heapq.heappop(self._heap)[1]]) in self.ready:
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

    def grow(self, candidates: Iterable[_Unit], take: Callable[[_Unit], Iterable[_Unit] | None]) -> None:
        """Offer ready units to `take`, which refuses with None or accepts by naming more candidates."""
        pending = list(candidates)
        for unit in pending:
            if unit in self.ready and (more := take(unit)) is not None:
                pending += [*self.done(unit), *more]


class _Orderer:
    def __init__(self, schedule: Schedule, options: Options) -> None:
        self.schedule, self.options = schedule, options
        self.tasks = list(schedule.tasks())
        self.position = {task: position for position, task in enumerate(self.tasks)}
        self.error_words = {task.operands[1].buffer for task in self.tasks if isinstance(task, Verify)}
        self.writers, self.readers = users_of_buffers(self.tasks)

    def _needs(self, task: Task) -> list[Task]:
        needed = [writer for access in task.reads for writer in self.writers[access.buffer]]
        fellows = [writer for access in task.writes for writer in self.writers[access.buffer]]
        return needed + [x for x in fellows if isinstance(x, Clear) and x is not task]

    def _is_update(self, step: Step) -> bool:
        return isinstance(step, Statement) and step.assignment.target.buffer in self.schedule.updates

    def _priority(self, step: Step) -> int:
        """Indices are checked first, so that no function of the user's is called with what a bad one fetched.

        Statements wait for products, so that more of them are ready to fuse. Updates wait for every read.
        """
        if isinstance(step, Loop | Sweep):
            return 3
        if isinstance(step, Verify) or step.writes[0].buffer in self.error_words:
            return 0
        if isinstance(step, Statement):
            return 4 if self._is_update(step) else 2
        return 1

    def run(self) -> list[Step]:
        unit_of = self._find_loops()
        units = list(dict.fromkeys(unit_of[task] for task in self.tasks))
        agenda = _Agenda(
            units, lambda unit: (unit_of[x] for t in tasks_of(unit) for x in self._needs(t)), self._priority
        )
        steps: list[Step] = []
        for unit in agenda:
            released = agenda.done(unit)
            if isinstance(unit, Loop):
                written = {task.writes[0].buffer for task in unit.body}
                unit.going = next((buffer for buffer in self.schedule.going if buffer in written), None)
                # What follows a loop that may stop must still run for every frame.
                if self.options.runs("widen-loops") and unit.going is None:
                    agenda.grow(released, lambda other, loop=unit: self._absorb(loop, other))  # type: ignore[misc]
                self._order_body(unit)
            steps.append(self._kernel(unit, released, agenda) if isinstance(unit, Statement) else unit)
        return steps

    def _find_loops(self) -> dict[Task, Step]:
        unit_of: dict[Task, Step] = {}
        # Readers come first, so that a whole chain of statements can follow its last one into a loop.
        for members in reversed(components(self.tasks, self._needs)):
            loop = (
                Loop(members[0].space, 0) if is_cycle(members, self._needs) else self._loop_reading(members[0], unit_of)
            )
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
        if len(units) != 1 or not isinstance(loop := units.pop(), Loop) or loop.space != task.space:
            return None
        local = all(x.is_local(task.space) for reader in readers for x in reader.reads if x.buffer is target.buffer)
        return loop if local else None

    def _absorb(self, loop: Loop, step: Step) -> tuple[()] | None:
        """Take into a loop a statement that reads its results at the same step, while they are in the cache."""
        if not isinstance(step, Statement) or step.space != loop.space or self._is_update(step):
            return None
        if step.assignment.is_shared_scatter:
            return None
        # The rows of one step belong to different sequences, so they can accumulate by sequence without a race.
        if step.groups is not None and not isinstance(step.groups, Owner):
            return None
        if not all(x.is_local(loop.space) for x in step.reads if any(w in loop.body for w in self.writers[x.buffer])):
            return None
        loop.body[step] = 0
        return ()

    def _order_body(self, loop: Loop) -> None:
        members = sorted(loop.body, key=self.position.__getitem__)
        reads = [
            (task, writer, access.steps_back(loop.space) or 0)
            for task in members
            for access in task.reads
            for writer in self.writers[access.buffer]
            if writer in loop.body
        ]
        plan = plan_loop(members, reads, members[0].location)
        same_iteration: defaultdict[Task, list[Task]] = defaultdict(list)
        for reader, writer, steps in reads:
            if plan.lags[reader] == plan.lags[writer] - plan.direction * steps:
                same_iteration[reader].append(writer)
        agenda = _Agenda(members, same_iteration.__getitem__, self._priority)
        loop.direction, loop.body = plan.direction, {}
        for task in agenda:
            agenda.done(task)
            lag = plan.lags[task]
            if isinstance(task, Statement):
                draft = KernelDraft(task, in_loop=True)

                def take(other: Task, draft: KernelDraft = draft, lag: int = lag) -> tuple[()] | None:
                    return (
                        () if isinstance(other, Statement) and plan.lags[other] == lag and draft.take(other) else None
                    )

                agenda.grow(agenda.ready if self.options.runs("fuse") else (), take)
                task = draft.finish()
            loop.body[task] = lag

    def _kernel(self, first: Statement, released: list[Step], agenda: _Agenda[Step]) -> Task:
        draft = KernelDraft(first, in_loop=False)

        def take(other: Step) -> list[Task] | None:
            fits = isinstance(other, Statement) and self._is_update(other) <= self._is_update(first)
            return self._relatives(other) if fits and isinstance(other, Statement) and draft.take(other) else None

        if self.options.runs("fuse"):
            # Small statements without rows cost mostly their call, so even unrelated ones are worth joining.
            others = list(islice(agenda.ready, 256)) if first.space == NONE and is_small(first.domain) else []
            agenda.grow([*released, *self._relatives(first), *others], take)
        return draft.finish()

    def _relatives(self, statement: Statement) -> list[Task]:
        """The tasks that write the same buffer, or read the same rows."""
        shared = {x.buffer: None for x in statement.reads if x.is_local(statement.space) and x.buffer.type.size != 1}
        return [*self.writers[statement.assignment.target.buffer], *(task for x in shared for task in self.readers[x])]
