"""The built-in learners. With a plain rate each is its paper's, and with a stated unit it is CNTK's.

An argument whose default differs between the two is None.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.stored import Parameter
from plait._src.training import rules
from plait._src.training.learner import Learner
from plait._src.training.learner_options import SLOW_VARIANCE, Common, Method, adadelta_rule, in_range, rmsprop_rule
from plait._src.training.rule_learner import RuleLearner
from plait._src.training.schedules import Setting, states_unit

_unit_gain = True


def default_unit_gain_value() -> bool:
    """The value last given to `set_default_unit_gain_value`, at first True. CNTK's scripts pass it as `unit_gain`."""
    return _unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    """Make `default_unit_gain_value` return `value`. As in CNTK, no learner reads it by itself."""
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
    """Gradient descent, like `torch.optim.SGD`. Every built-in learner takes these arguments.

    For each parameter `w`, and the gradient `g` of the mean loss::

        w -= lr * g

    So a plain rate means what it does in PyTorch, whatever the minibatch's size. The mean is over frames if the loss
    has a sequence axis, and otherwise over samples or sequences. The options act in this order: clipping, L2, the
    rule, noise, L1. The two penalties amount to `l1 * abs(w) + l2 * w * w / 2` in the mean loss. Rules that square a
    gradient first cut its elements to `2**60` (`2**508` in float64), so that no variance overflows.

    Without L1, L2 or noise, a step on a large embedding costs only the rows that were looked up.

    A learner follows **CNTK's conventions**, as those of `cntk` do, if it is given `minibatch_size`,
    `use_mean_gradient`, or a rate that states its unit, such as `learning_parameter_schedule_per_sample`. Then `g` is
    the gradient's sum over the minibatch's `n` samples, and before any rule::

        k = n, or with minibatch_size=IGNORE: k = 1 and g = g / n
        the clipping threshold, and the weights of L1 and L2, are multiplied by k
        lr = lr / k
        lr = lr * n / R                  # if it is meant for R samples
        momentum = momentum ** (n / R)   # likewise, and so variance_momentum

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule. A list's last value stays. At a rate of 0 the
            parameters stand still, while schedules, counts and the averages of `adam` and its like go on.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate. It stops at 0, which leaves
            exact zeros.
        l2_regularization_weight: This times `w` is added to `g`, like PyTorch's `weight_decay`.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update. A list
            advances with each sweep, whatever `epoch_size` is.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient: CNTK's older option. True stands for `minibatch_size=IGNORE`, and takes a rate for each
            sample as one for each minibatch. False only selects CNTK's conventions.
        minibatch_size: `R` above, for each setting that states no unit of its own. With `IGNORE` such settings suit a
            minibatch of any size, and the rule sees the mean gradient.
        epoch_size: The samples after which a list of rates or momenta advances. None is each sweep over the data.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> trainer = P.Trainer(None, P.squared_error(w, x), P.sgd([w], 0.25))
        >>> trainer.train_minibatch({x: [[1], [3]]})  # The mean gradient is -4.
        True
        >>> w.value.tolist()
        [1.0]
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
    """Gradient descent with momentum, like `torch.optim.SGD(momentum=0.9)`.

    For each parameter `w`, the gradient `g` of the mean loss, and a velocity `m` that starts at 0::

        m = momentum * m + c * lr * g    # c is 1, or with unit gain 1 - momentum
        w -= m

    As in the papers, a new rate applies only to new gradients; PyTorch also applies it to the velocity. Under CNTK's
    conventions the rule is the same, on the summed gradient, and unit gain is the default.

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        momentum: The share of `m` that survives each update: a number, a list or a schedule.
        unit_gain: Whether `c` is `1 - momentum`, and not 1. None means that it is if `momentum` states its unit, or
            under CNTK's conventions.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.momentum_sgd([w], 0.1, 0.5)
        >>> for _ in range(2):
        ...     _ = learner.update({w: [1]}, 1)
        >>> w.value.round(3).tolist()  # Steps of 0.1 and 0.15
        [-0.25]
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
    """Gradient descent with Nesterov's momentum, like `torch.optim.SGD(momentum=0.9, nesterov=True)`.

    For each parameter `w`, the gradient `g` of the mean loss, and a velocity `m` that starts at 0::

        m = momentum * m + c * lr * g    # c is 1, or with unit gain 1 - momentum
        w -= momentum * m + c * lr * g

    As in the papers, a new rate applies only to new gradients; PyTorch also applies it to the velocity. Under CNTK's
    conventions the rule is the same, on the summed gradient, and unit gain is the default.

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        momentum: The share of `m` that survives each update: a number, a list or a schedule.
        unit_gain: Whether `c` is `1 - momentum`, and not 1. None means that it is if `momentum` states its unit, or
            under CNTK's conventions.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.nesterov([w], 0.1, 0.5)
        >>> for _ in range(2):
        ...     _ = learner.update({w: [1]}, 1)
        >>> w.value.round(3).tolist()  # Steps of 0.15 and 0.175
        [-0.325]
    """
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
    """AdaGrad, like `torch.optim.Adagrad`: an element's steps shrink as its squared gradients add up.

    For each parameter `w`, the gradient `g` of the mean loss, and a sum `v` that starts at 0::

        v += g * g
        s = 1 / sqrt(v + 1e-16)
        w -= lr * g * s / a

    `a` is 1 or, with `need_ave_multiplier`, the mean of `s` over the elements of `w` that have had a gradient.

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        need_ave_multiplier: Whether to divide by that mean. None means only under CNTK's conventions. Without it, a
            step on a large embedding costs only the rows that were looked up, as with `sgd`.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.adagrad([w], 1)
        >>> for _ in range(2):
        ...     _ = learner.update({w: [5]}, 1)
        >>> w.value.round(3).tolist()  # Steps of 1 and 1 / sqrt(2)
        [-1.707]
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
    """AdaDelta, like `torch.optim.Adadelta(rho=0.95)`: the size of a step follows that of recent steps.

    For each parameter `w`, the gradient `g` of the mean loss, and averages `v` and `u` that start at 0::

        v = rho * v + (1 - rho) * g * g
        d = g * sqrt(u + epsilon) / sqrt(v + epsilon)
        u = rho * u + (1 - rho) * d * d
        w -= lr * d

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: A factor on each step, which the paper leaves at 1: a number, a list or a schedule.
        rho: The share of the two averages that survives each update.
        epsilon: It sets the size of the first steps. None is 1e-6, or under CNTK's conventions 1e-8.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.adadelta([w], rho=0.75, epsilon=1e-4)
        >>> learner.update({w: [50]}, 1)
        True
        >>> w.value.round(3).tolist()  # About sqrt(epsilon / (1 - rho))
        [-0.02]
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
    """RMSProp, like `torch.optim.RMSprop(alpha=0.9)`: each gradient is divided by its recent size.

    For each parameter `w`, the gradient `g` of the mean loss, and a variance `v` that starts at 0::

        v = gamma * v + (1 - gamma) * g * g
        w -= lr * g / (sqrt(v) + 1e-8)

    With all of `inc`, `dec`, `max` and `min` it is CNTK's rule. `v` then starts at the first `g * g`, and each element
    has a step size `u` that starts at 0.02::

        u = u * inc, at most max         # where g has kept its sign
        u = u * dec, at least min        # elsewhere
        s = u / sqrt(v + 1e-6)
        w -= lr * g * s / a              # a is 1, or with need_ave_multiplier the mean of s over w

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        gamma: The share of the variance that survives each update.
        inc, dec: The factors on a step size: at least 1, and at most 1.
        max, min: The limits of a step size.
        need_ave_multiplier: Whether to divide by that mean, which needs the step sizes. None means only under CNTK's
            conventions.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.rmsprop([w], 0.1, gamma=0.75)
        >>> learner.update({w: [50]}, 1)
        True
        >>> w.value.round(3).tolist()  # lr / sqrt(1 - gamma)
        [-0.2]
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
    """Momentum on gradients that are divided by their running size, by a factor of at most 10.

    For each parameter `w`, the gradient `g` of the mean loss, and averages `v` and `m` that start at 0::

        v = b * v + (1 - b) * g * g      # b is variance_momentum
        N = 1 - b**t                     # t counts updates from 1
        m = momentum * m + (1 - momentum) * g * min(10, sqrt(N / v))
        w -= lr * m

    Under CNTK's conventions `N` is a running count of samples: `N = b * N + (1 - b) * n` for a minibatch of `n`.

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        momentum: The share of `m` that survives each update: a number, a list or a schedule.
        unit_gain: If False, a new gradient is not weighted by `1 - momentum`.
        variance_momentum: The share of `v` that survives each update. None is 0.999, or under CNTK's conventions a
            time constant of 720,000 samples.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.fsadagrad([w], 1, 0.75)
        >>> learner.update({w: [50]}, 1)
        True
        >>> w.value.round(3).tolist()  # lr * (1 - momentum)
        [-0.25]
    """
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
    """Adam, like `torch.optim.Adam`. `adam(model.parameters, 1e-3)` is a good first choice of learner.

    For each parameter `w`, the gradient `g` of the mean loss, and averages `m` and `v` that start at 0::

        m = b1 * m + (1 - b1) * g        # b1 is momentum
        v = b2 * v + (1 - b2) * g * g    # b2 is variance_momentum
        w -= lr * m / (1 - b1**t) / (sqrt(v / (1 - b2**t)) + epsilon)

    `t` counts updates from 1. With `adamax`, like `torch.optim.Adamax`::

        v = max(b2 * v, abs(g))
        w -= lr * m / (1 - b1**t) / (v + epsilon)

    Under CNTK's conventions Adam adds `epsilon` before it corrects the variance. Without `minibatch_size=IGNORE`, a
    step is then about the given rate over the number of samples::

        w -= lr * sqrt(1 - b2**t) / (1 - b1**t) * m / (sqrt(v) + epsilon)

    Args:
        parameters: What to update, usually `model.parameters`.
        lr: The learning rate: a number, a list or a schedule.
        momentum: The share of `m` that survives each update: a number, a list or a schedule.
        unit_gain: If False, a new gradient is not weighted by `1 - momentum`.
        variance_momentum: The share of `v` that survives each update. None is 0.999, or under CNTK's conventions a
            time constant of 720,000 samples.
        epsilon: It keeps the divisor above 0.
        adamax: Whether to divide by the largest recent gradient.
        l1_regularization_weight: After each step, `w` shrinks by this times the rate, and stops at 0.
        l2_regularization_weight: This times `w` is added to `g`, after clipping.
        gaussian_noise_injection_std_dev: The size of the noise that is added to `w` after each update.
        gradient_clipping_threshold_per_sample: A limit on each element of `g`.
        gradient_clipping_with_truncation: If False, that limit is on the norm of each parameter's `g`.
        use_mean_gradient, minibatch_size: Either one selects CNTK's conventions, which `sgd` describes.
        epoch_size: The samples after which a list of settings advances. None is each sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0, dtype=np.float64)
        >>> learner = P.adam([w], 0.1)
        >>> for _ in range(3):
        ...     _ = learner.update({w: [50]}, 1)
        >>> w.value.round(3).tolist()  # A steady gradient of any size gives steps of lr.
        [-0.3]
    """
    rule = rules.Adam(in_range(epsilon, "epsilon"), adamax)
    paper_rule = rule if adamax else rules.PaperAdam(rule.epsilon)
    paper = Method(paper_rule, momentum, unit_gain, _given(variance_momentum, 0.999))
    cntk = Method(rule, momentum, unit_gain, _given(variance_momentum, SLOW_VARIANCE))
    return _learner(parameters, lr, Common.among(locals()), paper, cntk)
