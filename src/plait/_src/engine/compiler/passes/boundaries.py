"""Taking out of a backward loop the tests that only matter at its last step."""

from __future__ import annotations

from plait._src.engine.compiler.carries import tested_rows
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.reductions import ReduceRows
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.tables import Frame, Owner, Shifted
from plait._src.engine.ir.value import Value


def simplify_boundaries(program: Program) -> Program:
    """An initial state splits its gradient g in two.

    Before: shift<-1>(select(is_later, g, 0)), and the sum over time of select(is_later, 0, g).
    After:  shift<-1>(g), and the first frame of g.
    """
    if not any(_masked(program, number, 1) for number in range(len(program.nodes))):
        return program
    return rewrite(program, _without_mask)


def _masked(program: Program, number: int, kept: int) -> tuple[int, int] | None:
    """If a node selects between its operand at `kept` and 0, by whether a shift finds a frame: that, and the steps."""
    node = program[number]
    if node.primitive != Map("select") or not isinstance(rows := tested_rows(program, node.operands[0]), Shifted):
        return None
    other = program[node.operands[3 - kept]].primitive
    return (node.operands[kept], rows.steps) if isinstance(other, Fill) and other.value == 0 else None


def _without_mask(copy: Copier, number: int) -> Value | None:
    program, node = copy.program, copy.program[number]
    if steps := shift_of(node.primitive):
        found = _masked(program, node.operands[0], 1)
        return copy[found[0]].shift(steps) if found and found[1] == -steps else None
    match node.primitive:
        case ReduceRows("add", None | Owner() as groups):
            found = _masked(program, node.operands[0], 2)
            if found and abs(found[1]) == 1:
                gradient = copy[found[0]]
                first = gradient.gather_rows(Frame(gradient.space, 0 if found[1] > 0 else -1))
                return first if groups else first.reduce_rows()
    return None
