"""The product of two stacks of matrices, on the tile of the shared product."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.cpu.assembly import Module, Pointer, Term, Variable
from plait._src.engine.backends.cpu.dense import TALLEST_BLOCK, even_block
from plait._src.engine.backends.cpu.long_sums import Totals, write_carry
from plait._src.engine.backends.cpu.packing import panel_width, write_pack_panels, write_pack_transposed
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.stacks import Matrices, Matrix, each_matrix, matrix_count, own_scratch
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import Tiles, either, null
from plait._src.engine.backends.records import Float64s, Number, Record
from plait._src.engine.backends.signatures import StackPlace, Stacks
from plait._src.engine.ir.types import DType

PANEL_DEPTH = 256
"""The rows of the right operand that are packed at a time, one panel wide."""
_MOST_FETCHED, _FASTEST_PACE = 256 * 1024, 128
"""In bytes: of the next operands, and for each step of a tile."""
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
    pace = _pace(tiles, given, bottom - top, last - first)
    with each_matrix(routine, given, span) as matrices:
        c, a, b = matrices
        upcoming = _Upcoming(tiles, given, matrices, pace)
        with (
            code.loop(top, bottom, block_height) as i,
            code.loop(first, last, tiles.panel) as j,
            code.loop(0, depth.at_least(1), block) as k,
        ):
            height, columns = (bottom - i).at_most(block_height), (last - j).at_most(tiles.panel)
            steps = (depth - k).at_most(block)
            panel, b_row = _panel(tiles, b._replace(start=b.at(k, j)), height, steps, columns, scratch)
            done = Variable(code.term(0))
            with code.loop(0, height, tiles.rows):
                row, rows = i + done.get(), tiles.even_rows(height - done.get())
                left, out = (a.at(row, k), a.row_stride, a.column_stride), (c.at(row, j), given.width)
                so_far = either(totals.continues(k, block), c.at(row, j), null(code, tiles.element)), given.width
                tiles.call(code, rows, columns, steps, *left, panel, *out, *so_far, *upcoming.share(steps), b_row=b_row)
                done.set(done.get() + rows)
            totals.after_block(k, block, height, columns, c.at(i, j), given.width)


def _pace(tiles: Tiles, given: Stacks, height: Term, width: Term) -> Term:
    """The bytes to fetch in each step of a tile, so that the next operands have arrived when these are used up."""
    steps = height.divided_up(tiles.rows) * width.divided_up(tiles.panel) * given.depth
    operand_bytes: Term = (given.height + given.width) * given.depth * tiles.itemsize
    pace = operand_bytes.divided_up(steps.at_least(1)).at_most(_FASTEST_PACE)
    return operand_bytes.test("<=", _MOST_FETCHED).choose(pace, 0)


class _Upcoming:
    """The next two operands, supposing that each is in one piece. If not, the fetches are wasted but harmless."""

    def __init__(self, tiles: Tiles, given: Stacks, current: Matrices, pace: Term) -> None:
        def following(matrix: Matrix, stack: StackPlace) -> Pointer:
            distance = given.groups.test("==", 1).choose(stack.first.pitch, stack.stride)
            return Pointer((matrix.start + distance).address, "i8")

        self._left, self._right = following(current.left, given.left), following(current.right, given.right)
        self._right_bytes = given.depth * given.width * tiles.itemsize
        self._pace, self._fetched = pace, Variable(pace.like(0))

    def share(self, steps: Term) -> tuple[Pointer, Term]:
        """Where a tile starts to fetch, and how many bytes it moves on with each step."""
        done = self._fetched.get()
        self._fetched.set(done + steps * self._pace)
        is_right = done.test("<", self._right_bytes)
        return either(is_right, self._right + done, self._left + (done - self._right_bytes)), self._pace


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
