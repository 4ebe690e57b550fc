"""Whose arithmetic a graph has where the two differ: IEEE's and true derivatives, or CNTK's.

An operation has the dialect of the module that its function came from. One that came from an operator or a layer has
that of its operands. A value has the dialect of the leaves that it is computed from, and Plait's if they disagree.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FunctionType, ModuleType

from plait._src.base.location import user_frame


class Dialect(enum.IntEnum):
    """Of several, the largest prevails. Files hold these numbers."""

    UNSTATED = 0
    PRESUMED_CNTK = 1
    """For a leaf from a class that both modules export, in a file that imports only `cntk`."""
    CNTK = 2
    PLAIT = 3

    @property
    def is_cntk(self) -> bool:
        return self in (Dialect.PRESUMED_CNTK, Dialect.CNTK)


_spoken: ContextVar[Dialect | None] = ContextVar("dialect", default=None)
"""Set only while one of the library's own functions runs, and never around the user's code."""


@contextmanager
def speaking(dialect: Dialect) -> Iterator[None]:
    """What is built within has this dialect."""
    token = _spoken.set(dialect)
    try:
        yield
    finally:
        _spoken.reset(token)


def following_operands() -> AbstractContextManager[None]:
    """For operators and layers, which belong to neither module. Inside a function of `cntk` they are CNTK's."""
    return speaking(Dialect.CNTK if _spoken.get() is Dialect.CNTK else Dialect.UNSTATED)


def spoken_dialect() -> Dialect:
    """That of the function which the user called."""
    spoken = _spoken.get()
    return Dialect.PLAIT if spoken is None else spoken


def dialect_of_new_leaf() -> Dialect:
    if spoken := _spoken.get():
        return spoken
    if "cntk" not in sys.modules or (frame := user_frame()) is None:
        return Dialect.UNSTATED
    packages = {_package_of(x) for x in list(frame.f_globals.values()) if type(x) in (ModuleType, FunctionType)}
    return Dialect.PRESUMED_CNTK if "cntk" in packages and "plait" not in packages else Dialect.UNSTATED


def _package_of(imported: ModuleType | FunctionType) -> str | None:
    """A function that is not `cntk`'s own says nothing, since both modules may export it."""
    if isinstance(imported, ModuleType):
        return imported.__name__.partition(".")[0]
    return "cntk" if str(imported.__module__).startswith("plait._src.cntk.") else None
