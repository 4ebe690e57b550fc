"""What the two ways of turning a network into a graph share: its weights, sums of terms, and closing cycles."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.types import FLOAT32, Array
from plait._src.kaldi.components.base import Component, Kept, RowMaker
from plait._src.kaldi.learned import store_of
from plait._src.model import ops
from plait._src.model.graph.editing import hold
from plait._src.model.graph.function import as_variable
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.broadcasts import broadcast_as


def named_arrays(components: Mapping[str, Component]) -> dict[str, Array]:
    """The learned arrays in Kaldi's order, each named by its component and its position there."""
    return {f"{name}:{n}": array for name, part in components.items() for n, array in enumerate(part.parameters())}


class Weights:
    """A `Parameter` for each learned array. It is the array itself, so either side sees the other's changes."""

    def __init__(self, components: Mapping[str, Component]) -> None:
        self.parameters: dict[int, Parameter] = {}
        for name, array in named_arrays(components).items():
            parameter = self.parameters[id(array)] = Parameter((), dtype=FLOAT32, name=name)
            hold(parameter, store_of(array))


class TestMode:
    """The setting of a node that is only evaluated, or differentiated exactly. `like` has its rows."""

    training = alters_derivatives = False

    def __init__(self, weights: Weights, like: Variable | None) -> None:
        self._weights, self._like = weights, like

    def parameter(self, array: Array) -> Variable:
        return self._weights.parameters[id(array)]

    def stored(self, compute: Callable[[], Array]) -> Variable:
        return Constant(compute(), dtype=FLOAT32)

    def spread(self, value: Variable) -> Variable:
        return value if self._like is None else broadcast_as(value, self._like).output

    def record(self, component: Component, key: str, value: Variable, kept: Kept) -> None:
        pass

    def per_row(self, dim: int, make: RowMaker) -> Variable:
        raise UnsupportedError("a component asked for its rows' indexes outside a request")

    def per_pass(self, dim: int, make: Callable[[np.random.Generator], Array]) -> Variable:
        raise UnsupportedError("a component asked for random numbers outside a request")

    def mean_over_rows(self, x: Variable) -> Variable:
        raise UnsupportedError("a component asked for a minibatch's statistics outside a request")


def filled(value: float, dim: int) -> Variable:
    return Constant(value, (dim,), dtype=FLOAT32)


def total(terms: Iterable[Any]) -> Variable:
    return as_variable(reduce(operator.add, terms))


def scaled(x: Variable, scale: float) -> Variable:
    return x if scale == 1 else as_variable(x * scale)


def chosen(mask: Variable | None, x: Variable, otherwise: Variable | float = 0.0) -> Variable:
    return x if mask is None else ops.element_select(mask, x, otherwise).output


def side_by_side(parts: Sequence[Variable]) -> Variable:
    return parts[0] if len(parts) == 1 else ops.splice(*parts, axis=0).output


class Cycles:
    """Placeholders for the values that a recurrence reads before they are made."""

    def __init__(self) -> None:
        self._definitions: dict[Variable, Variable] = {}

    def declare(self, dim: int, like: Variable) -> Variable:
        return ops.placeholder((dim,), like.dynamic_axes)

    def define(self, placeholder: Variable, value: Variable) -> Variable:
        self._definitions[placeholder] = value = ops.alias(value).output
        return value

    def close(self, roots: Sequence[Variable]) -> None:
        """All at once, since each replacement walks the whole graph."""
        whole = ops.combine(list(dict.fromkeys([*roots, *self._definitions.values()])))
        if used := {x: self._definitions[x] for x in whole.placeholders}:
            whole.replace_placeholders(used)
