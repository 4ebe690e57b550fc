"""Copying a product's operands into the order in which tiles read them.

A packed right operand is a series of panels, one tile wide, each holding all its rows contiguously.
The last panel is only as many vectors wide as it needs to be.
"""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.cpu.assembly import KEEP_IN_L2, Term, interleaved
from plait._src.engine.backends.cpu.routine import inner_function
from plait._src.engine.backends.cpu.tiles import Tiles
from plait._src.engine.backends.records import Elements, Number, Record
from plait._src.engine.ir.types import ALIGNMENT

_ROWS_AHEAD = 4
"""Of the source, which are fetched while one is copied."""


@dataclass(frozen=True)
class _PackingParameters(Record):
    """The source is `depth` by `width`. `stride` leads from one contiguous row, or column, to the next."""

    depth: Number
    width: Number
    source: Elements
    stride: Number
    packed: Elements


def panel_width(tiles: Tiles, columns_left: Term) -> Term:
    """Of the panel that starts with so many columns still to come."""
    return columns_left.at_most(tiles.panel).divided_up(tiles.lanes) * tiles.lanes


def write_pack_panels(tiles: Tiles) -> None:
    """For a source with contiguous rows."""
    code, given = inner_function(tiles.module, "pack_panels", _PackingParameters, tiles.element)
    lanes = tiles.lanes
    panel = tiles.panel
    whole_end = given.width - given.width % panel
    last_width = panel_width(tiles, given.width - whole_end)
    with code.loop(0, given.depth) as k:
        row = given.source + k * given.stride
        with code.loop(0, whole_end, panel) as j:
            for offset in range(0, panel, lanes):
                (row + given.stride * _ROWS_AHEAD + j + offset).prefetch(KEEP_IN_L2)
                (given.packed + j * given.depth + k * panel + offset).store((row + j + offset).load(lanes))
        with code.loop(whole_end, given.width, lanes) as j:
            value = (row + j).load(lanes, code.first_lanes(given.width - j, lanes))
            (given.packed + whole_end * given.depth + k * last_width + (j - whole_end)).store(value)


def write_pack_transposed(tiles: Tiles) -> None:
    """For a source with contiguous columns."""
    code, given = inner_function(tiles.module, "pack_transposed", _PackingParameters, tiles.element)
    depth, width = given.depth, given.width
    lanes = tiles.lanes
    with code.loop(0, width, lanes) as j:
        panel_start = j - j % tiles.panel
        row_width = panel_width(tiles, width - panel_start)
        into = given.packed + panel_start * depth + (j - panel_start)
        # Lanes past the last column repeat it. They only ever feed sums that are not stored.
        columns = [given.source + (j + lane).at_most(width - 1) * given.stride for lane in range(lanes)]
        with code.loop(0, depth, lanes) as k:
            mask = code.first_lanes(depth - k, lanes)
            block = interleaved([(column + k).load(lanes, mask) for column in columns])
            # Rows past the last land on it, and it is written after them.
            for lane in reversed(range(lanes)):
                (into + (k + lane).at_most(depth - 1) * row_width).store(block[lane])


def write_pack_strips(tiles: Tiles) -> None:
    """The transpose of a source with contiguous rows, in strips one tile high."""
    code, given = inner_function(tiles.module, "pack_strips", _PackingParameters, tiles.element)
    depth, height = given.depth, given.width
    whole_end = height - height % tiles.rows
    with code.loop(0, depth) as k:
        row = given.source + k * given.stride
        into = given.packed + k * tiles.rows
        with code.loop(0, height, ALIGNMENT // tiles.itemsize) as i:
            (row + given.stride * _ROWS_AHEAD + i).prefetch(KEEP_IN_L2)
        with code.loop(0, whole_end, tiles.rows) as i:
            (into + i * depth).store((row + i).load(tiles.rows))
        with code.loop(whole_end, height) as i:
            into[whole_end * depth + (i - whole_end)] = row[i]
