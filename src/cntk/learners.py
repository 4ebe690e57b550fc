"""CNTK's module of this name."""

from plait._src.cntk.learners import adadelta, adagrad, adam, fsadagrad, momentum_sgd, nesterov, rmsprop, sgd, universal
from plait.learners import (
    IGNORE,
    Learner,
    UnitType,
    UserLearner,
    default_unit_gain_value,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    learning_rate_schedule,
    momentum_as_time_constant_schedule,
    momentum_schedule,
    momentum_schedule_per_sample,
    set_default_unit_gain_value,
    training_parameter_schedule,
)

__all__ = [
    "IGNORE",
    "Learner",
    "UnitType",
    "UserLearner",
    "adadelta",
    "adagrad",
    "adam",
    "default_unit_gain_value",
    "fsadagrad",
    "learning_parameter_schedule",
    "learning_parameter_schedule_per_sample",
    "learning_rate_schedule",
    "momentum_as_time_constant_schedule",
    "momentum_schedule",
    "momentum_schedule_per_sample",
    "momentum_sgd",
    "nesterov",
    "rmsprop",
    "set_default_unit_gain_value",
    "sgd",
    "training_parameter_schedule",
    "universal",
]
