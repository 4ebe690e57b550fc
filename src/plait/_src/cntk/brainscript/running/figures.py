"""Criteria summed over minibatches, and how the log shows them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait._src.cntk.brainscript.descriptions import minibatch_total
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.world import world
from plait._src.model import ops
from plait._src.model.graph.variable import Variable
from plait._src.training.evaluation.criteria import counted_variable

_CROSS_ENTROPIES = ("CrossEntropyWithSoftmax", "CrossEntropy", "ClassBasedCrossEntropyWithSoftmax")
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Figure:
    name: str
    total: float
    count: int
    is_cross_entropy: bool

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    def __str__(self) -> str:
        mean = f"{100 * self.mean:2.3f}%" if self.name.endswith("s") else f"{self.mean:.8f}"
        return f"{self.name} = {mean} * {self.count}"

    def with_perplexity(self) -> str:
        perplexity = math.inf if self.mean > _LARGEST_EXPONENT else math.exp(self.mean)
        return f"{self}; perplexity = {perplexity:.8f}" if self.is_cross_entropy else str(self)


class Meter:
    """`sums` is one vector with each node's sum and count of samples, so that a step returns just that."""

    def __init__(self, network: Network, nodes: Sequence[Variable]) -> None:
        self.nodes = list(dict.fromkeys(nodes))
        self._names = [network.names_of(node)[0] for node in self.nodes]
        self._is_cross_entropy = [network.operation(node) in _CROSS_ENTROPIES for node in self.nodes]
        parts = [part for node in self.nodes for part in (minibatch_total(node), _count(counted_variable(node)))]
        self.sums: Variable = ops.stop_gradient(ops.splice(*parts, axis=0)).output

    def zeros(self) -> Array:
        return np.zeros(2 * len(self.nodes))

    def figures(self, sums: Array) -> list[Figure]:
        return [
            Figure(name, float(total), round(count), is_cross_entropy)
            for name, is_cross_entropy, (total, count) in zip(
                self._names, self._is_cross_entropy, sums.reshape(-1, 2).tolist(), strict=True
            )
        ]


def _count(x: Variable) -> Variable:
    one = ops.constant(1, dtype=x.dtype)
    return minibatch_total(ops.reconcile_dynamic_axes(one, x) if x.dynamic_axes else one)


def over_workers(sums: Array) -> Array:
    """A new array with the totals of all workers, each of which must ask."""
    world().meet("summing criteria")
    world().add_up([totals := sums.copy()])
    return totals


def listed(figures: Sequence[Figure]) -> str:
    return "; ".join(map(str, figures))


@dataclass(frozen=True)
class Pace:
    """Which minibatches end with a progress line: the `first` ones, and then every `period`."""

    first: int
    period: int

    def is_due(self, number: int) -> bool:
        """`number` counts from 1."""
        return number <= self.first or (self.period > 0 and number % self.period == 0)
