"""What a training session does besides training, and how often."""

from __future__ import annotations

import enum
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from plait._src.base.arguments import check_callback
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.files import path_text
from plait._src.base.location import user_location, warn_at_user_line
from plait._src.model.graph.function import Function
from plait._src.training.schedules import Setting, as_count, minibatch_size_schedule
from plait._src.training.sources import NO_LIMIT, BoundSource, is_source


class DataUnit(enum.IntEnum):
    """What a frequency counts, as in `(2, DataUnit.sweep)`. A bare number counts samples."""

    sweep = 0
    sample = 1
    minibatch = 2


Frequency: TypeAlias = "int | tuple[int, DataUnit] | None"


@dataclass(frozen=True)
class Period:
    """A `length` of 0 means never, and one of `NO_LIMIT` only at the end."""

    length: int
    unit: DataUnit

    @staticmethod
    def of(frequency: Frequency) -> Period:
        match frequency:
            case None:
                return Period(NO_LIMIT, DataUnit.sample)
            case numbers.Real():
                return Period(as_count(frequency, "a frequency"), DataUnit.sample)
            case (length, DataUnit() as unit):
                return Period(as_count(length, "a frequency"), unit)
        raise ArgumentError(f"a frequency is a number of samples, or a number and a DataUnit, not {frequency!r}")


def as_limit(max_samples: int | None) -> int:
    return NO_LIMIT if max_samples is None else min(as_count(max_samples, "max_samples"), NO_LIMIT)


class CheckpointConfig:
    """Save a checkpoint to `filename` at this `frequency` and at the end. With `restore`, resume from it if it exists.

    With `preserve_all`, each checkpoint has a number after its name, and only the final one has none.
    """

    @entry_point
    def __init__(
        self,
        filename: str | os.PathLike[str] | None,
        frequency: Frequency = None,
        restore: bool = True,
        preserve_all: bool = False,
    ) -> None:
        self._filename = path_text(filename) if filename else ""
        self._restores, self._preserves_all = restore, preserve_all
        self._period = Period.of(frequency if filename else 0)
        if not filename and frequency is not None and Period.of(frequency).length:
            raise ArgumentError("checkpoints have a frequency, but no filename")


class _Measuring:
    """The data that cross-validation or the final test measures on."""

    def __init__(
        self,
        data: Any,
        size: Setting,
        streams: Mapping[Any, Any] | None,
        criterion: Function | None,
        old: tuple[Any, Any],
    ) -> None:
        for value, name, successor in zip(
            old, ("source", "mb_size"), ("minibatch_source", "minibatch_size"), strict=True
        ):
            if value is not None:
                warn_at_user_line(f"{name} is an older name for {successor}", DeprecationWarning)
        self._data = data if old[0] is None else old[0]
        self._sizes = minibatch_size_schedule(size if old[1] is None else old[1])
        self._streams, self._criterion = streams, criterion
        self._made_at = user_location()

    def _bind(self, training: BoundSource, criterion: Function) -> BoundSource | None:
        """Whatever was not given is as for training."""
        if self._data is None:
            return None
        streams = self._streams or (training.streams if is_source(self._data) else None)
        at = self._made_at if self._streams else training.at
        return BoundSource(self._data, streams, criterion if self._criterion is None else self._criterion, at)


class CrossValidationConfig(_Measuring):
    """Measure the metric on held-out data, at most `max_samples` of it, at this `frequency` and at the end.

    Then call `callback(index, average_metric, samples, minibatches)`, which returns False to stop training.
    Data in memory follows the order of `criterion`'s arguments. `source` and `mb_size` are older names.
    """

    @entry_point
    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: Setting | None = 32,
        callback: Callable[[int, float, int, int], bool | None] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: Setting | None = None,
    ) -> None:
        if callback is not None:
            check_callback(callback, "callback")
        size = 1 if minibatch_size is None else minibatch_size
        super().__init__(minibatch_source, size, model_inputs_to_streams, criterion, (source, mb_size))
        self.callback, self._max_samples = callback, as_limit(max_samples)
        has_work = self._data is not None or callback is not None
        self._period = Period.of(frequency if has_work else 0)
        if not has_work and frequency is not None and Period.of(frequency).length:
            raise ArgumentError("cross-validation has a frequency, but neither a minibatch_source nor a callback")


class TestConfig(_Measuring):
    """Measure the metric on test data once training has ended. The arguments are as for `CrossValidationConfig`."""

    __test__ = False  # The name would have pytest collect it, wherever it is imported.

    @entry_point
    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: Setting = 32,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: Setting | None = None,
    ) -> None:
        super().__init__(minibatch_source, minibatch_size, model_inputs_to_streams, criterion, (source, mb_size))
