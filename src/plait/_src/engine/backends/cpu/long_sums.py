"""Keeping a product's long sums accurate.

A tile adds a block of terms in registers, and then adds that to the result. After thousands of blocks, most of each
one's digits would be rounded away. So the result starts afresh for each segment of blocks, with totals in float64.
"""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.backends.cpu.assembly import INT, POINTER, Integer, Pointer, Term
from plait._src.engine.backends.cpu.tiles import Tiles

SEGMENT = 1 << 15
"""A sum of no more terms than this needs no totals."""


def widened(x: Term) -> Term:
    return x.convert("fpext", "double") if x.element == "float" else x


def narrowed(x: Term, element: str) -> Term:
    return x if x.element == element else x.convert("fptrunc", element)


def write_carry(tiles: Tiles) -> None:
    """Add a segment's sums to the totals, and replace them with the totals."""
    code = tiles.module.function("carry", [INT, INT, POINTER, INT, POINTER, INT, "i1"])
    height, width, c_address, c_row, totals_address, totals_row, is_first = code.parameters
    c = Pointer(c_address, tiles.element)
    totals = Pointer(totals_address, "double")
    with code.loop(0, height) as i, code.loop(0, width) as j:
        total = is_first.choose(0, totals[i * totals_row + j]) + widened(c[i * c_row + j])
        totals[i * totals_row + j] = total
        c[i * c_row + j] = narrowed(total, tiles.element)


class Totals(NamedTuple):
    """For sums of `depth` terms. A segment is the blocks that start within one multiple of `SEGMENT` and the next."""

    memory: Pointer
    row_stride: Integer
    depth: Term

    def continues(self, k: Term, block: Integer) -> Term:
        """Whether the block that starts at term k adds to what the result holds."""
        return (k % SEGMENT).test(">=", block)

    def after_block(self, k: Term, block: Integer, height: Term, width: Term, c: Pointer, c_row: Term) -> None:
        """If the block that starts at term k ends a segment of a long sum, carry the result to the totals."""
        code = k.code
        following = k + block
        ends_segment = (following % SEGMENT).test("<", block) | following.test(">=", self.depth)
        with code.when(self.depth.test(">", SEGMENT) & ends_segment):
            is_first = k.test("<", SEGMENT)
            code.call("carry", "void", height, width, c, c_row, self.memory, self.row_stride, is_first)
