"""A minibatch source, or data in memory, joined to a graph's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.location import Location, user_location
from plait._src.engine.runtime.packing import BatchLike
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.feeding import join_streams
from plait._src.model.graph.function import Function, as_variable
from plait._src.model.graph.positions import check_fit_of_data_set, check_positions
from plait._src.training.evaluation.evaluator import Evaluator
from plait._src.training.schedules import Schedule

if TYPE_CHECKING:
    from plait._src.data.source import MinibatchSource
    from plait._src.data.streams import StreamInformation
    from plait._src.data.user_sources import UserMinibatchSource

NO_LIMIT = 2**63 - 1

SourceLike: TypeAlias = "MinibatchSource | UserMinibatchSource | tuple[BatchLike, ...] | BatchLike"
"""A minibatch source, or data in memory: a tuple with an array or a list of sequences for each argument."""
StreamMap: TypeAlias = "Mapping[Any, StreamInformation]"
"""The stream of a source that feeds each input, by variable or by name."""


def is_source(data: object) -> bool:
    # Imported on first use, which keeps `import plait` quick.
    from plait._src.data.source import MinibatchSource
    from plait._src.data.user_sources import UserMinibatchSource

    return isinstance(data, MinibatchSource | UserMinibatchSource)


def as_streams(data: Any, criterion: Function) -> tuple[Any, ...]:
    """Data in memory, with one entry for each argument. For a sole argument, a list holds its samples or sequences."""
    if isinstance(data, list) and len(data) == len(criterion.arguments) > 1:
        return tuple(data)
    return data if isinstance(data, tuple) else (data,)


class BoundSource:
    """Gives minibatches as dicts from inputs to data. Data in memory follows the order of the criterion's arguments."""

    def __init__(
        self, data: Any, streams: Mapping[Any, Any] | None, criterion: Function | None, at: Location | None = None
    ) -> None:
        """`at` is where the map was given, if not in the present call."""
        from plait._src.data.user_sources import MinibatchSourceFromData, UserMinibatchSource

        self.is_in_memory = not is_source(data)
        if self.is_in_memory:
            data, streams = _source_in_memory(data, streams, criterion)
        if not streams:
            raise ArgumentError(
                "a minibatch source needs model_inputs_to_streams", hint="Pass {x: source.streams.features, ...}."
            )
        self.source, self.streams = data, streams
        self.at = None if self.is_in_memory else at or user_location()
        self._is_users = isinstance(data, UserMinibatchSource)
        self.is_plaits = not self._is_users or isinstance(data, MinibatchSourceFromData)
        """Whether its position is known to be cheap to take, and safe to restore."""
        self.has_position = type(data).get_checkpoint_state is not UserMinibatchSource.get_checkpoint_state
        """Whether its state says how far it has got. A user's source that keeps the base class's does not."""
        available = {stream.m_name: stream for stream in data.stream_infos()}
        if strangers := [x for x in streams.values() if getattr(x, "m_name", None) not in available]:
            name = getattr(strangers[0], "m_name", strangers[0])
            raise DataError(f"{name!r} is not one of the source's streams, which are {', '.join(available)}")
        # By name, so that a map made for the training source also serves the test source.
        self._names = {key if isinstance(key, str) else as_variable(key): x.m_name for key, x in streams.items()}

    def next_minibatch(self, size: int, partitions: int = 1, partition: int = 0) -> dict[Any, Any]:
        request = (partitions, partition, None) if self._is_users else (None, None, partitions, partition)
        data = {stream.m_name: x for stream, x in (self.source.next_minibatch(size, *request) or {}).items()}
        return join_streams(data, self._names, self.at) if data else {}

    def require_end(self, purpose: str, remedy: str = "") -> None:
        if not self.is_in_memory and self.source.is_infinite():
            raise ArgumentError(
                f"the source for {purpose} repeats for ever, so {purpose} would never end",
                hint=f"Make the source with max_sweeps or max_samples{remedy}.",
            )

    def measure(
        self, evaluator: Evaluator, sizes: Schedule, max_samples: int = NO_LIMIT, workers: Workers | None = None
    ) -> tuple[float, int, int]:
        """Test on what is left of the source, or on one sweep of data in memory. Any `workers` share the work.

        Returns the metric's sum, the samples and the minibatches.
        """
        total, samples, minibatches, workers = 0.0, 0, 0, workers or Workers()
        while samples < max_samples:
            data = self.next_minibatch(min(int(sizes[samples]), max_samples - samples), workers.size, workers.rank)
            if not workers.meet("testing", bool(data)).any():
                break
            metric, count = evaluator._measure(data, workers.size > 1)
            total, samples, minibatches = total + metric, samples + count, minibatches + 1
            if self.is_in_memory and any(x.end_of_sweep for x in data.values()):
                break
        if max_samples and not minibatches:
            raise DataError(
                "there is no data to measure the metric on: the source is empty, or has been read to its end",
                hint="Make a new source. One of your own is rewound through its get_checkpoint_state.",
            )
        evaluator.summarize_test_progress()
        return total, samples, minibatches


def _source_in_memory(
    data: Any, streams: Mapping[Any, Any] | None, criterion: Function | None
) -> tuple[Any, dict[Any, Any]]:
    from plait._src.data.user_sources import MinibatchSourceFromData

    if streams is not None:
        raise ArgumentError("data in memory has no streams to map: it follows the order of the criterion's arguments")
    if criterion is None:
        raise ArgumentError("data in memory needs `criterion`, whose arguments give its order and types")
    data = as_streams(data, criterion)
    if len(arguments := criterion.arguments) != len(data):
        names = ", ".join(x.name or x.uid for x in arguments)
        raise ArgumentError(
            f"the criterion has {len(arguments)} arguments ({names}), and data was given for {len(data)}",
            hint="Pass a tuple with an array, or a list of sequences, for each.",
        )
    check_positions(criterion, dict(zip(arguments, data, strict=True)), check_fit_of_data_set)
    are_named = len({x.name for x in arguments} - {""}) == len(arguments)
    inputs = {x.name if are_named else f"stream_{n}": x for n, x in enumerate(arguments)}
    source = MinibatchSourceFromData({name: (each, x) for (name, x), each in zip(inputs.items(), data, strict=True)})
    return source, {x: source.streams[name] for name, x in inputs.items()}
