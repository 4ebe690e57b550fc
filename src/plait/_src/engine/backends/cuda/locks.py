"""Advisory locks, by which one user's processes avoid each other's cards."""

from __future__ import annotations

from filelock import BaseFileLock, FileLock, Timeout

from plait._src.engine.backends.cache import cache_folder
from plait._src.engine.backends.cuda.cards import Card


def try_to_lock(card: Card) -> BaseFileLock | None:
    """The lock, which lasts until it is released or the process ends; or None if someone has it."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    # A card's number depends on CUDA_VISIBLE_DEVICES, and its place on the bus does not.
    lock = FileLock(cache_folder() / f"gpu-{card.place_on_bus}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
