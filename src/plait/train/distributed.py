"""Training on several workers, which an MPI launcher has started. A script for them also runs alone, without MPI."""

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

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "WorkerError",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "model_averaging_distributed_learner",
    "mpi_communicator",
]
