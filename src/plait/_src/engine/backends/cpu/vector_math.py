"""The IR's element-wise functions on vectors.

A product and a sum that the user wrote are never contracted: a value that is recomputed in another kernel
must come out the same to the last bit, or a comparison with its stored maximum would fail.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.polynomial import Chebyshev, Polynomial

from plait._src.engine.backends.cpu.assembly import TRUTH, Term, Variable, mangled, vector_type
from plait._src.engine.ir.primitives.functions import MIX_ROUNDS, MIX_STRIDE


@dataclass(frozen=True)
class _Format:
    """A floating-point type, and how closely functions must be approximated for it."""

    bits: str
    """The integer type of the same size."""
    mantissa: int
    bias: int
    exp_degree: int
    log_terms: int
    ln2_high: float
    """It has few enough bits that its product with an exponent is exact."""
    ln2_low: float


_FORMATS = {
    "float": _Format(
        bits="i32",
        mantissa=23,
        bias=127,
        exp_degree=4,
        log_terms=5,
        ln2_high=0.693359375,
        ln2_low=-2.1219444005469057e-4,
    ),
    "double": _Format(
        bits="i64",
        mantissa=52,
        bias=1023,
        exp_degree=11,
        log_terms=11,
        ln2_high=0.6931471803691238,
        ln2_low=1.9082149292705877e-10,
    ),
}
_SATURATED = 40
"""Even in float64, exp(-40) is lost beside 1."""


@functools.cache
def _exp_coefficients(degree: int) -> list[float]:
    """Of q, where exp(r) = 1 + r + r * r * q(r) for |r| up to ln(2) / 2."""
    taylor = [1 / math.factorial(k + 2) for k in range(12)]
    if degree + 1 >= len(taylor):
        return taylor
    fitted = Chebyshev.interpolate(Polynomial(taylor), degree, domain=[-math.log(2) / 2, math.log(2) / 2])
    return [float(coefficient) for coefficient in fitted.convert(kind=Polynomial).coef]


def _horner(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _reduce_exponent(x: Term, biases: int = 1) -> tuple[Term, Term]:
    """An integer n, plus so many times the format's bias, and p, such that exp(x) = 2**n * (1 + p)."""
    format = _FORMATS[x.element]
    magic = 1.5 * 2.0**format.mantissa  # Adding it rounds to an integer, which then stands in the lowest bits.
    shifted = x.times_plus(math.log2(math.e), magic + biases * format.bias)
    n = shifted - (magic + biases * format.bias)
    r = n.times_plus(-format.ln2_low, n.times_plus(-format.ln2_high, x))
    biased = shifted.convert("bitcast", format.bits)
    p = (r * r).times_plus(_horner(r, _exp_coefficients(format.exp_degree)), r)
    return biased, p


def _power_of_two(biased: Term, element: str) -> Term:
    return biased.binary("shl", _FORMATS[element].mantissa).convert("bitcast", element)


def _exp(x: Term) -> Term:
    format = _FORMATS[x.element]
    limit = (format.bias + format.mantissa + 4) * math.log(2)
    biased, p = _reduce_exponent(x.at_least(-limit).at_most(limit), biases=2)
    # Scaling in two halves lets the result overflow to infinity and underflow to zero.
    half = biased.binary("lshr", 1)
    first, second = (_power_of_two(part, x.element) for part in (half, biased - half))
    return p.times_plus(first, first) * second


def _expm1(x: Term) -> Term:
    """It finds half the result, whose power of two is finite even where the result overflows."""
    limit = (_FORMATS[x.element].bias + 1.25) * math.log(2)
    biased, p = _reduce_exponent(x.at_least(-_SATURATED).at_most(limit))
    half_scale = _power_of_two(biased - 1, x.element)
    return x.test("==", 0).choose(x, p.times_plus(half_scale, half_scale - 0.5) * 2)


def _sigmoid(x: Term) -> Term:
    """At the upper limit the power of two is infinite, so that the result is exactly 0."""
    bias = _FORMATS[x.element].bias
    lower_limit = (1 - bias) * math.log(2)
    upper_limit = (bias + 1) * math.log(2)
    biased, p = _reduce_exponent((-x).at_least(lower_limit).at_most(upper_limit))
    return 1 / (p + 1).times_plus(_power_of_two(biased, x.element), 1)


def _tanh(x: Term) -> Term:
    """By way of exp(2x) - 1, which keeps its relative accuracy near zero."""
    biased, p = _reduce_exponent((x + x).at_least(-_SATURATED).at_most(_SATURATED))
    scale = _power_of_two(biased, x.element)
    grown = p.times_plus(scale, scale - 1)
    return grown / (grown + 2)


def _log(x: Term) -> Term:
    """With x = 2**n * m for an m near 1, log(m) is a short series in s = (m - 1) / (m + 1)."""
    format = _FORMATS[x.element]
    bits = x.convert("bitcast", format.bits)
    root_of_half = x.like(math.sqrt(0.5)).convert("bitcast", format.bits)
    exponent = (bits - root_of_half).binary("ashr", format.mantissa)
    near_one = (bits - exponent.binary("shl", format.mantissa)).convert("bitcast", x.element)
    s = (near_one - 1) / (near_one + 1)
    series = s * _horner(s * s, [2 / (2 * k + 1) for k in range(format.log_terms)])
    n = exponent.convert("sitofp", x.element)
    finite = n.times_plus(format.ln2_high, n.times_plus(format.ln2_low, series))
    not_positive = x.test("<", 0).choose(x.like(math.nan), -math.inf)
    is_below_normal = x.test("<", 2.0 ** (1 - format.bias))
    positive = x.test("<", math.inf).choose(finite, x)
    return is_below_normal.choose(not_positive, positive)


def _log1p(x: Term) -> Term:
    """The factor undoes the rounding of 1 + x."""
    rounded = x + 1
    corrected = rounded.test("==", math.inf).choose(x, _log(rounded) * (x / (rounded - 1)))
    return rounded.test("==", 1).choose(x, corrected)


def _mix(key: Term, counter: Term) -> Term:
    bits = cast(key, "i32").binary("xor", (cast(counter, "i32") + 1) * MIX_STRIDE)
    for shift, multiplier in MIX_ROUNDS:
        bits = bits.binary("xor", bits.binary("lshr", shift)) * multiplier
    return cast(bits, key.element)


def _abs(x: Term) -> Term:
    return x.intrinsic("fabs") if x.is_float else x.test("<", 0).choose(-x, x)


def _would_trap(divisor: Term) -> Term:
    """The processor refuses to divide by 0, and to divide the least integer by -1."""
    return divisor.test("==", 0) | divisor.test("==", -1)


def _quotient(dividend: Term, divisor: Term) -> Term:
    would_trap = _would_trap(divisor)
    return would_trap.choose(dividend * divisor, dividend // would_trap.choose(1, divisor))


def _real_fmod(dividend: Term, divisor: Term) -> Term:
    """A small quotient is at most one too large, and then a fused multiply-add leaves the remainder exactly."""
    x, y = _abs(dividend), _abs(divisor)
    quotient = (x / y).intrinsic("floor")
    rest = (-quotient).intrinsic("fma", y, x)
    result = Variable(rest.test("<", 0).choose(rest + y, rest).intrinsic("copysign", dividend))
    is_hard = quotient.test(">", 2.0 ** _FORMATS[x.element].mantissa) | y.test("==", math.inf)
    with x.code.when(is_hard.convert("zext", "i32").fold_lanes("max").test("!=", 0)):
        result.set(_from_c_library("fmod", dividend, divisor))
    return result.get()


def _fmod(dividend: Term, divisor: Term) -> Term:
    if dividend.is_float:
        return _real_fmod(dividend, divisor)
    return dividend % _would_trap(divisor).choose(1, divisor)


def _extreme(relation: str) -> Callable[[Term, Term], Term]:
    """The maximum or the minimum. A NaN on either side wins."""

    def extreme(left: Term, right: Term) -> Term:
        return (left.test(relation, right) | left.test("!=", left)).choose(left, right)

    return extreme


def _comparison(relation: str) -> Callable[[Term, Term], Term]:
    def compare(left: Term, right: Term) -> Term:
        return left.test(relation, right).choose(left.like(1), 0)

    return compare


def _from_c_library(name: str, *arguments: Term) -> Term:
    """Call the C function for one lane after another."""
    x = arguments[0]
    c_name = f"{name}f" if x.element == "float" else name
    result = Variable(x)
    with x.code.loop(0, x.lanes) as lane:
        scalars = [argument.lane(lane) for argument in arguments]
        value = x.code.call(c_name, x.element, *scalars)
        result.set(result.get().with_lane(lane, value))
    return result.get()


_INLINE: dict[str, Callable[..., Term]] = {
    "add": Term.__add__,
    "sub": Term.__sub__,
    "neg": Term.__neg__,
    "mul": Term.__mul__,
    "div": Term.__truediv__,
    "max": _extreme(">"),
    "min": _extreme("<"),
    "select": lambda condition, chosen, otherwise: condition.test("!=", 0).choose(chosen, otherwise),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "floor": lambda x: x.intrinsic("floor"),
    "abs": _abs,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "relu": lambda x: x.at_least(0),
    "mix": _mix,
    "and": Term.__and__,
    "or": Term.__or__,
    "xor": lambda left, right: left.binary("xor", right),
    "quotient": _quotient,
    "fmod": _fmod,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
}


def apply_function(function: str, *arguments: Term) -> Term:
    return _INLINE[function](*arguments) if function in _INLINE else _from_c_library(function, *arguments)


def apply_operation(function: str, element: str, arguments: Sequence[Term]) -> Term:
    """What an expression's `Apply` means."""
    if function == "if_found":
        row, value = arguments
        return row.test(">=", 0).choose(value, 0)
    if function == "cast":
        return cast(arguments[0], element)
    return apply_function(function, *arguments)


def cast(x: Term, element: str) -> Term:
    """To another element type, as `Cast` means it."""
    if element == x.element:
        return x
    if element == TRUTH:
        return x.test("!=", 0).convert("zext", TRUTH)
    if x.element == TRUTH:
        return x.test("!=", 0).choose(x.code.term(1, vector_type(element, x.lanes)), 0)
    if element in _FORMATS and x.is_float:
        return x.convert("fpext" if element == "double" else "fptrunc", element)
    if element in _FORMATS:
        return x.convert("sitofp", element)
    if x.is_float:
        type = vector_type(element, x.lanes)
        return x.code.call(f"llvm.fptosi.sat.{mangled(type)}.{mangled(x.type)}", type, x)
    return x.convert("trunc" if element == "i32" else "sext", element)
