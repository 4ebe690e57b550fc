"""The functions of NumPy's that join, repeat and pad arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from plait._src.model.functional.arrays.operands import (
    along,
    array,
    call,
    expect_choice,
    plain,
    rearranged,
    sizes,
    traced,
    unified,
    whole,
)


def _pieces(arrays: Iterable[Any], dtype: Any) -> list[Any]:
    return unified(*arrays) if dtype is None else [traced(x, dtype) for x in arrays]


def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    pieces = _pieces(arrays, dtype)
    return call("concatenate", list(map(np.ravel, pieces)), 0) if axis is None else call("concatenate", pieces, axis)


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return call("stack", _pieces(map(array, arrays), dtype), axis)


def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([np.atleast_2d(array(x)) for x in tup], 0, dtype=dtype)


def hstack(tup: Any, *, dtype: Any = None) -> Any:
    pieces = [np.atleast_1d(array(x)) for x in tup]
    return concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, dtype=dtype)


def dstack(tup: Any) -> Any:
    return concatenate([np.atleast_3d(array(x)) for x in tup], 2)


def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(array, tup)], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([array(arr), array(values)], axis)


def block(arrays: Any) -> Any:
    def leaves(item: Any) -> list[Any]:
        return [leaf for part in item for leaf in leaves(part)] if isinstance(item, list) else [array(item)]

    def nested(item: Any, positions: Any) -> Any:
        return [nested(part, positions) for part in item] if isinstance(item, list) else next(positions)

    return rearranged(lambda *positions: np.block(nested(arrays, iter(positions))), *leaves(arrays))


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    places = obj if isinstance(obj, slice) else plain(obj, "insert", "obj")
    return rearranged(lambda old, new: np.insert(old, places, new, axis), arr, traced(values, array(arr).dtype))


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    places = obj if isinstance(obj, slice | list) else plain(obj, "delete", "obj")
    return rearranged(lambda positions: np.delete(positions, places, axis), arr)


def resize(a: Any, new_shape: Any) -> Any:
    return rearranged(lambda positions: np.resize(positions, new_shape), a)


def tile(A: Any, reps: Any) -> Any:
    return call("tile", traced(A), sizes(reps))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    counts = plain(repeats, "repeat", "repeats")
    if counts.ndim:
        return rearranged(lambda positions: np.repeat(positions, counts, axis), a)
    return call("repeat", traced(a), whole(counts), axis)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return call("roll", a, sum(sizes(shift)), None)
    for places, each in np.broadcast(sizes(shift), sizes(axis)):
        a = call("roll", a, places, each)
    return a


_PADDING_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _margin(x: Any, axis: int, side: int, width: int, mode: str, value: Any) -> Any:
    """What goes before an axis (side 0) or after it, in a mode that does not copy elements."""
    edge = x[along(axis, slice(-1, None) if side else slice(1))]
    if mode == "linear_ramp":
        ramp = np.linspace(value, np.squeeze(edge, axis), width, endpoint=False, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    level = value if mode == "constant" else _PADDING_STATISTICS[mode](x, axis, keepdims=True)
    return np.broadcast_to(level, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0, end_values: Any = 0) -> Any:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    values = traced(end_values if mode == "linear_ramp" else constant_values, array.dtype)
    if mode in ("edge", "wrap", "reflect", "symmetric") or (mode == "constant" and not values.ndim):
        return call("pad", array, widths, mode, values)
    expect_choice(
        "pad", "mode", mode, "constant", *(("linear_ramp", *_PADDING_STATISTICS) if array.dtype.kind == "f" else ())
    )
    values = np.broadcast_to(values, (array.ndim, 2))
    for axis in range(array.ndim):
        before, after = (_margin(array, axis, side, widths[axis][side], mode, values[axis, side]) for side in (0, 1))
        array = concatenate([before, array, after], axis)
    return array
