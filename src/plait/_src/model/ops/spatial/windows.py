"""From the strides and padding that users give, to the windows of convolution and pooling."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.sizes import Extent, Shape, Symbol, atoms_in
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import FREE, INFERRED
from plait._src.tensor.patches import Window

LONGEST_OVERHANG = 1 << 16
_Setting = TypeVar("_Setting")


@dataclass(frozen=True)
class Sliding:
    """Settings for each axis. An axis with `auto_padding` ignores `lower_pad` and `upper_pad`.

    Too few settings are for the last axes, and the first of them repeats over the rest of the window.
    """

    strides: tuple[int, ...] = (1,)
    auto_padding: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        for name, least in (("strides", 1), ("dilation", 1), ("lower_pad", 0), ("upper_pad", 0), ("auto_padding", 0)):
            if min(values := getattr(self, name), default=-1) < least:
                raise ArgumentError(f"{name} needs one or more values of at least {least}, not {values}")

    def spread(self, window_rank: int, rank: int) -> Sliding:
        """With settings for exactly `rank` axes, of which the window spans the last `window_rank`."""

        def each(name: str, values: tuple[_Setting, ...], default: _Setting, repeats: int) -> tuple[_Setting, ...]:
            if len(values) > max(rank, 1):
                raise ShapeError(f"{name} has {len(values)} values, but the image has {rank} axes")
            repeated = values[:1] * (repeats - len(values)) + values
            return (default,) * (rank - len(repeated)) + repeated

        return Sliding(
            each("strides", self.strides, 1, window_rank),
            each("auto_padding", self.auto_padding, False, window_rank),
            each("lower_pad", self.lower_pad, 0, window_rank),
            each("upper_pad", self.upper_pad, 0, window_rank),
            each("dilation", self.dilation, 1, min(window_rank, rank - 1)),  # Channels are dilated only on request.
        )

    def window(self, axis: int, size: Extent, length: Extent, round_up: bool = False) -> Window:
        """Automatic padding centres the windows on the data, which is not always TensorFlow's SAME."""
        stride, dilation = self.strides[axis], self.dilation[axis]
        reach, spare = (size - 1) * dilation, (stride - 1) * round_up
        if self.auto_padding[axis]:
            assert isinstance(reach, int)
            count = (length - 1 + spare) // stride + 1
            left_over = length - 1 - (count - 1) * stride
            # A centre beyond the end, which only rounding up makes, moves the others by half as much, rounded to zero.
            before = reach // 2 + (-left_over // 2 if round_up else -(left_over // 2))
            overhang = (reach // 2 + spare, reach - reach // 2 + spare)
        else:
            before, after = self.lower_pad[axis], self.upper_pad[axis]
            count = (length + before + after - reach - 1 + spare) // stride + 1
            overhang = (self.lower_pad[axis], after + spare)
        end = (count - 1) * stride + reach + 1 - before - length
        if isinstance(before, int) and isinstance(end, int):
            overhang = (max(before, 0), max(end, 0))
        if max(overhang) > LONGEST_OVERHANG:
            raise ShapeError(
                f"a window reaches {max(overhang):,} cells past the image; the limit is {LONGEST_OVERHANG:,}"
            )
        return Window(size, stride, dilation, before, count, overhang)

    def windows(self, sizes: Shape, lengths: Shape, round_up: bool = False) -> list[Window]:
        """A window for each axis of an image. Those that `sizes` does not reach have one cell."""
        settings, cells = self.spread(len(sizes), len(lengths)), (1,) * (len(lengths) - len(sizes)) + sizes
        return [settings.window(axis, cells[axis], length, round_up) for axis, length in enumerate(lengths)]

    def attributes(self) -> dict[str, Any]:
        return {
            "strides": self.strides,
            "autoPadding": list(self.auto_padding),
            "lowerPad": self.lower_pad,
            "upperPad": self.upper_pad,
        }


def whole_numbers(name: str, values: Any) -> tuple[int, ...]:
    """An argument that is a whole number, or one for each axis."""
    listed = tuple(values) if np.iterable(values) else (values,)
    if not all(isinstance(n, numbers.Real) and n % 1 == 0 for n in listed):
        raise ArgumentError(f"{name} must be a whole number, or one for each axis, not {values!r}")
    return tuple(map(int, listed))


def flags(name: str, values: Any) -> tuple[bool, ...]:
    """An argument that is true or false, or one of them for each axis."""
    listed = tuple(values) if np.iterable(values) else (values,)
    if not all(flag in (False, True) for flag in listed):
        raise ArgumentError(f"{name} must be True or False, or one of them for each axis, not {values!r}")
    return tuple(map(bool, listed))


def symbolic(shape: Dims) -> Shape:
    """A declared shape with symbols for its unknown sizes, so that shape rules can use the lowering's arithmetic."""
    return tuple(n if n >= 0 else Symbol(f"{n} at {axis}").size for axis, n in enumerate(shape))


def declared(shape: Sequence[Extent]) -> Dims:
    """The inverse of `symbolic`, for extents computed from its results."""

    def unknown(extent: Extent) -> int:
        return INFERRED if any(f"{INFERRED} at" in str(atom) for atom in atoms_in(extent)) else FREE

    return tuple(n if isinstance(n, int) else unknown(n) for n in shape)


def expect_fit(title: str, windows: Sequence[Window], image: Dims) -> None:
    for axis, window in enumerate(windows):
        if isinstance(window.count, int) and window.count < 1:
            sizes = declared([w.reach + 1 for w in windows])
            raise ShapeError(
                f"{title} cannot fit a window of {sizes} into an image of shape {image}: "
                f"along axis {axis}, {sizes[axis]} is more than {image[axis]}",
                hint="Pad the image, or use a smaller window. An image's shape is (channels, height, width).",
            )


def require_fit(build: Builder, windows: Sequence[Window], image: Shape) -> None:
    """The same check for free dimensions. Every lattice of windows relies on it to stay inside its row."""
    for window, length in zip(windows, image, strict=True):
        build.require(1, length, "cannot slide a window along an axis of {1} elements", at_most=True)
        if not isinstance(window.count, int):
            padded = length + sum(window.overhang)
            build.require(window.reach + 1, padded, "a window of {} does not fit an axis of {} elements", at_most=True)
        build.require(1, window.count, "the window does not fit the image", at_most=True)
