"""The program that advances every clock by some frames.

Each clock's new frames are an axis. A value that is read at other frames, or on another clock, has a *history*: its
recent frames are returned, and come back as an input. Tables say which of the old and the new frames each reader takes.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.retiming import Pace
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import BOOL, Space, Type
from plait._src.engine.ir.value import Value, concatenate
from plait._src.model.streaming.clocks import SAME_FRAME, Clock, Reading, Timing, reading_of, refusal


class Link(NamedTuple):
    """Frames of a history's values, which are on the clock `source`. Without `new`, a shift reads the new ones."""

    history: int
    source: Clock
    reading: Reading
    reader: Clock
    old: Supplied
    new: Supplied | None


class History(NamedTuple):
    """Values that are read alike lie side by side in one, so the host's work does not grow with their number."""

    clock: Clock
    type: Type
    before: Space
    after: Space
    old: Supplied
    new: Supplied


class Increment:
    """`program` takes the original inputs and the histories, and returns the outputs and the next histories."""

    def __init__(self, original: Program, conditions: dict[Space, int]) -> None:
        self._timing = timing = Timing(original, conditions)
        self._original, self.clocks = original, timing.clocks
        self.links: list[Link] = []
        self.histories: list[History] = []
        self._build = build = Builder(map(_on_first_clock, original.inputs))
        build.requirements.update(dict.fromkeys(original.requirements))
        self._values: dict[tuple[int, Clock | None], Value] = {}
        self._reads: dict[int, dict[tuple[Reading, Clock], Value]] = defaultdict(dict)
        for number, clocks in sorted(self._demands().items()):
            with build.at(original[number].location):
                for clock in clocks:
                    value = self._make(number, clock)
                    if (number, clock) in self._values:
                        build.define(self._values[number, clock], value)
                    self._values[number, clock] = value
        alike = defaultdict(list)
        for source, reads in self._reads.items():
            alike[self.clocks[source], original[source].type.dtype, frozenset(reads)].append(source)
        next_histories = [self._add_history(sources) for sources in alike.values()]
        self.tables = [x for link in self.links for x in (link.old, link.new) if x]
        """To the old frames and then to the new: for each link, and then for each next history."""
        self.tables += [x for history in self.histories for x in (history.old, history.new)]
        self.output_clocks = [self.clocks.get(number) for number in original.outputs]
        self.program = build.finish([*map(self._own, original.outputs), *next_histories])

    def _moves(self, number: int) -> bool:
        """Whether it costs nothing to make on its reader's clock."""
        is_in_loop = self._original.cycle_of[number] is not None
        return number in self._timing.free or (self._timing.is_read_by_table(number) and not is_in_loop)

    def _demands(self) -> dict[int, dict[Clock | None, None]]:
        """The clocks on which each node is made."""
        demands: dict[int, dict[Clock | None, None]] = defaultdict(dict)
        pending = [(number, self.clocks.get(number)) for number in self._original.outputs]
        while pending:
            number, clock = pending.pop()
            if clock not in demands[number]:
                demands[number][clock] = None
                is_direct = not self._timing.is_read_by_table(number)
                for x in self._original.operands(number):
                    pending.append(
                        (x, clock if is_direct and x in self.clocks and self._moves(x) else self.clocks.get(x))
                    )
        return demands

    def _own(self, number: int) -> Value:
        clock, type = self.clocks.get(number), self._original[number].type
        if (number, clock) not in self._values:
            assert clock is not None
            self._values[number, clock] = self._build.declare(type.with_space(clock.space))
        return self._values[number, clock]

    def _make(self, number: int, clock: Clock | None) -> Value:
        node, build = self._original[number], self._build
        primitive = node.primitive
        if isinstance(primitive, Input):
            return build.apply(Input(primitive.position, build.inputs[primitive.position]))
        if clock is None:
            return build.apply(primitive, *map(self._own, node.operands))
        if self._timing.is_read_by_table(number):
            return self._read(node.operands[0], reading_of(node), clock)
        if isinstance(primitive, Fill):
            return build.fill(primitive.value, node.type.with_space(clock.space))
        if isinstance(primitive, BroadcastRows | GatherRows):
            return self._own(node.operands[0]).broadcast_rows(clock.space)
        return build.apply(primitive, *(self._operand(x, clock) for x in node.operands))

    def _operand(self, number: int, clock: Clock) -> Value:
        if number not in self.clocks:
            value = self._own(number)
            return value.broadcast_rows(clock.space) if value.space == clock.axis else value
        if self._moves(number):
            return self._values[number, clock]
        return self._own(number) if self.clocks[number] == clock else self._read(number, SAME_FRAME, clock)

    def _read(self, source: int, reading: Reading, clock: Clock) -> Value:
        """It is defined with its history, once all the reads are known."""
        type, reads = self._original[source].type, self._reads[source]
        if not type.is_dense:
            raise refusal(self._original[source], "a value that is not dense would have to wait for later frames")
        if (reading, clock) not in reads:
            reads[reading, clock] = self._build.declare(type.with_space(clock.space))
        return reads[reading, clock]

    def _add_history(self, sources: list[int]) -> Value:
        """Define the reads of values that are read alike, and return their next history."""
        build, number, clock = self._build, len(self.histories), self.clocks[sources[0]]
        values, before, after = list(map(self._own, sources)), Space(f"before {number}"), Space(f"after {number}")
        edges = list(accumulate((x.type.size for x in values), initial=0))
        with build.at(self._original[sources[0]].location):
            history = build.input(Type(values[0].dtype, before, (edges[-1],)))
            old, new = Supplied(after, before, number), Supplied(after, clock.space, number)
            self.histories.append(History(clock, history.type, before, after, old, new))
            recent = concatenate([x.gather_rows(new).reshape([x.type.size]) for x in values], 0)
            next_history = _either(recent, history.gather_rows(old))
        for reading, reader in self._reads[sources[0]]:
            is_shift = clock == reader and reading == Reading(Pace(1, reading.pace.addend))
            old, new = (Supplied(reader.space, space, len(self.links)) for space in (before, clock.space))
            self.links.append(Link(number, clock, reading, reader, old, None if is_shift else new))
            for source, x, (begin, end) in zip(sources, values, pairwise(edges), strict=True):
                with build.at(self._original[source].location):
                    recent = x.shift(-reading.pace.addend) if is_shift else x.gather_rows(new)
                    earlier = history.slice(0, begin, end).reshape(x.shape).gather_rows(old)
                    build.define(self._reads[source][reading, reader], _either(recent, earlier))
        return next_history


def _either(left: Value, right: Value) -> Value:
    """Each row is zero in at least one of the two."""
    return left.select(left, right) if left.dtype == BOOL else left + right


def _on_first_clock(type: Type) -> Type:
    return type.with_space(Clock(0, type.space).space) if type.space.is_sequence else type
