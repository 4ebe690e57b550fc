"""Giving each buffer no more rows than its readers need."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.carries import last_frame
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Host, Kernel, Loop, Task, WindowTask
from plait._src.engine.ir.types import NONE

_LONGEST_HISTORY = 16
"""With a longer delay, that many steps of the whole batch could exceed the sequences themselves."""


class _TaskAccess(NamedTuple):
    """A read or a write, by a task that is `step` or is in its body."""

    step: Step
    task: Task
    access: Access


def drop_unread_assignments(schedule: Schedule) -> None:
    """Remove the assignments whose values reach all their readers in registers.

    Before: a[i] = exp(x[i]);  b[i] = exp(x[i]) + 1.  After: b[i] = exp(x[i]) + 1, if nothing else reads `a`.
    """
    read = {access.buffer for task in schedule.tasks() for access in task.reads}

    def is_needed(buffer: Buffer) -> bool:
        return buffer in read or schedule.is_result(buffer)

    for task in schedule.tasks():
        if isinstance(task, Kernel):
            for nest in task.nests:
                nest.assignments = [x for x in nest.assignments if is_needed(x.target.buffer)]


def _reads_last_step(use: _TaskAccess, loop: Step) -> bool:
    """No later step takes the place of a sequence that has ended, so its last one is still there after the loop."""
    if not (isinstance(loop, Loop) and loop.going is None and isinstance(use.task, Kernel)):
        return False
    access = use.access
    return access.space == access.buffer.type.space and access.path == (last_frame(loop.space, loop.direction),)


def shrink_buffers(schedule: Schedule) -> None:
    """A value used within one row of one kernel gets a row per thread; one used within a loop gets a few steps."""
    uses: defaultdict[Buffer, list[_TaskAccess]] = defaultdict(list)
    for step in schedule.steps:
        for task in tasks_of(step):
            for access in (*task.reads, *task.writes):
                uses[access.buffer].append(_TaskAccess(step, task, access))
    for buffer, its_uses in uses.items():
        if buffer.type.space != NONE and not schedule.is_result(buffer):
            _shrink(buffer, its_uses)


def _shrink(buffer: Buffer, uses: list[_TaskAccess]) -> None:
    step, task, _ = uses[0]
    furthest = 0
    for use in uses:
        if _reads_last_step(use, step):
            continue
        distance = use.access.steps_back(use.task.space)
        addresses_whole_buffers = isinstance(use.task, Host | WindowTask | Sweep)
        if distance is None or use.step is not step or addresses_whole_buffers:
            return
        furthest = max(furthest, abs(distance))
    if isinstance(task, Kernel) and furthest == 0 and all(use.task is task for use in uses):
        buffer.per_thread = True
    elif isinstance(step, Loop) and not step.has_lags and furthest < _LONGEST_HISTORY:
        buffer.depth = furthest + 1
