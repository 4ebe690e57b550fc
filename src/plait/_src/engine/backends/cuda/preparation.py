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
            steps.append(Clear(NONE, step.location, step.result, [], 0))
        if isinstance(step, Kernel) and _is_one_large_scatter(step):
            steps += _as_shared_scatter(step)
            continue
        steps.append(step)
        if isinstance(step, ConvolveWeights):
            steps.append(_sum_of_parts(step, target))
    schedule.steps = steps


def _is_one_large_scatter(kernel: Kernel) -> bool:
    stores = [store for nest in kernel.nests for store in nest.assignments]
    if kernel.space != NONE or len(stores) != 1 or stores[0].index is None:
        return False
    return not any(is_small(nest.domain) for nest in kernel.nests if nest.assignments)


def _as_shared_scatter(kernel: Kernel) -> list[Step]:
    """With only one row, it is as good as a scatter from all rows, for which many blocks divide the entries."""
    (nest,) = (nest for nest in kernel.nests if nest.assignments)
    (store,) = nest.assignments
    assert store.combine
    start = identity(store.combine, store.value.dtype)
    shared = replace(kernel, nests=[Nest(nest.domain, [replace(store, fresh=False)])])
    return [Clear(NONE, kernel.location, store.target.buffer.whole(), [], start), shared]


def _sum_of_parts(task: ConvolveWeights, target: Target) -> Kernel:
    """Give the task several copies of its result, enough to fill the card. The kernel adds them up."""
    result, type = task.result.buffer, task.result.buffer.type
    count = max(2 * target.card.multiprocessors // max(typical(task.groups) * weight_tiles(task, typical), 1), 1)
    task.result = (parts := Buffer(f"{result}.parts", Type(type.dtype, NONE, (count, type.size)))).whole()
    total = Assignment(Access(result, NONE, (), 0, 0, (0, 1)), Load(parts.whole()), "add", fresh=True)
    return Kernel(NONE, task.location, [Nest((count, type.size), [total])])
