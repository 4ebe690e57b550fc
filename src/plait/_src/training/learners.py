"""The built-in learners. With a plain rate each is its paper's, and with a stated unit it is CNTK's.

An argument whose default differs between the two is None.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.variable import Parameter
from plait._src.training import rules
from plait._src.training.learner import Learner
from plait._src.training.learner_options import SLOW_VARIANCE, Common, Method, adadelta_rule, in_range, rmsprop_rule
from plait._src.training.rule_learner import RuleLearner
from plait._src.training.schedules import Setting, states_unit

_unit_gain = True


def default_unit_gain_value() -> bool:
    """The value last given to `set_default_unit_gain_value`, at first True."""
    return _unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    """Set what `default_unit_gain_value` returns. As in CNTK, a learner follows it only if passed it as `unit_gain`."""
    global _unit_gain
    _unit_gain = bool(value)


def _learner(parameters: Iterable[Parameter], lr: Setting, common: Common, paper: Method, cntk: Method) -> Learner:
    if states_unit(lr) or common.minibatch_size is not None or common.use_mean_gradient is not None:
        return RuleLearner(cntk, parameters, lr, common)
    return RuleLearner(cntk, parameters, lr, common, plain=paper)


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value


def _with_momentum(rule: rules.Rule, momentum: Setting, unit_gain: bool | None) -> tuple[Method, Method]:
    # Without unit gain, a momentum that is counted in samples would tie the step's size to the minibatch's.
    paper = Method(rule, momentum, _given(unit_gain, states_unit(momentum)))
    return paper, Method(rule, momentum, _given(unit_gain, True))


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
    """Gradient descent, as in `sgd(model.parameters, 0.1)`. All the built-in learners share these arguments.

    `lr` is a number, a list or a schedule, and applies to the gradient of the mean loss. A list advances every
    `epoch_size` samples, or else each sweep. The penalties add `l1 * abs(w) + l2 * w * w / 2` to the mean loss.
    Clipping limits each element of the gradient or, without truncation, each parameter's norm.
    Noise is added to the parameters after each update.

    If `lr` states its unit, or `minibatch_size` or `use_mean_gradient` is given, the learner is that of `cntk`.
    """
    method = Method(rules.Descent())
    return _learner(parameters, lr, Common.among(locals()), paper=method, cntk=method)


@entry_point
def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting = 0.9,
    unit_gain: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Gradient descent with momentum: `m = momentum * m + lr * g`, and `w -= m`. See `sgd` for the other arguments.

    With `unit_gain`, `g` is weighted by 1 - momentum. That is the default only if a setting states its unit.
    """
    paper, cntk = _with_momentum(rules.Momentum(looks_ahead=False), momentum, unit_gain)
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def nesterov(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting = 0.9,
    unit_gain: bool | None = None,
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
    paper, cntk = _with_momentum(rules.Momentum(looks_ahead=True), momentum, unit_gain)
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def adagrad(
    parameters: Iterable[Parameter],
    lr: Setting,
    need_ave_multiplier: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaGrad, as in `adagrad(model.parameters, 0.01)`. See `sgd` for the other arguments.

    With `need_ave_multiplier`, each parameter's factors are divided by their mean.
    """
    paper = Method(rules.AdaGrad(_given(need_ave_multiplier, False)))
    cntk = Method(rules.AdaGrad(_given(need_ave_multiplier, True)))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def adadelta(
    parameters: Iterable[Parameter],
    lr: Setting = 1.0,
    rho: float = 0.95,
    epsilon: float | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaDelta, as in `adadelta(model.parameters)`. See `sgd` for the other arguments.

    `rho` is the share of its two averages that survives each update. `epsilon` is 1e-6 unless given.
    """
    paper = Method(adadelta_rule(rho, _given(epsilon, 1e-6)))
    cntk = Method(adadelta_rule(rho, _given(epsilon, 1e-8)))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def rmsprop(
    parameters: Iterable[Parameter],
    lr: Setting,
    gamma: float = 0.9,
    inc: float | None = None,
    dec: float | None = None,
    max: float | None = None,
    min: float | None = None,
    need_ave_multiplier: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """RMSProp, as in `rmsprop(model.parameters, 1e-3)`. See `sgd` for the other arguments.

    `gamma` is the share of the variance that survives each update. With all of `inc`, `dec`, `max` and `min`, each
    element also has a step size, which is multiplied by `inc` while its gradient keeps its sign and else by `dec`.
    With them and `need_ave_multiplier`, each parameter's factors are divided by their mean.
    """
    steps = inc, dec, max, min
    if None not in steps:
        paper = Method(rmsprop_rule(gamma, *steps, _given(need_ave_multiplier, False)))
        cntk = Method(rmsprop_rule(gamma, *steps, _given(need_ave_multiplier, True)))
    elif need_ave_multiplier or any(step is not None for step in steps):
        raise ArgumentError("rmsprop's step sizes, and need_ave_multiplier, need all of inc, dec, max and min")
    else:
        paper = cntk = Method(rules.BasicRMSProp(in_range(gamma, "gamma", 1)))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def fsadagrad(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting = 0.9,
    unit_gain: bool = True,
    variance_momentum: Setting | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Setting = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Momentum on gradients that are divided by their running size, by a factor of at most 10. See `adam`."""
    paper = Method(rules.FSAdaGrad(), momentum, unit_gain, _given(variance_momentum, 0.999))
    cntk = replace(paper, variance_momentum=_given(variance_momentum, SLOW_VARIANCE))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)


@entry_point
def adam(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting = 0.9,
    unit_gain: bool = True,
    variance_momentum: Setting | None = None,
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
    """Adam, as in `adam(model.parameters, 1e-3)`, or with `adamax` its variant. See `sgd` for the other arguments.

    `momentum` and `variance_momentum` are the paper's betas; the second is 0.999 unless given.
    Without `unit_gain`, each new gradient is not weighted by 1 - momentum.
    """
    rule = rules.Adam(in_range(epsilon, "epsilon"), adamax)
    paper_rule = rule if adamax else rules.PaperAdam(rule.epsilon)
    paper = Method(paper_rule, momentum, unit_gain, _given(variance_momentum, 0.999))
    cntk = Method(rule, momentum, unit_gain, _given(variance_momentum, SLOW_VARIANCE))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)
