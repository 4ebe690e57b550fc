"""The library of dense products. Sizes are arguments, so it compiles once for each processor and element type."""

from __future__ import annotations

from dataclasses import dataclass, replace

from plait._src.engine.backends.cpu.assembly import Code, Integer, Module, Pointer, Term, Variable
from plait._src.engine.backends.cpu.long_sums import STRETCH, Totals, write_carry
from plait._src.engine.backends.cpu.packing import (
    panel_width,
    write_pack_panels,
    write_pack_strips,
    write_pack_transposed,
)
from plait._src.engine.backends.cpu.routine import Routine, inner_function
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import Tiles, either, null
from plait._src.engine.backends.records import Elements, Float64s, Number, Record, flattened
from plait._src.engine.backends.signatures import DenseProduct, MatrixPlace
from plait._src.engine.ir.types import ALIGNMENT, DType

DEPTH_BLOCK = 512
"""The rows of a panel that tiles share before moving on."""
LEFT_BLOCK_BYTES = 384 * 1024
"""The part of the left operand that stays in the second-level cache while all panels pass by."""
TALLEST_BLOCK = 192
"""The rows of that part, at most. A product that packs its weights late may have twice as many."""
OUTER_DEPTH, OUTER_WIDTH, OUTER_HEIGHT = 384, 1024, 192
"""The blocks that `multiply_transposed` packs."""
_WIDEST_FETCHED = 1024
"""In bytes."""
_STREAMS = 16
"""The rows of unpacked weights that are read side by side: few enough for the processor to prefetch."""


@dataclass(frozen=True)
class Packing(Record):
    """Where packed weights go: to `kept` unless that is null, in which they may be already, and else to `packed`.

    `only_height` is the height of the only product that reads them, or else more than any. If it is small, packing all
    the weights first would cost as much as the product. Each thread then packs a panel at a time, and uses it at once.
    """

    packed: Elements
    kept: Elements
    is_filled: Number
    only_height: Number


@dataclass(frozen=True)
class PackArguments(Record):
    packing: Packing
    weights: MatrixPlace
    depth: Number
    width: Number


@dataclass(frozen=True)
class MultiplyArguments(Record):
    """If the sums are long, each thread has `totals` for one panel of a block."""

    product: DenseProduct
    packing: Packing
    totals: Float64s
    totals_pitch: Number


@dataclass(frozen=True)
class OuterArguments(Record):
    """Each thread has `scratch` for packed blocks. If the sums are long, `totals` is as large as the result."""

    product: DenseProduct
    scratch: Elements
    scratch_pitch: Number
    totals: Float64s


@dataclass(frozen=True)
class _Region(Record):
    """Rows of memory, each some cache lines long."""

    start: Elements
    row_bytes: Number
    lines: Number

    @staticmethod
    def of(tiles: Tiles, start: Pointer, stride: Term, width: Integer, is_wanted: Term) -> _Region:
        lines = (is_wanted.code.term(width) * tiles.itemsize).divided_up(ALIGNMENT)
        return _Region(start, stride * tiles.itemsize, is_wanted.choose(lines, 0))


@dataclass(frozen=True)
class _Matrices(Record):
    """Of a product: each with the stride between its rows. The addend may be null."""

    c: Elements
    c_row: Number
    a: Elements
    a_row: Number
    addend: Elements
    addend_row: Number
    totals: Float64s

    def at(self, i: Integer, j: Term) -> _Matrices:
        addend = either(self.addend.is_set, self.addend + self.addend_row * i + j, self.addend)
        return replace(self, c=self.c + self.c_row * i + j, a=self.a + self.a_row * i, addend=addend)


@dataclass(frozen=True)
class _Block(Record):
    """c = a @ packed (+ addend) for one block of rows. If it `has_strips`, a is packed too.

    The first tiles fetch two regions that are to be packed next. Each tile takes one cache line in every row.
    """

    matrices: _Matrices
    packed: Elements
    height: Number
    width: Number
    depth: Number
    first_upcoming: _Region
    second_upcoming: _Region
    has_strips: Number = 0
    starts_from_last_panel: Number = 0

    def multiply(self, code: Code) -> None:
        code.call("block", "void", *flattened(self))


def dense_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=False, reads_panels=True)
    for write in (write_pack_panels, write_pack_transposed, write_pack_strips, write_carry, _write_block):
        write(tiles)
    for write in (_write_pack, _write_multiply, _write_multiply_transposed):
        write(tiles)
    return tiles.module


def even_block(count: Term, most: Integer, unit: int = 1) -> Term:
    """The size, in whole units, that divides `count` evenly into blocks of about `most`."""
    return count.divided_up(count.divided_up(most).at_least(1)).divided_up(unit).at_least(1) * unit


def _write_block(tiles: Tiles) -> None:
    code, given = inner_function(tiles.module, "block", _Block, tiles.element)
    height, width, depth, packed, matrices = given.height, given.width, given.depth, given.packed, given.matrices
    strips, backwards = given.has_strips.test("!=", 0), given.starts_from_last_panel.test("!=", 0)
    totals = Totals(matrices.totals, tiles.panel, depth)
    panels, count = width.divided_up(tiles.panel), height.divided_up(tiles.rows)
    a_row, a_step = strips.choose(1, matrices.a_row), strips.choose(tiles.rows, 1)
    block = even_block(depth, DEPTH_BLOCK)
    # Each tile fetches its share of the next block of weights, at most two cache lines for each step.
    ahead_step = (code.term(tiles.panel * tiles.itemsize).divided_up(count.at_least(1))).at_most(128)

    def column_of(n: Term) -> Term:
        panel: Term = backwards.choose(panels - 1 - n, n)
        return panel * tiles.panel

    with code.loop(0, panels) as n:
        j, next_j = column_of(n), column_of((n + 1) % panels)
        columns, stored_width = (width - j).at_most(tiles.panel), panel_width(tiles, width - j)
        with code.loop(0, depth.at_least(1), block) as k:
            steps, weights = (depth - k).at_most(block), packed + j * depth + k * stored_width
            following = either((k + block).test("<", depth), weights + steps * stored_width, packed + next_j * depth)
            started, i = totals.continues(k, block), Variable(code.term(0))
            with code.loop(0, count) as tile:
                top = i.get()
                rows = strips.choose((height - top).at_most(tiles.rows), tiles.even_rows(height - top))
                own = matrices.at(top, j)
                ahead = Pointer(following.address, "i8") + tile * steps * ahead_step
                stride, line = ahead_step, n * count + tile
                for region in (given.first_upcoming, given.second_upcoming):
                    is_turn = line.test(">=", 0) & line.test("<", region.lines)
                    wanted = Pointer(region.start.address, "i8") + k * region.row_bytes + line * ALIGNMENT
                    ahead = either(is_turn, wanted, ahead)
                    stride, line = is_turn.choose(region.row_bytes, stride), line - region.lines
                addend = either(k.test("==", 0), own.addend, null(code, tiles.element))
                sums = either(started, own.c, addend), started.choose(own.c_row, own.addend_row)
                operands = own.a + k * a_step, a_row, a_step, weights, own.c, own.c_row
                tiles.call(code, rows, columns, steps, *operands, *sums, ahead, stride, b_row=stored_width)
                i.set(top + rows)
            totals.after_block(k, block, height, columns, matrices.c + j, matrices.c_row)


class _Weights:
    def __init__(self, routine: Routine, tiles: Tiles, given: PackArguments) -> None:
        self._routine, self._tiles, code = routine, tiles, routine.code
        kept, only_height, weights = given.packing.kept, given.packing.only_height, given.weights
        self.kept, self.scratch = kept, given.packing.packed
        self.packed = either(kept.is_set, kept, self.scratch)
        self.depth, self.width = given.depth, given.width
        self.source, self.row, self._column = weights.memory + weights.offset, weights.row_stride, weights.column_stride
        self.has_contiguous_rows = self._column.test("==", 1)
        cached_rows = code.term(LEFT_BLOCK_BYTES // tiles.itemsize) // self.depth.at_least(1)
        self.block = cached_rows.at_least(72).at_most(TALLEST_BLOCK)
        panels = self.width.divided_up(tiles.panel)
        self.divides_evenly = (panels % routine.parts).test("==", 0) | panels.test(">=", routine.parts * 4)
        self.is_packed_late = only_height.test("<", kept.is_set.choose(0, self.block * 2)) & self.divides_evenly
        # One tile's rows would read each packed weight just once, so they need no packing.
        is_one_tile = only_height.test("<=", tiles.rows) & self.depth.test(">", 0) & self.depth.test("<=", STRETCH)
        self.is_direct = is_one_tile & self.has_contiguous_rows & self.divides_evenly

    def pack(self, first: Term, count: Term, into: Pointer) -> None:
        code, start = self._routine.code, self.source + first * self._column
        with code.when(self.has_contiguous_rows):
            code.call("pack_panels", "void", self.depth, count, start, self.row, into)
        with code.when(self._column.test("!=", 1)):
            code.call("pack_transposed", "void", self.depth, count, start, self._column, into)

    def panel_at(self, first: Term, end: Term) -> _Region:
        stride = self.has_contiguous_rows.choose(self.row, self._tiles.panel)
        return _Region.of(
            self._tiles, self.source + first * self._column, stride, self._tiles.panel, first.test("<", end)
        )


def _write_pack(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "pack")
    given = routine.take(PackArguments, tiles.element)
    weights = _Weights(routine, tiles, given)
    routine.code.return_if(weights.is_packed_late | given.packing.is_filled.test("!=", 0))
    low, high = routine.share(weights.width, tiles.panel)
    weights.pack(low, high - low, weights.packed + low * weights.depth)


def _write_multiply(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "multiply")
    code = routine.code
    code.return_if(routine.end.test("<=", routine.begin))
    given = routine.take(MultiplyArguments, tiles.element)
    product, depth, width = given.product, given.product.depth, given.product.width
    result, left, addend = map(routine.first_row, (product.result, product.left, product.addend))
    matrices = _Matrices(*result, *left, *addend, given.totals + routine.thread * given.totals_pitch)
    weights = _Weights(routine, tiles, PackArguments(given.packing, product.right, depth, width))
    height = (routine.end - routine.begin) * product.inner
    (row_low, row_high), (column_low, column_high) = routine.share(height), routine.share(width, tiles.panel)
    code.return_if(height.test("==", 0))
    whole_end = weights.is_direct.choose(column_high - (column_high - column_low) % tiles.panel, column_low)
    with code.when(weights.is_direct):
        _multiply_directly(tiles, matrices, weights, height, column_low, whole_end)
    with code.when(weights.is_packed_late | weights.is_direct):
        _multiply_unpacked(tiles, matrices, weights, height, whole_end, column_high)
    code.return_if(weights.is_packed_late | weights.is_direct)
    # With few rows each thread takes some of the columns, and so reads only its own part of the weights.
    by_columns = height.test("<", weights.block * routine.parts) & weights.divides_evenly
    top, bottom = by_columns.choose(0, row_low), by_columns.choose(height, row_high)
    j, columns = by_columns.choose(column_low, 0), by_columns.choose(column_high - column_low, width)
    block, nothing = even_block(bottom - top, weights.block, tiles.rows), weights.panel_at(j, j)
    with code.loop(top, bottom, block) as i:
        # Alternating the order of panels starts each pass with the weights that are still in the cache.
        turn = (routine.step + (i - top) // block) & 1
        rows, packed = (bottom - i).at_most(block), weights.packed + j * depth
        _Block(matrices.at(i, j), packed, rows, columns, depth, nothing, nothing, starts_from_last_panel=turn).multiply(
            code
        )


def _multiply_directly(
    tiles: Tiles, matrices: _Matrices, weights: _Weights, height: Term, low: Term, high: Term
) -> None:
    """Whole panels, from weights where they lie. A kept copy is quicker to read, and is summed in the same order."""
    code, depth = height.code, weights.depth

    def add_rows(k: Term, j: Term, start: Pointer, stride: Integer) -> None:
        own = matrices.at(0, j)
        sums = either(k.test(">", 0), own.c, own.addend), k.test(">", 0).choose(own.c_row, own.addend_row)
        arguments = (depth - k).at_most(_STREAMS), own.a + k, own.a_row, 1, start, own.c, own.c_row, *sums, start, 0
        tiles.call(code, height, code.term(tiles.panel), *arguments, b_row=stride)

    unkept_end = weights.kept.is_set.choose(low, high)
    with code.loop(unkept_end, high, tiles.panel) as j, code.loop(0, depth, _STREAMS) as k:
        add_rows(k, j, weights.kept + j * depth + k * tiles.panel, tiles.panel)
    with code.loop(0, depth, _STREAMS) as k, code.loop(low, unkept_end, tiles.panel) as j:
        add_rows(k, j, weights.source + k * weights.row + j, weights.row)


def _multiply_unpacked(
    tiles: Tiles, matrices: _Matrices, weights: _Weights, height: Term, low: Term, high: Term
) -> None:
    """The columns from `low` to `high`."""
    code, depth = height.code, weights.depth
    with code.loop(low, high, tiles.panel) as j:
        columns, panel = (high - j).at_most(tiles.panel), weights.scratch + low * depth
        weights.pack(j, columns, panel)
        upcoming, nothing = weights.panel_at(j + columns, high), _Region(panel, 0, 0)
        _Block(matrices.at(0, j), panel, height, columns, depth, upcoming, nothing).multiply(code)


def _write_multiply_transposed(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "multiply_transposed")
    code, given = routine.code, routine.take(OuterArguments, tiles.element)
    x, x_row = routine.first_row(given.product.left)
    y, y_row = routine.first_row(given.product.right)
    c, height, width = given.product.result.memory, given.product.depth, given.product.width
    depth = (routine.end - routine.begin) * given.product.inner
    by_columns = width.test(">=", height) & width.test(">=", routine.parts * tiles.panel)
    (row_low, row_high), (column_low, column_high) = (
        routine.share(height, tiles.rows),
        routine.share(width, tiles.panel),
    )
    top, bottom = by_columns.choose(0, row_low), by_columns.choose(height, row_high)
    left, right = by_columns.choose(column_low, 0), by_columns.choose(column_high, width)
    panels = given.scratch + routine.thread * given.scratch_pitch
    strips = panels + width.divided_up(tiles.lanes).at_most(OUTER_WIDTH // tiles.lanes) * (tiles.lanes * OUTER_DEPTH)
    block = even_block(depth, OUTER_DEPTH)
    strips_height = even_block(bottom - top, OUTER_HEIGHT, tiles.rows)
    with code.loop(left, right, OUTER_WIDTH) as j, code.loop(0, depth.at_least(1), block) as k:
        columns, steps = (right - j).at_most(OUTER_WIDTH), (depth - k).at_most(block)
        code.call("pack_panels", "void", steps, columns, y + k * y_row + j, y_row, panels)
        with code.loop(top, bottom, strips_height) as i:
            rows, out = (bottom - i).at_most(strips_height), c + i * width + j
            code.call("pack_strips", "void", steps, rows, x + k * x_row + i, x_row, strips)
            totals = Totals(given.totals + i * width + j, width, depth)
            so_far = either(totals.continues(k, block), out, null(code, tiles.element))
            # The next block of the right operand is fetched only if the cache has room for it beside this one.
            has_next, is_last = (k + block).test("<", depth), (i + rows).test("==", bottom)
            is_narrow = (columns * tiles.itemsize).test("<=", _WIDEST_FETCHED)
            next_right = _Region.of(tiles, y + (k + block) * y_row + j, y_row, columns, has_next & is_last & is_narrow)
            next_strips = x + is_last.choose((k + block) * x_row + top, k * x_row + i + rows)
            next_left = _Region.of(tiles, next_strips, x_row, strips_height, has_next | (i + rows).test("<", bottom))
            matrices = _Matrices(out, width, strips, steps, so_far, width, totals.memory)
            _Block(matrices, panels, rows, columns, steps, next_left, next_right, has_strips=1).multiply(code)
            totals.after_block(k, block, rows, columns, out, width)
