"""Where in the user's code a value was made."""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass, replace
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True, slots=True)
class Location:
    """A source line. `derivative` counts how often the line's value has been differentiated."""

    file: str
    line: int
    derivative: int = 0

    def differentiated(self) -> Location:
        return replace(self, derivative=self.derivative + 1)

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}" if self.line else os.path.basename(self.file)


NOWHERE = Location("<unknown>", 0)


def is_internal(frame: FrameType) -> bool:
    """Whether a frame runs Plait's own code, or a method generated for one of its classes."""
    return str(frame.f_globals.get("__file__", "")).startswith(_PACKAGE)


def user_frame() -> FrameType | None:
    """The innermost frame on the call stack that is not Plait's.

    Every node asks for this, so it walks the frames itself: `traceback` and `inspect` read the source files.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_internal(frame):
        frame = frame.f_back
    return frame


def user_location() -> Location:
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE


def warn_at_user_line(message: str, category: type[Warning] = RuntimeWarning) -> None:
    place = user_location()
    warnings.warn_explicit(message, category, place.file, place.line)
