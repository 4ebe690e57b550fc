"""Doing the next piece of reading while the caller is busy."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")


class Prefetcher(Generic[_Result]):
    """Calls `work(*arguments)` ahead of time, in a thread. Calls never overlap, so the work needs no locks."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._arguments: tuple[Any, ...] | None = None
        self._outcome: list[_Result | Exception] = []
        self._process = 0

    def start(self, work: Callable[..., _Result], *arguments: Any) -> None:
        if arguments == self._arguments:
            return
        self.wait()
        outcome: list[_Result | Exception] = []

        def run() -> None:
            try:
                outcome.append(work(*arguments))
            except Exception as error:  # It is raised if and when its result is wanted.
                outcome.append(error)

        thread = threading.Thread(target=run, name="plait-prefetch", daemon=True)
        self._thread, self._arguments, self._outcome, self._process = thread, arguments, outcome, os.getpid()
        thread.start()

    def get(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """The result of the call that was started, if it had these arguments, or else of a new one."""
        self.wait()
        outcome = self._outcome if arguments == self._arguments else []
        self._arguments, self._outcome = None, []
        if not outcome:
            return work(*arguments)
        if isinstance(result := outcome.pop(), Exception):
            raise result
        return result

    def wait(self) -> None:
        if self._thread is not None and self._process == os.getpid():  # A forked child has no such thread.
            self._thread.join()
        self._thread = None
