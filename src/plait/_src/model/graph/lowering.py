"""From a graph to the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import GraphError, ShapeError
from plait._src.base.location import Location
from plait._src.engine.backends.stores import Store
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.stopping import stop_loops
from plait._src.engine.ir import random
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.maps import Mark
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.sizes import Shape, Symbol, volume
from plait._src.engine.ir.traversal import components, is_cycle, postorder
from plait._src.engine.ir.types import BATCH, FLOAT32, NONE, Array, DType, Space, Storage, Type
from plait._src.engine.ir.value import Value
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.describing import blaming, origin, titled
from plait._src.model.graph.histories import CarriedDelay, Histories, Keep, Recall
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, draws_made, is_delay, sources, step_order
from plait._src.model.graph.operation import Operation, source_of
from plait._src.model.graph.stepwise import check_stepwise
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import Variable


@dataclass(frozen=True)
class InputForm:
    """What a program must know in advance about the data for one input. `shape` has symbols for free dimensions."""

    shape: Shape
    is_sparse: bool = False
    histories: Histories | None = None
    """Where delays keep their last frames, if the sequences may continue from one call to the next."""

    @staticmethod
    def declared(position: int, variable: Variable) -> InputForm:
        shape = tuple(
            size if size >= 0 else free_symbol(position, axis).size for axis, size in enumerate(variable.shape)
        )
        return InputForm(shape, variable.is_sparse)


def free_symbol(position: int, axis: int) -> Symbol:
    return Symbol(f"in{position}.{axis}")


def input_space(axes: Axes) -> Space:
    return Space(axes[1].name) if len(axes) > 1 else BATCH if axes else NONE


class Lowering:
    """Builds the IR for a graph. It is also the context that operations lower in.

    The program's first inputs are the graph's `arguments`. `arrays` holds what to pass for the others.
    Streams and ONNX files have no loops that end early, so they turn `may_stop` off.
    """

    def __init__(
        self, roots: Sequence[Variable], arguments: Mapping[Variable, InputForm], training: bool, may_stop: bool = True
    ) -> None:
        self.build, self.training = Builder(), training
        self.arrays: list[Any] = []
        self.updates: dict[int, Value] = {}
        self.last_updates: set[int] = set()
        """The positions among `updates` that wait for the gradient."""
        self.node: Node
        """The node being lowered."""
        self.cycle_space: Space | None = None
        """The axis of the recurrence that the node is in."""
        self._cycle_axes: Axes = ()
        self._histories = {input_space(x.dynamic_axes): f.histories for x, f in arguments.items() if f.histories}
        self._receipts: dict[Node, Array] = {}
        self._values: dict[Variable, Value] = {}
        self._spaces: dict[Axis, Space] = {}
        self._positions: dict[int, int] = {}
        self._roots = roots
        self._may_stop = may_stop and Options.from_environment().runs("stop-loops")
        infer_graph(roots)
        groups = components(roots, sources)
        nodes = dict.fromkeys(x._node for members in groups for x in members if x._node is not None)
        self._marked = {source_of(node.inputs[n]) for node in nodes for n in node.operation.marks(len(node.inputs))}
        for target in (source_of(node.inputs[n]) for node in nodes for n in node.operation.assigns):
            if isinstance(target, Constant):
                target._make_changeable()
        for variable, form in arguments.items():
            self._add_argument(variable, form)
        for members in groups:
            if is_cycle(members, sources):
                self._lower_cycle(members)
            elif members[0] not in self._values:
                self._lower(members[0])

    def __getitem__(self, variable: Variable) -> Value:
        if variable not in self._values and isinstance(variable, Stored):
            self._lower(variable)
        return self._values[variable]

    # For operations

    def space_of(self, axes: Axes) -> Space:
        """The IR's space for dynamic axes that some value lowered earlier has."""
        if len(axes) > 1 and axes[1] not in self._spaces:
            raise GraphError(f"no input gives the lengths of the sequence axis {axes[1].name!r}")
        return self._spaces[axes[1]] if len(axes) > 1 else input_space(axes)

    def output_space(self, output: Variable) -> Space:
        """The space for an output of the node. One axis may have several, so an operand's comes first."""
        for x in self.node.inputs:
            if x._axes == output._axes and x in self._values:
                return self._operand(x).space
        return self.space_of(output.dynamic_axes)

    def carried(self, x: Value, steps: int) -> tuple[Value, Value] | None:
        """For sequences that may continue: where `x` has a frame `steps` back in an earlier call, and that frame."""
        source = x.space
        while source.parent is not None:
            source = source.parent
        if steps <= 0 or (histories := self._histories.get(source)) is None:
            return None
        delay = CarriedDelay(histories, self.node, steps, x.type, source)
        # Only what is assigned or returned gets computed.
        receipt = self._receipts.setdefault(self.node, np.zeros((), FLOAT32))
        self.updates[self.position_of(receipt)] = x.apply(Keep(delay))
        return self.build.apply(Recall(delay, is_mask=True)), self.build.apply(Recall(delay, is_mask=False))

    def array_input(self, array: Store | Array) -> Value:
        """An input without rows that reads a store, or an array that the host fills before each call."""
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
            return self.build.input(Type(array.dtype, NONE, array.shape))
        position = self._positions[id(array)]
        return self.build.apply(Input(position, self.build.inputs[position]))

    def position_of(self, array: Store | Array) -> int:
        self.array_input(array)
        return self._positions[id(array)]

    def assign(self, target: Variable, value: Value) -> None:
        """Overwrite a parameter or a constant once the call has read it."""
        stored = source_of(target)
        if not isinstance(stored, Stored):
            raise GraphError(f"only a parameter or a constant can be overwritten, not {stored!r}")
        self.updates[self.position_of(stored._store)] = value.cast(stored._store.dtype).reshape(stored.shape)
        if self.node.operation.assigns_last:
            self.last_updates.add(self.position_of(stored._store))

    def random_key(self, seed: int) -> Value:
        """A key for `plait.ir.random` that is new on each call."""
        draws = draws_made(self.node)
        step = self.array_input(draws)
        self.updates[self.position_of(draws)] = step + 1
        return random.random_key(seed, step)

    def stop_loops(self) -> None:
        """Before a derivative: let the loops so far end early, so that it meets no frame after a sequence's end.

        The compiler would come too late, since the derivative reads every frame. Variables may get new values.
        """
        if not self._may_stop or not self.build.defines_axes or self.cycle_space is not None:
            return
        needed = self._still_needed()
        running = self.build.finish([self._values[x] for x in needed], self.updates)
        stopping = stop_loops(running)
        if stopping is not running:
            copy = Copier(stopping, self.build).run()
            self._values.update(zip(needed, copy.outputs, strict=True))
            self.updates.update(copy.updates)

    def _still_needed(self) -> list[Variable]:
        """The variables lowered so far that are roots, or that the rest of the graph reads."""
        reached = postorder(self._roots, lambda x: () if x in self._values else sources(x))
        return [x for x in reached if x in self._values]

    # The walk

    def _add_argument(self, variable: Variable, form: InputForm) -> None:
        storage = Storage.SPARSE if form.is_sparse else Storage.DENSE
        self.arrays.append(None)
        with self.build.at(variable._location):
            # Sparse samples arrive flat, and stay so for a convolution, whose image has far more lines than entries.
            shape = (volume(form.shape),) if form.is_sparse and len(form.shape) > 1 else form.shape
            value = self.build.input(Type(np.dtype(variable.dtype), input_space(variable.dynamic_axes), shape, storage))
            value = value if shape == form.shape else value.apply(ReshapeSparse(form.shape))
            self._record(variable, value.apply(Densify()) if form.is_sparse else value)

    def _record(self, variable: Variable, value: Value) -> None:
        self._values[variable] = value.apply(Mark(variable.uid)) if variable in self._marked else value
        if variable.has_sequence_axis() and value.space.is_sequence:
            self._spaces.setdefault(variable.dynamic_axes[1], value.space)

    def _lower(self, variable: Variable) -> None:
        if variable._alias is not None:
            self._values[variable] = self._values[variable._alias]
        elif variable._node is not None:
            self._lower_node(variable._node)
        elif isinstance(variable, Stored):
            with self.build.at(variable._location):
                self._record(variable, self._stored(variable, variable._store.dtype))
        else:
            raise unbound_placeholder(variable)

    def _stored(self, variable: Stored, dtype: Any) -> Value:
        if isinstance(variable, Constant) and variable._number is not None:
            variable._is_folded = True
            # A cast says what becomes of a number that the type cannot hold.
            own = dtype if dtype.kind == "f" else variable._store.dtype
            return self.build.fill(variable._number, Type(own, NONE, variable.shape)).cast(dtype)
        return self.array_input(variable._store).cast(dtype)

    def lower_operation(self, operation: Operation, operands: Sequence[Value]) -> Value | Sequence[Value]:
        """A subclass may keep some operations whole."""
        return operation.lower(self, *operands)

    def _lower_node(self, node: Node) -> None:
        self.node, dtypes = node, node.operation.operand_dtypes(node.outputs[0]._dtype, *node.inputs)
        with self.build.at(node.location), blaming(node):
            operands = [self._operand(x, dtype) for x, dtype in zip(node.inputs, dtypes, strict=True)]
            results = self.lower_operation(node.operation, operands)
            for output, value in zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True):
                # A result that happens not to vary along the output's axes still needs their rows.
                if value.space in (NONE, BATCH) or (output.has_sequence_axis() and not value.space.is_sequence):
                    value = value.broadcast_rows(self.output_space(output))
                self._record(output, value)

    def _operand(self, variable: Variable, dtype: DType | None = None) -> Value:
        """The one place where operands are converted. What a loop reads along its own axis is moved to its space."""
        value = self._values[variable]
        if dtype is not None and isinstance(source := source_of(variable), Constant):
            if not source._may_narrow and dtype == FLOAT32 and self._is_mixed_with_float32():
                raise ShapeError(
                    f"{self.node.operation.title} cannot mix float32 and a constant of float64",
                    hint="Make the constant with dtype=np.float32.",
                )
            return value.cast(dtype) if source in self._marked else self._stored(source, dtype)
        if dtype is not None:
            value = value.cast(dtype)
        if self.cycle_space is not None and variable._axes == self._cycle_axes:
            return value.broadcast_rows(self.cycle_space)
        return value

    def _is_mixed_with_float32(self) -> bool:
        return any(x._dtype == FLOAT32 for x in self.node.inputs)

    def _lower_cycle(self, members: list[Variable]) -> None:
        """Declare what the delays read, lower the rest, and close the cycle.

        The size of a free dimension is only known afterwards, so a state that has one may take further attempts.
        """
        inside, order = set(members), step_order(members)
        _check_steps(order)
        states = list(
            dict.fromkeys(x for member in order if is_delay(member) for x in sources(member)[:1] if x in inside)
        )
        outside = [x for member in order for x in sources(member) if x not in inside]
        self._cycle_axes = states[0].dynamic_axes
        self.cycle_space = space = self._space_of_cycle(states[0], outside)
        shapes = {x.shape: self._values[x].shape for x in reversed(outside)}
        types = [
            Type(np.dtype(x.dtype), space, shapes.get(x.shape) or tuple(max(n, 1) for n in x.shape)) for x in states
        ]
        for _ in range(len(states) + 2):
            requirements, declared = dict(self.build.requirements), [self.build.declare(type) for type in types]
            self._values.update(zip(states, declared, strict=True))
            makers = self._lower_step(order)
            found = [self._values[state].broadcast_rows(space) for state in states]
            if [value.type for value in found] == types:
                break
            types, self.build.requirements = [value.type for value in found], requirements
        else:
            raise ShapeError("the state of this recurrence changes its shape from step to step", at=_place(states[0]))
        for declaration, value in zip(declared, found, strict=True):
            self.build.define(declaration, value)
        check_stepwise(self.build, space, makers, _place(next(filter(is_delay, order))))
        self.cycle_space = None

    def _lower_step(self, order: list[Variable]) -> dict[int, Node]:
        """Returns the number of each new value, with the node that made it."""
        makers: dict[int, Node] = {}
        for member in _first_of_each_node(order):
            start = len(self.build.nodes)
            self._lower(member)
            if member._node is not None:
                makers.update(dict.fromkeys(range(start, len(self.build.nodes)), member._node))
        return makers

    def _space_of_cycle(self, state: Variable, outside: list[Variable]) -> Space:
        for x in outside:
            if x._axes == state._axes:
                return self._values[x].space
        if not state.has_sequence_axis() or state.dynamic_axes[1] not in self._spaces:
            raise GraphError(
                "this recurrence reads no sequence, so nothing gives its number of steps",
                at=_place(state),
                hint="Put its state on the axis of an input, with reconcile_dynamic_axes.",
            )
        return self.space_of(state.dynamic_axes)


def _first_of_each_node(order: list[Variable]) -> list[Variable]:
    """Lowering one output of an operation lowers them all."""
    first: dict[object, Variable] = {}
    for member in order:
        first.setdefault(member if member._alias is not None else member._node, member)
    return list(first.values())


def _check_steps(order: list[Variable]) -> None:
    waiting = set(order)
    for member in order:
        if not waiting.isdisjoint(sources(member)[is_delay(member) :]):
            raise GraphError(
                "a value depends on itself at the same step",
                at=_place(member),
                hint="Every cycle must pass through a past or a future value.",
            )
        waiting.remove(member)


def _place(variable: Variable) -> Location:
    return variable._node.location if variable._node else variable._location


def unbound_placeholder(placeholder: Variable, roots: Sequence[Variable] = ()) -> GraphError:
    for x in postorder(roots, sources):
        if x._node and isinstance(x._node.operation, Block) and placeholder in x._node.inputs:
            return GraphError(
                f"{titled(x._node)} was never applied to an input, so its placeholder is unbound",
                at=x._node.location,
                notes=[f"it is {origin(placeholder)}"],
                hint="Apply the layer first, as in layer(x).",
            )
    name = f" {placeholder.name!r}" if placeholder.name else ""
    return GraphError(
        f"the placeholder{name} is unbound: nothing has replaced it",
        at=placeholder._location,
        hint="Apply the function to an input first, as in model(x), or call replace_placeholders.",
    )
