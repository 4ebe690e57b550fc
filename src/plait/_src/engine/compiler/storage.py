"""Giving each buffer no more rows than its readers need."""

from __future__ import annotations

from collections import defaultdict

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Host, Kernel, Loop, Task, WindowTask
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.types import NONE

_LONGEST_HISTORY = 16
"""With a longer delay, that many steps of the whole batch could exceed the sequences themselves."""


def _is_result(schedule: Schedule, buffer: Buffer) -> bool:
    return buffer.external or buffer in schedule.updates


def drop_unread_stores(schedule: Schedule) -> None:
    """Remove the stores whose values reach all their readers in registers."""
    read = {access.buffer for task in schedule.tasks() for access in task.reads}
    for task in schedule.tasks():
        for nest in task.nests if isinstance(task, Kernel) else ():
            nest.assignments = [
                x for x in nest.assignments if x.target.buffer in read or _is_result(schedule, x.target.buffer)
            ]


def _reads_last_step(reader: Task, access: Access, loop: Step) -> bool:
    """No later step takes the place of a sequence that has ended, so its last one is still there after the loop."""
    if not (isinstance(loop, Loop) and loop.going is None and isinstance(reader, Kernel)):
        return False
    last = Frame(loop.space, -1 if loop.direction > 0 else 0)
    return access.space == access.buffer.type.space and access.path == (last,)


def shrink_buffers(schedule: Schedule) -> None:
    """A value used within one row of one kernel gets a row per thread; one used within a loop gets a few steps."""
    uses: defaultdict[Buffer, list[tuple[Step, Task, Access]]] = defaultdict(list)
    for step in schedule.steps:
        for task in tasks_of(step):
            for access in (*task.reads, *task.writes):
                uses[access.buffer].append((step, task, access))
    for buffer, every_use in uses.items():
        step, task, _ = every_use[0]
        found = [(other, user, x) for other, user, x in every_use if not _reads_last_step(user, x, step)]
        distances = [access.steps_back(user.space) for _, user, access in found]
        if _is_result(schedule, buffer) or buffer.type.space == NONE or None in distances:
            continue
        # Host tasks and convolutions address whole buffers.
        if any(other is not step or isinstance(user, Host | WindowTask | Sweep) for other, user, _ in found):
            continue
        furthest = max(abs(distance or 0) for distance in distances)
        if isinstance(task, Kernel) and furthest == 0 and all(user is task for _, user, _ in every_use):
            buffer.per_thread = True
        elif isinstance(step, Loop) and not any(step.body.values()) and furthest < _LONGEST_HISTORY:
            buffer.depth = furthest + 1
