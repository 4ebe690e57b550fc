"""Progress as lines of text. They are laid out as CNTK's are, because people's tools parse them."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from plait._src.base.arguments import check_callback
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.text import encoded
from plait._src.model.graph.function import Function
from plait._src.training.progress.writer import Counts, ProgressWriter, Sums, Tally, Totals, average, recent_average

if TYPE_CHECKING:
    from plait._src.training.trainer import Trainer

_TABLE_HEAD = (
    " average      since    average      since      examples",
    "    loss       last     metric       last              ",
    " " + "-" * 54,
)
_SECONDS_BETWEEN_HEARTBEATS = 10


class ProgressPrinter(ProgressWriter):
    """Prints the loss and the metric as training goes on, and at each summary. Give it to a `Trainer`.

    Its lines are laid out as CNTK's are: each average is followed by `*` and its number of samples.

    Args:
        freq: The minibatches between lines. 0 gives a table with ever wider gaps, and no summaries of training. None
            gives only summaries.
        first: Also print each of this many minibatches after a summary, unless `freq` is 0.
        tag: A label for the summaries of training.
        log_to_file: A file to add the lines to, in place of standard output.
        rank: A worker's number, which is added to that file's name, as in "logrank0".
        gen_heartbeat: Whether to print a sign of life on standard output every ten seconds of training.
        num_epochs: The total to show in a summary, as in "Epoch[2 of 10]".
        test_freq, test_first: Like `freq` and `first`, for test minibatches.
        metric_is_pct: Whether to show the metric as a percentage.
        distributed_freq, distributed_first: Like `freq` and `first`, for the merges of distributed workers' models.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> loss, printer = P.squared_error(w, x), P.logging.ProgressPrinter(2, metric_is_pct=False)
        >>> trainer = P.Trainer(None, (loss, P.abs(w - x)), P.sgd([w], 0.25), printer)
        >>> _ = [trainer.train_minibatch({x: [[4]]}) for _ in range(2)]
        Learning rate per minibatch: 0.25
         Minibatch[   1-   2]: loss = 10.000000 * 2, metric = 3.000000 * 2;
    """

    @entry_point
    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: FilePath | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        super().__init__(freq, first, test_freq, test_first, distributed_freq, distributed_first)
        self.freq, self.test_freq = (sys.maxsize if n is None else n for n in (freq, test_freq))
        self.num_epochs, self.metric_is_pct, self.gen_heartbeat = num_epochs, metric_is_pct, gen_heartbeat
        self._tag, self._last_heartbeat = f"[{tag}] " if tag else "", -math.inf
        self._by_hand = Tally(freq, first)
        self.logfilename: str | None = None
        self._folder = ""
        if log_to_file is not None:
            self._start_file(os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}"))
        for line in _TABLE_HEAD if freq == 0 else ():
            self.log(line)

    def _start_file(self, name: str) -> None:
        self.logfilename, self._folder = name, os.getcwd()
        print("Redirecting log to file", name)
        self.log(name)
        for key in ("train", "CNTKNoMoreCommands_Total"):
            self.log(f"CNTKCommandTrainInfo: {key} : {300 if self.num_epochs is None else self.num_epochs}")
        self.log("CNTKCommandTrainBegin: train")

    def log(self, message: str) -> None:
        """Print `message` as a line, or add it to the log file."""
        if self.logfilename is None:
            print(message)
        else:
            with open(os.path.join(self._folder, self.logfilename), "ab") as file:
                file.write(encoded(f"{message}{os.linesep}"))

    def write(self, key: str, value: object) -> None:
        """Print a setting's name `key` and its `value`, as in "Learning rate per minibatch: 0.1"."""
        self.log(f"{key}: {value}")

    def end_progress_print(self, msg: str = "") -> None:
        """Mark the end of training. A log file also gets `msg`."""
        self.log("CNTKCommandTrainEnd: train")
        if msg and self.logfilename is not None:
            self.log(msg)

    def on_training_update_end(self) -> None:
        """With `gen_heartbeat`, print a sign of life every ten seconds."""
        if self.gen_heartbeat and time.monotonic() > self._last_heartbeat + _SECONDS_BETWEEN_HEARTBEATS:
            self._last_heartbeat = time.monotonic()
            print("PROGRESS: 0.00%", flush=True)

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums | None
    ) -> None:
        """Print the averages since the previous update.

        `samples`, `updates` (minibatches), `aggregate_loss` and `aggregate_metric` are totals since the last summary,
        each as a pair: at the previous update, and now.
        """
        if self.freq == 0:
            self.log(_table_row(samples, aggregate_loss, aggregate_metric))
        else:
            self.log(" " + self._update_line(samples, updates, aggregate_loss, aggregate_metric))

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Print the metric's average since the previous update.

        `samples`, `updates` (minibatches) and `aggregate_metric` are totals since the last summary, each as a pair: at
        the previous update, and now.
        """
        if self.test_freq == 0:
            self.log(_table_row(samples, None, aggregate_metric))
        else:
            self.log(" Evaluation " + self._update_line(samples, updates, None, aggregate_metric))

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Print the exchanges between workers, and the samples, since the previous update.

        `samples` and `updates` (merges) are totals, each as a pair: at the previous update, and now.
        `aggregate_metric` holds zeros.
        """
        syncs, count = updates[1] - updates[0], samples[1] - samples[0]
        self.log(f"Distributed training: #Syncs elapsed = {syncs}, #Samples elapsed = {count}")

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float | None,
        elapsed_milliseconds: float,
    ) -> None:
        """Print an epoch's averages and speed, unless this printer prints a table.

        `samples`, `updates` (minibatches), `aggregate_loss`, `aggregate_metric` and `elapsed_milliseconds` are totals
        since the last summary. `summaries` is the number of this one, from 1.
        """
        if self.freq != 0:
            epoch = f"{summaries}" if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
            figures, seconds = self._figures(samples, aggregate_loss, aggregate_metric), elapsed_milliseconds / 1000
            speed = f"{seconds:.3f}s ({average(samples, seconds):5.1f} samples/s)"
            self.log(f"Finished Epoch[{epoch}]: {self._tag}{figures} {speed};")

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        """Print a test's average.

        `samples`, `updates` (minibatches), `aggregate_metric` and `elapsed_milliseconds` are totals since the last
        summary of testing. `summaries` is the number of this one, from 1.
        """
        figures = self._figures(samples, None, aggregate_metric)
        self.log(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {figures};")

    def _update_line(self, samples: Counts, updates: Counts, *sums: Sums | None) -> str:
        loss, metric = (None if pair is None else pair[1] - pair[0] for pair in sums)
        figures = self._figures(samples[1] - samples[0], loss, metric)
        return f"Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: {figures};"

    def _figures(self, samples: int, loss: float | None, metric: float | None) -> str:
        parts = ("loss", loss, ".6f"), ("metric", metric, ".2%" if self.metric_is_pct else ".6f")
        return ", ".join(
            f"{name} = {average(total, samples):{form}} * {samples}" for name, total, form in parts if total is not None
        )

    # For a training loop that feeds the printer itself, instead of giving it to a trainer

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """Count a minibatch and print a line if one is due, in a loop whose trainer was not given this printer.

        Args:
            loss: The minibatch's average loss.
            minibatch_size: Its number of samples. With 0, nothing is counted.
            metric: Its average metric, or None to show none.

        Example:
            >>> printer = P.logging.ProgressPrinter(2)
            >>> printer.update(4.0, 10)
            >>> printer.update(2.0, 30)
             Minibatch[   1-   2]: loss = 2.500000 * 40;
        """
        if minibatch_size:
            is_due = self._by_hand.add(minibatch_size, loss * minibatch_size, (metric or 0) * minibatch_size)
            self.on_training_update_end()
            if is_due:
                samples, updates, losses, metrics = self._by_hand.report()
                self.on_write_training_update(samples, updates, losses, None if metric is None else metrics)

    def update_with_trainer(self, trainer: Trainer | None, with_metric: bool = False) -> None:
        """Call `update` with the loss of the last minibatch of `trainer`, and `with_metric` its metric too."""
        if trainer is not None and (samples := trainer.previous_minibatch_sample_count):
            metric = trainer.previous_minibatch_evaluation_average if with_metric else None
            self.update(trainer.previous_minibatch_loss_average, samples, metric)

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int] | None:
        """Print a summary of the calls to `update`, and `with_metric` of their metric too, and start a new epoch.

        Returns:
            The epoch's average loss, average metric and samples. With `freq=0` the table just goes on, and this
            returns None.
        """
        if self.freq == 0:
            return None
        (samples, updates, loss, metric), elapsed = self._by_hand.summarize()
        shown = metric if with_metric else None
        self.on_write_training_summary(samples, updates, self._by_hand.summaries, loss, shown, elapsed)
        return average(loss, samples), average(metric, samples), samples

    def avg_loss_since_start(self) -> float:
        """The average loss that `update` has been given in this epoch."""
        return self._averages(Totals())[0]

    def avg_metric_since_start(self) -> float:
        """The average metric that `update` has been given in this epoch."""
        return self._averages(Totals())[1]

    def avg_loss_since_last(self) -> float:
        """The average loss that `update` has been given since the last report."""
        return self._averages(self._by_hand.reported)[0]

    def avg_metric_since_last(self) -> float:
        """The average metric that `update` has been given since the last report."""
        return self._averages(self._by_hand.reported)[1]

    def reset_start(self) -> tuple[float, float, int]:
        """Return the epoch's average loss, average metric and samples, and start counting them again."""
        result = self._averages(Totals())
        self._by_hand.start_again()
        return result

    def reset_last(self) -> tuple[float, float, int]:
        """Return the average loss, average metric and samples since the last report, and start counting them again."""
        result = self._averages(self._by_hand.reported)
        self._by_hand.report()
        return result

    def _averages(self, since: Totals) -> tuple[float, float, int]:
        now = self._by_hand.now
        samples = now.samples - since.samples
        return average(now.loss - since.loss, samples), average(now.metric - since.metric, samples), samples


def _table_row(samples: Counts, *columns: Sums | None) -> str:
    cells = (
        " " * 22 if sums is None else f"{average(sums[1], samples[1]):8.3g}   {recent_average(sums, samples):8.3g}   "
        for sums in columns
    )
    return f" {''.join(cells)} {samples[1]:10d}"


class TrainingSummaryProgressCallback(ProgressWriter):
    """A progress writer that calls your function at each training summary.

    Args:
        epoch_size: It has no effect on the calls: the trainer or the session decides when summaries happen. It only
            spaces the updates on testing, which this class ignores.
        callback: Called as `callback(index, total_loss, total_metric, samples)`. The index counts from 0, and the
            totals are sums over the samples since the last summary.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> writer = P.logging.TrainingSummaryProgressCallback(2, print)
        >>> trainer = P.Trainer(None, P.squared_error(w, x), P.sgd([w], 0.25), writer)
        >>> _ = trainer.train_minibatch({x: [[1], [3]]})
        >>> trainer.summarize_training_progress()
        0 10.0 0.0 2
    """

    @entry_point
    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], object]) -> None:
        check_callback(callback, "callback")
        super().__init__(test_frequency=epoch_size)
        self._callback = callback

    def write(self, *args: object, **kwargs: object) -> None:
        """Ignore a learner's setting, whatever `args` and `kwargs` hold."""

    def on_write_test_update(self, *args: object, **kwargs: object) -> None:
        """Ignore an update on testing, whatever `args` and `kwargs` hold."""

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        """Call the callback.

        `samples`, `updates` (minibatches), `aggregate_loss`, `aggregate_metric` and `elapsed_milliseconds` are totals
        since the last summary. `summaries` is the number of this one, from 1.
        """
        self._callback(summaries - 1, aggregate_loss, aggregate_metric, samples)


@entry_point
def log_number_of_parameters(model: Function, trace_level: int = 0) -> None:
    """Print how many numbers `model` learns, and with a `trace_level` above 0 each parameter's shape.

    Example:
        >>> P.logging.log_number_of_parameters(P.layers.Dense(3)(P.input_variable(4)))
        Training 15 parameters in 2 parameter tensors.
    """
    if not hasattr(model, "parameters"):
        raise ArgumentError(f"log_number_of_parameters needs a model, not {type(model).__name__}")
    shapes = [parameter.shape for parameter in model.parameters]
    is_known = all(size >= 0 for shape in shapes for size in shape)
    count = sum(map(math.prod, shapes)) if is_known else "so far unspecified number of"
    print(f"Training {count} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("", *(f"\t{shape}" for shape in shapes), sep="\n")
