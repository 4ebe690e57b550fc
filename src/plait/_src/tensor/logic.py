"""Comparing, choosing and converting, element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, UnsupportedError
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.types import BOOL, ELEMENT_TYPES
from plait._src.engine.ir.value import Operand, Value
from plait._src.tensor.operands import common_type, real, together
from plait._src.tensor.traits import elementwise, public


@elementwise
def astype(x: Value, dtype: Any) -> Value:
    if np.dtype(dtype) not in ELEMENT_TYPES:
        listed = ", ".join(map(str, ELEMENT_TYPES))
        raise UnsupportedError(f"{np.dtype(dtype)} is not supported", hint=f"The element types are {listed}.")
    return x.cast(np.dtype(dtype))


@elementwise
def stop_gradient(x: Value) -> Value:
    return x.apply(StopGradient())


@elementwise
def full_like(x: Value, value: float) -> Value:
    return x.full(value)


@public
@elementwise
def where(condition: Value, x: Operand, y: Operand) -> Value:
    """`x` where `condition` is not zero, and `y` elsewhere.

    All three broadcast. A NaN in the operand that is not chosen does not spread, and that operand's element gets a
    gradient of 0.

    Example:
        >>> x = P.input_variable(3)
        >>> P.where(P.greater(x, 0), x, -1).eval([[5, -3, 2]]).tolist()
        [[5.0, -1.0, 2.0]]
    """
    flag, x, y = together(condition.cast(BOOL), x, y, dtype=common_type(x, y))
    return flag.select(x, y)


def _compare(function: str, x: Operand, y: Operand) -> Value:
    x, y = together(x, y)
    return x.map(function, y).cast(BOOL)


@elementwise
def equal(x: Operand, y: Operand) -> Value:
    return _compare("equal", x, y)


@elementwise
def not_equal(x: Operand, y: Operand) -> Value:
    return _compare("not_equal", x, y)


@elementwise
def less(x: Operand, y: Operand) -> Value:
    return _compare("less", x, y)


@elementwise
def less_equal(x: Operand, y: Operand) -> Value:
    return _compare("less_equal", x, y)


@elementwise
def greater(x: Operand, y: Operand) -> Value:
    return _compare("greater", x, y)


@elementwise
def greater_equal(x: Operand, y: Operand) -> Value:
    return _compare("greater_equal", x, y)


def _logical(function: str, x: Operand, y: Operand) -> Value:
    x, y = together(x, y, dtype=BOOL)
    return x.map(function, y)


def _bitwise(function: str, x: Operand, y: Operand) -> Value:
    x, y = together(x, y)
    if x.dtype.kind == "f":
        raise ArgumentError(f"a bitwise {function} needs integers or bools, and is given {x.dtype}")
    return x.map(function, y)


@elementwise
def logical_and(x: Operand, y: Operand) -> Value:
    return _logical("and", x, y)


@elementwise
def logical_or(x: Operand, y: Operand) -> Value:
    return _logical("or", x, y)


@elementwise
def logical_xor(x: Operand, y: Operand) -> Value:
    return _logical("xor", x, y)


@elementwise
def bitwise_and(x: Operand, y: Operand) -> Value:
    return _bitwise("and", x, y)


@elementwise
def bitwise_or(x: Operand, y: Operand) -> Value:
    return _bitwise("or", x, y)


@elementwise
def bitwise_xor(x: Operand, y: Operand) -> Value:
    return _bitwise("xor", x, y)


@elementwise
def logical_not(x: Value) -> Value:
    return logical_xor(x, True)


@elementwise
def invert(x: Value) -> Value:
    all_bits = True if x.dtype == BOOL else -1
    return bitwise_xor(x, all_bits)


@public
@elementwise
def isnan(x: Value) -> Value:
    """Bools that say whether each element of `x` is NaN.

    Example:
        >>> P.isnan([1.0, np.inf, np.nan]).eval().tolist()
        [False, False, True]
    """
    return not_equal(x, x)


@public
@elementwise
def isinf(x: Value) -> Value:
    """Bools that say whether each element of `x` is an infinity, of either sign.

    Example:
        >>> P.isinf([1.0, -np.inf, np.nan]).eval().tolist()
        [False, True, False]
    """
    return equal(real(x).map("abs"), math.inf)


@public
@elementwise
def isfinite(x: Value) -> Value:
    """Bools that say whether each element of `x` is neither infinite nor NaN.

    Example:
        >>> x = P.input_variable(3)
        >>> P.where(P.isfinite(x), x, 0).eval([[4, np.inf, np.nan]]).tolist()
        [[4.0, 0.0, 0.0]]
    """
    return less(real(x).map("abs"), math.inf)


@elementwise
def signbit(x: Value) -> Value:
    """It is set in -0.0, whose reciprocal is negative."""
    if x.dtype.kind != "f":
        return less(x, 0)
    return less(x.select(x, 1 / x), 0)


@elementwise
def nan_to_num(x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    result = where(isnan(x), nan, x)
    result = where(equal(x, math.inf), largest if posinf is None else posinf, result)
    return where(equal(x, -math.inf), -largest if neginf is None else neginf, result)
