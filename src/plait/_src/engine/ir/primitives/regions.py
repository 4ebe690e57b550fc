"""The search behind pooling boxes of an image, whose positions are data. It runs on the host."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.types import INDEX, Array, Type

NOT_FINITE = "a region of interest has a corner that is NaN or infinite"


def _bins(first: int, last: int, count: int, length: int) -> list[tuple[int, int]]:
    """`count` ranges that cover `first` to `last` inclusive, each cut to the image."""
    size = max(last - first + 1, 1)
    bins = []
    for n in range(count):
        # One edge is rounded down and the other up, so neighbours may overlap.
        begin = first + n * size // count
        end = first + ((n + 1) * size + count - 1) // count
        bins.append((min(max(begin, 0), length), min(max(end, 0), length)))
    return bins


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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        images, boxes = operands
        if not np.isfinite(boxes).all():
            raise DataError(NOT_FINITE, at=site.location)
        channels, height, width = images.shape[1:]
        bins_down, bins_across = self.grid
        corners = np.floor(boxes.astype(np.float64) * self.scale + 0.5)
        channel_starts = np.arange(channels) * (height * width)
        result = np.full(site.shape, channels * height * width, INDEX)
        for row, box in np.ndindex(boxes.shape[:2]):
            x1, y1, x2, y2 = map(int, corners[row, box])
            down = _bins(y1, y2, bins_down, height)
            across = _bins(x1, x2, bins_across, width)
            for i, (top, bottom) in enumerate(down):
                for j, (left, right) in enumerate(across):
                    cells = images[row, :, top:bottom, left:right]
                    if cells.size:
                        y, x = np.divmod(cells.reshape(channels, -1).argmax(axis=1), right - left)
                        result[row, box, :, i, j] = channel_starts + (top + y) * width + left + x
        return result

    def is_differentiable(self, position: int) -> bool:
        return False
