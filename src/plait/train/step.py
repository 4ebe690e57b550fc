"""A training step as one program: forward, backward and every learner's update."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait.autodiff import vjp
from plait.graph.evaluation import ready_to_differentiate
from plait.graph.lowering import InputForm, Lowering
from plait.graph.node import sources
from plait.graph.variable import Variable
from plait.ir.primitives.sources import Input, SizeOf
from plait.ir.sizes import Extent
from plait.ir.types import FLOAT64, NONE, Array, Type
from plait.ir.value import Value, concatenate
from plait.runtime.executable import Executable
from plait.train.learner import Learner


def sample_count(lowering: Lowering, criterion: Variable) -> Extent:
    """The positions along a criterion's dynamic axes. One that is reduced to a scalar counts those beneath it."""
    pending = {criterion: None}
    while pending:
        if dynamic := [x for x in pending if x.dynamic_axes]:
            return lowering[dynamic[0]].space.rows
        pending = {source: None for x in pending for source in sources(x)}
    return 1


class TrainingStep:
    """Its first output holds the sums of the `criteria`, of which the first is the loss. Then come `outputs`."""

    def __init__(
        self,
        criteria: Sequence[Variable],
        outputs: Sequence[Variable],
        learners: Sequence[Learner],
        forms: Mapping[Variable, InputForm],
    ) -> None:
        lowering = Lowering([*criteria, *outputs], forms, training=True)
        self.samples = sample_count(lowering, criteria[0])
        self.output_types = [lowering[x].type for x in outputs]
        totals = []
        for criterion in criteria:
            with lowering.build.at(criterion._node.location if criterion._node else criterion._location):
                totals.append(lowering[criterion].total())
        copy = ready_to_differentiate(lowering, [*totals, *(lowering[x] for x in outputs)])
        self._build, self._arrays = copy.build, list(lowering.arrays)
        self._positions = {id(array): position for position, array in enumerate(self._arrays)}
        totals, results, updates = list(copy.outputs[: len(criteria)]), copy.outputs[len(criteria) :], copy.updates

        self._build.location = totals[0].node.location
        parameters = [self._read(parameter._array) for learner in learners for parameter in learner.parameters]
        gradients = iter(vjp(self._build, [(totals[0], totals[0].full(1))], parameters))
        samples = self._build.apply(SizeOf(self.samples, FLOAT64))
        for learner in learners:
            with self._build.at(learner._location):
                changes = learner._build_update(self._read, [next(gradients) for _ in learner.parameters], samples)
            updates.update((self._positions[id(array)], value) for array, value in changes)
        sums = concatenate([total.cast(FLOAT64).reshape([1]) for total in totals], 0)
        self.run = Executable(self._build.finish([sums, *results], updates), recurring=True)
        self.arrays: list[Any] = self._arrays[len(forms) :]

    def _read(self, array: Array) -> Value:
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self._arrays)
            self._arrays.append(array)
            self._build.input(Type(array.dtype, NONE, array.shape))
        position = self._positions[id(array)]
        return self._build.apply(Input(position, self._build.inputs[position]))
