"""Evaluating a graph and its gradients, with one program for each way of calling it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.autodiff import vjp
from plait.compiler.options import Options
from plait.compiler.pipeline import optimize
from plait.compiler.splitting import cut
from plait.graph.describing import origin
from plait.graph.feeding import Feeder
from plait.graph.histories import Histories
from plait.graph.lowering import InputForm, Lowering
from plait.graph.node import sources
from plait.graph.variable import Revision, Variable
from plait.ir.errors import DataError, GraphError
from plait.ir.geometry import Geometry
from plait.ir.program import Program
from plait.ir.rewrite import Copier, reopen
from plait.ir.traversal import postorder
from plait.ir.types import NONE, Type
from plait.ir.value import Value
from plait.runtime.batches import Batch
from plait.runtime.executable import Executable
from plait.runtime.values import batch_for


def leaves_of(roots: Sequence[Variable]) -> list[Variable]:
    return [x for x in postorder(roots, sources) if not sources(x) and not x.is_output]


def arguments_of(roots: Sequence[Variable]) -> list[Variable]:
    return [x for x in leaves_of(roots) if x.is_input or x.is_placeholder]


def as_batch(rows: Any, type: Type, geometry: Geometry) -> Batch:
    if type.space.is_sequence:
        return Batch(rows, rows.shape[1:], 2, geometry.layout(type.space))
    return Batch(rows, rows.shape[1:], int(type.space != NONE))


def ready_to_differentiate(lowering: Lowering, values: Sequence[Value]) -> Copier:
    """A builder that holds the optimized program for `values`, which are its outputs."""
    return reopen(optimize(lowering.build.finish(values, lowering.updates), Options.from_environment()))


class _Plan:
    """The programs for one choice of outputs, of roots to differentiate, and of input forms."""

    def __init__(
        self, outputs: Sequence[Variable], roots: Sequence[Variable], forms: Mapping[Variable, InputForm]
    ) -> None:
        self.outputs, self.roots = outputs, roots
        # A gradient with respect to sparse data is dense, so that data is too.
        self.densified = [
            n for n, (x, form) in enumerate(forms.items()) if roots and form.is_sparse and x.needs_gradient
        ]
        forms = {
            x: replace(form, is_sparse=False) if n in self.densified else form
            for n, (x, form) in enumerate(forms.items())
        }
        lowering = Lowering([*outputs, *roots], forms, training=bool(roots))
        self.arrays = lowering.arrays[len(forms) :]
        self.types = [lowering[x].type for x in outputs]
        if not roots:
            self.forward = Executable(lowering.build.finish([lowering[x] for x in outputs], lowering.updates))
            return
        self.wrt = [x for x in leaves_of(roots) if x.needs_gradient]
        copy = ready_to_differentiate(lowering, [lowering[x] for x in (*outputs, *roots, *self.wrt)])
        values, build = copy.outputs, copy.build
        results, wrt = values[: len(outputs)], values[len(outputs) + len(roots) :]
        seeds = [(value, build.input(value.type)) for value in values[len(outputs) :][: len(roots)]]
        program = build.finish([*results, *vjp(build, seeds, wrt)], copy.updates)
        parts = cut(program, program.outputs[: len(outputs)], program.outputs[len(outputs) :], effects_early=True)
        self.root_types, self.wrt_types = [value.type for value, _ in seeds], [value.type for value in wrt]
        self.forward, self._tail = Executable(parts.head), parts.tail
        self._backward: dict[tuple[int, ...], Executable] = {}

    def backward(self, wanted: tuple[int, ...]) -> Executable:
        if wanted not in self._backward:
            program: Program = replace(self._tail, outputs=tuple(self._tail.outputs[n] for n in wanted))
            self._backward[wanted] = Executable(program)
        return self._backward[wanted]


@dataclass(frozen=True)
class BackwardState:
    """What `Function.forward` keeps for `Function.backward`."""

    _plan: _Plan
    _inputs: list[Any]
    _saved: list[Any]
    _geometry: Geometry

    def gradients(self, root_gradients: Mapping[Variable, Any], variables: Sequence[Variable]) -> list[Batch]:
        plan, geometry = self._plan, self._geometry
        for variable in variables:
            if variable not in plan.wrt:
                reason = (
                    "the outputs do not depend on it"
                    if variable.needs_gradient
                    else "it was declared without needs_gradient"
                )
                raise GraphError(
                    f"there is no gradient for {variable!r}: {reason}", notes=[f"it is {origin(variable)}"]
                )
        if strangers := [root for root in root_gradients if root not in plan.roots]:
            raise GraphError(f"{strangers[0]!r} was not among the outputs that forward kept for backward")
        seeds = [
            self._seed(root, type, root_gradients.get(root))
            for root, type in zip(plan.roots, plan.root_types, strict=True)
        ]
        wanted = tuple(map(plan.wrt.index, variables))
        results, _ = plan.backward(wanted)([*self._inputs, *seeds, *self._saved], geometry)
        return [as_batch(rows, plan.wrt_types[n], geometry) for rows, n in zip(results, wanted, strict=True)]

    def _seed(self, root: Variable, type: Type, data: Any) -> Any:
        shape = self._geometry.array_shape(type)
        if data is None or np.isscalar(data):
            return np.full(shape, data or 0, type.dtype)
        batch = batch_for(root, data)
        rows = batch.rows.toarray().reshape(-1, *batch.shape) if batch.is_sparse else batch.rows
        if rows.shape != shape or (batch.layout is not None and batch.layout != self._geometry.layout(type.space)):
            raise DataError(f"the gradient for {root!r} does not have the sizes that forward gave it")
        return rows


class Evaluator:
    """Evaluates parts of one graph, and remembers their programs."""

    def __init__(self, arguments: Sequence[Variable]) -> None:
        self._arguments, self._revision = arguments, Revision.number
        self._histories = Histories()
        self._feeders: dict[tuple[Variable, ...], Feeder] = {}
        self._plans: dict[object, _Plan] = {}

    def forward(
        self, arguments: Any, outputs: tuple[Variable, ...], roots: tuple[Variable, ...]
    ) -> tuple[list[Batch], BackwardState | None]:
        """With `roots`, evaluate in training mode and keep what their gradients need."""
        if self._revision != Revision.number:
            self._revision, self._plans = Revision.number, {}
        if (feeder := self._feeders.get(needed := outputs + roots)) is None:
            feeder = self._feeders[needed] = Feeder(arguments_of(needed), self._arguments, self._histories)
        inputs, situation = feeder.feed(arguments)
        if (plan := self._plans.get(key := (outputs, roots, id(situation.forms)))) is None:
            plan = self._plans[key] = _Plan(outputs, roots, dict(zip(feeder.variables, situation.forms, strict=True)))
        for position in plan.densified:
            inputs[position] = inputs[position].toarray()
        inputs += plan.arrays
        results, geometry = plan.forward([*inputs, *[None] * len(roots)], situation.geometry)
        batches = [as_batch(rows, type, geometry) for rows, type in zip(results, plan.types, strict=False)]
        return batches, BackwardState(plan, inputs, results[len(outputs) :], geometry) if roots else None
