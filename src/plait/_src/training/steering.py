"""A learner and a trainer for a front end that runs the epochs itself, as BrainScript's SGD does."""

from __future__ import annotations

from collections.abc import Mapping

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
    @property
    def partition(self) -> tuple[int, int]:
        return self._partition

    def synchronize(self) -> None:
        self._synchronize()

    def prepare_checkpoint(self) -> None:
        self._prepare_checkpoint()
