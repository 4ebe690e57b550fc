"""How much is reported about Plait's own work."""

from __future__ import annotations

import enum

from plait._src.base.errors import ArgumentError, entry_point


class TraceLevel(enum.IntEnum):
    """The least serious kind of message that is shown."""

    Error = 0
    Warning = 1
    Info = 2

    def __repr__(self) -> str:
        return f"TraceLevel.{self.name}"


_level = TraceLevel.Warning


@entry_point
def set_trace_level(value: TraceLevel | int) -> None:
    """Choose the trace level. At `Info`, a training session reports each checkpoint that it saves or restores."""
    global _level
    if value not in list(TraceLevel):
        raise ArgumentError(f"the trace level must be TraceLevel.Error, Warning or Info, not {value!r}")
    _level = TraceLevel(value)


def get_trace_level() -> TraceLevel:
    """The trace level, which starts as `Warning`."""
    return _level
