"""Host memory: aligned arrays, and arenas of bytes."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from plait._src.engine.ir.types import ALIGNMENT, Array, DType

_SMALLEST_ALIGNED = 16 * ALIGNMENT
"""In bytes."""


def address_of(array: Array) -> int:
    try:
        # Four times as fast as asking NumPy.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):  # It is read-only or empty.
        return array.ctypes.data


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_ALIGNED:
        return np.empty(shape, dtype)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % ALIGNMENT)


class Arena:
    """Uninitialised bytes that start on a cache line. There may be more than were asked for."""

    def __init__(self, size: int) -> None:
        self.memory = aligned_empty((max(size, _SMALLEST_ALIGNED),), np.dtype(np.uint8))
        self.size = len(self.memory)
        self.address = address_of(self.memory)
