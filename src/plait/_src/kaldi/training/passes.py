"""A minibatch as one program, which calls the host for the objective and to show each component what it recorded.

So no activation or derivative leaves the program's arena, and its memory is reused once its component has seen it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from plait._src.engine.autodiff import vjp
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.window_products import multiply_before_windows
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.primitives.rows import GatherRows
from plait._src.engine.ir.primitives.shapes import Concat
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import FLOAT32, NONE, Array, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.executable import Executable
from plait._src.kaldi.components.base import Component, Kept
from plait._src.kaldi.components.joined import Columns, Joined
from plait._src.kaldi.programs import Feeder, Recorded, RequestGraph
from plait._src.model.graph.function import apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable

_NOTHING = Type(FLOAT32, NONE, ())
_OF_DERIVATIVES = Kept.DERIVATIVES, Kept.SUM_OF_SQUARED_DERIVATIVES


class Shown(NamedTuple):
    """One thing that a component asked to keep, at one node. A sum is a single row."""

    component: Component
    key: str
    kept: Kept
    step: str
    rows: Joined


class Host(Protocol):
    """Its arguments are views of memory that the program goes on to reuse."""

    def judge(self, outputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """The objective's derivative for each output, if the program has a backward pass."""

    def observe(self, name: str, gradients: list[Array], shown: list[Shown]) -> None:
        """Look at a component, with the gradients of its parameters if there are any."""


@dataclass(frozen=True, eq=False)
class _OnHost(Primitive):
    function: Callable[..., Any] = field(repr=False)
    """Takes the geometry and the operands. Without a result it gives zeros, which say only that it has run."""
    type: Type = field(default=_NOTHING, repr=False)
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return self.type

    def evaluate(self, site: Site, *operands: Array) -> Array:
        result = self.function(site.geometry, *operands)
        return np.zeros(site.shape, FLOAT32) if result is None else result


@dataclass(frozen=True)
class _Watch(Operation):
    """Keeps its operand apart from equal values, so that it has a derivative of its own."""

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape

    def marks(self, operand_count: int) -> Sequence[int]:
        return (0,)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0]


class _Part(NamedTuple):
    """`Columns`, with the position of an operand for its matrix."""

    operand: int
    table: Supplied | None


def _unjoined(value: Value) -> Iterator[tuple[Value, Supplied | None]]:
    """The stored rows that a value only gathers and joins. Asking for the value itself would store a copy of them."""
    primitive = value.primitive
    if primitive == Concat(0) and len(value.shape) == 1:
        for piece in value.operands:
            yield from _unjoined(piece)
    elif isinstance(primitive, GatherRows) and isinstance(primitive.rows, Supplied) and not primitive.rows.repeats_rows:
        yield value.operands[0], primitive.rows
    else:
        yield value, None


def _lowered(
    graph: RequestGraph, wanted: Sequence[Variable], watched: Sequence[Variable]
) -> tuple[dict[Variable, Value], list[Any]]:
    """The values, with a mark on those `watched`; and the arrays that follow the graph's data as inputs."""
    forms = graph.arguments.forms()
    lowering = Lowering([*wanted, *(apply(_Watch(), x).output for x in watched)], forms, graph.training)
    variables = [*wanted, *graph.weights.parameters.values()]
    program = lowering.build.finish([lowering[x] for x in variables])
    # The other passes would merge the values that are being watched. This one must shape the gradient too.
    if Options.from_environment().runs("window-products"):
        program = multiply_before_windows(program)
    return dict(zip(variables, reopen(program).outputs, strict=True)), lowering.arrays[len(forms) :]


def _kept(recorded: Recorded, values: Mapping[Variable, Value], derivatives: Mapping[Variable, Value]) -> Value:
    rows = derivatives[recorded.value] if recorded.kept in _OF_DERIVATIVES else values[recorded.value]
    if recorded.kept in (Kept.VALUES, Kept.DERIVATIVES):
        return rows
    if recorded.kept is Kept.SUM_OF_SQUARED_DERIVATIVES:
        rows = rows * rows
    if recorded.used is not None:
        rows = values[recorded.used].select(rows, 0)
    return rows.reduce_rows()


class Passes:
    """The forward pass for some outputs and, if it `goes_back`, the backward one."""

    def __init__(
        self, graph: RequestGraph, outputs: Sequence[str], components: Mapping[str, Component], goes_back: bool
    ) -> None:
        self.arguments, self._outputs = graph.arguments, outputs
        self._host: Host
        self._slopes: Mapping[str, Array] = {}
        recorded = [each for each in graph.recorded if goes_back or each.kept not in _OF_DERIVATIVES]
        watched = [each.value for each in recorded if each.kept in _OF_DERIVATIVES]
        masks = [each.used for each in recorded if each.used is not None]
        returned = [graph.values[name] for name in outputs]
        values, self._arrays = _lowered(graph, [*returned, *(each.value for each in recorded), *masks], watched)

        results = [values[x] for x in returned]
        judged = results[0].apply(_OnHost(self._judge), *results[1:])
        parameters = graph.weights.parameters
        derivatives: dict[Variable, Value] = {}
        if goes_back:
            sources = list(dict.fromkeys([*watched, *parameters.values()]))
            found = self._derivatives(judged, results, [values[x] for x in sources])
            derivatives = dict(zip(sources, found, strict=True))

        # Values are computed in the order in which the results need them, so these follow the two passes.
        kept = {each: _kept(each, values, derivatives) for each in recorded}
        ends = [*(value for each, value in kept.items() if each.kept is Kept.SUM), judged]
        owners = {leaf: name for name, component in components.items() for leaf in component.leaves()}
        last_first = [*(owners[each.component] for each in reversed(recorded)), *reversed(list(components))]
        for name in dict.fromkeys(last_first):
            own = {each: value for each, value in kept.items() if owners[each.component] == name}
            gradients = [derivatives[parameters[id(x)]] for x in components[name].parameters() if goes_back]
            if own or gradients:
                ends.append(self._observation(name, gradients, own))
        self._run = Executable(judged.build.finish(ends), recurring=True)

    def _derivatives(self, judged: Value, results: Sequence[Value], sources: Sequence[Value]) -> list[Value]:
        seeds = [
            (result, judged.apply(_OnHost(partial(self._slope, name), result.type)))
            for name, result in zip(self._outputs, results, strict=True)
        ]
        return vjp(judged.build, seeds, sources)

    def run(self, feeder: Feeder, given: Mapping[str, Array], rng: np.random.Generator, host: Host) -> None:
        data, geometry = feeder.data(given, rng)
        self._host = host
        try:
            self._run(data + self._arrays, geometry)
        finally:
            del self._host
            self._slopes = {}

    def _judge(self, geometry: Geometry, *outputs: Array) -> None:
        self._slopes = self._host.judge(dict(zip(self._outputs, outputs, strict=True)))

    def _slope(self, name: str, geometry: Geometry, judged: Array) -> Array | None:
        return self._slopes.get(name)

    def _observation(self, name: str, gradients: list[Value], kept: Mapping[Recorded, Value]) -> Value:
        positions: dict[int, int] = {}
        operands = list(gradients)

        def part(value: Value, table: Supplied | None) -> _Part:
            if value.number not in positions:
                positions[value.number] = len(operands)
                operands.append(value)
            return _Part(positions[value.number], table)

        layout = {each: [part(*piece) for piece in _unjoined(value)] for each, value in kept.items()}
        return operands[0].apply(_OnHost(partial(self._observe, name, len(gradients), layout)), *operands[1:])

    def _observe(
        self, name: str, count: int, layout: Mapping[Recorded, list[_Part]], geometry: Geometry, *operands: Array
    ) -> None:
        shown = []
        for each, parts in layout.items():
            columns = (Columns(operands[n], None if table is None else geometry.table(table)) for n, table in parts)
            shown.append(Shown(each.component, each.key, each.kept, each.step, Joined(tuple(columns))))
        self._host.observe(name, [gradient[0] for gradient in operands[:count]], shown)
