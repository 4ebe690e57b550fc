"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.value import Value
from plait._src.model.ops.exact import erf
from plait._src.torch.operators.site import Rule, Site, held_as


def _promoting(function: Callable[..., Value]) -> Rule:
    """The rule for a function of operands that all take the result's element type."""
    return lambda at, *operands: function(*map(at.number, operands))


def _mapped(name: str) -> Rule:
    return _promoting(lambda x, *others: x.map(name, *others))


def _comparison(name: str) -> Rule:
    def compare(at: Site, left: Any, right: Any) -> Value:
        dtype = held_as(torch.result_type(at.example(0), at.example(1)), at.context.working)
        return at.number(left, dtype).map(name, at.number(right, dtype))

    return compare


def truth(x: Value) -> Value:
    return x.map("not_equal", 0)


def _logical(name: str, *, bitwise: bool = False) -> Rule:
    def combine(at: Site, left: Any, right: Any = 1) -> Value:
        if bitwise and at.results[0].dtype is not torch.bool:
            raise at.refusal("integers")
        x, y = (at.number(truth(x) if isinstance(x, Value) else bool(x)) for x in (left, right))
        return x.map(name, y)

    return combine


def _add(at: Site, x: Any, y: Any, alpha: float = 1) -> Value:
    total = at.number(x) + (at.number(y) if alpha == 1 else at.number(y) * alpha)
    return truth(total) if at.results[0].dtype is torch.bool else total


def _subtract(at: Site, x: Any, y: Any, alpha: float = 1) -> Value:
    return at.number(x) - (at.number(y) if alpha == 1 else at.number(y) * alpha)


def _truncated(x: Value) -> Value:
    return x.map("less", 0).select(-(-x).map("floor"), x.map("floor"))


def _rounded(at: Site, x: Value, decimals: int = 0) -> Value:
    """Halves go to the even neighbour."""
    x = x * 10.0**decimals
    below = x.map("floor")
    is_odd = below - 2 * (below * 0.5).map("floor")
    excess = x - below
    return (below + excess.map("equal", 0.5).select(is_odd, excess.map("greater", 0.5))) / 10.0**decimals


def _divide(at: Site, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    quotient = at.number(x) / at.number(y)
    if rounding_mode is None:
        return quotient
    return quotient.map("floor") if rounding_mode == "floor" else _truncated(quotient)


def power(x: Value, exponent: Value) -> Value:
    match exponent.constant:
        case 0.5:
            return x.map("sqrt")
        case 1 | 2 | 3 | 4 as times:
            return math.prod([x] * (int(times) - 1), start=x)
        case -0.5 | -1 | -2 as negative:
            return 1 / power(x, exponent.full(-negative))
    return x.map("pow", exponent)


def _shared_extreme(name: str, x: Value, y: Value) -> Value:
    """Equal operands share the derivative."""
    return x.map("equal", y).select(0.5 * x + 0.5 * y, x.map(name, y))


def _left_extreme(name: str, x: Value, y: Value) -> Value:
    """Of equal operands, x has the whole derivative."""
    return x.map(name, y)


def _right_extreme(name: str, x: Value, y: Value) -> Value:
    """Of equal operands, y has the whole derivative."""
    return x.map("equal", y).select(y, x.map(name, y))


def _clamp(at: Site, x: Value, min: Any = None, max: Any = None) -> Value:
    """On a bound, x has the whole derivative before PyTorch 2.14.

    Since then it has none on a number, and half on a tensor, unless the other bound is there too.
    """

    def clamped(extreme: Callable[[str, Value, Value], Value]) -> Value:
        raised = at.number(x) if min is None else extreme("max", at.number(x), at.number(min))
        return raised if max is None else extreme("min", raised, at.number(max))

    if torch.__version__ < "2.14":
        return clamped(_left_extreme)
    if not isinstance(min, Value) and not isinstance(max, Value):
        return clamped(_right_extreme)
    if min is None or max is None:
        return clamped(_shared_extreme)
    return at.number(min).map("equal", at.number(max)).select(clamped(_left_extreme), clamped(_shared_extreme))


def _hardtanh(at: Site, x: Value, low: float = -1, high: float = 1) -> Value:
    return x.map("less_equal", low).select(low, x.map("greater_equal", high).select(high, x))


def _hardsigmoid(at: Site, x: Value) -> Value:
    return (_hardtanh(at, x, -3, 3) + 3) / 6


def _leaky_relu(at: Site, x: Value, slope: float = 0.01) -> Value:
    return x.map("greater", 0).select(x, x * slope)


def _elu(at: Site, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    is_positive = x.map("greater", 0)
    half = (is_positive.select(0, x) * (0.5 * input_scale)).map("tanh")  # Unlike expm1, tanh has vector code.
    return is_positive.select(x, half / (1 - half) * (2 * alpha)) * scale


def _soft_maximum(x: Value) -> Value:
    """log(1 + exp(x)), in a form whose derivatives are right at 0 and finite far from it."""
    is_positive = x.map("greater", 0)
    return is_positive.select(x, 0) + is_positive.select(-x, x).map("exp").map("log1p")


def _softplus(at: Site, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return (x * beta).map("greater", threshold).select(x, _soft_maximum(x * beta) / beta)


def _gelu(at: Site, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).map("tanh"))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _atan2(y: Value, x: Value) -> Value:
    """Divides by the larger of the two, so that the derivatives are finite on both axes."""
    is_steep, side = y.map("abs").map("greater", x.map("abs")), y.map("less", 0).select(-math.pi, math.pi)
    larger = is_steep.select(y, x)
    angle = (is_steep.select(x, y) / larger.select(larger, 1)).map("atan")
    return is_steep.select(0.5 * side - angle, angle + x.map("less", 0) * side)


def _where(at: Site, condition: Value, chosen: Any, otherwise: Any) -> Value:
    return at.number(condition).select(at.number(chosen), at.number(otherwise))


def converted(at: Site, x: Value, source: torch.dtype) -> Value:
    target = at.results[0].dtype
    if target is torch.bool:
        return truth(x)
    return _truncated(x) if source.is_floating_point and not target.is_floating_point else x


_SAME_NAMES = (
    *("abs", "neg", "mul", "floor", "sqrt", "exp", "expm1", "log", "log1p", "relu", "sigmoid", "tanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"),
)

RULES: dict[str, Rule] = {
    **{name: _mapped(name) for name in _SAME_NAMES},
    "add": _add,
    "sub": _subtract,
    "div": _divide,
    "pow": _promoting(power),
    "reciprocal": _promoting(lambda x: 1 / x),
    "rsqrt": _promoting(lambda x: 1 / x.map("sqrt")),
    "exp2": _promoting(lambda x: (x * math.log(2)).map("exp")),
    "log2": _promoting(lambda x: x.map("log") / math.log(2)),
    "log10": _promoting(lambda x: x.map("log") / math.log(10)),
    "erf": _promoting(erf),
    "erfc": _promoting(lambda x: 1 - erf(x)),
    "acosh": _promoting(lambda x: (x + ((x - 1) * (x + 1)).map("sqrt")).map("log")),
    "atan2": _promoting(_atan2),
    "hypot": _promoting(lambda x, y: (x * x + y * y).map("sqrt")),
    "sign": _promoting(lambda x: x.map("greater", 0) - x.map("less", 0)),
    "ceil": _promoting(lambda x: -(-x).map("floor")),
    "trunc": _promoting(_truncated),
    "round": _rounded,
    "remainder": _promoting(lambda x, y: x - y * (x / y).map("floor")),
    "fmod": _promoting(lambda x, y: x - y * _truncated(x / y)),
    "maximum": _promoting(lambda x, y: _shared_extreme("max", x, y)),
    "minimum": _promoting(lambda x, y: _shared_extreme("min", x, y)),
    "clamp": _clamp,
    "hardtanh": _hardtanh,
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda at, x: x * _hardsigmoid(at, x),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "celu": lambda at, x, alpha=1: _elu(at, x, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "log_sigmoid_forward": lambda at, x: (-_soft_maximum(-x), None),
    "gelu": _gelu,
    "eq": _comparison("equal"),
    "ne": _comparison("not_equal"),
    "lt": _comparison("less"),
    "le": _comparison("less_equal"),
    "gt": _comparison("greater"),
    "ge": _comparison("greater_equal"),
    "isnan": lambda at, x: x.map("not_equal", x),
    "isinf": lambda at, x: x.map("abs").map("equal", math.inf),
    "logical_and": _logical("min"),
    "logical_or": _logical("max"),
    "logical_xor": _logical("not_equal"),
    "logical_not": _logical("not_equal"),
    "bitwise_and": _logical("min", bitwise=True),
    "bitwise_or": _logical("max", bitwise=True),
    "bitwise_xor": _logical("not_equal", bitwise=True),
    "bitwise_not": _logical("not_equal", bitwise=True),
    "where": _where,
    "detach": lambda at, x: x.apply(StopGradient()),
    "_to_copy": lambda at, x, **_: converted(at, x, at.example().dtype),
    "copy": lambda at, _, x, non_blocking=False: converted(at, x, at.example(1).dtype),
}
