"""The prompt of the step-by-step debugger."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TextIO

import numpy as np

_HELP = """\
n [COUNT]   go on to the next value, or by COUNT values
u f, u b    go on until the forward, or the backward, pass
u NAME      go on until the value with this name
u lambda value, node: CONDITION
            go on until the condition holds; NumPy is np
c           go on without stopping again
p           print the value, or in the backward pass its gradient
d           open pdb, where they are `value` and `node`
q           quit"""

_Condition = Callable[[str, Any, Any], Any]


class Console:
    """Shows each value that passes, and asks what to do wherever the last command said to stop."""

    def __init__(self, reader: TextIO, writer: TextIO, leave: Callable[[int], Any], names: Collection[str]) -> None:
        self._reader, self._writer, self._leave, self._names = reader, writer, leave, names
        self._direction = ""
        self._stops_at: _Condition = lambda direction, value, node: True

    def visit(self, direction: str, node: Any, value: Any) -> None:
        if direction != self._direction:
            self._say(f"\n{f' {direction} ':=^80}")
            self._direction = direction
        self._say(f"\n{node} with uid {node.uid!r}")
        if self._stops_at(direction, value, node):
            while (condition := self._obey(self._ask(), node, value)) is None:
                pass
            self._stops_at = condition

    def _say(self, text: str, end: str = "\n") -> None:
        self._writer.write(text + end)
        self._writer.flush()

    def _ask(self) -> str:
        # Scripts that drive the debugger wait for this very prompt.
        self._say(f"[CNTK {self._direction}] >>> ", end="")
        line = self._reader.readline()
        return line.strip() if line else "c"

    def _obey(self, line: str, node: Any, value: Any) -> _Condition | None:
        """Where to stop next, or None to stay here."""
        command, rest = line[:1], line[1:].strip()
        if line == "c":
            return lambda *_: False
        if command == "n" and (not rest or rest.isdecimal()):
            countdown = iter(range(int(rest or 1) - 1))
            return lambda *_: next(countdown, None) is None
        if command == "u" and rest:
            return self._until(rest)
        if line == "p":
            what = "Value" if self._direction == "forward" else "Gradient"
            self._say(f"{what} of shape {getattr(value, 'shape', [np.shape(each) for each in value])}:\n{value}")
        elif line == "d":
            breakpoint()
        elif line == "q":
            self._leave(0)
            return lambda *_: False
        elif line:
            self._say(_HELP)
        return None

    def _until(self, goal: str) -> _Condition | None:
        if goal in ("f", "forward", "b", "backward"):
            return lambda direction, value, node: direction.startswith(goal)
        if goal in self._names:
            return lambda direction, value, node: node.name == goal
        if goal.startswith("lambda"):
            try:
                holds = eval(goal, {"np": np})  # What the person at the prompt typed, as in pdb.
            except SyntaxError as error:
                self._say(f"That is not a lambda: {error.msg}.")
                return None
            return lambda direction, value, node: holds(value, node)
        self._say(f"The model has no value named {goal!r}.")
        return None
