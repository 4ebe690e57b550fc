"""Checks of a finished schedule that do not trust the code that made it."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from plait._src.base.errors import InvalidProgram
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.memory import MemoryPlan, lifetimes
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.tasks import Kernel, Loop, Task


def check_schedule(schedule: Schedule, plan: MemoryPlan) -> None:
    """Raise if a task could read what is not yet written, or two live buffers could overlap."""
    if fault := _undefined_read(schedule) or _overlap(schedule, plan):
        raise InvalidProgram(f"{fault}\n{format_schedule(schedule)}")


def _undefined_read(schedule: Schedule) -> str:
    defined = set(schedule.inputs)
    for step in schedule.steps:
        carried = {access.buffer for task in tasks_of(step) for access in task.writes} if isinstance(step, Loop) else ()
        lagged = isinstance(step, Loop) and any(step.body.values())
        for task in tasks_of(step):
            for reads, writes in _phases(task):
                for access in reads:
                    back = access.steps_back(task.space) or 0
                    earlier = isinstance(step, Loop) and (lagged or back * step.direction > 0)
                    if access.buffer not in defined and not (earlier and access.buffer in carried):
                        return f"{access} is read before it is written"
                    if access.buffer.depth and abs(back) >= access.buffer.depth:
                        return f"{access} is older than the {access.buffer.depth} steps that are kept"
                defined.update(writes)
    return next((f"{buffer} is never written" for buffer in schedule.outputs if buffer not in defined), "")


def _phases(task: Task) -> list[tuple[list[Access], list[Buffer]]]:
    if isinstance(task, Kernel):
        return [(nest.reads, [store.target.buffer for store in nest.assignments]) for nest in task.nests]
    return [(task.reads, [access.buffer for access in task.writes])]


def _overlap(schedule: Schedule, plan: MemoryPlan) -> str:
    tenants: defaultdict[int, list[tuple[int, int, str]]] = defaultdict(list)
    for buffer, (first, last) in lifetimes(schedule).items():
        tenants[plan.slot_of[buffer]].append((first, last, buffer.name))
    for spans in map(sorted, tenants.values()):
        for (_, last, earlier), (first, _, later) in pairwise(spans):
            if first <= last:
                return f"{earlier} and {later} share memory while both are live"
    return ""
