"""Trainers, and the sessions that drive them."""

from plait.train.configs import CheckpointConfig, CrossValidationConfig, DataUnit, TestConfig
from plait.train.distributed import (
    Communicator,
    DistributedLearner,
    WorkerDescriptor,
    WorkerError,
    block_momentum_distributed_learner,
    data_parallel_distributed_learner,
    model_averaging_distributed_learner,
    mpi_communicator,
)
from plait.train.schedules import minibatch_size_schedule
from plait.train.trainer import Trainer
from plait.train.training_session import TrainingSession, training_session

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
