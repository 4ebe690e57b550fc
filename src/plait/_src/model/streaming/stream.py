"""The user's side of streaming."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, GraphError, PlaitError, entry_point
from plait._src.base.files import FilePath
from plait._src.engine.ir.types import Array
from plait._src.model.graph.function import Feed, Function, as_variables
from plait._src.model.graph.upward import late
from plait._src.model.graph.variable import Variable
from plait._src.model.streaming.calls import Arrays
from plait._src.model.streaming.intake import Request, State, intake_for

Frames: TypeAlias = Array | dict[Variable, Array]
"""The frames that have become known, in a dict by output if there are several outputs."""


class Stream:
    """Evaluates a model on one sequence that arrives in chunks, with its state carried and no frame computed twice.

    Laid end to end, the results of `feed` and `finish` are what `eval` gives for the whole sequence. Memory does not
    grow with the sequence. Streams of one model share its compiled program.

    Args:
        model: A function with a sequence input. It may look any distance back, and a bounded distance ahead. One that
            needs the whole sequence, draws random numbers or assigns values is refused.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> stream = P.Stream(P.sequence.past_value(x) + P.sequence.future_value(x))  # It looks one frame ahead.
        >>> stream.feed([1, 2, 3]).tolist(), stream.feed([4]).tolist(), stream.finish().tolist()
        ([2.0, 4.0], [6.0], [3.0])
    """

    @entry_point
    def __init__(self, model: Function | Variable) -> None:
        if not isinstance(model, Function | Variable):
            hint = "Pass network.as_function()." if hasattr(model, "as_function") else ""
            raise ArgumentError(f"a Stream takes a Function, not {type(model).__name__}", hint=hint)
        self._intake = intake_for(as_variables(model))
        self.reset()

    def reset(self) -> None:
        """Abandon the sequence, so that the next `feed` begins another.

        Example:
            >>> sums = P.layers.Recurrence(P.plus)(P.sequence.input_variable(1))
            >>> stream = P.Stream(sums)
            >>> stream.feed([[1], [2]]).tolist()
            [[1.0], [3.0]]
            >>> stream.reset()
            >>> stream.feed([[10]]).tolist()
            [[10.0]]
        """
        self._state: State | None = None

    def copy(self) -> Stream:
        """An independent stream in the same state. It shares the compiled program, so it costs next to nothing.

        Example:
            >>> stream = P.Stream(P.sequence.reduce_sum(P.sequence.input_variable(())))
            >>> _ = stream.feed([1, 2])
            >>> stream.copy().finish().tolist()  # The result so far.
            [3.0]
            >>> _ = stream.feed([10])
            >>> stream.finish().tolist()
            [13.0]
        """
        return copy.copy(self)

    @entry_point
    def feed(self, chunk: Feed) -> Frames:
        """Take the next frames, and return the outputs' frames that have become known: perhaps none.

        A chunk that is refused leaves the stream as it was.

        Args:
            chunk: An array of frames or, for several inputs, a dict from the inputs or their names. It has no batch
                axis. An input without a sequence axis keeps its value until it is given again.

        Returns:
            An array of frames or, for several outputs, a dict by output. An output without a sequence axis counts as
            one frame.

        Example:
            >>> sums = P.layers.Recurrence(P.plus)(P.sequence.input_variable(1))
            >>> stream = P.Stream(sums)
            >>> stream.feed([[1], [2]]).tolist(), stream.feed([[10]]).tolist()
            ([[1.0], [3.0]], [[13.0]])
        """
        form, position, histories, inputs, counts = self._intake.read(chunk, self._state)
        frames, position, histories = form.advancer.advance(position, histories, inputs, counts)
        self._state = form, position, histories, inputs
        return self._returned(frames)

    @staticmethod
    @entry_point
    def feed_many(streams: Iterable[Stream], chunks: Iterable[Feed]) -> list[Frames]:
        """Feed each stream its chunk, and return a list of what `feed` would have returned for each.

        Streams of one model advance as one batch, which reads the weights once. If any chunk is refused, no stream
        advances.

        Args:
            streams: Different streams, which may be at any positions.
            chunks: What `feed` takes, for each of them. They may have any lengths, including 0.

        Example:
            >>> sums = P.layers.Recurrence(P.plus)(P.sequence.input_variable(1))
            >>> early, late = P.Stream(sums), P.Stream(sums)
            >>> _ = early.feed([[100]])
            >>> results = P.Stream.feed_many([early, late], [np.ones((1, 1)), np.ones((2, 1))])
            >>> [each.tolist() for each in results]
            [[[101.0]], [[1.0], [2.0]]]
        """
        streams, chunks = _checked_lists(streams, chunks)
        try:
            requests = [stream._intake.read(chunks[n], stream._state) for n, stream in enumerate(streams)]
            outputs, states = _advanced(requests)
        except PlaitError as error:
            raise _first_refusal(streams, chunks) or error from None
        for stream, state in zip(streams, states, strict=True):
            stream._state = state
        return list(map(Stream._returned, streams, outputs))

    @entry_point
    def finish(self) -> Frames:
        """End the sequence, and return the frames that were waiting for its end. The next `feed` begins another.

        They come as those of `feed` do. It is an error if nothing has been fed.

        Example:
            >>> stream = P.Stream(P.sequence.future_value(P.sequence.input_variable(()), initial_state=-1))
            >>> stream.feed([1, 2, 3]).tolist(), stream.finish().tolist()
            ([2.0, 3.0], [-1.0])
        """
        if self._state is None:
            raise GraphError("there is no sequence to finish: nothing has been fed")
        form, position, histories, inputs = self._state
        frames = form.advancer.finish(position, histories, inputs)
        self.reset()
        return self._returned(frames)

    @entry_point
    def export(self, filename: FilePath, *, external_weights: bool = False, ids: bool = False) -> None:
        """Write an ONNX model that does what a new stream does, with its state as inputs and outputs.

        Plait does not load such a file, so keep the model too.

        Args:
            filename: The file to write.
            external_weights: Whether the weights go to a second file, whose name has `.data` added.
            ids: Whether sparse one-hot inputs are given as integers.

        Example:
            >>> import onnxruntime
            >>> model = P.layers.Recurrence(P.layers.GRU(4))(P.sequence.input_variable(3))
            >>> P.Stream(model).export("live.onnx")
            >>> [each.name for each in onnxruntime.InferenceSession("live.onnx").get_inputs()]
            ['input', 'input_lengths', 'state_...]
        """
        late("formats.models").save_stream(self._intake.outputs, filename, external_weights, ids)

    def _returned(self, frames: Arrays) -> Frames:
        return frames[0] if len(frames) == 1 else dict(zip(self._intake.outputs, frames, strict=True))


def _advanced(requests: list[Request]) -> tuple[Sequence[Arrays], Iterable[State]]:
    """The outputs and the next state of each. Those of one form go as a batch, if their program allows."""
    if not requests:
        return [], []
    forms, positions, histories, inputs, counts = zip(*requests, strict=True)
    if len(forms) == 1 or (forms.count(forms[0]) == len(forms) and forms[0].advancer.program.takes_batches):
        outputs, positions, histories = forms[0].advancer.advance_together(positions, histories, inputs, counts)
        return outputs, zip(forms, positions, histories, inputs, strict=True)
    batches = defaultdict(list)
    for number, form in enumerate(forms):
        batches[form if form.advancer.program.takes_batches else number].append(number)
    outcomes: dict[int, tuple[Arrays, State]] = {}
    for numbers in batches.values():
        outcomes.update(zip(numbers, zip(*_advanced([requests[n] for n in numbers]), strict=True), strict=True))
    return [outcomes[n][0] for n in range(len(forms))], [outcomes[n][1] for n in range(len(forms))]


def _first_refusal(streams: list[Stream], chunks: list[Any]) -> PlaitError | None:
    """A batch cannot say whose index was out of range, so each stream is tried alone."""
    for number, stream in enumerate(streams):
        try:
            stream.copy().feed(chunks[number])
        except PlaitError as error:
            error.notes.append(f"this is the chunk for stream {number}; no stream has advanced")
            return error
    return None


def _checked_lists(streams: Any, chunks: Any) -> tuple[list[Stream], list[Any]]:
    if not (np.iterable(streams) and np.iterable(chunks)) or isinstance(chunks, dict):
        raise ArgumentError("feed_many takes a list of streams, and a list with a chunk for each")
    streams, chunks = list(streams), list(chunks)
    for kind in set(map(type, streams)):
        if not issubclass(kind, Stream):
            raise ArgumentError(f"feed_many takes streams, not {kind.__name__}")
    if len(streams) != len(chunks):
        raise ArgumentError(f"feed_many got {len(streams)} streams and {len(chunks)} chunks")
    if len(set(streams)) < len(streams):
        raise ArgumentError("feed_many got the same stream twice", hint="Make one for each sequence with copy().")
    return streams, chunks
