"""The errors that Plait reports, and the hiding of its own frames from their tracebacks."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from plait._src.base.location import NOWHERE, Location, is_internal

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class PlaitError(Exception):
    """A mistake in a network or its data: what was attempted, where, the facts, and what to try."""

    def __init__(self, message: str, *, at: Location | None = None, notes: Iterable[str] = (), hint: str = "") -> None:
        super().__init__(message)
        self.message, self.at, self.notes, self.hint = message, at, list(notes), hint

    def __str__(self) -> str:
        place = [f"at {self.at}"] if self.at not in (None, NOWHERE) else []
        return "\n  ".join([self.message, *place, *self.notes, *filter(None, [self.hint])])


# Older toolkits raise either built-in type for these mistakes, so both kinds of `except` clause must work.
class ShapeError(PlaitError, ValueError, RuntimeError):
    """Shapes that do not fit an operation."""


class AxisError(PlaitError, ValueError, RuntimeError):
    """Batch or sequence axes that do not fit an operation."""


class GraphError(PlaitError, ValueError, RuntimeError):
    """A network that cannot be built, differentiated or run as it is wired."""


class DataError(PlaitError, ValueError, RuntimeError):
    """Data or a file that does not fit what was declared."""


class NumericError(PlaitError, FloatingPointError, RuntimeError):
    """A NaN or an infinity, found while `debugging.set_nan_check` is on."""


class GradientError(PlaitError, AssertionError):
    """A derivative that disagrees with finite differences, found by `check_gradients`."""


class ArgumentError(PlaitError, ValueError, TypeError):
    """An argument or setting of the wrong kind, or outside its range."""


class UnsupportedError(PlaitError, NotImplementedError):
    """A feature that Plait refuses by name."""


class MissingPackageError(UnsupportedError, ImportError):
    """A module of Plait's that cannot be imported without an extra."""


class DeviceError(PlaitError, RuntimeError):
    """A GPU that is out of memory, or whose driver reports a failure."""


class InvalidProgram(AssertionError):
    """A broken invariant of the IR or a schedule: a fault in Plait, not in the user's code."""


Adapter = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
adapter: ContextVar[Adapter | None] = ContextVar("adapter", default=None)
"""If set, it makes each call of an entry point. That is how operations take and give arrays inside `grad`."""


def entry_point(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mark a public function: its errors show only the user's frames, unless PLAIT_TRACEBACK=full."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            adapt = adapter.get()
            return function(*args, **kwargs) if adapt is None else adapt(function, args, kwargs)
        except PlaitError as error:
            if os.environ.get("PLAIT_TRACEBACK") != "full":
                error.__traceback__ = _user_frames(error.__traceback__)
            raise

    return call


def _user_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if not is_internal(traceback.tb_frame):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
