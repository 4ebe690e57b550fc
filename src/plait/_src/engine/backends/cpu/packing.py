"""Copying a product's operands into the order in which tiles read them.

A packed right operand is a series of panels, one tile wide, each holding all its rows contiguously.
The last panel is only as many vectors wide as it needs to be.
"""

from __future__ import annotations

from plait._src.engine.backends.cpu.assembly import INT, POINTER, Pointer, Term, interleaved
from plait._src.engine.backends.cpu.tiles import Tiles


def panel_width(tiles: Tiles, columns_left: Term) -> Term:
    return columns_left.at_most(tiles.panel).divided_up(tiles.lanes) * tiles.lanes


def write_pack_panels(tiles: Tiles) -> None:
    """pack_panels(depth, width, source, row_stride, packed), for a source with contiguous rows."""
    code, lanes, panel = (
        tiles.module.function("pack_panels", [INT, INT, POINTER, INT, POINTER]),
        tiles.lanes,
        tiles.panel,
    )
    depth, width, _, stride, _ = code.parameters
    source, packed = (Pointer(code.parameters[n], tiles.element) for n in (2, 4))
    whole = width - width % panel
    narrow = panel_width(tiles, width - whole)
    with code.loop(0, depth) as k:
        row = source + k * stride
        with code.loop(0, whole, panel) as j:
            for offset in range(0, panel, lanes):
                (row + stride * 4 + j + offset).prefetch(2)
                (packed + j * depth + k * panel + offset).store((row + j + offset).load(lanes))
        with code.loop(whole, width, lanes) as j:
            value = (row + j).load(lanes, code.first_lanes(width - j, lanes))
            (packed + whole * depth + k * narrow + (j - whole)).store(value)


def write_pack_transposed(tiles: Tiles) -> None:
    """pack_transposed(depth, width, source, column_stride, packed), for a source with contiguous columns."""
    code, lanes = tiles.module.function("pack_transposed", [INT, INT, POINTER, INT, POINTER]), tiles.lanes
    depth, width, _, stride, _ = code.parameters
    source, packed = (Pointer(code.parameters[n], tiles.element) for n in (2, 4))
    with code.loop(0, width, lanes) as j:
        first = j - j % tiles.panel
        row_width, into = panel_width(tiles, width - first), packed + first * depth + (j - first)
        # Lanes past the last column repeat it. They only ever feed sums that are not stored.
        columns = [source + (j + lane).at_most(width - 1) * stride for lane in range(lanes)]
        with code.loop(0, depth, lanes) as k:
            mask = code.first_lanes(depth - k, lanes)
            block = interleaved([(column + k).load(lanes, mask) for column in columns])
            # Rows past the last land on it, and it is written after them.
            for lane in reversed(range(lanes)):
                (into + (k + lane).at_most(depth - 1) * row_width).store(block[lane])


def write_pack_strips(tiles: Tiles) -> None:
    """pack_strips(depth, height, source, row_stride, packed): the transpose of a block, in strips one tile high."""
    code, rows = tiles.module.function("pack_strips", [INT, INT, POINTER, INT, POINTER]), tiles.rows
    depth, height, _, stride, _ = code.parameters
    source, packed = (Pointer(code.parameters[n], tiles.element) for n in (2, 4))
    whole = height - height % rows
    with code.loop(0, depth) as k:
        row, into = source + k * stride, packed + k * rows
        with code.loop(0, height, 64 // tiles.itemsize) as i:
            (row + stride * 4 + i).prefetch(2)
        with code.loop(0, whole, rows) as i:
            (into + i * depth).store((row + i).load(rows))
        with code.loop(whole, height) as i:
            into[whole * depth + (i - whole)] = row[i]
