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
from plait._src.model.graph.stored import Parameter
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
    """One of the workers, as `Communicator.workers` lists them.

    Args:
        global_rank: Its number, from 0.
        host_id: Its machine's name.
    """

    global_rank: int = 0
    host_id: str = ""

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.global_rank == 0


class Communicator:
    """The workers that train together: the processes that `mpiexec` has started, or else this one alone.

    Example:
        >>> P.Communicator.rank(), P.Communicator.num_workers()  # Without mpiexec
        (0, 1)
    """

    @staticmethod
    @entry_point
    def num_workers() -> int:
        """The number of workers, which is 1 without `mpiexec`."""
        return world().size

    @staticmethod
    @entry_point
    def rank() -> int:
        """This worker's number, from 0. Let only worker 0 print and save the model."""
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
        """This worker's number and machine."""
        return self.workers()[self.rank()]

    @entry_point
    def workers(self) -> list[WorkerDescriptor]:
        """The number and machine of every worker, in order."""
        return [WorkerDescriptor(rank, machine) for rank, machine in enumerate(world().machines)]

    def is_main(self) -> bool:
        """Whether this is worker 0."""
        return self.rank() == 0

    @entry_point
    def barrier(self) -> None:
        """Wait until every worker has called this."""
        world().meet("barrier")


class DistributedLearner:
    """A learner that spans the workers. Make one with `data_parallel_distributed_learner` or its like.

    Made directly, it sums the workers' gradients, and has `learner` apply them.
    """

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
        """The number of samples that the local learner's settings are meant for, or `IGNORE`."""
        return self._learner.minibatch_size

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples in all minibatches so far, on all workers."""
        return self._learner._samples_seen

    def is_compatible_mode(self) -> bool:
        """Whether the local learner was given `minibatch_size=IGNORE`, with which CNTK's rules see the mean."""
        return self._learner.is_compatible_mode()

    def learning_rate(self) -> float:
        """The rate that the local learner's schedule gives for the next update."""
        return self._learner.learning_rate()

    def reset_learning_rate(self, learning_rate: Setting) -> None:
        """Follow `learning_rate`, a number, a list or a schedule, from its beginning. Call this on every worker."""
        self._learner.reset_learning_rate(learning_rate)

    def set_as_metric_aggregator(self) -> None:
        """Do nothing: a trainer sums its loss and metric over the workers whichever learners it has."""

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of this worker's state. Only `Trainer.save_checkpoint` collects what the other workers hold."""
        local, seen = self._learner.create_checkpoint(), self.total_number_of_samples_seen
        return {"localLearners": local, "totalNumberOfSamplesSeen": seen, **self._method.saved_state()}

    @entry_point
    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Take over `checkpoint`, from `create_checkpoint` with any number of workers, or from a local learner's."""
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
    """The communicator for this process, which first joins the other workers if `mpiexec` has started it.

    Example:
        >>> P.train.mpi_communicator().is_main()  # Without mpiexec
        True
    """
    world()
    return Communicator()


@entry_point
def data_parallel_distributed_learner(
    learner: Learner,
    distributed_after: int = 0,
    num_quantization_bits: int = 32,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """A learner that sums the gradients over the workers at every minibatch. Try this method first.

    Every worker makes the same update: that of one worker with the whole minibatch, to rounding. Without `mpiexec`,
    training is as with `learner` itself.

    Args:
        learner: The learner that applies the summed gradients.
        distributed_after: The samples to train on before the workers share the work.
        num_quantization_bits: With 1, 2, 4, 8 or 16, gradients travel rounded to that many bits, and the error is
            added to the next ones. With 32 they travel exactly.
        use_async_buffered_parameter_update: True is refused: there are no delayed updates.

    Example:
        >>> x, w = P.input_variable(1), P.parameter(1, init=0)
        >>> learner = P.data_parallel_distributed_learner(P.sgd([w], 0.25))
        >>> share = [[1], [3]][P.Communicator.rank() :: P.Communicator.num_workers()]
        >>> _ = P.Trainer(None, P.squared_error(w, x), learner).train_minibatch({x: share})
        >>> w.value.tolist()
        [1.0]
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
    """A learner whose workers train alone for a block of samples, and then pool their changes with momentum.

    For the sum `c` of their changes, times `block_learning_rate`, and a momentum `m`::

        d = m * d + (1 - m) * c
        w += d                           # or with Nesterov's momentum, m * d + (1 - m) * c

    Train for many more blocks than there are workers, since the model lags by about that many.

    Args:
        learner: The learner with which each worker trains.
        block_size: The samples in a block, on all workers together.
        block_momentum_as_time_constant: In samples: `m` is `exp(-block_size / constant)`. With None, `m` is
            `1 - 1 / workers`, so that one worker's learning rate still suits.
        use_nestrov_momentum: Whether to use Nesterov's momentum. The spelling is CNTK's.
        reset_sgd_momentum_after_aggregation: Whether `learner` forgets its averages of gradients after each block.
        block_learning_rate: A factor on the sum of the changes.
        distributed_after: The samples to train on before the workers share the work.

    Example:
        >>> model = P.layers.Dense(2)(P.input_variable(3))
        >>> learner = P.block_momentum_distributed_learner(P.sgd(model.parameters, 0.1), block_size=10_000)
        >>> learner.learning_rate(), len(learner.parameters)
        (0.1, 2)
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
    """A learner whose workers train alone for a block of samples, and then take the mean of their models.

    Each model is weighted by the samples that its worker has seen in the block. A block moves the model only as far as
    one worker did, so this suits few workers.

    Args:
        learner: The learner with which each worker trains.
        block_size: The samples in a block, on all workers together.
        distributed_after: The samples to train on before the workers share the work.

    Example:
        >>> model = P.layers.Dense(2)(P.input_variable(3))
        >>> learner = P.model_averaging_distributed_learner(P.sgd(model.parameters, 0.1), block_size=10_000)
        >>> learner.learning_rate(), len(learner.parameters)
        (0.1, 2)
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
