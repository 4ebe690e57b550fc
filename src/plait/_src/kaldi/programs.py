"""The programs for one wiring. Requests that differ only in their tables and masks share them.

A recurrence gets one axis, whose sequences are its chains of frames. Windows of statistics are summed through a tree of
pairs. Clipping and truncation are custom derivatives, so they compile inside loops.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import FLOAT32, INDEX, Array, DType, Space
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.gradient_plans import GradientPlan
from plait._src.kaldi.building import Cycles, TestMode, Weights, chosen, filled, scaled, side_by_side, total
from plait._src.kaldi.components.base import Component, Kept, RowMaker
from plait._src.kaldi.descriptor_syntax import dim_of
from plait._src.kaldi.descriptors import columns
from plait._src.kaldi.steps import Step
from plait._src.kaldi.wiring import Filled, Gather, Plan, RangeSums, Term, Wire
from plait._src.model import ops
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.evaluation import ready_to_differentiate
from plait._src.model.graph.function import apply
from plait._src.model.graph.lowering import InputForm, Lowering, free_symbol
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.delays import delay
from plait._src.model.ops.sequence.rules import KeepsElements
from plait._src.tensor.indexing import take_at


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
class _Choose(Operation):
    """For each row, the row of a matrix at its place."""

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape[1:]

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [None, None]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        matrix, place = operands
        return take_at(matrix, place)


@dataclass(frozen=True, eq=False)
class Recorded:
    component: Component
    key: str
    kept: Kept
    step: str
    value: Variable
    used: Variable | None
    """A mask of the rows that count, unless all do."""


class _Made(NamedTuple):
    step: str
    make: RowMaker
    distinct: Variable
    places: Variable


@dataclass
class Arguments:
    """The graph's inputs, by where their data comes from."""

    given: dict[str, Variable] = field(default_factory=dict)
    masks: dict[int, Variable] = field(default_factory=dict)
    made: list[_Made] = field(default_factory=list)
    drawn: list[tuple[Callable[[np.random.Generator], Array], Variable]] = field(default_factory=list)
    unread: dict[int, Variable] = field(default_factory=dict)
    """One for each axis, which only lends its rows."""
    tables: list[Supplied] = field(default_factory=list)

    def forms(self) -> dict[Variable, InputForm]:
        made = (x for each in self.made for x in (each.distinct, each.places))
        drawn = (x for _, x in self.drawn)
        inputs = [*self.given.values(), *self.masks.values(), *made, *drawn, *self.unread.values()]
        return {x: InputForm.declared(position, x) for position, x in enumerate(inputs)}


def _axes_of(axis: int) -> Axes:
    return Axis.default_batch_axis(), Axis(space_of(axis).name)


def _input(dim: int, axis: int, needs_gradient: bool = False) -> Variable:
    return ops.input_variable((dim,), FLOAT32, needs_gradient, False, _axes_of(axis))


class _InRequest(TestMode):
    alters_derivatives = True

    def __init__(self, graph: RequestGraph, wire: Wire) -> None:
        super().__init__(graph.weights, graph.like(wire.axis))
        self._graph, self._wire, self.training = graph, wire, graph.training

    def per_row(self, dim: int, make: RowMaker) -> Variable:
        distinct = ops.input_variable((FREE, dim), FLOAT32, dynamic_axes=())
        places = ops.input_variable((), INDEX, dynamic_axes=_axes_of(self._wire.axis))
        self._graph.arguments.made.append(_Made(self._wire.step, make, distinct, places))
        return apply(_Choose(), distinct, places).output

    def per_pass(self, dim: int, make: Callable[[np.random.Generator], Array]) -> Variable:
        value = ops.input_variable((dim,), FLOAT32, dynamic_axes=())
        self._graph.arguments.drawn.append((make, value))
        return value

    def mean_over_rows(self, x: Variable) -> Variable:
        return apply(_MeanOverRows(), x).output

    def record(self, component: Component, key: str, value: Variable, kept: Kept) -> None:
        graph, wire = self._graph, self._wire
        if graph.records:
            graph.recorded.append(Recorded(component, key, kept, wire.step, value, graph.mask(wire.used, wire.axis)))


class RequestGraph:
    """The graph for a wiring. If it `records`, it notes what the components ask to keep."""

    def __init__(
        self, steps: Mapping[str, Step], wires: Sequence[Wire], weights: Weights, training: bool, records: bool
    ) -> None:
        self.weights, self.training, self.records = weights, training, records
        self.arguments = Arguments()
        self.recorded: list[Recorded] = []
        self.values: dict[str, Variable] = {}
        self._steps, self._cycles = steps, Cycles()
        self._dims = {name: step.dim for name, step in steps.items()}
        for wire in wires:
            value = self._step(wire)
            if wire.limit is not None:
                value = chosen(self.mask(wire.limit, wire.axis), value, ops.stop_gradient(value).output)
            self.values[wire.step] = (
                self._cycles.define(self.values[wire.step], value) if wire.step in self.values else value
            )
        self._cycles.close([*self.values.values(), *(each.value for each in self.recorded)])

    def like(self, axis: int) -> Variable:
        if axis not in self.arguments.unread:
            self.arguments.unread[axis] = _input(1, axis)
        return self.arguments.unread[axis]

    def mask(self, number: int | None, axis: int) -> Variable | None:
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
            operands.append(ops.alias(side_by_side(parts)).output if self.records else side_by_side(parts))
        return step.arithmetic(operands, setting)

    def _term(self, term: Term, dim: int, axis: int) -> Variable:
        if isinstance(term, Filled):
            return chosen(self.mask(term.mask, axis), filled(term.value, dim))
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
        return scaled(chosen(self.mask(term.mask, axis), value), term.scale)

    def _take(self, value: Variable, gather: Gather) -> Variable:
        source = Space(value.dynamic_axes[1].name)
        table = Supplied(space_of(gather.target), source, gather.table, gather.repeats_rows, gather.keeps_rate)
        self.arguments.tables.append(table)
        return apply(_Take(table), value).output


class Feeder:
    """Gives a graph's inputs the data of one plan."""

    def __init__(self, plan: Plan, arguments: Arguments) -> None:
        self.plan, self._arguments = plan, arguments
        layouts = {space_of(axis): layout for axis, layout in enumerate(plan.layouts)}
        self._geometry = Geometry({}, layouts, None, {table: plan.tables[table.number] for table in arguments.tables})
        self._masks = [plan.masks[number][1].astype(FLOAT32) for number in arguments.masks]
        self._indexes = {made.step: plan.indexes(made.step) for made in arguments.made}

    def data(self, given: Mapping[str, Array], rng: np.random.Generator) -> tuple[list[Any], Geometry]:
        """For one forward pass, in the order of `Arguments.forms`."""
        arguments = self._arguments
        sizes: dict[Atom, int] = {}
        data: list[Any] = [*(given[name] for name in arguments.given), *self._masks]
        for made in arguments.made:
            indexes, used = self._indexes[made.step], self.plan.used_rows(made.step)
            distinct, own = made.make(indexes[used], rng)
            places = np.zeros(len(indexes), INDEX)
            places[used] = own
            sizes[free_symbol(len(data), 0)] = len(distinct)
            data += [np.asarray(distinct, FLOAT32)[None], places]
        data += [np.asarray(make(rng), FLOAT32)[None] for make, _ in arguments.drawn]
        data += [None] * len(arguments.unread)
        return data, self._geometry.with_symbols(sizes) if sizes else self._geometry


class Programs:
    """The forward pass returns the outputs, and the backward one the derivatives of the inputs and the parameters."""

    def __init__(self, graph: RequestGraph, outputs: Sequence[str]) -> None:
        self.arguments = graph.arguments
        results, forms = [graph.values[name] for name in outputs], graph.arguments.forms()
        lowering = Lowering(results, forms, graph.training)
        wrt = [*graph.arguments.given.values(), *graph.weights.parameters.values()]
        values = [lowering[x] for x in (*results, *wrt)]
        self.arrays = lowering.arrays[len(forms) :]
        copy = ready_to_differentiate(lowering, values)
        returned, sources = copy.outputs[: len(results)], copy.outputs[len(results) :]
        self.passes = GradientPlan(copy, returned, returned, sources)
