"""Learners, which update parameters from their gradients, and schedules for their settings.

Make a learner from a model's parameters and a rate, as in `adam(model.parameters, 1e-3)`, and give it to a `Trainer`.
With a plain rate each is its paper's, on the gradient of the mean loss, so a rate means what it does in PyTorch. `sgd`
describes the options that all share, and when a learner follows CNTK's conventions instead. A rate or a momentum is a
number, a list or a schedule. As a `minibatch_size`, `IGNORE` means that a setting suits a minibatch of any size.
"""

from plait._src.training.custom_learners import UserLearner, universal
from plait._src.training.learner import Learner
from plait._src.training.learners import (
    adadelta,
    adagrad,
    adam,
    default_unit_gain_value,
    fsadagrad,
    momentum_sgd,
    nesterov,
    rmsprop,
    set_default_unit_gain_value,
    sgd,
)
from plait._src.training.schedules import (
    IGNORE,
    UnitType,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    learning_rate_schedule,
    momentum_as_time_constant_schedule,
    momentum_schedule,
    momentum_schedule_per_sample,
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
