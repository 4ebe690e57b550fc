"""`Trainer`: a model, its loss and its learners."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from plait.graph.evaluation import arguments_of, as_batch
from plait.graph.feeding import Feeder
from plait.graph.function import Function, as_variable, as_variables
from plait.graph.variable import Revision, Variable
from plait.ir.errors import entry_point
from plait.runtime.devices import DeviceDescriptor, check_device
from plait.train.learner import Learner
from plait.train.step import TrainingStep


class Trainer:
    """Trains a model. `criterion` is a loss, or a pair of a loss and a metric, which may be None."""

    @entry_point
    def __init__(self, model: Function | None, criterion: Any, parameter_learners: Learner | Sequence[Learner]) -> None:
        given = criterion if isinstance(criterion, tuple | list) else as_variables(criterion)
        self._criteria = [as_variable(x) for x in given if x is not None]
        self._learners = list(parameter_learners) if isinstance(parameter_learners, Sequence) else [parameter_learners]
        self._model = model
        self._feeders: dict[tuple[Variable, ...], Feeder] = {}
        self._steps: dict[object, TrainingStep] = {}
        self._revision = Revision.number
        self._sums, self._samples, self._total_samples = [0.0, 0.0], 0, 0
        self._feeder(())

    def _feeder(self, outputs: tuple[Variable, ...]) -> Feeder:
        others = arguments_of(as_variables(self._model)) if self._model is not None else ()
        feeder = self._feeders[outputs] = Feeder(arguments_of([*self._criteria, *outputs]), others)
        return feeder

    @entry_point
    def train_minibatch(
        self,
        arguments: Any,
        outputs: Iterable[Any] | None = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """Update the parameters from one minibatch, and say whether any learner did.

        With `outputs`, return that answer and a dict of their values.
        """
        if device is not None:
            check_device(device)
        wanted = as_variables(outputs) if outputs else ()
        feeder = self._feeders.get(wanted) or self._feeder(wanted)
        inputs, situation = feeder.feed(arguments)
        learners = [learner for learner in self._learners if learner._is_active]
        if self._revision != Revision.number:
            self._revision, self._steps = Revision.number, {}
        if (step := self._steps.get(key := (id(situation.forms), *learners))) is None:
            forms = dict(zip(feeder.variables, situation.forms, strict=True))
            step = self._steps[key] = TrainingStep(self._criteria, wanted, learners, forms)
        results, geometry = step.run(inputs + step.arrays, situation.geometry)
        self._sums, self._samples = results[0].tolist()[0], geometry.size(step.samples)
        self._total_samples += self._samples
        for learner in learners:
            learner._count_update(self._samples, bool(is_sweep_end))
        if not wanted:
            return bool(learners)
        values = (
            as_batch(rows, type, geometry).unpacked() for rows, type in zip(results[1:], step.output_types, strict=True)
        )
        return bool(learners), dict(zip(wanted, values, strict=True))

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The last minibatch's loss for each sample."""
        return self._sums[0] / max(self._samples, 1)

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        """The last minibatch's metric for each sample."""
        return self._sums[1] / max(self._samples, 1)

    @property
    def previous_minibatch_sample_count(self) -> int:
        """The samples in the last minibatch: frames if the loss has a sequence axis, and otherwise sequences."""
        return self._samples

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples in all minibatches so far."""
        return self._total_samples
