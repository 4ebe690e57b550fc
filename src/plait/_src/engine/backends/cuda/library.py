"""The kernel for each task, with its arguments and the grid that suits it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait._src.engine.backends.arguments import SparsePart
from plait._src.engine.backends.cuda.cards import BLOCK, WARP
from plait._src.engine.backends.cuda.formulas import C_TYPES, truth
from plait._src.engine.backends.cuda.fused import fused_routine
from plait._src.engine.backends.cuda.routine import TEAM_ROWS, Grid, Routine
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

# As in dense.cuh.
_TILE = 64
_TILE_DEPTH = 32
# As in products.cuh.
_PATCH_HEIGHT = 16
_PATCH_WIDTH = 32
_PATCH_PITCH = 40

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
    """How many tiles cover one group's weights."""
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
            threads = task.result.buffer.elements(TEAM_ROWS)
            return _spread(f"fill<{element}>", Filling.of(task, TEAM_ROWS), threads, target)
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
    """A routine that spreads its work over any grid. `threads` is how many one row can use."""

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return target.blocks(-(-rows * geometry.size(threads) // BLOCK)), 1

    return Routine(f"{function}({{words}}, *rows);", flattened(arguments), grid, header=header)


def _in_patches(task: MatrixTask, target: Target) -> Routine:
    """A dense product, with a block for each patch of its result."""

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        height = rows * geometry.size(task.inner) if isinstance(task, Multiply) else geometry.size(task.depth)
        patches_down = -(-height // _PATCH_HEIGHT)
        patches_across = -(-geometry.size(task.width) // _PATCH_WIDTH)
        return target.blocks(patches_down * patches_across), 1

    name = "multiply" if isinstance(task, Multiply) else "multiply_transposed"
    function = f"{name}<{target.unit_of(task)}>"
    shared_elements = BLOCK // WARP * _PATCH_HEIGHT * _PATCH_PITCH
    return _on_units(task, function, DenseProduct.of(task), grid, shared_elements, "products.cuh", target)


def _tiled(task: WindowTask | MultiplyStacks, target: Target) -> Routine:
    """A convolution or a product of stacks, with a block for each tile of its result."""

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        size = geometry.size
        if isinstance(task, Convolve):
            tiles = rows * size(task.groups) * _tiles(size(task.outputs), size(task.length))
        elif isinstance(task, MultiplyStacks):
            tiles = rows * size(task.groups) * _tiles(size(task.height), size(task.width))
        else:
            parts = task.result.buffer.type.shape[0]
            tiles = size(parts * task.groups) * weight_tiles(task, size)
        return target.blocks(tiles), 1

    unit = target.unit_of(task)
    arguments: Record
    if isinstance(task, MultiplyStacks):
        # An operand is deep if the terms of a sum are neighbours in its memory.
        left, right = task.operands
        is_left_deep = left.strides[2] == 1
        is_right_deep = right.strides[2] != 1
        function = f"multiply_stacks<{unit}, {truth(is_left_deep)}, {truth(is_right_deep)}>"
        arguments = Stacks.of(task)
    elif isinstance(task, Convolve):
        function = f"convolve<{unit}>"
        arguments = Convolution.of(task)
    else:
        function = f"convolve_weights<{unit}>"
        arguments = SplitConvolution(Convolution.of(task), parts=task.result.buffer.type.shape[0])
    shared_elements = 2 * _TILE * _TILE_DEPTH
    return _on_units(task, function, arguments, grid, shared_elements, "dense.cuh", target)


def _on_units(
    task: MatrixTask | WindowTask | MultiplyStacks,
    function: str,
    arguments: Record,
    grid: Grid,
    shared_elements: int,
    header: str,
    target: Target,
) -> Routine:
    """A routine that multiplies by one of the units of units.cuh."""
    return Routine(
        f"{function}({{words}}, *rows);",
        flattened(arguments),
        grid,
        shared_bytes=shared_elements * task.result.buffer.type.dtype.itemsize,
        header=header,
        at_once=2 if target.rounds(task) else 1,  # Without tensor cores, one block needs all the registers.
    )
