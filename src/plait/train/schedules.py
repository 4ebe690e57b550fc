"""Schedules: settings of a learner that change as training goes on."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from plait.ir.errors import ArgumentError, entry_point

IGNORE = 0
"""As a `minibatch_size`: the setting applies to a minibatch of any size."""


@dataclass(frozen=True)
class Schedule:
    """Each value holds for `epoch_size` samples, or without one for a sweep over the data. The last one stays.

    A value is meant for `minibatch_size` samples, and is rescaled for a minibatch of another size.
    """

    values: tuple[float, ...]
    epoch_size: int | None = None
    minibatch_size: int | None = None

    def __getitem__(self, count: int) -> float:
        """The value after `count` samples, or without an epoch size after that many sweeps."""
        return self.values[min(count // (self.epoch_size or 1), len(self.values) - 1)]

    def at(self, samples: int, sweeps: int) -> float:
        return self[samples if self.epoch_size else sweeps]


def as_schedule(setting: Any, minibatch_size: int | None = None, epoch_size: int | None = None) -> Schedule:
    """A number, a list of numbers or of (repeats, number) pairs, or a schedule, whose own sizes come first."""
    if isinstance(setting, Schedule):
        return setting if setting.minibatch_size is not None else replace(setting, minibatch_size=minibatch_size)
    values: list[Any] = []
    for entry in setting if isinstance(setting, list) else [setting]:
        values += [entry[1]] * entry[0] if isinstance(entry, tuple) else [entry]
    if not values or not all(isinstance(value, numbers.Real) for value in values):
        raise ArgumentError(f"a schedule must be a number or a list of numbers, not {setting!r}")
    return Schedule(tuple(map(float, values)), epoch_size, minibatch_size)


@entry_point
def learning_parameter_schedule(
    schedule: float | Sequence[Any], minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """A learning rate for each `epoch_size` samples, meant for minibatches of `minibatch_size`."""
    return as_schedule(schedule, minibatch_size, epoch_size)


@entry_point
def learning_parameter_schedule_per_sample(schedule: float | Sequence[Any], epoch_size: int | None = None) -> Schedule:
    """A learning rate that multiplies the gradient's sum over the samples, and not its mean."""
    return as_schedule(schedule, 1, epoch_size)


@entry_point
def momentum_schedule(
    momentum: float | Sequence[Any], epoch_size: int | None = None, minibatch_size: int | None = None
) -> Schedule:
    """The share of an average that survives each minibatch, or each `minibatch_size` samples."""
    return as_schedule(momentum, minibatch_size, epoch_size)


@entry_point
def momentum_as_time_constant_schedule(momentum: float | Sequence[Any], epoch_size: int | None = None) -> Schedule:
    """Momentum given as the number of samples after which a gradient's weight has fallen to 1/e."""
    constants = as_schedule(momentum, 1, epoch_size)
    return replace(constants, values=tuple(math.exp(-1 / n) if n else 0.0 for n in constants.values))
