"""Convolution over flattened images.

Once an image is padded and flattened, each tap of a kernel is a constant offset, whatever the rank and the
dilation. So one pair of primitives serves all convolutions, and both are products with an implicit matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Site, expect
from plait._src.engine.ir.sizes import Extent, Shape
from plait._src.engine.ir.types import NONE, Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


def _spread_back(y: Value, weights: Value, offsets: Shape, length: Extent) -> Value:
    """The transpose of `Correlate` in its image, of which each row has `length` elements."""
    reach = length - y.shape[2]
    padded = y.pad(2, reach, reach)
    flipped = tuple(reach - offset for offset in offsets)
    return padded.apply(Correlate(flipped, length), weights.transpose((0, 2, 1, 3)))


@dataclass(frozen=True)
class Correlate(Multilinear):
    """y[g, o, j] = sum over c and k of weights[g, o, c, k] * x[g, c, j + offsets[k]], for j below `length`.

    No offset is negative, and x is long enough for every read.
    """

    offsets: Shape
    length: Extent = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        x, weights = operands
        expect(len(x.shape) == 3 and len(weights.shape) == 4 and weights.space == NONE, self, x, weights)
        groups, outputs, channels, taps = weights.shape
        expect(x.shape[:2] == (groups, channels) and taps == len(self.offsets), self, x, weights)
        return x.with_shape((groups, outputs, self.length))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        x, weights = operands
        result = np.zeros(site.shape, site.type.dtype)
        for tap, offset in enumerate(site.geometry.sizes(self.offsets)):
            result += weights[..., tap] @ x[..., offset : offset + site.shape[-1]]
        return result

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        x, weights = operands
        if position == 0:
            return _spread_back(cotangent, weights, self.offsets, x.shape[2])
        return x.apply(CorrelateWeights(self.offsets), cotangent)


@dataclass(frozen=True)
class CorrelateWeights(Multilinear):
    """weights[g, o, c, k] = sum over rows and j of y[g, o, j] * x[g, c, j + offsets[k]]."""

    offsets: Shape
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        x, y = operands
        expect(len(x.shape) == len(y.shape) == 3 and x.space == y.space and x.shape[0] == y.shape[0], self, x, y)
        groups, channels, _ = x.shape
        _, outputs, _ = y.shape
        return Type(x.dtype, NONE, (groups, outputs, channels, len(self.offsets)))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        x, y = operands
        taps = []
        for offset in site.geometry.sizes(self.offsets):
            window = x[..., offset : offset + y.shape[-1]]
            taps.append((y @ window.swapaxes(-1, -2)).sum(axis=0, keepdims=True))
        return np.stack(taps, axis=-1)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        x, y = operands
        if position == 0:
            return _spread_back(y, cotangent, self.offsets, x.shape[2])
        return x.apply(Correlate(self.offsets, y.shape[2]), cotangent)
