"""Schedules: settings that change as training goes on."""

from __future__ import annotations

import bisect
import enum
import itertools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.location import warn_at_user_line

IGNORE = 0
"""As a `minibatch_size`: the setting applies to a minibatch of any size."""

Setting: TypeAlias = "float | Sequence[float | tuple[int, float]] | Schedule"


class UnitType(enum.Enum):
    """What a schedule's values are meant for: one sample, or a minibatch of any size."""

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
    """A learning rate for each `epoch_size` samples, or for each sweep, meant for minibatches of `minibatch_size`.

    `schedule` is a number, or a list of numbers or of (repeats, number) pairs. The last value stays.
    """
    return _made_by_user(schedule, minibatch_size, epoch_size)


@entry_point
def learning_parameter_schedule_per_sample(schedule: Setting, epoch_size: int | None = None) -> Schedule:
    """A learning rate that multiplies the gradient's sum over the samples, and not its mean."""
    return _made_by_user(schedule, 1, epoch_size)


@entry_point
def training_parameter_schedule(
    schedule: Setting, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """A schedule whose values are for one sample or for a whole minibatch, as `unit` says."""
    if unit not in (*UnitType, "sample", "minibatch"):
        raise ArgumentError(f"a schedule's unit must be UnitType.sample or UnitType.minibatch, not {unit!r}")
    return _made_by_user(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)


@entry_point
def learning_rate_schedule(lr: Setting, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """A learning rate for one sample or for a whole minibatch, as `unit` says."""
    return training_parameter_schedule(lr, unit, epoch_size)


@entry_point
def momentum_schedule(momentum: Setting, epoch_size: int | None = None, minibatch_size: int | None = None) -> Schedule:
    """The share of an average that survives each minibatch, or each `minibatch_size` samples."""
    return _made_by_user(momentum, minibatch_size, epoch_size)


@entry_point
def momentum_schedule_per_sample(momentum: Setting, epoch_size: int | None = None) -> Schedule:
    """The share of an average that survives each sample."""
    return _made_by_user(momentum, 1, epoch_size)


@entry_point
def momentum_as_time_constant_schedule(momentum: Setting, epoch_size: int | None = None) -> Schedule:
    """Momentum given as the number of samples after which a gradient's weight has fallen to 1/e."""
    if isinstance(momentum, Schedule):
        return momentum
    constants = _made_by_user(momentum, 1, epoch_size)
    if min(constants.values) < 0:
        raise ArgumentError(f"a time constant is a number of samples, and cannot be {min(constants.values):g}")
    return replace(constants, values=tuple(math.exp(-1 / n) if n else 0.0 for n in constants.values))


@entry_point
def minibatch_size_schedule(schedule: Setting, epoch_size: int = 1) -> Schedule:
    """A minibatch size for each `epoch_size` samples: a number, or a list of numbers or of (repeats, number) pairs."""
    if isinstance(schedule, numbers.Real) and epoch_size != 1:
        raise ArgumentError("epoch_size has no effect on a schedule of one minibatch size")
    sizes = as_schedule(schedule, None, epoch_size)
    if wrong := [size for size in sizes.values if size < 1 or size % 1]:
        raise ArgumentError(f"a minibatch size must be a whole number of at least 1, not {wrong[0]:g}")
    return replace(sizes, values=tuple(map(int, sizes.values)))
