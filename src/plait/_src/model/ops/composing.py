"""What the public functions share: reading their arguments, and wrapping a composition as one operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from plait._src.engine.ir.types import FLOAT32
from plait._src.model.graph.cloning import make_block
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dimensions import as_real_dtype
from plait._src.model.graph.facts import known_dtype, node_of
from plait._src.model.graph.function import Function, apply, as_variable, function_of
from plait._src.model.graph.operation import Combine, Operation
from plait._src.model.graph.variable import DEFAULT_DTYPE, Kind, Variable, new_variable


def as_operand(x: Any) -> Variable:
    """The only operand of an operation. With no variable to take a type from, plain data gets the default one."""
    return as_variable(x, as_real_dtype(resolve_default(None, "dtype", DEFAULT_DTYPE) or FLOAT32))


def unary(operation: Operation, x: Any, name: str) -> Function:
    return apply(operation, as_operand(x), name=name)


def block(
    op_name: str, body: Callable[..., Function], *operands: Any, name: str, attributes: Mapping[str, Any] | None = None
) -> Function:
    """`body` applied to the operands, shown and saved as one operation."""
    values = apply(Combine(), *operands).outputs
    placeholders = [new_variable(Kind.PLACEHOLDER, dtype=known_dtype(value)) for value in values]
    arguments = list(zip(placeholders, values, strict=True))
    return function_of(make_block(node_of(body(*placeholders)), arguments, op_name, name, attributes))
