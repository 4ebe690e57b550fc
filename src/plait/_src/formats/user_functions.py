"""Saving and rebuilding a `UserFunction`. A file only names its class: nothing is imported on a file's word."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait._src.base.errors import GraphError
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.dictionary import Int32
from plait._src.formats.records import FunctionRecord
from plait._src.model.graph.conveniences import registered_deserializer
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import Node
from plait._src.model.graph.user_function import UserFunction
from plait._src.model.graph.user_operation import UserDefined
from plait._src.model.graph.variable import Variable


def describe(node: Node) -> dict[str, Any]:
    return {**node.function.serialize(), "version": Int32(1)}


def _factory(module: str, name: str, op_name: str) -> Callable[..., Any]:
    if (registered := registered_deserializer(op_name)) is not None:
        return registered
    classes: list[type[UserFunction]] = postorder([UserFunction], lambda kind: kind.__subclasses__())
    if matching := [kind for kind in classes if (kind.__module__, kind.__name__) == (module, name)]:
        return matching[-1].deserialize  # Of several definitions, as in a notebook, the latest.
    raise GraphError(
        f"it uses the user function {name!r} of the module {module!r}, which this program has not imported",
        hint=f"Import that class first, or call Function.register_udf_deserialize_callback({op_name!r}, callback).",
    )


def rebuild(call: FunctionRecord, inputs: Sequence[Variable]) -> Node:
    module, name, op_name, state = (call.attributes[key] for key in ("module", "class", "op_name", "state"))
    factory = _factory(module, name, op_name)
    try:
        made = factory(list(inputs), call.name, _plain(state))
        node = node_of(made) if isinstance(made, Function) else None
    except Exception as cause:
        raise GraphError(f"rebuilding the user function {name} raised {type(cause).__name__}: {cause}") from cause
    if node is None or not isinstance(node.operation, UserDefined):
        raise GraphError(f"rebuilding the user function {name} gave {made!r}, which is not a UserFunction")
    return node


def _plain(state: Any) -> Any:
    """With arrays that the function may write to."""
    if isinstance(state, dict):
        return {key: _plain(item) for key, item in state.items()}
    if isinstance(state, list):
        return [_plain(item) for item in state]
    return state.copy() if hasattr(state, "flags") else state
