"""Layers that are made of other layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, overload

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.function import Function, LayerLike
from plait._src.model.graph.parts import explain_wiring
from plait._src.model.layers.constructors import constructor as _constructor
from plait._src.model.layers.constructors import expect_function
from plait._src.model.layers.wiring import argument_names, define, pass_through

Stages: TypeAlias = "LayerLike | list[Stages] | tuple[Stages, ...] | Iterator[Stages]"
"""A layer, a list of stages that follow one another, or a tuple of stages that run side by side."""


def _stages(layers: Any) -> Iterator[Any]:
    """Lists are flattened. A tuple is one stage, whose members run side by side."""
    if isinstance(layers, list):
        for item in layers:
            yield from _stages(item)
    elif isinstance(layers, tuple):
        yield tuple(Sequential(item) if isinstance(item, list) else item for item in layers)
    else:
        yield layers


@overload
def Sequential(layers: tuple[Stages, ...], name: str = "") -> tuple[Stages, ...]: ...
@overload
def Sequential(layers: LayerLike | list[Stages] | Iterator[Stages], name: str = "") -> Function: ...
@_constructor
def Sequential(layers: Stages, name: str = "") -> Function | tuple[Stages, ...]:
    """A layer that applies other layers one after another.

    Args:
        layers: A list of layers or functions, such as `Dense(3)` and `relu`. Nested lists are flattened. The layers of
            a tuple in it are applied side by side, and the next layer gets all their outputs. A tuple in place of the
            whole list is returned as it is, without the name.
        name: A name for the result, by which `model.<name>` finds it.

    Example:
        >>> from plait.layers import Dense, Sequential
        >>> x = P.input_variable(2)
        >>> Sequential([Dense(5), P.relu, Dense(3)])(x).shape
        (3,)
        >>> Sequential([(P.relu, P.negate), P.splice])(x).eval([[1, -2]]).tolist()
        [[1.0, 0.0, -1.0, 2.0]]
    """
    if isinstance(layers, tuple):
        return layers
    stages = list(_stages(list(layers) if isinstance(layers, Iterator) else layers))
    model = pass_through()
    for position, stage in enumerate(stages, 1):
        for layer in stage if isinstance(stage, tuple) else [stage]:
            expect_function(layer, f"layer {position} of Sequential")
        if isinstance(stage, Function) and len(stage.signature) != len(model.outputs):
            if len(stages) == 1:
                return define(stage, argument_names(stage), name)
            raise explain_wiring(_wrong_argument_count(position, stage, len(model.outputs)), stage)
        model = model >> stage
    return define(model, ["keep"], name) if name else model


def _wrong_argument_count(position: int, layer: Function, given: int) -> ArgumentError:
    names = [x.name or "?" for x in layer.signature]
    step = f"{layer.root_function.op_name}(...)" if layer.root_function.is_block else "step"
    is_step = len(names) == len(layer.outputs) + 1 and given == 1
    return ArgumentError(
        f"layer {position} of Sequential takes ({', '.join(names)}), and is given {given} value{'s' * (given != 1)}",
        hint=f"To run a step along a sequence, write Recurrence({step})."
        if is_step
        else "To join several outputs, put splice or plus after them."
        if given > len(names)
        else "",
    )


@_constructor
def For(what_range: Iterable[Any], constructor: Callable[..., Stages], name: str = "") -> Function:
    """A `Sequential` of new layers, one for each item of `what_range`.

    Args:
        what_range: Anything to iterate over, such as `range(3)` or a list of sizes.
        constructor: A Python function that makes a layer, or a list of layers. It is given the item if it takes an
            argument.
        name: A name for the result, by which `model.<name>` finds it.

    Example:
        >>> stack = P.layers.For([8, 4], lambda size: P.layers.Dense(size, P.relu))
        >>> y = stack(P.input_variable(3))
        >>> y.shape, len(y.parameters)
        ((4,), 4)
    """
    if not (inspect.isfunction(constructor) or inspect.ismethod(constructor)):
        raise ArgumentError(
            f"For needs a Python function that makes a layer, not a {type(constructor).__name__}",
            hint="Write For(range(n), lambda: Dense(...)), so that each layer gets parameters of its own.",
        )
    if not isinstance(what_range, Iterable):
        raise ArgumentError(f"For needs something to iterate over, not {what_range!r}", hint="Write range(n).")
    takes_index = bool(inspect.getfullargspec(constructor).args[inspect.ismethod(constructor) :])
    return Sequential([constructor(i) if takes_index else constructor() for i in what_range], name)


@_constructor
def SequentialClique(functions: Iterable[LayerLike], name: str = "") -> Function:
    """A layer that applies `functions` in turn, each to the sum of the input and all earlier outputs.

    Its result is the last one's output. The others must keep their input's shape, or broadcast to it.

    Example:
        >>> clique = P.layers.SequentialClique([P.square, P.negate])  # -(x + x * x)
        >>> clique(P.input_variable(1)).eval([[3]]).tolist()
        [[-12.0]]
    """
    layers = list(functions)
    for position, layer in enumerate(layers, 1):
        expect_function(layer, f"layer {position} of SequentialClique")

    def clique(x: Any) -> Any:
        for layer in layers[:-1]:
            x = x + layer(x)
        return layers[-1](x) if layers else x

    return define(clique, ["x"], name)


@_constructor
def ResNetBlock(f: LayerLike, name: str = "") -> Function:
    """A layer that adds its input to what the layer or function `f` makes of it: `f(x) + x`.

    Example:
        >>> P.layers.ResNetBlock(P.relu)(P.input_variable(2)).eval([[3, -1]]).tolist()
        [[6.0, -1.0]]
    """
    expect_function(f, "the layer of ResNetBlock")
    return define(lambda x: f(x) + x, ["x"], name)
