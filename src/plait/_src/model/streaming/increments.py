"""The program that advances every clock by some frames.

Each clock's new frames are an axis. A value that is read at other frames, or on another clock, is returned, and its
recent frames come back as an input. Tables say which of the old and the new frames each reader takes.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.retiming import Pace
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import BOOL, Space, Type
from plait._src.engine.ir.value import Value
from plait._src.model.streaming.clocks import SAME_FRAME, Clock, Reading, Timing, reading_of, refusal


class Link(NamedTuple):
    """Frames of the node `source`, read on the clock `reader`. Without `new`, a shift reads the new ones."""

    source: int
    reading: Reading
    reader: Clock
    old: Supplied
    new: Supplied | None


def history_space(source: int) -> Space:
    return Space(f"before %{source}")


class Increment:
    """`program` takes the original inputs and a history for each of `kept`, and returns the outputs and `kept`."""

    def __init__(self, original: Program, conditions: dict[Space, int]) -> None:
        self._timing = timing = Timing(original, conditions)
        self._original, self.clocks = original, timing.clocks
        self.links: list[Link] = []
        self._build = build = Builder(map(_on_first_clock, original.inputs))
        build.requirements.update(dict.fromkeys(original.requirements))
        self._values: dict[tuple[int, Clock | None], Value] = {}
        self._reads: dict[tuple[int, Reading, Clock], Value] = {}
        self._histories: dict[int, Value] = {}
        for number, clocks in sorted(self._demands().items()):
            with build.at(original[number].location):
                for clock in clocks:
                    value = self._make(number, clock)
                    if (number, clock) in self._values:
                        build.define(self._values[number, clock], value)
                    self._values[number, clock] = value
        self.kept = list(self._histories)
        self.output_clocks = [self.clocks.get(number) for number in original.outputs]
        self.program = build.finish([self._own(number) for number in (*original.outputs, *self.kept)])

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
        if (key := (source, reading, clock)) in self._reads:
            return self._reads[key]
        new = self._own(source)
        if not new.type.is_dense:
            raise refusal(self._original[source], "a value that is not dense would have to wait for later frames")
        if source not in self._histories:
            self._histories[source] = self._build.input(new.type.with_space(history_space(source)))
        number = len(self.links)
        is_shift = self.clocks[source] == clock and reading == Reading(Pace(1, reading.pace.addend))
        tables = Supplied(clock.space, history_space(source), number), Supplied(clock.space, new.space, number)
        self.links.append(Link(*key, tables[0], None if is_shift else tables[1]))
        recent = new.shift(-reading.pace.addend) if is_shift else new.gather_rows(tables[1])
        self._reads[key] = _either(recent, self._histories[source].gather_rows(tables[0]))
        return self._reads[key]


def _either(left: Value, right: Value) -> Value:
    """Each row is zero in at least one of the two."""
    return left.select(left, right) if left.dtype == BOOL else left + right


def _on_first_clock(type: Type) -> Type:
    return type.with_space(Clock(0, type.space).space) if type.space.is_sequence else type
