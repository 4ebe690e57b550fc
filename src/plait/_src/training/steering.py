"""A learner and a trainer for a front end that runs the epochs itself, as BrainScript's SGD does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait._src.model.graph.variable import Parameter, Variable
from plait._src.training.rule_learner import RuleLearner
from plait._src.training.schedules import Schedule
from plait._src.training.trainer import Trainer


class SteeredLearner(RuleLearner):
    def single_out(self, multipliers: Mapping[Parameter, float], unregularized: set[Variable]) -> None:
        """Before the first step, give parameters factors on the rate, and exempt some from regularisation."""
        self._multipliers, self._unregularized = dict(multipliers), unregularized

    def reset_momentum(self, momentum: Schedule) -> None:
        self._method.momentum = momentum
        self._refresh()

    def forget_gradients(self) -> None:
        self._reset_state()


class SteeredTrainer(Trainer):
    def _train(self, arguments: Any, wanted: tuple[Variable, ...], ends_sweep: bool) -> Any:
        """The front end adds up the workers' outputs, so only one keeps those that they have already pooled."""
        result = super()._train(arguments, wanted, ends_sweep)
        if wanted and self._team and self._team.repeats_another:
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
