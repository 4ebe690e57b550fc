"""Keeping Ctrl-C, and whatever else a signal's handler raises, out of work that must not be left half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # The functions of `signal` take over ten times as long.
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_SIGNALS = sorted(_signal.valid_signals())
_LONGEST_HOLD = 10
"""In seconds. A signal that comes again after so long is let through, since the work may be stuck."""


class _Hold:
    """Stands in for the handlers of signals."""

    def __init__(self) -> None:
        self.is_holding = False
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._held: dict[int, tuple[float, FrameType | None]] = {}

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.is_holding and number not in self._held:
            self._held[number] = time.monotonic(), frame
        elif not self.is_holding or time.monotonic() - self._held[number][0] > _LONGEST_HOLD:
            self._held.pop(number, None)
            self._handlers[number](number, frame)

    def begin(self) -> None:
        for number in itertools.compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))):
            self._handlers[number] = _signal.getsignal(number)
            _signal.signal(number, self)
        self.is_holding = True

    def end(self) -> None:
        """It goes on to the end even if handlers raise."""
        try:
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) is self:
                    _signal.signal(number, handler)
            for number, (_, frame) in list(self._held.items()):
                self(number, frame)
        except BaseException:
            self.end()
            raise


@contextmanager
def holding_signals() -> Iterator[None]:
    """Run Python's handlers only when the block has ended. To block the signals would let other threads take them."""
    hold = _Hold()
    try:
        if threading.current_thread() is threading.main_thread():
            hold.begin()
        yield
    finally:
        try:
            hold.is_holding = False
            hold.end()
        finally:  # A signal may have come before the first call had begun.
            hold.end()
