"""`Function.train` and `Function.test`: a trainer and a session, or an evaluator, in one call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.arguments import entry_count
from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.types import Array
from plait._src.model.graph.function import Function
from plait._src.model.graph.records import Record
from plait._src.training.configs import CheckpointConfig, CrossValidationConfig, Frequency, TestConfig
from plait._src.training.evaluation.criteria import counted_variable
from plait._src.training.evaluation.evaluator import Evaluator
from plait._src.training.progress.writer import Counts, ProgressWriter, Sums, as_writers, average, recent_average
from plait._src.training.schedules import Setting, minibatch_size_schedule
from plait._src.training.sessions import training_session
from plait._src.training.sources import BoundSource, as_streams, is_source
from plait._src.training.trainer import Trainer


class _History(ProgressWriter):
    def __init__(self, frequency: int | None) -> None:
        super().__init__(frequency)
        self.updates: list[Record] = []
        self.epochs: list[Record] = []
        self.tests: list[Record] = []

    def _saved_progress(self) -> dict[str, Any]:
        records = {"updates": self.updates, "epochs": self.epochs}
        tables = {name: np.array([[x.loss, x.metric, x.samples] for x in each]) for name, each in records.items()}
        return {**super()._saved_progress(), **tables}

    def _restore_progress(self, saved: Mapping[str, Any]) -> None:
        super()._restore_progress(saved)
        self.updates, self.epochs = _records(saved["updates"]), _records(saved["epochs"])

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        loss, metric = recent_average(aggregate_loss, samples), recent_average(aggregate_metric, samples)
        self.updates.append(Record(loss=loss, metric=metric, samples=samples[1] - samples[0]))

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        loss, metric = average(aggregate_loss, samples), average(aggregate_metric, samples)
        self.epochs.append(Record(loss=loss, metric=metric, samples=samples))

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        self.tests.append(Record(metric=average(aggregate_metric, samples), samples=samples))


def _records(table: Array) -> list[Record]:
    return [Record(loss=loss, metric=metric, samples=int(samples)) for loss, metric, samples in table.tolist()]


def train(
    function: Function,
    minibatch_source: Any,
    minibatch_size: Setting = 32,
    streams: Sequence[Any] | None = None,
    model_inputs_to_streams: Mapping[Any, Any] | None = None,
    parameter_learners: Any = (),
    callbacks: Iterable[Any] | None = (),
    progress_frequency: Frequency = None,
    max_epochs: float | None = None,
    epoch_size: int | None = None,
    max_samples: int | None = None,
) -> Record:
    sizes, listed = minibatch_size_schedule(minibatch_size), list(callbacks or ())
    if max_samples is not None and max_epochs is not None:
        raise ArgumentError("give max_epochs or max_samples, not both")
    if max_samples is None:
        epoch_size = epoch_size or _samples_in(function, minibatch_source)
        max_samples = int(epoch_size * (1 if max_epochs is None else max_epochs))
    frequency = epoch_size if progress_frequency is None else progress_frequency
    kinds = CheckpointConfig, CrossValidationConfig, TestConfig
    checkpoints, validation, final_test = (_only(kind, listed) for kind in kinds)
    writers = as_writers([x for x in listed if not isinstance(x, kinds)])
    if writers:
        history = _History(writers[0]._training_tally.frequency)
    else:
        history = _History(frequency // int(sizes[0]) if isinstance(frequency, int) else None)
    trainer = Trainer(None, function, parameter_learners, [*writers, history])
    mapping = _stream_map(function, streams, model_inputs_to_streams)
    training_session(
        trainer, minibatch_source, sizes, mapping, frequency, max_samples, checkpoints, validation, final_test
    ).train()
    # CNTK's final checkpoint has no history, and scripts that resume from one still read its last epoch.
    nothing = [] if history.epochs else [Record(loss=0, metric=0, samples=0)]
    tested = {"test_summary": history.tests[-1]} if final_test and history.tests else {}
    return Record(updates=history.updates + nothing, epoch_summaries=history.epochs + nothing, **tested)


def test(
    function: Function,
    minibatch_source: Any,
    minibatch_size: Setting = 32,
    streams: Sequence[Any] | None = None,
    model_inputs_to_streams: Mapping[Any, Any] | None = None,
    callbacks: Iterable[Any] | None = None,
) -> Record:
    source = BoundSource(minibatch_source, _stream_map(function, streams, model_inputs_to_streams), function)
    source.require_end("testing")
    evaluator = Evaluator(function.outputs[:2][-1], callbacks)
    evaluator._accept(function.arguments)
    total, samples, _ = source.measure(evaluator, minibatch_size_schedule(minibatch_size))
    return Record(metric=average(total, samples), samples=samples)


def _only(kind: type, callbacks: list[Any]) -> Any:
    found = [callback for callback in callbacks if isinstance(callback, kind)]
    if len(found) > 1:
        raise ArgumentError(f"callbacks may hold one {kind.__name__}, and hold {len(found)}")
    return found[0] if found else None


def _stream_map(
    function: Function, streams: Sequence[Any] | None, mapping: Mapping[Any, Any] | None
) -> Mapping[Any, Any] | None:
    if streams and mapping:
        raise ArgumentError("give streams or model_inputs_to_streams, not both")
    return function.argument_map(*streams) if streams else mapping


def _samples_in(function: Function, data: Any) -> int:
    """The size of data in memory as the trainer counts it: in frames if the loss has a sequence axis."""
    if is_source(data):
        raise ArgumentError("training from a minibatch source needs epoch_size or max_samples")
    axes, streams = counted_variable(function.outputs[0]).dynamic_axes, as_streams(data, function)
    for argument, stream in zip(function.arguments, streams, strict=False):
        if len(axes) > 1 and argument.dynamic_axes == axes:
            return sum(map(entry_count, stream))
    return entry_count(streams[0])
