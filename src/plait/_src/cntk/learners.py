"""The built-in learners, with CNTK's signatures, defaults and numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from plait._src.base.errors import entry_point
from plait._src.base.location import warn_at_user_line
from plait._src.model.graph.stored import Parameter
from plait._src.training import rules
from plait._src.training.custom_learners import graph_learner
from plait._src.training.learner import Learner
from plait._src.training.learner_options import SLOW_VARIANCE, Common, Method, adadelta_rule, in_range, rmsprop_rule
from plait._src.training.rule_learner import RuleLearner
from plait._src.training.schedules import Setting, as_schedule, learning_parameter_schedule_per_sample, states_unit

_ONE_PER_SAMPLE = learning_parameter_schedule_per_sample(1)


class _CntkLearner(RuleLearner):
    _has_warned = False

    @entry_point
    def reset_learning_rate(self, learning_rate: Setting) -> None:
        """Follow a new schedule, from its beginning. As in CNTK, its values have the unit of those that it replaces."""
        schedule, size = as_schedule(learning_rate, None, self._epoch_size), self._rate.minibatch_size
        if states_unit(schedule) and schedule.minibatch_size != size and not self._has_warned:
            message = (
                f"this rate is for {_unit(schedule.minibatch_size)}, but as in CNTK it is taken as one for"
                f" {_unit(size)}, like the first rate of the learner made at {self._made_at}. Give both one unit"
            )
            self._has_warned = True
            warn_at_user_line(message)
        super().reset_learning_rate(replace(schedule, minibatch_size=size, is_minibatch_size_explicitly_specified=True))


def _unit(size: int) -> str:
    return {0: "a minibatch of any size", 1: "one sample"}.get(size, f"{size} samples")


@entry_point
def sgd(
    parameters: Iterable[Parameter],
    lr: Setting,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Plain gradient descent.

    In every learner here, the rule sees the gradient's sum over the minibatch, and `lr` is divided by the number of
    samples. With `minibatch_size=IGNORE` or `use_mean_gradient=True`, the rule sees the mean. A setting that is meant
    for a `minibatch_size` is rescaled for the number of samples. Without truncation, each parameter's norm is clipped.
    """
    return _CntkLearner(Method(rules.Descent()), parameters, lr, Common.among(locals()))


@entry_point
def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Gradient descent with momentum. With `unit_gain`, each new gradient is weighted by 1 - momentum."""
    return _CntkLearner(
        Method(rules.Momentum(looks_ahead=False), momentum, unit_gain), parameters, lr, Common.among(locals())
    )


@entry_point
def nesterov(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Like `momentum_sgd`, with Nesterov's look ahead."""
    return _CntkLearner(
        Method(rules.Momentum(looks_ahead=True), momentum, unit_gain), parameters, lr, Common.among(locals())
    )


@entry_point
def adagrad(
    parameters: Iterable[Parameter],
    lr: Setting,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaGrad. With `need_ave_multiplier`, each parameter's factors are divided by their mean."""
    return _CntkLearner(Method(rules.AdaGrad(need_ave_multiplier)), parameters, lr, Common.among(locals()))


@entry_point
def adadelta(
    parameters: Iterable[Parameter],
    lr: Setting = _ONE_PER_SAMPLE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaDelta. `rho` is the share of its two averages that survives each update."""
    rule = adadelta_rule(rho, epsilon)
    return _CntkLearner(Method(rule), parameters, lr, Common.among(locals()))


@entry_point
def rmsprop(
    parameters: Iterable[Parameter],
    lr: Setting,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """RMSProp, with a step size for each element. `gamma` is the share of the variance that survives each update.

    A step size is multiplied by `inc` while its gradient keeps its sign and else by `dec`, within `min` and `max`.
    With `need_ave_multiplier`, each parameter's factors are divided by their mean.
    """
    rule = rmsprop_rule(gamma, inc, dec, max, min, need_ave_multiplier)
    return _CntkLearner(Method(rule), parameters, lr, Common.among(locals()))


@entry_point
def fsadagrad(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = SLOW_VARIANCE,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Momentum on gradients that are divided by their running size per sample, by a factor of at most 10."""
    return _CntkLearner(
        Method(rules.FSAdaGrad(), momentum, unit_gain, variance_momentum), parameters, lr, Common.among(locals())
    )


@entry_point
def adam(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = SLOW_VARIANCE,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Adam, or with `adamax` its variant. Without `minibatch_size=IGNORE`, a step is about `lr` over the samples."""
    rule = rules.Adam(in_range(epsilon, "epsilon"), adamax)
    return _CntkLearner(Method(rule, momentum, unit_gain, variance_momentum), parameters, lr, Common.among(locals()))


@entry_point
def universal(update_func: Callable[[Any, Any], Any], parameters: Iterable[Parameter]) -> Learner:
    """A learner whose update is the graph `update_func(parameters, gradients)`. The gradients are sums."""
    return graph_learner(update_func, parameters, is_plain=False)
