"""Evaluating a graph and its gradients, with one program for each way of calling it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, GraphError, PlaitError
from plait._src.base.memos import Memo
from plait._src.engine.backends.stores import Store
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.rewrite import Copier, reopen
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import BATCH, NONE, Array, SpaceKind, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.gradient_plans import GradientPlan, Tape
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.repeating import RepeatedCall
from plait._src.engine.runtime.values import batch_for
from plait._src.model.graph.describing import origin
from plait._src.model.graph.feeding import Feeder, Situation
from plait._src.model.graph.histories import Histories
from plait._src.model.graph.lowering import InputForm, Lowering, unbound_placeholder
from plait._src.model.graph.needs import explain_missing, explain_too_few
from plait._src.model.graph.node import Node, leaves_under, sources
from plait._src.model.graph.plain_data import Recipe, outline_of, recipes_for
from plait._src.model.graph.variable import Variable


def leaves_of(roots: Sequence[Variable]) -> list[Variable]:
    return [x for x in postorder(roots, sources) if not sources(x) and not x.is_output]


def arguments_of(roots: Sequence[Variable]) -> list[Variable]:
    return [x for x in leaves_of(roots) if x.is_input or x.is_placeholder]


def observed_inputs(root: Variable) -> list[Variable]:
    """The inputs whose gradients no learner needs, but which user functions expect to see go by."""
    observers = [x for x in postorder([root], sources) if x._node and x._node.operation.observes_gradients]
    return [x for x in arguments_of(observers) if x.needs_gradient and not x.is_sparse]


def as_batch(rows: Any, type: Type, geometry: Geometry) -> Batch:
    layout = geometry.layout(type.space) if type.space.is_sequence else None
    return Batch.of_output(rows, geometry.sizes(type.shape), 2 if layout else int(type.space != NONE), layout)


def _stored_as_declared(variable: Variable, value: Value) -> Value:
    """A sparse output is returned sparse."""
    return value.operands[0] if variable.is_sparse and isinstance(value.primitive, Densify) else value


def ready_to_differentiate(lowering: Lowering, values: Sequence[Value]) -> Copier:
    """A builder that holds the optimized program for `values`, which are its outputs."""
    return reopen(optimize(lowering.build.finish(values, lowering.updates), Options.from_environment()))


class _Evaluation:
    """The program for some outputs, and one form of the inputs."""

    def __init__(self, outputs: Sequence[Variable], forms: Mapping[Variable, InputForm]) -> None:
        lowering = Lowering(outputs, forms, training=False)
        returned = [_stored_as_declared(x, lowering[x]) for x in outputs]
        self.types, self.arrays = [value.type for value in returned], lowering.arrays[len(forms) :]
        self.run = Executable(lowering.build.finish(returned, lowering.updates))

    def __call__(self, data: list[Any], geometry: Geometry) -> tuple[list[Batch], None]:
        results, geometry = self.run(data + self.arrays, geometry)
        return [as_batch(rows, type, geometry) for rows, type in zip(results, self.types, strict=True)], None


class _Shortcut:
    """From plain data of one outline to arrays, with all that the outline decides done once."""

    def __init__(self, plan: _Evaluation, recipes: list[Recipe], geometry: Geometry) -> None:
        self._recipes, self._types = recipes, plan.types
        self._run = RepeatedCall(plan.run, [*[None] * len(recipes), *plan.arrays], geometry)
        self._spaces = [type.space.kind if type.is_dense else None for type in plan.types]

    def __call__(self, arguments: Any) -> list[Any]:
        results, geometry = self._run([recipe.rows(arguments) for recipe in self._recipes])
        for n, space in enumerate(self._spaces):
            if space is SpaceKind.NONE:
                results[n] = results[n][0, ...]
            elif space is SpaceKind.SEQUENCE and geometry.batch == 1 and self._types[n].space.batch is BATCH:
                results[n] = [results[n]]
            elif space is not SpaceKind.BATCH:
                results[n] = as_batch(results[n], self._types[n], geometry).unpacked()
        return results


class _Differentiation:
    """The programs for some outputs, the gradients of some roots, and one form of the inputs.

    `leaves` are those of the whole graph, which may have parameters that the roots do not depend on.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        roots: Sequence[Variable],
        forms: Mapping[Variable, InputForm],
        leaves: Collection[Variable],
    ) -> None:
        self.roots, self.leaves = roots, leaves
        self.wrt = {x: n for n, x in enumerate(x for x in leaves_of([*roots, *outputs]) if x.needs_gradient)}
        # A gradient with respect to sparse data is dense, so that data is too.
        dense = {x: replace(form, is_sparse=False) for x, form in forms.items() if form.is_sparse and x.needs_gradient}
        self._densified = [n for n, x in enumerate(forms) if x in dense]
        lowering = Lowering([*outputs, *roots], {**forms, **dense}, training=True)
        returned = [_stored_as_declared(x, lowering[x]) for x in outputs]
        self._types, self._arrays = [value.type for value in returned], lowering.arrays[len(forms) :]
        # These are returned, after the outputs, for `BackwardState` to assign.
        self._assigned_last = [lowering.arrays[position] for position in sorted(lowering.last_updates)]
        returned += [lowering.updates.pop(position) for position in sorted(lowering.last_updates)]
        copy = ready_to_differentiate(lowering, [*returned, *(lowering[x] for x in (*roots, *self.wrt))])
        results, others = copy.outputs[: len(returned)], copy.outputs[len(returned) :]
        seeded, wrt = others[: len(roots)], others[len(roots) :]
        self.root_types, self.wrt_types = [value.type for value in seeded], [value.type for value in wrt]
        self._plan = GradientPlan(copy, results, seeded, wrt)

    def __call__(self, data: list[Any], geometry: Geometry) -> tuple[list[Batch], BackwardState]:
        for position in self._densified:
            data[position] = data[position].toarray()
        results, tape = self._plan.forward(data + self._arrays, geometry)
        batches = [as_batch(rows, type, tape.geometry) for rows, type in zip(results, self._types, strict=False)]
        assignments = list(zip(self._assigned_last, results[len(batches) :], strict=True))
        return batches, BackwardState(self, tape, assignments)


@dataclass(frozen=True)
class BackwardState:
    """What `Function.forward` keeps for `Function.backward`."""

    _plan: _Differentiation
    _tape: Tape
    _assignments: list[tuple[Store, Array]]
    """Those that wait for the gradient."""

    def gradients(self, root_gradients: Mapping[Variable, Any], variables: Sequence[Variable]) -> list[Batch]:
        plan, geometry = self._plan, self._tape.geometry
        unrelated = [x for x in variables if x not in plan.wrt]
        for variable in unrelated:
            if not (variable.is_parameter and variable in plan.leaves):
                raise GraphError(
                    f"there is no gradient for {variable!r}: {_why_no_gradient(variable)}",
                    notes=[f"it is {origin(variable)}"],
                )
        if strangers := [root for root in root_gradients if root not in plan.roots]:
            raise GraphError(f"{strangers[0]!r} was not among the outputs that forward kept for backward")
        seeds = [
            self._seed(root, type, root_gradients.get(root))
            for root, type in zip(plan.roots, plan.root_types, strict=True)
        ]
        wanted = {x: plan.wrt[x] for x in variables if x in plan.wrt}
        results = self._tape.gradients(seeds, tuple(wanted.values()))
        for store, value in self._assignments:
            store.write(value.reshape(store.shape))
        found = {
            x: as_batch(rows, plan.wrt_types[wanted[x]], geometry) for x, rows in zip(wanted, results, strict=True)
        }
        found.update((x, Batch(np.zeros((1, *x.shape), x.dtype), x.shape, 0)) for x in unrelated)
        return [found[x] for x in variables]

    def _seed(self, root: Variable, type: Type, data: Any) -> Any:
        shape = self._tape.geometry.array_shape(type)
        if data is None:
            return None
        if np.isscalar(data):
            return np.full(shape, data, type.dtype)
        batch = batch_for(root, data)
        rows = batch.rows.toarray().reshape(-1, *batch.shape) if batch.is_sparse else batch.rows
        if rows.shape != shape or (batch.layout is not None and batch.layout != self._tape.geometry.layout(type.space)):
            raise DataError(f"the gradient for {root!r} does not have the sizes that forward gave it")
        return rows


def _why_no_gradient(variable: Variable) -> str:
    if variable.is_output or variable.is_constant:
        return "only parameters and inputs have one"
    return "the outputs do not depend on it" if variable.needs_gradient else "it was declared without needs_gradient"


class Evaluator:
    """Evaluates parts of one graph, and remembers their programs."""

    def __init__(self, root: Node) -> None:
        self._root, leaves = root, leaves_under(root)
        self._leaves, self._arguments = set(leaves), [x for x in leaves if x.is_input]
        self._histories = Histories()
        self._feeders: dict[tuple[Variable, ...], Feeder] = {}
        self._plans: ProgramCache[_Evaluation | _Differentiation] = ProgramCache()
        self._shortcuts: ProgramCache[Memo[Hashable, _Shortcut]] = ProgramCache()

    def values(self, arguments: Any, outputs: tuple[Variable, ...]) -> list[Any]:
        """The outputs as arrays, or as lists of them."""
        shortcuts, outline = self._shortcuts.get(outputs, Memo, 64), outline_of(arguments)
        if (shortcut := shortcuts.get(outline)) and not self._histories.continues:
            return shortcut(arguments)
        plan, inputs, situation = self._fed(arguments, outputs, ())
        batches, _ = plan(inputs, situation.geometry)
        if outline and (recipes := recipes_for(self._feeders[outputs], arguments, inputs, situation)):
            assert isinstance(plan, _Evaluation)
            shortcuts.keep(outline, _Shortcut(plan, recipes, situation.geometry))
        return [batch.unpacked() for batch in batches]

    def forward(
        self, arguments: Any, outputs: tuple[Variable, ...], roots: tuple[Variable, ...]
    ) -> tuple[list[Batch], BackwardState | None]:
        """With `roots`, evaluate in training mode and keep what their gradients need."""
        plan, inputs, situation = self._fed(arguments, outputs, roots)
        return plan(inputs, situation.geometry)

    def _fed(
        self, arguments: Any, outputs: tuple[Variable, ...], roots: tuple[Variable, ...]
    ) -> tuple[_Evaluation | _Differentiation, list[Any], Situation]:
        if (feeder := self._feeders.get(needed := outputs + roots)) is None:
            self._check_belong(needed)
            variables = arguments_of(needed)
            if placeholders := [x for x in variables if x.is_placeholder]:
                raise unbound_placeholder(placeholders[0], needed)
            feeder = self._feeders[needed] = Feeder(variables, self._arguments, self._histories)
        try:
            inputs, situation = feeder.feed(arguments)
        except (ArgumentError, DataError) as error:
            self._explain_what_is_missing(error, feeder, arguments, needed)
            raise
        plan = self._plans.get((outputs, roots, id(situation.forms)), self._compile, outputs, roots, situation)
        return plan, inputs, situation

    def _explain_what_is_missing(
        self, error: PlaitError, feeder: Feeder, arguments: Any, needed: Sequence[Variable]
    ) -> None:
        has_starts = isinstance(arguments, tuple) and len(arguments) == 2 and isinstance(arguments[0], Mapping)
        data = arguments[0] if has_starts else arguments
        if not isinstance(data, Mapping):
            explain_too_few(error, self._root, needed, 0 if data is None else 1)
            return
        with suppress(DataError):  # Then the error is about a name, and not about what is missing.
            given = feeder.named(data)
            if missing := [x for x in feeder.variables if given.get(x) is None]:
                explain_missing(error, self._root, needed, missing[0])

    def _compile(
        self, outputs: tuple[Variable, ...], roots: tuple[Variable, ...], situation: Situation
    ) -> _Evaluation | _Differentiation:
        forms = self._feeders[outputs + roots].forms(situation)
        return _Differentiation(outputs, roots, forms, self._leaves) if roots else _Evaluation(outputs, forms)

    def _check_belong(self, outputs: Sequence[Variable]) -> None:
        reached = set(postorder([*self._root.outputs, *self._root.inputs], _with_siblings))
        if strangers := [x for x in outputs if x not in reached]:
            raise GraphError(
                f"{strangers[0]!r} is not a part of this function",
                notes=[f"it is {origin(strangers[0])}"],
                hint="To evaluate several functions in one call, join them with combine.",
            )


def _with_siblings(variable: Variable) -> list[Variable]:
    node = variable._node
    return [*sources(variable), *([*node.inputs, *node.outputs] if node else ())]
