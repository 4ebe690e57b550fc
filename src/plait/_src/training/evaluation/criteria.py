"""Summing losses and metrics over a minibatch, and counting its samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait._src.base.errors import ArgumentError, GraphError
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value
from plait._src.model.graph.facts import location_of, node_of, operation_behind
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import leaves_under, sources
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.recurrent.edit_distance import EditDistanceError


def as_applied(given: Any, role: str) -> Function:
    """A function, or one for a variable, which must be ready to take data."""
    if not isinstance(given, Function | Variable):
        raise ArgumentError(
            f"the {role} must be a Function, not {given!r}",
            hint="Call it on the model's inputs, and pass the result." if callable(given) else "",
        )
    function = given if isinstance(given, Function) else apply(Combine(), given, name=given.name)
    if placeholders := [x for x in leaves_under(node_of(function)) if x.is_placeholder]:
        raise GraphError(
            f"the {role} has not been applied to an input: it still has an unbound placeholder",
            notes=[f"the placeholder was made at {location_of(placeholders[0])}"],
            hint=f"Apply it first, as in z = {role}(x), and pass z.",
        )
    return function


def as_criterion(given: Any, role: str) -> Function:
    function = as_applied(given, role)
    if len(function.outputs) != 1:
        raise GraphError(
            f"the {role} must have one output, and this has {len(function.outputs)}", hint="Choose from its `outputs`."
        )
    return function


def counted_variable(criterion: Variable, operands: Callable[[Variable], Sequence[Variable]] = sources) -> Variable:
    """The variable whose rows are a criterion's samples: itself, or the nearest one with dynamic axes beneath it."""
    level, seen = [criterion], {criterion}
    while level:
        if dynamic := [x for x in level if x.dynamic_axes]:
            return dynamic[0]
        beneath = dict.fromkeys(y for x in level for y in _counted_among(operands(x), x))
        level = [source for source in beneath if source not in seen]
        seen.update(level)
    return criterion


def _counted_among(operands: Sequence[Variable], result: Variable) -> Sequence[Variable]:
    """An edit distance is scaled by the rows of its reference, so only these turn it into a rate."""
    if (
        isinstance(operation_behind(result), EditDistanceError)
        and operands[0].dynamic_axes != operands[-1].dynamic_axes
    ):
        return operands[-1:]
    return operands


def total_of(lowering: Lowering, criterion: Variable) -> Value:
    node = node_of(criterion)
    with lowering.build.at(node.location if node else location_of(criterion)):
        value = lowering[criterion]
        return (value if value.dtype.kind == "f" else value.cast(FLOAT64)).total()
