"""Minibatch sources that are written in Python: the base class, and one for data in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.data.shares import owners
from plait._src.data.source import FULL_DATA_SWEEP, INFINITELY_REPEAT
from plait._src.data.streams import StreamInformation, check_partition, stream_named
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import FLOAT32, FLOAT64, Array, DType
from plait._src.engine.runtime.batches import OF_SEQUENCES, Batch, Dims
from plait._src.engine.runtime.devices import DeviceDescriptor, check_device
from plait._src.engine.runtime.elements import type_that_holds
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.packing import BatchLike, pack
from plait._src.engine.runtime.sparse_rows import checked_copy, is_sparse_matrix, offsets
from plait._src.engine.runtime.values import MinibatchData, Value, batch_of, value_of
from plait._src.model.graph.feeding import join_streams
from plait._src.model.graph.records import Record


class UserMinibatchSource:
    """Subclass this to make minibatches yourself, for a training session or a loop of your own.

    Override `stream_infos` and `next_minibatch`, and call this constructor once `stream_infos` can answer. To be
    resumed or rewound, it also needs `get_checkpoint_state` and `restore_from_checkpoint`.

    Attributes:
        streams: The `StreamInformation` of each stream, by name.

    Example:
        >>> class Ones(P.io.UserMinibatchSource):
        ...     def stream_infos(self):
        ...         return [P.io.StreamInformation("x", 0, "dense", np.float32, (1,))]
        ...     def next_minibatch(self, num_samples, number_of_workers, worker_rank, device=None):
        ...         ones = P.Value(np.ones((num_samples, 1), np.float32))
        ...         return {self.streams.x: P.io.MinibatchData(ones, num_samples, num_samples, False)}
        >>> x, w, source = P.input_variable(1), P.parameter(1, init=0), Ones()
        >>> trainer = P.Trainer(None, P.squared_error(w, x), P.sgd([w], 0.25))
        >>> P.training_session(trainer, source, 4, {x: source.streams.x}, max_samples=8).train()
        >>> w.value.tolist()
        [0.75]
    """

    def __init__(self) -> None:
        self.streams = Record(**{info.name: info for info in self.stream_infos()})
        """The `StreamInformation` of each stream, by name."""

    def stream_infos(self) -> Sequence[StreamInformation]:
        """Override this to describe each stream."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos")

    @entry_point
    def stream_info(self, name: str) -> StreamInformation:
        """The stream with this name, which `source[name]` gives too."""
        return stream_named(name, self.stream_infos())

    def __getitem__(self, name: str) -> StreamInformation:
        return self.stream_info(name)

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """Override this to give one worker's `MinibatchData` for each stream, or an empty dict when the data has ended.

        Args:
            num_samples: The size of the minibatch, for all workers together.
            number_of_workers: Into how many shares to divide it.
            worker_rank: Which share to return, from 0.
            device: A training session passes None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define next_minibatch")

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Override this to say how far the source has got, in numbers, strings, arrays, lists and dicts."""
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Override this to go on from `state`, which `get_checkpoint_state` returned."""
        if state:
            raise NotImplementedError(f"{type(self).__name__} saves a state, so it must define restore_from_checkpoint")

    def is_infinite(self) -> bool:
        """Override this to say that the source never ends."""
        return False


class MinibatchSourceFromData(UserMinibatchSource):
    """Gives out data that is in memory, in its order. A minibatch never runs past the end of the data.

    Dense arrays are not copied, so they may be mapped from a file.

    Args:
        data_streams: For each stream's name, an array, a sparse matrix or a `Value` of samples, or a list with an
            array for each sequence; or a pair of such data and its type, such as `Sequence[Tensor[3]]`. All streams
            have equally many samples or sequences.
        max_samples: The data repeats until this many have been given out. `FULL_DATA_SWEEP` is one pass.

    Example:
        >>> source = P.io.MinibatchSourceFromData({"x": np.arange(3.0).reshape(3, 1)}, max_samples=5)
        >>> while minibatch := source.next_minibatch(2):
        ...     print(minibatch[source.streams.x].asarray().tolist())
        [[0.0], [1.0]]
        [[2.0]]
        [[0.0], [1.0]]
    """

    @entry_point
    def __init__(self, data_streams: Mapping[str, BatchLike], max_samples: int = INFINITELY_REPEAT) -> None:
        if not isinstance(data_streams, Mapping) or not data_streams:
            raise ArgumentError("MinibatchSourceFromData takes a dict with the data of at least one stream")
        self._held = [_HeldStream(name, n, data) for n, (name, data) in enumerate(data_streams.items())]
        self._count = len(self._held[0].totals) - 1
        if any(len(x.totals) - 1 != self._count for x in self._held):
            counts = ", ".join(f"{len(x.totals) - 1} for {x.info.name!r}" for x in self._held)
            raise ArgumentError(f"the streams must have equally many samples or sequences, and have {counts}")
        self._max_samples = whole_number(max_samples, "max_samples", least=0)
        self._cursor = self._samples_given = 0
        super().__init__()

    def stream_infos(self) -> list[StreamInformation]:
        """The `StreamInformation` of each stream."""
        return [stream.info for stream in self._held]

    def is_infinite(self) -> bool:
        """Whether the source repeats its data without end."""
        return self._max_samples == INFINITELY_REPEAT

    @entry_point
    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """The next `MinibatchData` of each stream, or an empty dict once `max_samples` have been given out.

        Args:
            num_samples: It takes as many whole sequences as keep every stream within this, and at least one for each
                worker if the data lasts.
            number_of_workers: Into how many nearly equal shares to divide them.
            worker_rank: Which share to return, from 0.
            device: It is only checked. Data goes to a device when it is fed.
        """
        check_device(device)
        check_partition(number_of_workers, worker_rank)
        room = min(
            whole_number(num_samples, "the size of a minibatch", least=1), self._max_samples - self._samples_given
        )
        one_sweep, first = self._max_samples == FULL_DATA_SWEEP, self._cursor
        if room <= 0 or (one_sweep and self._samples_given and not first):
            return {}
        end = min(max(min(x.end_within(first, room) for x in self._held), first + number_of_workers), self._count)
        items: slice | Array = slice(first, end)
        if number_of_workers > 1:
            lengths = np.max([np.diff(x.totals[first : end + 1]) for x in self._held], axis=0)
            items = first + np.flatnonzero(owners(lengths, number_of_workers) == worker_rank)
        parts = {x.info.name: x.take(items) for x in self._held}
        self._samples_given += max(1, *(int(x.totals[end] - x.totals[first]) for x in self._held))
        self._cursor = end % self._count
        ends_sweep = not self._cursor or self._samples_given >= self._max_samples
        data = {name: MinibatchData(value_of(x), x.count, x.rows.shape[0], ends_sweep) for name, x in parts.items()}
        return join_streams(data, {x.info: x.info.name for x in self._held})

    def get_checkpoint_state(self) -> dict[str, Any]:
        """How far the source has got, for `restore_from_checkpoint`."""
        return {"cursor": self._cursor, "total_num_samples": self._samples_given}

    @entry_point
    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Go on from `checkpoint`, the `get_checkpoint_state` of a source with the same data."""
        is_state = isinstance(checkpoint, Mapping) and "total_num_samples" in checkpoint
        if not is_state or not 0 <= checkpoint.get("cursor", -1) < self._count:
            raise DataError(f"this is not the state of a MinibatchSourceFromData with {self._count} items")
        self._cursor, self._samples_given = int(checkpoint["cursor"]), int(checkpoint["total_num_samples"])


def _stream_type(items: Sequence[Any], declared: Any) -> DType:
    """Whole numbers stay as they are, unless they are sparse or are declared to be floats."""
    types = {x.dtype for x in items if x.size} or {items[0].dtype}
    is_for_floats = is_sparse_matrix(items[0]) or (declared is not None and np.dtype(declared).kind == "f")
    if is_for_floats or any(x.kind not in "biu" for x in types):
        return FLOAT64 if items[0].dtype == FLOAT64 else FLOAT32
    return type_that_holds(np.result_type(*types))


class _HeldStream:
    """Arrays are not copied, so they may be mapped from a file."""

    def __init__(self, name: str, number: int, given: Any) -> None:
        data, kind = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        data = foreign_array(data)
        shape: Dims | None = None
        if isinstance(data, Value):
            batch = batch_of(data)
            data = batch.rows if batch.is_sparse and not batch.layout else batch.unpacked()
            shape = batch.shape if batch.is_sparse else None
        items = data if isinstance(data, list) else [data]
        if not all(is_sparse_matrix(x) or (isinstance(x, np.ndarray) and (x.ndim or x is not data)) for x in items):
            raise ArgumentError(f"the data for {name!r} must be an array, a tensor, a sparse matrix or a list of them")
        count = len(data) if isinstance(data, list) else data.shape[0]
        if not count:
            raise ArgumentError(f"the data for {name!r} is empty")
        axes = getattr(kind, "dynamic_axes", None)
        self._axes = 2 if (len(axes) > 1 if axes else isinstance(data, list)) else 1
        sparse, self._dtype = is_sparse_matrix(items[0]), _stream_type(items, getattr(kind, "dtype", None))
        self._data = checked_copy([data], self._dtype) if is_sparse_matrix(data) else data
        if self._axes == 2:
            self.totals = offsets(np.array([x.shape[0] if x.ndim else 1 for x in self._data]))
            self._shape = shape or self._data[0].shape[1:]
        else:
            self.totals = np.arange(count + 1)
            self._shape = shape or (items[0].shape if isinstance(data, list) and not sparse else items[0].shape[1:])
        self.info = StreamInformation(name, number, "sparse" if sparse else "dense", self._dtype, self._shape)

    def end_within(self, first: int, samples: int) -> int:
        return int(self.totals.searchsorted(min(int(self.totals[first]) + samples, int(self.totals[-1])), "right")) - 1

    def take(self, items: slice | Array) -> Batch:
        is_listed = isinstance(self._data, list) and not isinstance(items, slice)
        data = [self._data[n] for n in np.asarray(items).tolist()] if is_listed else self._data[items]
        try:
            if isinstance(data, list) and not data and self._axes == 2:  # Too few are left for every worker.
                return Batch(pack([], self._shape, 1, self._dtype).rows, self._shape, OF_SEQUENCES, Layout.of(()))
            return pack(data, self._shape, self._axes, self._dtype)
        except DataError as error:
            error.message = f"the data for the stream {self.info.name!r} is uneven: {error.message}"
            raise
