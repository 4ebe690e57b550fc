"""What the public functions share: reading their arguments, and wrapping a composition as one operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from plait.graph.cloning import make_block
from plait.graph.defaults import resolve_default
from plait.graph.dimensions import as_dtype
from plait.graph.function import Function, apply, as_variable
from plait.graph.operation import Combine, Operation
from plait.graph.variable import DEFAULT_DTYPE, Kind, Variable
from plait.ir.types import FLOAT32


def as_operand(x: Any) -> Variable:
    """The only operand of an operation. With no variable to take a type from, plain data gets the default one."""
    return as_variable(x, as_dtype(resolve_default(None, "dtype", DEFAULT_DTYPE) or FLOAT32))


def unary(operation: Operation, x: Any, name: str) -> Function:
    return apply(operation, as_operand(x), name=name)


def block(
    op_name: str, body: Callable[..., Function], *operands: Any, name: str, attributes: Mapping[str, Any] | None = None
) -> Function:
    """`body` applied to the operands, shown and saved as one operation."""
    values = apply(Combine(), *operands).outputs
    placeholders = [Variable._make(Kind.PLACEHOLDER, dtype=value._dtype) for value in values]
    arguments = list(zip(placeholders, values, strict=True))
    return Function._of(make_block(body(*placeholders)._node, arguments, op_name, name, attributes))
