"""The programs for one wiring. Requests that differ only in their tables and masks share them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import FLOAT32, Array, Space
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.gradient_plans import GradientPlan
from plait._src.kaldi.building import Cycles, TestMode, Weights, chosen, filled, scaled, side_by_side, total
from plait._src.kaldi.components.base import Component
from plait._src.kaldi.descriptor_syntax import dim_of
from plait._src.kaldi.descriptors import columns
from plait._src.kaldi.steps import Step
from plait._src.kaldi.wiring import Filled, Gather, RangeSums, Term, Wire
from plait._src.model import ops
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.evaluation import ready_to_differentiate
from plait._src.model.graph.function import apply
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.delays import delay
from plait._src.model.ops.sequence.rules import KeepsElements

RowMaker = Callable[[Array, np.random.Generator], Array]


def space_of(axis: int) -> Space:
    return Space(f"rows{axis}")


@dataclass(frozen=True)
class _Take(KeepsElements):
    """Rows through a table that each call supplies."""

    table: Supplied

    def axes(self, *operands: Axes) -> Axes:
        return Axis.default_batch_axis(), Axis(self.table.target.name)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].gather_rows(self.table)


@dataclass(frozen=True)
class _MeanOverRows(Operation):
    def axes(self, *operands: Axes) -> Axes:
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        if context.cycle_space is not None:
            raise UnsupportedError(
                "batch normalisation inside a recurrence cannot be trained",
                hint="Use NormalizeComponent there, or pass training=False.",
            )
        return operands[0].reduce_rows() / operands[0].space.rows


@dataclass(frozen=True)
class _Watch(Operation):
    """Keeps its operand apart from equal values, so that it has a derivative of its own."""

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape

    def marks(self, operand_count: int) -> Sequence[int]:
        return (0,)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0]


class Recorded(NamedTuple):
    component: Component
    key: str
    step: str
    value: Variable


class Mode(NamedTuple):
    training: bool
    recording: bool


@dataclass
class Arguments:
    """The graph's inputs, by where their data comes from."""

    given: dict[str, Variable] = field(default_factory=dict)
    masks: dict[int, Variable] = field(default_factory=dict)
    made: list[tuple[str, RowMaker, Variable]] = field(default_factory=list)
    unread: dict[int, Variable] = field(default_factory=dict)
    """One for each axis, which only lends its rows."""

    def all(self) -> list[Variable]:
        return [*self.given.values(), *self.masks.values(), *(x for _, _, x in self.made), *self.unread.values()]


def _input(dim: int, axis: int, needs_gradient: bool = False) -> Variable:
    axes = Axis.default_batch_axis(), Axis(space_of(axis).name)
    return ops.input_variable((dim,), FLOAT32, needs_gradient, False, axes)


class _InRequest(TestMode):
    alters_derivatives = True

    def __init__(self, graph: _Graph, wire: Wire) -> None:
        super().__init__(graph.weights, graph.like(wire.axis))
        self._graph, self._wire, self.training = graph, wire, graph.mode.training

    def per_row(self, dim: int, make: RowMaker) -> Variable:
        self._graph.arguments.made.append((self._wire.step, make, value := _input(dim, self._wire.axis)))
        return value

    def mean_over_rows(self, x: Variable) -> Variable:
        return apply(_MeanOverRows(), x).output

    def record(self, component: Component, key: str, value: Variable) -> None:
        if self._graph.mode.recording:
            self._graph.recorded.append(Recorded(component, key, self._wire.step, value))


class _Graph:
    def __init__(self, steps: Mapping[str, Step], wires: Sequence[Wire], weights: Weights, mode: Mode) -> None:
        self.weights, self.mode, self.arguments = weights, mode, Arguments()
        self.recorded: list[Recorded] = []
        self.tables: list[Supplied] = []
        self.values: dict[str, Variable] = {}
        self._steps, self._cycles = steps, Cycles()
        self._dims = {name: step.dim for name, step in steps.items()}
        for wire in wires:
            value = self._step(wire)
            if wire.limit is not None:
                value = chosen(self._mask(wire.limit, wire.axis), value, ops.stop_gradient(value).output)
            self.values[wire.step] = (
                self._cycles.define(self.values[wire.step], value) if wire.step in self.values else value
            )
        self._cycles.close([*self.values.values(), *(each.value for each in self.recorded)])

    def like(self, axis: int) -> Variable:
        if axis not in self.arguments.unread:
            self.arguments.unread[axis] = _input(1, axis)
        return self.arguments.unread[axis]

    def _mask(self, number: int | None, axis: int) -> Variable | None:
        return None if number is None else self.arguments.masks.setdefault(number, _input(1, axis))

    def _step(self, wire: Wire) -> Variable:
        step = self._steps[wire.step]
        if step.arithmetic is None:
            return self.arguments.given.setdefault(step.name, _input(step.dim, wire.axis, needs_gradient=True))
        setting, operands = _InRequest(self, wire), []
        for descriptor, sums in zip(step.operands, wire.operands, strict=True):
            parts = []
            for column, terms in zip(columns(descriptor), sums, strict=True):
                dim = dim_of(column, self._dims)
                value = total(self._term(term, dim, wire.axis) for term in terms or [Filled(0, None)])
                parts.append(value if value.dynamic_axes else setting.spread(value))
            # A recorded derivative must be this node's share alone.
            operands.append(ops.alias(side_by_side(parts)).output if self.mode.recording else side_by_side(parts))
        return step.arithmetic(operands, setting)

    def _term(self, term: Term, dim: int, axis: int) -> Variable:
        if isinstance(term, Filled):
            return chosen(self._mask(term.mask, axis), filled(term.value, dim))
        if term.source not in self.values:
            self.values[term.source] = self._cycles.declare(dim, self.like(axis))
        value = self.values[term.source]
        if isinstance(term, RangeSums):
            taken = []
            for level in term.levels:
                taken += [self._take(value, gather) for gather in level.taken]
                value = total(self._take(value, gather) for gather in level.paired) if level.paired else value
            return total(taken)
        if term.gather is not None:
            value = self._take(value, term.gather)
        elif term.delay:
            value = delay(value, time_step=term.delay).output
        return scaled(chosen(self._mask(term.mask, axis), value), term.scale)

    def _take(self, value: Variable, gather: Gather) -> Variable:
        source = Space(value.dynamic_axes[1].name)
        self.tables.append(Supplied(space_of(gather.target), source, gather.table, gather.repeats_rows))
        return apply(_Take(self.tables[-1]), value).output


class Programs:
    """The forward pass returns the outputs, and then the recorded values.

    The backward one returns the derivatives of the inputs, of the parameters and of the recorded values.
    """

    def __init__(
        self, steps: Mapping[str, Step], wires: Sequence[Wire], outputs: Sequence[str], weights: Weights, mode: Mode
    ) -> None:
        graph = _Graph(steps, wires, weights, mode)
        self.arguments, self.tables, self.recorded = graph.arguments, graph.tables, graph.recorded
        results, watched = [graph.values[name] for name in outputs], [each.value for each in graph.recorded]
        forms = {x: InputForm(x.shape) for x in graph.arguments.all()}
        lowering = Lowering([*results, *(apply(_Watch(), x).output for x in watched)], forms, mode.training)
        wrt = [*graph.arguments.given.values(), *weights.parameters.values(), *watched]
        values = [lowering[x] for x in (*results, *wrt)]
        self.arrays = lowering.arrays[len(forms) :]
        # Optimising first gives a better gradient, but merges the values that are being watched.
        copy = reopen(lowering.build.finish(values)) if watched else ready_to_differentiate(lowering, values)
        returned, sources = copy.outputs[: len(results)], copy.outputs[len(results) :]
        recorded = sources[len(sources) - len(watched) :]
        self.passes = GradientPlan(copy, [*returned, *recorded], returned, sources)
