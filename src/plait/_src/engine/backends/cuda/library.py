"""The kernel for each task, with its arguments and the grid that suits it."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arguments import Argument, SparsePart, checked_table, matrices, sparse_operand, windows
from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.kernels import C_TYPES, write_row_function
from plait._src.engine.backends.cuda.passes import WARP, power_of_two_from
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.tasks import (
    ApplyFilter,
    Clear,
    Convolve,
    Expand,
    Host,
    Kernel,
    MatrixTask,
    Multiply,
    MultiplyTransposed,
    SumFilterWeights,
    Task,
    WindowTask,
)
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.lookups import LookUp, Tally
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.sizes import Extent, typical, volume
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import NONE, Array

SLOTS = 256
"""The teams that can have rows of their own in a buffer, as the CPU's threads do."""
EXCHANGE_BYTES = 64
BY_COLUMN = "by column"
"""One more part of a sparse matrix: the numbers of its entries, sorted by column, and then their lines."""
PARAMETERS = "(const i64* words, const Rows* rows)"

_TILE, _TILE_PITCH = 64, 40
_SPARSE_ROUTINES: dict[type, str] = {
    Multiply: "sparse_multiply",
    MultiplyTransposed: "sparse_multiply_transposed",
    Expand: "expand",
}

Grid = Callable[[int, Geometry], tuple[int, int]]
"""From the number of rows to the blocks along each axis."""


@dataclass(frozen=True)
class Routine:
    """`body` is a kernel's. One that needs a `header` is the library's, and is compiled apart from any program."""

    body: str
    arguments: list[Argument]
    grid: Grid
    shared_bytes: int = EXCHANGE_BYTES
    header: str | None = None


@dataclass(frozen=True)
class Members:
    """For a map of rows to groups: where in this table each group's rows start, the last one's end, and those rows."""

    groups: RowMap

    def build(self, geometry: Geometry) -> Array:
        count = geometry.size(self.groups.source.rows)
        owners = checked_table(self.groups, geometry)[: geometry.size(self.groups.target.rows)]
        order = np.argsort(owners, kind="stable")
        return np.concatenate([np.searchsorted(owners[order], np.arange(count + 1)) + count + 1, order])


def runs_on_card(task: Task) -> bool:
    if not isinstance(task, Host):
        return True
    primitive = task.node.primitive
    return isinstance(primitive, LookUp | Tally) or (isinstance(primitive, Leaders) and not primitive.ascending)


def _tiles(height: int, width: int) -> int:
    return -(-height // _TILE) * -(-width // _TILE)


def weight_tiles(task: WindowTask, size: Callable[[Extent], int]) -> int:
    return _tiles(size(task.outputs), size(task.channels) * len(task.offsets))


def product_arguments(task: Multiply) -> list[Argument]:
    left, weights, *addend = task.operands
    operands = matrices(task.result, left, *addend) + [0] * 5 * (not addend)
    return [*operands, weights.buffer, weights.offset, *weights.strides, task.inner, task.depth, task.width]


def routine_for(task: Task, target: Target) -> Routine:
    if isinstance(task, Kernel):
        return _fused(task, target)
    if isinstance(task, WindowTask) or (isinstance(task, MatrixTask) and not task.is_sparse):
        return _tiled(task, target)
    element = C_TYPES[task.writes[0].buffer.type.dtype]
    match task:
        case Clear(result=result):
            count, bits = result.buffer.elements(SLOTS), struct.unpack("q", struct.pack("d", task.value))[0]
            return _spread(f"fill<{element}>", [result.buffer, count, bits], count, target)
        case ApplyFilter() | SumFilterWeights():
            name = "filter" if isinstance(task, ApplyFilter) else "filter_weights"
            arguments = [*sparse_operand(task), task.result.buffer, task.operands[1].buffer]
            return _spread(f"{name}<{element}>", [*arguments, *_by_column(task)], task.inner * task.width, target)
        case MatrixTask():
            arguments = [*sparse_operand(task), *matrices(task.result, *task.operands[1:]), *_by_column(task)]
            threads = task.inner * (BLOCK if isinstance(task, Expand) else task.width)
            return _spread(f"{_SPARSE_ROUTINES[type(task)]}<{element}>", arguments, threads, target)
    assert isinstance(task, Host)
    buffers, operand = [task.result.buffer, *(access.buffer for access in task.operands)], task.types[0]
    if isinstance(primitive := task.node.primitive, Leaders):
        sizes = volume(operand.shape[:-1]), operand.shape[-1], primitive.count
        return _spread(f"leaders<{C_TYPES[operand.dtype]}>", [*buffers, *sizes], sizes[0] * WARP, target)
    if isinstance(primitive, Tally):
        return _spread(f"tally<{element}>", [*buffers, operand.size, primitive.size], BLOCK, target)
    return _spread(f"look_up<{element}>", [*buffers, task.node.type.size, operand.size], task.node.type.size, target)


def _by_column(task: MatrixTask) -> list[Argument]:
    sums_columns = isinstance(task, MultiplyTransposed | SumFilterWeights)
    return [SparsePart(task.operands[0].buffer, BY_COLUMN)] * sums_columns


def addend_routine(task: Multiply, target: Target) -> Routine:
    name = f"copy_addend<{C_TYPES[task.result.buffer.type.dtype]}>"
    return _spread(name, product_arguments(task), task.inner * task.width, target, "dense.cuh")


def _spread(
    function: str, arguments: list[Argument], threads: Extent, target: Target, header: str = "indexed.cuh"
) -> Routine:
    """`threads` is how many one row can use."""

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return target.blocks(-(-rows * geometry.size(threads) // BLOCK)), 1

    return Routine(f"{function}({{words}}, *rows);", arguments, grid, header=header)


def _tiled(task: MatrixTask | WindowTask, target: Target) -> Routine:
    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        size = geometry.size
        if isinstance(task, Convolve):
            tiles = rows * size(task.groups) * _tiles(size(task.outputs), size(task.length))
        elif isinstance(task, WindowTask):
            tiles = size(task.result.buffer.type.shape[0] * task.groups) * weight_tiles(task, size)
        else:
            tiles = _tiles(
                rows * size(task.inner) if isinstance(task, Multiply) else size(task.depth), size(task.width)
            )
        return target.blocks(tiles), 1

    unit, result = target.unit_of(task), task.result.buffer
    if isinstance(task, Multiply):
        is_deep = "false" if task.operands[1].strides[1] == 1 else "true"
        function, arguments = f"multiply<{unit}, {is_deep}>", product_arguments(task)
    elif isinstance(task, MatrixTask):
        function = f"multiply_transposed<{unit}>"
        arguments = [*matrices(task.result, *task.operands), task.inner, task.depth, task.width]
    elif isinstance(task, Convolve):
        function, arguments = f"convolve<{unit}>", windows(task, result)
    else:
        function, arguments = f"convolve_weights<{unit}>", [*windows(task, result), result.type.shape[0]]
    shared_bytes = 2 * _TILE * _TILE_PITCH * result.type.dtype.itemsize
    return Routine(f"{function}({{words}}, *rows);", arguments, grid, shared_bytes, "dense.cuh")


def largest_nest(kernel: Kernel) -> int:
    return max((typical(volume(nest.domain)) for nest in kernel.nests), default=1)


def _fused(kernel: Kernel, target: Target) -> Routine:
    team = BLOCK if kernel.space == NONE else min(power_of_two_from(largest_nest(kernel) // 2), BLOCK)
    function, groups, teams_in_block = write_row_function(kernel, team), kernel.groups, BLOCK // team

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        teams = rows if groups is None else geometry.size(groups.source.rows)
        blocks = target.blocks(-(-(min(teams, SLOTS) if function.has_slots else teams) // teams_in_block))
        wanted = -(-geometry.size(function.width) // (2 * BLOCK)) if team == BLOCK else 1
        return blocks, max(target.blocks(blocks * wanted) // blocks, 1)

    if groups is None:
        return Routine(f"for_each_row<{team}>(*rows, {function.text});", function.arguments, grid)
    last = len(function.arguments)
    body = f"for_each_group<{team}>((const i64*)words[{last}], words[{last + 1}], {function.text});"
    return Routine(body, [*function.arguments, Members(groups), groups.source.rows], grid)
