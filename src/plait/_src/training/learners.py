"""The built-in learners. Their long signatures are CNTK's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.variable import Parameter
from plait._src.training import rules
from plait._src.training.learner import Learner
from plait._src.training.rule_learner import Common, RuleLearner, in_range
from plait._src.training.schedules import (
    Setting,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
)

_SLOW_VARIANCE = momentum_as_time_constant_schedule(720000)
_ONE_PER_SAMPLE = learning_parameter_schedule_per_sample(1)
_unit_gain = True


def default_unit_gain_value() -> bool:
    """The value last given to `set_default_unit_gain_value`, at first True."""
    return _unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    """Set what `default_unit_gain_value` returns. As in CNTK, a learner follows it only if passed it as `unit_gain`."""
    global _unit_gain
    _unit_gain = bool(value)


def _common(arguments: dict[str, Any]) -> Common:
    return Common(**{field.name: arguments[field.name] for field in fields(Common)})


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

    In every learner, `lr` multiplies the gradient's mean over the minibatch. If it is meant for a `minibatch_size`,
    it grows and shrinks with the number of samples. A list advances every `epoch_size` samples, or else each sweep.
    The penalties and the clipping threshold are per sample. Clipping limits each element or, without truncation, each
    parameter's norm. Noise is added to the parameters after each update. `use_mean_gradient=True` means
    `minibatch_size=IGNORE`.
    """
    return RuleLearner(rules.Descent(), parameters, lr, _common(locals()))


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
    return RuleLearner(rules.Momentum(looks_ahead=False), parameters, lr, _common(locals()), momentum, unit_gain)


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
    return RuleLearner(rules.Momentum(looks_ahead=True), parameters, lr, _common(locals()), momentum, unit_gain)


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
    return RuleLearner(rules.AdaGrad(need_ave_multiplier), parameters, lr, _common(locals()))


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
    rule = rules.AdaDelta(in_range(rho, "rho", 1), in_range(epsilon, "epsilon"))
    return RuleLearner(rule, parameters, lr, _common(locals()))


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
    steps = in_range(inc, "inc"), in_range(dec, "dec", 1), in_range(max, "max"), in_range(min, "min")
    if inc < 1 or min > max:
        raise ArgumentError(f"rmsprop needs inc >= 1 and min <= max, and got inc={inc}, max={max} and min={min}")
    rule = rules.RMSProp(in_range(gamma, "gamma", 1), *steps, need_ave_multiplier)
    return RuleLearner(rule, parameters, lr, _common(locals()))


@entry_point
def fsadagrad(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = _SLOW_VARIANCE,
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
    return RuleLearner(rules.FSAdaGrad(), parameters, lr, _common(locals()), momentum, unit_gain, variance_momentum)


@entry_point
def adam(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = _SLOW_VARIANCE,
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
    """Adam, or with `adamax` its variant. For the step size of the paper, pass `minibatch_size=IGNORE`."""
    rule = rules.Adam(in_range(epsilon, "epsilon"), adamax)
    return RuleLearner(rule, parameters, lr, _common(locals()), momentum, unit_gain, variance_momentum)
