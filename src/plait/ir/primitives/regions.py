"""Host primitives that pool boxes of an image, whose positions are data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from plait.ir.errors import DataError
from plait.ir.primitives.base import Multilinear, Primitive, Site, expect
from plait.ir.sizes import Shape
from plait.ir.types import INDEX, Array, Type

if TYPE_CHECKING:
    from plait.ir.value import Value


def _bins(first: int, last: int, count: int, length: int) -> list[tuple[int, int]]:
    """`count` ranges that cover `first` to `last` inclusive, each cut to the image."""
    size = max(last - first + 1, 1)
    edges = ((first + n * size // count, first - (-(n + 1) * size // count)) for n in range(count))
    return [(min(max(begin, 0), length), min(max(end, 0), length)) for begin, end in edges]


@dataclass(frozen=True)
class LargestInBoxes(Primitive):
    """Cuts boxes (x1, y1, x2, y2) of an image (channels, height, width) into a grid of bins.

    The result (boxes, channels, *grid) holds the flat position of each bin's first largest element, or -1 for none.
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
            raise DataError("a region of interest has a corner that is NaN or infinite", at=at.location)
        channels, height, width = images.shape[1:]
        corners, planes = np.floor(boxes.astype(np.float64) * self.scale + 0.5), np.arange(channels) * (height * width)
        result = np.full(at.shape, -1, INDEX)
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


@dataclass(frozen=True)
class ReadPositions(Multilinear):
    """The elements at flat positions within each row, and zero for -1."""

    def result_type(self, *operands: Type) -> Type:
        x, positions = operands
        expect(x.is_dense and positions.dtype == INDEX and x.space == positions.space, self, *operands)
        return x.with_shape(positions.shape)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        x, positions = (a.reshape(len(a), math.prod(a.shape[1:])) for a in operands)
        return np.take_along_axis(np.pad(x, [(0, 0), (0, 1)]), positions, 1).reshape(at.shape)

    def is_differentiable(self, position: int) -> bool:
        return position == 0

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(AddAtPositions(operands[0].shape), operands[1])


@dataclass(frozen=True)
class AddAtPositions(Multilinear):
    """The transpose of `ReadPositions`."""

    shape: Shape = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        x, positions = operands
        expect(x.is_dense and positions == x.with_dtype(INDEX), self, *operands)
        return x.with_shape(self.shape)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        x, positions = (a.reshape(len(a), math.prod(a.shape[1:])) for a in operands)
        rows = np.zeros((len(x), math.prod(at.shape[1:]) + 1), x.dtype)
        np.add.at(rows, (np.arange(len(x))[:, None], positions), x)
        return rows[:, :-1].reshape(at.shape)

    def is_differentiable(self, position: int) -> bool:
        return position == 0

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(ReadPositions(), operands[1])
