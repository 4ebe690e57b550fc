"""Where the current value of a long-lived array is. A parameter stays on a GPU from step to step.

Programs name such a value by its host array. Its owner calls `allow` once, and thereby promises to call `at_home`
before it reads or writes the array. Any other array is uploaded for each call and, if updated, copied back at once.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple, TypeVar

from plait._src.engine.backends import memos
from plait._src.engine.ir.types import Array

_Value = TypeVar("_Value")


class Remote:
    """An array on a GPU."""

    exists = False
    """Whether there has been one, so that a process without any need not look."""

    def read_into(self, array: Array) -> None:
        raise NotImplementedError

    def fetch(self) -> Array:
        """Wait for the value, and copy it to the host."""
        raise NotImplementedError


class Mirror(NamedTuple):
    copy: Remote
    is_newer: bool


mirrors: dict[int, Mirror] = {}
"""By the host array's id."""
_allowed: dict[int, weakref.ref[Any]] = {}


def allow(array: Array) -> Array:
    _allowed[id(array)] = memos.forgetting(array, mirrors, _allowed)
    return memos.watch(array)


def is_allowed(array: object) -> bool:
    return id(array) in _allowed


def at_home(array: _Value) -> _Value:
    """The array, up to date. The caller may write to it, so a device's copy and the memo are dropped."""
    memos.changed(array)
    if mirrors and (mirror := mirrors.get(id(array))) is not None:
        if mirror.is_newer:
            mirror.copy.read_into(array)  # type: ignore[arg-type]
        mirrors.pop(id(array), None)
    return array


def keep_at_home(array: Array) -> Array:
    """The array, for someone who may read and write it at any time."""
    _allowed.pop(id(at_home(array)), None)
    memos.expose(array)
    return array
