"""The arenas that calls borrow for their intermediate values, and when those go back to the system.

There is no lock, since a program may die in any thread and between any two lines. Each change to a pool is atomic.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from plait._src.engine.backends import recycling
from plait._src.engine.backends.arena import Arena

SMALL = 1 << 20
"""In bytes. An arena of at most this size is always worth keeping."""
LEAST_PATIENCE = 256
REVIEW_EVERY = 64
"""In calls."""
_MOST_EXCESS = 4
"""A call is no reason to keep an arena of this many times its size."""

_Memory = TypeVar("_Memory")


class Borrower:
    """Stands for one program, and dies with it. `forget_sizes` drops what else the program keeps for large calls."""

    def __init__(self, forget_sizes: Callable[[], None]) -> None:
        self.forget_sizes = forget_sizes
        self.last_call = 0
        self._patience = LEAST_PATIENCE
        self._latest_calls: dict[int, int] = {}
        """For each power of two among its sizes."""

    def note_need(self, size: int, call: int) -> None:
        """It waits twice as long as a size has ever taken to recur, so a regular validation finds its memory there."""
        pause = call - self._latest_calls.get(size.bit_length(), call)
        self._latest_calls[size.bit_length()] = call
        self._patience = max(self._patience, 2 * pause)
        self.last_call = call + self._patience


class _Life:
    """Dies with its thread."""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.life = _Life()


_this_thread = _ThisThread()


class Lease(Generic[_Memory]):
    """A large arena is kept for the program and the thread that last needed it, until some later call."""

    borrower: weakref.ref[Borrower]
    thread: weakref.ref[_Life]
    last_call: int

    def __init__(self, arena: _Memory, size: int) -> None:
        self.arena = arena
        self.size = size

    def has_ended(self, call: int) -> bool:
        return self.size > SMALL and (call > self.last_call or self.borrower() is None or self.thread() is None)


class ArenaPool(Generic[_Memory]):
    """All programs share the arenas, of which there are as many as there are simultaneous calls.

    One that was outgrown is replaced with the fraction `headroom` to spare, since the next batch may be longer still.
    """

    def __init__(self, allocate: Callable[[int], _Memory], headroom: float) -> None:
        self._allocate = allocate
        self._headroom = headroom
        self._idle: list[Lease[_Memory]] = []
        self._waiting: set[weakref.ref[Borrower]] = set()
        self._calls = 0
        self.give_back = self._idle.append

    def borrow(self, size: int, borrower: Borrower) -> Lease[_Memory]:
        self._calls += 1
        if self._calls % REVIEW_EVERY == 0:
            self._review()
        try:
            lease = self._idle.pop()
        except IndexError:
            lease = self._new_lease(size)
        if lease.size < size:
            del lease  # So that both arenas never exist at once.
            lease = self._new_lease(size + int(size * self._headroom))
        if SMALL < lease.size < _MOST_EXCESS * size:
            lease.borrower = weakref.ref(borrower, self._review)
            lease.thread = weakref.ref(_this_thread.life, self._review)
            borrower.note_need(size, self._calls)
            lease.last_call = borrower.last_call
            self._waiting.add(lease.borrower)
        return lease

    def _new_lease(self, size: int) -> Lease[_Memory]:
        return Lease(self._allocate(size), size)

    def _review(self, _dead: object = None) -> None:
        """Free the arenas whose leases have ended, and tell the programs that have waited too long."""
        recycling.drop_expired()  # A replay never asks for that.
        for lease in self._idle.copy():
            if lease.has_ended(self._calls):
                with contextlib.suppress(ValueError):  # Another thread has just taken it.
                    self._idle.remove(lease)
        for waiting in self._waiting.copy():
            borrower = waiting()
            if borrower is None:
                self._waiting.discard(waiting)
            elif self._calls > borrower.last_call:
                self._waiting.discard(waiting)
                borrower.forget_sizes()


host_arenas = ArenaPool(Arena, headroom=1 / 4)  # Pages that are never touched cost nothing.
