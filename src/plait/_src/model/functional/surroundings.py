"""Noticing that something a function reads from outside has changed since the function was traced."""

from __future__ import annotations

import functools
import itertools
import numbers
import pickle
import random
import types
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_MOST_OBJECTS = 5000
_COLLECTIONS = (tuple, list, dict, set, deque)


class Surroundings:
    """The closures, globals, defaults and attributes that a function can reach, with arrays by their contents.

    It is a summary, not a copy, and leaves out the objects past the limit above.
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

    def random_state(self) -> bytes:
        """The state of the global random generators, and of those within reach."""
        own = [x for x in self._objects if isinstance(x, np.random.Generator | np.random.RandomState)]
        states = [x.getstate() for x in self._objects if type(x) is random.Random]
        return pickle.dumps((np.random.get_state(legacy=False), random.getstate(), own, states))


def _summary(item: Any) -> object:
    if isinstance(item, np.ndarray) and item.dtype != object and _can_change(item):
        return item.shape, item.dtype, zlib.crc32(item.ravel("K").view(np.uint8).data)
    if isinstance(item, numbers.Number | str):
        return repr(item)
    if isinstance(item, _COLLECTIONS):
        return len(item)
    return None if isinstance(item, types.MethodType) else id(item)


def _can_change(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (array.flags.writeable or _can_change(array.base))


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, _COLLECTIONS):
        return itertools.islice(item.values() if isinstance(item, dict) else item, _MOST_OBJECTS)
    if isinstance(item, types.MethodType):
        return item.__func__, item.__self__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, types.ModuleType | type):
        return ()
    # Plait's own objects stand for themselves (a parameter's value is read afresh on every call), but for `grad(f)`
    # and its like, which stand for `f`.
    if _is_plaits(item):
        return [vars(item)["function"]] if "function" in getattr(item, "__dict__", ()) else ()
    if isinstance(item, types.FunctionType):
        names = _names(item.__code__)
        outside = [*_cells(item), *(item.__globals__[name] for name in names if name in item.__globals__)]
        # Of a module or a class, only what the code names can matter.
        spaces = [vars(x) for x in outside if isinstance(x, types.ModuleType | type) and not _is_library(x)]
        members = [space[name] for space in spaces for name in names if name in space]
        return [*outside, *members, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, property):
        return (item.fget,)
    attributes = getattr(item, "__dict__", None)
    if not isinstance(attributes, dict) or _is_library(type(item)):
        return attributes.values() if isinstance(attributes, dict) else ()
    shared = (pair for kind in type(item).__mro__[:-1] for pair in vars(kind).items())
    return [*attributes.values(), *(member for name, member in shared if name == "__call__" or name[:2] != "__")]


def _is_plaits(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).partition(".")[0] == "plait"


def _is_library(space: types.ModuleType | type) -> bool:
    name = space.__module__ if isinstance(space, type) else space.__name__
    return name.partition(".")[0] in ("plait", "numpy", "scipy", "builtins", "collections")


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
