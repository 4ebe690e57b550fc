"""Arithmetic, rounding and extremes, element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from plait._src.base.errors import ArgumentError
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.types import BOOL, FLOAT32, FLOAT64
from plait._src.engine.ir.value import Operand, Value, add_all
from plait._src.tensor.logic import isnan, signbit, stop_gradient, where
from plait._src.tensor.operands import Ties, number, numbers, one_of, real, reals, together
from plait._src.tensor.traits import elementwise, public


@elementwise
def add(x: Operand, y: Operand) -> Value:
    x, y = together(x, y)
    return x.map("or", y) if x.dtype == BOOL else x + y


@elementwise
def subtract(x: Operand, y: Operand) -> Value:
    x, y = together(x, y)
    if x.dtype == BOOL:
        raise ArgumentError("bools cannot be subtracted", hint="Convert one to a number, or use an exclusive or.")
    return x - y


@elementwise
def multiply(x: Operand, y: Operand) -> Value:
    x, y = together(x, y)
    return x.map("and", y) if x.dtype == BOOL else x * y


@elementwise
def divide(x: Operand, y: Operand) -> Value:
    x, y = reals(x, y)
    return x / y


@elementwise
def negative(x: Value) -> Value:
    if x.dtype == BOOL:
        raise ArgumentError("a bool has no negative", hint="Convert it to a number, or use a logical not.")
    return -x


@elementwise
def reciprocal(x: Value) -> Value:
    return 1 / real(x)


@elementwise
def square(x: Value) -> Value:
    return number(x) * number(x)


@elementwise
def absolute(x: Value) -> Value:
    return x if x.dtype == BOOL else x.map("abs")


@public
@elementwise
def sign(x: Value) -> Value:
    """-1 where `x` is negative, 1 where it is positive, and the element itself where it is zero or NaN.

    The derivative is 0 everywhere.

    Example:
        >>> P.sign([-2.5, 0.0, 7.0]).eval().tolist()
        [-1.0, 0.0, 1.0]
    """
    x = number(x)
    return x.map("greater", 0).select(1, x.map("less", 0).select(-1, stop_gradient(x)))


@elementwise
def copysign(x: Operand, y: Operand) -> Value:
    x, y = reals(x, y)
    return where(signbit(y), -x.map("abs"), x.map("abs"))


@elementwise
def floor(x: Value) -> Value:
    return x.map("floor") if x.dtype.kind == "f" else x


@elementwise
def ceil(x: Value) -> Value:
    return -floor(-x) if x.dtype.kind == "f" else x


@public
@elementwise
def trunc(x: Value) -> Value:
    """Each element of `x` without its fraction: the nearest whole number towards zero.

    The element type stays as it is, and the derivative is 0.

    Example:
        >>> P.trunc([-1.75, 0.5, 2.75]).eval().tolist()
        [-1.0, 0.0, 2.0]
    """
    return x.map("less", 0).select(ceil(x), floor(x))


@elementwise
def rint(x: Value, decimals: int = 0) -> Value:
    """Halves go to the even neighbour."""
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return rint(real(x) * scale) / scale
    if decimals < 0:
        return rint(real(x) / scale) * scale
    if x.dtype.kind != "f":
        return x
    below = floor(x)
    is_odd = (below * 0.5).map("not_equal", floor(below * 0.5))
    excess = x - below
    return below + excess.map("equal", 0.5).select(is_odd, excess.map("greater", 0.5))


class _HalfPrecision(NamedTuple):
    significant_bits: int
    least_exponent: int
    """That of the least normal number."""
    overflow_exponent: int
    """That of the first power of two that is too large."""


_HALF_PRECISIONS = {
    "float16": _HalfPrecision(significant_bits=11, least_exponent=-14, overflow_exponent=16),
    "bfloat16": _HalfPrecision(significant_bits=8, least_exponent=-126, overflow_exponent=128),
}
_DOUBLE_BITS = 53


@elementwise
def round_to_half(x: Value, format: Literal["float16", "bfloat16"] = "float16") -> Value:
    """The nearest number that a 16-bit format holds, as float32. The derivative is 1, as that of a conversion is."""
    one_of(format, "the format", *_HALF_PRECISIONS)
    bits, least_exponent, overflow_exponent = _HALF_PRECISIONS[format]
    x = x.cast(FLOAT32)
    wide = x.cast(FLOAT64)
    # Veltkamp's splitting: the product's own rounding drops the lower bits, with ties going to the even side.
    spread = wide * (2.0 ** (_DOUBLE_BITS - bits) + 1)
    spacing = 2.0 ** (least_exponent - bits + 1)
    size = wide.map("abs")
    is_denormal = size.map("less", 2.0**least_exponent)
    nearest = is_denormal.select(rint(size / spacing) * spacing, (spread - (spread - wide)).map("abs"))
    overflows = size.map("greater_equal", 2.0**overflow_exponent * (1 - 2.0 ** -(bits + 1)))
    return with_tangent(copysign(overflows.select(math.inf, nearest), wide).cast(FLOAT32), same_tangent, x)


@elementwise
def fmod(x: Operand, y: Operand) -> Value:
    """The remainder with the sign of `x`."""
    x, y = numbers(x, y)
    return x.map("fmod", y)


def _overshoots(rest: Value, divisor: Value) -> Value:
    """Whether the quotient that leaves `rest` was rounded up."""
    return rest.select(rest.map("less", 0).map("not_equal", divisor.map("less", 0)), 0)


@elementwise
def remainder(x: Operand, y: Operand) -> Value:
    """The remainder with the sign of `y`."""
    x, y = numbers(x, y)
    rest = fmod(x, y)
    return _overshoots(rest, y).select(rest + y, rest)


@elementwise
def trunc_divide(x: Operand, y: Operand) -> Value:
    x, y = numbers(x, y)
    return trunc(x / y) if x.dtype.kind == "f" else x.map("quotient", y)


@elementwise
def floor_divide(x: Operand, y: Operand) -> Value:
    """The quotient that goes with `remainder`. The floor of `x / y` may be one more, since that is rounded."""
    x, y = numbers(x, y)
    rest = fmod(x, y)
    if x.dtype.kind != "f":
        return x.map("quotient", y) - _overshoots(rest, y)
    return y.select(rint((x - rest) / y) - _overshoots(rest, y), floor(x / y))


@elementwise
def power(x: Operand, y: Operand) -> Value:
    x, y = numbers(x, y)
    match y.constant:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 4:
            return square(x * x)
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    match y.constant:
        case 0.5:
            return x.map("sqrt")
        case -0.5 | -1 | -2 as exponent:
            return 1 / power(x, -exponent)
    return x.map("pow", y)


def _bit_width(x: Value) -> int:
    return 8 * x.dtype.itemsize


def _by_squaring(base: Value, exponent: Value, bits: int) -> Value:
    """Only so many of the exponent's lowest bits count."""
    result = base.full(1)
    factor = base
    for bit in range(bits):
        result = exponent.map("and", 2**bit).select(result * factor, result)
        factor = factor * factor
    return result


def _integer_power(base: Value, exponent: Value) -> Value:
    """A negative power is rounded towards zero."""
    is_fraction = exponent.map("less", 0) * base.map("abs").map("not_equal", 1)
    return is_fraction.select(0, _by_squaring(base, exponent, _bit_width(base) - 1))


def _shifting(x: Operand, count: Operand) -> tuple[Value, Value, Value]:
    """The operands of a shift in one type, and 2 to the power of the count."""
    x, count = numbers(x, count)
    if x.dtype.kind == "f":
        raise ArgumentError(f"a shift needs integers, and is given {x.dtype}")
    return x, count, _by_squaring(x.full(2), count, (_bit_width(x) - 1).bit_length())


@elementwise
def left_shift(x: Operand, count: Operand) -> Value:
    """A count that is negative or too large shifts all the bits out."""
    x, count, factor = _shifting(x, count)
    is_in_range = clip(count, 0, _bit_width(x) - 1).map("equal", count)
    return is_in_range.select(x * factor, 0)


@elementwise
def right_shift(x: Operand, count: Operand) -> Value:
    """The sign stays. A count that is negative or too large leaves nothing else."""
    x, count, factor = _shifting(x, count)
    is_in_range = clip(count, 0, _bit_width(x) - 2).map("equal", count)
    return is_in_range.select(floor_divide(x, factor), clip(x, -1, 0))


def _shared_tie(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    """Both get the derivative of a NaN. The second operand is not read, so a loop need not store it."""
    x, _, is_tie = sources
    of_x, of_y, _ = tangents
    is_x = result.map("equal", x)
    terms = []
    if of_x is not None:
        is_x_or_nan = is_x.map("max", result.map("not_equal", result))
        terms.append(is_x_or_nan.select(is_tie.select(0.5 * of_x, of_x), 0))
    if of_y is not None:
        terms.append(is_tie.select(0.5 * of_y, is_x.select(0, of_y)))
    return add_all(terms)


def _extreme(function: str, x: Operand, y: Operand, ties: Ties) -> Value:
    x, y = together(x, y)
    one_of(ties, "ties", "shared", "first", "last")
    if ties == "last":
        return y.map(function, x)
    if ties == "first" or x.dtype.kind != "f":
        return x.map(function, y)
    return with_tangent(x.map(function, y), _shared_tie, x, y, x.map("equal", y))


@elementwise
def maximum(x: Operand, y: Operand, ties: Ties = "shared") -> Value:
    return _extreme("max", x, y, ties)


@elementwise
def minimum(x: Operand, y: Operand, ties: Ties = "shared") -> Value:
    return _extreme("min", x, y, ties)


@elementwise
def fmax(x: Operand, y: Operand, ties: Ties = "shared") -> Value:
    x, y = together(x, y)
    return maximum(where(isnan(x), y, x), where(isnan(y), x, y), ties)


@elementwise
def fmin(x: Operand, y: Operand, ties: Ties = "shared") -> Value:
    x, y = together(x, y)
    return minimum(where(isnan(x), y, x), where(isnan(y), x, y), ties)


@elementwise
def clip(x: Value, low: Operand | None = None, high: Operand | None = None, ties: Ties = "shared") -> Value:
    """On a bound, `x` is the first of the tied and the bound is the last."""
    raised = x if low is None else maximum(x, low, ties)
    return raised if high is None else minimum(raised, high, ties)
