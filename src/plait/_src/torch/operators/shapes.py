"""Reshaping, slicing and joining."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch

from plait._src import tensor
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.value import Value
from plait._src.tensor.operands import positions
from plait._src.torch.operators.site import Rule, Site, are_equal
from plait._src.torch.sizes import NeedsNumbers
from plait._src.torch.tensors import HALF_TYPES
from plait._src.torch.traces import symbolic_arguments

_NO_END = 2**63 - 1


def _range(at: Site, x: Value, dim: int, start: Any, end: Any, step: int) -> tuple[Extent, Extent]:
    """Where a slice begins, and how many elements it has."""
    whole = x.shape[dim]
    stated = [bound for bound in symbolic_arguments(at.node) if at.context.sizes.has_batch(bound)]
    is_to_end = end in (None, _NO_END) or (end == whole and not at.batch_axes(at.example()))
    if stated and end == whole and all(are_equal(bound, at.example().shape[dim]) for bound in stated):
        is_to_end = True
    elif stated:
        raise at.mixing()
    if start in (0, None) and step == 1 and is_to_end:
        return 0, whole
    at.axis(dim)
    if not isinstance(whole, int):
        raise NeedsNumbers(str(whole))
    indices = range(whole)[start:end:step]
    return indices.start, len(indices)


def _slice(at: Site, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    return tensor.narrow(x, dim, *_range(at, x, dim, start, end, step), step)


def _slice_scatter(
    at: Site, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return tensor.put_slice(x, part, dim, _range(at, x, dim, start, end, step)[0], step)


def _from_start(x: Value, dim: int, index: int) -> Extent:
    return x.shape[dim] + index if index < 0 else index


def _select(at: Site, x: Value, dim: int, index: int) -> Value:
    return tensor.narrow(x, at.axis(dim), _from_start(x, dim, index), 1).reshape(at.shape)


def _select_scatter(at: Site, x: Value, part: Value, dim: int, index: int) -> Value:
    return tensor.put_slice(x, tensor.expand_dims(part, dim), at.axis(dim), _from_start(x, dim, index))


def _diagonal(at: Site, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return tensor.diagonal(x, offset, at.axis(dim1), at.axis(dim2))


def _diagonal_scatter(at: Site, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    axes = at.axis(dim1), at.axis(dim2)
    x = tensor.moveaxis(x, axes, (-2, -1))
    row, column = positions(x, len(x.shape) - 2), positions(x, len(x.shape) - 1)
    before = max(offset, 0)
    if part.shape[-1] != 0:
        spread = tensor.expand_dims(part.pad(-1, before, x.shape[-1] - part.shape[-1] - before), -2)
        x = tensor.where(tensor.equal(column - row, offset), at.number(spread), x)
    return tensor.moveaxis(x, (-2, -1), axes)


def _split(at: Site, x: Value, lengths: Sequence[int], dim: int = 0) -> list[Value]:
    axis = at.axis(dim)
    return [x.slice(axis, *span) for span in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _cat(at: Site, pieces: Sequence[Value], dim: int = 0) -> Value:
    """Equal pieces may be joined along the batch, which is how `stack` begins."""
    if not all(are_equal(example.shape, at.example()[0].shape) for example in at.example()):
        at.axis(dim, at.results[0])
    return tensor.concatenate([at.number(x) for x in pieces if x.shape != (0,)] or pieces, dim)


def _repeat(at: Site, x: Value, repeats: Sequence[Any]) -> Value:
    added = len(repeats) - len(x.shape)
    stated: Any = at.node.args[1]
    if not all(are_equal(stated[added + axis], 1) for axis in at.batch_axes(at.example())):
        raise at.mixing()
    return tensor.tile(x, repeats)


def _roll(at: Site, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    axes = at.axes(dims)
    for shift, axis in zip(shifts, axes if dims else [None], strict=True):
        x = tensor.roll(x, shift, axis)
    return x


def _cropped(x: Value, axis: int, before: int, after: int) -> Value:
    """By the widths of a padding that are negative."""
    return x.slice(axis, max(-before, 0), x.shape[axis] - max(-after, 0))


def _pad(at: Site, x: Value, widths: Sequence[int], value: float = 0) -> Value:
    for n, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        if before or after:
            axis = at.axis(-1 - n)
            x = _cropped(x.pad(axis, max(before, 0), max(after, 0), value), axis, before, after)
    return x


def _pad_with_own(mode: Literal["edge", "reflect"], at: Site, x: Value, widths: Sequence[int]) -> Value:
    for n, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = at.axis(-1 - n)
        margins = [(max(before, 0), max(after, 0)) if each == axis else (0, 0) for each in range(len(x.shape))]
        x = _cropped(tensor.pad(x, margins, mode), axis, before, after)
    return x


def _reshaped(at: Site, x: Value, *_: Any) -> Value:
    if at.example().dtype is not at.results[0].dtype:
        raise at.refusal("another element type")
    return x.reshape(at.shape)


def _unchanged(at: Site, x: Value, *_: Any, **options: Any) -> Value:
    return x


def _converted(at: Site, x: Value, **options: Any) -> Value:
    old, new = at.example().dtype, at.results[0].dtype
    if new in HALF_TYPES and new != old and not at.context.mixed_precision:
        return tensor.round_to_half(x, "float16" if new is torch.float16 else "bfloat16")
    return x


SIZED_BY_RESULT = ("view", "_unsafe_view", "expand", "repeat", "slice", "slice_scatter")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshaped),
    "expand": _unchanged,
    "_to_copy": _converted,
    "copy": lambda at, _, x, non_blocking=False: x,
    "t": lambda at, x: tensor.transpose(x),
    "transpose": lambda at, x, first, second: tensor.swapaxes(x, first, second) if x.shape else x,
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
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "unfold": lambda at, x, dimension, size, step: tensor.windows(x, at.axis(dimension), size, step),
    "constant_pad_nd": _pad,
    **{f"reflection_pad{rank}d": partial(_pad_with_own, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad_with_own, "edge") for rank in (1, 2, 3)},
}
