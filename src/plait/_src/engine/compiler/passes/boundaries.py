"""Taking out of a backward loop the tests that only matter at its ends."""

from __future__ import annotations

import itertools
from typing import NamedTuple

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

_ADD = Map("add")


class _Masked(NamedTuple):
    """The node `kept`, with 0 in some frames, which depend on whether a shift by `steps` finds a frame."""

    kept: int
    steps: int


def simplify_boundaries(program: Program) -> Program:
    """An initial state splits its gradient g in two.

    Before: shift<-1>(select(is_later, g, 0)), and the sum over time of select(is_later, 0, g).
    After:  shift<-1>(g), and the first frame of g.

    And a final state's gradient is where the backward loop starts.

    Before: shift<-1>(g) + (the seed at the last frame, and 0 elsewhere).
    After:  select(is_earlier, shift<-1>(g), the seed).
    """
    if any(_masked(program, number, keeps_found=True) for number in range(len(program.nodes))):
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
    if program[number].primitive != _ADD or program.cycle_of[number] is None:
        return None
    if program.use_counts[number] == 1 and any(program[x].primitive == _ADD for x in program.readers[number]):
        return None  # It is part of a larger sum.
    terms = _terms_of_sum(program, number)
    seeds = [term for term in terms if _entering_steps(program[term].primitive)]
    for seed, shift in itertools.product(seeds, terms):
        steps = shift_of(program[shift].primitive)
        if steps == _entering_steps(program[seed].primitive):
            terms.remove(shift)
            terms.remove(seed)
            has_frame = copy[shift].has_frame(steps)
            others = [copy[term] for term in terms]
            carry = has_frame.select(copy[shift], copy[program.operands(seed)[0]])
            return add_all([*others, carry])
    return None


def _terms_of_sum(program: Program, number: int) -> list[int]:
    """With those of each inner sum that nothing else reads in place of that sum."""
    terms = []
    pending = list(program.operands(number))
    for term in pending:  # It grows meanwhile.
        if program[term].primitive == _ADD and program.use_counts[term] == 1:
            pending += program.operands(term)
        else:
            terms.append(term)
    return terms


def _masked(program: Program, number: int, keeps_found: bool) -> _Masked | None:
    """If a node is select(a shift finds a frame, x, 0), or without `keeps_found` select(it finds one, 0, x)."""
    node = program[number]
    if node.primitive != Map("select"):
        return None
    condition, if_found, if_missing = node.operands
    rows = tested_rows(program, condition)
    kept, other = (if_found, if_missing) if keeps_found else (if_missing, if_found)
    fill = program[other].primitive
    if isinstance(rows, Shifted) and isinstance(fill, Fill) and fill.value == 0:
        return _Masked(kept, rows.steps)
    return None


def _without_mask(copy: Copier, number: int) -> Value | None:
    program = copy.program
    node = program[number]
    if steps := shift_of(node.primitive):
        masked = _masked(program, node.operands[0], keeps_found=True)
        return copy[masked.kept].shift(steps) if masked and masked.steps == -steps else None
    match node.primitive:
        case ReduceRows("add", None | Owner() as groups):
            masked = _masked(program, node.operands[0], keeps_found=False)
            if masked and abs(masked.steps) == 1:
                gradient = copy[masked.kept]
                first = gradient.gather_rows(Frame(gradient.space, 0 if masked.steps > 0 else -1))
                return first if groups else first.reduce_rows()
    return None
