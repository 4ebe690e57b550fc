"""Pooling and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value, common_space
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, ShapeLike
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.spatial.windows import (
    Sliding,
    declared,
    expect_fit,
    flags,
    require_fit,
    symbolic,
    whole_numbers,
)
from plait._src.tensor.patches import Window, overlay, patches

MAX_POOLING = 0
"""Keeps the largest element of each window."""
AVG_POOLING = 1
"""Keeps the mean of each window."""
MAX_UNPOOLING = 0
"""Undoes `MAX_POOLING`."""


def _is_first_largest(cells: Value, axis: int) -> Value:
    """One for the first largest element along an axis. A NaN counts as the largest, so that it is not hidden."""
    cells = cells.apply(StopGradient())
    is_largest = cells.map("equal", cells).select(cells.map("equal", cells.reduce("max", [axis])), 1)
    return cells.iota(axis).map("equal", is_largest.select(cells.iota(axis), math.inf).reduce("min", [axis]))


def _taps(x: Value, windows: Sequence[Window], outside: float) -> Value:
    """The cells of every window, with shape (taps, positions)."""
    return patches(x, windows, outside).reshape((volume(w.size for w in windows), volume(w.count for w in windows)))


@dataclass(frozen=True)
class _Windowed(Operation):
    """An unknown `window` spans every axis but the first."""

    pooling_type: int
    window: Dims
    sliding: Sliding

    def __post_init__(self) -> None:
        if self.window == UNKNOWN_SHAPE:
            if any(self.sliding.auto_padding + self.sliding.lower_pad + self.sliding.upper_pad):
                raise ArgumentError(f"{self.title} over the whole image cannot be padded")
        elif min(self.window, default=0) < 1:
            raise ArgumentError(f"the sizes of a window must be at least 1, not {self.window}")

    def windows(self, image: Shape) -> list[Window]:
        return self.sliding.windows(image[1:] if self.window == UNKNOWN_SHAPE else self.window, image, self.rounds_up)

    @property
    def rounds_up(self) -> bool:
        return False

    def _pooled_shape(self, image: Dims) -> Dims:
        if len(self.window) > len(image):
            raise ShapeError(f"{self.title} cannot slide a window of {self.window} over an image of shape {image}")
        windows = self.windows(symbolic(image))
        expect_fit(self.title, windows, image)
        return declared([w.count for w in windows])


@dataclass(frozen=True)
class Pooling(_Windowed):
    ceil_out_dim: bool = False
    include_pad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling_type not in (MAX_POOLING, AVG_POOLING):
            raise ArgumentError(f"pooling_type must be MAX_POOLING or AVG_POOLING, not {self.pooling_type!r}")

    @property
    def rounds_up(self) -> bool:
        return self.ceil_out_dim

    def shape(self, *operands: Operand) -> Dims:
        return self._pooled_shape(operands[0].shape)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,), windows = operands, self.windows(operands[0].shape)
        require_fit(context.build, windows, x.shape)
        counts, taps = [w.count for w in windows], volume(w.size for w in windows)
        outside = -math.inf if self.pooling_type == MAX_POOLING else 0
        # Whichever of the taps and the positions runs along the image's last axis stays innermost.
        if axis := int(counts[-1] == 1 and windows[-1].size != 1):
            cells = patches(x, windows, outside, taps_last=True).reshape((volume(counts), taps))
        else:
            cells = _taps(x, windows, outside)
        if self.pooling_type == MAX_POOLING:
            if context.node.is_cntk:
                largest = _is_first_largest(cells, axis).select(cells, 0).sum([axis]).reshape(counts)
            else:
                largest = tensor.max(cells, axis).reshape(counts)
            may_miss = self.ceil_out_dim or any(self.sliding.lower_pad + self.sliding.upper_pad)
            return _real_cells(x, windows).select(largest, 0) if may_miss else largest
        total = cells.sum([axis]).reshape(counts)
        return total / (taps if self.include_pad else _real_cells(x, windows).map("max", 1))

    def attributes(self) -> dict[str, Any]:
        return self.sliding.attributes() | {
            "poolingType": self.pooling_type,
            "poolingWindowShape": self.window,
            "ceilOutDim": self.ceil_out_dim,
            "includePad": self.include_pad,
        }


def _real_cells(x: Value, windows: Sequence[Window]) -> Value:
    """How many cells of each window lie inside the image."""
    cells = x.build.fill(1, x.type.with_space(NONE).with_shape(()))
    for axis, (window, length) in enumerate(zip(windows, x.shape, strict=True)):
        if window.overhang == (0, 0):
            cells = cells * window.size
        else:
            line = x.build.fill(1, cells.type.with_shape((window.count, *[1] * (len(windows) - axis - 1))))
            start = line.iota(0) * window.stride - window.before
            cells = cells * ((start + window.size).map("min", length) - start.map("max", 0)).map("max", 0)
    return cells


@dataclass(frozen=True)
class Unpooling(_Windowed):
    """Operands: the pooled values, and the image whose largest elements say where they go."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling_type != MAX_UNPOOLING:
            raise ArgumentError(f"unpooling_type must be MAX_UNPOOLING, not {self.pooling_type!r}")

    def shape(self, *operands: Operand) -> Dims:
        pooled, image = (x.shape for x in operands)
        wanted = self._pooled_shape(image)
        if len(pooled) != len(wanted) or any(
            min(pair) >= 0 and len(set(pair)) > 1 for pair in zip(pooled, wanted, strict=True)
        ):
            raise ShapeError(
                f"unpooling is given shape {pooled}, but pooling an image of shape {image} gives {wanted}",
                hint="Use the window, strides and padding of the pooling.",
            )
        return image

    def lower(self, context: Lowering, *operands: Value) -> Value:
        pooled, image = operands
        windows = self.windows(image.shape)
        require_fit(context.build, windows, image.shape)
        for have, window in zip(pooled.shape, windows, strict=True):
            context.build.require(have, window.count, "unpooling is given {} elements where pooling gives {}")
        chosen = _is_first_largest(_taps(image, windows, -math.inf), 0).broadcast_rows(common_space(operands))
        cells = chosen.select(pooled.reshape(chosen.shape[1:]), 0)
        summed = overlay(cells, windows, image.shape)
        if all(w.count == 1 or (isinstance(w.size, int) and w.size <= w.stride) for w in windows):
            return summed
        # Where windows choose one cell, the last supplies its value. In CNTK each of them receives its derivative.
        last = _overwritten(cells, chosen, windows, image.shape)
        return tensor.stop_gradient(last) + _only_derivative(summed) if context.node.is_cntk else last

    def attributes(self) -> dict[str, Any]:
        return self.sliding.attributes() | {"poolingType": self.pooling_type, "unpoolingWindowShape": self.window}


def _only_derivative(x: Value) -> Value:
    """Zero, with the derivatives of x."""
    return x.map("abs").map("less", math.inf).select(x - x.apply(StopGradient()), 0)


def _overwritten(cells: Value, chosen: Value, windows: Sequence[Window], image: Shape) -> Value:
    """Each tap gets an image of its own. Of the windows over a cell, the last reaches it with the earliest tap."""
    taps, positions = cells.shape
    own = chosen.build.fill(1, chosen.type.with_space(NONE).with_shape((taps, taps, 1)))
    planes = [Window(1, 1, 1, 0, taps, (0, 0)), *windows]
    values, marks = (
        overlay(
            own.iota(0).map("equal", own.iota(1)).select(x.reshape((taps, 1, positions)), 0), planes, (taps, *image)
        )
        for x in (cells, chosen)
    )
    return _is_first_largest(marks, 0).select(values, 0).sum([0]).reshape(image)


def _sliding(strides: Any, auto_padding: Any) -> Sliding:
    return Sliding(whole_numbers("strides", strides), flags("auto_padding", auto_padding))


@entry_point
def pooling(
    operand: TensorLike,
    pooling_type: int,
    pooling_window_shape: ShapeLike,
    strides: int | Sequence[int] = (1,),
    auto_padding: bool | Sequence[bool] = [False],
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The largest element or the mean of a window that slides along the last axes of an image.

    Equal largest elements share the derivative.

    Args:
        operand: The image, such as (channels, height, width).
        pooling_type: `MAX_POOLING` or `AVG_POOLING`.
        pooling_window_shape: The window's size along each of the last axes. One number is a window of one axis.
        strides: How far the window moves along each of its axes. If there are too few values, the first repeats. By
            default it moves by one element, so windows overlap.
        auto_padding: For each of those axes, whether windows may hang over the edges, so that an axis of n elements has
            `ceil(n / stride)` of them.
        ceil_out_dim: Whether to add a last window that hangs over the edge, where elements would be left over.
        include_pad: Whether a mean counts what lies outside the image, as zeros.
        name: The name of the result.

    Example:
        >>> image = [[1, 2, 5, 6], [3, 4, 7, 8]]
        >>> P.pooling(image, P.MAX_POOLING, (2, 2), strides=2).eval().tolist()
        [[4.0, 8.0]]
        >>> P.pooling(image, P.AVG_POOLING, (2, 2)).eval().tolist()
        [[2.5, 4.5, 6.5]]
    """
    window, sliding = whole_numbers("pooling_window_shape", pooling_window_shape), _sliding(strides, auto_padding)
    return apply(Pooling(pooling_type, window, sliding, bool(ceil_out_dim), bool(include_pad)), operand, name=name)


@entry_point
def unpooling(
    operand: TensorLike,
    pooling_input: TensorLike,
    unpooling_type: int,
    unpooling_window_shape: ShapeLike,
    strides: int | Sequence[int] = (1,),
    auto_padding: bool | Sequence[bool] = [False],
    name: str = "",
) -> Function:
    """Put each element where its window of `pooling_input` has its first largest, and zeros elsewhere.

    If overlapping windows choose the same place, the last one's element goes there.

    Args:
        operand: The values to spread, in the shape that the pooling gave.
        pooling_input: The image that was pooled. The result has its shape.
        unpooling_type: It must be `MAX_UNPOOLING`.
        unpooling_window_shape: The size of the pooling's window along each of the last axes.
        strides: How far that window moved along each of its axes.
        auto_padding: For each of those axes, whether the pooling was padded.
        name: The name of the result.

    Example:
        >>> P.unpooling([10, 20], [1, 5, 7, 2], P.MAX_UNPOOLING, (2,), strides=2).eval().tolist()
        [0.0, 10.0, 20.0, 0.0]
    """
    window = whole_numbers("unpooling_window_shape", unpooling_window_shape)
    return apply(Unpooling(unpooling_type, window, _sliding(strides, auto_padding)), operand, pooling_input, name=name)
