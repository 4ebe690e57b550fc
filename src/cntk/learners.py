"""CNTK's module of this name."""

import warnings

import numpy as np

from cntk.core import NDArrayView, asarray
from plait._src.cntk.internal.learners import (
    infer_minibatch_size as _infer_ref_minibatch_size_from_legacy_use_mean_gradient,
)
from plait._src.cntk.internal.learners import (
    infer_rate_and_minibatch_size as _infer_learning_rate_schedule_and_ref_minibatch_size,
)
from plait._src.cntk.internal.learners import infer_schedule as _infer_learning_parameter_schedule
from plait._src.cntk.internal.learners import verify_learning_rate_type as _verify_learning_rate_type
from plait._src.cntk.internal.learners import verify_momentum_type as _verify_momentum_type
from plait._src.cntk.internal.wrappers import typemap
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
