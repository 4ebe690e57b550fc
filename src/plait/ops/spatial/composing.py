"""For the operations of this package that are compositions of others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.graph.dimensions import FREE, UNKNOWN_SHAPE
from plait.graph.function import Function, as_variable
from plait.graph.variable import Variable
from plait.ir.errors import ShapeError
from plait.ops.leaves import as_block, placeholder
from plait.runtime.batches import Dims


def known_shape(operand: Any) -> Dims | None:
    shape = as_variable(operand).shape
    return None if shape == UNKNOWN_SHAPE else shape


def image_shape(title: str, operand: Any) -> Dims:
    """Channels, height and width, which are free if the operand has no shape yet."""
    shape = known_shape(operand)
    if shape is not None and len(shape) != 3:
        raise ShapeError(f"{title} needs an image of shape (channels, height, width), not {shape}")
    return shape or (FREE,) * 3


def block(op_name: str, body: Callable[..., Function], *operands: Any, name: str) -> Function:
    """`body` applied to the operands, shown as one operation."""
    arguments: list[tuple[Variable, Variable]] = [(placeholder(), as_variable(x)) for x in operands]
    return as_block(body(*(inner for inner, _ in arguments)), arguments, op_name, name)
