"""What a trainer with distributed learners does before and after its own share of a minibatch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait._src.base.errors import ArgumentError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.workers import Workers
from plait._src.engine.runtime.world import world
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.distributed import DistributedLearner
from plait._src.training.learner import Learner
from plait._src.training.ledger import Outcome
from plait._src.training.parallel.blocks import Blocks
from plait._src.training.parallel.gradients import GradientSum
from plait._src.training.parallel.pooling import meet_at_the_end, needs_pooling
from plait._src.training.parallel.replicas import Replica
from plait._src.training.parallel.statistics import RunningState
from plait._src.training.progress.writer import ProgressWriter
from plait._src.training.step import MEETING, Condition, UpdateStep


def peers_for(
    learners: Sequence[Learner | DistributedLearner],
    criteria: Sequence[Variable],
    roots: Sequence[Variable],
    writers: Sequence[ProgressWriter],
) -> Peers | None:
    """None if the trainer has nothing to do but its own work."""
    distributed = [x for x in learners if isinstance(x, DistributedLearner)]
    if not distributed or (world().size == 1 and not any(isinstance(x._method, Blocks) for x in distributed)):
        return None
    if local := [x for x in learners if isinstance(x, Learner)]:
        raise ArgumentError(
            "a trainer cannot mix distributed learners with local ones, whose parameters would drift apart",
            notes=[f"a local one was made at {local[0]._made_at}"],
            hint="Wrap each, as in data_parallel_distributed_learner(learner).",
        )
    return Peers(distributed, criteria, roots, writers, world())


class _Outcomes(NamedTuple):
    """The fields of `Outcome`, in its order, each with an element for each worker."""

    loss: Array
    metric: Array
    samples: Array
    ends_sweep: Array
    has_data: Array
    has_updated: Array


class Peers:
    """The workers meet once for each minibatch, so counts, schedules and the end of the data are the same on all.

    Until `distributed_after`, each trains alone on the whole minibatch, and it is worker 0's result that counts.
    So it is with a loss that reads no data.
    """

    def __init__(
        self,
        learners: Sequence[DistributedLearner],
        criteria: Sequence[Variable],
        roots: Sequence[Variable],
        writers: Sequence[ProgressWriter],
        workers: Workers,
    ) -> None:
        self.workers, self._learners, self._writers = workers, learners, writers
        self._replica = Replica(roots, learners, workers)
        self._sums = {x._learner: x._method for x in learners if isinstance(x._method, GradientSum)}
        self._blocks = [x._method for x in learners if isinstance(x._method, Blocks)]
        self._has_begun = self._is_alike = self._is_sharing = False
        self._updates: ProgramCache[UpdateStep] = ProgramCache()
        self._reads_data = bool(arguments_of(criteria[:1]))
        self._needs_pooling = workers.size > 1 and needs_pooling(criteria)
        self.repeats_another = False
        """Whether a worker before this one got the same values over the batch from the last minibatch."""

    @cached_property
    def _running(self) -> RunningState:
        learned = {x for learner in self._learners for x in learner.parameters}
        return RunningState(self._replica.nodes, learned, self.workers)

    @property
    def is_parallel(self) -> bool:
        seen = max(x.total_number_of_samples_seen for x in self._learners)
        return self._reads_data and seen >= max(x._distributed_after for x in self._learners)

    @property
    def pool(self) -> Workers | None:
        """The workers, if they must combine their samples within the minibatch that has begun."""
        return self.workers if self._needs_pooling and self._is_sharing else None

    @property
    def size_factor(self) -> int:
        """A worker that updates its own model needs a whole minibatch to itself."""
        return self.workers.size if self._blocks and self.is_parallel else 1

    def begin(self, learners: Sequence[Learner]) -> dict[Parameter, Array]:
        """Get ready for a minibatch. Returns the arrays for those gradients that are summed before their update."""
        self._is_sharing = self.is_parallel
        if not self._has_begun or (self._is_sharing and not self._is_alike):
            self.synchronize("the first call of train_minibatch")
        if not self._is_sharing:
            return {}
        self._running.begin_minibatch()
        for blocks in self._blocks:
            blocks.begin_minibatch()
        arrays: dict[Parameter, Array] = {}
        for gradients in filter(None, map(self._sums.get, learners)):
            if not gradients.arrays:
                gradients.allocate(self._replica.tables())
            arrays |= gradients.arrays
        return arrays

    def finish(self, own: Outcome, learners: Sequence[Learner], condition: Condition | None) -> Outcome:
        """From this worker's outcome to that of all, making the updates that had to wait for it."""
        each = _Outcomes(*meet_at_the_end(self.workers, MEETING, *map(float, own)).T)
        self.repeats_another = self.pool is not None and bool(each.has_data[: self.workers.rank].any())
        if not each.has_data.any():
            self._merge(self._blocks)
            return own
        if not each.has_data.all():
            self._replica.align_draws()
        samples = int(self._total(each.samples))
        ends_sweep = bool(each.ends_sweep.any())
        has_updated = bool(each.has_updated.any())
        waiting = [x for x in learners if x in self._sums] if self._is_sharing else []
        if waiting:
            has_updated |= self._update(waiting, own.has_data, samples, ends_sweep, condition)
        if self._is_sharing:
            self._running.count(own.samples)
            full = [blocks for blocks in self._blocks if blocks.count(own.samples, samples)]
            if full or not self._blocks:
                self._merge(full)
        self._is_alike = self._is_sharing
        return Outcome(self._total(each.loss), self._total(each.metric), samples, ends_sweep, True, has_updated)

    def _total(self, figures: Array) -> float:
        """Over the workers or, while each trains on the whole minibatch, worker 0's."""
        return float(figures.sum() if self._is_sharing else figures[0])

    def _update(
        self, learners: list[Learner], has_data: bool, samples: int, ends_sweep: bool, condition: Condition | None
    ) -> bool:
        arrays: dict[Parameter, Array] = {}
        for gradients in map(self._sums.__getitem__, learners):
            if not has_data:
                for array in gradients.arrays.values():
                    array[...] = 0
            gradients.add_up()
            arrays |= gradients.arrays
        step = self._updates.get(tuple(learners), UpdateStep, learners, arrays, condition)
        return step(samples, ends_sweep)

    def _merge(self, ended: Sequence[Blocks]) -> None:
        samples = max((blocks.samples for blocks in ended), default=0)
        for blocks in ended:
            if blocks.samples:
                blocks.merge()
        self._running.merge()
        if samples:
            for writer in self._writers:
                writer._count_sync(samples)

    def synchronize(self, purpose: str) -> None:
        """Give all workers the same model, ending any block early."""
        self.workers.meet(purpose)
        self._merge(self._blocks)
        if not self._is_alike:
            self._replica.copy_main()
        self._has_begun = self._is_alike = True

    def prepare_checkpoint(self) -> None:
        """Give all workers the same state, so that worker 0's stands for it."""
        self.synchronize("save_checkpoint")
        for gradients in self._sums.values():
            gradients.settle()
        if self._blocks:
            self._replica.copy_main()
        else:
            self._replica.align_draws()

    def forget_progress(self) -> None:
        """All workers have gone back to a checkpoint."""
        self._running.forget()
