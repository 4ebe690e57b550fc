"""Multiplying the frames of a window before they are joined."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.ir.primitives.products import Product
from plait._src.engine.ir.primitives.rows import GatherRows
from plait._src.engine.ir.primitives.shapes import Concat, Transpose
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.retiming import Retimed
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.tables import RowMap, Shifted, Supplied
from plait._src.engine.ir.value import Value, add_all, concatenate


class _JoinedFrames(NamedTuple):
    """The sequence whose frames a product joins, and the way to each. None is the way to the current frame."""

    source: int
    maps: list[RowMap | None]


def multiply_before_windows(program: Program) -> Program:
    """Where a product is narrower than the frames that it joins, move its results between rows, and not the frames.

    Before: concat(x[t-1], x[t]) @ W.  After: y = x @ concat(W[:k], W[k:]); y[t-1, :n] + y[t, n:].
    """
    windows = {}
    for number in range(len(program.nodes)):
        if window := _window(program, number):
            windows[number] = window

    def early(copy: Copier, number: int) -> Value | None:
        if number not in windows:
            return None
        source, maps = windows[number]
        parts = _products(copy[source], copy[program.operands(number)[1]], len(maps))
        return add_all(part.gather_rows(rows) if rows else part for part, rows in zip(parts, maps, strict=True))

    return rewrite(program, early) if windows else program


def _window(program: Program, number: int) -> _JoinedFrames | None:
    """None unless the node is a narrow product of frames of one sequence, outside all loops."""
    node = program[number]
    if not isinstance(node.primitive, Product) or program.cycle_of[number] is not None:
        return None
    left = program[node.operands[0]]
    if left.primitive != Concat(0) or len(left.type.shape) != 1:
        return None
    sources, maps = zip(*(_frame(program, piece) for piece in left.operands), strict=True)
    (depth,) = program[sources[0]].type.shape
    (width,) = node.type.shape
    is_narrow = isinstance(depth, int) and isinstance(width, int) and 2 * width <= depth
    return _JoinedFrames(sources[0], list(maps)) if is_narrow and len(set(sources)) == 1 and any(maps) else None


def _frame(program: Program, number: int) -> tuple[int, RowMap | None]:
    """The node that this one takes a frame of, and the way to it.

    Only a map that keeps the frame rate will do: through any other, more rows would be multiplied.
    """
    primitive = program[number].primitive
    if isinstance(primitive, GatherRows):
        rows = primitive.rows
        keeps_pace = isinstance(rows, Retimed) and rows.pace.multiplier == rows.pace.divisor
        if isinstance(rows, Shifted) or keeps_pace or (isinstance(rows, Supplied) and rows.keeps_rate):
            return program.operands(number)[0], rows
    return number, None


def _products(x: Value, weights: Value, count: int) -> list[Value]:
    """`x` times each of `count` equal blocks of rows, in one product."""
    (depth,) = x.shape
    width = weights.shape[1]
    if isinstance(weights.primitive, Transpose):
        # Stored by outputs, the blocks are already side by side, with their columns interleaved.
        blocks = weights.operands[0].reshape([width * count, depth]).transpose([1, 0])
        joined = (x @ blocks).reshape([width, count])
        return [joined.slice(1, n, n + 1).reshape([width]) for n in range(count)]
    joined = x @ concatenate([weights.slice(0, n * depth, (n + 1) * depth) for n in range(count)], 1)
    return [joined.slice(0, n * width, (n + 1) * width) for n in range(count)]
