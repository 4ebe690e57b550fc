"""Keeping one large state for each stretch, and computing the others again for whatever needs them later.

Nodes around a large state are numbered in tiers, each of which could be one loop, and a later tier gets its own copy of
the earlier loops. In a gradient of two passes, a wide element-wise loop is recomputed too if its inputs are at hand,
since that moves less memory than saving. On a GPU, a loop is recomputed only if it then becomes a sweep.
"""

from __future__ import annotations

import functools
from collections.abc import Set
from typing import NamedTuple, TypeAlias

from plait._src.engine.compiler.carries import carried_rows, cycles_of, is_arithmetic
from plait._src.engine.compiler.passes.mixed_copies import compares_copies
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.maps import Mark
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.stretches import Entrance, Within, restarted
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.value import Value

_FEWEST_ELEMENTS = 128
_LEAST_EXPANSION = 4
"""A value is large if it has that many elements, and this many times as many as all that enters or leaves its loop."""
_UNKNOWN_SIZE = 1 << 62
"""A size that is not known yet counts as larger than any that is."""


class _Region(NamedTuple):
    """Nodes around a large state. `large` is the size of the largest value in their first loop."""

    nodes: set[int]
    large: int


class _Read(NamedTuple):
    reader: int
    operand: int


class _InTier(NamedTuple):
    """The copy of a node that is made for the readers in one tier."""

    number: int
    tier: int


_LateReads: TypeAlias = dict[_Read, int]
"""For each read of a copy, the tier of that copy."""


def recompute_states(program: Program, late: Set[int] = frozenset()) -> Program:
    """Give each later reader of a loop's large values a copy of the loop, which restarts at every stretch.

    Before: h = f(shift(h), x);  dx = g(dy, h).
    After:  the same h;  h' = f(h at the start of a stretch, or else shift(h'), x);  dx = g(dy, h').

    Back ends that run the copy a stretch at a time then store neither. The nodes of `late` will run in a later call.
    """
    copied: set[int] = set()
    reads: _LateReads = {}
    for region in _regions(program):
        copied |= region.nodes
        reads |= _late_reads(program, region, _tiers(program, region.nodes, late))
    for members in cycles_of(program):
        found = _reads_worth_recomputing(program, members, late) if copied.isdisjoint(members) else []
        if found:
            copied.update(members)
            reads |= dict.fromkeys(found, _late_tier(program))
    if not reads:
        return program
    recomputing = _Recomputer(program, copied, reads).run()
    return program if compares_copies(recomputing) else recomputing


def _late_reads(program: Program, region: _Region, tiers: list[int]) -> _LateReads:
    """Only a large value or a loop is worth a copy. The small values that are near one then use it too."""
    reads: _LateReads = {}
    wanted = []
    for number in region.nodes:
        for reader in program.readers[number]:
            if tiers[reader] == tiers[number] or not is_arithmetic(program, reader):
                continue
            reads[_Read(reader, number)] = tiers[reader]
            is_worth_a_copy = _is_large(program, reader, region.large) or program.cycle_of[reader] is not None
            if reader in region.nodes and is_worth_a_copy:
                wanted.append(_InTier(number, tiers[reader]))

    def needs(copy: _InTier) -> list[_InTier]:
        return [_InTier(operand, copy.tier) for operand in program.operands(copy.number) if operand in region.nodes]

    copies = set(postorder(wanted, needs))
    with_loops = {copy.tier for copy in copies if program.cycle_of[copy.number] is not None}
    return {read: tier for read, tier in reads.items() if tier in with_loops and _InTier(read.operand, tier) in copies}


def _reads_worth_recomputing(program: Program, members: list[int], late: Set[int]) -> list[_Read]:
    """The late reads of a wide element-wise loop, if all that it needs will be at hand. Saving would be slower."""
    first = program[members[0]]
    width = _size(program, members[0])
    if members[0] in late or width < _FEWEST_ELEMENTS:
        return []
    for number in members:
        node = program[number]
        if not (is_arithmetic(program, number) and node.type.shape == first.type.shape):
            return []
    for number in _outside_operands(program, members):
        while program[number].primitive.has(Trait.FREE) and program.operands(number):
            number = program.operands(number)[0]
        is_small = program[number].type.space != first.type.space or _size(program, number) * _LEAST_EXPANSION <= width
        is_saved = isinstance(program[number].primitive, Input) or not late.isdisjoint(program.readers[number])
        if not (is_small or is_saved or _is_same_at_every_step(program, number)):
            return []
    reads = [_Read(reader, number) for number in members for reader in program.readers[number] if reader in late]
    return reads if all(is_arithmetic(program, read.reader) for read in reads) else []


def _outside_operands(program: Program, members: list[int]) -> set[int]:
    return {operand for member in members for operand in program.operands(member)}.difference(members)


def _size(program: Program, number: int) -> int:
    size = program[number].type.size
    return size if isinstance(size, int) else _UNKNOWN_SIZE


def _is_large(program: Program, number: int, large: int) -> bool:
    return _size(program, number) * 2 > large


def _late_tier(program: Program) -> int:
    """The first tier of the nodes that run in a later call. No other gets so far."""
    return len(program.nodes)


def _regions(program: Program) -> list[_Region]:
    """Those that are worth recomputing. No two overlap."""
    cycles = {members[0]: members for members in cycles_of(program)}
    regions = []
    seen: set[int] = set()
    for first, members in cycles.items():
        large = max(_size(program, member) for member in members)
        if first in seen or large < _FEWEST_ELEMENTS or not all(is_arithmetic(program, n) for n in members):
            continue
        region = _region_around(program, first, large, cycles)
        if seen.isdisjoint(region) and _is_worth_recomputing(program, region, large):
            regions.append(_Region(region, large))
            seen |= region
    return regions


def _region_around(program: Program, first: int, large: int, cycles: dict[int, list[int]]) -> set[int]:
    """The large values and loops that are connected to a cycle, and the small values that follow without a sum."""
    space = program[first].type.space

    def is_large(number: int) -> bool:
        return _is_large(program, number, large)

    @functools.cache
    def is_large_loop(label: int) -> bool:
        return any(map(is_large, cycles[label])) and all(is_arithmetic(program, x) for x in cycles[label])

    def follows(reader: int, number: int) -> bool:
        primitive = program[reader].primitive
        label = program.cycle_of[reader]
        if label is not None:
            return is_large_loop(label) or is_large(number)
        if is_large(reader):
            return is_large(number) or isinstance(primitive, Broadcast)
        return is_arithmetic(program, reader) and not is_large(number) and not isinstance(primitive, Reduce)

    def neighbours(number: int) -> list[int]:
        found = [x for x in program.readers[number] if follows(x, number)]
        found += [x for x in program.operands(number) if is_large(x) and not _is_same_at_every_step(program, x)]
        label = program.cycle_of[number]
        if label is not None:
            # The way to the rest of a cycle is through its label, so that its members are listed only once.
            found += cycles[label] if number == label else [label]
        return [x for x in found if program[x].type.space == space]

    return set(postorder([first], neighbours))


def _is_same_at_every_step(program: Program, number: int) -> bool:
    """Or at all but one, as the cotangent of a final state is."""
    primitive = program[number].primitive
    if isinstance(primitive, GatherRows):
        return not primitive.rows.source.is_sequence
    return isinstance(primitive, BroadcastRows) or primitive.has(Trait.GENERATED)


def _is_worth_recomputing(program: Program, region: set[int], large: int) -> bool:
    """Whether all that crosses the region's edge at each step is small."""
    if not all(is_arithmetic(program, number) for number in region):
        return False
    if any(isinstance(carried_rows(program, number), Within) for number in region):
        return False
    crossing = set(program.roots) & region
    for number in region:
        outside = [x for x in program.operands(number) if x not in region and program[x].type.space.is_sequence]
        crossing.update(x for x in outside if not _is_same_at_every_step(program, x))
        for reader in program.readers[number]:
            if reader not in region and not _leaves_once(program, reader):
                is_smaller = is_arithmetic(program, reader) and _size(program, reader) < _size(program, number)
                crossing.add(reader if is_smaller else number)
    return all(_size(program, number) * _LEAST_EXPANSION <= large for number in crossing)


def _leaves_once(program: Program, reader: int) -> bool:
    """Whether a reader takes one value from a whole sequence, and not one at each step."""
    match program[reader].primitive:
        case ReduceRows() | GatherRows(Frame()):
            return True
    return False


def _tiers(program: Program, region: set[int], late: Set[int]) -> list[int]:
    """Number the nodes, so that those of the region with one number can run in one loop, after the lower ones."""
    tiers = [0] * len(program.nodes)
    follows_loop = [False] * len(program.nodes)
    directions: dict[int, int] = {}
    for members in program.components:
        is_inside = members[0] in region
        is_loop_of_region = is_inside and program.cycle_of[members[0]] is not None
        operands = _outside_operands(program, members)
        tier = _late_tier(program) if members[0] in late else 0
        for operand in operands:
            # What has left the region may have been summed across slices, and so is complete only when its loop ends.
            comes_back = is_inside and operand not in region and follows_loop[operand]
            tier = max(tier, tiers[operand] + 1 if comes_back else tiers[operand])
        if is_loop_of_region:
            shifts = [shift_of(program[member].primitive) for member in members]
            direction = next(steps for steps in shifts if steps != 0)
            while tier in directions and directions[tier] != direction:
                tier += 1
            directions[tier] = direction
        follows = is_loop_of_region or any(follows_loop[operand] for operand in operands)
        for member in members:
            tiers[member] = tier
            follows_loop[member] = follows
    return tiers


class _Recomputer:
    """Copies a program, and turns its late reads to copies of the `copied` nodes, made as they are needed."""

    def __init__(self, program: Program, copied: set[int], late_reads: _LateReads) -> None:
        self._program = program
        self._copied = copied
        self._late_reads = late_reads
        self._copy = Copier(program, Builder(program.inputs))
        self._again: dict[_InTier, Value] = {}
        self._pending: list[_InTier] = []

    def run(self) -> Program:
        build = self._copy.build
        self._copy.run(self._with_own_operands)
        for wanted in self._pending:  # It grows meanwhile.
            with build.at(self._program[wanted.number].location):
                build.define(self._again[wanted], self._computed_again(wanted.number, wanted.tier))
        return self._copy.finish()

    def _with_own_operands(self, copy: Copier, number: int) -> Value | None:
        node = self._program[number]
        operands = []
        for operand in node.operands:
            tier = self._late_reads.get(_Read(number, operand))
            operands.append(copy[operand] if tier is None else self._in_tier(operand, tier))
        value = copy.build.apply(node.primitive, *operands)
        steps = shift_of(node.primitive)
        if steps and number in self._copied and not self._is_carried(number):
            # As a carry the state is a value of its own, from which checkpoints can be taken.
            return value.has_frame(steps).select(value, 0)
        return value

    def _is_carried(self, shift: int) -> bool:
        program = self._program
        return any(carried_rows(program, x) and program.operands(x)[1] == shift for x in program.readers[shift])

    def _in_tier(self, number: int, tier: int) -> Value:
        wanted = _InTier(number, tier)
        if wanted not in self._again:
            self._again[wanted] = self._copy.build.declare(self._program[number].type)
            self._pending.append(wanted)
        return self._again[wanted]

    def _computed_again(self, number: int, tier: int) -> Value:
        program = self._program
        node = program[number]
        is_carry = carried_rows(program, number) is not None and node.operands[1] in self._copied
        shift = node.operands[1] if is_carry else number
        if direction := shift_of(program[shift].primitive):
            checkpoints = self._copy[number].gather_rows(Entrance(node.type.space, direction))
            return restarted(self._in_tier(program.operands(shift)[0], tier), direction, checkpoints)
        # The mark keeps the copy from being merged with the original.
        mark = Mark(f"tier {tier}")
        operands = [self._in_tier(x, tier) if x in self._copied else self._copy[x].apply(mark) for x in node.operands]
        return self._copy.build.apply(node.primitive, *operands)
