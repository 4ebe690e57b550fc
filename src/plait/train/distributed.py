"""Enough of the distributed API for a script to run as a single process. Several workers are refused."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from plait.eval.workers import require_one_worker
from plait.graph.variable import Parameter
from plait.ir.errors import ArgumentError, UnsupportedError, entry_point
from plait.train.learner import Learner
from plait.train.schedules import Setting

__all__ = [
    "Communicator",
    "DistributedLearner",
    "WorkerDescriptor",
    "block_momentum_distributed_learner",
    "data_parallel_distributed_learner",
    "mpi_communicator",
]


@dataclass(frozen=True)
class WorkerDescriptor:
    """A worker's number and its machine's name."""

    global_rank: int = 0
    host_id: str = ""

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.global_rank == 0


class Communicator:
    """The workers that train together. There is always just one."""

    @staticmethod
    @entry_point
    def num_workers() -> int:
        """The number of workers: 1."""
        require_one_worker()
        return 1

    @staticmethod
    @entry_point
    def rank() -> int:
        """This worker's number: 0."""
        require_one_worker()
        return 0

    @staticmethod
    def finalize() -> None:
        """End distributed training. A single worker has nothing to release."""

    def current_worker(self) -> WorkerDescriptor:
        """This worker."""
        return WorkerDescriptor(self.rank(), platform.node())

    def workers(self) -> list[WorkerDescriptor]:
        """All workers."""
        return [self.current_worker()]

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.current_worker().is_main()

    @entry_point
    def barrier(self) -> None:
        """Wait for the other workers, of which there are none."""
        require_one_worker()


class DistributedLearner:
    """A learner for several workers. With one, it is exactly the learner that it wraps."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._communicator = learner, mpi_communicator()

    def communicator(self) -> Communicator:
        """The workers that this learner spans."""
        return self._communicator

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._learner.parameters

    @property
    def minibatch_size(self) -> int:
        """See `Learner.minibatch_size`."""
        return self._learner.minibatch_size

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples in all updates so far."""
        return self._learner.total_number_of_samples_seen()

    def is_compatible_mode(self) -> bool:
        """See `Learner.is_compatible_mode`."""
        return self._learner.is_compatible_mode()

    def learning_rate(self) -> float:
        """See `Learner.learning_rate`."""
        return self._learner.learning_rate()

    def reset_learning_rate(self, learning_rate: Setting) -> None:
        """See `Learner.reset_learning_rate`."""
        self._learner.reset_learning_rate(learning_rate)

    def create_checkpoint(self) -> dict[str, Any]:
        """See `Learner.create_checkpoint`."""
        local = self._learner.create_checkpoint()
        return {"localLearners": local, "totalNumberOfSamplesSeen": self.total_number_of_samples_seen}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """See `Learner.restore_from_checkpoint`."""
        self._learner.restore_from_checkpoint(checkpoint.get("localLearners", checkpoint))


def local_learner(learner: Learner | DistributedLearner) -> Learner:
    if isinstance(learner, DistributedLearner):
        return learner._learner
    if not isinstance(learner, Learner):
        raise ArgumentError(f"{learner!r} is not a learner", hint="Make one as in sgd(model.parameters, 0.1).")
    if not hasattr(learner, "_rate"):
        raise ArgumentError(f"{type(learner).__name__}.__init__ must call super().__init__")
    return learner


@entry_point
def mpi_communicator() -> Communicator:
    """The communicator for this process."""
    require_one_worker()
    return Communicator()


@entry_point
def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """A learner that sums gradients over the workers. With one worker, training is as with `learner` itself."""
    if num_quantization_bits < 32:
        raise UnsupportedError("num_quantization_bits: quantized gradients are not supported", hint="Pass 32.")
    if use_async_buffered_parameter_update:
        raise UnsupportedError("use_async_buffered_parameter_update: delayed updates are not supported")
    return DistributedLearner(local_learner(learner))


@entry_point
def block_momentum_distributed_learner(
    learner: Learner,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """Not supported: this raises."""
    raise UnsupportedError("block_momentum_distributed_learner is not supported", hint="Use the inner learner alone.")
