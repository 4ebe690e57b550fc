"""`fit`."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait._src.base.arguments import check_callback, whole_number
from plait._src.base.errors import ArgumentError, NumericError, UnsupportedError, entry_point
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.facts import number_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable
from plait._src.training.evaluation.criteria import counted_variable
from plait._src.training.fitting.history import SERIES, History
from plait._src.training.fitting.recipes import Conditioning, make_criterion, make_learner, make_target
from plait._src.training.fitting.samples import Samples, applied, as_column, input_columns
from plait._src.training.fitting.transcripts import transcript_target
from plait._src.training.trainer import Trainer

Batches = Iterable[dict[Variable, Any]]


@entry_point
def fit(
    model: Function,
    x: Any,
    y: Any,
    *,
    loss: Any = "squared_error",
    metric: Any = None,
    learner: Any = "adam",
    learning_rate: Any = None,
    epochs: int = 10,
    batch_size: int | None = 32,
    shuffle: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    validation: tuple[Any, Any] | float | None = None,
    patience: int | None = None,
    keep_best: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[History], object] | None = None,
    seed: int = 0,
) -> History:
    """Train a model in place to map `x` to `y`, which are arrays or lists of sequences, and return the history.

    `batch_size=None` trains on the full batch. `validation` is a pair (x, y), or a fraction of the data to hold out.
    Training ends early after `patience` epochs without a better loss, or when `callback(history)` returns true.
    The manual's page on `fit` describes every option.
    """
    if not isinstance(model, Function):
        hint = "Make one with Sequential(layers) or Function(f)."
        raise ArgumentError(f"fit needs a model, and got a {type(model).__name__}", hint=hint)
    for name, count in (("epochs", epochs), ("batch_size", batch_size), ("patience", patience)):
        if not (isinstance(count, numbers.Integral) and count > 0) and (count is not None or name == "epochs"):
            raise ArgumentError(f"{name} must be a whole number of at least 1, not {count!r}")
    if resume and checkpoint is None:
        raise ArgumentError("resume needs a checkpoint")
    if callback is not None:
        check_callback(callback, "callback")
    seed = whole_number(seed, "seed", least=0)
    inputs, targets = input_columns(x, model), as_column(y, "y")
    network = applied(model, inputs)
    tokens = transcript_target(network.output, targets, loss)
    variable, target = make_target(network.output, targets) if tokens is None else (tokens, tokens)
    variables = [*network.arguments, variable]
    training, held_out = Samples.of(dict(zip(variables, [*inputs, targets], strict=True)), "data"), None
    if isinstance(validation, numbers.Real):
        training, held_out = training.split(float(validation), np.random.default_rng(seed))
    elif isinstance(validation, tuple | list) and len(validation) == 2:
        columns = [*input_columns(validation[0], model), as_column(validation[1], "y")]
        held_out = Samples.of(dict(zip(variables, columns, strict=True)), "validation data")
    elif validation is not None:
        raise ArgumentError("validation must be a pair (x, y), or a fraction of the data")

    named = {"loss": loss} if metric is None else {"loss": loss, "metric": metric}
    criteria = [make_criterion(criterion, what, network.output, target) for what, criterion in named.items()]
    trainer = Trainer(network, criteria, make_learner(learner, learning_rate, criteria[0].parameters))
    if trainer._workers.size > 1:
        raise UnsupportedError("fit does not share its data among distributed workers", hint="Use training_session.")
    trainer._condition = Conditioning(l1, l2, clip_norm, clip_value)
    run = _Run(network, trainer, criteria)
    if checkpoint is not None and resume and os.path.exists(checkpoint):
        run.restore(checkpoint, held_out is not None, keep_best)
    history = run.history
    while (epoch := len(history.loss)) < epochs and not (
        patience and epoch and epoch - 1 - history.best_epoch >= patience
    ):
        # Each epoch has a generator of its own, so that a resumed run shuffles as the unbroken one would.
        batches = training.batches(batch_size, np.random.default_rng([seed, epoch]) if shuffle else None)
        run.train(batches, training.batch_count(batch_size), f"epoch {epoch + 1}/{epochs}" if progress else None)
        if held_out:
            run.validate(held_out.batches(batch_size and max(batch_size, 256)))
        if history.best_epoch == epoch:
            run.note_best_epoch(keep_best)
        if checkpoint is not None:
            run.save(checkpoint)
        if progress:
            figures = (
                f"{name.replace('_', ' ')} {values[-1]:.4g}" for name in SERIES if (values := getattr(history, name))
            )
            print(f"epoch {epoch + 1}/{epochs}: {', '.join(figures)}", file=sys.stderr)
        if callback and callback(history):
            break
    if keep_best:
        run.return_to_best()
    return history


def _one_for_each_sample(criterion: Function) -> Function:
    """A criterion that is one number for the minibatch has the samples of what it is computed from."""
    return ops.ones_like(ops.reduce_sum(counted_variable(criterion.output)))


class _Run:
    def __init__(self, network: Function, trainer: Trainer, criteria: list[Function]) -> None:
        self.history, self._trainer, self._series = History(network), trainer, SERIES[: len(criteria)]
        counted = [*criteria, *(_one_for_each_sample(x) for x in criteria)]
        self._totals = ops.combine([ops.reduce_sum(x, Axis.all_axes()) for x in counted])
        # Running statistics are constants, and belong to an epoch as much as the parameters do.
        self._state = [*criteria[0].parameters, *(x for x in criteria[0].constants if number_of(x) is None)]
        self._best: list[Any] = []

    def train(self, batches: Batches, count: int, label: str | None) -> None:
        from tqdm.auto import tqdm

        sums, samples = np.zeros(len(self._series)), 0
        with tqdm(batches, label, count, leave=False, disable=None if label else True) as bar:
            for number, batch in enumerate(bar, 1):
                self._trainer.train_minibatch(batch, is_sweep_end=number == count)
                sums, samples = sums + self._trainer._sums, samples + self._trainer.previous_minibatch_sample_count
                if not math.isfinite(sums[0]):
                    raise NumericError(
                        f"the loss became {sums[0]} in minibatch {number} of epoch {len(self.history.loss) + 1}",
                        hint="Check the data for NaN, lower learning_rate or set clip_norm."
                        " debugging.set_nan_check(True) finds the line.",
                    )
                bar.set_postfix_str(f"loss {sums[0] / max(samples, 1):.4g}", refresh=False)
        self._record("", sums / max(samples, 1))

    def validate(self, batches: Batches) -> None:
        totals = np.array([list(self._totals.eval(batch).values()) for batch in batches], np.float64)
        sums, counts = totals.sum(0).reshape(2, -1)
        self._record("validation_", sums / np.maximum(counts, 1))

    def _record(self, prefix: str, averages: Iterable[float]) -> None:
        for name, average in zip(self._series, averages, strict=True):
            getattr(self.history, prefix + name).append(float(average))

    def note_best_epoch(self, keeps_values: bool) -> None:
        self._best = [x.value for x in self._state] if keeps_values else []

    def return_to_best(self) -> None:
        for variable, value in zip(self._state, self._best, strict=False):
            variable.value = value

    def save(self, path: str | os.PathLike[str]) -> None:
        series = {name: getattr(self.history, name) for name in SERIES}
        self._trainer.save_checkpoint(path, {"fit": {**series, "best": self._best}})

    def restore(self, path: str | os.PathLike[str], validates: bool, keeps_best: bool) -> None:
        saved = self._trainer.restore_from_checkpoint(path).get("fit")
        if saved is None:
            raise ArgumentError(f"{path} is a checkpoint that fit did not write, so it has no epoch to resume from")
        self._best = list(saved["best"])
        for name in SERIES:
            setattr(self.history, name, list(saved[name]))
        # Otherwise a series would not have an entry for each epoch, and the best epoch would be misplaced.
        for option, series, is_given in (
            ("validation", self.history.validation_loss, validates),
            ("metric", self.history.metric, "metric" in self._series),
        ):
            if bool(series) != is_given:
                raise ArgumentError(f"{path} is from a run {'with' if series else 'without'} {option}, unlike this one")
        if keeps_best and not self._best:
            if self.history.best_epoch != len(self.history.loss) - 1:
                raise ArgumentError(f"{path} is from a run without keep_best, so its best parameters are gone")
            self.note_best_epoch(keeps_values=True)
