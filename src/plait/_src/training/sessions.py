"""`TrainingSession`: the usual training loop, with summaries, checkpoints, cross-validation and a final test."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait._src.base.errors import ArgumentError, DataError, entry_point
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
from plait._src.training.progress.writer import average
from plait._src.training.schedules import Setting, minibatch_size_schedule
from plait._src.training.sources import NO_LIMIT, BoundSource
from plait._src.training.trainer import Trainer

_SEARCH = "the search for a checkpoint"
_SOURCE_KEY = "TrainingMinibatchSource"
_DUE_KEY = "plait_cross_validation_due"
"""A checkpoint comes before the cross-validation that falls with it, whose callback may change the rates, or stop."""


@dataclass
class _Chore:
    """`run` gets the number of the period that has ended, and returns False to stop training."""

    period: Period
    run: Callable[[int], bool | None]
    index: int
    samples_when_run: int


class TrainingSession:
    """A training loop. See `training_session`, which takes the same arguments."""

    @entry_point
    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: Setting,
        model_inputs_to_streams: Mapping[Any, Any] | None,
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
        self._trainer, self._sizes, self._max_samples = trainer, minibatch_size_schedule(mb_size), as_limit(max_samples)
        self._progress, self._checkpoints = Period.of(progress_frequency), checkpoint_config or CheckpointConfig(None)
        self._validation, self._test = cv_config or CrossValidationConfig(), test_config or TestConfig()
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
        """Train until the data or `max_samples` runs out, every rate is 0, or cross-validation says to stop."""
        with running_on(device):
            self._train()

    def _train(self) -> None:
        trainer, due = self._trainer, self._resume()
        first = self._seen(DataUnit.sample)

        def chore_for(period: Period, run: Callable[[int], bool | None]) -> _Chore:
            return _Chore(period, run, self._index(period), first)

        validating = chore_for(self._validation._period, self._cross_validate)
        saving = chore_for(self._checkpoints._period, lambda index: self._save(index, validating))
        chores = saving, chore_for(self._progress, lambda _: trainer.summarize_training_progress()), validating
        goes_on = True
        if due is not None and validating.period.length and first < self._max_samples:
            validating.index = due
            goes_on = self._do(validating)
        while goes_on and (samples := self._seen(DataUnit.sample)) < self._max_samples:
            size = int(self._sizes._at(samples, self._seen(DataUnit.sweep)))
            size *= trainer._team.size_factor if trainer._team else 1
            data = self._source.next_minibatch(min(size, self._max_samples - samples), *trainer._partition)
            goes_on = trainer.train_minibatch(data)
            for chore in chores:
                if self._is_due(chore):
                    goes_on &= self._do(chore)
        trainer._synchronize()
        for chore in chores:
            if chore.period.length and chore.samples_when_run != self._seen(DataUnit.sample):
                self._do(chore)
        if saving.period.length and self._checkpoints._preserves_all:
            exists = self._workers.on_main(_SEARCH, Path(self._checkpoints._filename).exists, is_brief=True)
            if self._seen(DataUnit.sample) != first or not exists:
                self._save(None, validating)
        if self._test_source:
            self._test_source.measure(trainer._evaluator, self._test._sizes, workers=self._workers)

    def on_cross_validation_end(
        self, index: int, average_error: float, num_samples: int, num_minibatches: int
    ) -> bool | None:
        """Call the config's callback, if it has one. Returning False stops training."""
        callback = self._validation.callback
        return True if callback is None else callback(index, average_error, num_samples, num_minibatches)

    def _seen(self, unit: DataUnit) -> int:
        learner = self._trainer._leading_learner()
        return (learner._sweeps_seen, learner._samples_seen, learner._minibatches_seen)[unit]

    def _index(self, period: Period) -> int:
        return self._seen(period.unit) // period.length if period.length else 0

    def _is_due(self, chore: _Chore) -> bool:
        return self._index(chore.period) != chore.index

    def _do(self, chore: _Chore) -> bool:
        answer = chore.run(chore.index)
        chore.index, chore.samples_when_run = self._index(chore.period), self._seen(DataUnit.sample)
        return answer is None or bool(answer)

    def _cross_validate(self, index: int) -> bool | None:
        total, samples, minibatches, config = 0.0, 0, 0, self._validation
        self._trainer._synchronize()
        if bound := self._validation_source:
            start, evaluator = bound.source.get_checkpoint_state(), self._trainer._evaluator
            total, samples, minibatches = bound.measure(evaluator, config._sizes, config._max_samples, self._workers)
            bound.source.restore_from_checkpoint(start)
        answer = self.on_cross_validation_end(index, average(total, samples), samples, minibatches)
        return bool(self._workers.meet("the end of cross-validation", answer is None or bool(answer)).all())

    def _save(self, index: int | None, validating: _Chore) -> None:
        config = self._checkpoints
        name = config._filename + (str(index) if config._preserves_all and index is not None else "")
        state = {_SOURCE_KEY: self._source.source.get_checkpoint_state()}
        if self._is_due(validating):
            state[_DUE_KEY] = validating.index
        self._trainer.save_checkpoint(name, state)
        _inform(f"Saved the checkpoint {name}")

    def _resume(self) -> int | None:
        """Returns the number of the cross-validation that was about to run, if one was."""
        config = self._checkpoints
        if not (config._filename and config._restores):
            return None
        path = self._workers.on_main(_SEARCH, lambda: _latest_checkpoint(Path(config._filename)), is_brief=True)
        if path is None:
            return None
        state = self._trainer.restore_from_checkpoint(path)
        if _SOURCE_KEY not in state:
            raise DataError(
                f"cannot resume from {str(path)!r}: no session saved it, so it has no position in the data",
                hint="Call the trainer's restore_from_checkpoint yourself, and pass restore=False.",
            )
        self._source.source.restore_from_checkpoint(state[_SOURCE_KEY])
        _inform(f"Restored the checkpoint {path}")
        return due if isinstance(due := state.get(_DUE_KEY), int) else None


def _latest_checkpoint(path: Path) -> Path | None:
    """The checkpoint of that name, or else the one with the highest number after it."""
    from plait._src.training.checkpoints import has_checkpoint

    pattern, neighbours = re.compile(re.escape(path.name) + "([0-9]+)"), path.parent.glob("*")
    numbered = [(int(match[1]), file) for file in neighbours if (match := pattern.fullmatch(file.name))]
    return next(filter(has_checkpoint, [path, *(file for _, file in sorted(numbered, reverse=True))]), None)


def _inform(message: str) -> None:
    if get_trace_level() >= TraceLevel.Info:
        print(message, file=sys.stderr)


@entry_point
def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: Setting,
    model_inputs_to_streams: Mapping[Any, Any] | None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """A training loop over a minibatch source, or over a tuple of arrays for the loss's arguments. Call its `train`.

    `mb_size` is a number of samples or a `minibatch_size_schedule`. Progress is summarized at `progress_frequency`,
    which is a number of samples or a pair such as `(1, DataUnit.sweep)`, and at the end. Distributed workers share
    each minibatch, except with block momentum or model averaging, where each gets `mb_size` samples.
    """
    configs = checkpoint_config, cv_config, test_config
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )
