"""A model's program as one that takes a few frames at a time, whatever then runs it."""

from __future__ import annotations

from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.types import BATCH
from plait._src.engine.runtime.stages import spaces_in
from plait._src.model.streaming.increments import Increment
from plait._src.model.streaming.positions import Planner
from plait._src.model.streaming.preparing import prepared


class Rewritten:
    """The increment returns the model's outputs, then a condition for each `chosen` axis, and then the histories."""

    def __init__(self, program: Program) -> None:
        self.output_count = len(program.outputs)
        self.axes = list(dict.fromkeys(type.space for type in program.inputs if type.space.is_sequence))
        program, self.chosen = prepared(program)
        conditions = dict(zip(self.chosen, program.outputs[self.output_count :], strict=True))
        self.increment = Increment(program, conditions)
        self.chosen_on = {axis: self.increment.clocks[number] for axis, number in conditions.items()}
        """The clock of each chosen axis's condition."""
        self.planner = Planner(self.increment, self.axes, self.chosen)
        self.mixes_sequences = _mixes_sequences(self.increment.program)


def _mixes_sequences(program: Program) -> bool:
    """Whether a sequence's results would depend on which others are in its batch."""

    def mixes(node: Node) -> bool:
        primitive = node.primitive
        named = () if isinstance(primitive, Input | Fill | BroadcastRows | GatherRows) else primitive
        spaces = [node.type.space, *(program[x].type.space for x in node.operands)]
        is_local = primitive.is_row_local or isinstance(primitive, BroadcastRows | GatherRows)
        return BATCH in spaces_in((named, node.type.shape)) or (BATCH in spaces and not is_local)

    return any(map(mixes, program.nodes)) or BATCH in spaces_in(program.requirements)
