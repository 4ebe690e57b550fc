"""The calls that take one sequence further, or several as one batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait._src.base.memos import Memo
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.types import BATCH, NONE, Array, Type
from plait._src.engine.runtime.batches import in_layout
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.repeating import Repeated
from plait._src.engine.runtime.sparse_rows import stack_rows
from plait._src.engine.runtime.stages import spaces_in
from plait._src.model.streaming.derived_weights import DerivedWeights
from plait._src.model.streaming.increments import Increment
from plait._src.model.streaming.patterns import MOST_REMEMBERED_FRAMES, Pattern
from plait._src.model.streaming.positions import Counts, Planner, Position
from plait._src.model.streaming.preparing import prepared

Arrays: TypeAlias = Sequence[Any]


class Outcomes(NamedTuple):
    """Each has an item for each sequence."""

    outputs: Sequence[Arrays]
    positions: Sequence[Position]
    histories: Sequence[Arrays]


class StreamProgram:
    """A program, compiled to run a few frames at a time. `arrays` are its last inputs, and the rest are data."""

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


class _Call:
    """The sizes and tables for sequences that move in these patterns."""

    def __init__(self, program: StreamProgram, sizes: Mapping[Atom, int], patterns: Sequence[Pattern]) -> None:
        geometry, whole = program.planner.patterns.geometry(sizes, patterns), program.executable.program
        self.run, self._count = Repeated(program.executable, program.inputs, geometry), len(patterns)

        def layout_of(type: Type) -> Layout | None:
            return geometry.layout(type.space) if type.space.is_sequence else None

        self._inputs = [layout_of(x) for x, given in zip(whole.inputs, program.inputs, strict=True) if given is None]
        self._outputs = [layout_of(whole[number].type) for number in whole.outputs]
        self.rows = max(layout.rows for layout in self._inputs + self._outputs if layout)

    def run_together(self, inputs: Iterable[Arrays]) -> list[Arrays]:
        """From each input's rows for each sequence, each output's frames for each sequence."""
        joined = []
        for parts, layout in zip(inputs, self._inputs, strict=True):
            rows = stack_rows(parts)
            joined.append(rows if layout is None else in_layout(rows, layout))
        return list(map(self._parted, self.run(joined)[0], self._outputs))

    def _parted(self, rows: Array, layout: Layout | None) -> Arrays:
        if layout is None or self._count == 1:  # What is on no clock is returned only at the end, which comes singly.
            return [rows] * self._count
        frames = layout.end_to_end(rows) if layout.longest > 1 else rows
        if layout.rows == self._count * layout.longest:
            return list(frames.reshape((self._count, layout.longest, *rows.shape[1:])))
        return [frames[begin:end] for begin, end in pairwise(accumulate(layout.key, initial=0))]


class Advancer:
    """Runs a program on sequences whose free dimensions have these sizes.

    A sequence's state is a position and its histories. Neither is ever changed, so a failed call loses nothing, and a
    copy is free. It is given with the rows of each input, and the counts of new frames on each axis.
    """

    def __init__(self, program: StreamProgram, sizes: Mapping[Atom, int]) -> None:
        self.program, self._sizes, self._planner = program, sizes, program.planner
        self._is_simple = all(program.is_timed) and not program.chosen
        self._calls: Memo[tuple[Pattern, ...], _Call] = Memo(128)
        self._no_frames = (0,) * len(program.axes)
        sized = Geometry(sizes).sizes
        empty = [np.zeros((0, *sized(x.type.shape)), x.type.dtype) for x in program.increment.histories]
        self.start: tuple[Position, Arrays] = self._planner.start, empty

    def advance(
        self, position: Position, histories: Arrays, inputs: Arrays, counts: Counts
    ) -> tuple[Arrays, Position, Arrays]:
        """The new frames of each output, and the next state."""
        if not self._is_simple:
            (outputs,), (position,), (histories,) = self.advance_together([position], [histories], [inputs], [counts])
            return outputs, position, histories
        pattern, position = self._planner.move(position, counts)
        results, _ = self._ready_call((pattern,)).run([*inputs, *histories])
        count = self.program.output_count
        return results[:count], position, results[count:]

    def finish(self, position: Position, histories: Arrays, inputs: Arrays) -> Arrays:
        inputs = self._without_frames(inputs)
        return self.advance_together([position], [histories], [inputs], [self._no_frames], is_last=True).outputs[0]

    def advance_together(
        self,
        positions: Sequence[Position],
        histories: Sequence[Arrays],
        inputs: Sequence[Arrays],
        counts: Sequence[Counts],
        is_last: bool = False,
    ) -> Outcomes:
        program, planner, rounds = self.program, self._planner, []
        count, first_history = program.output_count, program.output_count + len(program.chosen)
        while True:
            moves = map(planner.last_move, positions) if is_last else map(planner.move, positions, counts)
            patterns, positions = zip(*moves, strict=True)
            columns = [*zip(*inputs, strict=True), *zip(*histories, strict=True)]
            results = self._ready_call(patterns).run_together(columns)
            rounds.append(results[:count])
            # Copies, or else an idle stream would keep the memory of its whole batch.
            kept = [map(np.ndarray.copy, parts) for parts in results[first_history:]]
            histories = list(zip(*kept, strict=True)) if kept else histories
            conditions = results[count:first_history]
            if not conditions or not any(len(rows) for parts in conditions for rows in parts):
                break
            # The frames that these have chosen now exist, and take another round.
            positions = list(map(Position.having_chosen, positions, zip(*conditions, strict=True)))
            inputs, counts = list(map(self._without_frames, inputs)), [self._no_frames] * len(counts)
        outputs = rounds[0]
        for n, is_timed in enumerate(program.is_timed):
            if not is_timed:
                outputs[n] = [rows[: int(is_last)] for rows in outputs[n]]
            elif len(rounds) > 1:
                outputs[n] = list(map(np.concatenate, zip(*(each[n] for each in rounds), strict=True)))
        return Outcomes(list(zip(*outputs, strict=True)), positions, histories)

    def _ready_call(self, patterns: tuple[Pattern, ...]) -> _Call:
        self.program.weights.refresh()
        if (call := self._calls.get(patterns)) is None:
            call = _Call(self.program, self._sizes, patterns)
            if call.rows <= MOST_REMEMBERED_FRAMES:
                self._calls.keep(patterns, call)
        return call

    def _without_frames(self, inputs: Arrays) -> Arrays:
        return [x[:0] if space.is_sequence else x for x, space in zip(inputs, self.program.data_spaces, strict=True)]
