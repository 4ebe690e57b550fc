"""The library's routine for each task, and its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cpu import dense, factoring, jit, running_sums, sorting, sparse, stack_products, windows
from plait._src.engine.backends.cpu.arcs import arc_library
from plait._src.engine.backends.cpu.assembly import Module
from plait._src.engine.backends.cpu.kept_weights import words_of
from plait._src.engine.backends.cpu.preparation import ANY_HEIGHT, Pack
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.records import Record, flattened
from plait._src.engine.backends.signatures import (
    NULL,
    Arcs,
    Convolution,
    DenseProduct,
    MatrixPlace,
    SparseProduct,
    Stacks,
)
from plait._src.engine.compiler import stacks, tasks
from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import DType

_Writer = Callable[..., Module]
"""Takes the target, the element type and any settings of its own."""

_DENSE_ROUTINES: dict[type, tuple[_Writer, str]] = {
    Pack: (dense.dense_library, "pack"),
    tasks.Multiply: (dense.dense_library, "multiply"),
    tasks.MultiplyTransposed: (dense.dense_library, "multiply_transposed"),
    tasks.Convolve: (windows.window_library, "convolve"),
    tasks.ConvolveWeights: (windows.window_library, "convolve_weights"),
    stacks.MultiplyStacks: (stack_products.stack_product_library, "multiply"),
    stacks.SolveSystems: (factoring.factoring_library, "solve"),
    stacks.FindDeterminants: (factoring.factoring_library, "determinant"),
    stacks.FindCholeskyFactors: (factoring.factoring_library, "cholesky"),
    stacks.FindLargest: (sorting.sorting_library, "largest"),
    stacks.FindSmallest: (sorting.sorting_library, "smallest"),
    stacks.SumForwards: (running_sums.running_sum_library, "forwards"),
    stacks.SumBackwards: (running_sums.running_sum_library, "backwards"),
}
_SPARSE_ROUTINES: dict[type, str] = {
    tasks.Multiply: "multiply",
    tasks.MultiplyTransposed: "multiply_transposed",
    tasks.Expand: "expand",
    tasks.ApplyFilter: "filter",
    tasks.SumFilterWeights: "filter_weights",
}


def library_call(task: tasks.Task) -> tuple[int, list[Argument]]:
    """The routine's address, and what to pass it."""
    dtype = task.reads[0].buffer.type.dtype
    if isinstance(task, tasks.MatrixTask) and task.is_sparse:
        arguments = sparse.SparseArguments(SparseProduct.of(task), task.totals or NULL)
        name = _SPARSE_ROUTINES[type(task)]
        return _linked(sparse.sparse_library, dtype)[name], flattened(arguments)
    if isinstance(task, SumOverArcs):
        routines = _linked(arc_library, task.result.buffer.type.dtype, task.shares)
        return routines["sum"], flattened(Arcs.of(task))
    write, name = _DENSE_ROUTINES[type(task)]
    return _linked(write, dtype)[name], flattened(_dense_arguments(task))


@functools.cache
def _linked(write: _Writer, dtype: DType, *settings: object) -> dict[str, int]:
    return jit.link(write(host_target(), dtype, *settings))


def _dense_arguments(task: tasks.Task) -> Record:
    match task:
        case Pack():
            packing = _packing(task.result.buffer, task.only_height)
            return dense.PackArguments(packing, MatrixPlace.of(task.operands[0]), task.depth, task.width)
        case tasks.Multiply():
            only_height = task.space.rows * task.inner if task.source else ANY_HEIGHT
            packing = _packing(task.operands[1].buffer, only_height)
            return dense.MultiplyArguments(DenseProduct.of(task), packing, *_for_each_thread(task.totals))
        case tasks.MultiplyTransposed():
            return dense.OuterArguments(DenseProduct.of(task), *_for_each_thread(task.scratch), task.totals or NULL)
        case tasks.WindowTask():
            return Convolution.of(task)
        case stacks.MultiplyStacks():
            return stack_products.StackProductArguments(Stacks.of(task), *_for_each_thread(task.totals))
        case stacks.StackTask():
            return Stacks.of(task)
    raise AssertionError(f"no native code for {task}")


def _packing(packed: Buffer, only_height: Extent) -> dense.WeightPacking:
    kept, is_filled = words_of(packed)
    return dense.WeightPacking(packed, kept, is_filled, only_height)


def _for_each_thread(buffer: Buffer | None) -> tuple[Argument, Extent]:
    """Memory that has a row for each thread, if there is any, and the pitch of those rows."""
    return (buffer, buffer.pitch) if buffer else (NULL, 0)
