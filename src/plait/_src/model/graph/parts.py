"""Applying one operation of a graph, as a search by name finds it, to new variables.

A layer with weights is applied by itself. Any other name is taken to mark a value, since nothing records where a named
`Recurrence` or `Sequential` began, and then the call replaces the inputs of the graph under it. CNTK's programs
also rebuild a network layer by layer, so there a layer without weights is applied by itself to what fits its operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import GraphError, PlaitError
from plait._src.model.graph.describing import origin, titled
from plait._src.model.graph.node import Block, Node, leaves_under, nodes_under
from plait._src.model.graph.operation import Combine, NoOp
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.structure import Structure
from plait._src.model.graph.variable import Variable, source_of

_CURES = (
    "For the whole graph up to the part, use combine([part])."
    " To start at another value, follow that with .clone('share', {value: new})."
)


def is_layer_with_weights(node: Node) -> bool:
    return isinstance(node.operation, Block) and any(isinstance(x, Stored) and x.shape for x in node.inputs)


def is_applied_alone(part: Structure, values: Sequence[Any]) -> bool:
    """Whether a call of a part replaces its own operands, and not the inputs of the graph under it."""
    node, operands = part._node, part.arguments
    if is_layer_with_weights(node):
        return True
    if not node.is_cntk or not isinstance(node.operation, Block) or len(values) != len(operands):
        return False
    return all(
        isinstance(x, Variable) and x.shape == operand.shape and x.has_sequence_axis() == operand.has_sequence_axis()
        for x, operand in zip(values, operands, strict=True)
    )


def check_start_is_clear(node: Node) -> None:
    """Refuse to replace the inputs under a part if a value between them and it might be meant instead."""
    types = {(x._shape, x._axes) for x in _inputs_under(node)}
    named = [*node.outputs, *node.inputs] if isinstance(node.operation, NoOp | Combine) else node.outputs
    for x in (x for each in nodes_under(node) for x in each.outputs):
        if x not in named and source_of(x).is_output and (x._shape, x._axes) in types:
            raise GraphError(
                f"it is in doubt where {titled(node)} begins",
                notes=[f"an argument might replace an input, or the value {origin(x)}"],
            )


def explain_wiring(error: PlaitError, function: Structure) -> PlaitError:
    """Complete an error about a function's arguments, if the function is a part of a larger graph."""
    node = function._node
    if function._is_composite or not any(x.is_output for x in node.inputs) or not (inputs := _inputs_under(node)):
        return error
    error.notes.append(f"{titled(node)} is a part of a model, and is still wired to {origin(inputs[0])}")
    if is_layer_with_weights(node):
        error.notes.append("data goes to that model's inputs, but variables replace the layer's own operands")
    error.hint = f"{error.hint} {_CURES}".lstrip()
    return error


def _inputs_under(node: Node) -> list[Variable]:
    return [x for x in leaves_under(node) if not isinstance(x, Stored)]
