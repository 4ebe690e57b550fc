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
from plait._src.engine.ir.sizes import Shape, round_up, row_major_strides, typical, volume
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.tensor.patches import Window, dot, patches

_MOST_WASTE = 3
"""`Correlate` also computes the positions between the end of one line of results and the start of the next."""
_FEW_POSITIONS = 100
"""`Correlate` tiles one image at a time, and a smaller result leaves its tiles part empty."""
_LINE = 16
_LARGEST_TRANSPOSED = 1 << 20
"""A sparse product is vectorised if the kernel is transposed first, which pays while the kernel stays in the cache."""


def convolve(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """Slide a kernel (outputs, channels / groups, *sizes) over an image, with a window for each of its axes."""
    outputs, channels = kernel.shape[0], windows[0]
    if (channels.count, channels.before, channels.size, channels.dilation) != (1, 0, image.shape[0], 1):
        # The kernel slides along the channels too, so they are one more axis of an image with one channel.
        kernel = _without_groups(kernel, groups)
        kernel, image = kernel.reshape((outputs, 1, *kernel.shape[1:])), image.reshape((1, *image.shape))
        slid = convolve(image, kernel, [Window(1, 1, 1, 0, 1, (0, 0)), *windows], 1)
        return slid.reshape((outputs * channels.count, *slid.shape[2:]))
    if kernel.space != NONE:
        return _multiply_rows(image, kernel, windows, groups)
    if (y := _multiply_sparse(image, kernel, windows, groups)) is not None:
        return y
    if groups == 1 and (len(windows) == 1 or _suits_patches(windows[1:])):
        return _multiply_patches(image, kernel, windows)
    return _correlate(image, kernel, windows[1:], groups)


def _without_groups(kernel: Value, groups: int) -> Value:
    """The equivalent kernel for all channels, which is block-diagonal."""
    if groups == 1:
        return kernel
    outputs, channels, *sizes = kernel.shape
    each, line = outputs // groups, volume(kernel.shape[1:])
    blocks = Lattice((groups, each, line), ((each * groups + 1) * line, groups * line, 1))
    return kernel.reshape(blocks.shape).apply(Place(blocks, (outputs, channels * groups, *sizes)))


def _multiply_rows(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    outputs, depth, counts = kernel.shape[0], volume(kernel.shape[1:]), [w.count for w in windows[1:]]
    cells = patches(image, windows).reshape((groups, 1, depth, volume(counts)))
    return (cells * kernel.reshape((groups, outputs // groups, depth, 1))).sum([2]).reshape((outputs, *counts))


def _multiply_patches(image: Value, kernel: Value, windows: Sequence[Window]) -> Value:
    outputs, depth, counts = kernel.shape[0], volume(kernel.shape[1:]), [w.count for w in windows[1:]]
    weights = kernel.reshape((outputs, depth)).transpose((1, 0))
    if not counts:
        return image @ weights
    cells = patches(image, windows, taps_last=True).reshape((volume(counts), depth))
    return (cells @ weights).transpose((1, 0)).reshape((outputs, *counts))


def _multiply_sparse(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value | None:
    """None unless the image is a sparse value that was at most reshaped, or moved between rows."""
    source, moves = image, []
    while isinstance(source.primitive, Reshape | GatherRows) and source.operands[0].number < source.number:
        moves += [source.primitive] * isinstance(source.primitive, GatherRows)
        source = source.operands[0]
    if not isinstance(source.primitive, Densify):
        return None
    sizes, counts, before, strides, dilation = zip(
        *((w.size, w.count, w.before, w.stride, w.dilation) for w in windows), strict=True
    )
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


def _plane(windows: Sequence[Window]) -> Shape:
    # A spare stride on both sides keeps the data inside, whatever the rounding and even if `before` is negative.
    return tuple(w.count + w.reach // w.stride + 2 * (w.stride > 1) for w in windows)


def _suits_patches(windows: Sequence[Window]) -> bool:
    """Whether copying out the windows beats `Correlate`, whose transpose also multiplies the gaps between strides."""
    computed = dot([w.count - 1 for w in windows], row_major_strides(_plane(windows))) + 1
    wanted = typical(volume(w.count for w in windows))
    return any(w.stride > 1 for w in windows) or wanted <= _FEW_POSITIONS or typical(computed) > _MOST_WASTE * wanted


def _correlate(x: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """The image is padded, and split into one plane for each phase of the strides. Each tap is then one offset."""
    (channels, *lengths), outputs = x.shape, kernel.shape[0]
    margins, plane = [int(w.stride > 1) for w in windows], _plane(windows)
    padded: Shape = (channels, *(n * w.stride for n, w in zip(plane, windows, strict=True)))
    steps, phases = row_major_strides(padded), tuple(w.stride for w in windows)
    within, span = row_major_strides(plane), volume((*phases, *plane))
    length = dot([w.count - 1 for w in windows], within) + 1
    if list(padded[1:]) != lengths:
        if not any(margins) and isinstance(length, int) and isinstance(span, int):
            # The image is copied anyway. With a little slack, each channel of it and of the result starts a cache line.
            span, length = round_up(span + -length % _LINE, _LINE), round_up(length, _LINE)
            padded, steps = (channels, span), (span, *steps[1:])
        corner = dot([w.before + m * w.stride for w, m in zip(windows, margins, strict=True)], steps[1:])
        x = x.apply(Place(Lattice(x.shape, steps, corner), padded))
    if any(margins):
        coarse = tuple(step * w.stride for step, w in zip(steps[1:], windows, strict=True))
        x = x.apply(Strided(Lattice((channels, *phases, *plane), (*steps, *coarse))))
    across = row_major_strides((*phases, volume(plane)))[:-1]
    offsets = []
    for taps in itertools.product(*(range(0, cast(int, w.reach) + 1, w.dilation) for w in windows)):
        whole = [tap // w.stride + m for tap, w, m in zip(taps, windows, margins, strict=True)]
        phase = [tap % w.stride for tap, w in zip(taps, windows, strict=True)]
        offsets.append(dot(phase, across) + dot(whole, within))
    image = x.reshape((groups, channels // groups, span))
    y = image.apply(
        Correlate(tuple(offsets), length), kernel.reshape((groups, outputs // groups, channels // groups, len(offsets)))
    )
    return y.apply(Strided(Lattice((outputs, *(w.count for w in windows)), (length, *within))))
