"""From a graph to the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.graph.axis import Axes, Axis
from plait.graph.describing import blaming
from plait.graph.inference import infer_graph
from plait.graph.node import Node, sources
from plait.graph.operation import source_of
from plait.graph.variable import Constant, Stored, Variable
from plait.ir import random
from plait.ir.builder import Builder
from plait.ir.errors import GraphError
from plait.ir.primitives.products import Densify
from plait.ir.primitives.sources import Input
from plait.ir.sizes import Shape, Symbol
from plait.ir.traversal import components, is_cycle, postorder
from plait.ir.types import BATCH, INDEX, NONE, Array, Space, Storage, Type
from plait.ir.value import Value


@dataclass(frozen=True)
class InputForm:
    """What a program must know in advance about the data for one input. `shape` has symbols for free dimensions."""

    shape: Shape
    is_sparse: bool = False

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
    """

    def __init__(self, roots: Sequence[Variable], arguments: Mapping[Variable, InputForm], training: bool) -> None:
        self.build, self.training = Builder(), training
        self.arrays: list[Any] = []
        self.updates: dict[int, Value] = {}
        self.node: Node
        """The node being lowered."""
        self._values: dict[Variable, Value] = {}
        self._spaces: dict[Axis, Space] = {}
        self._positions: dict[int, int] = {}
        infer_graph(roots)
        for variable, form in arguments.items():
            self._add_argument(variable, form)
        for members in components(roots, sources):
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

    def array_input(self, array: Array) -> Value:
        """An input without rows that reads an array, which must stay where it is."""
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
            return self.build.input(Type(array.dtype, NONE, array.shape))
        position = self._positions[id(array)]
        return self.build.apply(Input(position, self.build.inputs[position]))

    def position_of(self, array: Array) -> int:
        self.array_input(array)
        return self._positions[id(array)]

    def assign(self, target: Variable, value: Value) -> None:
        """Overwrite a parameter or a constant once the call has read it."""
        stored = source_of(target)
        if not isinstance(stored, Stored):
            raise GraphError(f"only a parameter or a constant can be overwritten, not {stored!r}")
        self.updates[self.position_of(stored._array)] = value.cast(stored._array.dtype).reshape(stored.shape)

    def random_key(self, seed: int) -> Value:
        """A key for `plait.ir.random` that is new on each call."""
        draws = self.node.state.setdefault("draws", np.zeros((), INDEX))
        step = self.array_input(draws)
        self.updates[self.position_of(draws)] = step + 1
        return random.random_key(seed, step)

    # The walk

    def _add_argument(self, variable: Variable, form: InputForm) -> None:
        storage = Storage.SPARSE if form.is_sparse else Storage.DENSE
        self.arrays.append(None)
        with self.build.at(variable._location):
            value = self.build.input(
                Type(np.dtype(variable.dtype), input_space(variable.dynamic_axes), form.shape, storage)
            )
            self._record(variable, value.apply(Densify()) if form.is_sparse else value)

    def _record(self, variable: Variable, value: Value) -> None:
        self._values[variable] = value
        if variable.has_sequence_axis() and value.space.is_sequence:
            self._spaces.setdefault(variable.dynamic_axes[1], value.space)

    def _lower(self, variable: Variable) -> None:
        if variable._alias is not None:
            self._values[variable] = self._values[variable._alias]
        elif variable._node is not None:
            self._lower_node(variable._node)
        elif isinstance(variable, Stored):
            with self.build.at(variable._location):
                self._values[variable] = self._stored(variable, variable._array.dtype)
        else:
            raise unbound_placeholder(variable)

    def _stored(self, variable: Stored, dtype: Any) -> Value:
        if isinstance(variable, Constant) and variable._number is not None:
            variable._is_folded = True
            return self.build.fill(variable._number, Type(dtype, NONE, variable.shape))
        return self.array_input(variable._array).cast(dtype)

    def _lower_node(self, node: Node) -> None:
        self.node, dtype = node, node.outputs[0]._dtype
        with self.build.at(node.location), blaming(node):
            operands = [
                self._stored(source, dtype) if isinstance(source := source_of(x), Constant) else self._values[x]
                for x in node.inputs
            ]
            results = node.operation.lower(self, *operands)
            for output, value in zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True):
                # A result that happens not to vary along the output's axes still needs their rows.
                if value.space in (NONE, BATCH):
                    value = value.broadcast_rows(self.space_of(output.dynamic_axes))
                self._record(output, value)

    def _lower_cycle(self, members: list[Variable]) -> None:
        """Declare what the delays read, lower the rest, and close the cycle.

        The size of a free dimension is only known afterwards, so a state that has one takes a second attempt.
        """
        inside = set(members)
        states = list(
            dict.fromkeys(x for member in members if _is_delay(member) for x in sources(member)[:1] if x in inside)
        )
        order = postorder(members, lambda member: [x for x in sources(member)[_is_delay(member) :] if x in inside])
        types = [
            Type(np.dtype(x.dtype), self._cycle_space(x), tuple(1 if n < 0 else n for n in x.shape)) for x in states
        ]
        for _ in range(len(states) + 2):
            requirements, declared = dict(self.build.requirements), [self.build.declare(type) for type in types]
            for member in members:
                self._values.pop(member, None)
            self._values.update(zip(states, declared, strict=True))
            results = self._lower_in_order(order, dict(zip(states, declared, strict=True)))
            found = [results[state].broadcast_rows(type.space) for state, type in zip(states, types, strict=True)]
            if [value.type for value in found] == types:
                break
            types, self.build.requirements = [value.type for value in found], requirements
        for declaration, value in zip(declared, found, strict=True):
            self.build.define(declaration, value)

    def _cycle_space(self, state: Variable) -> Space:
        with blaming(state._node) if state._node else nullcontext():
            return self.space_of(state.dynamic_axes)

    def _lower_in_order(self, order: list[Variable], declared: dict[Variable, Value]) -> dict[Variable, Value]:
        done: set[Node | Variable] = set()
        for member in order:
            if (unit := member if member._alias is not None else member._node or member) in done:
                continue
            done.add(unit)
            missing = [x for x in sources(member) if x not in self._values]
            if missing:
                raise GraphError(
                    "a value depends on itself at the same step",
                    at=member._node.location if member._node else member._location,
                    hint="Every cycle must pass through a past or a future value.",
                )
            self._lower(member)
        return {state: self._values[state] for state in declared}


def _is_delay(variable: Variable) -> bool:
    return variable._alias is None and variable._node is not None and variable._node.operation.delays


def unbound_placeholder(placeholder: Variable) -> GraphError:
    name = f" {placeholder.name!r}" if placeholder.name else ""
    return GraphError(
        f"the placeholder{name} is unbound: nothing has replaced it",
        at=placeholder._location,
        hint="A layer must be applied to an input, as in model(x), before it is evaluated or trained.",
    )
