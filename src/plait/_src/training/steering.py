"""A learner and a trainer for a front end that runs the epochs itself, as BrainScript's SGD does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait._src.engine.ir.types import Array
from plait._src.engine.ir.value import Value
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.rule_learner import RuleLearner
from plait._src.training.schedules import Schedule
from plait._src.training.touched_rows import Touched
from plait._src.training.trainer import Trainer


class SteeredLearner(RuleLearner):
    _given_samples: Array | None = None

    def count_with(self, samples: Array) -> None:
        """Before the first step, give the scalar that will hold each minibatch's size, in place of the loss's count."""
        self._given_samples = samples

    def _build_update(self, context: Lowering, gradients: Sequence[Value], samples: Value, touched: Touched) -> None:
        if self._given_samples is not None:
            samples = context.array_input(self._given_samples)
        super()._build_update(context, gradients, samples, touched)

    def single_out(self, multipliers: Mapping[Parameter, float], unregularized: set[Variable]) -> None:
        """Before the first step, give parameters factors on the rate, and exempt some from regularisation."""
        self._multipliers, self._unregularized = dict(multipliers), unregularized

    def reset_momentum(self, momentum: Schedule) -> None:
        self._method.momentum = momentum
        self._refresh()

    def forget_gradients(self) -> None:
        self._reset_state()


class SteeredTrainer(Trainer):
    def _train(self, arguments: Any, requests: Sequence[Any], ends_sweep: bool) -> Any:
        """The front end adds up the workers' outputs, so only one keeps those that they have already pooled."""
        result = super()._train(arguments, requests, ends_sweep)
        if requests and self._peers and self._peers.repeats_another:
            for variable, value in result[1].items():
                if value is not None and not variable.dynamic_axes:
                    value[...] = 0
        return result

    @property
    def partition(self) -> tuple[int, int]:
        return self._partition

    def synchronize(self) -> None:
        self._synchronize()

    def prepare_checkpoint(self) -> None:
        self._prepare_checkpoint()
