"""The windows of a sparse image, as a sparse matrix. Its product with a kernel is their convolution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.types import Storage, Type


@dataclass(frozen=True)
class SparsePatches(Primitive):
    """A row for each window over an image, and a column for each tap. The fields have a value for each axis.

    Along an axis, tap k of window j reads `j * stride + k * dilation - before`.
    """

    image: Shape
    sizes: Shape
    counts: Shape
    before: Shape
    strides: tuple[int, ...]
    dilation: tuple[int, ...]

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.storage is Storage.SPARSE, self, x)
        return x.with_shape((volume(self.counts), volume(self.sizes)))

    def evaluate(self, site: Site, *operands: Any) -> Any:
        import scipy.sparse

        entries = operands[0].tocoo(copy=False)
        image, sizes, counts, before = map(site.geometry.sizes, (self.image, self.sizes, self.counts, self.before))
        flat = entries.row.astype(np.int64) * entries.shape[1] + entries.col
        row, *coordinates = np.unravel_index(flat, (max(site.shape[0], 1), *image))
        # Axis by axis, each entry is repeated for every tap that reads it, and its row and column gain a digit.
        entry = np.arange(len(flat))
        column = np.zeros_like(flat)
        for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
            place = coordinates[axis][entry] + before[axis]
            stride = self.strides[axis]
            dilation = self.dilation[axis]
            # Each entry tries every window or every tap, whichever are fewer: there is one window over the channels.
            if count < size:
                window = np.broadcast_to(np.arange(count), (len(entry), count))
                tap, miss = np.divmod(place[:, None] - window * stride, dilation)
            else:
                tap = np.broadcast_to(np.arange(size), (len(entry), size))
                window, miss = np.divmod(place[:, None] - tap * dilation, stride)
            hits = np.nonzero((miss == 0) & (tap >= 0) & (tap < size) & (window >= 0) & (window < count))
            repeated, _ = hits
            entry = entry[repeated]
            row = row[repeated] * count + window[hits]
            column = column[repeated] * size + tap[hits]
        rows, windows, taps = site.shape
        return scipy.sparse.csr_matrix((entries.data[entry], (row, column)), shape=(rows * windows, taps))

    def is_differentiable(self, position: int) -> bool:
        return False
