"""Searching the boxes of an image by arithmetic, where the host's quicker search would make Python step a loop."""

from __future__ import annotations

import math

from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.primitives.regions import NOT_FINITE, LargestInBoxes
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT64, INDEX
from plait._src.engine.ir.value import Value


def search_boxes_in_loops(program: Program) -> Program:
    """Let each bin look at the whole image, through a mask.

    Before: largest_in_boxes(image, boxes), on a cycle.  After: where select(in the bin, image, -inf) is largest.
    """
    searches = {
        number: node.primitive
        for number, node in enumerate(program.nodes)
        if isinstance(node.primitive, LargestInBoxes) and program.cycle_of[number] is not None
    }

    def replace(copy: Copier, number: int) -> Value | None:
        if number not in searches:
            return None
        image, boxes = (copy[operand] for operand in program.operands(number))
        return _largest(searches[number], image, boxes).reshape(program[number].type.shape)

    return rewrite(program, replace) if searches else program


def _largest(search: LargestInBoxes, image: Value, boxes: Value) -> Value:
    """Its axes are (boxes, channels, bins down, bins across, height, width), of which it searches the last two."""
    channels, height, width = image.shape
    count = boxes.shape[0]
    bins_down, bins_across = search.grid
    # A corner that is not finite gives NaN here, which the check reports.
    zeros = (boxes * 0).apply(CheckedIndices(count=1, complaint=NOT_FINITE)).cast(FLOAT64)
    corners = (boxes.cast(FLOAT64) * search.scale + 0.5).map("floor") + zeros
    x1, y1, x2, y2 = (corners.slice(1, n, n + 1).reshape((count, 1, 1)) for n in range(4))
    down = _in_bins(y1, y2, bins_down, height).reshape((count, 1, bins_down, 1, height, 1))
    across = _in_bins(x1, x2, bins_across, width).reshape((count, 1, 1, bins_across, 1, width))
    inside = down.cast(image.dtype) * across.cast(image.dtype)
    cells = inside.select(image.reshape((channels, 1, 1, height, width)), -math.inf)
    equals_largest = cells.map("equal", cells.reduce("max", [4, 5]))
    is_nan = cells.map("not_equal", cells)
    is_largest = inside * (equals_largest + is_nan)
    positions = image.build.apply(Iota((image.type.size,), 0)).reshape((channels, 1, 1, height, width))
    first = is_largest.cast(INDEX).select(positions, image.type.size).reduce("min", [4, 5])
    return first.map("min", image.type.size)


def _in_bins(first: Value, last: Value, bins: int, length: Extent) -> Value:
    """Of shape (boxes, bins, length): whether each place along one axis is in each bin."""
    size = (last - first + 1).map("max", 1)
    number = first.build.apply(Iota((bins, 1), 0)).cast(FLOAT64)
    place = first.build.apply(Iota((length,), 0)).cast(FLOAT64)
    begin = first + (number * size / bins).map("floor")
    end = first - (-(number + 1) * size / bins).map("floor")
    return place.map("greater_equal", begin) * place.map("less", end)
