"""How a learner's arguments become schedules."""

from __future__ import annotations

from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.training.schedules import IGNORE, Schedule, Setting, as_schedule, for_mean_gradient


def infer_minibatch_size(ref_minibatch_size: int | None, use_mean_gradient: bool | None) -> int | None:
    return IGNORE if use_mean_gradient and ref_minibatch_size is None else ref_minibatch_size


@entry_point
def infer_schedule(
    number_or_schedule: Setting,
    ref_minibatch_size: int | None,
    epoch_size: int | None,
    use_mean_gradient: bool | None = None,
) -> Schedule:
    """A schedule that is meant for the learner's minibatch size, unless it has one of its own."""
    if not isinstance(number_or_schedule, Schedule):
        return as_schedule(number_or_schedule, ref_minibatch_size or IGNORE, epoch_size)
    schedule = as_schedule(number_or_schedule, ref_minibatch_size)
    return for_mean_gradient(schedule) if use_mean_gradient else schedule


@entry_point
def infer_rate_and_minibatch_size(
    use_mean_gradient: bool | None, ref_minibatch_size: int | None, schedule: Setting, epoch_size: int | None
) -> tuple[Schedule, int | None]:
    size = infer_minibatch_size(ref_minibatch_size, use_mean_gradient)
    return infer_schedule(schedule, size, epoch_size, use_mean_gradient), size


@entry_point
def verify_learning_rate_type(learning_rate: Any) -> None:
    _expect_schedule(learning_rate, "the learning rate", "learning_parameter_schedule")


@entry_point
def verify_momentum_type(momentum: Any) -> None:
    _expect_schedule(momentum, "the momentum", "momentum_schedule")


def _expect_schedule(setting: Any, role: str, maker: str) -> None:
    if not isinstance(setting, Schedule):
        raise ArgumentError(f"{role} must be a schedule, not {setting!r}", hint=f"Make one with {maker}.")
