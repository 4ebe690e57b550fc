"""How much is reported about Plait's own work."""

from __future__ import annotations

import enum

from plait._src.base.errors import ArgumentError, entry_point


class TraceLevel(enum.IntEnum):
    """The least serious kind of message that training sessions and minibatch sources show.

    Attributes:
        Error: None. Errors are still raised.
        Warning: Also warnings, such as of a sequence that a minibatch source skips.
        Info: Also notes, such as of each checkpoint that a training session saves or restores.
    """

    Error = 0
    Warning = 1
    Info = 2

    def __repr__(self) -> str:
        return f"TraceLevel.{self.name}"


_level = TraceLevel.Warning


@entry_point
def set_trace_level(value: TraceLevel | int) -> None:
    """Make `value` the trace level. At `Info`, a training session reports each checkpoint that it saves or restores.

    A `MinibatchSource` has a level of its own.

    Example:
        >>> P.logging.set_trace_level(P.logging.TraceLevel.Info)
        >>> P.logging.get_trace_level()
        TraceLevel.Info
        >>> P.logging.set_trace_level(P.logging.TraceLevel.Warning)
    """
    global _level
    if value not in list(TraceLevel):
        raise ArgumentError(f"the trace level must be TraceLevel.Error, Warning or Info, not {value!r}")
    _level = TraceLevel(value)


def get_trace_level() -> TraceLevel:
    """The trace level, which starts as `Warning`."""
    return _level
