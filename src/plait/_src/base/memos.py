"""Caches that cost no more to read than a dict, and take no lock."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    def cached_property(compute):
        """Python 3.11 has one lock for all instances. A child that was forked while a thread held it would hang."""
        descriptor = functools.cached_property(compute)  # noqa: TID251
        descriptor.lock = contextlib.nullcontext()
        return descriptor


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
