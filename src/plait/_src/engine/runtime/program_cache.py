"""Remembering compiled programs for as long as they are right."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

_Compiled = TypeVar("_Compiled")
_revision = 0


def outdate_programs() -> None:
    """Something that programs have compiled in has changed, such as a folded constant or the rate of a dropout."""
    global _revision
    _revision += 1


class ProgramCache(Generic[_Compiled]):
    """What one owner has compiled, by key. `outdate_programs` empties every cache, and a copy starts empty.

    An owner that may meet any number of keys sets a `limit`. The program that was used longest ago then makes room.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._revision = _revision
        self._limit = limit
        self._compiled: dict[Hashable, _Compiled] = {}

    def get(self, key: Hashable, compile: Callable[..., _Compiled], *arguments: Any) -> _Compiled:
        """What `compile(*arguments)` gives. It is called only if nothing is remembered for the key."""
        if self._revision != _revision:
            self._compiled = {}  # First, or another thread could take the old programs for new ones.
            self._revision = _revision
        compiled = self._compiled
        found = compiled.get(key)
        if found is None:
            found = compile(*arguments)
            compiled[key] = found
        if self._limit is not None:
            compiled.pop(key, None)  # So that it moves to the end.
            compiled[key] = found
            if len(compiled) > self._limit:
                oldest, *_ = compiled.copy()  # A copy, because other threads may be adding.
                compiled.pop(oldest, None)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramCache, (self._limit,)
