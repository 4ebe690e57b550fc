"""Counting a trainer's minibatches so that an interrupt, wherever it strikes, leaves each one whole or not begun.

A compiled step makes all its updates in one native call, which Python cannot interrupt. One of them is a receipt.
After an exception the receipt tells whether the step has run and, if so, what is still to be counted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsFloat, TypeAlias

import numpy as np

from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.value import Value
from plait._src.model.graph.histories import Histories
from plait._src.model.graph.lowering import Lowering
from plait._src.training.learner import Learner, Seen
from plait._src.training.progress.writer import ProgressWriter


class Outcome(NamedTuple):
    """What a minibatch came to. The loss and the metric are sums, which a GPU may still be computing."""

    loss: SupportsFloat = 0.0
    metric: SupportsFloat = 0.0
    samples: int = 0
    ends_sweep: bool = False
    has_data: bool = False
    has_updated: bool = False


Mark: TypeAlias = tuple[Outcome, int, list[Seen], list[int], dict[str, Any]]
"""From before a minibatch: the last outcome, the steps run, the learners' and writers' counts, and the histories."""


class Receipt:
    """The last step's sums and samples, and the number of steps so far. On a GPU, to read it is to wait."""

    def __init__(self) -> None:
        self._store = Store.filled((4,), np.float64)

    def add_to(self, context: Lowering, loss: Value, metric: Value, samples: Value) -> None:
        # Element by element, so that it is written in place.
        new = context.array_input(self._store) + 1
        for position, figure in enumerate([loss, metric, samples]):
            new = new.iota(0).map("equal", position).select(figure, new)
        context.updates[context.position_of(self._store)] = new

    def read(self) -> list[float]:
        figures: list[float] = self._store.at_home().tolist()
        return figures


class Ledger:
    def __init__(self, learners: Sequence[Learner], writers: Sequence[ProgressWriter], histories: Histories) -> None:
        self._learners, self._writers, self._histories = learners, writers, histories
        self.receipt, self.last, self._steps = Receipt(), Outcome(), 0

    def mark(self) -> Mark:
        # Plain loops, since this is on every step's path and a comprehension costs a call.
        seen, updates = [], []
        for learner in self._learners:
            seen.append(learner._seen)
        for writer in self._writers:
            updates.append(writer._training_tally.updates)
        return self.last, self._steps, seen, updates, self._histories.__dict__.copy()

    def enter(self, outcome: Outcome) -> None:
        self.last = loss, metric, samples, ends_sweep, has_data, _ = outcome
        if has_data:
            self._steps += 1
            for learner in self._learners:
                learner._count_minibatch(samples, ends_sweep)
            for writer in self._writers:
                writer._count_training(samples, loss, metric)

    def mend(self, mark: Mark, ends_sweep: bool, is_alone: bool) -> None:
        """After an exception, finish counting the minibatch if its step has run, and else go back to the mark.

        Of several workers, one's receipt does not show that the minibatch was applied. It does no harm to mend twice.
        """
        last, steps, seen, updates, histories = mark
        if self.last is last and is_alone:
            loss, metric, samples, steps_run = self.receipt.read()
            if steps_run > steps:
                self.last = Outcome(loss, metric, int(samples), ends_sweep, has_data=True)
        if self.last is last:
            self._histories.__dict__.update(histories)
        elif self.last.has_data:
            self._steps = steps + 1
            self._count_where_missing(seen, updates)

    def _count_where_missing(self, seen: Sequence[Seen], updates: Sequence[int]) -> None:
        loss, metric, samples, ends_sweep, _, _ = self.last
        for learner, counts in zip(self._learners, seen, strict=True):
            if learner._seen is counts:
                learner._count_minibatch(samples, ends_sweep)
            learner._refresh()
        for writer, count in zip(self._writers, updates, strict=True):
            if writer._training_tally.updates == count:
                writer._count_training(samples, loss, metric)
