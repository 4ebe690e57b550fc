"""The discrete Fourier transform, as matrix products.

The last axis of a tensor holds a real and an imaginary part, or only the former. The transform runs along the axis
before it, in double precision: sums as long as these would otherwise bury the quiet frequencies under rounding errors.
"""

from __future__ import annotations

import math

import numpy as np

from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT64
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    arange,
    concatenate,
    move_axis,
    narrow,
    pad,
    reshape,
    stack,
    take,
    unsqueeze,
)
from plait._src.formats.onnx.importing.products import matmul
from plait._src.formats.onnx.importing.tensors import Tensor, constant, retyped

_LONGEST_DIRECT = 1024
"""A matrix for a longer transform would take more memory than the signals are likely to."""
_RADIX = 256


def transform(x: Tensor, length: Extent, bins: Extent, sign: int) -> Tensor:
    """For each k below `bins`, the sum over n below `length` of x[n] exp(sign 2 pi i n k / length)."""
    x = narrow(x, x.rank - 2, 0, sizes.smaller(x.shape[-2], length))
    return retyped(_transform(retyped(x, FLOAT64), length, bins, sign), x.dtype)


def _transform(x: Tensor, length: Extent, bins: Extent, sign: int) -> Tensor:
    if not isinstance(length, int):
        return _by_convolution(x, length, bins, sign)
    if length <= _LONGEST_DIRECT:
        return _direct(x, length, bins, sign)
    rows = max(n for n in range(1, _LONGEST_DIRECT + 1) if length % n == 0 and n * n <= length)
    if length // rows > max(_LONGEST_DIRECT, 4 * rows):
        return _by_convolution(x, length, bins, sign)
    return narrow(_in_two_stages(x, rows, length // rows, sign), x.rank - 2, 0, bins)


def _turns(steps: Tensor, period: Extent, sign: int) -> Tensor:
    """exp(sign 2 pi i steps / period). The steps are integers, so large ones lose no digits."""
    share = retyped(steps.map("remainder", period), FLOAT64) / retyped(constant(period), FLOAT64)
    angles = share * (sign * 2 * math.pi)
    return stack([angles.map("cos"), angles.map("sin")], angles.rank)


def _roots(length: Extent, sign: int) -> Tensor:
    """Of unity. As a constant they need no cosine of doubles, which older runtimes lack."""
    if not isinstance(length, int):
        return _turns(arange(length), length, sign)
    angles = np.arange(length) * (sign * 2 * math.pi / length)
    return constant(np.stack([np.cos(angles), np.sin(angles)], 1), FLOAT64)


def _products(rows: Extent, columns: Extent) -> Tensor:
    return unsqueeze(arange(rows), 1) * arange(columns)


def _parts(x: Tensor) -> list[Tensor]:
    return [narrow(x, x.rank - 1, n, 1) for n in range(2)]


def _times(x: Tensor, factor: Tensor) -> Tensor:
    if x.shape[-1] == 1:
        return x * factor
    (a, b), (c, d) = _parts(x), _parts(factor)
    return concatenate([a * c - b * d, a * d + b * c], x.rank - 1)


def _direct(x: Tensor, length: Extent, bins: Extent, sign: int) -> Tensor:
    *lead, count, parts = x.shape
    turns = _roots(length, sign)
    places = _products(count, bins).map("remainder", length)
    rows = [take(turns, places, 0)]
    if parts == 2:
        cosines, sines = _parts(turns)
        rows.append(take(concatenate([-sines, cosines], 1), places, 0))
    matrix = reshape(stack(rows, 1), (count * parts, bins * 2))
    return reshape(matmul(reshape(x, (*lead, count * parts)), matrix), (*lead, bins, 2))


def _in_two_stages(x: Tensor, rows: Extent, columns: Extent, sign: int) -> Tensor:
    """One step of Cooley and Tukey's method, for a length of rows * columns."""
    *lead, count, parts = x.shape
    axis, length = len(lead), rows * columns
    table = reshape(pad(x, axis, 0, length - count), (*lead, rows, columns, parts))
    table = _direct(move_axis(table, axis, axis + 1), rows, rows, sign)
    table = _times(table, _turns(_products(columns, rows), length, sign))
    table = _direct(move_axis(table, axis, axis + 1), columns, columns, sign)
    return reshape(move_axis(table, axis, axis + 1), (*lead, length, 2))


def _by_convolution(x: Tensor, length: Extent, bins: Extent, sign: int) -> Tensor:
    """Bluestein's method, for a length whose factors are unknown or too large. It rests on 2nk = n² + k² - (k - n)²."""
    axis, count = x.rank - 2, x.shape[-2]
    columns = sizes.rounded_up(2 * length, _RADIX)
    size = _RADIX * columns

    def chirp(places: Tensor, sign: int) -> Tensor:
        return _turns(places * places, 2 * length, sign)

    distances = arange(size).map("minimum", constant(size) - arange(size))
    kernel = _in_two_stages(chirp(distances, -sign), _RADIX, columns, -1)
    spectrum = _in_two_stages(_times(x, chirp(arange(count), sign)), _RADIX, columns, -1)
    convolved = narrow(_in_two_stages(_times(spectrum, kernel), _RADIX, columns, 1), axis, 0, bins)
    return _times(convolved, chirp(arange(bins), sign)) / size
