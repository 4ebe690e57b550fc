"""What a training session does besides training, and how often."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from plait._src.base.arguments import check_callback
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.files import FilePath, path_text
from plait._src.base.location import user_location, warn_at_user_line
from plait._src.model.graph.function import Function
from plait._src.training.schedules import Setting, as_count, minibatch_size_schedule
from plait._src.training.sources import NO_LIMIT, BoundSource, SourceLike, StreamMap, is_source


class DataUnit(enum.IntEnum):
    """What a frequency counts, as in `(2, DataUnit.sweep)`. A bare number counts samples.

    Attributes:
        sweep: Passes over the data.
        sample: Frames if the loss has a sequence axis, and otherwise samples or sequences.
        minibatch: Calls of `train_minibatch`.
    """

    sweep = 0
    sample = 1
    minibatch = 2


Frequency: TypeAlias = int | tuple[int, DataUnit] | None
"""A number of samples, or a number and its unit. 0 is never, and None only at the end."""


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
    """Has a training session save checkpoints, and resume from the newest as the unbroken run would go on.

    Args:
        filename: The model's file. The rest goes to this name with ".ckp" added. None saves nothing.
        frequency: A number of samples, or a pair such as `(1, DataUnit.sweep)`. It is also done at the end. None is
            only at the end, and 0 is never.
        restore: Whether to resume from a checkpoint if there is one.
        preserve_all: Whether to keep every checkpoint. Each then has a number after its name, and only the final one
            has none. To go back to one, copy its two files to the plain name.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> loss = P.squared_error(w, x)
        >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
        >>> saving = P.CheckpointConfig("run", (1, P.DataUnit.sweep), preserve_all=True)
        >>> P.training_session(trainer, np.ones((4, 1)), 2, None, max_samples=8, checkpoint_config=saving).train()
        >>> import glob
        >>> sorted(glob.glob("*.ckp"))
        ['run.ckp', 'run0.ckp', 'run1.ckp']
    """

    @entry_point
    def __init__(
        self,
        filename: FilePath | None,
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
        streams: StreamMap | None,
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
    """Has a training session measure the trainer's metric on held-out data, from time to time.

    Args:
        minibatch_source: A minibatch source, which is rewound after each measurement, or data in memory: a tuple with
            an array or a list of sequences for each argument. With None, only `callback` runs.
        frequency: A number of samples, or a pair such as `(1, DataUnit.sweep)`. It is also done at the end. None is
            only at the end, and 0 is never.
        minibatch_size: The samples to measure at a time: a number or a schedule. None is 1.
        callback: Called afterwards as `callback(index, average_metric, samples, minibatches)`, with an index that
            counts from 0. It may change the learning rate, and returns False to stop training.
        max_samples: The most samples to measure each time. None is all, so an endless source needs it.
        model_inputs_to_streams: The source's stream for each input. None takes the streams of the same names as in
            training.
        criterion: A function whose arguments give the order of data in memory. None is the trainer's criterion.
        source, mb_size: Older names for `minibatch_source` and `minibatch_size`, which give a warning.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> loss = P.squared_error(w, x)
        >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
        >>> watching = P.CrossValidationConfig(np.full((3, 1), 4.0), 2, callback=print)
        >>> P.training_session(trainer, np.full((2, 1), 4.0), 2, None, max_samples=4, cv_config=watching).train()
        0 4.0 3 1
        1 1.0 3 1
    """

    @entry_point
    def __init__(
        self,
        minibatch_source: SourceLike | None = None,
        frequency: Frequency = None,
        minibatch_size: Setting | None = 32,
        callback: Callable[[int, float, int, int], bool | None] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: StreamMap | None = None,
        criterion: Function | None = None,
        source: SourceLike | None = None,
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
    """Has a training session measure the trainer's metric once training has ended, and tell the progress writers.

    Args:
        minibatch_source: A minibatch source that ends, or data in memory: a tuple with an array or a list of
            sequences for each argument. None tests nothing.
        minibatch_size: The samples to measure at a time: a number or a schedule.
        model_inputs_to_streams: The source's stream for each input. None takes the streams of the same names as in
            training.
        criterion: A function whose arguments give the order of data in memory. None is the trainer's criterion.
        source, mb_size: Older names for `minibatch_source` and `minibatch_size`, which give a warning.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> loss, data = P.squared_error(w, x), np.full((2, 1), 4.0)
        >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25), P.logging.ProgressPrinter(metric_is_pct=False))
        >>> P.training_session(trainer, data, 2, None, 0, max_samples=2, test_config=P.TestConfig(data)).train()
        Learning rate per minibatch: 0.25
        Finished Evaluation [1]: Minibatch[1-1]: metric = 4.000000 * 2;
    """

    __test__ = False  # The name would have pytest collect it, wherever it is imported.

    @entry_point
    def __init__(
        self,
        minibatch_source: SourceLike | None = None,
        minibatch_size: Setting = 32,
        model_inputs_to_streams: StreamMap | None = None,
        criterion: Function | None = None,
        source: SourceLike | None = None,
        mb_size: Setting | None = None,
    ) -> None:
        super().__init__(minibatch_source, minibatch_size, model_inputs_to_streams, criterion, (source, mb_size))
