"""`MinibatchSource`: minibatches from files."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.location import user_location
from plait._src.base.trace_levels import TraceLevel
from plait._src.data.corpus import Corpus
from plait._src.data.minibatches import Choice, Cursor, choose_truncated, choose_whole, pack_streams
from plait._src.data.positions import POSITION, cursor_at, state_of
from plait._src.data.prefetch import Prefetcher
from plait._src.data.reader import Deserializer, Reader, Settings
from plait._src.data.streams import StreamInformation, check_partition, stream_named
from plait._src.data.timeline import Shuffling, Timeline
from plait._src.data.user_deserializer import UserDeserializer, UserReader
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.devices import DeviceDescriptor, check_device
from plait._src.engine.runtime.values import MinibatchData, value_of
from plait._src.model.graph.feeding import join_streams
from plait._src.model.graph.records import Record


class _Limit(int):
    """One of CNTK's special numbers. A signature shows its name, and `str` and `format` its digits."""

    def __repr__(self) -> str:
        return "INFINITELY_REPEAT" if self == INFINITELY_REPEAT else "FULL_DATA_SWEEP"

    def __str__(self) -> str:
        return str(int(self))


INFINITELY_REPEAT: int = _Limit(2**64 - 1)
"""As a limit on samples or sweeps: no limit."""
FULL_DATA_SWEEP: int = _Limit(2**64 - 2)
"""As a limit on samples: one pass over the data."""
DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128

_LARGEST_MINIBATCH = 2**62


class MinibatchSource:
    """Reads minibatches from one deserializer, or from several whose sequences are joined by key.

    By default it shuffles, and repeats its data without end. Each sweep shuffles the chunks, of about 4 MiB each, and
    then the sequences within each window of chunks. `source.streams.<name>` and `source["<name>"]` give a stream.

    Args:
        deserializers: One, such as a `CTFDeserializer`, or a list. The first decides the order. A `UserDeserializer`
            cannot be joined to another.
        max_samples: End with the sequence that reaches this many samples. `FULL_DATA_SWEEP` is one pass.
        max_sweeps: Instead, end after this many passes over the data.
        randomization_window_in_chunks: How many chunks are in memory and shuffled together; 0 keeps the file's order.
        randomization_window_in_samples: Instead, take chunks until they hold this many samples.
        randomization_seed: Pass n is shuffled with this seed plus n.
        trace_level: At `TraceLevel.Error`, sequences that are skipped on request give no warnings.
        multithreaded_deserializer: False decodes images in one thread.
        frame_mode: Treat every sample as a sequence of its own, and shuffle those.
        truncation_length: If above 0, cut sequences into parts of this many steps. Each continues the recurrent state
            of the last, and gradients stop at the cut.
        randomize: False keeps the file's order.
        max_errors: Skip the sequences of this many faults in the data before raising `DataError`.

    Example:
        >>> np.savetxt("data.ctf", ["|x 1", "|x 2", "|x 3"], "%s")
        >>> reader = P.io.CTFDeserializer("data.ctf", P.io.StreamDefs(x=P.io.StreamDef("x", 1)))
        >>> source, x = P.io.MinibatchSource(reader, max_sweeps=1, randomize=False), P.input_variable(1)
        >>> while minibatch := source.next_minibatch(2, {x: source.streams.x}):
        ...     print((10 * x).eval(minibatch).tolist())
        [[10.0], [20.0]]
        [[30.0]]
    """

    @entry_point
    def __init__(
        self,
        deserializers: Deserializer | UserDeserializer | Sequence[Deserializer],
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: TraceLevel | int = TraceLevel.Warning,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        self._truncation = whole_number(truncation_length, "truncation_length", least=0)
        if frame_mode and self._truncation:
            raise ArgumentError("frame_mode and truncation_length cannot be used together")
        limits = _limits(max_sweeps, max_samples)
        shuffling = _shuffling(randomization_window_in_chunks, randomization_window_in_samples) if randomize else None
        shows_warnings = whole_number(trace_level, "trace_level") >= TraceLevel.Warning
        settings = Settings(
            threaded=multithreaded_deserializer is None or bool(multithreaded_deserializer),
            max_errors=whole_number(max_errors, "max_errors", least=0),
            show=_as_warning if shows_warnings else lambda message: None,
        )
        lockstep_for = "frame_mode" if frame_mode else "truncation_length" if self._truncation else None
        corpus = Corpus(_open(deserializers, settings), settings, lockstep_for)
        seed = whole_number(randomization_seed, "randomization_seed", least=0)
        self._timeline, self._cursor = Timeline(corpus, shuffling, bool(frame_mode), seed, *limits), Cursor()
        self._infos = [
            StreamInformation(x.name, n, "sparse" if x.is_sparse else "dense", x.dtype, x.shape, x.defines_size)
            for n, x in enumerate(corpus.streams)
        ]
        self._streams = Record(**{info.name: info for info in self._infos})
        self._prefetcher: Prefetcher[tuple[list[Batch], bool, Cursor]] = Prefetcher()
        self._works_ahead = any(stream.is_slow_to_finish for stream in corpus.streams)

    @property
    def streams(self) -> Record:
        """The `StreamInformation` of each stream, by name, as in `source.streams.features`."""
        return self._streams

    def stream_infos(self) -> list[StreamInformation]:
        """The `StreamInformation` of each stream."""
        return list(self._infos)

    @entry_point
    def stream_info(self, name: str) -> StreamInformation:
        """The stream with this name, which `source[name]` gives too."""
        return stream_named(name, self._infos)

    def __getitem__(self, name: str) -> StreamInformation:
        return self.stream_info(name)

    def is_infinite(self) -> bool:
        """Whether the source repeats its data without end."""
        return self._timeline.sweeps == self._timeline.samples == math.inf

    @entry_point
    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: DeviceDescriptor | None = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """The next minibatch, as a dict of `MinibatchData`. It is empty when the data has ended.

        It holds as many whole sequences as fit, and at least one. It may run into the next sweep.

        Args:
            minibatch_size_in_samples: The most samples. A sequence counts as its longest stream, or as the one that
                `defines_mb_size`. With partitions, this is the size of all their shares together.
            input_map: The stream for each input, as in `{x: source.streams.features}`. The result then has the same
                keys, and can be fed as it is. With None, its keys are the streams.
            device: It is only checked. Data goes to a device when it is fed.
            num_data_partitions: Into how many nearly equal shares to divide the minibatch, one for each worker.
            partition_index: Which share to return, from 0.

        Raises:
            DataError: For a fault in the data, with its file and line, once `max_errors` is used up.

        Example:
            >>> np.savetxt("data.ctf", ["|x 1", "|x 2", "|x 3"], "%s")
            >>> reader = P.io.CTFDeserializer("data.ctf", P.io.StreamDefs(x=P.io.StreamDef("x", 1)))
            >>> source = P.io.MinibatchSource(reader)
            >>> data = source.next_minibatch(3)[source.streams.x]
            >>> data.num_samples, data.end_of_sweep, sorted(data.asarray().ravel().tolist())
            (3, True, [1.0, 2.0, 3.0])
        """
        check_device(device)
        size = whole_number(minibatch_size_in_samples, "the size of a minibatch", least=1)
        if size >= _LARGEST_MINIBATCH and self.is_infinite():
            raise ArgumentError("the source never ends, so a minibatch cannot hold all of it", hint="Set max_sweeps=1.")
        request = min(size, _LARGEST_MINIBATCH), num_data_partitions or 1, partition_index or 0
        check_partition(*request[1:])
        names = self._stream_names(input_map)
        batches, ends_sweep, self._cursor = self._prefetcher.get(self._read, self._cursor, *request)
        if not batches:
            return {}
        if self._works_ahead:
            self._prefetcher.start(self._read, self._cursor, *request)
        data = {
            info.name: MinibatchData(value_of(x), x.count, x.rows.shape[0], ends_sweep)
            for info, x in zip(self._infos, batches, strict=True)
        }
        return join_streams(data, names, user_location() if input_map else None)

    def get_checkpoint_state(self) -> dict[str, Any]:
        """How far the source has got, for `restore_from_checkpoint`. It can go into a trainer's `external_state`.

        Example:
            >>> np.savetxt("data.ctf", ["|x 1", "|x 2", "|x 3"], "%s")
            >>> reader = P.io.CTFDeserializer("data.ctf", P.io.StreamDefs(x=P.io.StreamDef("x", 1)))
            >>> source = P.io.MinibatchSource(reader, max_sweeps=1)
            >>> start, _ = source.get_checkpoint_state(), source.next_minibatch(3)
            >>> source.next_minibatch(3)
            {}
            >>> source.restore_from_checkpoint(start)
            >>> source.next_minibatch(3)[source.streams.x].num_samples
            3
        """
        return state_of(self._cursor)

    @entry_point
    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Go on exactly from `checkpoint`, the `get_checkpoint_state` of a source with the same data and settings.

        A state from CNTK resumes at the same count of samples, but the shuffle differs.
        """
        if not isinstance(checkpoint, Mapping) or POSITION not in checkpoint:
            raise DataError(f"this is not the state of a MinibatchSource: it has no {POSITION!r}")
        if checkpoint == self.get_checkpoint_state():
            return
        self._prefetcher.wait()
        self._cursor = cursor_at(self._timeline, checkpoint, bool(self._truncation))

    @property
    def current_position(self) -> dict[str, Any]:
        """The checkpoint state. Assigning one restores it."""
        return self.get_checkpoint_state()

    @current_position.setter
    def current_position(self, position: Mapping[str, Any]) -> None:
        self.restore_from_checkpoint(position)

    def _stream_names(self, input_map: Mapping[Any, StreamInformation] | None) -> dict[Any, str]:
        if not input_map:
            return {info: info.name for info in self._infos}
        if not isinstance(input_map, Mapping) or not all(isinstance(x, StreamInformation) for x in input_map.values()):
            raise ArgumentError("input_map must be a dict from inputs to streams, such as {x: source.streams.features}")
        return {key: stream_named(info.name, self._infos).name for key, info in input_map.items()}

    def _read(self, cursor: Cursor, size: int, partitions: int, partition: int) -> tuple[list[Batch], bool, Cursor]:
        first_sweep, ends_sweep = cursor.place.sweep, False
        while True:
            choice = self._choose(cursor, size, partitions, partition)
            batches, cursor = pack_streams(self._timeline.corpus.streams, choice), choice.cursor
            ends_sweep |= choice.ends_sweep
            if batches or not choice.pieces:
                return batches, ends_sweep, cursor
            if cursor.place.sweep > first_sweep + 1:
                raise DataError(f"there is no usable sequence in {self._timeline.corpus.title}")

    def _choose(self, cursor: Cursor, size: int, partitions: int, partition: int) -> Choice:
        if self._truncation:
            return choose_truncated(self._timeline, cursor, size, partitions, partition, self._truncation)
        return choose_whole(self._timeline, cursor, size, partitions, partition, least=partitions)


def _as_warning(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _limits(sweeps: int, samples: int) -> tuple[float, float]:
    sweeps, samples = whole_number(sweeps, "max_sweeps", least=0), whole_number(samples, "max_samples", least=0)
    if sweeps != INFINITELY_REPEAT and samples != INFINITELY_REPEAT:
        raise ArgumentError("max_samples and max_sweeps cannot be used together")
    if samples == FULL_DATA_SWEEP:
        return 1, math.inf
    return math.inf if sweeps == INFINITELY_REPEAT else sweeps, math.inf if samples == INFINITELY_REPEAT else samples


def _shuffling(chunks: int, samples: int) -> Shuffling | None:
    chunks = whole_number(chunks, "randomization_window_in_chunks", least=0)
    if not (samples := whole_number(samples, "randomization_window_in_samples", least=0)):
        return Shuffling(chunks, math.inf) if chunks else None
    if chunks not in (0, DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS):
        raise ArgumentError("give the randomization window in chunks or in samples, not in both")
    return Shuffling(math.inf, samples)


def _open(deserializers: Any, settings: Settings) -> list[Reader]:
    given = deserializers if isinstance(deserializers, list | tuple) else [deserializers]
    if not given or not all(isinstance(x, Deserializer | UserDeserializer) for x in given):
        raise ArgumentError(f"MinibatchSource takes deserializers, such as CTFDeserializer(...), not {deserializers!r}")
    if not any(isinstance(x, UserDeserializer) for x in given):
        settings.is_joined = len(given) > 1
        return [reader for deserializer in given for reader in deserializer._open(settings)]
    if len(given) > 1:
        raise ArgumentError("a UserDeserializer's sequences have no keys, so it cannot be joined to another")
    return [UserReader(given[0], settings)]
