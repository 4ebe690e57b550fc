"""Whose arithmetic a graph has where the two differ: IEEE's and true derivatives, or CNTK's.

An operation has the dialect of the module that its function came from. One that came from an operator or a layer has
that of its operands. A value has the dialect of the leaves that it is computed from, and Plait's if they disagree.
"""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import ParamSpec, TypeVar

from plait._src.base.location import user_frame

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


class speaking:
    """What is built within this `with` block, or by the function that it decorates, has the dialect.

    It is no `contextmanager`, whose frame would be taken for the user's line.
    """

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def __enter__(self) -> None:
        stays_cntk = self._dialect is Dialect.UNSTATED and _spoken.get() is Dialect.CNTK
        self._token = _spoken.set(Dialect.CNTK if stays_cntk else self._dialect)

    def __exit__(self, *_: object) -> None:
        _spoken.reset(self._token)

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def in_dialect(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            with speaking(self._dialect):
                return function(*args, **kwargs)

        return in_dialect


def following_operands() -> speaking:
    """For operators and layers, which belong to neither module. Inside a function of `cntk` they are CNTK's."""
    return speaking(Dialect.UNSTATED)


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
