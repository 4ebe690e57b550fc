"""Turning Python code into layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from plait._src.model.graph.defaults import default_override_or
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function, as_variables
from plait._src.model.graph.variable import Variable
from plait._src.model.layers.constructors import expect_function
from plait._src.model.ops import alias, combine
from plait._src.model.ops.functions import BlockFunction


def block(op_name: str, name: str, body: Callable[..., Any]) -> Function:
    """A layer that appears in a graph as one operation."""
    return BlockFunction(op_name, name)(body)


def named(result: Any, name: str) -> Function:
    """The same outputs, behind an operation with this name."""
    outputs = as_variables(result)
    return alias(outputs[0], name=name) if len(outputs) == 1 else combine(outputs, name=name)


def define(body: Callable[..., Any], argument_names: Iterable[str], name: str = "") -> Function:
    """A layer of any number of arguments, whose operations stay visible."""

    def named_body(*arguments: Any) -> Any:
        result = body(*arguments)
        return named(result, name) if name else result

    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in argument_names]
    named_body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Function(named_body)


def credited(layer: str, operation: Function) -> Function:
    """Have messages name a layer in place of one of its visible operations, which the user never wrote."""
    node_of(operation).layer = layer
    return operation


def block_if_stored(op_name: str, name: str, body: Callable[[Any], Any], initial_state: Variable) -> Function:
    """A block holds only stored values. With a computed initial state, the layer's operations stay visible."""
    is_stored = initial_state.is_constant or initial_state.is_parameter
    return block(op_name, name, body) if is_stored else define(body, ["x"], name)


def argument_names(layer: Function) -> list[str]:
    """Distinct identifiers for a layer's arguments: their own names, where those will do."""
    names = [argument.name for argument in layer.signature]
    usable = len(set(names)) == len(names) and all(name.isidentifier() for name in names)
    return names if usable else [f"argument_{n}" for n in range(1, len(names) + 1)]


def as_layer(candidate: Any, role: str) -> Function:
    """A `Function`, or one traced from a Python function."""
    expect_function(candidate, role)
    return candidate if isinstance(candidate, Function) else Function(candidate)


def pass_through() -> Function:
    return Function(lambda keep: combine([keep]))


class _Identity(Function):
    def __repr__(self) -> str:
        return "identity"


identity: Function = _Identity(pass_through())
identity.__doc__ = """The layer that returns its argument. As an `activation`, it leaves a layer linear.

Example:
    >>> x = P.input_variable(2)
    >>> P.layers.identity(x).eval([[1, -2]]).tolist()
    [[1.0, -2.0]]
"""

LINEAR: Any = default_override_or(identity)


def activate(activation: Callable[[Any], Any] | None, x: Any) -> Any:
    return x if activation is None or activation is identity else activation(x)
