"""The search behind pooling boxes of an image, whose positions are data. It runs on the host."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.types import INDEX, Array, Type

NOT_FINITE = "a region of interest has a corner that is NaN or infinite"


def _bins(first: int, last: int, count: int, length: int) -> list[tuple[int, int]]:
    """`count` ranges that cover `first` to `last` inclusive, each cut to the image."""
    size = max(last - first + 1, 1)
    edges = ((first + n * size // count, first - (-(n + 1) * size // count)) for n in range(count))
    return [(min(max(begin, 0), length), min(max(end, 0), length)) for begin, end in edges]


@dataclass(frozen=True)
class LargestInBoxes(Primitive):
    """Cuts boxes (x1, y1, x2, y2) of an image (channels, height, width) into a grid of bins.

    The result (boxes, channels, *grid) holds the flat position of each bin's first largest element. An empty bin
    has the position just after the image.
    """

    grid: tuple[int, int]
    scale: float

    def result_type(self, *operands: Type) -> Type:
        image, boxes = operands
        expect(len(image.shape) == 3 and boxes.shape[1:] == (4,) and image.space == boxes.space, self, *operands)
        return Type(INDEX, image.space, (boxes.shape[0], image.shape[0], *self.grid))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        images, boxes = operands
        if not np.isfinite(boxes).all():
            raise DataError(NOT_FINITE, at=at.location)
        channels, height, width = images.shape[1:]
        corners, planes = np.floor(boxes.astype(np.float64) * self.scale + 0.5), np.arange(channels) * (height * width)
        result = np.full(at.shape, channels * height * width, INDEX)
        for row, box in np.ndindex(boxes.shape[:2]):
            x1, y1, x2, y2 = map(int, corners[row, box])
            down, across = _bins(y1, y2, self.grid[0], height), _bins(x1, x2, self.grid[1], width)
            for (i, (top, bottom)), (j, (left, right)) in itertools.product(enumerate(down), enumerate(across)):
                if top < bottom and left < right and channels:
                    cells = images[row, :, top:bottom, left:right].reshape(channels, -1)
                    y, x = np.divmod(cells.argmax(1), right - left)
                    result[row, box, :, i, j] = planes + (top + y) * width + left + x
        return result

    def is_differentiable(self, position: int) -> bool:
        return False
