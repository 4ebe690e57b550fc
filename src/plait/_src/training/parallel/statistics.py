"""Merging what a network changes in itself as it trains: running statistics, and the targets of `assign`."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.batch_norm import BatchNormalization


class _Assigned:
    """Takes the mean of the workers' values, each weighted by its samples."""

    def __init__(self, targets: Sequence[Stored]) -> None:
        self._targets = targets

    def remember(self) -> None:
        self._old = [store_of(x).read().astype(float).reshape(-1) for x in self._targets]

    def _changes(self) -> list[Array]:
        return [store_of(x).read().reshape(-1) - old for x, old in zip(self._targets, self._old, strict=True)]

    def _store(self, *values: Array) -> None:
        for target, value in zip(self._targets, values, strict=True):
            store_of(target).write(value.reshape(target.shape))

    def terms(self, samples: int) -> Array:
        """This worker's part of the sums that `take` gets."""
        return np.append(samples, samples * self._changes()[0])

    def take(self, sums: Array) -> None:
        self._store(self._old[0] + sums[1:] / max(sums[0], 1))


class _Normalization(_Assigned):
    """Works back from each worker's new statistics to those of its samples, and folds them in as one minibatch."""

    def __init__(self, targets: Sequence[Stored], operation: BatchNormalization, data: Variable) -> None:
        super().__init__(targets)
        self._time_constant = operation.normalization_time_constant
        cells = data.shape[1:] if operation.spatial else ()
        self._cells = math.prod(cells) if min(cells, default=0) >= 0 else math.inf

    def _weight(self, samples: float) -> float:
        seen = self._old[2].item()
        if not (samples and seen and self._time_constant):
            return float(samples > 0)
        return samples / (samples + seen) if self._time_constant < 0 else -math.expm1(-samples / self._time_constant)

    def _bias(self, samples: float) -> float:
        """The variance of this many samples about their own mean, over their true variance."""
        return 1 - 1 / (max(samples, 1) * self._cells)

    def terms(self, samples: int) -> Array:
        mean, variance, counted = self._changes()
        # A count in single precision stops growing in the end.
        rows = counted.item() or samples
        weight = self._weight(rows) or math.inf
        offset, spread = mean / weight, (self._old[1] + variance / weight) * self._bias(rows)
        return np.concatenate([[rows], counted, rows * offset, rows * (spread + offset**2)])

    def take(self, sums: Array) -> None:
        (mean, variance, count), rows = self._old, sums[0]
        offset, square = np.split(sums[2:] / max(rows, 1), 2)
        weight, spread = self._weight(rows), (square - offset**2) / (self._bias(rows) or 1)
        self._store(mean + weight * offset, np.maximum(variance + weight * (spread - variance), 0), count + sums[1])


class RunningState:
    def __init__(self, nodes: Iterable[Node], learned: Container[Variable], workers: Workers) -> None:
        self._workers = workers
        parts: dict[Stored, _Assigned] = {}
        for node in nodes:
            assigned = [source_of(node.inputs[n]) for n in node.operation.assigns]
            if not (targets := [x for x in assigned if isinstance(x, Stored) and x not in learned]):
                continue
            if isinstance(node.operation, BatchNormalization) and len(targets) == len(assigned):
                parts[targets[0]] = _Normalization(targets, node.operation, node.inputs[0])
            else:
                parts.update((target, _Assigned([target])) for target in targets)
        self._parts, self._own_samples, self._is_open = list(parts.values()), 0, False

    def begin_minibatch(self) -> None:
        if not self._is_open:
            for part in self._parts:
                part.remember()

    def count(self, own_samples: int) -> None:
        self._own_samples, self._is_open = self._own_samples + own_samples, True

    def merge(self) -> None:
        if self._parts and self._is_open:
            terms = [part.terms(self._own_samples) for part in self._parts]
            self._workers.add_up([sums := np.concatenate(terms)])
            for part, each in zip(self._parts, np.split(sums, np.cumsum(list(map(len, terms)))), strict=False):
                part.take(each)
        self.forget()

    def forget(self) -> None:
        self._own_samples, self._is_open = 0, False
