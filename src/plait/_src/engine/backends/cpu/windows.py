"""The library of convolutions: products whose right operand is an image read at a table of offsets."""

from __future__ import annotations

from itertools import product

from plait._src.engine.backends.cpu.assembly import Module, Variable, null, vector_type
from plait._src.engine.backends.cpu.nests import vector_loop
from plait._src.engine.backends.cpu.routine import Routine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.cpu.tiles import TileArguments, Tiles
from plait._src.engine.backends.signatures import Convolution
from plait._src.engine.ir.types import DType

_PIXELS_PER_SUM = 2048
"""A weight's gradient stays in a vector over about this many pixels, to spread the cost of adding its lanes."""
_LONGEST_SEGMENT = 16384
"""A longer image is summed in segments, so that its later pixels are not rounded away."""


def window_library(target: Target, dtype: DType) -> Module:
    tiles = Tiles(Module(), target, dtype, windowed=True)
    _write_convolve(tiles)
    if target.registers >= 32:
        _write_convolve_weights(tiles, high=4, wide=6)
    else:
        _write_convolve_weights(tiles, high=3, wide=3)
    return tiles.module


def _write_convolve(tiles: Tiles) -> None:
    """Threads divide the panels of all planes. A plane is one group of one image."""
    routine = Routine(tiles.module, "convolve")
    given = routine.take(Convolution, tiles.element)
    code = routine.code
    outputs, depth, length = given.outputs, given.depth, given.length
    panels = length.divided_up(tiles.panel)
    planes = (routine.end - routine.begin) * given.groups
    with code.loop(*routine.share(planes * panels)) as item:
        plane = routine.begin * given.groups + item // panels
        j = item % panels * tiles.panel
        image = given.images + plane * given.image_size + j
        weights = given.other + plane % given.groups * outputs * depth
        next_top = Variable(code.term(0))
        with code.loop(0, outputs, tiles.rows):
            top = next_top.get()
            rows = tiles.even_rows(outputs - top)
            out = given.result + (plane * outputs + top) * length + j
            arguments = TileArguments(
                depth=depth,
                a=weights + top * depth,
                a_row=depth,
                a_step=1,
                b=image,
                c=out,
                c_row=length,
                addend=null(code, tiles.element),
                addend_row=0,
                columns=(length - j).at_most(tiles.panel),
                extra=given.taps,
            )
            tiles.call(rows, arguments)
            next_top.set(top + rows)


def _write_convolve_weights(tiles: Tiles, high: int, wide: int) -> None:
    """Both operands are contiguous along the summed axis, so this tile is `high` by `wide` dot products."""
    routine = Routine(tiles.module, "convolve_weights")
    given = routine.take(Convolution, tiles.element)
    code = routine.code
    groups, outputs, depth, length = given.groups, given.outputs, given.depth, given.length
    across = depth.divided_up(wide)
    down = outputs.divided_up(high)
    first, last = routine.share(groups * across * down)
    images_at_once = code.term(_PIXELS_PER_SUM).divided_up(length.at_least(1))
    cells = list(product(range(high), range(wide)))
    with (
        code.loop(routine.begin, routine.end.at_least(routine.begin + 1), images_at_once) as row,
        code.loop(0, length.at_least(1), _LONGEST_SEGMENT) as start,
        code.loop(first, last) as item,
    ):
        group = item // (across * down)
        first_output = item // across % down * high
        first_term = item % across * wide
        # At the edges a tile repeats its last row or column, and leaves those sums unstored.
        y_offsets = [(first_output + n).at_most(outputs - 1) * length for n in range(high)]
        x_offsets = [given.taps[(first_term + n).at_most(depth - 1)] for n in range(wide)]
        sums = {cell: Variable(code.term(0, vector_type(tiles.element, tiles.lanes))) for cell in cells}
        with code.loop(row, (row + images_at_once).at_most(routine.end)) as image:
            plane = image * groups + group
            ys = [given.other + plane * outputs * length + offset for offset in y_offsets]
            xs = [given.images + plane * given.image_size + offset for offset in x_offsets]
            for j, mask in vector_loop(code, start, (start + _LONGEST_SEGMENT).at_most(length), tiles.lanes):
                y_values = [(y + j).load(tiles.lanes, mask) for y in ys]
                for n, x in enumerate(xs):
                    x_value = (x + j).load(tiles.lanes, mask)
                    for m, y_value in enumerate(y_values):
                        sums[m, n].set(x_value.times_plus(y_value, sums[m, n].get()))
        totals = {cell: sums[cell].get().fold_lanes("add") for cell in cells}
        has_begun = row.test(">", routine.begin) | start.test(">", 0)
        for m, n in cells:
            with code.when((first_output + m).test("<", outputs) & (first_term + n).test("<", depth)):
                place = given.result + (group * outputs + first_output + m) * depth + first_term + n
                place.store(has_begun.choose(place.load(), 0) + totals[m, n])
