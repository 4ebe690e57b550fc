"""Freeing the copies that finished traces hold.

A graph has cycles, so only Python's collector frees it. That counts objects, however large they are.
"""

from __future__ import annotations

import gc
import itertools

_TOLERATED_BYTES = 2**26
_FULL_EVERY = 16
"""A collection of the young objects takes microseconds, and one of all may take a tenth of a second."""
_collections = itertools.count(1)
_copied_bytes = 0


def note_copies(size: int) -> None:
    global _copied_bytes
    _copied_bytes += size


def collect_if_due() -> None:
    global _copied_bytes
    if _copied_bytes > _TOLERATED_BYTES:
        _copied_bytes = 0
        gc.collect(1 if next(_collections) % _FULL_EVERY else 2)
