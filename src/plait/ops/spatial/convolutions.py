"""Convolution."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait.graph.dimensions import INFERRED
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.ir.errors import ShapeError, UnsupportedError, entry_point
from plait.ir.primitives.convolution import Correlate
from plait.ir.primitives.shapes import Lattice, Place, Strided
from plait.ir.sizes import Extent, Shape, row_major_strides, volume
from plait.ir.value import Value
from plait.runtime.batches import Dims


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis: `count` positions, the first starting `before` cells ahead of the data."""

    size: int
    stride: int
    dilation: int
    before: Extent
    count: Extent

    @staticmethod
    def over(length: Extent, size: int, stride: int, dilation: int, padded: bool) -> Window:
        """Automatic padding centres the windows on the data, which is not always TensorFlow's SAME."""
        reach = (size - 1) * dilation
        if not padded:
            return Window(size, stride, dilation, 0, (length - reach - 1) // stride + 1)
        count = (length + stride - 1) // stride
        return Window(size, stride, dilation, reach // 2 - (length - 1 - (count - 1) * stride) // 2, count)


def _dot(left: Sequence[Extent], right: Sequence[Extent]) -> Extent:
    return sum(a * b for a, b in zip(left, right, strict=True))


def correlate(x: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """Slide a kernel (outputs, channels / groups, *sizes) over x (channels, *lengths).

    The image is padded, and split into one plane for each phase of the strides. Each tap is then one offset.
    """
    (channels, *lengths), outputs = x.shape, kernel.shape[0]
    # A spare stride on both sides keeps the data inside, whatever the rounding and even if `before` is negative.
    margins = [int(w.stride > 1) for w in windows]
    plane = tuple(
        w.count + (w.size - 1) * w.dilation // w.stride + 2 * m for w, m in zip(windows, margins, strict=True)
    )
    padded: Shape = (channels, *(n * w.stride for n, w in zip(plane, windows, strict=True)))
    steps = row_major_strides(padded)
    if list(padded[1:]) != lengths:
        corner = _dot([w.before + m * w.stride for w, m in zip(windows, margins, strict=True)], steps[1:])
        x = x.apply(Place(Lattice(x.shape, steps, corner), padded))
    phases = tuple(w.stride for w in windows)
    if any(margins):
        coarse = tuple(step * w.stride for step, w in zip(steps[1:], windows, strict=True))
        x = x.apply(Strided(Lattice((channels, *phases, *plane), (*steps, *coarse))))
    within, across = row_major_strides(plane), row_major_strides((*phases, volume(plane)))[:-1]
    offsets = []
    for taps in itertools.product(*(range(0, w.size * w.dilation, w.dilation) for w in windows)):
        whole, phase = zip(*(divmod(tap, w.stride) for tap, w in zip(taps, windows, strict=True)), strict=True)
        offsets.append(_dot(phase, across) + _dot(whole, within) + _dot(margins, within))
    length = _dot([w.count - 1 for w in windows], within) + 1
    image = x.reshape((groups, channels // groups, volume((*phases, *plane))))
    y = image.apply(
        Correlate(tuple(offsets), length), kernel.reshape((groups, outputs // groups, channels // groups, len(offsets)))
    )
    return y.apply(Strided(Lattice((outputs, *(w.count for w in windows)), (length, *within))))


def per_axis(values: Sequence[Any], rank: int) -> tuple[Any, ...]:
    """The settings for the last `rank` axes. The first of too few is repeated."""
    return ((values[0],) * rank + tuple(values))[-rank:]


@dataclass(frozen=True)
class Convolution(Operation):
    """Operands: a kernel (outputs, channels / groups, *window), and an image (channels, *lengths)."""

    strides: tuple[int, ...]
    auto_padding: tuple[bool, ...]
    dilation: tuple[int, ...]
    groups: int

    def _windows(self, sizes: Sequence[Any], lengths: Sequence[Extent]) -> list[Window]:
        settings = (per_axis(values, len(sizes)) for values in (self.strides, self.dilation, self.auto_padding))
        return [Window.over(*each) for each in zip(lengths, sizes, *settings, strict=True)]

    def shape(self, *operands: Operand) -> Dims:
        kernel, image = operands
        if len(kernel.shape) != len(image.shape) + 1 or len(image.shape) < 2:
            raise ShapeError(f"convolution cannot slide a kernel of shape {kernel.shape} over shape {image.shape}")
        if kernel.shape[1] == INFERRED and image.shape[0] >= 0:
            kernel.settle((kernel.shape[0], image.shape[0] // self.groups, *kernel.shape[2:]))
        if kernel.shape[1] * self.groups != image.shape[0] or kernel.shape[0] % self.groups:
            raise ShapeError(
                f"the kernel is for {kernel.shape[1] * self.groups} channels, and the image has {image.shape[0]}"
            )
        counts = [
            w.count if n >= 0 else n
            for n, w in zip(image.shape[1:], self._windows(kernel.shape[2:], image.shape[1:]), strict=True)
        ]
        if any(
            n >= 0 and isinstance(count, int) and count < 1 for n, count in zip(image.shape[1:], counts, strict=True)
        ):
            raise ShapeError(
                f"a window of {kernel.shape[2:]} does not fit an image of {image.shape[1:]}",
                hint="Pad the image, or use a smaller window.",
            )
        return (kernel.shape[0], *(count for count in counts if isinstance(count, int)))

    def lower(self, context: Lowering, *operands: Value) -> Value:
        kernel, image = operands
        windows = self._windows(kernel.shape[2:], image.shape[1:])
        for window in windows:
            context.build.require(1, window.count, "the window does not fit the image", at_most=True)
        return correlate(image, kernel, windows, self.groups)


@entry_point
def convolution(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Sequence[bool] = (True,),
    auto_padding: Sequence[bool] = (True,),
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Slide a kernel (outputs, channels, *window) over an image (channels, *lengths), without flipping it."""
    if sequential or reduction_rank != 1 or not all(sharing):
        raise UnsupportedError("convolution does not support sequential, reduction_rank or sharing")
    steps, gaps = (tuple(n) if isinstance(n, list | tuple) else (n,) for n in (strides, dilation))
    return apply(Convolution(steps, tuple(auto_padding), gaps, groups), convolution_map, operand, name=name)
