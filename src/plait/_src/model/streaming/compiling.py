"""A model's program, made ready to run a few frames at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.types import NONE
from plait._src.engine.runtime.executable import Executable
from plait._src.model.streaming.derived_weights import DerivedWeights
from plait._src.model.streaming.rewriting import Rewritten


class StreamProgram(Rewritten):
    """`arrays` are the program's last inputs, and the rest are data."""

    def __init__(self, program: Program, arrays: Sequence[Any]) -> None:
        super().__init__(program)
        self.data_spaces = [type.space for type in program.inputs[: len(program.inputs) - len(arrays)]]
        self.is_timed = [clock is not None for clock in self.increment.output_clocks[: self.output_count]]
        self.takes_batches = NONE not in self.data_spaces and not self.mixes_sequences
        self.inputs = [*[None] * len(self.data_spaces), *arrays, *[None] * len(self.increment.histories)]
        """With None in the places that each call fills."""
        # Optimizing comes first, since it is what puts gates side by side.
        self.weights = DerivedWeights(ready_to_run(self.increment.program, Options.from_environment()), self.inputs)
        self.inputs += self.weights.stores
        self.executable = Executable(self.weights.program, recurring=True)  # No pause to compile in mid-stream.
