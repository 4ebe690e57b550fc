"""`fit`."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plait._src.base.arguments import check_callback, whole_number
from plait._src.base.errors import ArgumentError, NumericError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.engine.runtime.packing import BatchLike
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.facts import number_of
from plait._src.model.graph.function import Feed, Function
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.evaluation.criteria import counted_variable
from plait._src.training.fitting.history import SERIES, History
from plait._src.training.fitting.recipes import (
    Conditioning,
    CriterionLike,
    LearnerName,
    make_criterion,
    make_learner,
    make_target,
)
from plait._src.training.fitting.samples import Samples, applied, as_column, input_columns
from plait._src.training.fitting.transcripts import transcript_target
from plait._src.training.learner import Learner
from plait._src.training.schedules import Setting
from plait._src.training.trainer import Trainer

Batches = Iterable[dict[Variable, Any]]


@entry_point
def fit(
    model: Function,
    x: Feed | tuple[BatchLike, ...],
    y: BatchLike,
    *,
    loss: CriterionLike = "squared_error",
    metric: CriterionLike | None = None,
    learner: LearnerName | Learner | Sequence[Learner] | Callable[[Sequence[Parameter]], Learner] = "adam",
    learning_rate: Setting | None = None,
    epochs: int = 10,
    batch_size: int | None = 32,
    shuffle: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    validation: tuple[Feed | tuple[BatchLike, ...], BatchLike] | float | None = None,
    patience: int | None = None,
    keep_best: bool = False,
    checkpoint: FilePath | None = None,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[History], object] | None = None,
    seed: int = 0,
) -> History:
    """Train a model in place to map `x` to `y`, and return the history of its losses.

    Args:
        model: A layer, a `Sequential` or any function. If it has no input yet, it is given one that fits `x`, so
            `model.eval(x)` works afterwards.
        x: An array with a row for each sample, or a list with an array for each sequence. A list of vectors of one
            size means samples. A model with a recurrence also takes an array (sequences, frames, ...), and one with
            several inputs a tuple or a dict. Integers are ids if they reach an `Embedding` with `num_ids`.
        y: The targets, in the same forms. Integers with one axis fewer than the output are class numbers, or for a
            CTC loss transcripts of any length.
        loss: "squared_error", "absolute_error", "cross_entropy_with_softmax", "binary_cross_entropy",
            "classification_error", "ctc_loss", or a function of (output, target). It is summed over an output of any
            rank, and averaged over samples or frames.
        metric: A second figure to record, chosen like the loss. To "classification_error", a single output is the
            probability of class 1.
        learner: The name of one, with its usual settings; or a learner, or a function that makes one from the
            parameters. "rmsprop" corrects the bias of its first variances, as Adam does.
        learning_rate: For a learner given by name: a number, or a list with one for each epoch. None is 0.001 for
            "adam" and "rmsprop", 1 for "adadelta", and otherwise 0.01.
        epochs: The passes over the data, counting those of a run that is resumed.
        batch_size: The samples or sequences in a minibatch. None is all of them.
        shuffle: Whether each epoch takes the samples in a new order.
        l1, l2: Add `l1 * sum(abs(w)) + l2 * sum(w * w)` over all parameters to the mean loss.
        clip_norm: A limit on the norm of that objective's gradient, over all parameters together.
        clip_value: A limit on each element of the gradient, applied before `clip_norm`.
        validation: A pair (x, y) to measure after each epoch, or the fraction of the data to hold out for that at
            random.
        patience: Stop after this many epochs without a lower validation loss or, without validation, training loss.
        keep_best: Whether to end with the parameters and running statistics of the best epoch.
        checkpoint: A file to save to after each epoch.
        resume: Whether to go on from `checkpoint` if it exists, exactly as the unbroken run would. `validation` and
            `metric` cannot be added or dropped.
        progress: Whether to show a bar, and a line for each epoch, on standard error.
        callback: Called as `callback(history)` after each epoch. Training stops if it returns true.
        seed: It decides the shuffling and the samples that are held out, but not the first weights or dropout.

    Raises:
        NumericError: If the loss becomes NaN or infinite.

    Example:
        >>> x = np.linspace(-1, 1, 8).reshape(8, 1)
        >>> model = P.layers.Dense(1)
        >>> history = P.fit(model, x, 3 * x + 2, learner="sgd", learning_rate=0.5, epochs=20, progress=False)
        >>> len(history.loss), round(model.eval([[10]]).item(), 2)
        (20, 32.0)

        Sequences of any lengths, with a class number for each:

        >>> sequences = [np.full((length, 1), sign) for length in (2, 3, 5) for sign in (-1.0, 1.0)]
        >>> model = P.layers.Sequential([P.layers.Fold(P.layers.GRU(4)), P.layers.Dense(2)])
        >>> options = dict(loss="cross_entropy_with_softmax", learning_rate=0.1, epochs=30, progress=False)
        >>> P.fit(model, sequences, [0, 1] * 3, metric="classification_error", **options).metric[-1]
        0.0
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

    def save(self, path: FilePath) -> None:
        series = {name: getattr(self.history, name) for name in SERIES}
        self._trainer.save_checkpoint(path, {"fit": {**series, "best": self._best}})

    def restore(self, path: FilePath, validates: bool, keeps_best: bool) -> None:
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
