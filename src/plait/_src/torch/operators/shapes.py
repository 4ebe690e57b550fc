"""Reshaping, slicing and joining."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

from plait._src.engine.ir.primitives.shapes import Lattice, Place, Strided
from plait._src.engine.ir.value import Value, common_space, concatenate
from plait._src.torch.operators.site import Rule, Site, batch_axes, spelled


def sizes(x: Value) -> tuple[int, ...]:
    """No size within a captured cell is symbolic."""
    return cast("tuple[int, ...]", x.shape)


def permuted(x: Value, order: Sequence[int]) -> Value:
    """Moving axes of one element, such as the batch's, moves no data."""
    moved = [axis for axis in order if x.shape[axis] != 1]
    return x.reshape(x.shape[axis] for axis in order) if moved == sorted(moved) else x.transpose(order)


def joined(pieces: Sequence[Value], axis: int) -> Value:
    space = common_space(pieces)
    return concatenate([piece.broadcast_rows(space) for piece in pieces], axis)


def _strides(x: Value) -> list[int]:
    return [math.prod(sizes(x)[axis + 1 :]) for axis in range(len(x.shape))]


def _lattice(x: Value, axis: int, indices: range) -> Lattice:
    shape, strides = list(x.shape), _strides(x)
    offset = indices.start * strides[axis]
    shape[axis], strides[axis] = len(indices), strides[axis] * indices.step
    return Lattice(tuple(shape), tuple(strides), offset)


def _range(at: Site, x: Value, dim: int, start: Any, end: Any, step: int) -> range:
    whole = at.example().shape[dim]
    if start in (0, None) and step == 1 and (end is None or spelled(end) in (spelled(whole), str(2**63 - 1))):
        return range(sizes(x)[dim])
    if not all(isinstance(bound, int | None) for bound in (start, end)):
        raise at.mixing()
    return range(sizes(x)[at.axis(dim)])[start:end:step]


def _slice(at: Site, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    indices = _range(at, x, dim, start, end, step)
    if step == 1 or not indices:
        return x.slice(dim, indices.start, indices.start + len(indices))
    return x.apply(Strided(_lattice(x, at.axis(dim), indices)))


def _overwritten(x: Value, part: Value, axis: int, indices: range) -> Value:
    if indices.step == 1 or not indices:
        after = x.slice(axis, indices.start + len(indices), x.shape[axis])
        return joined([x.slice(axis, 0, indices.start), part, after], axis)
    place = Place(_lattice(x, axis, indices), x.shape)
    return part.full(1).apply(place).select(part.apply(place), x)


def _slice_scatter(
    at: Site, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return _overwritten(x, at.number(part), dim % len(x.shape), _range(at, x, dim, start, end, step))


def _select(at: Site, x: Value, dim: int, index: int) -> Value:
    index %= sizes(x)[axis := at.axis(dim)]
    return x.slice(axis, index, index + 1).reshape(at.shape)


def _select_scatter(at: Site, x: Value, part: Value, dim: int, index: int) -> Value:
    index %= sizes(x)[axis := at.axis(dim)]
    slab = at.number(part).reshape(x.slice(axis, 0, 1).shape)
    return _overwritten(x, slab, axis, range(index, index + 1))


def _split(at: Site, x: Value, lengths: Sequence[int], dim: int = 0) -> list[Value]:
    axis = at.axis(dim)
    return [x.slice(axis, *span) for span in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _cat(at: Site, pieces: Sequence[Value], dim: int = 0) -> Value:
    """Equal pieces may be joined along the batch, which is how `stack` begins."""
    if len({spelled(example.shape) for example in at.example()}) > 1:
        at.axis(dim, at.results[0])
    return joined([at.number(x) for x in pieces if x.shape != (0,)] or pieces, dim % len(at.shape))


def _repeat(at: Site, x: Value, repeats: Sequence[Any]) -> Value:
    added = len(repeats) - len(x.shape)
    if any(str(repeats[added + axis]) != "1" for axis in batch_axes(at.example())):
        raise at.mixing()
    shape = (1,) * added + sizes(x)
    pairs = [(total // (size or 1), size) for total, size in zip(at.shape, shape, strict=True)]
    spread = x.reshape(n for _, size in pairs for n in (1, size)).broadcast_to(tuple(itertools.chain(*pairs)))
    return spread.reshape(at.shape)


def _flip(at: Site, x: Value, dims: Sequence[int]) -> Value:
    for axis in at.axes(dims) if dims else ():
        x = x.apply(Strided(_lattice(x, axis, range(sizes(x)[axis])[::-1])))
    return x


def _roll(at: Site, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    axes = at.axes(dims)
    if not dims:
        x, axes = x.reshape([x.type.size]), [0]
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % (sizes(x)[axis] or 1)
        x = concatenate([x.slice(axis, cut, x.shape[axis]), x.slice(axis, 0, cut)], axis)
    return x.reshape(at.shape)


def _diagonal(at: Site, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    first, second, strides = at.axis(dim1), at.axis(dim2), _strides(x)
    kept = [stride for axis, stride in enumerate(strides) if axis not in (first, second)]
    start = offset * strides[second] if offset >= 0 else -offset * strides[first]
    return x.apply(Strided(Lattice(at.shape, (*kept, strides[first] + strides[second]), start)))


def _unfold(at: Site, x: Value, dimension: int, size: int, step: int) -> Value:
    axis, strides = at.axis(dimension), _strides(x)
    return x.apply(
        Strided(Lattice(at.shape, (*strides[:axis], strides[axis] * step, *strides[axis + 1 :], strides[axis])))
    )


def _pad(at: Site, x: Value, widths: Sequence[int], value: float = 0) -> Value:
    """A negative width crops."""
    for n, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        if before or after:
            axis = at.axis(-1 - n)
            x = x.pad(axis, max(before, 0), max(after, 0), value)
            x = x.slice(axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    return x


def _reshaped(at: Site, x: Value, *_: Any) -> Value:
    if at.example().dtype is not at.results[0].dtype:
        raise at.refusal("another element type")
    return x.reshape(at.shape)


def _unchanged(at: Site, x: Value, *_: Any, **options: Any) -> Value:
    return x


SIZED_BY_RESULT = ("view", "_unsafe_view", "expand", "repeat", "slice", "slice_scatter")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshaped),
    **dict.fromkeys(("alias", "clone", "expand", "lift_fresh_copy"), _unchanged),
    "permute": lambda at, x, dims: permuted(x, [dim % len(dims) for dim in dims]),
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": _select,
    "select_scatter": _select_scatter,
    "split_with_sizes": _split,
    "cat": _cat,
    "repeat": _repeat,
    "flip": _flip,
    "roll": _roll,
    "diagonal": _diagonal,
    "unfold": _unfold,
    "constant_pad_nd": _pad,
}
