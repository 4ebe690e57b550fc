"""Describing variables in the user's terms, for error messages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.base.errors import AxisError, PlaitError
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.causes import causes, outermost
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.variable import Constant, Stored, Variable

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


def _operand_notes(node: Node, error: PlaitError) -> list[str]:
    """Stored values have no dynamic axes, so they are never what an `AxisError` is about."""
    labels = ["operand"] if len(node.inputs) == 1 else [f"{ordinal} operand" for ordinal in _ORDINALS]
    operands = list(zip(labels, node.inputs, strict=False))
    if isinstance(error, AxisError):
        operands = [(label, x) for label, x in operands if not isinstance(source_of(x), Stored)] or operands
    traced, notes = causes(node, error), []
    for label, x in operands:
        notes.append(f"{label}: {x.dtype.__name__ if x.dtype else 'shape'} {signature(x)}, {origin(x)}")
        if x in traced.setters and (cause := origin(traced.setters[x])) != origin(x):
            notes.append(f"  which takes its {traced.aspect} from {cause.removeprefix('from ')}")
    return notes


def _layer_note(node: Node) -> list[str]:
    if (block := outermost(node)) is node:
        return []
    return [f"in {titled(block)}" + (f", made at {block.location}" if block.location != node.location else "")]


def blame(node: Node, error: PlaitError) -> None:
    """Complete an error from a node's rules with the node's line and its operands."""
    # An error that names another line, as a derivative's may, is not about this node's operands.
    if not error.notes and error.at in (None, node.location):
        error.notes = _layer_note(node) + _operand_notes(node, error)
    error.at = error.at or node.location


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except PlaitError as error:
        blame(node, error)
        raise
