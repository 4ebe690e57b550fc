"""What a built-in learner is made from: a rule with its momenta, and the options that all rules share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.training.rules import AdaDelta, RMSProp, Rule
from plait._src.training.schedules import Schedule, Setting, as_schedule, momentum_as_time_constant_schedule

SLOW_VARIANCE = momentum_as_time_constant_schedule(720000)
"""CNTK's default for `variance_momentum`."""


@dataclass(frozen=True)
class Method:
    """A rule, and the settings of its running averages."""

    rule: Rule
    momentum: Setting = 0
    unit_gain: bool = True
    variance_momentum: Setting = 0


@dataclass(frozen=True)
class Common:
    """The arguments that every built-in learner takes."""

    l1_regularization_weight: float
    l2_regularization_weight: float
    gaussian_noise_injection_std_dev: Setting
    gradient_clipping_threshold_per_sample: float
    gradient_clipping_with_truncation: bool
    use_mean_gradient: bool | None
    minibatch_size: int | None
    epoch_size: int | None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Common:
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


def in_range(value: Any, name: str, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most:
        limits = "of at least 0" if most == math.inf else f"from 0 to {most}"
        raise ArgumentError(f"{name} must be a number {limits}, not {value!r}")
    return float(value)


def as_momentum(setting: Setting, name: str, minibatch_size: int | None, epoch_size: int | None) -> Schedule:
    schedule = as_schedule(setting, minibatch_size, epoch_size)
    if wrong := [value for value in schedule.values if not 0 <= value <= 1]:
        raise ArgumentError(
            f"{name} must be from 0 to 1, not {wrong[0]:g}",
            hint="For a number of samples, use momentum_as_time_constant_schedule." if wrong[0] > 1 else "",
        )
    return schedule


def adadelta_rule(rho: float, epsilon: float) -> AdaDelta:
    return AdaDelta(in_range(rho, "rho", 1), in_range(epsilon, "epsilon"))


def rmsprop_rule(gamma: float, inc: Any, dec: Any, max: Any, min: Any, normalizes: bool) -> RMSProp:
    steps = in_range(inc, "inc"), in_range(dec, "dec", 1), in_range(max, "max"), in_range(min, "min")
    if inc < 1 or min > max:
        raise ArgumentError(f"rmsprop needs inc >= 1 and min <= max, and got inc={inc}, max={max} and min={min}")
    return RMSProp(in_range(gamma, "gamma", 1), *steps, normalizes)
