"""Training on several workers, which an MPI launcher has started.

Each runs the same script on its share of every minibatch. Wrap the learner, as with
`data_parallel_distributed_learner`, and a training session shares out the data. That needs the extra `mpi` and an MPI
library. Without a launcher the same script runs as one worker, and needs neither.
"""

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
