"""Learners and schedules."""

from plait.train.learner import Learner
from plait.train.learners import adam, sgd
from plait.train.schedules import (
    IGNORE,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
    momentum_schedule,
)

__all__: list[str] = [
    "IGNORE",
    "Learner",
    "adam",
    "learning_parameter_schedule",
    "learning_parameter_schedule_per_sample",
    "momentum_as_time_constant_schedule",
    "momentum_schedule",
    "sgd",
]
