"""Training on several workers, which an MPI launcher has started. A script for them also runs alone, without MPI."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ArgumentError, UnsupportedError, entry_point
from plait._src.engine.runtime.workers import WorkerError
from plait._src.engine.runtime.world import world
from plait._src.model.graph.variable import Parameter
from plait._src.training.learner import Learner, well_formed
from plait._src.training.parallel.blocks import BlockMomentum, Blocks
from plait._src.training.parallel.gradients import GradientSum
from plait._src.training.parallel.quantizing import BITS
from plait._src.training.schedules import Setting, as_count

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


@dataclass(frozen=True)
class WorkerDescriptor:
    """A worker's number and its machine's name."""

    global_rank: int = 0
    host_id: str = ""

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.global_rank == 0


class Communicator:
    """The workers that train together: the processes that `mpiexec` has started, or else this one alone."""

    @staticmethod
    @entry_point
    def num_workers() -> int:
        """The number of workers."""
        return world().size

    @staticmethod
    @entry_point
    def rank() -> int:
        """This worker's number, from 0."""
        return world().rank

    @staticmethod
    @entry_point
    def finalize() -> None:
        """Wait for the other workers, and end training with them. A script that just ends does the same."""
        # In a `finally` clause, this would have the others end the job before the exception has been shown.
        if sys.exception() is None:
            world().leave()

    @entry_point
    def current_worker(self) -> WorkerDescriptor:
        """This worker."""
        return self.workers()[self.rank()]

    @entry_point
    def workers(self) -> list[WorkerDescriptor]:
        """All workers."""
        return [WorkerDescriptor(rank, host) for rank, host in enumerate(world().hosts)]

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.rank() == 0

    @entry_point
    def barrier(self) -> None:
        """Wait until every worker has called this."""
        world().meet("barrier")


class DistributedLearner:
    """A learner that spans the workers. Make one with `data_parallel_distributed_learner` or its like."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._distributed_after = local_learner(learner), 0
        self._method: GradientSum | Blocks = GradientSum(self._learner._parameters, None, world())
        self._description = "summed gradients"
        """The settings on which the workers must agree."""

    def _using(self, method: GradientSum | Blocks, after: int, description: str) -> DistributedLearner:
        self._method, self._distributed_after = method, as_count(after, "distributed_after")
        self._description = f"{description} after {self._distributed_after} samples"
        return self

    def communicator(self) -> Communicator:
        """The workers that this learner spans."""
        return Communicator()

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
        """The samples in all minibatches so far, on all workers."""
        return self._learner._samples_seen

    def is_compatible_mode(self) -> bool:
        """See `Learner.is_compatible_mode`."""
        return self._learner.is_compatible_mode()

    def learning_rate(self) -> float:
        """See `Learner.learning_rate`."""
        return self._learner.learning_rate()

    def reset_learning_rate(self, learning_rate: Setting) -> None:
        """See `Learner.reset_learning_rate`. Call it on every worker."""
        self._learner.reset_learning_rate(learning_rate)

    def set_as_metric_aggregator(self) -> None:
        """Do nothing: a trainer sums its loss and metric over the workers whichever learners it has."""

    def create_checkpoint(self) -> dict[str, Any]:
        """See `Learner.create_checkpoint`. Only `Trainer.save_checkpoint` collects what the other workers hold."""
        local, seen = self._learner.create_checkpoint(), self.total_number_of_samples_seen
        return {"localLearners": local, "totalNumberOfSamplesSeen": seen, **self._method.saved_state()}

    @entry_point
    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """See `Learner.restore_from_checkpoint`. The state may be from any number of workers, or a local learner's."""
        restore = self._prepare_restore(checkpoint)
        self._learner.restore_from_checkpoint(local_state(checkpoint))
        restore()

    def _prepare_restore(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        """Check a saved state, and return the function that takes over all but the local learner's part."""
        with well_formed("the learner's saved state"):
            self._learner._prepare_restore(local_state(checkpoint))
            return self._method.prepare_restore(checkpoint)


def local_state(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    return checkpoint.get("localLearners", checkpoint)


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
    world()
    return Communicator()


@entry_point
def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """A learner that sums gradients over the workers. With one worker, training is as with `learner` itself.

    With 1, 2, 4, 8 or 16 `num_quantization_bits`, gradients travel rounded, and the error is added to the next ones.
    Until `distributed_after` samples have been seen, the workers do not share the work. Delayed updates are refused.
    """
    if (bits := as_count(num_quantization_bits, "num_quantization_bits")) < 32 and bits not in BITS:
        raise ArgumentError(f"num_quantization_bits must be {', '.join(map(str, BITS))} or 32, not {bits}")
    if use_async_buffered_parameter_update:
        raise UnsupportedError("use_async_buffered_parameter_update: delayed updates are not supported")
    wrapper = DistributedLearner(learner)
    method = GradientSum(wrapper._learner._parameters, bits if bits < 32 else None, world())
    return wrapper._using(method, distributed_after, f"gradients of {bits} bits")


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
    """A learner whose workers train alone for `block_size` samples in all, and then pool their changes with momentum.

    The sum of the changes, times `block_learning_rate`, is applied as a gradient is with unit gain. The time constant
    is in samples. Without one, the momentum is 1 - 1/workers for each block.
    """
    size, count = _block_size(block_size), world().size
    if block_momentum_as_time_constant is None:
        block_momentum_as_time_constant = -size / math.log1p(-1 / count) if count > 1 else 0
    momentum = BlockMomentum(
        _finite(block_momentum_as_time_constant, "block_momentum_as_time_constant"),
        bool(use_nestrov_momentum),
        bool(reset_sgd_momentum_after_aggregation),
        _finite(block_learning_rate, "block_learning_rate"),
    )
    method = Blocks(local_learner(learner), size, momentum, world())
    return DistributedLearner(learner)._using(method, distributed_after, f"blocks of {size} samples with {momentum}")


@entry_point
def model_averaging_distributed_learner(
    learner: Learner, block_size: int, distributed_after: int = 0
) -> DistributedLearner:
    """A learner whose workers train alone for `block_size` samples in all, and then take the mean of their models.

    Each model is weighted by the samples that its worker has seen in the block.
    """
    method = Blocks(local_learner(learner), size := _block_size(block_size), None, world())
    return DistributedLearner(learner)._using(method, distributed_after, f"averaging every {size} samples")


def _block_size(size: Any) -> int:
    if not (count := as_count(size, "block_size")):
        raise ArgumentError(f"block_size must be at least one sample, not {size!r}")
    return count


def _finite(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ArgumentError(f"{name} must be a finite number that is not negative, not {value!r}")
    return float(value)


def distribute_after(learner: DistributedLearner, samples: int) -> None:
    """Move the point from which the workers share the data."""
    learner._distributed_after = samples
