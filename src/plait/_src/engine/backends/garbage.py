"""Freeing the large arrays that dropped models and finished traces hold.

A graph has cycles, so only Python's collector frees it. That counts objects, however large they are, and beside a
library as big as PyTorch it lets dozens of models pile up.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from plait._src.engine.ir.types import Array

SMALLEST = 1 << 16
"""In bytes. Smaller arrays are not counted."""
YOUNG_GROWTH = 1 << 26
FULL_GROWTH = 1 << 28
"""In bytes. A collection of the young objects takes microseconds, and one of all may take a tenth of a second."""

_is_postponed = ContextVar("is_postponed", default=False)


class _Bytes:
    """Of the arrays that were noted and still exist, and the least that this has been since each kind of collection."""

    now = 0
    since_young = 0
    since_full = 0


def note_array(array: Array) -> None:
    """Count a large array's bytes for as long as it lives."""
    if array.nbytes >= SMALLEST:
        _Bytes.now += array.nbytes
        weakref.finalize(array, _note_death, array.nbytes).atexit = False


def _note_death(size: int) -> None:
    _Bytes.now -= size
    _Bytes.since_young = min(_Bytes.since_young, _Bytes.now)
    _Bytes.since_full = min(_Bytes.since_full, _Bytes.now)


def collect_if_due() -> None:
    """A full collection waits until the memory has doubled, so building a huge model causes only a few."""
    if _is_postponed.get() or not gc.isenabled():
        return
    if _Bytes.now > _Bytes.since_young + YOUNG_GROWTH:
        gc.collect(generation=1)
        _Bytes.since_young = _Bytes.now
    if _Bytes.now > 2 * _Bytes.since_full + FULL_GROWTH:
        gc.collect()
        _Bytes.since_full = _Bytes.now


@contextmanager
def short_lived() -> Iterator[None]:
    """Around the making of arrays that will soon die. A collection meanwhile would only make them old."""
    collect_if_due()
    outer = _is_postponed.set(True)
    try:
        yield
    finally:
        _is_postponed.reset(outer)
