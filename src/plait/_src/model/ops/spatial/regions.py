"""Pooling regions of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.primitives.regions import LargestInBoxes
from plait._src.engine.ir.value import Value, common_space
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.pools import MAX_POOLING
from plait._src.model.ops.spatial.windows import whole_numbers


@dataclass(frozen=True)
class ROIPooling(Operation):
    pooling_type: int
    roi_output_shape: Dims
    spatial_scale: float

    def __post_init__(self) -> None:
        if self.pooling_type != MAX_POOLING:
            raise ArgumentError(f"roipooling takes only MAX_POOLING, not {self.pooling_type!r}")
        if len(self.roi_output_shape) != 2 or min(self.roi_output_shape) < 1:
            raise ArgumentError(f"roi_output_shape must be a height and a width, not {self.roi_output_shape}")
        if not 0 < self.spatial_scale < math.inf:
            raise ArgumentError(f"spatial_scale must be above 0, not {self.spatial_scale}")

    @property
    def title(self) -> str:
        return "roipooling"

    def shape(self, *operands: Operand) -> Dims:
        image, boxes = (x.shape for x in operands)
        if len(image) != 3:
            raise ShapeError(f"roipooling needs an image of shape (channels, height, width), not {image}")
        if len(boxes) != 2 or 0 <= boxes[1] != 4:
            raise ShapeError(f"roipooling needs regions of shape (count, 4), each x1, y1, x2, y2, not {boxes}")
        return (boxes[0], image[0], *self.roi_output_shape)

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[0].needs_gradient

    def lower(self, context: Lowering, *operands: Value) -> Value:
        image, boxes = (x.broadcast_rows(common_space(operands)) for x in operands)
        context.build.require(4, boxes.shape[1], "a region of interest has {} coordinates, not {}")
        height, width = self.roi_output_shape
        positions = image.apply(LargestInBoxes((height, width), self.spatial_scale), boxes.reshape((boxes.shape[0], 4)))
        cells = image.reshape((1, image.type.size, 1)).pad(1, 0, 1)
        return cells.apply(Gather(), positions.reshape((1, positions.type.size))).reshape(positions.shape)

    def attributes(self) -> dict[str, Any]:
        return {
            "poolingType": self.pooling_type,
            "roiOutputShape": self.roi_output_shape,
            "spatialScale": self.spatial_scale,
        }


@entry_point
def roipooling(
    operand: TensorLike,
    rois: TensorLike,
    pooling_type: int,
    roi_output_shape: Sequence[int],
    spatial_scale: float,
    name: str = "",
) -> Function:
    """Max-pool boxes of an image to one size, giving the shape (boxes, channels, height, width).

    Args:
        operand: The image, of shape (channels, height, width).
        rois: The boxes, of shape (boxes, 4). Each row is x1, y1, x2, y2, ends included. A box is cut to the image.
        pooling_type: It must be `MAX_POOLING`.
        roi_output_shape: The height and the width that each box is pooled to.
        spatial_scale: What the boxes' coordinates are multiplied by, such as 1 / 16 for an image that has been shrunk
            16 times.
        name: The name of the result.

    Example:
        >>> image = np.arange(16).reshape(1, 4, 4)
        >>> P.roipooling(image, [[0, 0, 3, 1]], P.MAX_POOLING, (1, 2), spatial_scale=1).eval().tolist()
        [[[[5.0, 7.0]]]]
    """
    shape = whole_numbers("roi_output_shape", roi_output_shape)
    operation = ROIPooling(pooling_type, shape, real_number(spatial_scale, "spatial_scale"))
    return apply(operation, operand, rois, name=name)
