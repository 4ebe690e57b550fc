"""A model's program, made ready to run a few frames at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.types import BATCH, NONE
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.stages import spaces_in
from plait._src.model.streaming.derived_weights import DerivedWeights
from plait._src.model.streaming.increments import Increment
from plait._src.model.streaming.positions import Planner
from plait._src.model.streaming.preparing import prepared


class StreamProgram:
    """`arrays` are the program's last inputs, and the rest are data."""

    def __init__(self, program: Program, arrays: Sequence[Any]) -> None:
        self.output_count = len(program.outputs)
        self.data_spaces = [type.space for type in program.inputs[: len(program.inputs) - len(arrays)]]
        self.axes = list(dict.fromkeys(space for space in self.data_spaces if space.is_sequence))
        program, self.chosen = prepared(program)
        self.increment = Increment(program, dict(zip(self.chosen, program.outputs[self.output_count :], strict=True)))
        self.planner = Planner(self.increment, self.axes, self.chosen)
        self.is_timed = [clock is not None for clock in self.increment.output_clocks[: self.output_count]]
        self.takes_batches = NONE not in self.data_spaces and not _mixes_sequences(self.increment.program)
        self.inputs = [*[None] * len(self.data_spaces), *arrays, *[None] * len(self.increment.histories)]
        """With None in the places that each call fills."""
        # Optimizing comes first, since it is what puts gates side by side.
        self.weights = DerivedWeights(ready_to_run(self.increment.program, Options.from_environment()), self.inputs)
        self.inputs += self.weights.stores
        self.executable = Executable(self.weights.program, recurring=True)  # No pause to compile in mid-stream.


def _mixes_sequences(program: Program) -> bool:
    """Whether a sequence's results would depend on which others are in its batch."""

    def mixes(node: Node) -> bool:
        primitive = node.primitive
        named = () if isinstance(primitive, Input | Fill | BroadcastRows | GatherRows) else primitive
        spaces = [node.type.space, *(program[x].type.space for x in node.operands)]
        is_local = primitive.is_row_local or isinstance(primitive, BroadcastRows | GatherRows)
        return BATCH in spaces_in((named, node.type.shape)) or (BATCH in spaces and not is_local)

    return any(map(mixes, program.nodes)) or BATCH in spaces_in(program.requirements)
