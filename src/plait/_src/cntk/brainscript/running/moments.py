"""The mean and the variance of a node over many minibatches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from plait._src.cntk.brainscript.readers import Minibatch
from plait._src.engine.ir.types import Array
from plait._src.model import ops
from plait._src.model.graph.evaluation import Evaluator
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.variable import Variable


class Moments:
    """Minibatches are merged by their means and deviations, in double precision, so a large mean cancels nothing."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Array = np.zeros(())
        self.squared_deviations: Array = np.zeros(())

    def add(self, rows: Array) -> None:
        if not len(rows):
            return
        mean, count = rows.mean(axis=0, dtype=np.float64), self.count + len(rows)
        shift = mean - self.mean
        between = shift**2 * (self.count * len(rows) / count)
        self.squared_deviations = self.squared_deviations + ((rows - mean) ** 2).sum(axis=0) + between
        self.mean, self.count = self.mean + shift * (len(rows) / count), count


def moments_of(nodes: Sequence[Variable], minibatches: Iterable[Minibatch], by_channel: bool = False) -> list[Moments]:
    """For each element of each node or, `by_channel`, for each index of its slowest axis."""
    function = ops.combine(list(dict.fromkeys(nodes)))
    evaluator, outputs = Evaluator(node_of(function)), tuple(function.outputs)
    moments = {node: Moments() for node in dict.fromkeys(nodes)}
    for minibatch in minibatches:
        for each, batch in zip(moments.values(), evaluator.forward(minibatch.data, outputs, ())[0], strict=True):
            rows = (batch.rows.toarray() if batch.is_sparse else batch.rows).reshape(-1, *batch.shape)
            each.add(np.moveaxis(rows, 1, -1).reshape(-1, rows.shape[1]) if by_channel else rows)
    return [moments[node] for node in nodes]
