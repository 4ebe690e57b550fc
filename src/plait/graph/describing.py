"""Describing variables in the user's terms, for error messages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait.graph.axis import Axis
from plait.graph.node import Node
from plait.graph.variable import Variable
from plait.ir.errors import PlaitError

_ORDINALS = ("first", "second", "third", "fourth")


def signature(variable: Variable) -> str:
    """The shape, after a mark for each dynamic axis: [#, *](3,)."""
    marks = [
        "#" if x.is_batch_axis else "*" if x == Axis.default_dynamic_axis() else x.name for x in variable._axes or ()
    ]
    return (f"[{', '.join(marks)}]" if marks else "") + ("unknown" if variable._shape is None else str(variable.shape))


def origin(variable: Variable) -> str:
    """What a variable is and which line made it."""
    while variable.is_placeholder and variable._alias is not None:
        variable = variable._alias
    name = f" {variable.name!r}" if variable.name else ""
    if variable._node is not None:
        return f"from {variable._node.operation.title}{name} at {variable._node.location}"
    return f"the {variable._kind.value.lower()}{name} declared at {variable._location}"


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Complete an error from a node's rules with the node's line and its operands."""
    try:
        yield
    except PlaitError as error:
        if not error.notes:
            labels = ["operand"] if len(node.inputs) == 1 else [f"{ordinal} operand" for ordinal in _ORDINALS]
            error.notes = [
                f"{label}: {x.dtype.__name__ if x.dtype else 'shape'} {signature(x)}, {origin(x)}"
                for label, x in zip(labels, node.inputs, strict=False)
            ]
        error.at = error.at or node.location
        raise
