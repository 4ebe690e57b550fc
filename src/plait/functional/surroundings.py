"""Noticing that something a function reads from outside has changed since the function was traced."""

from __future__ import annotations

import functools
import numbers
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_MOST_OBJECTS = 5000
_MOST_BYTES_HASHED = 1 << 20


class Surroundings:
    """The closures, globals, defaults and attributes that a function can reach, with arrays by their contents.

    It is a summary, not a copy: past the limits above, objects are left out and arrays are sampled.
    """

    def __init__(self, function: object) -> None:
        self._objects = [function]  # Keeping them alive keeps their ids meaningful.
        self._summary: list[object] = []
        seen: set[int] = set()
        for item in self._objects:
            self._summary.append(_summary(item))
            if id(item) not in seen and len(self._objects) < _MOST_OBJECTS:
                seen.add(id(item))
                self._objects += _parts(item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Surroundings) and self._summary == other._summary

    __hash__ = None  # type: ignore[assignment]


def _summary(item: Any) -> object:
    if isinstance(item, np.ndarray) and item.dtype != object:
        sample = item if item.nbytes <= _MOST_BYTES_HASHED else item.flat[:: item.nbytes // _MOST_BYTES_HASHED * 64 + 1]
        return item.shape, item.dtype, zlib.crc32(np.ascontiguousarray(sample).data), sample is item or id(item)
    if isinstance(item, numbers.Number | str):
        return repr(item)
    if isinstance(item, tuple | list | dict):
        return len(item)
    return None if isinstance(item, types.MethodType) else id(item)


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, tuple | list):
        return item[:_MOST_OBJECTS]
    if isinstance(item, dict):
        return list(item.values())[:_MOST_OBJECTS]
    if isinstance(item, types.MethodType):
        return item.__func__, item.__self__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    # Plait's own objects stand for themselves: a parameter's value is read afresh on every call.
    if isinstance(item, types.ModuleType | type) or str(getattr(item, "__module__", "")).partition(".")[0] == "plait":
        return ()
    if isinstance(item, types.FunctionType):
        named = [item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__]
        return [*_cells(item), *named, item.__defaults__, item.__kwdefaults__]
    attributes = getattr(item, "__dict__", None)
    if not isinstance(attributes, dict):
        return ()
    methods = [member for member in vars(type(item)).values() if isinstance(member, types.FunctionType)]
    return [*attributes.values(), *methods]


def _cells(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable is not assigned yet.
            yield None


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names(constant)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))
