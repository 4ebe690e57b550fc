"""Trading an image's channels for its height and width."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ShapeError, entry_point
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.ops.composing import block
from plait._src.model.ops.shapes import reshape, transpose
from plait._src.model.ops.spatial.operands import image_shape


@entry_point
def depth_to_space(operand: TensorLike, block_size: int, name: str = "") -> Function:
    """Turn an image `operand` of shape `(b * b * C, H, W)` into `(C, b * H, b * W)`, where b is `block_size`.

    Channel `(i * b + j) * C + c` supplies row i and column j of each block of channel c.

    Example:
        >>> P.depth_to_space(np.arange(4).reshape(4, 1, 1), 2).eval().tolist()
        [[[0.0, 1.0], [2.0, 3.0]]]
    """
    side, (channels, _, _) = whole_number(block_size, "block_size", 1), image_shape("depth_to_space", operand)
    if channels >= 0 and channels % side**2:
        raise ShapeError(f"depth_to_space cannot divide {channels} channels into blocks of {side} by {side}")

    def body(x: Any) -> Function:
        blocks = transpose(reshape(x, (side, side, INFERRED), 0, 1), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, (INFERRED,), 3, 5), (INFERRED,), 1, 3)

    return block("DepthToSpace", body, operand, name=name, attributes={"blockSize": side})


@entry_point
def space_to_depth(operand: TensorLike, block_size: int, name: str = "") -> Function:
    """Turn an image `operand` of shape `(C, b * H, b * W)` into `(b * b * C, H, W)`, where b is `block_size`.

    It undoes `depth_to_space`: row i and column j of each block of channel c go to channel `(i * b + j) * C + c`.

    Example:
        >>> P.space_to_depth([[[0, 1, 10, 11], [2, 3, 12, 13]]], 2).eval().tolist()
        [[[0.0, 10.0]], [[1.0, 11.0]], [[2.0, 12.0]], [[3.0, 13.0]]]
    """
    side, (_, height, width) = whole_number(block_size, "block_size", 1), image_shape("space_to_depth", operand)
    if any(length >= 0 and length % side for length in (height, width)):
        raise ShapeError(f"space_to_depth cannot divide {height} by {width} pixels into blocks of {side} by {side}")

    def body(x: Any) -> Function:
        blocks = reshape(reshape(x, (INFERRED, side), 2, 3), (INFERRED, side), 1, 2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), (INFERRED,), 0, 3)

    return block("SpaceToDepth", body, operand, name=name, attributes={"blockSize": side})
