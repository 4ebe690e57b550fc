"""When each value of a program can be computed, while its input is still arriving.

Values on one axis that wait equally long for later frames share a *clock*, and advance together.
"""

from __future__ import annotations

from typing import NamedTuple

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.retiming import Pace, Retimed, Ticks
from plait._src.engine.ir.striding import Centred
from plait._src.engine.ir.tables import Aligned, Frame, Origin, Owner, Shifted
from plait._src.engine.ir.traversal import components
from plait._src.engine.ir.types import BATCH, Space
from plait._src.engine.runtime.stages import spaces_in
from plait._src.model.streaming.choices import LastCopy, chosen_along, is_chosen


class Clock(NamedTuple):
    """A value waits only for clocks of a lower level. On the batch axis there is one frame: the sequence's summary."""

    level: int
    axis: Space

    @property
    def space(self) -> Space:
        """The frames that it advances by in one call."""
        return Space(f"{self.axis} at {self.level}")


class Reading(NamedTuple):
    """Which frame of another value each frame reads."""

    pace: Pace
    clamps: bool = False
    """Whether the nearest frame stands in for one outside the sequence. Otherwise zeros do."""
    from_end: bool = False
    must_match: bool = False
    """Whether the two sequences must be equally long."""
    through: Origin | LastCopy | None = None
    """The way to or from a chosen axis, which then stands in for the pace."""


SAME_FRAME = Reading(Pace(1, 0))


def refusal(node: Node, reason: str, hint: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"the model cannot be streamed: {reason}",
        at=node.location,
        hint=hint or "A stream needs each output to depend on only a bounded number of later frames.",
    )


def length_of(axis: Space, given: dict[Space, int]) -> int:
    """The length of an axis if the inputs ended here. It never shrinks as they grow."""
    if axis == BATCH:
        return 1
    if axis.parent is None or is_chosen(axis):
        return given[axis]
    parent = length_of(axis.parent, given)
    if isinstance(axis.rule, Ticks):
        return int(axis.rule.count(parent))
    assert isinstance(axis.rule, Sliced)
    return len(range(parent)[axis.rule.begin : axis.rule.end : axis.rule.stride])


def _grows(axis: Space) -> bool:
    """Whether its frames, once they exist, stay as they are."""
    rule = axis.rule
    if rule is None or axis.parent is None:
        return rule is None and (axis.is_sequence or axis == BATCH)
    is_from_start = isinstance(rule, Sliced) and (rule.begin or 0) >= 0 and rule.stride > 0
    return (is_from_start or isinstance(rule, Ticks) or is_chosen(axis)) and _grows(axis.parent)


def reading_of(node: Node) -> Reading:
    assert isinstance(node.primitive, GatherRows)
    match node.primitive.rows:
        case Shifted(steps=steps):
            return Reading(Pace(1, -steps))
        case Retimed(pace=pace):
            return Reading(pace)
        case Origin(axis=Space(rule=Ticks() as ticks)):
            return Reading(Pace(ticks.stride, ticks.first), clamps=True)
        case Origin(axis=Space(rule=Sliced() as sliced)):
            return Reading(Pace(sliced.stride, sliced.begin or 0))
        case Origin(axis) | LastCopy(axis) as table if is_chosen(axis):
            return SAME_FRAME._replace(through=table)
        case Frame(step=step):
            return Reading(Pace(0, step), from_end=step < 0)
        case Owner():
            return Reading(Pace(0, 0))
        case Aligned():
            return Reading(Pace(1, 0), must_match=True)
    raise refusal(node, "this needs a whole sequence at once")


class Timing:
    """`clocks` has every node that varies along a sequence or depends on one. The rest are the same in each call."""

    def __init__(self, program: Program, conditions: dict[Space, int]) -> None:
        self.program, self._conditions = program, conditions
        self.clocks: dict[int, Clock] = {}
        self.free: set[int] = set()
        """The nodes that have a row for each frame but read none, and so can be made on any clock."""
        self._at_the_end: set[int] = set()
        for members in components(range(len(program.nodes)), lambda n: (*program.operands(n), *self._choosers(n))):
            if program.cycle_of[members[0]] is None:
                self._time_node(members[0])
            else:
                self._time_cycle(members)

    def is_read_by_table(self, number: int) -> bool:
        return isinstance(self.program[number].primitive, GatherRows) and number not in self.free

    def _choosers(self, number: int) -> list[int]:
        """The conditions that decide which frames a node has."""
        return [self._conditions[axis] for axis in chosen_along(self.program[number].type.space)]

    def _level_after(self, members: list[int]) -> int:
        read = (self.clocks[x].level for number in members for x in self.program.operands(number) if x in self.clocks)
        return max([0, *read, *(self.clocks[x].level + 1 for x in self._choosers(members[0]))])

    def _time_node(self, number: int) -> None:
        node = self.program[number]
        axis, timed = node.type.space, [x for x in node.operands if x in self.clocks]
        self._check(node, bool(timed))
        if not timed and not axis.is_sequence:
            return
        level = self._level_after([number])
        if timed and isinstance(node.primitive, GatherRows):
            reading = reading_of(node)
            level += max(reading.pace.addend, 0) if self.clocks[timed[0]].axis == axis else 1
            if reading.from_end:
                self._at_the_end.add(number)
        elif self.free.issuperset(timed) and not isinstance(node.primitive, Input):
            self.free.add(number)
        if not self._at_the_end.isdisjoint(timed):
            if axis.is_sequence:
                raise refusal(node, "here every frame needs a value that is known only when the sequence has ended")
            self._at_the_end.add(number)
        self.clocks[number] = Clock(level, axis)

    def _time_cycle(self, members: list[int]) -> None:
        nodes = [self.program[number] for number in members]
        for node in nodes:
            self._check(node, is_timed=True)
            if isinstance(node.primitive, GatherRows) and reading_of(node).pace.addend > 0:
                raise refusal(node, "this recurrence reads its own future")
        self.clocks.update(dict.fromkeys(members, Clock(self._level_after(members), nodes[0].type.space)))

    def _check(self, node: Node, is_timed: bool) -> None:
        primitive, axis = node.primitive, node.type.space
        if isinstance(axis.rule, Centred):
            raise refusal(
                node,
                f"this convolution centres its windows on the whole sequence, so with a stride of {axis.rule.stride}"
                " even its first result depends on the length",
                hint="Use layers.Convolution(..., sequential=True), whose windows start at the first frame.",
            )
        if axis.is_sequence and not _grows(axis):
            raise refusal(node, "which frames this keeps depends on the whole sequence")
        if isinstance(primitive, GatherRows):
            reading_of(node)
        named = () if isinstance(primitive, Input | Fill | BroadcastRows | GatherRows) else primitive
        if any(space.is_sequence for space in spaces_in((named, node.type.shape))) or (
            is_timed and not (primitive.is_row_local or isinstance(primitive, GatherRows))
        ):
            raise refusal(node, "this needs a whole sequence at once")
