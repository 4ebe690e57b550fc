"""Resizing images as OpenCV does, since CNTK's trained models expect that. Pillow's filters blur when they shrink."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait._src.engine.ir.types import Array

_CUBIC_SLOPE = -0.75


def _cubic(x: Array) -> Array:
    a = _CUBIC_SLOPE
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


_KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (1, lambda x: 1 - x),
    "cubic": (2, _cubic),
    "lanczos": (4, lambda x: np.sinc(x) * np.sinc(x / 4)),
}
"""How many pixels each reaches on either side, and the weight of a pixel at a distance."""

INTERPOLATIONS = ("nearest", *_KERNELS)


def resize(image: Array, height: int, width: int, interpolation: str) -> Array:
    """An image (channels, height, width) at another size. Bytes stay bytes."""
    resized = image
    for axis, size in ((1, height), (2, width)):
        if size != image.shape[axis]:
            resized = _resize_axis(resized, axis, size, interpolation)
    return resized if resized.dtype == image.dtype else resized.round().clip(0, 255).astype(image.dtype)


def _resize_axis(image: Array, axis: int, size: int, interpolation: str) -> Array:
    if interpolation == "nearest":
        return image.take(np.arange(size) * image.shape[axis] // size, axis)
    reach, kernel = _KERNELS[interpolation]
    centres = (np.arange(size) + 0.5) * (image.shape[axis] / size) - 0.5
    taps = np.floor(centres).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
    weights = kernel(np.abs(taps - centres))
    weights = (weights / weights.sum(0)).astype(np.float32).reshape(len(taps), size, *[1] * (2 - axis))
    total = image.take(taps[0], axis, mode="clip") * weights[0]
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        total += image.take(tap, axis, mode="clip") * weight
    return total
