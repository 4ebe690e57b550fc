"""Exponentials, logarithms, roots and angles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.types import FLOAT32, FLOAT64
from plait._src.engine.ir.value import Operand, Value, add_all
from plait._src.tensor.arithmetic import copysign
from plait._src.tensor.logic import equal, isfinite, isinf, isnan, logical_and, logical_not, logical_or, signbit, where
from plait._src.tensor.operands import real, reals
from plait._src.tensor.series import unary_rule
from plait._src.tensor.traits import elementwise, public


@elementwise
def exp(x: Value) -> Value:
    return real(x).map("exp")


@elementwise
def log(x: Value) -> Value:
    return real(x).map("log")


@elementwise
def sqrt(x: Value) -> Value:
    return real(x).map("sqrt")


@elementwise
def sin(x: Value) -> Value:
    return real(x).map("sin")


@elementwise
def cos(x: Value) -> Value:
    return real(x).map("cos")


@elementwise
def tan(x: Value) -> Value:
    return real(x).map("tan")


@elementwise
def arcsin(x: Value) -> Value:
    return real(x).map("asin")


@elementwise
def arccos(x: Value) -> Value:
    return real(x).map("acos")


@elementwise
def arctan(x: Value) -> Value:
    return real(x).map("atan")


@elementwise
def sinh(x: Value) -> Value:
    return real(x).map("sinh")


@elementwise
def cosh(x: Value) -> Value:
    return real(x).map("cosh")


@elementwise
def tanh(x: Value) -> Value:
    return real(x).map("tanh")


@elementwise
def arcsinh(x: Value) -> Value:
    return real(x).map("asinh")


@elementwise
def arctanh(x: Value) -> Value:
    return real(x).map("atanh")


@public
@elementwise
def expm1(x: Value) -> Value:
    """`exp(x) - 1`, element by element, with all its digits for a small `x`.

    Example:
        >>> x = P.constant(1e-10)
        >>> print(f"{P.expm1(x).eval():.3g} {(P.exp(x) - 1).eval():.3g}")
        1e-10 0
    """
    return real(x).map("expm1")


@public
@elementwise
def log1p(x: Value) -> Value:
    """`log(1 + x)`, element by element, with all its digits for a small `x`.

    It is minus infinity at -1, and NaN below that.

    Example:
        >>> x = P.constant(1e-10)
        >>> print(f"{P.log1p(x).eval():.3g} {P.log(1 + x).eval():.3g}")
        1e-10 0
    """
    return real(x).map("log1p")


@elementwise
def exp2(x: Value) -> Value:
    """Whole exponents give exact results. For float32, twice the digits see to that, and faster than a power."""
    x = real(x)
    if x.dtype == FLOAT32:
        return exp(x.cast(FLOAT64) * math.log(2)).cast(FLOAT32)
    return x.full(2).map("pow", x)


def _logarithm(x: Value, base: float) -> Value:
    """Exact where `x` is a whole power of the base, since such logarithms are often rounded down."""
    logarithm = log(x.cast(FLOAT64)) / math.log(base)
    if x.dtype == FLOAT32:
        return logarithm.cast(FLOAT32)
    nearest = (logarithm + 0.5).map("floor")
    exact = x.full(base).map("pow", nearest).map("equal", x).select(nearest, logarithm)
    return with_tangent(exact, same_tangent, logarithm)


@public
@elementwise
def log2(x: Value) -> Value:
    """The logarithm to base 2 of each element of `x`.

    It is exact for whole powers of 2, minus infinity at 0, and NaN for a negative number.

    Example:
        >>> P.log2([0.25, 1, 1024]).eval().tolist()
        [-2.0, 0.0, 10.0]
    """
    return _logarithm(real(x), 2)


@public
@elementwise
def log10(x: Value) -> Value:
    """The logarithm to base 10 of each element of `x`.

    It is exact for whole powers of 10, minus infinity at 0, and NaN for a negative number.

    Example:
        >>> P.log10([1, 1000]).eval().tolist()
        [0.0, 3.0]
    """
    return _logarithm(real(x), 10)


def _times_logarithm(logarithm: Callable[[Value], Value], x: Operand, y: Operand) -> Value:
    x, y = reals(x, y)
    has_no_logarithm = logical_not(logical_or(isfinite(logarithm(y)), isnan(y)))
    is_zero = logical_and(equal(x, 0), has_no_logarithm)
    return where(is_zero, 0, x * logarithm(where(is_zero, 1, y)))


@elementwise
def xlogy(x: Operand, y: Operand) -> Value:
    """`x * log(y)`. Where `x` is 0 and `y` is a number without a finite logarithm, it and its derivatives are 0."""
    return _times_logarithm(log, x, y)


@elementwise
def xlog1py(x: Operand, y: Operand) -> Value:
    return _times_logarithm(log1p, x, y)


@elementwise
def logaddexp(x: Operand, y: Operand) -> Value:
    x, y = reals(x, y)
    lead = where(isnan(x - y), 0, x - y)  # Equal infinities tie.
    return with_tangent(x.map("max", y) + log1p(exp(-lead.map("abs"))), _of_logaddexp, x, y, lead)


def _of_logaddexp(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    _, _, lead_of_x = sources
    of_x, of_y, _ = tangents
    terms = ((of_x, lead_of_x), (of_y, -lead_of_x))
    return add_all(tangent * lead.map("sigmoid") for tangent, lead in terms if tangent is not None)


@public
@elementwise
def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`, element by element.

    It is infinite at 0, and NaN for a negative number.

    Example:
        >>> P.rsqrt([0.25, 16]).eval().tolist()
        [2.0, 0.25]
    """
    return 1 / sqrt(x)


@elementwise
def cbrt(x: Value) -> Value:
    return copysign(real(x).map("abs").map("pow", 1 / 3), x)


@elementwise
def hypot(x: Operand, y: Operand) -> Value:
    """Without overflow. Its derivative at the origin is 0."""
    x, y = reals(x, y)
    larger, ratio = _larger_and_ratio(x, y)
    length = where(logical_or(isinf(x), isinf(y)), math.inf, larger * sqrt(1 + ratio * ratio))
    return with_tangent(length, _of_hypot, x, y)


def _larger_and_ratio(x: Value, y: Value) -> tuple[Value, Value]:
    """Of the magnitudes: the larger, and the smaller over it."""
    larger = x.map("abs").map("max", y.map("abs"))
    smaller = x.map("abs").map("min", y.map("abs"))
    return larger, smaller.map("equal", larger).select(larger.map("greater", 0), smaller / larger)


def _of_hypot(length: Value, sides: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    divisor = length.select(length, 1)
    terms = zip(tangents, sides, strict=True)
    return add_all(tangent * (side / divisor) for tangent, side in terms if tangent is not None)


@public
@elementwise
def arctan2(y: Operand, x: Operand) -> Value:
    """The angle of the point (`x`, `y`) in radians, from -pi to pi. The vertical coordinate comes first.

    The two operands broadcast. At the origin the derivative is 0.

    Example:
        >>> angles = P.arctan2([1, 1, -1], [1, -1, 0]).eval()
        >>> np.degrees(angles).round().tolist()
        [45.0, 135.0, -90.0]
    """
    y, x = reals(y, x)
    _, ratio = _larger_and_ratio(x, y)
    angle = arctan(ratio)
    is_steep = y.map("abs").map("greater", x.map("abs"))
    angle = is_steep.select(math.pi / 2 - angle, angle)
    angle = where(signbit(x), math.pi - angle, angle)
    return with_tangent(copysign(angle, y), _of_arctan2, y, x)


def _of_arctan2(angle: Value, sides: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    y, x = sides
    length = hypot(x, y)
    divisor = length.select(length, 1)
    terms = zip(tangents, (x, -y), strict=True)
    return add_all(tangent * (side / divisor / divisor) for tangent, side in terms if tangent is not None)


@elementwise
def arccosh(x: Value) -> Value:
    excess = real(x) - 1
    return with_tangent(log1p(excess + sqrt(excess) * sqrt(excess + 2)), _of_arccosh, excess)


@unary_rule
def _of_arccosh(result: Value, excess: Value, tangent: Value) -> Value:
    return tangent * rsqrt(excess * (excess + 2))


@elementwise
def sinc(x: Value) -> Value:
    """sin(pi x) / (pi x). Near 0 it is a series, since the quotient's derivatives cancel there."""
    angle = real(x) * math.pi
    is_small = angle.map("abs").map("less", 0.5)
    near, far = is_small.select(angle, 0), is_small.select(1, angle)
    series = angle.full(1)
    for n in range(16, 0, -2):
        series = 1 - series * (near * near) / (n * (n + 1))
    return is_small.select(series, sin(far) / far)
