"""Reading an image at the places of a grid."""

from __future__ import annotations

import itertools
import math

from plait._src import tensor
from plait._src.engine.ir.types import INDEX
from plait._src.engine.ir.value import Value, add_all
from plait._src.torch.operators.site import Rule, Site, sizes

_LINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2
"""PyTorch's numbers for the ways to interpolate and to pad."""


def _reflected(place: Value, low: float, span: float) -> Value:
    if span == 0:
        return place.full(0)
    distance = tensor.where(tensor.less(place, low), low - place, place - low)
    within = tensor.fmod(distance, 2 * span)
    return low + tensor.where(tensor.less(within, span), within, 2 * span - within)


def _in_pixels(coordinate: Value, length: int, padding: int, align_corners: bool) -> Value:
    """A place that is held on the border has no derivative, even if it lay exactly there."""
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    place = (coordinate + 1) * (span / 2) + low
    if padding == _REFLECTION:
        place = _reflected(place, low, span)
    return place if padding == _ZEROS else tensor.clip(place, 0, length - 1, ties="last")


def _neighbours(place: Value, mode: int) -> list[tuple[Value, Value]]:
    """The pixels along one axis that have a part in the result, each with its weight."""
    if mode == _NEAREST:
        return [(tensor.rint(place), place.full(1))]
    below = tensor.floor(place)
    return [(below, below + 1 - place), (below + 1, place - below)]


def _grid_sample(at: Site, image: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    if mode not in (_LINEAR, _NEAREST):
        raise at.refusal("bicubic interpolation")
    for position, axis in itertools.product((0, 1), range(1, len(image.shape))):
        at.axis(axis, at.example(position))
    count, channels, *lengths = sizes(image)
    pixels = image.reshape((count, channels, math.prod(lengths)))
    grid = tensor.reshape(grid, (count, 1, -1, len(lengths)))
    neighbours = [
        _neighbours(_in_pixels(tensor.getitem(grid, [..., -1 - axis]), length, padding, align_corners), mode)
        for axis, length in enumerate(lengths)
    ]
    terms = []
    for corner in itertools.product(*neighbours):
        index, weight = at.number(0).cast(INDEX), at.number(1)
        for (pixel, share), length in zip(corner, lengths, strict=True):
            is_inside = tensor.equal(tensor.clip(pixel, 0, length - 1), pixel)
            index = index * length + tensor.where(is_inside, pixel, 0).cast(INDEX)
            weight = weight * (share * is_inside.cast(share.dtype))
        terms.append(tensor.take_along_axis(pixels, index) * weight)
    return add_all(terms).reshape(at.shape)


RULES: dict[str, Rule] = dict.fromkeys(("grid_sampler_2d", "grid_sampler_3d"), _grid_sample)
