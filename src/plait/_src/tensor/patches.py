"""The cells that a window covers as it slides over an image, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.engine.ir.primitives.shapes import Lattice, Place, Strided
from plait._src.engine.ir.sizes import Extent, Shape, row_major_strides, volume
from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis: `count` positions, the first starting `before` cells ahead of the data.

    `before` may be negative, by less than a stride. Whatever the length, the windows overhang the two ends of the
    data by no more than `overhang`.
    """

    size: Extent
    stride: int
    dilation: int
    before: Extent
    count: Extent
    overhang: tuple[int, int]

    @property
    def reach(self) -> Extent:
        """The distance from the first tap to the last."""
        return (self.size - 1) * self.dilation


def dot(left: Sequence[Extent], right: Sequence[Extent]) -> Extent:
    return sum(a * b for a, b in zip(left, right, strict=True))


def _padded_shape(image: Shape, windows: Sequence[Window]) -> Shape:
    return tuple(length + sum(w.overhang) for length, w in zip(image, windows, strict=True))


def _lattice(image: Shape, windows: Sequence[Window], taps_last: bool) -> Lattice:
    steps = row_major_strides(_padded_shape(image, windows))
    taps = [(w.size, w.dilation * step) for w, step in zip(windows, steps, strict=True)]
    positions = [(w.count, w.stride * step) for w, step in zip(windows, steps, strict=True)]
    in_order = positions + taps if taps_last else taps + positions
    axes = [(extent, step) for extent, step in in_order if extent != 1]
    offset = dot([w.overhang[0] - w.before for w in windows], steps)
    return Lattice(tuple(extent for extent, _ in axes), tuple(step for _, step in axes), offset)


def patches(x: Value, windows: Sequence[Window], outside: float = 0, *, taps_last: bool = False) -> Value:
    """The cells of every window, with shape (*sizes, *counts), or the other way round."""
    lattice = _lattice(x.shape, windows, taps_last)
    for axis, window in enumerate(windows):
        x = x.pad(axis, *window.overhang, outside)
    is_contiguous = lattice == Lattice(lattice.shape, row_major_strides(lattice.shape))
    if not is_contiguous or x.type.size != volume(lattice.shape):
        x = x.apply(Strided(lattice))
    sizes = [w.size for w in windows]
    counts = [w.count for w in windows]
    return x.reshape(counts + sizes if taps_last else sizes + counts)


def overlay(cells: Value, windows: Sequence[Window], image: Shape) -> Value:
    """The transpose of `patches`: adds the cells of every window onto an image of zeros."""
    lattice = _lattice(image, windows, taps_last=False)
    x = cells.reshape(lattice.shape).apply(Place(lattice, _padded_shape(image, windows)))
    for axis, (window, length) in enumerate(zip(windows, image, strict=True)):
        ahead, _ = window.overhang
        x = x.slice(axis, ahead, ahead + length)
    return x
