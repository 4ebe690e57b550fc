"""The calls that take one sequence further, or several as one batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plait._src.base.memos import Memo
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Atom
from plait._src.model.streaming.calls import Arrays, Histories, StreamCall
from plait._src.model.streaming.compiling import StreamProgram
from plait._src.model.streaming.patterns import MOST_REMEMBERED_FRAMES, Pattern
from plait._src.model.streaming.positions import Counts, Position


class Outcomes(NamedTuple):
    """Each has an item for each sequence."""

    outputs: Sequence[Arrays]
    positions: Sequence[Position]
    histories: Sequence[Histories]


class Advancer:
    """Runs a program on sequences whose free dimensions have these sizes.

    A sequence's state is a position and its histories. Neither is ever changed, so a failed call loses nothing, and a
    copy is free. It is given with the rows of each input, and the counts of new frames on each axis.
    """

    def __init__(self, program: StreamProgram, sizes: Mapping[Atom, int]) -> None:
        self.program, self._sizes, self._planner = program, sizes, program.planner
        self._is_simple = all(program.is_timed) and not program.chosen
        self._calls: Memo[tuple[Pattern, ...], StreamCall] = Memo(128)
        self._no_frames = (0,) * len(program.axes)
        sized = Geometry(sizes).sizes
        empty = [np.zeros((0, *sized(x.type.shape)), x.type.dtype) for x in program.increment.histories]
        self.start: tuple[Position, Histories] = self._planner.start, empty

    def advance(
        self, position: Position, histories: Histories, inputs: Arrays, counts: Counts
    ) -> tuple[Arrays, Position, Histories]:
        """The new frames of each output, and the next state."""
        if not self._is_simple or (histories and type(histories[0]) is bytes):
            (outputs,), (position,), (histories,) = self.advance_together([position], [histories], [inputs], [counts])
            return outputs, position, histories
        pattern, position = self._planner.move(position, counts)
        results, _ = self._ready_call((pattern,)).run([*inputs, *histories])
        count = self.program.output_count
        return results[:count], position, results[count:]

    def finish(self, position: Position, histories: Histories, inputs: Arrays) -> Arrays:
        inputs = self._without_frames(inputs)
        return self.advance_together([position], [histories], [inputs], [self._no_frames], is_last=True).outputs[0]

    def advance_together(
        self,
        positions: Sequence[Position],
        histories: Sequence[Histories],
        inputs: Sequence[Arrays],
        counts: Sequence[Counts],
        is_last: bool = False,
    ) -> Outcomes:
        program, planner, rounds = self.program, self._planner, []
        while True:
            moves = map(planner.last_move, positions) if is_last else map(planner.move, positions, counts)
            patterns, positions = zip(*moves, strict=True)
            results, histories = self._ready_call(patterns).run_together(inputs, histories)
            rounds.append(results[: program.output_count])
            conditions = results[program.output_count :]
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

    def _ready_call(self, patterns: tuple[Pattern, ...]) -> StreamCall:
        self.program.weights.refresh()
        if (call := self._calls.get(patterns)) is None:
            call = StreamCall(self.program, self._sizes, patterns)
            if call.rows <= MOST_REMEMBERED_FRAMES:
                self._calls.keep(patterns, call)
        return call

    def _without_frames(self, inputs: Arrays) -> Arrays:
        return [x[:0] if space.is_sequence else x for x, space in zip(inputs, self.program.data_spaces, strict=True)]
