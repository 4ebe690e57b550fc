"""The product of two stacks of matrices, on the tile of the shared product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import BYTE, Module, Pointer, Term, Variable, either, null
from plait._src.engine.backends.cpu.dense import FASTEST_FETCH, TALLEST_BLOCK, even_block
from plait._src.engine.backends.cpu.long_sums import Totals, write_carry
from plait._src.engine.backends.cpu.packing import panel_width, write_pack_panels, write_pack_transposed
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import Matrices, Matrix, each_matrix, matrix_count, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import TileArguments, Tiles
from plait._src.engine.backends.records import Float64s, Number, Record
from plait._src.engine.backends.signatures import StackPlace, Stacks
from plait._src.engine.ir.types import DType

PANEL_DEPTH = 256
"""The rows of the right operand that are packed at a time, one panel wide."""
_MOST_FETCHED = 256 * 1024
"""In bytes, of the next operands."""
_MATRICES_WORTH_DEALING = 8
"""For each thread. With fewer, one matrix more or less would matter, so all threads share each."""
_MATRICES, _ROWS, _COLUMNS = range(3)
"""The axes that threads may divide."""

_Span = tuple[Term, Term]


@dataclass(frozen=True)
class StackProductArguments(Record):
    """If the sums are long, each thread has `totals` for one panel of a block."""

    stacks: Stacks
    totals: Float64s
    totals_pitch: Number


def stack_product_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=False)
    write_pack_panels(tiles)
    write_pack_transposed(tiles)
    write_carry(tiles)
    _write_multiply(tiles)
    return tiles.module


def _write_multiply(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "multiply")
    code = routine.code
    arguments = routine.take(StackProductArguments, tiles.element)
    given = arguments.stacks
    depth = arguments.stacks.depth
    own = _own_part(routine, tiles, given)
    top, bottom = own.rows
    first, last = own.columns
    scratch = own_scratch(routine, given, tiles.element)
    totals = Totals(arguments.totals + routine.thread * arguments.totals_pitch, tiles.panel, depth)
    block_height = even_block(bottom - top, TALLEST_BLOCK, tiles.rows)
    block = even_block(depth, PANEL_DEPTH)
    pace = _pace(tiles, given, bottom - top, last - first)
    with each_matrix(routine, given, own.matrices) as matrices:
        c, a, b = matrices
        upcoming = _Upcoming(tiles, given, matrices, pace)
        with (
            code.loop(top, bottom, block_height) as i,
            code.loop(first, last, tiles.panel) as j,
            code.loop(0, depth.at_least(1), block) as k,
        ):
            height = (bottom - i).at_most(block_height)
            columns = (last - j).at_most(tiles.panel)
            steps = (depth - k).at_most(block)
            panel, b_row = _panel(tiles, b._replace(start=b.at(k, j)), height, steps, columns, scratch)
            done = Variable(code.term(0))
            with code.loop(0, height, tiles.rows):
                row = i + done.get()
                rows = tiles.even_rows(height - done.get())
                tile = TileArguments(
                    depth=steps,
                    columns=columns,
                    a=a.at(row, k),
                    a_row=a.row_stride,
                    a_step=a.column_stride,
                    b=panel,
                    b_row=b_row,
                    c=c.at(row, j),
                    c_row=given.width,
                    addend=either(totals.continues(k, block), c.at(row, j), null(code, tiles.element)),
                    addend_row=given.width,
                    extra=upcoming.next_share(steps),
                    extra_step=pace,
                )
                tiles.call(rows, tile)
                done.set(done.get() + rows)
            totals.after_block(k, block, height, columns, c.at(i, j), given.width)


def _pace(tiles: Tiles, given: Stacks, height: Term, width: Term) -> Term:
    """The bytes to fetch in each step of a tile, so that the next operands have arrived when these are used up."""
    steps = height.divided_up(tiles.rows) * width.divided_up(tiles.panel) * given.depth
    operand_bytes: Term = (given.height + given.width) * given.depth * tiles.itemsize
    pace = operand_bytes.divided_up(steps.at_least(1)).at_most(FASTEST_FETCH)
    return operand_bytes.test("<=", _MOST_FETCHED).choose(pace, 0)


class _Upcoming:
    """The next two operands, supposing that each is in one piece. If not, the fetches are wasted but harmless."""

    def __init__(self, tiles: Tiles, given: Stacks, current: Matrices, pace: Term) -> None:
        def following(matrix: Matrix, stack: StackPlace) -> Pointer:
            distance = given.groups.test("==", 1).choose(stack.first.pitch, stack.stride)
            return Pointer((matrix.start + distance).address, BYTE)

        self._left = following(current.left, given.left)
        self._right = following(current.right, given.right)
        self._right_bytes = given.depth * given.width * tiles.itemsize
        self._pace = pace
        self._fetched = Variable(pace.like(0))

    def next_share(self, steps: Term) -> Pointer:
        """Where the next tile starts to fetch. It moves on by the pace with each of its steps."""
        done = self._fetched.get()
        self._fetched.set(done + steps * self._pace)
        is_right = done.test("<", self._right_bytes)
        return either(is_right, self._right + done, self._left + (done - self._right_bytes))


class _OwnPart(NamedTuple):
    """What one thread computes of the results. Only one of the three is divided."""

    matrices: _Span
    rows: _Span
    columns: _Span


def _own_part(routine: Routine, tiles: Tiles, given: Stacks) -> _OwnPart:
    count = matrix_count(routine, given)
    parts = routine.parts
    by_matrices = (count % parts).test("==", 0) | count.test(">=", parts * _MATRICES_WORTH_DEALING)
    is_wide = given.width.test(">", given.height) & given.width.test(">=", parts * tiles.panel)
    divided_axis = by_matrices.choose(_MATRICES, is_wide.choose(_COLUMNS, _ROWS))

    def span(axis: int, extent: Term, unit: int) -> _Span:
        is_divided = divided_axis.test("==", axis)
        low, high = routine.share(extent, unit)
        return is_divided.choose(low, 0), is_divided.choose(high, extent)

    return _OwnPart(
        matrices=span(_MATRICES, count, unit=1),
        rows=span(_ROWS, given.height, unit=tiles.rows),
        columns=span(_COLUMNS, given.width, unit=tiles.panel),
    )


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
