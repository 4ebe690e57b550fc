"""Calling a program again and again with the same sizes and weights, as live inference does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait._src.engine.backends import timing
from plait._src.engine.backends.stores import Mirrors, Remote, array_of
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.runtime import watching
from plait._src.engine.runtime.executable import Executable, placement

_FIRST_WAIT = 3
"""The calls that run as any other, so that sizes which never return cost nothing more."""
_LATER_WAIT = 16
"""The calls between attempts at a replay. One that failed may succeed once the program has been compiled."""


class RepeatedCall:
    """Calls of one executable with one geometry, which become replays once they have recurred.

    `inputs` has None in the places that each call fills.
    """

    def __init__(self, executable: Executable, inputs: Sequence[Any], geometry: Geometry) -> None:
        self._executable = executable
        self._inputs = inputs
        self._geometry = geometry
        self._wait = _FIRST_WAIT
        self._idle: list[Callable[[Sequence[Any]], list[Any]]] = []
        """As many replays as there have been simultaneous calls."""

    def __getstate__(self) -> dict[str, Any]:
        """A replay holds addresses, so a copy makes its own."""
        return {**vars(self), "_idle": []}

    def __call__(self, data: Sequence[Any]) -> tuple[list[Any], Geometry]:
        """What the executable gives for `data` in the open places."""
        if watching.is_enabled or timing.listeners or placement(self._executable.backend):
            return self._run(data)
        try:
            replay = self._idle.pop()
        except IndexError:
            pass
        else:
            if Remote.exists or Mirrors.exists:
                for given in self._inputs:
                    array_of(given)  # It brings the array that the replay reads up to date.
            outputs = replay(data)
            self._idle.append(replay)
            return outputs, self._geometry
        outputs, geometry = self._run(data)
        self._wait -= 1
        if self._wait <= 0:
            self._wait = _LATER_WAIT
            if made := self._executable.replay(self._inputs, geometry):
                self._geometry = geometry
                self._idle.append(made)
        return outputs, geometry

    def _run(self, data: Sequence[Any]) -> tuple[list[Any], Geometry]:
        given = iter(data)
        return self._executable([next(given) if x is None else x for x in self._inputs], self._geometry)
