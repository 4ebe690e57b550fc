"""Running a graph that holds all its data, on the program of any earlier graph with the same structure.

No number is part of that structure. Arrays, parameters and Python's numbers are all inputs of the program.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait._src.base.errors import AxisError, GraphError
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INDEX, Array
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.executable import Executable, forced_backend
from plait._src.engine.runtime.gradient_plans import GradientPlan, Tape
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.model.functional.tracing.trace import Argument, Trace
from plait._src.model.graph.describing import origin
from plait._src.model.graph.evaluation import ready_to_differentiate
from plait._src.model.graph.facts import known_dtype, node_of, number_of, store_of
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.node import Node, draws_made, sources
from plait._src.model.graph.operation import Operation, source_of
from plait._src.model.graph.patterns import leaf_traits
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_programs: ProgramCache[Any] = ProgramCache(limit=256)
_NO_SIZES = Geometry()
_POWERS = ("pow", "power")
_EXPONENTS_COMPILED_IN = (-2, -1, -0.5, 0.5, 1, 2, 3, 4)
"""These powers are far cheaper than a general one, and too few to cause many compilations."""
_FIRST_DRAWS = 2**30
_QUICKLY_INTERPRETED = 100
"""A program of so many nodes is interpreted in about the time that its function takes to trace."""


class _Structure:
    """A key whose hash is worked out once."""

    def __init__(self, parts: tuple[Hashable, ...]) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and self._parts == other._parts


def _is_random(operation: Operation) -> bool:
    return "rngSeed" in operation.settable


def _unseeded(operation: Any) -> Any:
    """Each trace has new seeds. They reach the program through the count of draws, which is an input."""
    return replace(operation, seed=0) if _is_random(operation) else operation


class _Lowering(Lowering):
    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable], numbers: dict[Variable, Array]):
        self._numbers = numbers
        super().__init__(outputs, {x: InputForm(x.shape) for x in arguments}, training=False)

    def _stored(self, variable: Stored, dtype: Any) -> Value:
        if variable in self._numbers:
            return self.array_input(self._numbers[variable]).cast(dtype).broadcast_to(variable.shape)
        return super()._stored(variable, dtype)

    def lower_operation(self, operation: Operation, operands: Sequence[Value]) -> Value | Sequence[Value]:
        return super().lower_operation(_unseeded(operation), operands)


class _Evaluation:
    """A program, with the place among a graph's data of each of its inputs after the arguments."""

    def __init__(self, program: Program, places: list[int]) -> None:
        self._program, self.places, self._uses = program, places, 0
        self.run = Executable(program)

    def note_use(self) -> None:
        """A function that is called twice is in a loop, so its later calls should all be quick."""
        self._uses += 1
        if self._uses == 2 and len(self.run.program.nodes) > _QUICKLY_INTERPRETED:
            self.run = Executable(self._program, recurring=True)


class ClosedGraph:
    """The graph of `outputs`. It may be run again after its arguments have been given other arrays."""

    def __init__(self, outputs: Sequence[Variable], trace: Trace) -> None:
        self._outputs, self._trace = outputs, trace
        self._arguments: list[Argument] = []
        self._numbers: dict[Variable, Array] = {}
        self._random: dict[int, Node] = {}
        self._data: list[Store | Array] = []
        """What a program may read besides the arguments."""
        self._evaluation: _Evaluation | None = None
        order = postorder(outputs, sources)
        self._places = {x: n for n, x in enumerate(order)}
        self._exponents = {
            source_of(node.inputs[-1])
            for node in map(node_of, order)
            if node and node.operation.op_name.lower() in _POWERS
        }
        self._first_outputs: dict[Node, int] = {}
        self._first_holders: dict[Store, int] = {}
        self._has_user_code = False
        self._parts = (*map(self._describe, order), tuple(self._places[x] for x in outputs), forced_backend())
        if dynamic := [x for x in outputs if x.dynamic_axes]:
            raise AxisError(
                "the function's result has a batch or sequence axis",
                notes=[f"it is {origin(dynamic[0])}"],
                hint="Sum over axis=Axis.all_axes(), or make the axes static with sequence.unpack and unpack_batch.",
            )

    def _describe(self, variable: Variable) -> Any:
        places, node = self._places, node_of(variable)
        if (source := source_of(variable)) is not variable:
            return places[source]
        if node is None:
            return self._describe_leaf(variable)
        first = self._first_outputs.setdefault(node, places[variable])
        if first != places[variable]:
            return first, node.outputs.index(variable)
        operation = node.operation
        if _is_random(operation):
            self._random[len(self._data)] = node
            self._data.append(draws_made(node))
            operation = _unseeded(operation)
        self._has_user_code = self._has_user_code or operation.observes_gradients
        settings = [x.hex() if isinstance(x, float) else x for x in vars(operation).values()]  # -0.0 equals 0.0.
        what = type(operation), node.is_cntk, *settings
        # The line is there for the errors that a program reports while it runs.
        line = node.location.file, node.location.line
        return what, line, node.outputs.index(variable), known_dtype(variable), *[places[x] for x in node.inputs]

    def _describe_leaf(self, variable: Variable) -> Hashable:
        number = number_of(variable)
        if isinstance(variable, Argument) and variable.trace is self._trace:
            self._arguments.append(variable)
            role: Hashable = "argument"
        elif not isinstance(variable, Stored):
            raise GraphError(
                "the function uses a graph value that is not computed from its arguments",
                notes=[f"it comes from {origin(variable)}"],
                hint="A value kept from an earlier call is stale. For a graph with its own inputs, use gradient.",
            )
        elif number is None:
            store = store_of(variable)
            self._data.append(store)
            # Copies of a constant share its store, for which the program has only one input.
            role = variable.is_constant, self._first_holders.setdefault(store, self._places[variable])
        elif variable in self._exponents and number in _EXPONENTS_COMPILED_IN:
            role = number
        else:
            self._numbers[variable] = np.array(number)
            self._data.append(self._numbers[variable])
            role = self._data[-1].dtype.char
        return role, leaf_traits(variable)

    def _program(self, purpose: Hashable, compile: Any, *settings: Any) -> Any:
        if self._has_user_code:  # Such an operation equals no other, and its program would keep the graph alive.
            return compile(*settings)
        try:
            key = _Structure((*self._parts, purpose))
        except TypeError:  # An operation has a setting that cannot be compared.
            return compile(*settings)
        return _programs.get(key, compile, *settings)

    def _lower(self) -> tuple[Lowering, list[int]]:
        """With the place in `_data` of each input after the arguments."""
        lowering = _Lowering(self._outputs, self._arguments, self._numbers)
        places = {id(data): n for n, data in enumerate(self._data)}
        return lowering, [places[id(data)] for data in lowering.arrays[len(self._arguments) :]]

    def _compile(self) -> _Evaluation:
        lowering, places = self._lower()
        return _Evaluation(lowering.build.finish([lowering[x] for x in self._outputs], lowering.updates), places)

    def _plan(self, roots: int, wrt: int) -> tuple[GradientPlan, list[int]]:
        lowering, places = self._lower()
        copy = ready_to_differentiate(lowering, [lowering[x] for x in self._outputs])
        results = copy.outputs[: len(self._outputs) - wrt]
        return GradientPlan(copy, results, results[:roots], copy.outputs[len(results) :]), places

    def _inputs(self, places: list[int], is_look: bool = False) -> list[Any]:
        data = list(self._data)
        for place, node in self._random.items():
            operation: Any = node.operation
            draws = draws_made(node)
            count = int(draws.read())
            data[place] = Store.filled(
                (), INDEX, hash((operation.seed, count, self._trace.earlier_calls)) % _FIRST_DRAWS
            )
            if not is_look:
                draws.write(count + 1)
        return [x.array[None] for x in self._arguments] + [data[place] for place in places]

    def run(self, is_look: bool = False) -> list[Array]:
        """The values of the outputs. After a mere look, the next run draws the same random numbers."""
        if self._evaluation is None:
            self._evaluation = self._program("values", self._compile)
            if not is_look:
                self._evaluation.note_use()
        return without_rows(self._evaluation.run(self._inputs(self._evaluation.places, is_look), _NO_SIZES)[0])

    def run_forward(self, roots: int, wrt: int) -> tuple[list[Array], Tape]:
        """The outputs but the last `wrt`, and a tape for the gradients of the first `roots` at those last."""
        plan, places = self._program((roots, wrt), self._plan, roots, wrt)
        results, tape = plan.forward(self._inputs(places), _NO_SIZES)
        return without_rows(results), tape


def without_rows(results: Sequence[Array]) -> list[Array]:
    """A program's results as arrays that share their memory with nothing."""
    return [np.array(rows[0]) for rows in results]
