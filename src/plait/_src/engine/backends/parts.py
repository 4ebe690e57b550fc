"""What a profile says of each task: its name, its source lines and its count of operations."""

from __future__ import annotations

from collections import Counter

from plait._src.base.location import Location
from plait._src.engine.backends import timing
from plait._src.engine.compiler.expressions import Apply
from plait._src.engine.compiler.printing import headline
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.stacks import MultiplyStacks
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Kernel, Loop, MatrixTask, Nest, Task, WindowTask
from plait._src.engine.ir.sizes import Extent, typical, volume


def _operations_of(nest: Nest) -> int:
    return sum(isinstance(x, Apply) for x in nest.expressions) + sum(x.combine is not None for x in nest.assignments)


def _operations(task: Task) -> Extent:
    """For each row. Those of a sparse product depend on its data, and are left out."""
    if isinstance(task, Kernel):
        return sum(volume(nest.domain) * _operations_of(nest) for nest in task.nests)
    if isinstance(task, Sweep):
        return sum(task.elements(nest) * _operations_of(nest) for nest in task.steps)
    is_dense = isinstance(task, WindowTask | MultiplyStacks) or (isinstance(task, MatrixTask) and not task.is_sparse)
    return 2 * task.work if is_dense else 0


def _lines(task: Task) -> tuple[tuple[Location, float], ...]:
    weights: Counter[Location] = Counter()
    for location, work in task.lines if isinstance(task, Kernel | Sweep) and task.lines else [(task.location, 1)]:
        weights[location] += max(typical(work), 1)
    return tuple((location, weight / weights.total()) for location, weight in weights.items())


class Parts:
    """A schedule's tasks, as a profile describes them."""

    def __init__(self, schedule: Schedule) -> None:
        self.described: dict[Task, tuple[timing.TimedPart, Extent]] = {}
        updated = {*schedule.updates, *schedule.updates.values()}
        for number, step in enumerate(schedule.steps):
            way = "forwards" if isinstance(step, Loop) and step.direction > 0 else "backwards"
            loop = f"loop {number}, {way} over {step.space}" if isinstance(step, Loop) else None
            for task in tasks_of(step):
                is_update = any(access.buffer in updated for access in task.writes)
                part = timing.TimedPart(headline(task), _lines(task), is_update, loop)
                self.described[task] = part, task.space.rows * _operations(task)
