"""The user's side of streaming."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from plait._src.base.errors import ArgumentError, AxisError, DataError, GraphError, UnsupportedError, entry_point
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.feeding import Feeder, Situation
from plait._src.model.graph.function import Function, as_variables
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.variable import Variable
from plait._src.model.streaming.progress import Advancer, Progress


class Stream:
    """Evaluates a model on one sequence that arrives in chunks, with its state carried and no frame computed twice.

    Laid end to end, the results of `feed` and `finish` are what `eval` gives for the whole sequence. The model may
    look any distance back, and a bounded distance ahead. Memory does not grow with the sequence.
    """

    @entry_point
    def __init__(self, model: Function) -> None:
        if not isinstance(model, Function | Variable):
            hint = "Pass network.as_function()." if hasattr(model, "as_function") else ""
            raise ArgumentError(f"a Stream takes a Function, not {type(model).__name__}", hint=hint)
        self._outputs = as_variables(model)
        self._feeder = Feeder(arguments_of(self._outputs))
        self._sequences = [x for x in self._feeder.variables if x.has_sequence_axis()]
        if not self._sequences:
            raise AxisError(
                "a Stream needs a model with a sequence input", hint="Declare it with sequence.input_variable."
            )
        self._programs: ProgramCache[tuple[Advancer, list[Store]]] = ProgramCache()
        self._program_for(tuple(InputForm.declared(n, x) for n, x in enumerate(self._feeder.variables)))
        self.reset()

    def reset(self) -> None:
        """Abandon the sequence, so that the next `feed` begins another."""
        self._progress = Progress()
        self._standing: dict[Variable, Any] = {}
        self._last: tuple[list[Any], Situation, tuple[Advancer, list[Store]]] | None = None

    def copy(self) -> Stream:
        """An independent stream in the same state. It shares the compiled program, so it costs next to nothing."""
        return copy.copy(self)

    @entry_point
    def feed(self, chunk: Any) -> Any:
        """Take the next frames, and return the outputs' frames that have become known: perhaps none.

        `chunk` is an array of frames or, for several inputs, a dict from the inputs or their names. An input without
        a sequence axis keeps its value until it is given again. Several outputs are returned in a dict. An output
        without a sequence axis counts as one frame.
        """
        given = self._feeder.named(chunk if isinstance(chunk, Mapping) else {self._only_sequence(): chunk})
        data = self._standing | {x: [each] if x.dynamic_axes else each for x, each in given.items()}
        inputs, situation = self._feeder.feed(data)
        if self._last and _outline(situation) != _outline(self._last[1]):
            raise DataError(
                "the chunks of one sequence must have the same free dimensions, and be all dense or all sparse"
            )
        program = self._last[2] if self._last else self._program_for(situation.forms)
        results, self._progress = program[0](self._progress, [*inputs, *program[1]], situation.geometry, is_last=False)
        self._standing = {x: copy.deepcopy(each) for x, each in data.items() if not x.has_sequence_axis()}
        self._last = inputs, situation, program
        return self._returned(results)

    @entry_point
    def finish(self) -> Any:
        """End the sequence, and return the frames that were waiting for its end. The next `feed` begins another."""
        if self._last is None:
            raise GraphError("there is no sequence to finish: nothing has been fed")
        inputs, situation, (advance, arrays) = self._last
        results, _ = advance(self._progress, [*inputs, *arrays], situation.geometry, is_last=True)
        self.reset()
        return self._returned(results)

    def _only_sequence(self) -> Variable:
        if len(self._sequences) > 1:
            raise ArgumentError(f"the model has {len(self._sequences)} sequence inputs, so a chunk must be a dict")
        return self._sequences[0]

    def _program_for(self, forms: tuple[InputForm, ...]) -> tuple[Advancer, list[Store]]:
        return self._programs.get(forms, self._compile, forms)

    def _compile(self, forms: tuple[InputForm, ...]) -> tuple[Advancer, list[Store]]:
        arguments = dict(zip(self._feeder.variables, forms, strict=True))
        lowering = Lowering(self._outputs, arguments, training=False, may_stop=False)
        if lowering.updates:
            raise UnsupportedError("a model that draws random numbers or assigns values cannot be streamed")
        return Advancer(lowering.build.finish([lowering[x] for x in self._outputs])), lowering.arrays[len(forms) :]

    def _returned(self, frames: list[Array]) -> Any:
        return frames[0] if len(frames) == 1 else dict(zip(self._outputs, frames, strict=True))


def _outline(situation: Situation) -> object:
    return situation.forms, situation.geometry.symbols
