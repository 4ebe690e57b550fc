"""The built-in learners.

A rate multiplies the gradient's mean over the minibatch, unless its schedule or the learner has a `minibatch_size`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from plait.graph.variable import Parameter
from plait.ir.errors import entry_point
from plait.train import rules
from plait.train.learner import Learner, Regularization
from plait.train.schedules import momentum_as_time_constant_schedule

_SLOW_VARIANCE = momentum_as_time_constant_schedule(720000)


@entry_point
def sgd(
    parameters: Iterable[Parameter], lr: Any, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Learner:
    """Plain gradient descent."""
    return Learner(rules.Descent(), parameters, [lr, 0, 0], Regularization(), True, minibatch_size, epoch_size)


@entry_point
def adam(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _SLOW_VARIANCE,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    *,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Adam. For the step size of its paper, pass `minibatch_size=IGNORE`."""
    regularization = Regularization(
        l1_regularization_weight,
        l2_regularization_weight,
        gradient_clipping_threshold_per_sample,
        gradient_clipping_with_truncation,
    )
    schedules = lr, momentum, variance_momentum
    return Learner(
        rules.Adam(epsilon, adamax), parameters, schedules, regularization, unit_gain, minibatch_size, epoch_size
    )
