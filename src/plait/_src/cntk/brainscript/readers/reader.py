"""An opened reader, which gives out epochs of minibatches that are ready to feed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.readers.orders import Consecutive, Epoch, Order
from plait._src.data.minibatches import Choice, Cursor, Piece, pack_streams
from plait._src.data.positions import POSITION
from plait._src.data.timeline import Place
from plait._src.engine.runtime.batches import OF_SEQUENCES, Batch
from plait._src.engine.runtime.values import Value, value_of
from plait._src.model.graph.variable import Variable

_WIDEST_MADE_DENSE = 256
"""Sparse data for a dense input stays sparse above this size, where products with it are much cheaper that way."""
_SAMPLES_CHECKED = 16
_EPOCHS = "epochs"


@dataclass(frozen=True)
class Minibatch:
    """A worker's share of a minibatch, which may be empty. Only a reader for `write` gives ids and keys."""

    data: dict[Variable, Value] = field(default_factory=dict)
    samples: int = 0
    sequences: int = 0
    ids: list[int] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)


class DataReader:
    """`feeds` has the number of the stream for each input."""

    def __init__(self, order: Order[Any], feeds: Mapping[Variable, int], *, names_sequences: bool) -> None:
        self._order, self._feeds, self._names_sequences = order, feeds, names_sequences
        self._corpus = order.timeline.corpus
        self._state, self._epochs = order.state_at(Place()), 0

    def epoch(
        self, minibatch_size: int, epoch_size: int = 0, *, workers: int = 1, worker: int = 0
    ) -> Iterator[Minibatch]:
        """The minibatches up to the next multiple of `epoch_size` samples, or with 0 to the end of the sweep."""
        steps = self._order.choices(self._state, Epoch(self._epochs, minibatch_size, epoch_size, workers, worker))
        sequences = 0
        for choice, batches, state in self._packed(steps):
            self._state = state
            if choice is not None and (batches or workers > 1):
                minibatch = self._minibatch(choice, batches, sequences) if batches else Minibatch()
                sequences += minibatch.sequences
                yield minibatch
        self._epochs += 1

    def _packed(self, steps: Iterator[tuple[Choice | None, Any]]) -> Iterator[tuple[Choice | None, list[Batch], Any]]:
        def pack(choice: Choice | None, state: Any) -> tuple[Choice | None, list[Batch], Any]:
            return choice, pack_streams(self._corpus.streams, choice) if choice else [], state

        if not any(stream.is_slow_to_finish for stream in self._corpus.streams):
            yield from itertools.starmap(pack, steps)
            return
        with ThreadPoolExecutor(1, "plait-prefetch") as pool:
            jobs = itertools.chain((pool.submit(pack, *step) for step in steps), [None])
            # Taking them in pairs starts each minibatch before the previous one is used.
            yield from (job.result() for job, _ in itertools.pairwise(jobs) if job)

    def _minibatch(self, choice: Choice, batches: Sequence[Batch], sequences_before: int) -> Minibatch:
        data = {variable: _value_for(variable, batches[number]) for variable, number in self._feeds.items()}
        samples, count = max(batches[number].rows.shape[0] for number in self._corpus.counted), batches[0].count
        if not self._names_sequences:
            return Minibatch(data, samples, count)
        numbers = range(sequences_before, sequences_before + count)
        if len(keys := _keys(choice)) != count:
            keys = list(map(str, numbers))
        ids = [int(key) if key.isdecimal() and len(key) < 20 else n for key, n in zip(keys, numbers, strict=True)]
        return Minibatch(data, samples, count, ids, keys)

    @property
    def position(self) -> dict[str, Any]:
        """How far the reader has got, as whole numbers and lists of them. Assigning one goes back there."""
        return {**self._order.save(self._state), _EPOCHS: self._epochs}

    @position.setter
    def position(self, saved: Mapping[str, Any]) -> None:
        if POSITION not in saved:
            raise DataError(f"this is not the position of a reader: it has no {POSITION!r}")
        epochs = whole_number(saved.get(_EPOCHS, 0), "a reader's count of epochs", least=0)
        self._order.lift_limits()
        self._state, self._epochs = self._order.restore(saved), epochs

    def rewind(self) -> None:
        self.skip_epochs(0, 0)

    def skip_epochs(self, count: int, epoch_size: int) -> None:
        """Go to where the reader would be after this many epochs from the start."""
        self._order.lift_limits()
        place = self._order.timeline.seek(count * epoch_size, Place()) if epoch_size else Place(sweep=count)
        self._state, self._epochs = self._order.state_at(place), count

    def nominal_size(self, minibatch_size: int) -> int:
        """The samples in a full minibatch of the coming epoch, by which rates and momenta per minibatch are divided."""
        batching = self._order.batching
        return minibatch_size * (batching.parallel[self._epochs] if batching.size_is_length else 1)

    @property
    def has_slots(self) -> bool:
        """Whether a minibatch is a fixed number of slots, each with the next piece of a sequence."""
        return isinstance(self._order, Consecutive) and self._order.batching.is_truncated

    def check(self) -> str:
        """Read the start of each file, and describe what it holds."""
        timeline = self._order.timeline.in_file_order()
        place = timeline.settle(Place())
        window = timeline.window(place)
        head = Choice([Piece(window, np.arange(min(window.size, _SAMPLES_CHECKED)))], False, Cursor())
        if batches := pack_streams(self._corpus.streams, head):
            self._minibatch(head, batches, 0)
        extent = "in all" if self._corpus.chunks == 1 else f"in the first of {self._corpus.chunks} chunks"
        names = ", ".join(self._corpus.streams[number].name for number in self._feeds.values())
        amount = f"{len(window.table):,} sequences of {window.elapsed[-1]:,} samples"
        return f"{self._corpus.title}: {amount} {extent}, for {names}"


def _keys(choice: Choice) -> list[str]:
    keys: list[str] = []
    for window, items, _ in choice.pieces:
        if window.table.keys is not None:
            sequences = window.table.columns[0].starts.searchsorted(window.firsts[0][items], "right") - 1
            keys += [window.table.keys[n] for n in sequences.tolist()]
    return keys


def _value_for(variable: Variable, batch: Batch) -> Value:
    """Files hold samples flat, in the order of an input's memory, so any shape of the right size is fed as it is."""
    rows, size = batch.rows, math.prod(batch.shape)
    shape = variable.shape if min(variable.shape, default=0) >= 0 else batch.shape
    if size != math.prod(shape):
        raise DataError(
            f"the input {variable.name!r} takes {describe(shape)}, but the data has {describe(batch.shape)}",
            hint="Add a Scale transform of the input's size.",
        )
    if batch.is_sparse and not variable.is_sparse and (size <= _WIDEST_MADE_DENSE or shape[-1] != size):
        rows = rows.toarray()
    if isinstance(rows, np.ndarray):
        rows = rows.reshape(len(rows), *shape)
    flat = Batch(rows, shape, OF_SEQUENCES, batch.layout, batch.continues)
    return value_of(flat.refitted(shape, len(variable.dynamic_axes), np.dtype(variable.dtype)))


def describe(shape: Sequence[int]) -> str:
    """A sample's size, and its shape as BrainScript writes it."""
    dims = f" ({':'.join(map(str, reversed(shape)))})" if len(shape) > 1 else ""
    return f"{math.prod(shape)} values{dims}"
