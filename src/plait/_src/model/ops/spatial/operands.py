"""What is known of an operand's shape when an operation is written."""

from __future__ import annotations

from typing import Any

from plait._src.base.errors import ShapeError
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import FREE, UNKNOWN_SHAPE
from plait._src.model.graph.function import as_variable


def shape_if_known(operand: Any) -> Dims | None:
    shape = as_variable(operand).shape
    return None if shape == UNKNOWN_SHAPE else shape


def image_shape(title: str, operand: Any) -> Dims:
    """Channels, height and width, which are free if the operand has no shape yet."""
    shape = shape_if_known(operand)
    if shape is not None and len(shape) != 3:
        raise ShapeError(f"{title} needs an image of shape (channels, height, width), not {shape}")
    return shape or (FREE,) * 3
