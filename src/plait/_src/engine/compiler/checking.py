"""Checks of a finished schedule that do not trust the code that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from plait._src.base.errors import InvalidProgram
from plait._src.engine.compiler.memory import Lifetime, MemoryPlan, lifetimes
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.tasks import Kernel, Loop, Nest, Task


def check_schedule(schedule: Schedule, plan: MemoryPlan) -> None:
    """Raise if a task could read what is not yet written, or two live buffers could overlap."""
    if fault := _undefined_read(schedule) or _overlap(schedule, plan):
        raise InvalidProgram(f"{fault}\n{format_schedule(schedule)}")


def _undefined_read(schedule: Schedule) -> str:
    """What is wrong, or nothing."""
    defined = set(schedule.inputs)
    for step in schedule.steps:
        written_in_step = {access.buffer for task in tasks_of(step) for access in task.writes}
        has_lags = isinstance(step, Loop) and step.has_lags
        for task in tasks_of(step):
            for part in _parts(task):
                for access in part.reads:
                    back = access.steps_back(task.space) or 0
                    may_look_back = isinstance(step, Loop) and (has_lags or back * step.direction > 0)
                    is_carried = may_look_back and access.buffer in written_in_step
                    if access.buffer not in defined and not is_carried:
                        return f"{access} is read before it is written"
                    if access.buffer.depth and abs(back) >= access.buffer.depth:
                        return f"{access} is older than the {access.buffer.depth} steps that are kept"
                defined.update(access.buffer for access in part.writes)
    for buffer in schedule.outputs:
        if buffer not in defined:
            return f"{buffer} is never written"
    return ""


def _parts(task: Task) -> Sequence[Nest | Task]:
    """Each does all its reads before its writes."""
    return task.nests if isinstance(task, Kernel) else [task]


def _overlap(schedule: Schedule, plan: MemoryPlan) -> str:
    """What is wrong, or nothing."""
    tenants: defaultdict[int, list[tuple[Lifetime, str]]] = defaultdict(list)
    for buffer, lifetime in lifetimes(schedule).items():
        tenants[plan.slot_of[buffer]].append((lifetime, buffer.name))
    for of_one_slot in tenants.values():
        for (earlier, earlier_name), (later, later_name) in pairwise(sorted(of_one_slot)):
            if later.first <= earlier.last:
                return f"{earlier_name} and {later_name} share memory while both are live"
    return ""
