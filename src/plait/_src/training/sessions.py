"""`TrainingSession`: the usual training loop, with summaries, checkpoints, cross-validation and a final test."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import reading
from plait._src.base.trace_levels import TraceLevel, get_trace_level
from plait._src.engine.runtime.devices import DeviceDescriptor, running_on
from plait._src.training.configs import (
    CheckpointConfig,
    CrossValidationConfig,
    DataUnit,
    Frequency,
    Period,
    TestConfig,
    as_limit,
)
from plait._src.training.learner import well_formed
from plait._src.training.progress.writer import average, restore_progress
from plait._src.training.schedules import Schedule, Setting, minibatch_size_schedule
from plait._src.training.session_files import LABEL_KEY, SessionFiles
from plait._src.training.sources import NO_LIMIT, BoundSource, SourceLike, StreamMap
from plait._src.training.trainer import Trainer

_SEARCH = "the search for a checkpoint"
_SOURCE_KEY = "TrainingMinibatchSource"
_DUE_KEY = "plait_cross_validation_due"
"""The number of a cross-validation that falls with the checkpoint, and has yet to run."""
_PROGRESS_KEY = "plait_session_progress"


@dataclass
class _Chore:
    """It falls due when the period of number `index` ends."""

    period: Period
    index: int
    samples_when_done: int


class TrainingSession:
    """A training loop with summaries, checkpoints, cross-validation and a final test.

    `training_session` makes one, and has defaults for the arguments. Subclass this to override
    `on_cross_validation_end`.

    Args:
        trainer: What to train.
        mb_source: A minibatch source, or data in memory: a tuple with an array or a list of sequences for each
            argument of the loss, in their order.
        mb_size: The samples in a minibatch: a number or a `minibatch_size_schedule`. Distributed workers share each
            minibatch, except with block momentum or model averaging, where each gets this many.
        model_inputs_to_streams: The source's stream for each input, as in `{x: source.streams.features}`. It is None
            for data in memory.
        progress_frequency: How often the progress writers summarize: a number of samples, or a pair such as
            `(1, DataUnit.sweep)`. They also do at the end, unless it is 0.
        max_samples: Stop when the trainer has seen this many, counting those before the session. Data in memory and
            endless sources need it.
        checkpoint_config: Where and how often to save, and whether to resume.
        cv_config: How to measure the metric during training.
        test_config: How to measure it at the end.
    """

    @entry_point
    def __init__(
        self,
        trainer: Trainer,
        mb_source: SourceLike,
        mb_size: Setting,
        model_inputs_to_streams: StreamMap | None,
        max_samples: int | None,
        progress_frequency: Frequency,
        checkpoint_config: CheckpointConfig | None,
        cv_config: CrossValidationConfig | None,
        test_config: TestConfig | None,
    ) -> None:
        if not isinstance(trainer, Trainer):
            raise ArgumentError(f"a training session needs a Trainer, not {trainer!r}")
        if mb_source is None:
            raise ArgumentError("a training session needs a minibatch source or data, and got None")
        _check_config(checkpoint_config, "checkpoint_config", CheckpointConfig)
        _check_config(cv_config, "cv_config", CrossValidationConfig)
        _check_config(test_config, "test_config", TestConfig)
        self._trainer, self._sizes, self._max_samples = trainer, minibatch_size_schedule(mb_size), as_limit(max_samples)
        self._progress, self._checkpoints = Period.of(progress_frequency), checkpoint_config or CheckpointConfig(None)
        self._validation, self._test = cv_config or CrossValidationConfig(), test_config or TestConfig()
        saving = self._checkpoints
        self._files = SessionFiles(saving._filename, saving._period, saving._preserves_all)
        criterion, self._workers = trainer._criterion, trainer._workers
        self._source = BoundSource(mb_source, model_inputs_to_streams, criterion)
        self._validation_source = self._validation._bind(self._source, criterion)
        self._test_source = self._test._bind(self._source, criterion)
        if self._max_samples == NO_LIMIT:
            if self._source.is_in_memory:
                raise ArgumentError("data in memory repeats for ever, so training on it needs max_samples")
            self._source.require_end("training", ", or give the session max_samples")
        if self._validation_source and self._validation._max_samples == NO_LIMIT:
            self._validation_source.require_end("cross-validation", ", or give its config max_samples")
        if self._test_source:
            self._test_source.require_end("testing")
        if self._validation_source or self._test_source:
            trainer._require_metric()

    @entry_point
    def train(self, device: DeviceDescriptor | None = None) -> None:
        """Train until the data or `max_samples` runs out, all rates stay 0, or cross-validation says to stop.

        It first resumes from a checkpoint, if the session has one. It computes on `device`, or on the default one.
        """
        with running_on(device):
            self._train()

    def _train(self) -> None:
        self._start_chores()
        self._serial = 0
        self._last_saved: str | None = None
        """The digits after the name of the checkpoint that was last saved or restored."""
        self._stopped_under: int | None = None
        """The `max_samples` of a run that cross-validation has stopped."""
        if self._checkpoints._filename:
            self._find_checkpoint()
        goes_on = self._stopped_under is None and self._do_chores(self._is_due)
        while goes_on and self._seen(DataUnit.sample) < self._max_samples:
            goes_on = self._train_minibatch()
            goes_on &= self._do_chores(self._is_due)
        self._trainer._synchronize()
        self._do_chores(self._is_left_undone, is_end=True)
        if self._saving.period.length and self._checkpoints._preserves_all and self._last_saved not in ("", None):
            self._save("")
        if self._test_source:
            self._measure(self._test_source, self._test._sizes, NO_LIMIT, rewinds=self._test_source.is_plaits)

    def _train_minibatch(self) -> bool:
        trainer, source = self._trainer, self._source
        samples = self._seen(DataUnit.sample)
        size = int(self._sizes._at(samples, self._seen(DataUnit.sweep)))
        size *= trainer._peers.size_factor if trainer._peers else 1
        position = source.source.get_checkpoint_state() if source.is_plaits else None
        try:
            data = source.next_minibatch(min(size, self._max_samples - samples), *trainer._partition)
            return trainer.train_minibatch(data)
        except BaseException:
            # Training that goes on in this process, as after Ctrl-C, must not skip the minibatch.
            if position is not None and self._seen(DataUnit.sample) == samples:
                source.source.restore_from_checkpoint(position)
            raise

    def on_cross_validation_end(
        self, index: int, average_error: float, num_samples: int, num_minibatches: int
    ) -> bool | None:
        """Called after each cross-validation, to call the config's callback. Returning False stops training.

        Args:
            index: The number of the cross-validation, from 0.
            average_error: The metric's average for each sample.
            num_samples, num_minibatches: How much was measured.
        """
        callback = self._validation.callback
        return True if callback is None else callback(index, average_error, num_samples, num_minibatches)

    def _seen(self, unit: DataUnit) -> int:
        learner = self._trainer._leading_learner()
        return (learner._sweeps_seen, learner._samples_seen, learner._minibatches_seen)[unit]

    def _index(self, period: Period) -> int:
        return self._seen(period.unit) // period.length if period.length else 0

    # Chores

    def _start_chores(self) -> None:
        periods = self._progress, self._checkpoints._period, self._validation._period
        self._summarizing, self._saving, self._validating = (
            _Chore(period, self._index(period), self._seen(DataUnit.sample)) for period in periods
        )

    def _is_due(self, chore: _Chore) -> bool:
        return self._index(chore.period) != chore.index

    def _is_left_undone(self, chore: _Chore) -> bool:
        return bool(chore.period.length) and chore.samples_when_done != self._seen(DataUnit.sample)

    def _mark_done(self, chore: _Chore) -> None:
        chore.index, chore.samples_when_done = self._index(chore.period), self._seen(DataUnit.sample)

    def _do_chores(self, is_wanted: Callable[[_Chore], bool], is_end: bool = False) -> bool:
        """Returns False to stop training.

        A checkpoint comes before the cross-validation that falls with it, which may take long. It is then written
        again, so that a resume neither repeats the cross-validation nor loses what its callback has changed.
        """
        goes_on, is_outdated = True, False
        if is_wanted(self._summarizing):
            self._trainer.summarize_training_progress()
            self._mark_done(self._summarizing)
            is_outdated = True
        if is_wanted(self._saving):
            self._save(self._digits_for(self._saving.index))
            is_outdated = False
        is_saved = not self._is_left_undone(self._saving)
        if is_wanted(self._validating):
            goes_on = self._cross_validate(self._validating.index)
            self._mark_done(self._validating)
            is_outdated = True
            if not goes_on and not is_end:
                self._stopped_under = self._max_samples
        if is_saved and is_outdated and self._saving.period.length and self._last_saved is not None:
            self._save(self._last_saved)
        return goes_on

    def _cross_validate(self, index: int) -> bool:
        total, samples, minibatches, config = 0.0, 0, 0, self._validation
        self._trainer._synchronize()
        if self._validation_source:
            total, samples, minibatches = self._measure(self._validation_source, config._sizes, config._max_samples)
        answer = self.on_cross_validation_end(index, average(total, samples), samples, minibatches)
        return bool(self._workers.meet("the end of cross-validation", answer is None or bool(answer)).all())

    def _measure(self, bound: BoundSource, sizes: Schedule, limit: int, rewinds: bool = True) -> tuple[float, int, int]:
        with ExitStack() as afterwards:
            if rewinds:
                afterwards.callback(bound.source.restore_from_checkpoint, bound.source.get_checkpoint_state())
            return bound.measure(self._trainer._evaluator, sizes, limit, self._workers)

    # Checkpoints

    def _digits_for(self, number: int) -> str:
        if not self._checkpoints._preserves_all:
            return ""
        return self._workers.on_main(_SEARCH, lambda: self._files.digits_for(number), is_brief=True)

    def _save(self, digits: str) -> None:
        self._serial += 1
        state = {
            _SOURCE_KEY: self._source.source.get_checkpoint_state(),
            LABEL_KEY: {"digits": digits, "serial": self._serial},
            _PROGRESS_KEY: {
                "summarized_at": self._summarizing.samples_when_done,
                "validated_at": self._validating.samples_when_done,
                "stopped_under": self._stopped_under,
                "writers": [writer._saved_progress() for writer in self._trainer._writers],
            },
        }
        if self._is_due(self._validating):
            state[_DUE_KEY] = self._validating.index
        self._trainer.save_checkpoint(name := self._checkpoints._filename + digits, state)
        self._last_saved = digits
        self._mark_done(self._saving)
        _inform(f"Saved the checkpoint {name}")

    def _find_checkpoint(self) -> None:
        restores = self._checkpoints._restores
        found, self._serial = self._workers.on_main(_SEARCH, lambda: self._files.newest(restores), is_brief=True)
        if found and restores:
            self._resume(found.path)
            self._last_saved = found.path.name.removeprefix(Path(self._checkpoints._filename).name)
            if found.was_renamed and self._saving.period.length:
                self._save("")

    def _resume(self, path: Path) -> None:
        state = self._trainer.restore_from_checkpoint(path)
        if _SOURCE_KEY not in state:
            raise DataError(
                f"cannot resume from {str(path)!r}: no session saved it, so it has no position in the data",
                hint="Call the trainer's restore_from_checkpoint yourself, and pass restore=False.",
            )
        self._source.source.restore_from_checkpoint(state[_SOURCE_KEY])
        self._start_chores()
        with reading(f"{path}.ckp", "resume from"), well_formed("it"):
            if _DUE_KEY in state and self._validating.period.length:
                self._validating.index = int(state[_DUE_KEY])
            if _PROGRESS_KEY in state:
                self._restore_progress(state[_PROGRESS_KEY])
        _inform(f"Restored the checkpoint {path}")
        if self._stopped_under is not None:
            _inform(
                f"Cross-validation has stopped the run in {path}. To go on, change max_samples.", TraceLevel.Warning
            )
        elif not self._source.has_position and self._seen(DataUnit.sample) < self._max_samples:
            raise DataError(
                f"cannot resume from {str(path)!r}: {type(self._source.source).__name__} saves no position in its data",
                hint="Define get_checkpoint_state and restore_from_checkpoint. If no position matters, return {}.",
            )

    def _restore_progress(self, saved: Mapping[str, Any]) -> None:
        self._summarizing.samples_when_done = int(saved["summarized_at"])
        self._validating.samples_when_done = int(saved["validated_at"])
        restore_progress(self._trainer._writers, saved["writers"])
        if self._validating.period.length and saved["stopped_under"] == self._max_samples:
            self._stopped_under = self._max_samples


def _check_config(config: object, name: str, kind: type) -> None:
    if config is not None and not isinstance(config, kind):
        raise ArgumentError(f"{name} must be a {kind.__name__}, not {type(config).__name__}")


def _inform(message: str, level: TraceLevel = TraceLevel.Info) -> None:
    if get_trace_level() >= level:
        print(message, file=sys.stderr)


@entry_point
def training_session(
    trainer: Trainer,
    mb_source: SourceLike,
    mb_size: Setting,
    model_inputs_to_streams: StreamMap | None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """A training loop with summaries, checkpoints, cross-validation and a final test. Call its `train`.

    Each task also runs once at the end. Those that fall together run in this order: the summary, the checkpoint, the
    cross-validation. Data in memory is not shuffled; `fit` does that.

    Args:
        trainer: What to train.
        mb_source: A minibatch source, or data in memory: a tuple with an array or a list of sequences for each
            argument of the loss, in their order.
        mb_size: The samples in a minibatch: a number or a `minibatch_size_schedule`. Distributed workers share each
            minibatch, except with block momentum or model averaging, where each gets this many.
        model_inputs_to_streams: The source's stream for each input, as in `{x: source.streams.features}`. It is None
            for data in memory.
        progress_frequency: How often the progress writers summarize: a number of samples, or a pair such as
            `(1, DataUnit.sweep)`. They also do at the end, unless it is 0.
        max_samples: Stop when the trainer has seen this many, counting those before the session. Data in memory and
            endless sources need it.
        checkpoint_config: Where and how often to save, and whether to resume.
        cv_config: How to measure the metric during training.
        test_config: How to measure it at the end.

    Example:
        >>> x, y = P.input_variable(1), P.input_variable(1)
        >>> model = P.layers.Dense(1)(x)
        >>> trainer = P.Trainer(model, P.squared_error(model, y), P.sgd(model.parameters, 0.25))
        >>> inputs = np.array([[-1.0], [1.0]])
        >>> P.training_session(trainer, (inputs, 3 * inputs), 2, None, max_samples=60).train()
        >>> trainer.total_number_of_samples_seen, round(model.W.value.item(), 3)
        (60, 3.0)
    """
    configs = checkpoint_config, cv_config, test_config
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )
