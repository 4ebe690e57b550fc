"""What a profile says of each task: its name, its source lines and its count of operations."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from plait._src.base.location import Location
from plait._src.engine.backends import timing
from plait._src.engine.compiler.expressions import Apply
from plait._src.engine.compiler.printing import direction_name, headline
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.stacks import MultiplyStacks
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Kernel, Loop, MatrixTask, Nest, Task, WindowTask
from plait._src.engine.ir.sizes import Extent, typical, volume


def _operations_of(nest: Nest) -> int:
    """For each element of its domain."""
    applied = [item for item in nest.expressions if isinstance(item, Apply)]
    combining = [assignment for assignment in nest.assignments if assignment.combine is not None]
    return len(applied) + len(combining)


def _operations(task: Task) -> Extent:
    """For each row. Those of a sparse product depend on its data, and are left out."""
    if isinstance(task, Kernel):
        return sum(volume(nest.domain) * _operations_of(nest) for nest in task.nests)
    if isinstance(task, Sweep):
        return sum(task.elements(nest) * _operations_of(nest) for nest in task.steps)
    is_dense = isinstance(task, WindowTask | MultiplyStacks) or (isinstance(task, MatrixTask) and not task.is_sparse)
    return 2 * task.work if is_dense else 0


def _lines(task: Task) -> tuple[timing.LineShare, ...]:
    """The source lines that a task came from, each with its share of the work."""
    if not (isinstance(task, Kernel | Sweep) and task.lines):
        return (timing.LineShare(task.location, 1.0),)
    weights: Counter[Location] = Counter()
    for location, work in task.lines:
        weights[location] += max(typical(work), 1)
    return tuple(timing.LineShare(location, weight / weights.total()) for location, weight in weights.items())


def _loop_name(loop: Loop, number: int) -> str:
    return f"loop {number}, {direction_name(loop.direction)} over {loop.space}"


class TaskDescription(NamedTuple):
    part: timing.TimedPart
    operations: Extent
    """Of all its rows."""


class Parts:
    """A schedule's tasks, as a profile describes them."""

    def __init__(self, schedule: Schedule) -> None:
        self.described: dict[Task, TaskDescription] = {}
        updated = {*schedule.updates, *schedule.updates.values()}
        for number, step in enumerate(schedule.steps):
            loop = _loop_name(step, number) if isinstance(step, Loop) else None
            for task in tasks_of(step):
                is_update = any(access.buffer in updated for access in task.writes)
                part = timing.TimedPart(headline(task), _lines(task), is_update, loop)
                self.described[task] = TaskDescription(part, task.space.rows * _operations(task))
