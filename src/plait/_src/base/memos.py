"""A cache that costs no more to read than a dict."""

from __future__ import annotations

from typing import TypeVar

_Key = TypeVar("_Key")
_Kept = TypeVar("_Kept")


class Memo(dict[_Key, _Kept]):
    """When it is full it starts afresh, so a hit has no order to keep up, and threads need no lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def keep(self, key: _Key, value: _Kept) -> _Kept:
        if len(self) >= self._limit:
            self.clear()
        self[key] = value
        return value
