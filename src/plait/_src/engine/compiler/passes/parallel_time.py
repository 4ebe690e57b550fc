"""Cutting a linear loop into stretches that need not wait for each other."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.compiler.carries import carried_rows, cycles_of, is_arithmetic
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.reductions import Reduce
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.primitives.shapes import Concat
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.stretches import Entrance, Within, restarted, stretches_of
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value, add_all

_MOST_BASES = 4
_LARGEST_VALUE = 16


class LinearLoop:
    """A cycle that is an affine function of its states. `states` has the shift that each is read through."""

    def __init__(self, program: Program, members: list[int]) -> None:
        self.program = program
        self.inside = set(members)
        self.space = program[members[0]].type.space
        shifts = [number for number in members if shift_of(program[number].primitive)]
        carry_of = {program.operands(number)[1]: number for number in members if carried_rows(program, number)}
        # A carry stands for its shift, which is then no step of its own.
        self.members = [number for number in members if number not in carry_of]
        self.states = {carry_of.get(shift, shift): shift for shift in shifts}
        self.direction = shift_of(program[shifts[0]].primitive)
        are_maps = all(isinstance(program[x].primitive, Map) for x in members if x not in shifts)
        self.is_elementwise = are_maps and len({program[x].type.shape for x in members}) == 1

    @property
    def bases(self) -> int:
        """How many runs it takes to find a stretch's matrix. Elements that never meet can share one."""
        return sum(1 if self.is_elementwise else typical(self.program[x].type.size) for x in self.states)

    @property
    def work(self) -> int:
        """The elements that a step computes."""
        nodes = [self.program[number] for number in self.members]
        return sum(typical(node.type.size) for node in nodes if node.primitive.has(Trait.ARITHMETIC))

    def can_be_cut(self) -> bool:
        program = self.program
        for state, shift in self.states.items():
            if shift_of(program[shift].primitive) != self.direction:
                return False
            if state != shift and not self._is_plain_carry(state):
                return False
        types = [program[x].type for x in self.inside]
        if not all(typical(type.size) <= _LARGEST_VALUE and type.dtype.kind == "f" for type in types):
            return False
        are_arithmetic = all(is_arithmetic(program, x) for x in self.inside)
        return are_arithmetic and self.bases <= _MOST_BASES and all(map(self._is_linear, self.members))

    def _is_plain_carry(self, carry: int) -> bool:
        """Whether it alone reads its shift, starts from a value outside the loop, and does not restart already."""
        program = self.program
        _, shift, initial = program.operands(carry)
        is_only_reader = program.readers[shift] == [carry] and program.use_counts[shift] == 1
        return is_only_reader and initial not in self.inside and not isinstance(carried_rows(program, carry), Within)

    def _is_linear(self, number: int) -> bool:
        node = self.program[number]
        from_state = [x in self.inside for x in node.operands]
        match node.primitive:
            case Map("add" | "sub" | "neg") | Reduce("add") | Concat():
                return True
            case Map("mul"):
                return not all(from_state)
            case Map("div"):
                return not from_state[1]
        return number in self.states or node.primitive.has(Trait.VIEW)


def linear_loops(program: Program) -> list[LinearLoop]:
    loops = [LinearLoop(program, members) for members in cycles_of(program)]
    return [loop for loop in loops if loop.can_be_cut()]


def cut_into_stretches(program: Program, loops: Sequence[LinearLoop]) -> Program:
    """Find each stretch's matrix and its result from a state of 0; chain those; and run each from its true state.

    Before: h = a * shift(h) + u.
    After:  for each stretch its A and U, with which it ends in A * start + U;  start = shift(A * start + U), over the
            stretches;  h = a * (start on entering a stretch, or else shift(h)) + u.

    The first two are in float64, as a filter with poles near 1 would magnify the rounding of the matrix.
    """
    copy = Copier(program, Builder(program.inputs))
    starts: dict[int, Value] = {}
    shifts: dict[int, int] = {}
    for loop in loops:
        for state, shift in loop.states.items():
            starts[state] = copy.build.declare(program[state].type.with_space(stretches_of(loop.space)))
            shifts[state] = shift

    def restarting(copy: Copier, number: int) -> Value | None:
        if number not in starts:
            return None
        shift = program[shifts[number]]
        return restarted(copy[shift.operands[0]], shift_of(shift.primitive), starts[number])

    copy.run(restarting)
    for loop in loops:
        with copy.build.at(program[loop.members[0]].location):
            for state, start in zip(loop.states, _true_starts(loop, copy), strict=True):
                copy.build.define(starts[state], start.cast(starts[state].dtype))
    return copy.finish()


def _true_starts(loop: LinearLoop, copy: Copier) -> list[Value]:
    """The states with which each stretch begins, from a short loop over the stretches."""
    build = copy.build
    program = loop.program
    space = stretches_of(loop.space)
    zeros = [build.fill(0, program[state].type.with_space(space).with_dtype(FLOAT64)) for state in loop.states]
    ends = [build.declare(zero.type) for zero in zeros]
    starts = []
    for (state, shift), end in zip(loop.states.items(), ends, strict=True):
        start = end.shift(loop.direction)
        if state != shift:
            _, _, initial = program.operands(state)
            first_start = copy[initial].gather_rows(Entrance(loop.space, loop.direction))
            is_later = end.has_frame(loop.direction)
            start = is_later.select(start, first_start.cast(FLOAT64))
        starts.append(start)
    terms = [_ends_of_stretches(loop, copy, zeros, with_inputs=True)]
    for position, start in enumerate(starts):
        for unit, weight in _basis(start, loop.is_elementwise):
            units = [*zeros[:position], unit, *zeros[position + 1 :]]
            responses = _ends_of_stretches(loop, copy, units, with_inputs=False)
            terms.append([response * weight for response in responses])
    for end, parts in zip(ends, zip(*terms, strict=True), strict=True):
        build.define(end, add_all(parts))
    return starts


def _basis(state: Value, is_elementwise: bool) -> list[tuple[Value, Value]]:
    """Unit states, each with its weight in this one."""
    if is_elementwise:
        return [(state.full(1), state)]
    flat = state.reshape((state.type.size,))
    units = [flat.iota(0).map("equal", n).reshape(state.shape) for n in range(typical(state.type.size))]
    return [(unit, flat.slice(0, n, n + 1).reshape(())) for n, unit in enumerate(units)]


def _ends_of_stretches(loop: LinearLoop, copy: Copier, starts: Sequence[Value], with_inputs: bool) -> list[Value]:
    """The states with which each stretch ends, if it begins with these."""
    build = copy.build
    program = loop.program
    new = [build.declare(program[state].type.with_dtype(FLOAT64)) for state in loop.states]
    values = {
        state: restarted(x, loop.direction, start) for state, x, start in zip(loop.states, new, starts, strict=True)
    }
    for number in loop.members:
        if number in values:
            continue
        node = program[number]
        others = {x: copy[x].cast(FLOAT64) for x in node.operands if x not in loop.inside}
        if not with_inputs and node.primitive not in (Map("mul"), Map("div")):
            others = {x: value.full(0) for x, value in others.items()}
        values[number] = build.apply(node.primitive, *(others[x] if x in others else values[x] for x in node.operands))
    for declared, shift in zip(new, loop.states.values(), strict=True):
        build.define(declared, values[program.operands(shift)[0]])
    return [x.gather_rows(Entrance(loop.space, -loop.direction)) for x in new]
