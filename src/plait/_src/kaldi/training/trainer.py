"""One minibatch at a time: the objective, its gradient, the natural gradient, and the stored statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.kaldi.components import BatchNorm, Component, Updatable
from plait._src.kaldi.components.affine import Dense
from plait._src.kaldi.components.natural_gradient import Preconditioner
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.minibatches import Minibatch, Objectives, Run
from plait._src.kaldi.training.passes import Shown
from plait._src.kaldi.training.seen import SeenInMinibatch, Times
from plait._src.kaldi.training.updates import Changes, approach_orthonormal

_CONSTRAINT_CHANCE = 0.25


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


class Trainer:
    """Changes a network in place, so as to maximise the objectives of its outputs."""

    def __init__(self, network: Network, options: Options) -> None:
        self._network, self._options, self._rng = network, options, np.random.default_rng(options.srand % 2**32)
        components = network._components
        self._leaves = network._leaves()
        self._updatable = {name: x for name, x in components.items() if isinstance(x, Updatable) and x.is_updatable}
        self.changes = Changes(self._updatable, options.max_param_change)
        self._preconditioners: dict[tuple[Component, str], Preconditioner] = {}
        self._until_backstitch = int(self._rng.integers(options.backstitch_training_interval))
        if options.zero_component_stats:
            for leaf in self._leaves:
                leaf.zero_statistics()

    def train(self, minibatch: Minibatch) -> Objectives:
        """Take a step. The result has each output's objective before it, and after backstitch's step backwards."""
        options, times = self._options, self._derivative_times(minibatch)
        run = Run(self._network, minibatch, times, records=True, goes_back=True)
        seed = int(self._rng.integers(2**63))
        back = options.backstitch_training_scale if self._until_backstitch == 0 else 0
        self._until_backstitch = (self._until_backstitch - 1) % options.backstitch_training_interval
        objectives = self._propose(run, times, seed, is_step_back=bool(back))
        if back:
            self.changes.apply(-back, back, momentum=0)
            self._constrain()
            again = self._propose(run, times, seed, is_step_back=False)
            objectives |= {f"{name}_backstitch": objective for name, objective in again.items()}
        self.changes.regularize(minibatch.sequences * options.l2_regularize_factor / (1 + back))
        self.changes.apply(1 + back - options.momentum, 1 + back, options.momentum)
        if not back:
            self._constrain()
        for leaf in self._leaves:
            if isinstance(leaf, BatchNorm):
                leaf.scale_statistics(options.batchnorm_stats_scale)
        return objectives

    def _derivative_times(self, minibatch: Minibatch) -> Times:
        options = self._options
        first, last = options.min_deriv_time, options.max_deriv_time
        if options.max_deriv_time_relative is not None:
            last = options.max_deriv_time_relative + max(int(x[:, 1].max()) for x in minibatch.outputs.values())
        return Times(-math.inf if first is None else first, math.inf if last is None else last)

    def _propose(self, run: Run, times: Times, seed: int, is_step_back: bool) -> Objectives:
        """Add a minibatch's steps to the pending change. Equal seeds give equal dropout."""

        def observe(name: str, gradients: list[Array], shown: list[Shown]) -> None:
            component = self._network._components[name]
            seen = SeenInMinibatch(run.plan, shown, component, times, self._preconditioners, is_step_back)
            # A component that this minibatch does not reach has nothing to teach its preconditioners.
            if name in self._updatable and any(x.any() for x in gradients):
                steps = self._updatable[name].steps(gradients, seen)
                for change, step in zip(self.changes.pending[name], steps, strict=True):
                    change += step
            for leaf in component.leaves() if self._options.store_component_stats else ():
                span = times if leaf.counts_going_back else Times()
                leaf.add_statistics(replace(seen, component=leaf, times=span), self._rng)

        return run(np.random.default_rng(seed), observe)

    def _constrain(self) -> None:
        for each in self._updatable.values():
            if isinstance(each, Dense) and each.orthonormal_constraint and self._rng.random() < _CONSTRAINT_CHANCE:
                approach_orthonormal(each.weights, each.orthonormal_constraint)
