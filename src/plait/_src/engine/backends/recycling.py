"""Large results reuse the memory of earlier ones that have died.

The system's allocator would often hand that memory back, and then pay a fault for each page of the next result. There
is no lock, since an array may die in any thread and between any two lines. Each change to the queue is atomic.
"""

from __future__ import annotations

import contextlib
import math
import time
import weakref
from collections import deque
from typing import NamedTuple

import numpy as np

from plait._src.engine.backends.arena import Arena, aligned_empty
from plait._src.engine.ir.types import Array, DType

SMALLEST = 1 << 20
MOST_IDLE = 1 << 28
"""In bytes."""
PATIENCE = 1.0
"""In seconds. Memory that is asked for less often is not worth keeping."""


class _Idle(NamedTuple):
    block: Arena
    expiry: float
    maker: weakref.ref[object]


_idle: deque[_Idle] = deque()
"""The oldest is first."""


class _Loan:
    """The base of an array, and so kept alive by every view and tensor of it."""

    def __init__(self, block: Arena, shape: tuple[int, ...], dtype: DType, maker: object) -> None:
        self._block = block
        is_read_only = False
        data = block.address, is_read_only
        self.__array_interface__ = {"data": data, "shape": shape, "typestr": dtype.str, "version": 3}
        weakref.finalize(self, _take_back, block, weakref.ref(maker, _drop_orphans)).atexit = False


def recycled_empty(shape: tuple[int, ...], dtype: DType, maker: object) -> Array:
    """An aligned array. When nothing refers to it any more, its memory is used again, if `maker` is still alive."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= MOST_IDLE:
        if _idle:
            drop_expired()
        return aligned_empty(shape, dtype)
    return np.asarray(_Loan(_block_for(size), shape, dtype, maker))


def drop_expired() -> None:
    _drop_oldest(0)


def _block_for(size: int) -> Arena:
    for entry in reversed(_idle.copy()):  # The latest is the likeliest to be in a cache.
        if size <= entry.block.size <= size + size // 4:
            try:
                _idle.remove(entry)
            except ValueError:  # Another thread was first.
                continue
            return entry.block
    _drop_oldest(size)  # So idle blocks never raise the peak of those in use.
    return Arena(size)


def _take_back(block: Arena, maker: weakref.ref[object]) -> None:
    if maker() is not None:
        _idle.append(_Idle(block, time.monotonic() + PATIENCE, maker))
        idle_bytes = sum(entry.block.size for entry in _idle.copy())
        _drop_oldest(idle_bytes - MOST_IDLE)


def _drop_orphans(_maker: object) -> None:
    """Free the blocks whose makers have died."""
    for entry in _idle.copy():
        if entry.maker() is None:
            with contextlib.suppress(ValueError):
                _idle.remove(entry)


def _drop_oldest(size: int) -> None:
    """Free this many bytes, and all that has expired."""
    try:
        while size > 0 or _idle[0].expiry < time.monotonic():
            size -= _idle.popleft().block.size
    except IndexError:
        pass
