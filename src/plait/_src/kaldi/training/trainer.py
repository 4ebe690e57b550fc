"""One minibatch at a time: the objective, its gradient, the natural gradient, and the stored statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.messages import excerpt
from plait._src.kaldi.components import BatchNorm, Component, Updatable
from plait._src.kaldi.components.affine import Dense, Tdnn
from plait._src.kaldi.components.natural_gradient import Preconditioner
from plait._src.kaldi.computation import Computation
from plait._src.kaldi.files.examples import Example, Sparse
from plait._src.kaldi.network import Network
from plait._src.kaldi.nodes import InputNode, OutputNode
from plait._src.kaldi.programs import Mode
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.updates import Changes, approach_orthonormal

_CONSTRAINT_CHANCE = 0.25
_Times = tuple[float, float]
_ALL_TIMES = (-math.inf, math.inf)


@dataclass(frozen=True)
class Options:
    """Named as the flags of `nnet3-train` are."""

    momentum: float = 0.0
    max_param_change: float = 2.0
    l2_regularize_factor: float = 1.0
    backstitch_training_scale: float = 0.0
    backstitch_training_interval: int = 1
    batchnorm_stats_scale: float = 0.8
    store_component_stats: bool = True
    zero_component_stats: bool = True
    min_deriv_time: int | None = None
    max_deriv_time: int | None = None
    max_deriv_time_relative: int | None = None
    srand: int = 0

    def __post_init__(self) -> None:
        if self.momentum and self.backstitch_training_scale:
            raise ArgumentError("backstitch training cannot be combined with momentum")


class Objective(NamedTuple):
    total: float = 0.0
    weight: float = 0.0

    def plus(self, other: Objective) -> Objective:
        return Objective(self.total + other.total, self.weight + other.weight)


@dataclass(frozen=True)
class _Seen:
    """Only rows whose times lie within `times` are reported."""

    run: Computation
    component: Component
    preconditioners: dict[tuple[Component, str], Preconditioner]
    is_step_back: bool
    times: _Times = _ALL_TIMES

    def _rows(self, key: str, side: int) -> list[Array]:
        matrices = [pair[side] for pair in self.run._recorded(self.component, key)]
        # Kaldi drops the rows outside the limits only for components that read a single frame.
        if self.times == _ALL_TIMES or isinstance(self.component, Tdnn) or not self.component.taps:
            return matrices
        plan, (first, last) = self.run._plan, self.times
        steps = [x.step for x in self.run._programs.recorded if x.component is self.component and x.key == key]
        times = (plan.indexes(step)[plan.used_rows(step), 1] for step in steps)
        return [rows[(first <= t) & (t <= last)] for rows, t in zip(matrices, times, strict=True)]

    def values(self, key: str) -> list[Array]:
        return self._rows(key, 0)

    def derivatives(self, key: str) -> list[Array]:
        return self._rows(key, 1)

    def within(self, part: Component) -> _Seen:
        return replace(self, component=part)

    def preconditioner(self, key: str, rank: int, period: int = 4, **settings: float) -> Preconditioner:
        found = self.preconditioners.setdefault((self.component, key), Preconditioner(rank, period, **settings))
        found.frozen = self.is_step_back and isinstance(self.component, Updatable) and self.component.pauses_estimates
        return found


class Trainer:
    """Changes a network in place, so as to maximise the objectives of its outputs."""

    def __init__(self, network: Network, options: Options) -> None:
        self._network, self._options, self._rng = network, options, np.random.default_rng(options.srand % 2**32)
        components = network._components
        self._leaves = [leaf for component in components.values() for leaf in component.leaves()]
        self._updatable = {name: x for name, x in components.items() if isinstance(x, Updatable) and x.is_updatable}
        self.changes = Changes(self._updatable, options.max_param_change)
        self._preconditioners: dict[tuple[Component, str], Preconditioner] = {}
        self._until_backstitch = int(self._rng.integers(options.backstitch_training_interval))
        if options.zero_component_stats:
            for leaf in self._leaves:
                leaf.zero_statistics()

    def train(self, example: Example) -> dict[str, Objective]:
        """Take a step. The result has each output's objective before it, and after backstitch's step backwards."""
        options, matrices = self._options, self._matrices(example)
        (run, times), seed = self._compiled(example), int(self._rng.integers(2**63))
        sequences = len(np.unique(next(iter(example.values())).indexes[:, 0]))
        back = options.backstitch_training_scale if self._until_backstitch == 0 else 0
        self._until_backstitch = (self._until_backstitch - 1) % options.backstitch_training_interval
        objectives = self._propose(run, times, matrices, seed, is_step_back=bool(back))
        if back:
            self.changes.apply(-back, back, momentum=0)
            self._constrain()
            again = self._propose(run, times, matrices, seed, is_step_back=False)
            objectives |= {f"{name}_backstitch": objective for name, objective in again.items()}
        self.changes.regularize(sequences * options.l2_regularize_factor / (1 + back))
        self.changes.apply(1 + back - options.momentum, 1 + back, options.momentum)
        if not back:
            self._constrain()
        for leaf in self._leaves:
            if isinstance(leaf, BatchNorm):
                leaf.scale_statistics(options.batchnorm_stats_scale)
        return objectives

    def _matrices(self, example: Example) -> dict[str, Array]:
        nodes, matrices = self._network._nodes, {}
        for name, rows in example.items():
            if not isinstance(nodes.get(name), InputNode | OutputNode):
                raise DataError(f"the network has no input or output named {excerpt(name)}")
            if rows.features.shape[1] != (dim := self._network._dims[name]):
                raise DataError(
                    f"{name!r} has {rows.features.shape[1]} columns in the example, and {dim} in the network"
                )
            matrices[name] = rows.features.dense() if isinstance(rows.features, Sparse) else rows.features
        if not any(isinstance(nodes[name], OutputNode) for name in example):
            raise DataError("there is no target for any output")
        return matrices

    def _compiled(self, example: Example) -> tuple[Computation, _Times]:
        """The request, with the limits on its derivatives' times."""
        options, nodes = self._options, self._network._nodes
        inputs = {name: rows.indexes for name, rows in example.items() if isinstance(nodes[name], InputNode)}
        outputs = {name: rows.indexes for name, rows in example.items() if name not in inputs}
        first, last = options.min_deriv_time, options.max_deriv_time
        if options.max_deriv_time_relative is not None:
            last = options.max_deriv_time_relative + max(int(x[:, 1].max()) for x in outputs.values())
        run = self._network._compile(inputs, outputs, Mode(True, recording=True), first, last)
        return run, (-math.inf if first is None else first, math.inf if last is None else last)

    def _propose(
        self, run: Computation, times: _Times, matrices: dict[str, Array], seed: int, is_step_back: bool
    ) -> dict[str, Objective]:
        """Add a minibatch's steps to the pending change. Equal seeds give equal dropout."""
        nodes, objectives, slopes = self._network._nodes, {}, {}
        run._rng = np.random.default_rng(seed)
        outputs = run.forward({name: x for name, x in matrices.items() if isinstance(nodes[name], InputNode)})
        for name, output in outputs.items():
            node, target = nodes[name], matrices[name]
            if isinstance(node, OutputNode) and node.objective == "quadratic":
                slopes[name] = target - output
                objectives[name] = Objective(-0.5 * _inner(slopes[name], slopes[name]), len(output))
            else:
                slopes[name] = target
                objectives[name] = Objective(_inner(output, target), float(target.sum(dtype=np.float64)))
        _, gradient = run.backward(slopes)
        run._forget_forward_pass()
        for name, component in self._updatable.items():
            gradients = []
            for parameter in component.parameters():
                gradients.append(gradient[: parameter.size].reshape(parameter.shape))
                gradient = gradient[parameter.size :]
            # A component that this minibatch does not reach has nothing to teach its preconditioners.
            if any(x.any() for x in gradients):
                steps = component.steps(gradients, _Seen(run, component, self._preconditioners, is_step_back, times))
                for change, step in zip(self.changes.pending[name], steps, strict=True):
                    change += step
        for leaf in self._leaves if self._options.store_component_stats else ():
            span = times if leaf.counts_going_back else _ALL_TIMES
            leaf.add_statistics(_Seen(run, leaf, self._preconditioners, is_step_back, span), self._rng)
        return objectives

    def _constrain(self) -> None:
        for each in self._updatable.values():
            if isinstance(each, Dense) and each.orthonormal_constraint and self._rng.random() < _CONSTRAINT_CHANCE:
                approach_orthonormal(each.weights, each.orthonormal_constraint)


def _inner(left: Array, right: Array) -> float:
    return float(np.einsum("ij,ij->i", left, right).sum(dtype=np.float64))
