"""Taking out of a backward loop the tests that only matter at its ends."""

from __future__ import annotations

import itertools

from plait._src.engine.compiler.carries import tested_rows
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.reductions import ReduceRows
from plait._src.engine.ir.primitives.rows import GatherRows, shift_of
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.tables import Frame, Inverse, Owner, Shifted
from plait._src.engine.ir.value import Value, add_all


def simplify_boundaries(program: Program) -> Program:
    """An initial state splits its gradient g in two.

    Before: shift<-1>(select(is_later, g, 0)), and the sum over time of select(is_later, 0, g).
    After:  shift<-1>(g), and the first frame of g.

    And a final state's gradient is where the backward loop starts.

    Before: shift<-1>(g) + (the seed at the last frame, and 0 elsewhere).
    After:  select(is_earlier, shift<-1>(g), the seed).
    """
    if any(_masked(program, number, 1) for number in range(len(program.nodes))):
        program = rewrite(program, _without_mask)
    if any(_entering_steps(node.primitive) for node in program.nodes):
        program = rewrite(program, _with_start)
    return program


def _entering_steps(primitive: Primitive) -> int:
    """If it fills just the frame at which some shift finds nothing, that shift's steps."""
    match primitive:
        case GatherRows(Inverse(Frame(_, 0))):
            return 1
        case GatherRows(Inverse(Frame(_, -1))):
            return -1
    return 0


def _with_start(copy: Copier, number: int) -> Value | None:
    program = copy.program
    if program[number].primitive != Map("add") or program.cycle_of[number] is None:
        return None
    if program.use_counts[number] == 1 and any(program[x].primitive == Map("add") for x in program.readers[number]):
        return None  # It is part of a larger sum.
    terms = list(program.operands(number))
    for term in terms:  # It grows meanwhile.
        if program[term].primitive == Map("add") and program.use_counts[term] == 1:
            terms += program.operands(term)
    terms = [x for x in terms if program[x].primitive != Map("add") or program.use_counts[x] != 1]
    seeds = [x for x in terms if _entering_steps(program[x].primitive)]
    for seed, shift in itertools.product(seeds, terms):
        if (steps := shift_of(program[shift].primitive)) == _entering_steps(program[seed].primitive):
            terms.remove(shift)
            terms.remove(seed)
            has_frame = copy[shift].has_frame(steps)
            return add_all([*(copy[x] for x in terms), has_frame.select(copy[shift], copy[program.operands(seed)[0]])])
    return None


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
