"""Layers that are made of other layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.function import Function
from plait._src.model.graph.parts import explain_wiring
from plait._src.model.layers.constructors import constructor as _constructor
from plait._src.model.layers.constructors import expect_function
from plait._src.model.layers.wiring import argument_names, define, pass_through


def _stages(layers: Any) -> Iterator[Any]:
    """Lists are flattened. A tuple is one stage, whose members run side by side."""
    if isinstance(layers, list):
        for item in layers:
            yield from _stages(item)
    elif isinstance(layers, tuple):
        yield tuple(Sequential(item) if isinstance(item, list) else item for item in layers)
    else:
        yield layers


@_constructor
def Sequential(layers: Any, name: str = "") -> Any:
    """Apply a list of layers or functions one after another. Nested lists are flattened.

    The layers of a tuple are applied side by side, and the next layer gets all their outputs.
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
def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Any:
    """`Sequential` over new layers: `constructor(i)`, or `constructor()`, for each `i` of `what_range`."""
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
def SequentialClique(functions: Iterable[Any], name: str = "") -> Function:
    """Apply layers in turn, each to the sum of the input and all earlier outputs. Returns the last output."""
    layers = list(functions)
    for position, layer in enumerate(layers, 1):
        expect_function(layer, f"layer {position} of SequentialClique")

    def clique(x: Any) -> Any:
        for layer in layers[:-1]:
            x = x + layer(x)
        return layers[-1](x) if layers else x

    return define(clique, ["x"], name)


@_constructor
def ResNetBlock(f: Any, name: str = "") -> Function:
    """`f(x) + x`."""
    expect_function(f, "the layer of ResNetBlock")
    return define(lambda x: f(x) + x, ["x"], name)
