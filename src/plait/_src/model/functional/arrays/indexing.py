"""`x[key]` and `x[key] = values`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import array, call, looked_at, operand, traced
from plait._src.model.functional.arrays.traced import Traced


class _BadIndex(ShapeError, IndexError):
    """NumPy's users catch this as an `IndexError`."""


def _entry(index: Any) -> Any:
    if index is None or index is ... or type(index) is int:
        return index
    if isinstance(index, slice):
        return slice(*(None if n is None else operator.index(n) for n in (index.start, index.stop, index.step)))
    if isinstance(index, np.integer):
        return int(index)
    indices = array(index)
    if not indices.size and isinstance(index, list | tuple):
        return indices.astype(np.int64)
    if indices.dtype.kind not in "iub":
        raise ArgumentError(f"an index must hold integers or bools, not {indices.dtype}", at=user_location())
    return indices


def _is_array(index: Any) -> bool:
    return isinstance(index, Traced | np.ndarray)


def _is_mask(index: Any) -> bool:
    return _is_array(index) and index.dtype.kind == "b"


def _entries(key: Any) -> list[Any]:
    return [_entry(index) for index in (key if isinstance(key, tuple) else (key,))]


def _check(shape: tuple[int, ...], entries: list[Any]) -> None:
    """Have NumPy judge a key, on an array without memory."""
    stand_ins = [np.broadcast_to(np.intp(0), x.shape) if isinstance(x, Traced) else x for x in entries]
    try:
        np.broadcast_to(False, shape)[tuple(stand_ins)]
    except IndexError as error:
        raise _BadIndex(str(error), at=user_location()) from None


def _without_masks(shape: tuple[int, ...], entries: list[Any]) -> list[Any]:
    """The positions that a mask picks stand in for it. Only its numbers can tell how many those are."""
    entries = [looked_at(index, "indexing by a mask") if _is_mask(index) else index for index in entries]
    _check(shape, entries)
    return [part for index in entries for part in (np.nonzero(index) if _is_mask(index) else [index])]


def _positions(x: Traced, entries: list[Any]) -> Any:
    """For a lone True or False, which adds an axis that counts among the index arrays."""
    return np.arange(x.size).reshape(x.shape)[looked_at(tuple(entries), "indexing by a bool")]


def _has_lone_bool(entries: list[Any]) -> bool:
    return any(_is_mask(index) and not index.ndim for index in entries)


def getitem(x: Traced, key: Any) -> Any:
    entries = _entries(key)
    if _has_lone_bool(entries):
        return call("take", x, np.asarray(_positions(x, entries)), None)
    if any(map(_is_array, entries)):
        result = call("getitem", x, _without_masks(x.shape, entries))
        if result.ndim and all(not index.ndim for index in entries if isinstance(index, Traced)):
            return _row_of(x, entries, result)
        return result
    try:
        result = call("getitem", x, entries)
    except ShapeError:
        _check(x.shape, entries)
        raise
    is_scalar = not result.ndim and ... not in entries
    return result if is_scalar else result.as_view_of(x, operator.itemgetter(tuple(entries)))


def _row_of(x: Traced, entries: list[Any], result: Traced) -> Traced:
    """An index that is a traced integer gives a view, as a plain one does."""
    if any(isinstance(index, np.ndarray) for index in entries):
        return result

    def derive(source: Any) -> Any:
        return source[tuple(int(index) if isinstance(index, Traced) else index for index in entries)]

    return result.as_view_of(x, derive)


def updated(x: Traced, key: Any, values: Any, combine: str = "set") -> Traced:
    """A new array, which is `x` after `x[key] = values` or after the likes of `np.add.at`."""
    entries, values = _entries(key), traced(operand(values), x.dtype)
    result: Traced
    if _has_lone_bool(entries):
        result = with_elements(x, _positions(x, entries), values, combine)
    elif (
        len(entries) == 1
        and _is_mask(entries[0])
        and entries[0].shape == x.shape
        and not values.ndim
        and combine == "set"
    ):
        result = call("where", entries[0], values, x)
    else:
        result = call("setitem", x, _without_masks(x.shape, entries), values, combine)
    return result


def with_elements(x: Traced, positions: Any, values: Traced, combine: str = "set") -> Any:
    """The same, at positions in the flattened array."""
    return call("reshape", call("setitem", call("ravel", x), [array(positions)], values, combine), x.shape)


def setitem(x: Traced, key: Any, values: Any) -> None:
    x.overwrite(updated(x, key, values).variable)
