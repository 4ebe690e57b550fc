"""The kernel for each task, with its arguments and the grid that suits it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait._src.engine.backends.arguments import SparsePart
from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.fused import fused_routine
from plait._src.engine.backends.cuda.passes import WARP
from plait._src.engine.backends.cuda.routine import SLOTS, Grid, Routine
from plait._src.engine.backends.cuda.stacks import STACK_SHARED_BYTES, stack_kernel
from plait._src.engine.backends.cuda.structs import ColumnSums, SplitConvolution
from plait._src.engine.backends.cuda.sweeps.writing import sweep_routine
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.backends.records import Record, flattened
from plait._src.engine.backends.signatures import Arcs, Convolution, DenseProduct, Filling, SparseProduct, Stacks
from plait._src.engine.compiler.arcs import SumOverArcs
from plait._src.engine.compiler.stacks import MultiplyStacks, StackTask
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import (
    ApplyFilter,
    Clear,
    Convolve,
    Expand,
    Kernel,
    MatrixTask,
    Multiply,
    MultiplyTransposed,
    SumFilterWeights,
    Task,
    WindowTask,
)
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent

BY_COLUMN = "by column"
"""One more part of a sparse matrix: the numbers of its entries, sorted by column, and then their lines."""
PARAMETERS = "(const i64* words, const Rows* rows)"

_TILE, _TILE_DEPTH = 64, 32
_PATCH_HEIGHT, _PATCH_WIDTH, _PATCH_PITCH = 16, 32, 40
_SPARSE_ROUTINES: dict[type, str] = {
    Multiply: "sparse_multiply",
    MultiplyTransposed: "sparse_multiply_transposed",
    Expand: "expand",
    ApplyFilter: "filter",
    SumFilterWeights: "filter_weights",
}


def _tiles(height: int, width: int) -> int:
    return -(-height // _TILE) * -(-width // _TILE)


def weight_tiles(task: WindowTask, size: Callable[[Extent], int]) -> int:
    return _tiles(size(task.outputs), size(task.channels) * len(task.offsets))


def routine_for(task: Task, target: Target) -> Routine:
    if isinstance(task, Kernel):
        return fused_routine(task, target)
    if isinstance(task, Sweep):
        return sweep_routine(task, target)
    if isinstance(task, WindowTask | MultiplyStacks):
        return _tiled(task, target)
    if isinstance(task, MatrixTask) and not task.is_sparse:
        return _in_patches(task, target)
    element = C_TYPES[task.writes[0].buffer.type.dtype]
    match task:
        case Clear():
            return _spread(f"fill<{element}>", Filling.of(task, SLOTS), task.result.buffer.elements(SLOTS), target)
        case MatrixTask():
            threads = task.inner * (BLOCK if isinstance(task, Expand) else task.width)
            return _spread(f"{_SPARSE_ROUTINES[type(task)]}<{element}>", _sparse_arguments(task), threads, target)
        case StackTask():
            kernel = stack_kernel(task)
            routine = _spread(kernel.function, Stacks.of(task), kernel.threads, target, "stacks.cuh")
            return replace(routine, shared_bytes=STACK_SHARED_BYTES)
        case SumOverArcs():
            name = f"sum_of_shares<{element}, {task.into.name}>" if task.shares else f"log_sum_over_arcs<{element}>"
            return _spread(name, Arcs.of(task), task.result.buffer.type.size, target, "arcs.cuh")
    raise AssertionError(f"a GPU has no routine for {type(task).__name__}")


def _sparse_arguments(task: MatrixTask) -> Record:
    if isinstance(task, MultiplyTransposed | SumFilterWeights):
        return ColumnSums(SparseProduct.of(task), SparsePart(task.operands[0].buffer, BY_COLUMN))
    return SparseProduct.of(task)


def addend_routine(task: Multiply, target: Target) -> Routine:
    name = f"copy_addend<{C_TYPES[task.result.buffer.type.dtype]}>"
    return _spread(name, DenseProduct.of(task), task.inner * task.width, target, "products.cuh")


def _spread(function: str, arguments: Record, threads: Extent, target: Target, header: str = "indexed.cuh") -> Routine:
    """`threads` is how many one row can use."""

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return target.blocks(-(-rows * geometry.size(threads) // BLOCK)), 1

    return Routine(f"{function}({{words}}, *rows);", flattened(arguments), grid, header=header)


def _in_patches(task: MatrixTask, target: Target) -> Routine:
    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        height = rows * geometry.size(task.inner) if isinstance(task, Multiply) else geometry.size(task.depth)
        return target.blocks(-(-height // _PATCH_HEIGHT) * -(-geometry.size(task.width) // _PATCH_WIDTH)), 1

    name = "multiply" if isinstance(task, Multiply) else "multiply_transposed"
    elements = BLOCK // WARP * _PATCH_HEIGHT * _PATCH_PITCH
    return _on_units(
        task, f"{name}<{target.unit_of(task)}>", DenseProduct.of(task), grid, elements, "products.cuh", target
    )


def _tiled(task: WindowTask | MultiplyStacks, target: Target) -> Routine:
    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        size = geometry.size
        if isinstance(task, Convolve):
            tiles = rows * size(task.groups) * _tiles(size(task.outputs), size(task.length))
        elif isinstance(task, MultiplyStacks):
            tiles = rows * size(task.groups) * _tiles(size(task.height), size(task.width))
        else:
            tiles = size(task.result.buffer.type.shape[0] * task.groups) * weight_tiles(task, size)
        return target.blocks(tiles), 1

    unit, result = target.unit_of(task), task.result.buffer
    arguments: Record
    if isinstance(task, MultiplyStacks):
        left, right = task.operands
        are_deep = f"{left.strides[2] == 1}, {right.strides[2] != 1}".lower()
        function, arguments = f"multiply_stacks<{unit}, {are_deep}>", Stacks.of(task)
    elif isinstance(task, Convolve):
        function, arguments = f"convolve<{unit}>", Convolution.of(task)
    else:
        function, arguments = f"convolve_weights<{unit}>", SplitConvolution(Convolution.of(task), result.type.shape[0])
    return _on_units(task, function, arguments, grid, 2 * _TILE * _TILE_DEPTH, "dense.cuh", target)


def _on_units(
    task: MatrixTask | WindowTask | MultiplyStacks,
    function: str,
    arguments: Record,
    grid: Grid,
    shared_elements: int,
    header: str,
    target: Target,
) -> Routine:
    """Without tensor cores it needs all the registers."""
    shared_bytes, at_once = shared_elements * task.result.buffer.type.dtype.itemsize, 2 if target.rounds(task) else 1
    return Routine(f"{function}({{words}}, *rows);", flattened(arguments), grid, shared_bytes, header, at_once=at_once)
