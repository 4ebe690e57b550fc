"""Reshaping, slicing and joining."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from plait._src import tensor
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.site import Rule, Site, batch_axes, sizes, spelled


def _range(at: Site, x: Value, dim: int, start: Any, end: Any, step: int) -> range:
    whole = at.example().shape[dim]
    if start in (0, None) and step == 1 and (end is None or spelled(end) in (spelled(whole), str(2**63 - 1))):
        return range(sizes(x)[dim])
    if not all(isinstance(bound, int | None) for bound in (start, end)):
        raise at.mixing()
    return range(sizes(x)[at.axis(dim)])[start:end:step]


def _slice(at: Site, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    indices = _range(at, x, dim, start, end, step)
    return tensor.narrow(x, dim, indices.start, len(indices), step)


def _slice_scatter(
    at: Site, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return tensor.put_slice(x, part, dim, _range(at, x, dim, start, end, step).start, step)


def _select(at: Site, x: Value, dim: int, index: int) -> Value:
    return tensor.narrow(x, at.axis(dim), index % sizes(x)[dim], 1).reshape(at.shape)


def _select_scatter(at: Site, x: Value, part: Value, dim: int, index: int) -> Value:
    return tensor.put_slice(x, tensor.expand_dims(part, dim), at.axis(dim), index % sizes(x)[dim])


def _split(at: Site, x: Value, lengths: Sequence[int], dim: int = 0) -> list[Value]:
    axis = at.axis(dim)
    return [x.slice(axis, *span) for span in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _cat(at: Site, pieces: Sequence[Value], dim: int = 0) -> Value:
    """Equal pieces may be joined along the batch, which is how `stack` begins."""
    if len({spelled(example.shape) for example in at.example()}) > 1:
        at.axis(dim, at.results[0])
    return tensor.concatenate([at.number(x) for x in pieces if x.shape != (0,)] or pieces, dim)


def _repeat(at: Site, x: Value, repeats: Sequence[Any]) -> Value:
    added = len(repeats) - len(x.shape)
    if any(str(repeats[added + axis]) != "1" for axis in batch_axes(at.example())):
        raise at.mixing()
    shape = (1,) * added + sizes(x)
    return tensor.tile(x, [total // (size or 1) for total, size in zip(at.shape, shape, strict=True)])


def _roll(at: Site, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    axes = at.axes(dims)
    for shift, axis in zip(shifts, axes if dims else [None], strict=True):
        x = tensor.roll(x, shift, axis)
    return x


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
    **dict.fromkeys(("alias", "clone", "expand", "lift_fresh_copy", "_to_copy"), _unchanged),
    "copy": lambda at, _, x, non_blocking=False: x,
    "permute": lambda at, x, dims: tensor.transpose(x, dims),
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": _select,
    "select_scatter": _select_scatter,
    "split_with_sizes": _split,
    "cat": _cat,
    "repeat": _repeat,
    "flip": lambda at, x, dims: tensor.flip(x, at.axes(dims) if dims else []),
    "roll": _roll,
    "diagonal": lambda at, x, offset=0, dim1=0, dim2=1: tensor.diagonal(x, offset, at.axis(dim1), at.axis(dim2)),
    "unfold": lambda at, x, dimension, size, step: tensor.windows(x, at.axis(dimension), size, step),
    "constant_pad_nd": _pad,
}
