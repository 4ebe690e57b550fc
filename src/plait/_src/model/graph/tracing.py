"""Making a graph from a Python function, by calling it once on placeholders."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.cloning import make_block, outside_values, rewire
from plait._src.model.graph.node import Node, leaves_under
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.signatures import Signature, declare
from plait._src.model.graph.variable import Kind, Variable, new_variable

being_traced: ContextVar[frozenset[Variable]] = ContextVar("being_traced", default=frozenset())
"""The parameters of the Python functions that are running. To what is built inside, they are values from outside."""


def trace(function: Callable[..., Any], op_name: str | None = None, name: str = "") -> tuple[Node, Signature]:
    """With an `op_name`, the graph is one block."""
    declarations = _declarations(function)
    parameters = [declare(annotation, key) for key, annotation in declarations]
    token = being_traced.set(being_traced.get().union(parameters))
    try:
        root = _as_node(function(*parameters), function)
    finally:
        being_traced.reset(token)
    if op_name is not None:
        outer = [declare(annotation, key) for key, annotation in declarations]
        return _enclose(root, parameters, outer, op_name, name), Signature(tuple(outer))
    used = [x for x in leaves_under(root) if x in parameters]
    if used != (in_order := [x for x in parameters if x in used]):
        _fix_order(root, in_order)
    return root, Signature(tuple(parameters), frozenset(parameters).difference(used))


def _declarations(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """The name and annotation of each parameter that needs an argument."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # An annotation for type checkers alone, which declares nothing.
        signature = inspect.signature(function)
    return [
        (name, parameter.annotation)
        for name, parameter in signature.parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]


def _as_node(result: Any, function: Callable[..., Any]) -> Node:
    parts = result if isinstance(result, tuple | list) else [result]
    if not parts or not all(isinstance(part, Variable) or hasattr(part, "_node") for part in parts):
        raise ArgumentError(
            f"{getattr(function, '__name__', 'the function')} must return a variable, a function or a tuple of them,"
            f" and returned {result!r}"
        )
    if not isinstance(result, tuple | list | Variable):
        node: Node = result._node
        return node
    return Node(Combine(), [x for part in parts for x in ([part] if isinstance(part, Variable) else part.outputs)])


def _enclose(body: Node, inner: list[Variable], outer: list[Variable], op_name: str, name: str) -> Node:
    """What the body takes from outside becomes further arguments of the block."""
    captured = outside_values(body, inner)
    stand_ins = {x: new_variable(Kind.PLACEHOLDER, x.name) for x in [*(x for x in inner if x.is_input), *captured]}
    if body.outputs[0] in captured and not isinstance(body.operation, Combine):
        body = Node(Combine(), body.outputs)
    rewire(body, stand_ins)
    bindings = [(stand_ins.get(x, x), value) for x, value in zip([*inner, *captured], [*outer, *captured], strict=True)]
    return make_block(body, bindings, op_name, name)


def _fix_order(root: Node, parameters: Sequence[Variable]) -> None:
    """Pass the parameters through one block. A walk then meets them in order, in clones and saved files too."""
    inner = [new_variable(Kind.PLACEHOLDER, x.name) for x in parameters]
    gate = make_block(Node(Combine(), inner), list(zip(inner, parameters, strict=True)), "Tuple")
    rewire(root, dict(zip(parameters, gate.outputs, strict=True)))
