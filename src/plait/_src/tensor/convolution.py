"""Lowering a convolution, by whichever method suits its operands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

from plait._src.engine.ir.primitives.convolution import Correlate
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.rows import GatherRows
from plait._src.engine.ir.primitives.shapes import Lattice, Place, Reshape, Strided
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse
from plait._src.engine.ir.primitives.sparse_filters import Filter
from plait._src.engine.ir.primitives.sparse_windows import SparsePatches
from plait._src.engine.ir.sizes import Extent, Shape, round_up, row_major_strides, typical, volume
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.tensor.patches import Window, dot, patches

_MOST_WASTE = 3
"""`Correlate` also computes the positions between the end of one line of results and the start of the next."""
_FEW_POSITIONS = 100
"""`Correlate` tiles one image at a time, and a smaller result leaves its tiles part empty."""
_CACHE_LINE = 16
"""In elements of float32."""
_ONE_CHANNEL = Window(size=1, stride=1, dilation=1, before=0, count=1, overhang=(0, 0))
_LARGEST_TRANSPOSED = 1 << 20
"""A sparse product is vectorised if the kernel is transposed first, which pays while the kernel stays in the cache."""


def convolve(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """Slide a kernel (outputs, channels / groups, *sizes) over an image, with a window for each of its axes."""
    outputs = kernel.shape[0]
    channels = windows[0]
    stays_in_place = channels.count == 1 and channels.before == 0
    covers_all_channels = channels.size == image.shape[0] and channels.dilation == 1
    if not (stays_in_place and covers_all_channels):
        # The kernel slides along the channels too, so they are one more axis of an image with one channel.
        kernel = _without_groups(kernel, groups)
        kernel = kernel.reshape((outputs, 1, *kernel.shape[1:]))
        image = image.reshape((1, *image.shape))
        slid = convolve(image, kernel, [_ONE_CHANNEL, *windows], groups=1)
        return slid.reshape((outputs * channels.count, *slid.shape[2:]))
    if kernel.space != NONE:
        return _multiply_rows(image, kernel, windows, groups)
    of_sparse_image = _multiply_sparse(image, kernel, windows, groups)
    if of_sparse_image is not None:
        return of_sparse_image
    if groups == 1 and (len(windows) == 1 or _suits_patches(windows[1:])):
        return _multiply_patches(image, kernel, windows)
    return _correlate(image, kernel, windows[1:], groups)


def _without_groups(kernel: Value, groups: int) -> Value:
    """The equivalent kernel for all channels, which is block-diagonal."""
    if groups == 1:
        return kernel
    outputs, channels, *sizes = kernel.shape
    height = outputs // groups
    width = volume(kernel.shape[1:])
    blocks = Lattice((groups, height, width), ((height * groups + 1) * width, groups * width, 1))
    return kernel.reshape(blocks.shape).apply(Place(blocks, (outputs, channels * groups, *sizes)))


def _multiply_rows(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """For a kernel that differs from row to row."""
    outputs = kernel.shape[0]
    depth = volume(kernel.shape[1:])
    counts = [w.count for w in windows[1:]]
    cells = patches(image, windows).reshape((groups, 1, depth, volume(counts)))
    return (cells * kernel.reshape((groups, outputs // groups, depth, 1))).sum([2]).reshape((outputs, *counts))


def _multiply_patches(image: Value, kernel: Value, windows: Sequence[Window]) -> Value:
    outputs = kernel.shape[0]
    depth = volume(kernel.shape[1:])
    counts = [w.count for w in windows[1:]]
    weights = kernel.reshape((outputs, depth)).transpose((1, 0))
    if not counts:
        return image @ weights
    cells = patches(image, windows, taps_last=True).reshape((volume(counts), depth))
    return (cells @ weights).transpose((1, 0)).reshape((outputs, *counts))


def _multiply_sparse(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value | None:
    """None unless the image is a sparse value that was at most reshaped, or moved between rows."""
    source = image
    moves = []
    while isinstance(source.primitive, Reshape | GatherRows) and source.operands[0].number < source.number:
        if isinstance(source.primitive, GatherRows):
            moves.append(source.primitive)
        source = source.operands[0]
    if not isinstance(source.primitive, Densify):
        return None
    sizes = tuple(w.size for w in windows)
    counts = tuple(w.count for w in windows)
    before = tuple(w.before for w in windows)
    strides = tuple(w.stride for w in windows)
    dilation = tuple(w.dilation for w in windows)
    (entries,) = source.operands
    while isinstance(entries.primitive, ReshapeSparse):
        (entries,) = entries.operands
    cells = entries.apply(SparsePatches(image.shape, sizes, counts, before, strides, dilation))
    weights = _without_groups(kernel, groups).reshape((kernel.shape[0], volume(sizes)))
    if typical(weights.type.size) > _LARGEST_TRANSPOSED:
        y = cells.apply(Filter(), weights)
    else:
        y = (cells @ weights.transpose((1, 0))).transpose((1, 0))
    for move in reversed(moves):
        y = y.apply(move)
    return y.reshape((kernel.shape[0], *counts[1:]))


def _margin(window: Window) -> int:
    """A spare stride on both sides keeps the data inside, whatever the rounding and even if `before` is negative."""
    return 1 if window.stride > 1 else 0


def _plane(windows: Sequence[Window]) -> Shape:
    """The shape of the part of a padded channel that has one phase of the strides."""
    return tuple(w.count + w.reach // w.stride + 2 * _margin(w) for w in windows)


def _positions_computed(windows: Sequence[Window]) -> Extent:
    """How far the results reach into a flattened plane."""
    return dot([w.count - 1 for w in windows], row_major_strides(_plane(windows))) + 1


def _suits_patches(windows: Sequence[Window]) -> bool:
    """Whether copying out the windows beats `Correlate`, whose transpose also multiplies the gaps between strides."""
    computed = typical(_positions_computed(windows))
    wanted = typical(volume(w.count for w in windows))
    return any(w.stride > 1 for w in windows) or wanted <= _FEW_POSITIONS or computed > _MOST_WASTE * wanted


def _tap_offsets(windows: Sequence[Window]) -> tuple[Extent, ...]:
    """For each element of the kernel, where its first cell lies among the planes of a channel."""
    plane = _plane(windows)
    within_plane = row_major_strides(plane)
    phases = [w.stride for w in windows]
    across_planes = row_major_strides((*phases, volume(plane)))[:-1]
    taps_by_axis = [range(0, cast(int, w.reach) + 1, w.dilation) for w in windows]
    offsets = []
    for taps in itertools.product(*taps_by_axis):
        whole_strides = [tap // w.stride + _margin(w) for tap, w in zip(taps, windows, strict=True)]
        phase = [tap % w.stride for tap, w in zip(taps, windows, strict=True)]
        offsets.append(dot(phase, across_planes) + dot(whole_strides, within_plane))
    return tuple(offsets)


def _correlate(x: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """The image is padded, and split into one plane for each phase of the strides. Each tap is then one offset."""
    channels, *lengths = x.shape
    outputs = kernel.shape[0]
    is_strided = any(w.stride > 1 for w in windows)
    plane = _plane(windows)
    padded: Shape = (channels, *(n * w.stride for n, w in zip(plane, windows, strict=True)))
    steps = row_major_strides(padded)
    phases = tuple(w.stride for w in windows)
    span = volume((*phases, *plane))
    length = _positions_computed(windows)
    if list(padded[1:]) != lengths:
        if not is_strided and isinstance(length, int) and isinstance(span, int):
            # The image is copied anyway. With a little slack, each channel of it and of the result starts a cache line.
            slack = -length % _CACHE_LINE
            span = round_up(span + slack, _CACHE_LINE)
            length += slack
            padded = (channels, span)
            steps = (span, *steps[1:])
        corner = dot([w.before + _margin(w) * w.stride for w in windows], steps[1:])
        x = x.apply(Place(Lattice(x.shape, steps, corner), padded))
    if is_strided:
        coarse = tuple(step * w.stride for step, w in zip(steps[1:], windows, strict=True))
        x = x.apply(Strided(Lattice((channels, *phases, *plane), (*steps, *coarse))))
    offsets = _tap_offsets(windows)
    image = x.reshape((groups, channels // groups, span))
    weights = kernel.reshape((groups, outputs // groups, channels // groups, len(offsets)))
    y = image.apply(Correlate(offsets, length), weights)
    counts = [w.count for w in windows]
    return y.apply(Strided(Lattice((outputs, *counts), (length, *row_major_strides(plane)))))
