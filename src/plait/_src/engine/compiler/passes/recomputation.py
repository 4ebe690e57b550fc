"""Keeping one large state for each stretch, and computing the others again for whatever needs them later."""

from __future__ import annotations

import functools
from collections.abc import Set
from typing import TypeAlias

from plait._src.engine.compiler.carries import carried_rows, is_arithmetic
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

_LateReads: TypeAlias = dict[tuple[int, int], int]
"""For a node and its operand, the stage of the copy that it reads."""


def recompute_states(program: Program, late: Set[int] = frozenset()) -> Program:
    """Give each later reader of a loop's large values a copy of the loop, which restarts at every stretch.

    Before: h = f(shift(h), x);  dx = g(dy, h).
    After:  the same h;  h' = f(h at the start of a stretch, or else shift(h'), x);  dx = g(dy, h').

    Back ends that run the copy a stretch at a time then store neither. The nodes of `late` will run in a later call.
    """
    copied: set[int] = set()
    reads: _LateReads = {}
    for region, large in _regions(program):
        copied |= region
        reads |= _late_reads(program, region, large, _stages(program, region, late))
    for members in program.components:
        if copied.isdisjoint(members) and (found := _reads_worth_recomputing(program, members, late)):
            copied.update(members)
            reads |= dict.fromkeys(found, len(program.nodes))
    if not reads:
        return program
    recomputing = _Recomputer(program, copied, reads).run()
    return program if compares_copies(recomputing) else recomputing


def _late_reads(program: Program, region: set[int], large: int, stages: list[int]) -> _LateReads:
    """Only a large value or a loop is worth a copy. The small values that are near one then use it too."""
    reads = {
        (reader, number): stages[reader]
        for number in region
        for reader in program.readers[number]
        if stages[reader] != stages[number] and is_arithmetic(program, reader)
    }
    wanted = [
        (number, stage)
        for (reader, number), stage in reads.items()
        if reader in region and (_size(program, reader) * 2 > large or program.cycle_of[reader] is not None)
    ]
    copies = set(postorder(wanted, lambda copy: [(x, copy[1]) for x in program.operands(copy[0]) if x in region]))
    with_loops = {stage for number, stage in copies if program.cycle_of[number] is not None}
    return {read: stage for read, stage in reads.items() if stage in with_loops and (read[1], stage) in copies}


def _reads_worth_recomputing(program: Program, members: list[int], late: Set[int]) -> list[tuple[int, int]]:
    """The late reads of a wide element-wise loop, if all that it needs will be at hand. Saving would be slower."""
    first, width = program[members[0]], _size(program, members[0])
    if program.cycle_of[members[0]] is None or members[0] in late or width < _FEWEST_ELEMENTS:
        return []
    for number in members:
        node = program[number]
        if not (is_arithmetic(program, number) and node.type.shape == first.type.shape):
            return []
    operands = {x for number in members for x in program.operands(number)}.difference(members)
    for number in operands:
        while program[number].primitive.has(Trait.FREE) and program.operands(number):
            number = program.operands(number)[0]
        is_small = program[number].type.space != first.type.space or _size(program, number) * _LEAST_EXPANSION <= width
        is_saved = isinstance(program[number].primitive, Input) or not late.isdisjoint(program.readers[number])
        if not (is_small or is_saved or _is_same_at_every_step(program, number)):
            return []
    reads = [(reader, number) for number in members for reader in program.readers[number] if reader in late]
    return reads if all(is_arithmetic(program, reader) for reader, _ in reads) else []


def _size(program: Program, number: int) -> int:
    size = program[number].type.size
    return size if isinstance(size, int) else 1 << 62


def _regions(program: Program) -> list[tuple[set[int], int]]:
    """Each with the size of the largest value in its first loop."""
    cycles = {members[0]: members for members in program.components if program.cycle_of[members[0]] is not None}
    regions = []
    seen: set[int] = set()
    for first, members in cycles.items():
        large = max(_size(program, member) for member in members)
        if first in seen or large < _FEWEST_ELEMENTS or not all(is_arithmetic(program, n) for n in members):
            continue
        region = _region_around(program, first, large, cycles)
        if seen.isdisjoint(region) and _is_worth_recomputing(program, region, large):
            regions.append((region, large))
            seen |= region
    return regions


def _region_around(program: Program, first: int, large: int, cycles: dict[int, list[int]]) -> set[int]:
    """The large values and loops that are connected to a cycle, and the small values that follow without a sum."""
    space = program[first].type.space

    def is_large(number: int) -> bool:
        return _size(program, number) * 2 > large

    @functools.cache
    def is_large_loop(label: int) -> bool:
        return any(map(is_large, cycles[label])) and all(is_arithmetic(program, x) for x in cycles[label])

    def follows(reader: int, number: int) -> bool:
        primitive = program[reader].primitive
        if (label := program.cycle_of[reader]) is not None:
            return is_large_loop(label) or is_large(number)
        if is_large(reader):
            return is_large(number) or isinstance(primitive, Broadcast)
        return is_arithmetic(program, reader) and not is_large(number) and not isinstance(primitive, Reduce)

    def neighbours(number: int) -> list[int]:
        found = [x for x in program.readers[number] if follows(x, number)]
        found += [x for x in program.operands(number) if is_large(x) and not _is_same_at_every_step(program, x)]
        if (label := program.cycle_of[number]) is not None:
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
    match program[reader].primitive:
        case ReduceRows() | GatherRows(Frame()):
            return True
    return False


def _stages(program: Program, region: set[int], late: Set[int]) -> list[int]:
    """Number the nodes, so that those of the region with one number can run in one loop, after the lower ones."""
    stages = [0] * len(program.nodes)
    is_downstream = [False] * len(program.nodes)
    directions: dict[int, int] = {}
    for members in program.components:
        inside = members[0] in region
        operands = {x for member in members for x in program.operands(member)}.difference(members)
        # What has left the region may have been summed across slices, and so is complete only when its loop ends.
        stage = max((stages[x] + (inside and x not in region and is_downstream[x]) for x in operands), default=0)
        if members[0] in late:
            stage = max(stage, len(program.nodes))
        if inside and program.cycle_of[members[0]] is not None:
            direction = next(filter(None, (shift_of(program[member].primitive) for member in members)))
            while directions.setdefault(stage, direction) != direction:
                stage += 1
        downstream = (inside and program.cycle_of[members[0]] is not None) or any(is_downstream[x] for x in operands)
        for member in members:
            stages[member], is_downstream[member] = stage, downstream
    return stages


class _Recomputer:
    def __init__(self, program: Program, copied: set[int], late_reads: _LateReads) -> None:
        self._program, self._copied, self._late_reads = program, copied, late_reads
        self._copy = Copier(program, Builder(program.inputs))
        self._again: dict[tuple[int, int], Value] = {}
        self._pending: list[tuple[int, int]] = []

    def run(self) -> Program:
        program, build = self._program, self._copy.build
        self._copy.run(self._with_own_operands)
        for number, stage in self._pending:  # It grows meanwhile.
            with build.at(program[number].location):
                build.define(self._again[number, stage], self._computed_again(number, stage))
        return self._copy.finish()

    def _with_own_operands(self, copy: Copier, number: int) -> Value | None:
        node, late = self._program[number], self._late_reads
        operands = [self._at_stage(x, late[number, x]) if (number, x) in late else copy[x] for x in node.operands]
        value = copy.build.apply(node.primitive, *operands)
        if number in self._copied and (steps := shift_of(node.primitive)) and not self._is_carried(number):
            # As a carry the state is a value of its own, from which checkpoints can be taken.
            return value.has_frame(steps).select(value, 0)
        return value

    def _is_carried(self, shift: int) -> bool:
        program = self._program
        return any(carried_rows(program, x) and program.operands(x)[1] == shift for x in program.readers[shift])

    def _at_stage(self, number: int, stage: int) -> Value:
        if (number, stage) not in self._again:
            self._again[number, stage] = self._copy.build.declare(self._program[number].type)
            self._pending.append((number, stage))
        return self._again[number, stage]

    def _computed_again(self, number: int, stage: int) -> Value:
        program, node = self._program, self._program[number]
        is_carry = carried_rows(program, number) is not None and node.operands[1] in self._copied
        shift = node.operands[1] if is_carry else number
        if direction := shift_of(program[shift].primitive):
            checkpoints = self._copy[number].gather_rows(Entrance(node.type.space, direction))
            return restarted(self._at_stage(program.operands(shift)[0], stage), direction, checkpoints)
        # The mark keeps the copy from being merged with the original.
        mark = Mark(f"stage {stage}")
        operands = [self._at_stage(x, stage) if x in self._copied else self._copy[x].apply(mark) for x in node.operands]
        return self._copy.build.apply(node.primitive, *operands)
