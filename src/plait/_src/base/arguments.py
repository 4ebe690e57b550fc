"""Numbers and sizes, taken from the arguments that users pass."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError


def whole_number(value: Any, what: str, least: int | None = None) -> int:
    """An argument as an int. Sizes are often computed as floats, such as 1e6."""
    number: Any = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(number, numbers.Integral) and not (
        isinstance(number, numbers.Real) and float(number).is_integer()
    ):
        raise ArgumentError(f"{what} must be a whole number, not {value!r}")
    whole = int(value)
    if least is not None and whole < least:
        raise ArgumentError(f"{what} must be at least {least}, not {value}")
    return whole


def real_number(value: Any, what: str) -> float:
    number = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(number, numbers.Real):
        raise ArgumentError(f"{what} must be a number, not {value!r}")
    return float(number)


def check_callback(callback: object, what: str) -> None:
    """Refuse it now, and not when it is first called, which may be after hours of training."""
    if not callable(callback):
        raise ArgumentError(f"{what} must be a function, not {callback!r}")


def entry_count(data: Any) -> int:
    """The length of a list or an array, or of a sparse matrix, which refuses `len`."""
    return int(data.shape[0]) if hasattr(data, "shape") else len(data)
