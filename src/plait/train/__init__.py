"""Trainers, and the sessions that drive them.

A `Trainer` joins a loss to learners, and takes one minibatch at a time. `training_session` runs the loop around it,
with the checkpoints, cross-validation and final test that its configs ask for. To train on several machines, wrap the
learner in a distributed one. For data in memory, `plait.fit` does it all in one call.
"""

from plait._src.training.configs import CheckpointConfig, CrossValidationConfig, DataUnit, TestConfig
from plait._src.training.distributed import (
    Communicator,
    DistributedLearner,
    WorkerDescriptor,
    WorkerError,
    block_momentum_distributed_learner,
    data_parallel_distributed_learner,
    model_averaging_distributed_learner,
    mpi_communicator,
)
from plait._src.training.schedules import minibatch_size_schedule
from plait._src.training.sessions import TrainingSession, training_session
from plait._src.training.trainer import Trainer

__all__ = [
    "CheckpointConfig",
    "Communicator",
    "CrossValidationConfig",
    "DataUnit",
    "DistributedLearner",
    "TestConfig",
    "Trainer",
    "TrainingSession",
    "WorkerDescriptor",
    "WorkerError",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "minibatch_size_schedule",
    "model_averaging_distributed_learner",
    "mpi_communicator",
    "training_session",
]
