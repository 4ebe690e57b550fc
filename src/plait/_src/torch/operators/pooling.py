"""Means and maxima over windows in the last axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from plait._src import tensor
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.value import Value
from plait._src.tensor.operands import counting
from plait._src.torch.operators.convolution import for_each_axis
from plait._src.torch.operators.site import Rule, Site, sizes

_Cut: TypeAlias = Callable[[Value, int, float], Value]
"""From a value, an axis and what stands for a missing cell, to the windows along that axis. Their cells come last."""


def _sliding(x: Value, axis: int, outside: float, count: int, size: int, step: int, margin: int, gap: int = 1) -> Value:
    span = (size - 1) * gap + 1
    overhang = (count - 1) * step + span - margin - sizes(x)[axis]
    windows = tensor.windows(x.pad(axis, margin, max(overhang, 0), outside), axis, span, step)
    return tensor.narrow(tensor.narrow(windows, axis, 0, count), -1, 0, size, gap)


def _adaptive(x: Value, axis: int, outside: float, count: int) -> Value:
    length = sizes(x)[axis]
    if length % count == 0:
        return _sliding(x, axis, outside, count, length // count, length // count, 0)
    widest = max(-(-(n + 1) * length // count) - n * length // count for n in range(count))
    window = tensor.expand_dims(counting(x, count), -1)
    places = tensor.floor_divide(window * length, count) + counting(x, widest)
    is_inside = tensor.less(places * count, (window + 1) * length)
    cells = tensor.take(x.pad(axis, 0, 1, outside), tensor.where(is_inside, places, length), axis)
    return tensor.moveaxis(cells, axis + 1, -1)


def _sliding_cuts(at: Site, rank: int, size: Any, step: Any, margin: Any, gap: Any = 1) -> list[_Cut]:
    settings = [for_each_axis(each, rank) for each in (at.shape[-rank:], size, step or size, margin, gap)]
    return [
        partial(_sliding, count=count, size=size, step=step, margin=margin, gap=gap)
        for count, size, step, margin, gap in zip(*settings, strict=True)
    ]


def _adaptive_cuts(counts: Sequence[int]) -> list[_Cut]:
    return [partial(_adaptive, count=count) for count in counts]


def _cells(x: Value, cuts: Sequence[_Cut], outside: float) -> Value:
    """With an axis more for each cut."""
    first = len(x.shape) - len(cuts)
    for axis, cut in enumerate(cuts, first):
        x = cut(x, axis, outside)
    return x


def _sums(x: Value, cuts: Sequence[_Cut]) -> Value:
    return tensor.sum(_cells(x, cuts, 0), range(-len(cuts), 0))


def _ones(at: Site, shape: Sequence[Any]) -> Value:
    return at.number(1).broadcast_to(tuple(shape))


def _average(
    rank: int,
    at: Site,
    x: Value,
    size: Any,
    step: Any = (),
    margin: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    at.axes(range(-rank, 0))
    cuts = _sliding_cuts(at, rank, size, step, margin)
    if divisor_override is not None:
        divisor = at.number(divisor_override)
    elif count_include_pad:  # The padding counts, but not what a last window has beyond it.
        padded = [length + 2 * each for length, each in zip(x.shape[-rank:], for_each_axis(margin, rank), strict=True)]
        divisor = _sums(_ones(at, padded), _sliding_cuts(at, rank, size, step, 0))
    else:
        divisor = _sums(_ones(at, x.shape[-rank:]), cuts)
    return (tensor.divide if at.dtype.kind == "f" else tensor.trunc_divide)(_sums(x, cuts), divisor)


def _adaptive_average(at: Site, x: Value, counts: Sequence[int]) -> Value:
    at.axes(range(-len(counts), 0))
    cuts = _adaptive_cuts(counts)
    return _sums(x, cuts) / _sums(_ones(at, x.shape[-len(cuts) :]), cuts)


def _largest(at: Site, x: Value, cuts: Sequence[_Cut]) -> list[Value]:
    """With its position in the flattened image. The first of equal cells has the derivative."""
    rank = len(at.axes(range(-len(cuts), 0)))
    image, axes = sizes(x)[-rank:], range(-rank, 0)
    count = math.prod(image)
    cells = _cells(x, cuts, identity("max", x.dtype))
    places = _cells(counting(x, count).reshape(image), cuts, count)
    wins = tensor.logical_or(tensor.equal(cells, tensor.max(cells, axes, keepdims=True)), tensor.isnan(cells))
    first = tensor.min(tensor.where(wins, places, count), axes, keepdims=True)
    return [tensor.sum(tensor.where(tensor.equal(places, first), cells, 0), axes), first.reshape(at.shape)]


def _maximum(
    rank: int, at: Site, x: Value, size: Any, step: Any = (), margin: Any = 0, gap: Any = 1, ceil_mode: bool = False
) -> list[Value]:
    return _largest(at, x, _sliding_cuts(at, rank, size, step, margin, gap))


def _adaptive_maximum(at: Site, x: Value, counts: Sequence[int]) -> list[Value]:
    return _largest(at, x, _adaptive_cuts(counts))


RULES: dict[str, Rule] = {
    **{f"avg_pool{rank}d": partial(_average, rank) for rank in (2, 3)},
    **{f"max_pool{rank}d_with_indices": partial(_maximum, rank) for rank in (2, 3)},
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive_average),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), _adaptive_maximum),
}
