"""The kernels for stacks of matrices, but for their product: which one, and how many threads take each matrix."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.backends.cuda.cards import BLOCK, WARP
from plait._src.engine.backends.cuda.formulas import C_TYPES, truth
from plait._src.engine.compiler import stacks
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.stacks import StackTask
from plait._src.engine.ir.sizes import Extent, typical
from plait._src.engine.ir.types import FLOAT64, INDEX, Type

STACK_SHARED_BYTES = 8 * BLOCK
"""A number for each thread."""

_WORK_WORTH_A_BLOCK = 512
"""In multiplications. A matrix with fewer is factored by one thread."""
_FEW_LEADERS = 16
_LENGTH_WORTH_A_BLOCK = 512
_FACTORINGS: dict[type, str] = {
    stacks.SolveSystems: "solve",
    stacks.FindDeterminants: "determinant",
    stacks.FindCholeskyFactors: "cholesky",
}


class StackKernel(NamedTuple):
    function: str
    threads: Extent
    """How many one row can use."""


def stack_kernel(task: StackTask) -> StackKernel:
    """As in stacks.cuh, a crew is the threads that share one matrix, line or column."""
    element = C_TYPES[task.operands[0].buffer.type.dtype]
    if isinstance(task, stacks.FindLeaders):
        ascending = truth(isinstance(task, stacks.FindSmallest))
        if _wants_few(task):
            return StackKernel(f"few_leaders<{element}, {ascending}>", task.groups * WARP)
        return StackKernel(f"sorted_leaders<{element}, {ascending}>", task.groups * BLOCK)
    if isinstance(task, stacks.SumSoFar):
        # Only unsigned integers may wrap around.
        total = "double" if task.result.buffer.type.dtype.kind == "f" else "unsigned long long"
        backwards = truth(isinstance(task, stacks.SumBackwards))
        is_long = typical(task.height) >= _LENGTH_WORTH_A_BLOCK and typical(task.width) < BLOCK
        crew = BLOCK if is_long else 1
        return StackKernel(f"running_sum<{element}, {total}, {backwards}, {crew}>", task.groups * task.width * crew)
    work = task.height * task.depth * (task.depth + task.width)
    crew = 1 if isinstance(work, int) and work <= _WORK_WORTH_A_BLOCK else BLOCK
    return StackKernel(f"{_FACTORINGS[type(task)]}<{element}, {crew}>", task.groups * crew)


def _wants_few(task: StackTask) -> bool:
    return isinstance(task.width, int) and task.width <= _FEW_LEADERS


def stack_scratch(task: StackTask, in_loop: bool) -> Buffer | None:
    """Each matrix of a launch has its own."""
    if isinstance(task, stacks.Factoring):
        columns = task.depth + task.width if isinstance(task, stacks.SolveSystems) else task.depth
        type = Type(FLOAT64, task.space, (task.groups, task.height * columns))
    elif isinstance(task, stacks.FindLeaders) and not _wants_few(task):
        type = Type(INDEX, task.space, (task.groups, 2 * task.depth))
    else:
        return None
    return Buffer(f"{task.result.buffer}.scratch", type, depth=1 if in_loop else 0)
