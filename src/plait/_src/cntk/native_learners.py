"""The learners of CNTK's native module, which take their shared options as one object. Libraries build on them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from plait._src.base.errors import UnsupportedError, entry_point
from plait._src.cntk import learners
from plait._src.model.graph.stored import Parameter
from plait._src.training.learner import MINIBATCH_SIZE_KEY, Learner
from plait._src.training.learner_options import SLOW_VARIANCE
from plait._src.training.schedules import Schedule, Setting, as_schedule

SizeTWrapper = int
"""CNTK needed this to tell its bindings which kind of integer was meant."""

training_double_parameter_schedule = Schedule


@dataclass(slots=True)
class AdditionalLearningOptions:
    """What every learner takes. `dict_options` may hold a size under the key `Learner._MINIBATCH_SIZE`."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: Setting = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    dict_options: dict[str, Any] = field(default_factory=dict)


_Options = AdditionalLearningOptions | None


def _keywords(options: _Options) -> dict[str, Any]:
    options = options or AdditionalLearningOptions()
    if unknown := [key for key in options.dict_options if key != MINIBATCH_SIZE_KEY]:
        raise UnsupportedError(f"the learner's option {unknown[0]!r} is not supported")
    return {
        "l1_regularization_weight": options.l1_regularization_weight,
        "l2_regularization_weight": options.l2_regularization_weight,
        "gaussian_noise_injection_std_dev": options.gaussian_noise_injection_std_dev,
        "gradient_clipping_threshold_per_sample": options.gradient_clipping_threshold_per_sample,
        "gradient_clipping_with_truncation": options.gradient_clipping_with_truncation,
        "minibatch_size": options.dict_options.get(MINIBATCH_SIZE_KEY),
    }


def _final(setting: Setting) -> Schedule:
    """Unlike the public learners, these never put their own minibatch size into a schedule."""
    return replace(as_schedule(setting), is_minibatch_size_explicitly_specified=True)


@entry_point
def sgd_learner(parameters: Iterable[Parameter], lr: Setting, options: _Options = None) -> Learner:
    return learners.sgd(parameters, _final(lr), **_keywords(options))


@entry_point
def momentum_sgd_learner(
    parameters: Iterable[Parameter], lr: Setting, momentum: Setting, unit_gain: bool = True, options: _Options = None
) -> Learner:
    return learners.momentum_sgd(parameters, _final(lr), _final(momentum), unit_gain, **_keywords(options))


@entry_point
def nesterov_learner(
    parameters: Iterable[Parameter], lr: Setting, momentum: Setting, unit_gain: bool = True, options: _Options = None
) -> Learner:
    return learners.nesterov(parameters, _final(lr), _final(momentum), unit_gain, **_keywords(options))


@entry_point
def ada_grad_learner(
    parameters: Iterable[Parameter], lr: Setting, need_ave_multiplier: bool = True, options: _Options = None
) -> Learner:
    return learners.adagrad(parameters, _final(lr), need_ave_multiplier, **_keywords(options))


@entry_point
def ada_delta_learner(
    parameters: Iterable[Parameter], lr: Setting, rho: float = 0.95, epsilon: float = 1e-8, options: _Options = None
) -> Learner:
    return learners.adadelta(parameters, _final(lr), rho, epsilon, **_keywords(options))


@entry_point
def rmsprop_learner(
    parameters: Iterable[Parameter],
    lr: Setting,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    options: _Options = None,
) -> Learner:
    return learners.rmsprop(
        parameters, _final(lr), gamma, inc, dec, max, min, need_ave_multiplier, **_keywords(options)
    )


@entry_point
def fsada_grad_learner(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = SLOW_VARIANCE,
    options: _Options = None,
) -> Learner:
    return learners.fsadagrad(
        parameters, _final(lr), _final(momentum), unit_gain, _final(variance_momentum), **_keywords(options)
    )


@entry_point
def adam_learner(
    parameters: Iterable[Parameter],
    lr: Setting,
    momentum: Setting,
    unit_gain: bool = True,
    variance_momentum: Setting = SLOW_VARIANCE,
    epsilon: float = 1e-8,
    adamax: bool = False,
    options: _Options = None,
) -> Learner:
    keywords: dict[str, Any] = {**_keywords(options), "epsilon": epsilon, "adamax": adamax}
    return learners.adam(parameters, _final(lr), _final(momentum), unit_gain, _final(variance_momentum), **keywords)


__all__ = [
    "AdditionalLearningOptions",
    "SizeTWrapper",
    "ada_delta_learner",
    "ada_grad_learner",
    "adam_learner",
    "fsada_grad_learner",
    "momentum_sgd_learner",
    "nesterov_learner",
    "rmsprop_learner",
    "sgd_learner",
    "training_double_parameter_schedule",
]
