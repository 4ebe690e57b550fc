"""The product of two stacks of matrices, on the tile of the shared product."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.cpu.assembly import Module, Pointer, Term, Variable
from plait._src.engine.backends.cpu.dense import TALLEST_BLOCK, even_block
from plait._src.engine.backends.cpu.long_sums import Totals, write_carry
from plait._src.engine.backends.cpu.packing import panel_width, write_pack_panels, write_pack_transposed
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import Matrix, each_matrix, matrix_count, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import Tiles, either, null
from plait._src.engine.backends.records import Float64s, Number, Record
from plait._src.engine.backends.signatures import Stacks
from plait._src.engine.ir.types import DType

PANEL_DEPTH = 256
"""The rows of the right operand that are packed at a time, one panel wide."""
_MATRICES_WORTH_DEALING = 8
"""For each thread. With fewer, one matrix more or less would matter, so all threads share each."""


@dataclass(frozen=True)
class StackProductArguments(Record):
    """If the sums are long, each thread has `totals` for one panel of a block."""

    stacks: Stacks
    totals: Float64s
    totals_pitch: Number


def stack_product_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=False)
    for write in (write_pack_panels, write_pack_transposed, write_carry, _write_multiply):
        write(tiles)
    return tiles.module


def _write_multiply(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "multiply")
    code, arguments = routine.code, routine.take(StackProductArguments, tiles.element)
    given, depth = arguments.stacks, arguments.stacks.depth
    span, (top, bottom), (first, last) = _own_part(routine, tiles, given)
    scratch = own_scratch(routine, given, tiles.element)
    totals = Totals(arguments.totals + routine.thread * arguments.totals_pitch, tiles.panel, depth)
    block_height, block = even_block(bottom - top, TALLEST_BLOCK, tiles.rows), even_block(depth, PANEL_DEPTH)
    with (
        each_matrix(routine, given, span) as (c, a, b),
        code.loop(top, bottom, block_height) as i,
        code.loop(first, last, tiles.panel) as j,
        code.loop(0, depth.at_least(1), block) as k,
    ):
        height, columns = (bottom - i).at_most(block_height), (last - j).at_most(tiles.panel)
        steps = (depth - k).at_most(block)
        panel, panel_row = _panel(tiles, b._replace(start=b.at(k, j)), height, steps, columns, scratch)
        done = Variable(code.term(0))
        with code.loop(0, height, tiles.rows):
            row, rows = i + done.get(), tiles.even_rows(height - done.get())
            so_far = either(totals.continues(k, block), c.at(row, j), null(code, tiles.element))
            left, out = (a.at(row, k), a.row_stride, a.column_stride), (c.at(row, j), given.width)
            tiles.call(code, rows, columns, steps, *left, panel, *out, so_far, given.width, panel, 0, b_row=panel_row)
            done.set(done.get() + rows)
        totals.after_block(k, block, height, columns, c.at(i, j), given.width)


def _own_part(routine: Routine, tiles: Tiles, given: Stacks) -> list[tuple[Term, Term]]:
    """This thread's span of the matrices, of their rows and of their columns. Only one of the three is divided."""
    count, parts = matrix_count(routine, given), routine.parts
    by_matrices = (count % parts).test("==", 0) | count.test(">=", parts * _MATRICES_WORTH_DEALING)
    is_wide = given.width.test(">", given.height) & given.width.test(">=", parts * tiles.panel)
    divided_axis = by_matrices.choose(0, is_wide.choose(2, 1))
    spans = []
    for axis, (extent, unit) in enumerate([(count, 1), (given.height, tiles.rows), (given.width, tiles.panel)]):
        is_divided, (low, high) = divided_axis.test("==", axis), routine.share(extent, unit)
        spans.append((is_divided.choose(low, 0), is_divided.choose(high, extent)))
    return spans


def _panel(tiles: Tiles, b: Matrix, height: Term, steps: Term, columns: Term, scratch: Pointer) -> tuple[Pointer, Term]:
    """Where tiles are to read a panel that `height` rows will use, and the stride between its rows."""
    code = height.code
    row_stride, column_stride = code.term(b.row_stride), code.term(b.column_stride)
    # Tiles read whole vectors. Rows that are far apart would push each other out of the cache before their next use.
    is_compact = row_stride.test("<=", 2 * tiles.panel) | height.test("<=", 2 * tiles.rows)
    is_direct = column_stride.test("==", 1) & (columns % tiles.lanes).test("==", 0) & is_compact
    with code.when(is_direct.test("==", 0)):
        with code.when(column_stride.test("==", 1)):
            code.call("pack_panels", "void", steps, columns, b.start, row_stride, scratch)
        with code.when(column_stride.test("!=", 1)):
            code.call("pack_transposed", "void", steps, columns, b.start, column_stride, scratch)
    return either(is_direct, b.start, scratch), is_direct.choose(row_stride, panel_width(tiles, columns))
