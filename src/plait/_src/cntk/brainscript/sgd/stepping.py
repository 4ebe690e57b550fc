"""A network with its learner and its reader: training on minibatches, and going back to an earlier state."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import DataReader
from plait._src.cntk.brainscript.readers.reader import Minibatch
from plait._src.cntk.brainscript.running.figures import Figure, Meter, listed, over_workers
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.traces import Tracer
from plait._src.cntk.brainscript.sgd.counting import padded_frames
from plait._src.cntk.brainscript.sgd.parallel import Parallelism
from plait._src.cntk.brainscript.sgd.settings import EpochSettings, Settings
from plait._src.model.graph.evaluation import leaves_of
from plait._src.model.graph.facts import nodes_behind, store_of
from plait._src.model.graph.node import draws_made
from plait._src.model.graph.stored import Parameter, Stored
from plait._src.model.graph.variable import Variable
from plait._src.training.distributed import DistributedLearner, distribute_after, local_state
from plait._src.training.learner import Learner
from plait._src.training.learner_options import Method
from plait._src.training.rule_learner import batch_norm_parameters
from plait._src.training.schedules import (
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
    momentum_schedule_per_sample,
)
from plait._src.training.steering import SteeredLearner, SteeredTrainer

_NEVER = 2**62
_DRAWS, _GOLDEN_STRIDE = 2**30, 0x9E3779B1


def learned_parameters(network: Network, loss: Variable) -> list[Parameter]:
    """In order of their names, which is the same once the network has been saved and loaded."""
    return sorted((x for x in leaves_of([loss]) if isinstance(x, Parameter)), key=lambda x: network.names_of(x)[0])


def _learner(network: Network, loss: Variable, settings: Settings) -> SteeredLearner:
    parameters = learned_parameters(network, loss)
    variance_momentum = momentum_as_time_constant_schedule(settings.variance_time_constant)
    learner = SteeredLearner(Method(settings.rule, variance_momentum=variance_momentum), parameters, 0, settings.common)
    unregularized = batch_norm_parameters(loss, only_unregularized=settings.regularizes_batch_norm)
    learner.single_out({x: network.multiplier(x) for x in parameters}, unregularized)
    return learner


class Stepper:
    """`criteria` are the loss and then the nodes that are only measured."""

    def __init__(
        self,
        network: Network,
        criteria: Sequence[Variable],
        reader: DataReader,
        settings: Settings,
        parallelism: Parallelism | None,
    ) -> None:
        self._network, self._loss, self._reader, self._settings = network, criteria[0], reader, settings
        self._parallelism = parallelism
        self._meter, self._tracer = Meter(network, criteria), Tracer(network, criteria, settings.block)
        self._learner = _learner(network, self._loss, settings)
        # Momentum, penalties and clipping count the criterion's own samples only if CNTK has a value for each.
        self._counts_features = not network.descriptions[self._loss].as_read(self._loss).dynamic_axes
        self._frames = np.ones(())
        if self._counts_features:
            self._learner.count_with(self._frames)
        self._random_nodes = [node for node in nodes_behind(criteria) if hasattr(node.operation, "seed")]
        self._epoch, self._epoch_samples = 0, settings.epoch_size
        self._make_trainer()

    def _make_trainer(self) -> None:
        self._outer_learner: Learner | DistributedLearner = (
            self._parallelism.distribute(self._learner, self._epoch) if self._parallelism else self._learner
        )
        self._trainer = SteeredTrainer(None, (self._loss, None), self._outer_learner)

    def enter(self, epoch: int) -> None:
        """Apply the schedules of the network and of the workers. Epochs count from 0."""
        settings, parallelism, previous, self._epoch = self._settings, self._parallelism, self._epoch, epoch
        self._network.set_dropout_rate(settings.dropout_rates[epoch])
        self._network.set_batch_norm_times(
            _scheduled(settings.normalization_times.values, epoch), _scheduled(settings.blend_times.values, epoch)
        )
        if parallelism and parallelism.bits[epoch] != parallelism.bits[previous]:
            self._make_trainer()
        if parallelism and isinstance(self._outer_learner, DistributedLearner):
            distribute_after(self._outer_learner, 0 if epoch >= parallelism.first_epoch else _NEVER)

    def train(
        self, now: EpochSettings, most_samples: float = math.inf, plot: Callable[[list[Figure]], None] | None = None
    ) -> list[Figure]:
        """Train on the epoch that was entered. A trial, with `most_samples`, only takes its start, and logs nothing.

        `plot` is given the figures of every `tensorBoardNumMBsToLogResult` minibatches.
        """
        self._learner.reset_learning_rate(learning_parameter_schedule_per_sample(now.rate))
        self._learner.reset_momentum(momentum_schedule_per_sample(now.momentum))
        # Random numbers depend on the epoch alone, so a resumed run draws the same ones.
        for node in self._random_nodes:
            draws_made(node).write(self._epoch * _GOLDEN_STRIDE % _DRAWS)

        meter, trainer, is_trial = self._meter, self._trainer, most_samples < math.inf
        outputs, sums, samples = [meter.sums, *self._tracer.nodes], meter.zeros(), 0
        parts, part = trainer.partition
        total = over_workers if parts > 1 else np.copy
        shown, sums_shown, shown_at = 0, meter.zeros(), time.perf_counter()
        sums_plotted = meter.zeros()
        full_size = self._reader.nominal_size(now.minibatch_size)
        minibatches = self._reader.epoch(now.minibatch_size, self._settings.epoch_size, workers=parts, worker=part)
        for number, minibatch in enumerate(minibatches, 1):
            samples += self._count(minibatch, full_size, parts)
            values = trainer.train_minibatch(minibatch.data, outputs)[1]
            if minibatch.data:
                sums += values[meter.sums]
                self._tracer.show(values)
            if not is_trial and self._settings.pace.is_due(number):
                so_far, clock = total(sums), time.perf_counter()
                self._show_progress(shown + 1, number, samples, meter.figures(so_far - sums_shown), clock - shown_at)
                shown, sums_shown, shown_at = number, so_far, clock
            if plot and self._settings.plotting_pace.is_due(number):
                so_far = total(sums)
                plot(meter.figures(so_far - sums_plotted))
                sums_plotted = so_far
            if samples > most_samples or math.isnan(trainer.previous_minibatch_loss_average):
                break
        else:
            self._epoch_samples = samples
        trainer.synchronize()
        return meter.figures(total(sums))

    def _count(self, minibatch: Minibatch, full_size: int, workers: int) -> int:
        """Tell the learner the size of its next update. Returns the samples of all workers, as epochs count them."""
        samples, frames = minibatch.samples, 0.0
        if self._reader.has_slots:  # CNTK counts every slot in full, even an empty one.
            frames = full_size / workers
        elif self._counts_features:
            frames = padded_frames(minibatch.data, self._network.features)
        if workers > 1:
            assert self._parallelism
            samples, all_frames = over_workers(np.array([samples, frames], float)).tolist()
            frames = all_frames if self._parallelism.sums_gradients else frames
        self._frames[...] = max(frames, 1)
        return int(samples)

    def _show_progress(self, first: int, last: int, samples: int, figures: list[Figure], seconds: float) -> None:
        share = f", {100 * samples / self._epoch_samples:.2f}%" if self._epoch_samples else ""
        log(
            f" Epoch[{self._epoch + 1:2d} of {self._settings.epochs}]-Minibatch[{first:4d}-{last:4d}{share}]: "
            f"{listed(figures)}; time = {seconds:.4f}s; samplesPerSecond = {figures[0].count / (seconds or 1):.1f}"
        )

    def state(self) -> dict[str, Any]:
        """All but the network's values."""
        self._trainer.prepare_checkpoint()
        return {"learner": self._outer_learner.create_checkpoint(), "reader": json.dumps(self._reader.position)}

    def restore(self, state: Mapping[str, Any]) -> None:
        saved = state["learner"]
        self._outer_learner.restore_from_checkpoint(saved if self._parallelism else local_state(saved))
        self._reader.position = json.loads(state["reader"])

    def start_afresh(self, epoch: int) -> None:
        """Go to the start of an epoch for which no state was saved."""
        self._learner.forget_gradients()
        self._reader.rewind()
        self._reader.skip_epochs(epoch, self._settings.epoch_size)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Take back whatever training the block does."""
        stores = [store_of(x) for x in leaves_of(self._meter.nodes) if isinstance(x, Stored)]
        versions, state = [store.version() for store in stores], self.state()
        yield
        for store, version in zip(stores, versions, strict=True):
            store.write(version.store.read())
        self.restore(state)


def _scheduled(times: Sequence[float], epoch: int) -> float | None:
    """Until a schedule first leaves 0, each batch normalisation keeps its own time constant."""
    return times[min(epoch, len(times) - 1)] if any(times[: epoch + 1]) else None
