"""Describing variables in the user's terms, for error messages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait.graph.axis import Axis
from plait.graph.node import Node, sources
from plait.graph.operation import source_of
from plait.graph.variable import Constant, Variable
from plait.ir.errors import AxisError, PlaitError
from plait.ir.traversal import postorder

_ORDINALS = ("first", "second", "third", "fourth")


def signature(variable: Variable) -> str:
    """The shape, after a mark for each dynamic axis: [#, *](3,)."""
    marks = [
        "#" if x.is_batch_axis else "*" if x == Axis.default_dynamic_axis() else x.name for x in variable._axes or ()
    ]
    return (f"[{', '.join(marks)}]" if marks else "") + ("unknown" if variable._shape is None else str(variable.shape))


def _as_written(variable: Variable) -> Variable:
    """Look through the boundaries of blocks, and through blocks that only pass the value on."""
    while (meaning := variable._alias) is not None and (variable.is_placeholder or meaning.is_placeholder):
        variable = meaning
    return variable


def titled(node: Node, name: str = "") -> str:
    name = name or node.name
    return f"{node.operation.title} {name!r}" if name else node.operation.title


def origin(variable: Variable) -> str:
    """What a variable is and which line made it."""
    variable = _as_written(variable)
    if variable._node is not None:
        return f"from {titled(variable._node, variable.name)} at {variable._node.location}"
    if isinstance(variable, Constant) and variable._number is not None and not variable.name:
        return f"the constant {variable._number:g} at {variable._location}"
    name = f" {variable.name!r}" if variable.name else ""
    settled = variable._settled_at not in (None, variable._location)
    first_use = f", sized by its first use at {variable._settled_at}" if settled else ""
    return f"the {variable._kind.value.lower()}{name} declared at {variable._location}{first_use}"


def _operand_notes(node: Node) -> list[str]:
    labels = ["operand"] if len(node.inputs) == 1 else [f"{ordinal} operand" for ordinal in _ORDINALS]
    return [
        f"{label}: {x.dtype.__name__ if x.dtype else 'shape'} {signature(x)}, {origin(x)}"
        for label, x in zip(labels, node.inputs, strict=False)
    ]


def _axis_notes(node: Node) -> list[str]:
    """Dynamic axes are declared on inputs, often far from where they clash."""
    inputs: dict[Variable, None] = {}
    for operand in node.inputs[:2]:
        upstream = (x for x in postorder([operand], sources) if x.is_input and x._axes == operand._axes)
        if (found := next(upstream, None)) is not None and found is not source_of(operand):
            inputs[found] = None
    return [f"the axes of {signature(x)} come from {origin(x)}" for x in inputs]


def _layer_note(node: Node) -> list[str]:
    """The outermost block is the one that the user applied."""
    block = node.enclosing
    while block is not None and block.enclosing not in (None, block):
        block = block.enclosing
    return [] if block is None else [f"in {titled(block)}, made at {block.location}"]


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Complete an error from a node's rules with the node's line and its operands."""
    try:
        yield
    except PlaitError as error:
        if not error.notes:
            error.notes = _layer_note(node) + _operand_notes(node)
            error.notes += _axis_notes(node) if isinstance(error, AxisError) else []
        error.at = error.at or node.location
        raise
