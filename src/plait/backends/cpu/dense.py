"""The library of dense products. Sizes are arguments, so it compiles once for each processor and element type."""

from __future__ import annotations

from plait.backends.cpu.assembly import INT, POINTER, Module, Pointer, Term, Variable
from plait.backends.cpu.packing import panel_width, write_pack_panels, write_pack_strips, write_pack_transposed
from plait.backends.cpu.routine import Routine
from plait.backends.cpu.target import Target
from plait.backends.cpu.tiles import Tiles, either, null
from plait.ir.types import DType

DEPTH_BLOCK = 512
"""The rows of a panel that tiles share before moving on."""
LEFT_BLOCK_BYTES = 384 * 1024
"""The part of the left operand that stays in the second-level cache while all panels pass by."""
OUTER_DEPTH, OUTER_WIDTH, OUTER_HEIGHT = 384, 1024, 132
"""The blocks that `multiply_transposed` packs."""


def dense_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=False)
    for write in (write_pack_panels, write_pack_transposed, write_pack_strips, _write_block):
        write(tiles)
    for write in (_write_pack, _write_multiply, _write_multiply_transposed):
        write(tiles)
    return tiles.module


def first_row(routine: Routine, element: str) -> tuple[Pointer, Term]:
    """Take a matrix's arguments (buffer, offset, pitch, slots, stride). Returns its row `begin`, and the stride."""
    code = routine.code
    memory, (offset, pitch), slots, stride = (
        routine.pointer(element),
        routine.integers(2),
        routine.pointer(INT),
        routine.integer(),
    )
    row = Variable(routine.begin)
    with code.when(slots.is_set):
        row.set(slots[routine.begin])
    return memory + (offset + row.get() * pitch), stride


def _write_block(tiles: Tiles) -> None:
    """c = a @ packed (+ addend) for one block of rows. `strips`: a is packed too. `backwards`: the last panel first."""
    code = tiles.module.function(
        "block", [INT, INT, INT, POINTER, INT, POINTER, POINTER, INT, POINTER, INT, "i1", "i1"]
    )
    height, width, depth, _, a_stride, _, _, c_row, _, addend_row, strips, backwards = code.parameters
    a, packed, c, addend = (Pointer(code.parameters[n], tiles.element) for n in (3, 5, 6, 8))
    panels, count = width.divided_up(tiles.panel), height.divided_up(tiles.rows)
    a_row, a_step = strips.choose(1, a_stride), strips.choose(tiles.rows, 1)
    block = depth.divided_up(depth.divided_up(DEPTH_BLOCK).at_least(1)).at_least(1)
    # Each tile fetches its share of the next block of weights, at most two cache lines for each step.
    ahead_step = (code.term(tiles.panel * tiles.itemsize).divided_up(count.at_least(1))).at_most(128)

    def column_of(n: Term) -> Term:
        return backwards.choose(panels - 1 - n, n) * tiles.panel

    with code.loop(0, panels) as n:
        j, next_j = column_of(n), column_of((n + 1) % panels)
        columns, stored_width = (width - j).at_most(tiles.panel), panel_width(tiles, width - j)
        with code.loop(0, depth.at_least(1), block) as k:
            steps, weights = (depth - k).at_most(block), packed + j * depth + k * stored_width
            following = either((k + block).test("<", depth), weights + steps * stored_width, packed + next_j * depth)
            started, i = k.test(">", 0), Variable(code.term(0))
            with code.loop(0, count) as tile:
                top = i.get()
                rows = strips.choose((height - top).at_most(tiles.rows), tiles.even_rows(height - top))
                out = c + top * c_row + j
                given = either(addend.is_set, addend + top * addend_row + j, addend)
                left = a + top * a_stride + k * a_step
                ahead = Pointer(following.address, "i8") + tile * steps * ahead_step
                sums = either(started, out, given), started.choose(c_row, addend_row)
                tiles.call(
                    code, rows, columns, steps, left, a_row, a_step, weights, out, c_row, *sums, ahead, ahead_step
                )
                i.set(top + rows)


def _write_pack(tiles: Tiles) -> None:
    """Arguments: packed, the weights' buffer, offset, row stride and column stride, depth, width."""
    routine = Routine(tiles.module, "pack")
    packed, source = routine.pointer(tiles.element), routine.pointer(tiles.element)
    offset, row, column, depth, width = routine.integers(5)
    low, high = routine.share(width, tiles.panel)
    code, start, into = routine.code, source + offset + low * column, packed + low * depth
    with code.when(column.test("==", 1)):
        code.call("pack_panels", "void", depth, high - low, start, row, into)
    with code.when(column.test("!=", 1)):
        code.call("pack_transposed", "void", depth, high - low, start, column, into)


def _write_multiply(tiles: Tiles) -> None:
    """Arguments: the matrices result, left and addend; packed weights; inner, depth, width."""
    routine = Routine(tiles.module, "multiply")
    code = routine.code
    code.return_if(routine.end.test("<=", routine.begin))
    (c, c_row), (a, a_row), (addend, addend_row) = (first_row(routine, tiles.element) for _ in range(3))
    packed, (inner, depth, width) = routine.pointer(tiles.element), routine.integers(3)
    height = (routine.end - routine.begin) * inner
    block = (code.term(LEFT_BLOCK_BYTES // tiles.itemsize) // depth.at_least(1)).at_least(72).at_most(192)
    # With few rows each thread takes some of the columns, and so reads only its own part of the weights.
    panels = width.divided_up(tiles.panel)
    divides_evenly = (panels % routine.parts).test("==", 0) | panels.test(">=", routine.parts * 4)
    by_columns = height.test("<", block * routine.parts) & divides_evenly
    (row_low, row_high), (column_low, column_high) = routine.share(height), routine.share(width, tiles.panel)
    top, bottom = by_columns.choose(0, row_low), by_columns.choose(height, row_high)
    j, columns = by_columns.choose(column_low, 0), by_columns.choose(column_high - column_low, width)
    block = (bottom - top).divided_up((bottom - top).divided_up(block).at_least(1)).divided_up(tiles.rows).at_least(
        1
    ) * tiles.rows
    with code.loop(top, bottom, block) as i:
        given = either(addend.is_set, addend + i * addend_row + j, addend)
        # Alternating the order of panels starts each pass with the weights that are still in the cache.
        backwards = ((routine.step + (i - top) // block) & 1).test("==", 1)
        operands = a + i * a_row, a_row, packed + j * depth, c + i * c_row + j, c_row, given, addend_row
        code.call(
            "block", "void", (bottom - i).at_most(block), columns, depth, *operands, code.term(0, "i1"), backwards
        )


def _write_multiply_transposed(tiles: Tiles) -> None:
    """Arguments: the matrices left and right; result; scratch and its pitch; inner, height, width."""
    routine = Routine(tiles.module, "multiply_transposed")
    code = routine.code
    (x, x_row), (y, y_row) = (first_row(routine, tiles.element) for _ in range(2))
    c, scratch = routine.pointer(tiles.element), routine.pointer(tiles.element)
    pitch, inner, height, width = routine.integers(4)
    depth = (routine.end - routine.begin) * inner
    by_columns = width.test(">=", height) & width.test(">=", routine.parts * tiles.panel)
    (row_low, row_high), (column_low, column_high) = (
        routine.share(height, tiles.rows),
        routine.share(width, tiles.panel),
    )
    top, bottom = by_columns.choose(0, row_low), by_columns.choose(height, row_high)
    left, right = by_columns.choose(column_low, 0), by_columns.choose(column_high, width)
    panels = scratch + routine.thread * pitch
    strips = panels + width.divided_up(tiles.lanes).at_most(OUTER_WIDTH // tiles.lanes) * (tiles.lanes * OUTER_DEPTH)
    block = depth.divided_up(depth.divided_up(OUTER_DEPTH).at_least(1)).at_least(1)
    with code.loop(left, right, OUTER_WIDTH) as j, code.loop(0, depth.at_least(1), block) as k:
        columns, steps = (right - j).at_most(OUTER_WIDTH), (depth - k).at_most(block)
        code.call("pack_panels", "void", steps, columns, y + k * y_row + j, y_row, panels)
        with code.loop(top, bottom, OUTER_HEIGHT) as i:
            rows, out = (bottom - i).at_most(OUTER_HEIGHT), c + i * width + j
            code.call("pack_strips", "void", steps, rows, x + k * x_row + i, x_row, strips)
            so_far = either(k.test(">", 0), out, null(code, tiles.element))
            flags = code.term(1, "i1"), code.term(0, "i1")
            code.call("block", "void", rows, columns, steps, strips, steps, panels, out, width, so_far, width, *flags)
