"""`ProgressWriter`: what trainers and evaluators report to."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat, TypeAlias

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError

Counts: TypeAlias = tuple[int, int]
"""A running count at the previous report, and now."""
Sums: TypeAlias = tuple[float, float]
"""A running sum at the previous report, and now."""

_MOST_UNREAD = 4096


class Totals(NamedTuple):
    samples: int = 0
    updates: int = 0
    loss: float = 0.0
    metric: float = 0.0


class Tally:
    """Running totals since the last summary, and the rule for when to report them."""

    def __init__(self, frequency: int | None, first: int) -> None:
        if frequency is not None and not (isinstance(frequency, numbers.Integral) and frequency >= 0):
            raise ArgumentError(f"a report's frequency must be a number of minibatches, or None, not {frequency!r}")
        self.frequency, self._first = frequency, whole_number(first, "the number of first minibatches to report")
        self._read_updates = self.summaries = 0
        self._totals = self.reported = Totals()
        self._unread: list[tuple[int, SupportsFloat, SupportsFloat]] = []
        """Minibatches that a GPU may not have finished. Only a report waits for them."""
        self._started, self._untimed_samples = time.perf_counter(), 0

    @property
    def updates(self) -> int:
        return self._read_updates + len(self._unread)

    @property
    def now(self) -> Totals:
        totals = self._totals
        for samples, loss, metric in self._unread:
            totals = Totals(
                totals.samples + samples, totals.updates + 1, totals.loss + float(loss), totals.metric + float(metric)
            )
        # One statement, which no signal can divide.
        self._totals, self._read_updates, self._unread = totals, self.updates, []
        return totals

    def add(self, samples: int, loss: SupportsFloat, metric: SupportsFloat) -> bool:
        """Count a minibatch, and say whether a report is due."""
        before = self._totals.updates + len(self._unread) if len(self._unread) < _MOST_UNREAD else self.now.updates
        self._unread.append((samples, loss, metric))
        count = before + 1
        if self.frequency == 0:
            return count & (count + 1) == 0
        return count <= self._first or (self.frequency is not None and count % self.frequency == 0)

    def report(self) -> tuple[Counts, Counts, Sums, Sums]:
        old, new, self.reported = self.reported, self.now, self.now
        return (old.samples, new.samples), (old.updates, new.updates), (old.loss, new.loss), (old.metric, new.metric)

    def start_again(self) -> None:
        self._totals, self.reported, self._read_updates, self._unread = Totals(), Totals(), self.updates, []

    def summarize(self) -> tuple[Totals, int]:
        """The totals and the milliseconds that they took. Both start again."""
        totals, ended = self.now, time.perf_counter()
        seconds = ended - self._started
        if 0 < self._untimed_samples < totals.samples:
            # Those from before a resume are taken to have been as quick as the rest.
            seconds *= totals.samples / (totals.samples - self._untimed_samples)
        self.start_again()
        self.summaries += 1
        self._started, self._untimed_samples = ended, 0
        return totals, math.ceil(seconds * 1000)

    def saved(self) -> dict[str, Any]:
        return {"updates": self.updates, "summaries": self.summaries, "now": self.now, "reported": self.reported}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.start_again()
        self._read_updates, self.summaries = int(saved["updates"]), int(saved["summaries"])
        self._totals, self.reported = Totals(*saved["now"]), Totals(*saved["reported"])
        self._started, self._untimed_samples = time.perf_counter(), self._totals.samples


def average(total: float, count: float) -> float:
    return total / count if count > 0 else 0.0


def recent_average(sums: Sums, counts: Counts) -> float:
    return average(sums[1] - sums[0], counts[1] - counts[0])


class ProgressWriter:
    """Receives reports on training and testing. Subclasses override the `on_` methods and `write`.

    Losses and metrics come as sums over the samples since the last summary. An update gets each figure as a pair: at
    the previous update, and now. A trainer without a metric reports 0 for it.

    Args:
        frequency: The training minibatches between updates. 0 means after 1, 3, 7, 15 and so on, and None never.
        first: Also give an update for each of this many minibatches after a summary, unless `frequency` is 0.
        test_frequency, test_first: The same for test minibatches.
        distributed_frequency, distributed_first: The same for the blocks after which workers merge their models.

    Example:
        >>> class Losses(P.logging.ProgressWriter):
        ...     def on_write_training_update(self, samples, updates, aggregate_loss, aggregate_metric):
        ...         print(samples, aggregate_loss)
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> trainer = P.Trainer(None, P.squared_error(w, x), P.sgd([w], 0.25), Losses(frequency=1))
        >>> _ = [trainer.train_minibatch({x: [[4]]}) for _ in range(2)]
        (0, 1) (0.0, 16.0)
        (1, 2) (16.0, 20.0)
    """

    def __init__(
        self,
        frequency: int | None = None,
        first: int = 0,
        test_frequency: int | None = None,
        test_first: int = 0,
        distributed_frequency: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        self._training_tally, self._test_tally = Tally(frequency, first), Tally(test_frequency, test_first)
        self._sync_tally = Tally(distributed_frequency, distributed_first)

    def __disown__(self) -> None:
        """Writers made for CNTK call this to hand their memory to its C++ library. Python needs no such step."""

    def total_training_updates(self) -> int:
        """The training minibatches so far, across all summaries."""
        return self._training_tally.updates

    def total_test_updates(self) -> int:
        """The test minibatches so far, across all summaries."""
        return self._test_tally.updates

    def write(self, key: str, value: object) -> None:
        """Called with a learner's setting, at first and whenever it changes.

        `key` is a text such as "Learning rate per minibatch", and `value` its number.
        """

    def on_training_update_end(self) -> None:
        """Called after every training minibatch."""

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        """Called when an update on training is due.

        `samples`, `updates` (minibatches), `aggregate_loss` and `aggregate_metric` are totals since the last summary,
        each as a pair: at the previous update, and now.
        """

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Called when an update on testing is due.

        `samples`, `updates` (minibatches) and `aggregate_metric` are totals since the last summary, each as a pair: at
        the previous update, and now.
        """

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Called, every `distributed_frequency` blocks, when workers have merged their models.

        `samples` and `updates` (merges) are totals, each as a pair: at the previous update, and now.
        `aggregate_metric` holds zeros.
        """

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        """Called by a trainer's `summarize_training_progress`, usually after an epoch.

        `samples`, `updates` (minibatches), `aggregate_loss`, `aggregate_metric` and `elapsed_milliseconds` are totals
        since the last summary. `summaries` is the number of this one, from 1.
        """

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        """Called by `summarize_test_progress`, and after a session's cross-validation or test.

        `samples`, `updates` (minibatches), `aggregate_metric` and `elapsed_milliseconds` are totals since the last
        summary of testing. `summaries` is the number of this one, from 1.
        """

    def _tallies(self) -> list[Tally]:
        return [self._training_tally, self._test_tally, self._sync_tally]

    def _saved_progress(self) -> dict[str, Any]:
        return {"class": type(self).__name__, "tallies": [tally.saved() for tally in self._tallies()]}

    def _restore_progress(self, saved: Mapping[str, Any]) -> None:
        for tally, figures in zip(self._tallies(), saved["tallies"], strict=True):
            tally.restore(figures)

    def _count_training(self, samples: int, loss: SupportsFloat, metric: SupportsFloat) -> None:
        if self._training_tally.add(samples, loss, metric):
            self.on_write_training_update(*self._training_tally.report())
        self.on_training_update_end()

    def _count_test(self, samples: int, metric: float) -> None:
        if self._test_tally.add(samples, 0.0, metric):
            counts, updates, _, sums = self._test_tally.report()
            self.on_write_test_update(counts, updates, sums)

    def _count_sync(self, samples: int) -> None:
        if self._sync_tally.add(samples, 0.0, 0.0):
            counts, updates, _, sums = self._sync_tally.report()
            self.on_write_distributed_sync_update(counts, updates, sums)

    def _summarize_training(self) -> None:
        (samples, updates, loss, metric), elapsed = self._training_tally.summarize()
        self.on_write_training_summary(samples, updates, self._training_tally.summaries, loss, metric, elapsed)

    def _summarize_test(self) -> None:
        (samples, updates, _, metric), elapsed = self._test_tally.summarize()
        self.on_write_test_summary(samples, updates, self._test_tally.summaries, metric, elapsed)


def restore_progress(writers: Sequence[ProgressWriter], saved: Sequence[Mapping[str, Any]]) -> None:
    """Each writer goes on counting from a saved one of its class or, if it is new to the run, from any."""
    unused = list(saved)
    for writer in writers:
        if own := next((each for each in unused if each["class"] == type(writer).__name__), None):
            unused = [each for each in unused if each is not own]
            writer._restore_progress(own)
        elif saved:
            ProgressWriter._restore_progress(writer, saved[0])


def as_writers(writers: ProgressWriter | Iterable[ProgressWriter] | None) -> list[ProgressWriter]:
    listed = [] if writers is None else list(writers) if isinstance(writers, Iterable) else [writers]
    for writer in listed:
        if not isinstance(writer, ProgressWriter):
            raise ArgumentError(f"{writer!r} is not a progress writer", hint="Pass one such as ProgressPrinter().")
        if not hasattr(writer, "_training_tally"):
            raise ArgumentError(f"{type(writer).__name__}.__init__ must call super().__init__")
    return listed
