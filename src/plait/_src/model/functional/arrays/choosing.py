"""The functions of NumPy's that choose, sort and overwrite elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.model.functional.arrays.operands import (
    array,
    call,
    expect_choice,
    looked_at,
    operand,
    traced,
    unified,
)
from plait._src.model.functional.arrays.traced import refuse

_NOT_GIVEN: Any = object()


def where(condition: Any, x: Any = _NOT_GIVEN, y: Any = _NOT_GIVEN, /) -> Any:
    if x is _NOT_GIVEN:
        return np.nonzero(condition)
    return call("where", traced(condition, bool), *unified(x, y))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    *choices, result = unified(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = traced(x)
    conditions = list(condlist) if isinstance(condlist, list | tuple) or condlist.ndim > x.ndim else [condlist]
    if len(funclist) > len(conditions):
        conditions.append(~np.any(np.stack(conditions), 0))
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result


def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    indices, *options = np.broadcast_arrays(traced(a, np.int64), *unified(*choices))
    return call("take_along_axis", np.stack(options), _in_range(indices, len(options), mode)[None], 0)[0]


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    raised = array(a) if low is None else np.maximum(array(a), operand(low))
    return raised if high is None else np.minimum(raised, operand(high))


def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    expect_choice("nan_to_num", "copy", copy, True)
    return call("nan_to_num", x, nan, posinf, neginf)


def _in_range(indices: Any, count: int, mode: str) -> Any:
    expect_choice("indexing", "mode", mode, "raise", "wrap", "clip")
    indices = traced(indices, np.int64)
    return indices % count if mode == "wrap" else np.clip(indices, 0, count - 1) if mode == "clip" else indices


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = traced(a)
    return call("take", a, _in_range(indices, a.size if axis is None else a.shape[axis], mode), axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return take(arr, indices) if axis is None else call("take_along_axis", arr, indices, axis)


def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(a, np.flatnonzero(operand(condition)), axis)


def extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


def sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    """It is always stable, which any `kind` allows."""
    return call("sort", np.ravel(a), 0) if axis is None else call("sort", a, axis)


def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return call("argsort", np.ravel(a), 0) if axis is None else call("argsort", a, axis)


def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    return sort(a, axis)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    return argsort(a, axis)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """By bisection, for all of `v` at once."""
    expect_choice("searchsorted", "side", side, "left", "right")
    a, v = unified(a, v)
    count = np.zeros_like(v, np.int64)
    for bit in reversed(range(len(a).bit_length())):
        more = count + 2**bit
        last = a[np.minimum(more, len(a)) - 1]
        is_before = (last <= v) | np.isnan(v) if side == "right" else ~((last >= v) | np.isnan(last))
        count = where((more <= len(a)) & is_before, more, count)
    return count


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
) -> Any:
    _, first, inverse, counts = np.unique(looked_at(ar, "unique"), True, True, True, axis)
    wanted = [
        x for x, is_wanted in [(first, return_index), (inverse, return_inverse), (counts, return_counts)] if is_wanted
    ]
    return (take(ar, first, axis), *wanted) if wanted else take(ar, first, axis)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(looked_at(x, "bincount"), minlength=minlength)
    if weights is None:
        return counts
    totals = traced(np.zeros(len(counts)))
    np.add.at(totals, x, weights)
    return totals


def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    results = np.stack([traced(func1d(lines[index], *args, **kwargs)) for index in np.ndindex(lines.shape[:-1])])
    added, first = results.ndim - 1, axis % arr.ndim
    return np.moveaxis(
        results.reshape(lines.shape[:-1] + results.shape[1:]), range(-added, 0), range(first, first + added)
    )


def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, traced(src), dst)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    indices = np.ravel(_in_range(ind, a.size, mode))
    flat = a.flatten()
    flat[indices] = np.resize(traced(v), indices.shape)
    a[...] = flat.reshape(a.shape)


def putmask(a: Any, mask: Any, values: Any) -> None:
    copyto(a, np.resize(traced(values), a.shape), where=array(mask))


def place(arr: Any, mask: Any, vals: Any) -> None:
    put(arr, np.flatnonzero(array(mask)), vals)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        refuse("put_along_axis with axis=None")
    arr[...] = call("put_along_axis", arr, indices, traced(values, arr.dtype), axis)


def fill_diagonal(a: Any, val: Any) -> None:
    places = np.arange(min(a.shape))
    a[(places,) * a.ndim] = np.resize(traced(val), places.shape)
