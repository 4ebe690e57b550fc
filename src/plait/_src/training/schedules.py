"""Schedules: settings that change as training goes on."""

from __future__ import annotations

import bisect
import enum
import itertools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.location import warn_at_user_line

IGNORE = 0
"""As a `minibatch_size`: the setting applies to a minibatch of any size."""


class UnitType(enum.Enum):
    """What a schedule's values are meant for.

    Attributes:
        sample: One sample. A rate then multiplies the gradient's sum.
        minibatch: A minibatch of any size. A rate then multiplies the gradient's mean.
    """

    sample = "sample"
    minibatch = "minibatch"

    def __repr__(self) -> str:
        return f"UnitType.{self.name}"


@dataclass
class Schedule:
    """Each of `values` holds until its entry in `ends`, in samples or, without an `epoch_size`, in sweeps.

    The last value stays. A value is meant for `minibatch_size` samples, and is rescaled for another number.
    """

    values: tuple[float, ...]
    ends: tuple[int, ...]
    epoch_size: int = 0
    minibatch_size: int = IGNORE
    is_minibatch_size_explicitly_specified: bool = False
    """If not, a learner puts in its own."""

    def __getitem__(self, count: int) -> float:
        """The value after `count` samples, or without an epoch size after that many sweeps."""
        return self.values[min(bisect.bisect_right(self.ends, count), len(self.values) - 1)]

    def is_sweep_based(self) -> bool:
        """Whether the schedule advances at the end of each sweep over the data."""
        return not self.epoch_size

    def _at(self, samples: int, sweeps: int) -> float:
        return self[samples if self.epoch_size else sweeps]

    def _is_zero_from(self, samples: int, sweeps: int) -> bool:
        position = bisect.bisect_right(self.ends, samples if self.epoch_size else sweeps)
        return not self.values[-1] and not any(self.values[position:])

    def _starting_at(self, samples: int, sweeps: int) -> Schedule:
        return replace(self, ends=tuple(end + (samples if self.epoch_size else sweeps) for end in self.ends))


Setting: TypeAlias = float | Sequence[float | tuple[int, float]] | Schedule
"""A number, a list of numbers or of (repeats, number) pairs, or a schedule."""


def as_count(size: Any, name: str) -> int:
    """A whole number, which scripts often compute as a float. None is 0."""
    is_number: bool = isinstance(size, numbers.Real)
    if size is not None and not (is_number and size >= 0 and size % 1 == 0):
        raise ArgumentError(f"{name} must be a whole number that is not negative, not {size!r}")
    return int(size or 0)


def as_schedule(setting: Setting, minibatch_size: int | None = None, epoch_size: int | None = None) -> Schedule:
    """A copy of a schedule, whose own sizes come first, or a schedule for a number or a list."""
    size, is_explicit = as_count(minibatch_size, "minibatch_size"), minibatch_size is not None
    if isinstance(setting, Schedule):
        if setting.is_minibatch_size_explicitly_specified or not is_explicit:
            return replace(setting)
        return replace(setting, minibatch_size=size, is_minibatch_size_explicitly_specified=True)
    given: Any = setting.tolist() if isinstance(setting, np.ndarray) else setting
    pairs = [
        entry if isinstance(entry, tuple) else (1, entry) for entry in (given if isinstance(given, list) else [given])
    ]
    if not pairs or not all(len(x) == 2 and isinstance(x[1], numbers.Real) and math.isfinite(x[1]) for x in pairs):
        raise ArgumentError(
            f"a schedule must be a finite number, or a list of them or of (repeats, number) pairs, not {setting!r}"
        )
    repeats, epoch = [as_count(pair[0], "a schedule's repeats") for pair in pairs], as_count(epoch_size, "epoch_size")
    if 0 in repeats[:-1]:
        raise ArgumentError(f"only a schedule's last value may have 0 repeats, unlike in {setting!r}")
    ends = itertools.accumulate((count or 1) * (epoch or 1) for count in repeats)
    return Schedule(tuple(float(pair[1]) for pair in pairs), tuple(ends), epoch, size, is_explicit)


def for_mean_gradient(rate: Schedule) -> Schedule:
    """With `use_mean_gradient`, CNTK takes a rate for each sample as one for each minibatch."""
    return replace(rate, minibatch_size=IGNORE) if rate.minibatch_size == 1 else rate


def states_unit(setting: Setting | None) -> bool:
    """Whether a setting says how many samples it is meant for. A number or a list does not."""
    return isinstance(setting, Schedule) and setting.is_minibatch_size_explicitly_specified


def _made_by_user(setting: Setting, minibatch_size: int | None, epoch_size: int | None) -> Schedule:
    if isinstance(setting, Schedule):
        return setting
    if isinstance(setting, numbers.Real) and epoch_size is not None:
        warn_at_user_line("epoch_size has no effect on a schedule of one number")
    return as_schedule(setting, minibatch_size, epoch_size)


@entry_point
def learning_parameter_schedule(
    schedule: Setting, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """A learning rate that changes in steps. `result[n]` is its value after `n` samples, or `n` sweeps.

    Args:
        schedule: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        minibatch_size: The samples that each value is meant for: a minibatch of twice as many gets twice the rate.
            `IGNORE` is any number. Either states a unit, and so selects CNTK's conventions; None leaves the rate plain.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> rate = P.learning_parameter_schedule([(2, 0.03), (1, 0.01)], epoch_size=1000)
        >>> rate[0], rate[1999], rate[2000], rate[10**6]
        (0.03, 0.03, 0.01, 0.01)
    """
    return _made_by_user(schedule, minibatch_size, epoch_size)


@entry_point
def learning_parameter_schedule_per_sample(schedule: Setting, epoch_size: int | None = None) -> Schedule:
    """A learning rate that multiplies the gradient's sum over the samples, and not its mean.

    It states its unit, so a learner that is given it follows CNTK's conventions.

    Args:
        schedule: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> w = P.parameter(1, init=0)
        >>> _ = P.sgd([w], P.learning_parameter_schedule_per_sample(0.5)).update({w: [8]}, 4)
        >>> w.value.tolist()  # A plain rate of 0.5 would give -1.
        [-4.0]
    """
    return _made_by_user(schedule, 1, epoch_size)


@entry_point
def training_parameter_schedule(
    schedule: Setting,
    unit: UnitType | Literal["sample", "minibatch"] = UnitType.minibatch,
    epoch_size: int | None = None,
) -> Schedule:
    """A schedule for any setting of a learner, with a stated unit. As a rate, it selects CNTK's conventions.

    Args:
        schedule: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        unit: Whether each value is for one sample or for a whole minibatch.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> noise = P.training_parameter_schedule([0.1, 0], epoch_size=500)
        >>> noise[499], noise[500]
        (0.1, 0.0)
    """
    if unit not in (*UnitType, "sample", "minibatch"):
        raise ArgumentError(f"a schedule's unit must be UnitType.sample or UnitType.minibatch, not {unit!r}")
    return _made_by_user(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)


@entry_point
def learning_rate_schedule(
    lr: Setting, unit: UnitType | Literal["sample", "minibatch"], epoch_size: int | None = None
) -> Schedule:
    """A learning rate with a stated unit, which selects CNTK's conventions. This is CNTK's older spelling.

    Args:
        lr: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        unit: Whether each value is for one sample or for a whole minibatch.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> rate = P.learning_rate_schedule([0.5, 0.1], P.UnitType.minibatch, 100)
        >>> rate[99], rate[100]
        (0.5, 0.1)
    """
    return training_parameter_schedule(lr, unit, epoch_size)


@entry_point
def momentum_schedule(momentum: Setting, epoch_size: int | None = None, minibatch_size: int | None = None) -> Schedule:
    """A momentum that changes in steps: the share of an average, from 0 to 1, that survives each minibatch.

    Args:
        momentum: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.
        minibatch_size: The samples that each value is meant for: a minibatch of twice as many gets its square.
            `IGNORE` is any number, and None leaves that to the learner.

    Example:
        >>> momentum = P.momentum_schedule([0.5, 0.9], epoch_size=1000)
        >>> momentum[999], momentum[1000]
        (0.5, 0.9)
    """
    return _made_by_user(momentum, minibatch_size, epoch_size)


@entry_point
def momentum_schedule_per_sample(momentum: Setting, epoch_size: int | None = None) -> Schedule:
    """A momentum as the share of an average that survives each sample. A minibatch of `n` gets its `n`-th power.

    Args:
        momentum: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> round(P.momentum_schedule_per_sample(0.999)[0] ** 100, 3)  # For a minibatch of 100
        0.905
    """
    return _made_by_user(momentum, 1, epoch_size)


@entry_point
def momentum_as_time_constant_schedule(momentum: Setting, epoch_size: int | None = None) -> Schedule:
    """A momentum as the number of samples after which a gradient's weight has fallen to 1/e. 0 is no momentum.

    A minibatch of `n` samples gets the momentum `exp(-n / constant)`.

    Args:
        momentum: A number, or a list of numbers or of (repeats, number) pairs, whose last value stays. A schedule is
            returned as it is.
        epoch_size: The samples for which each entry of a list holds. None is a sweep over the data.

    Example:
        >>> round(P.momentum_as_time_constant_schedule(1000)[0] ** 100, 3)  # For a minibatch of 100
        0.905
    """
    if isinstance(momentum, Schedule):
        return momentum
    constants = _made_by_user(momentum, 1, epoch_size)
    if min(constants.values) < 0:
        raise ArgumentError(f"a time constant is a number of samples, and cannot be {min(constants.values):g}")
    return replace(constants, values=tuple(math.exp(-1 / n) if n else 0.0 for n in constants.values))


@entry_point
def minibatch_size_schedule(schedule: Setting, epoch_size: int = 1) -> Schedule:
    """A minibatch size that changes as a training session goes on.

    Args:
        schedule: A number of samples, or a list of them or of (repeats, number) pairs. The last value stays.
        epoch_size: The samples for which each entry of a list holds. With one number it is refused.

    Example:
        >>> sizes = P.minibatch_size_schedule([(2, 32), (1, 128)], 1000)
        >>> sizes[1999], sizes[2000]
        (32, 128)
    """
    if isinstance(schedule, numbers.Real) and epoch_size != 1:
        raise ArgumentError("epoch_size has no effect on a schedule of one minibatch size")
    sizes = as_schedule(schedule, None, epoch_size)
    if wrong := [size for size in sizes.values if size < 1 or size % 1]:
        raise ArgumentError(f"a minibatch size must be a whole number of at least 1, not {wrong[0]:g}")
    return replace(sizes, values=tuple(map(int, sizes.values)))
