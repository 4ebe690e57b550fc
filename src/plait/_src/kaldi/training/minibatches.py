"""An example with its objective, and running it through a network."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.kaldi.files.examples import Example, Rows, Sparse
from plait._src.kaldi.network import Network
from plait._src.kaldi.nodes import OutputNode
from plait._src.kaldi.programs import Feeder
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.passes import Passes, Shown
from plait._src.kaldi.training.seen import Times


class Objective(NamedTuple):
    """Sums over frames. The `penalty` is chain training's L2 term, which is reported apart."""

    total: float = 0.0
    weight: float = 0.0
    penalty: float = 0.0

    def plus(self, other: Objective) -> Objective:
        return Objective(self.total + other.total, self.weight + other.weight, self.penalty + other.penalty)

    def per_frame(self, amount: float) -> float:
        return amount / self.weight if self.weight else math.nan


Objectives: TypeAlias = dict[str, Objective]


def add_objectives(totals: Objectives, more: Objectives) -> None:
    for name, objective in more.items():
        totals[name] = totals.get(name, Objective()).plus(objective)


class Verdict(NamedTuple):
    """By the names of outputs. The slopes are the derivatives of what is to be maximised."""

    objectives: Objectives
    slopes: dict[str, Array]


@dataclass(frozen=True)
class Minibatch:
    inputs: Mapping[str, Rows]
    outputs: Mapping[str, Array]
    """The indexes of each."""
    judge: Callable[[Mapping[str, Array], bool], Verdict]
    """From the outputs, which it may not keep, and whether slopes are wanted."""

    @property
    def sequences(self) -> int:
        return len(np.unique(next(iter(self.outputs.values()))[:, 0]))


def expect_columns(name: str, found: int, dims: Mapping[str, int], role: str) -> None:
    if name not in dims:
        raise DataError(f"the network has no {role} named {excerpt(name)}")
    if found != dims[name]:
        raise DataError(f"{name!r} has {found} columns in the example, and {dims[name]} in the network")


def dense(features: Array | Sparse) -> Array:
    return features.dense() if isinstance(features, Sparse) else features


def inner(left: Array, right: Array) -> float:
    return float(np.vecdot(left, right).sum(dtype=np.float64))


def plain_minibatch(network: Network, example: Example) -> Minibatch:
    """With the linear or quadratic objective that each output node names."""
    inputs, outputs = network.inputs, network.outputs
    for name, rows in example.items():
        expect_columns(name, rows.features.shape[1], inputs | outputs, "input or output")
    targets = {name: rows for name, rows in example.items() if name in outputs}
    if not targets:
        raise DataError("there is no target for any output")

    def judge(results: Mapping[str, Array], wants_slopes: bool) -> Verdict:
        verdict = Verdict({}, {})
        for name, output in results.items():
            target = dense(targets[name].features)
            if is_quadratic(network, name):
                verdict.slopes[name] = errors = target - output
                verdict.objectives[name] = Objective(-0.5 * inner(errors, errors), len(output))
            else:
                verdict.slopes[name] = target
                verdict.objectives[name] = Objective(inner(output, target), float(target.sum(1).sum(dtype=np.float64)))
        return verdict

    given = {name: rows for name, rows in example.items() if name in inputs}
    return Minibatch(given, {name: rows.indexes for name, rows in targets.items()}, judge)


def is_quadratic(network: Network, output: str) -> bool:
    node = network._nodes[output]
    return isinstance(node, OutputNode) and node.objective == "quadratic"


Observer: TypeAlias = Callable[[str, list[Array], list[Shown]], None]


@dataclass
class _Host:
    minibatch: Minibatch
    goes_back: bool
    observer: Observer | None
    objectives: Objectives = field(default_factory=dict)

    def judge(self, outputs: Mapping[str, Array]) -> Mapping[str, Array]:
        self.objectives, slopes = self.minibatch.judge(outputs, self.goes_back)
        return slopes

    def observe(self, name: str, gradients: list[Array], shown: list[Shown]) -> None:
        if self.observer:
            self.observer(name, gradients, shown)


class Run:
    """A minibatch, compiled. Batch normalisation and dropout are in the modes that their components have."""

    def __init__(self, network: Network, minibatch: Minibatch, times: Times, *, records: bool, goes_back: bool) -> None:
        self._minibatch, self._goes_back = minibatch, goes_back
        inputs, outputs = {name: rows.indexes for name, rows in minibatch.inputs.items()}, tuple(minibatch.outputs)
        self.plan = plan = network._plan(inputs, minibatch.outputs, times)
        self._passes = passes = network._remembered(
            (plan.wires, outputs, records, goes_back),
            lambda: Passes(network._graph(plan, True, records), outputs, network._components, goes_back),
        )
        self._feeder = network._remembered((plan, passes), lambda: Feeder(plan, passes.arguments))
        self._given = {name: dense(rows.features) for name, rows in minibatch.inputs.items()}

    def __call__(self, rng: np.random.Generator, observer: Observer | None = None) -> Objectives:
        host = _Host(self._minibatch, self._goes_back, observer)
        self._passes.run(self._feeder, self._given, rng, host)
        return host.objectives
