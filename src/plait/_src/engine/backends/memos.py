"""What back ends have derived from the current value of a long-lived array, such as a packed copy of weights.

Only an array that is watched has a memo. Its owner calls `watch`, and thereby promises to call `changed` when it
writes to the array, and `expose` before it lets anyone else do so.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from plait._src.engine.ir.types import Array

current: dict[int, dict[Hashable, Any]] = {}
"""By the array's id."""
_watched: dict[int, weakref.ref[Any]] = {}
_exposed: dict[int, bool] = {}


def forgetting(array: Array, *tables: dict[int, Any]) -> weakref.ref[Any]:
    """A reference that takes the array's id out of the tables when it dies, since another may get that id."""

    def forget(_: object, key: int = id(array)) -> None:
        for table in tables:
            table.pop(key, None)

    return weakref.ref(array, forget)


def watch(array: Array) -> Array:
    _watched[id(array)] = forgetting(array, current, _watched, _exposed)
    return array


def memo_of(array: object) -> dict[Hashable, Any] | None:
    """Take it before reading the array. What is added after a change then goes to a memo that nobody will see."""
    if id(array) not in _watched or id(array) in _exposed:
        return None
    return current.setdefault(id(array), {})


def changed(array: object) -> None:
    current.pop(id(array), None)


def expose(array: Array) -> None:
    """From now on the array may change at any time."""
    if id(array) in _watched:
        _exposed[id(array)] = True
        changed(array)
