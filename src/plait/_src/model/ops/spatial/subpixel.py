"""Trading an image's channels for its height and width."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ShapeError, entry_point
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function
from plait._src.model.ops.composing import block
from plait._src.model.ops.shapes import reshape, transpose
from plait._src.model.ops.spatial.operands import image_shape


@entry_point
def depth_to_space(operand: Any, block_size: int, name: str = "") -> Function:
    """Turn shape (b * b * C, H, W) into (C, b * H, b * W), where b is `block_size`.

    Channel `(i * b + j) * C + c` supplies row i and column j of each block of channel c.
    """
    side, (channels, _, _) = whole_number(block_size, "block_size", 1), image_shape("depth_to_space", operand)
    if channels >= 0 and channels % side**2:
        raise ShapeError(f"depth_to_space cannot divide {channels} channels into blocks of {side} by {side}")

    def body(x: Any) -> Function:
        blocks = transpose(reshape(x, (side, side, INFERRED), 0, 1), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, (INFERRED,), 3, 5), (INFERRED,), 1, 3)

    return block("DepthToSpace", body, operand, name=name, attributes={"blockSize": side})


@entry_point
def space_to_depth(operand: Any, block_size: int, name: str = "") -> Function:
    """The inverse of `depth_to_space`."""
    side, (_, height, width) = whole_number(block_size, "block_size", 1), image_shape("space_to_depth", operand)
    if any(length >= 0 and length % side for length in (height, width)):
        raise ShapeError(f"space_to_depth cannot divide {height} by {width} pixels into blocks of {side} by {side}")

    def body(x: Any) -> Function:
        blocks = reshape(reshape(x, (INFERRED, side), 2, 3), (INFERRED, side), 1, 2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), (INFERRED,), 0, 3)

    return block("SpaceToDepth", body, operand, name=name, attributes={"blockSize": side})
