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
    """The base of Plait's errors: a mistake in a network, its data or an argument.

    Printed, it gives the attributes below, each on a line. Every subclass is also one or two of Python's built-in
    types, so `except` clauses written for other toolkits catch it. Its traceback shows only your own code, unless
    PLAIT_TRACEBACK=full is set.

    Attributes:
        message: What was attempted, and what was wrong.
        at: The `file` and `line` of your code that it concerns, or None.
        notes: Further facts, such as each operand's shape and the line that made it.
        hint: A likely fix, or an empty string.

    Example:
        >>> try:
        ...     P.cross_entropy_with_softmax(P.input_variable(9), P.input_variable(11))
        ... except P.PlaitError as error:
        ...     print(type(error).__name__, len(error.notes))
        ShapeError 2
    """

    def __init__(self, message: str, *, at: Location | None = None, notes: Iterable[str] = (), hint: str = "") -> None:
        super().__init__(message)
        self.message, self.at, self.notes, self.hint = message, at, list(notes), hint

    def __str__(self) -> str:
        place = [f"at {self.at}"] if self.at not in (None, NOWHERE) else []
        return "\n  ".join([self.message, *place, *self.notes, *filter(None, [self.hint])])


# Older toolkits raise either built-in type for these mistakes, so both kinds of `except` clause must work.
class ShapeError(PlaitError, ValueError, RuntimeError):
    """Raised when shapes or element types do not fit an operation, usually as it is written or a layer is applied.

    `except ValueError` and `except RuntimeError` catch it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.

    Example:
        >>> try:
        ...     P.input_variable(2) + P.input_variable(3)
        ... except ValueError as error:
        ...     print(type(error).__name__)
        ShapeError
    """


class AxisError(PlaitError, ValueError, RuntimeError):
    """Raised when batch or sequence axes do not fit, as when a sequence's operation is given a single sample.

    `except ValueError` and `except RuntimeError` catch it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.

    Example:
        >>> try:
        ...     P.sequence.last(P.input_variable(2))
        ... except ValueError as error:
        ...     print(type(error).__name__)
        AxisError
    """


class GraphError(PlaitError, ValueError, RuntimeError):
    """Raised for wiring that cannot be built, differentiated or run, such as a layer that was never applied.

    `except ValueError` and `except RuntimeError` catch it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.

    Example:
        >>> try:
        ...     P.eval.Evaluator(P.layers.Dense(1))
        ... except ValueError as error:
        ...     print(type(error).__name__)
        GraphError
    """


class DataError(PlaitError, ValueError, RuntimeError):
    """Raised when data does not fit the input that it is fed to, or a file is damaged or not as declared.

    `except ValueError` and `except RuntimeError` catch it too. For a model, checkpoint or weights file that does not
    exist, so does `except FileNotFoundError`.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.

    Example:
        >>> try:
        ...     P.relu(P.input_variable(2)).eval([[1, 2, 3]])
        ... except ValueError as error:
        ...     print(type(error).__name__)
        DataError
    """


class NumericError(PlaitError, FloatingPointError, RuntimeError):
    """Raised for a NaN or an infinity: in any call while `debugging.set_nan_check` is on, and in the loss of `fit`.

    The training commands for CNTK's and Kaldi's files raise it too. `except FloatingPointError` and
    `except RuntimeError` catch it.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.
    """


class GradientError(PlaitError, AssertionError):
    """Raised by `check_gradients` for a derivative that disagrees with finite differences.

    `except AssertionError` catches it too, so a test runner reports it as a failure.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.
    """


class ArgumentError(PlaitError, ValueError, TypeError):
    """Raised for an argument or a setting of the wrong kind, or outside its range.

    `except ValueError` and `except TypeError` catch it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.

    Example:
        >>> try:
        ...     P.momentum_sgd([P.parameter(1)], 0.1, momentum=900)
        ... except ValueError as error:
        ...     print(error.message)
        momentum must be from 0 to 1, not 900
    """


class UnsupportedError(PlaitError, NotImplementedError):
    """Raised for a feature that Plait lacks, or that needs an extra which is not installed. The message names it.

    `except NotImplementedError` and `except RuntimeError` catch it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.
    """


class MissingPackageError(UnsupportedError, ImportError):
    """A module of Plait's that cannot be imported without an extra."""


class DeviceError(PlaitError, RuntimeError):
    """Raised when a GPU is out of memory, or its driver reports a failure.

    `except RuntimeError` catches it too.
    Like every `PlaitError`, it has a `message`, your line as `at`, further `notes`, and a `hint`.
    """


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
