"""What a GPU adds to a schedule."""

from __future__ import annotations

from dataclasses import replace

from plait._src.engine.backends.cuda.library import weight_tiles
from plait._src.engine.backends.cuda.stacks import stack_scratch
from plait._src.engine.backends.cuda.sweeps.homes import sweep_scratch
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.fusion import is_small
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.stacks import StackTask
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import (
    Assignment,
    Clear,
    ConvolveWeights,
    Kernel,
    MultiplyTransposed,
    Nest,
    SumFilterWeights,
)
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.types import NONE, Type


def prepare(schedule: Schedule, target: Target) -> None:
    """Add the library's scratch memory, and the steps that its sums over all rows need around them."""
    steps: list[Step] = []
    for step in schedule.steps:
        for task in tasks_of(step):
            if isinstance(task, StackTask):
                task.scratch = stack_scratch(task, in_loop=task is not step)
        if isinstance(step, Sweep):
            step.scratch = sweep_scratch(step, target)
        if isinstance(step, MultiplyTransposed | SumFilterWeights) and step.is_sparse:
            steps.append(Clear(NONE, step.location, step.result, operands=[], value=0))
        if isinstance(step, Kernel) and _is_one_large_scatter(step):
            steps += _as_shared_scatter(step)
            continue
        steps.append(step)
        if isinstance(step, ConvolveWeights):
            steps.append(_sum_of_parts(step, target))
    schedule.steps = steps


def _is_one_large_scatter(kernel: Kernel) -> bool:
    assignments = [assignment for nest in kernel.nests for assignment in nest.assignments]
    if kernel.space != NONE or len(assignments) != 1 or assignments[0].index is None:
        return False
    return not any(is_small(nest.domain) for nest in kernel.nests if nest.assignments)


def _as_shared_scatter(kernel: Kernel) -> list[Step]:
    """With only one row, it is as good as a scatter from all rows, for which many blocks divide the entries."""
    (nest,) = (nest for nest in kernel.nests if nest.assignments)
    (assignment,) = nest.assignments
    assert assignment.combine
    start = identity(assignment.combine, assignment.value.dtype)
    shared = replace(kernel, nests=[Nest(nest.domain, [replace(assignment, fresh=False)])])
    return [Clear(NONE, kernel.location, assignment.target.buffer.whole(), operands=[], value=start), shared]


def _sum_of_parts(task: ConvolveWeights, target: Target) -> Kernel:
    """Give the task several copies of its result, enough to fill the card. The kernel adds them up."""
    result = task.result.buffer
    type = result.type
    tiles = max(typical(task.groups) * weight_tiles(task, typical), 1)
    count = max(2 * target.card.multiprocessors // tiles, 1)
    parts = Buffer(f"{result}.parts", Type(type.dtype, NONE, (count, type.size)))
    task.result = parts.whole()
    same_for_all_parts = Access(result, NONE, path=(), pitch=0, offset=0, strides=(0, 1))
    total = Assignment(same_for_all_parts, Load(parts.whole()), "add", fresh=True)
    return Kernel(NONE, task.location, [Nest((count, type.size), [total])])
