"""The library of dense products. Sizes are arguments, so it compiles once for each processor and element type."""

from __future__ import annotations

from dataclasses import dataclass, replace

from plait._src.engine.backends.cpu.assembly import BYTE, Code, Integer, Module, Pointer, Term, Variable, either, null
from plait._src.engine.backends.cpu.long_sums import SEGMENT, Totals, write_carry
from plait._src.engine.backends.cpu.packing import (
    panel_width,
    write_pack_panels,
    write_pack_strips,
    write_pack_transposed,
)
from plait._src.engine.backends.cpu.routine import Routine, inner_function
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import TileArguments, Tiles
from plait._src.engine.backends.records import Elements, Float64s, Number, Record, flattened
from plait._src.engine.backends.signatures import DenseProduct, MatrixPlace
from plait._src.engine.ir.types import ALIGNMENT, DType

DEPTH_BLOCK = 512
"""The rows of a panel that tiles share before moving on."""
LEFT_BLOCK_BYTES = 384 * 1024
"""The part of the left operand that stays in the second-level cache while all panels pass by."""
_LOWEST_BLOCK = 72
TALLEST_BLOCK = 192
"""The rows of that part, at most. A product that packs its weights late may have twice as many."""
OUTER_DEPTH = 384
OUTER_WIDTH = 1024
OUTER_HEIGHT = 192
"""The blocks that `multiply_transposed` packs."""
_PANELS_WORTH_DEALING = 4
"""For each thread. With so many, one panel more or less hardly matters."""
FASTEST_FETCH = 2 * ALIGNMENT
"""In bytes, for each step of a tile."""
_WIDEST_FETCHED = 1024
"""In bytes."""
_ROWS_SIDE_BY_SIDE = 16
"""The rows of unpacked weights that are read side by side: few enough for the processor to prefetch."""


@dataclass(frozen=True)
class WeightPacking(Record):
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
    packing: WeightPacking
    weights: MatrixPlace
    depth: Number
    width: Number


@dataclass(frozen=True)
class MultiplyArguments(Record):
    """If the sums are long, each thread has `totals` for one panel of a block."""

    product: DenseProduct
    packing: WeightPacking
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
class _CacheLines(Record):
    """Rows of memory, each some cache lines long."""

    start: Elements
    row_bytes: Number
    lines: Number

    @staticmethod
    def of(tiles: Tiles, start: Pointer, stride: Term, width: Integer, is_wanted: Term) -> _CacheLines:
        """Unless it `is_wanted`, it is empty."""
        lines = (is_wanted.code.term(width) * tiles.itemsize).divided_up(ALIGNMENT)
        return _CacheLines(start, stride * tiles.itemsize, is_wanted.choose(lines, 0))


@dataclass(frozen=True)
class _ProductMatrices(Record):
    """Of a product: each with the stride between its rows. The addend may be null."""

    c: Elements
    c_row: Number
    a: Elements
    a_row: Number
    addend: Elements
    addend_row: Number
    totals: Float64s

    def at(self, i: Integer, j: Term) -> _ProductMatrices:
        """Those for the result from row i and column j on."""
        addend = either(self.addend.is_set, self.addend + self.addend_row * i + j, self.addend)
        return replace(self, c=self.c + self.c_row * i + j, a=self.a + self.a_row * i, addend=addend)


@dataclass(frozen=True)
class _Block(Record):
    """c = a @ packed (+ addend) for one block of rows. If it `has_strips`, a is packed too.

    The first tiles fetch two regions that are to be packed next. Each tile takes one cache line in every row.
    """

    matrices: _ProductMatrices
    packed: Elements
    height: Number
    width: Number
    depth: Number
    first_upcoming: _CacheLines
    second_upcoming: _CacheLines
    has_strips: Number = 0
    starts_from_last_panel: Number = 0

    def multiply(self, code: Code) -> None:
        code.call("block", "void", *flattened(self))


def dense_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=False, reads_panels=True)
    write_pack_panels(tiles)
    write_pack_transposed(tiles)
    write_pack_strips(tiles)
    write_carry(tiles)
    _write_block(tiles)
    _write_pack(tiles)
    _write_multiply(tiles)
    _write_multiply_transposed(tiles)
    return tiles.module


def even_block(count: Term, most: Integer, unit: int = 1) -> Term:
    """The size, in whole units, that divides `count` evenly into blocks of about `most`."""
    blocks = count.divided_up(most).at_least(1)
    return count.divided_up(blocks).divided_up(unit).at_least(1) * unit


def _write_block(tiles: Tiles) -> None:
    code, given = inner_function(tiles.module, "block", _Block, tiles.element)
    height, width, depth = given.height, given.width, given.depth
    matrices = given.matrices
    has_strips = given.has_strips.test("!=", 0)
    backwards = given.starts_from_last_panel.test("!=", 0)
    totals = Totals(matrices.totals, tiles.panel, depth)
    panels = width.divided_up(tiles.panel)
    tiles_down = height.divided_up(tiles.rows)
    a_row = has_strips.choose(1, matrices.a_row)
    a_step = has_strips.choose(tiles.rows, 1)
    block = even_block(depth, DEPTH_BLOCK)
    # Each tile fetches its share of the next block of weights.
    pace = code.term(tiles.panel * tiles.itemsize).divided_up(tiles_down.at_least(1)).at_most(FASTEST_FETCH)

    def column_of(n: Term) -> Term:
        panel: Term = backwards.choose(panels - 1 - n, n)
        return panel * tiles.panel

    with code.loop(0, panels) as n:
        j = column_of(n)
        next_j = column_of((n + 1) % panels)
        columns = (width - j).at_most(tiles.panel)
        packed_width = panel_width(tiles, width - j)
        with code.loop(0, depth.at_least(1), block) as k:
            steps = (depth - k).at_most(block)
            weights = given.packed + j * depth + k * packed_width
            panel_goes_on = (k + block).test("<", depth)
            next_weights = either(panel_goes_on, weights + steps * packed_width, given.packed + next_j * depth)
            continues = totals.continues(k, block)
            next_top = Variable(code.term(0))
            with code.loop(0, tiles_down) as tile:
                top = next_top.get()
                rows = has_strips.choose((height - top).at_most(tiles.rows), tiles.even_rows(height - top))
                own = matrices.at(top, j)
                own_share = Pointer(next_weights.address, BYTE) + tile * steps * pace
                fetched, fetch_step = _what_to_fetch(given, n * tiles_down + tile, k, own_share, pace)
                first_addend = either(k.test("==", 0), own.addend, null(code, tiles.element))
                addend = either(continues, own.c, first_addend)
                addend_row = continues.choose(own.c_row, own.addend_row)
                arguments = TileArguments(
                    depth=steps,
                    columns=columns,
                    a=own.a + k * a_step,
                    a_row=a_row,
                    a_step=a_step,
                    b=weights,
                    b_row=packed_width,
                    c=own.c,
                    c_row=own.c_row,
                    addend=addend,
                    addend_row=addend_row,
                    extra=fetched,
                    extra_step=fetch_step,
                )
                tiles.call(rows, arguments)
                next_top.set(top + rows)
            totals.after_block(k, block, height, columns, matrices.c + j, matrices.c_row)


def _what_to_fetch(given: _Block, tile_number: Term, k: Term, weights: Pointer, pace: Term) -> tuple[Pointer, Term]:
    """A start and a step in bytes: of the tile's cache line in an upcoming region, or else of the next `weights`."""
    start, step = weights, pace
    line = tile_number
    for region in (given.first_upcoming, given.second_upcoming):
        is_in_region = line.test(">=", 0) & line.test("<", region.lines)
        in_region = Pointer(region.start.address, BYTE) + k * region.row_bytes + line * ALIGNMENT
        start = either(is_in_region, in_region, start)
        step = is_in_region.choose(region.row_bytes, step)
        line = line - region.lines
    return start, step


class _Weights:
    """A product's right operand, and the decisions about it, which its pack and the product must make alike."""

    def __init__(self, routine: Routine, tiles: Tiles, given: PackArguments) -> None:
        code = routine.code
        kept = given.packing.kept
        only_height = given.packing.only_height
        weights = given.weights
        self._code = code
        self._tiles = tiles
        self.kept = kept
        self.scratch = given.packing.packed
        self.packed = either(kept.is_set, kept, self.scratch)
        self.depth, self.width = given.depth, given.width
        self.source = weights.memory + weights.offset
        self.row_stride = weights.row_stride
        self._column_stride = weights.column_stride
        self.has_contiguous_rows = self._column_stride.test("==", 1)
        cached_rows = code.term(LEFT_BLOCK_BYTES // tiles.itemsize) // self.depth.at_least(1)
        self.block_height = cached_rows.at_least(_LOWEST_BLOCK).at_most(TALLEST_BLOCK)
        panels = self.width.divided_up(tiles.panel)
        divides_exactly = (panels % routine.parts).test("==", 0)
        self.divides_evenly = divides_exactly | panels.test(">=", routine.parts * _PANELS_WORTH_DEALING)
        late_below = kept.is_set.choose(0, self.block_height * 2)
        self.is_packed_late = only_height.test("<", late_below) & self.divides_evenly
        # One tile's rows would read each packed weight just once, so they need no packing.
        is_one_tile = only_height.test("<=", tiles.rows) & self.depth.test(">", 0) & self.depth.test("<=", SEGMENT)
        self.is_direct = is_one_tile & self.has_contiguous_rows & self.divides_evenly

    def pack(self, first: Term, count: Term, into: Pointer) -> None:
        """Pack `count` columns, from the column `first` on."""
        code = self._code
        start = self.source + first * self._column_stride
        with code.when(self.has_contiguous_rows):
            code.call("pack_panels", "void", self.depth, count, start, self.row_stride, into)
        with code.when(self._column_stride.test("!=", 1)):
            code.call("pack_transposed", "void", self.depth, count, start, self._column_stride, into)

    def panel_at(self, first: Term, end: Term) -> _CacheLines:
        """What is read to pack the panel that starts at the column `first`, if that is before `end`."""
        panel = self._tiles.panel
        stride = self.has_contiguous_rows.choose(self.row_stride, panel)
        start = self.source + first * self._column_stride
        return _CacheLines.of(self._tiles, start, stride, panel, is_wanted=first.test("<", end))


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
    product = given.product
    depth, width = product.depth, product.width
    c, c_row = routine.first_row(product.result)
    a, a_row = routine.first_row(product.left)
    addend, addend_row = routine.first_row(product.addend)
    totals = given.totals + routine.thread * given.totals_pitch
    matrices = _ProductMatrices(c, c_row, a, a_row, addend, addend_row, totals)
    weights = _Weights(routine, tiles, PackArguments(given.packing, product.right, depth, width))
    height = (routine.end - routine.begin) * product.inner
    row_low, row_high = routine.share(height)
    column_low, column_high = routine.share(width, tiles.panel)
    code.return_if(height.test("==", 0))
    whole_end = weights.is_direct.choose(column_high - (column_high - column_low) % tiles.panel, column_low)
    with code.when(weights.is_direct):
        _multiply_directly(tiles, matrices, weights, height, column_low, whole_end)
    with code.when(weights.is_packed_late | weights.is_direct):
        _multiply_unpacked(tiles, matrices, weights, height, whole_end, column_high)
    code.return_if(weights.is_packed_late | weights.is_direct)
    # With few rows each thread takes some of the columns, and so reads only its own part of the weights.
    by_columns = height.test("<", weights.block_height * routine.parts) & weights.divides_evenly
    top = by_columns.choose(0, row_low)
    bottom = by_columns.choose(height, row_high)
    j = by_columns.choose(column_low, 0)
    columns = by_columns.choose(column_high - column_low, width)
    block = even_block(bottom - top, weights.block_height, tiles.rows)
    nothing = weights.panel_at(j, j)
    with code.loop(top, bottom, block) as i:
        # Alternating the order of panels starts each block with the weights that are still in the cache.
        turn = (routine.step + (i - top) // block) & 1
        rows = (bottom - i).at_most(block)
        packed = weights.packed + j * depth
        own = matrices.at(i, j)
        _Block(own, packed, rows, columns, depth, nothing, nothing, starts_from_last_panel=turn).multiply(code)


def _multiply_directly(
    tiles: Tiles, matrices: _ProductMatrices, weights: _Weights, height: Term, low: Term, high: Term
) -> None:
    """Whole panels, from weights where they lie. A kept copy is quicker to read, and is summed in the same order."""
    code = height.code
    depth = weights.depth

    def add_rows(k: Term, j: Term, start: Pointer, stride: Integer) -> None:
        own = matrices.at(0, j)
        addend = either(k.test(">", 0), own.c, own.addend)
        addend_row = k.test(">", 0).choose(own.c_row, own.addend_row)
        arguments = TileArguments(
            depth=(depth - k).at_most(_ROWS_SIDE_BY_SIDE),
            columns=code.term(tiles.panel),
            a=own.a + k,
            a_row=own.a_row,
            a_step=1,
            b=start,
            b_row=stride,
            c=own.c,
            c_row=own.c_row,
            addend=addend,
            addend_row=addend_row,
            extra=start,
        )
        tiles.call(height, arguments)

    unkept_end = weights.kept.is_set.choose(low, high)
    with code.loop(unkept_end, high, tiles.panel) as j, code.loop(0, depth, _ROWS_SIDE_BY_SIDE) as k:
        add_rows(k, j, weights.kept + j * depth + k * tiles.panel, tiles.panel)
    with code.loop(0, depth, _ROWS_SIDE_BY_SIDE) as k, code.loop(low, unkept_end, tiles.panel) as j:
        add_rows(k, j, weights.source + k * weights.row_stride + j, weights.row_stride)


def _multiply_unpacked(
    tiles: Tiles, matrices: _ProductMatrices, weights: _Weights, height: Term, low: Term, high: Term
) -> None:
    """The columns from `low` to `high`, packing each panel just before it is used."""
    code = height.code
    depth = weights.depth
    with code.loop(low, high, tiles.panel) as j:
        columns = (high - j).at_most(tiles.panel)
        panel = weights.scratch + low * depth
        weights.pack(j, columns, panel)
        upcoming = weights.panel_at(j + columns, high)
        nothing = _CacheLines(panel, row_bytes=0, lines=0)
        _Block(matrices.at(0, j), panel, height, columns, depth, upcoming, nothing).multiply(code)


def _write_multiply_transposed(tiles: Tiles) -> None:
    routine = Routine(tiles.module, "multiply_transposed")
    code = routine.code
    given = routine.take(OuterArguments, tiles.element)
    x, x_row = routine.first_row(given.product.left)
    y, y_row = routine.first_row(given.product.right)
    c = given.product.result.memory
    height, width = given.product.depth, given.product.width
    depth = (routine.end - routine.begin) * given.product.inner
    by_columns = width.test(">=", height) & width.test(">=", routine.parts * tiles.panel)
    row_low, row_high = routine.share(height, tiles.rows)
    column_low, column_high = routine.share(width, tiles.panel)
    top = by_columns.choose(0, row_low)
    bottom = by_columns.choose(height, row_high)
    left = by_columns.choose(column_low, 0)
    right = by_columns.choose(column_high, width)
    panels = given.scratch + routine.thread * given.scratch_pitch
    vectors_across = width.divided_up(tiles.lanes).at_most(OUTER_WIDTH // tiles.lanes)
    strips = panels + vectors_across * (tiles.lanes * OUTER_DEPTH)
    block = even_block(depth, OUTER_DEPTH)
    strips_height = even_block(bottom - top, OUTER_HEIGHT, tiles.rows)
    with code.loop(left, right, OUTER_WIDTH) as j, code.loop(0, depth.at_least(1), block) as k:
        columns = (right - j).at_most(OUTER_WIDTH)
        steps = (depth - k).at_most(block)
        code.call("pack_panels", "void", steps, columns, y + k * y_row + j, y_row, panels)
        with code.loop(top, bottom, strips_height) as i:
            rows = (bottom - i).at_most(strips_height)
            out = c + i * width + j
            code.call("pack_strips", "void", steps, rows, x + k * x_row + i, x_row, strips)
            totals = Totals(given.totals + i * width + j, width, depth)
            so_far = either(totals.continues(k, block), out, null(code, tiles.element))
            # The next block of the right operand is fetched only if the cache has room for it beside this one.
            has_next = (k + block).test("<", depth)
            is_last = (i + rows).test("==", bottom)
            is_narrow = (columns * tiles.itemsize).test("<=", _WIDEST_FETCHED)
            next_right = _CacheLines.of(
                tiles, y + (k + block) * y_row + j, y_row, columns, has_next & is_last & is_narrow
            )
            next_strips = x + is_last.choose((k + block) * x_row + top, k * x_row + i + rows)
            next_left = _CacheLines.of(
                tiles, next_strips, x_row, strips_height, has_next | (i + rows).test("<", bottom)
            )
            matrices = _ProductMatrices(
                c=out, c_row=width, a=strips, a_row=steps, addend=so_far, addend_row=width, totals=totals.memory
            )
            _Block(matrices, panels, rows, columns, steps, next_left, next_right, has_strips=1).multiply(code)
            totals.after_block(k, block, rows, columns, out, width)
