"""Turning a stream's chunks into the inputs of a program."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from plait._src.base.errors import ArgumentError, AxisError, DataError, UnsupportedError
from plait._src.base.memos import Memo
from plait._src.engine.backends.stores import array_of
from plait._src.engine.ir.geometry import BATCH_SIZE
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.values import value_of
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.feeding import Feeder, Situation
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.plain_data import Recipe, outline_of, recipes_for
from plait._src.model.graph.variable import Variable
from plait._src.model.streaming.advancing import Advancer
from plait._src.model.streaming.calls import Histories
from plait._src.model.streaming.compiling import StreamProgram
from plait._src.model.streaming.positions import Counts, Position


class Form:
    """What all the chunks of a sequence agree on: the shape of each input's samples, and whether they are sparse."""

    def __init__(self, program: StreamProgram, situation: Situation) -> None:
        self.key = _key_of(situation)
        self.shapes = [situation.geometry.sizes(form.shape) for form in situation.forms]
        self.advancer = Advancer(program, dict(self.key[1]))
        self.known_chunks: Memo[Hashable, tuple[list[tuple[Recipe, bool]], Counts]] = Memo(256)
        """By outline, how to make each of a chunk's inputs and whether that is kept, and its frames on each axis."""


State: TypeAlias = tuple[Form, Position, Histories, list[Any]]
"""Of a sequence: with its histories, and its last inputs, of which those without a sequence axis still hold."""
Request: TypeAlias = tuple[Form, Position, Histories, list[Any], Counts]
"""A state with the inputs of its next chunk. Both are plain tuples, which are the quickest to make."""


def _key_of(situation: Situation) -> tuple[Any, ...]:
    return situation.forms, tuple(pair for pair in situation.geometry.symbols.items() if pair[0] != BATCH_SIZE)


class Intake:
    """All the streams of a model share one, and so its programs."""

    def __init__(self, outputs: tuple[Variable, ...]) -> None:
        self.outputs, self._feeder = outputs, Feeder(arguments_of(outputs))
        self._sequences = [x for x in self._feeder.variables if x.has_sequence_axis()]
        if not self._sequences:
            raise AxisError(
                "a Stream needs a model with a sequence input", hint="Declare it with sequence.input_variable."
            )
        self._programs: ProgramCache[StreamProgram] = ProgramCache()
        self._forms: ProgramCache[Form] = ProgramCache(limit=16)
        self._program_for(tuple(InputForm.declared(n, x) for n, x in enumerate(self._feeder.variables)))

    def read(self, chunk: Any, state: State | None) -> Request:
        """`state` is None at the start of a sequence."""
        outline = outline_of(chunk)
        if state is None:
            form, inputs, counts = self._check(chunk, outline, None, [])
            return form, *form.advancer.start, inputs, counts
        form, position, histories, inputs = state
        if (known := form.known_chunks.get(outline)) is None:
            return form, position, histories, *self._check(chunk, outline, form, inputs)[1:]
        inputs = inputs.copy()
        for recipe, is_standing in known[0]:
            inputs[recipe.position] = recipe.rows(chunk).copy() if is_standing else recipe.rows(chunk)
        return form, position, histories, inputs, known[1]

    def _check(
        self, chunk: Any, outline: Hashable | None, form: Form | None, earlier: list[Any]
    ) -> tuple[Form, list[Any], Counts]:
        only = None if isinstance(chunk, Mapping) else self._only_sequence()
        given = self._feeder.named(chunk if only is None else {only: chunk})
        data = self._standing(form, earlier) | {x: [each] if x.dynamic_axes else each for x, each in given.items()}
        inputs, situation = self._feeder.feed(data)
        inputs = [array_of(x) if variable.dynamic_axes else array_of(x).copy() for variable, x in self._each(inputs)]
        if form is None:
            form = self._forms.get(_key_of(situation), Form, self._program_for(situation.forms), situation)
        elif form.key != _key_of(situation):
            raise DataError(
                "the chunks of one sequence must have the same free dimensions, and be all dense or all sparse"
            )
        counts = tuple(situation.geometry.layout(axis).rows for axis in form.advancer.program.axes)
        recipes = recipes_for(self._feeder, chunk, inputs, situation, only) if outline else []
        if recipes and not any(recipe.needs_packing for recipe in recipes):  # That would read a chunk as a batch.
            form.known_chunks.keep(outline, ([(x, not x.variable.has_sequence_axis()) for x in recipes], counts))
        return form, inputs, counts

    def _each(self, inputs: Sequence[Any]) -> zip[tuple[Variable, Any]]:
        return zip(self._feeder.variables, inputs, strict=True)

    def _standing(self, form: Form | None, earlier: Sequence[Any]) -> dict[Variable, Any]:
        """The inputs that keep their values."""
        if form is None:
            return {}
        return {
            x: value_of(Batch(rows, shape, len(x.dynamic_axes)))
            for (x, rows), shape in zip(self._each(earlier), form.shapes, strict=True)
            if not x.has_sequence_axis()
        }

    def _only_sequence(self) -> Variable:
        if len(self._sequences) > 1:
            raise ArgumentError(f"the model has {len(self._sequences)} sequence inputs, so a chunk must be a dict")
        return self._sequences[0]

    def _program_for(self, forms: tuple[InputForm, ...]) -> StreamProgram:
        return self._programs.get(forms, self._compile, forms)

    def _compile(self, forms: tuple[InputForm, ...]) -> StreamProgram:
        lowering = Lowering(self.outputs, dict(self._each(forms)), training=False, may_stop=False)
        if lowering.updates:
            raise UnsupportedError("a model that draws random numbers or assigns values cannot be streamed")
        return StreamProgram(lowering.build.finish([lowering[x] for x in self.outputs]), lowering.arrays[len(forms) :])


_in_use: weakref.WeakValueDictionary[tuple[Variable, ...], Intake] = weakref.WeakValueDictionary()


def intake_for(outputs: tuple[Variable, ...]) -> Intake:
    return _in_use.get(outputs) or _in_use.setdefault(outputs, Intake(outputs))
