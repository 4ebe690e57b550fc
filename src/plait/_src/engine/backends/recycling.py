"""Large results reuse the memory of earlier ones that have died.

The system's allocator would often hand that memory back, and then pay a fault for each page of the next result. There
is no lock, since an array may die in any thread and between any two lines. Each change to the queue is atomic.
"""

from __future__ import annotations

import math
import time
import weakref
from collections import deque

import numpy as np

from plait._src.engine.backends.arena import Arena, aligned_empty
from plait._src.engine.ir.types import Array, DType

SMALLEST, MOST_IDLE = 1 << 20, 1 << 28
"""In bytes."""
PATIENCE = 1.0
"""In seconds. Memory that is asked for less often is not worth keeping."""

_idle: deque[tuple[float, Arena]] = deque()
"""Each block after the time at which it expires. The oldest is first."""


class _Loan:
    """The base of an array, and so kept alive by every view and tensor of it."""

    def __init__(self, block: Arena, shape: tuple[int, ...], dtype: DType) -> None:
        self._block = block
        self.__array_interface__ = {"data": (block.address, False), "shape": shape, "typestr": dtype.str, "version": 3}
        weakref.finalize(self, _take_back, block).atexit = False


def recycled_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An aligned array, whose memory is used again when nothing refers to it any more."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= MOST_IDLE:
        if _idle:
            _drop_oldest(0)
        return aligned_empty(shape, dtype)
    return np.asarray(_Loan(_block_for(size), shape, dtype))


def _block_for(size: int) -> Arena:
    for entry in reversed(_idle.copy()):  # The latest is the likeliest to be in a cache.
        if size <= entry[1].size <= size + size // 4:
            try:
                _idle.remove(entry)
            except ValueError:  # Another thread was first.
                continue
            return entry[1]
    _drop_oldest(size)  # So idle blocks never raise the peak of those in use.
    return Arena(size)


def _take_back(block: Arena) -> None:
    _idle.append((time.monotonic() + PATIENCE, block))
    _drop_oldest(sum(idle.size for _, idle in _idle.copy()) - MOST_IDLE)


def _drop_oldest(size: int) -> None:
    """Free this many bytes, and all that has expired."""
    try:
        while size > 0 or _idle[0][0] < time.monotonic():
            size -= _idle.popleft()[1].size
    except IndexError:
        pass
