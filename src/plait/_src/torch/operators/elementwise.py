"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from plait._src import tensor
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.value import Value
from plait._src.tensor.operands import Ties, together
from plait._src.torch.operators.site import Rule, Site


def promoting(function: Callable[..., Value]) -> Rule:
    """The rule for a function of operands that all take the result's element type."""
    return lambda at, *operands: function(*map(at.number, operands))


def _unconverted(function: Callable[..., Value]) -> Rule:
    return lambda at, *arguments, **options: function(*arguments, **options)


def _comparison(function: Callable[[Value, Value], Value]) -> Rule:
    def compare(at: Site, left: Any, right: Any) -> Value:
        dtype = torch.result_type(at.example(0), at.example(1))
        return function(at.number(left, dtype), at.number(right, dtype))

    return compare


def _with_alpha(function: Callable[[Value, Value], Value]) -> Rule:
    def combine(at: Site, x: Any, y: Any, alpha: float = 1) -> Value:
        return function(at.number(x), at.number(y) if alpha == 1 else tensor.multiply(at.number(y), at.number(alpha)))

    return combine


def _dividing(function: Callable[[Value, Value], Value], at: Site, x: Any, y: Any) -> Value:
    divisor = at.number(y)
    if at.dtype.kind != "f" and not divisor.constant:
        at.context.forbid(tensor.equal(divisor, 0), "an integer is divided by zero", at.location)
    return function(at.number(x), divisor)


def _divide(at: Site, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    functions = {None: tensor.divide, "floor": tensor.floor_divide, "trunc": tensor.trunc_divide}
    return _dividing(functions[rounding_mode], at, x, y)


def _clamp(at: Site, x: Value, min: Any = None, max: Any = None) -> Value:
    """On a bound, x has the whole derivative before PyTorch 2.14.

    Since then it has none on a number, and half on a tensor, unless the other bound is there too.
    """
    low, high = (None if bound is None else at.number(bound) for bound in (min, max))
    clip = partial(tensor.clip, at.number(x), low, high)
    if torch.__version__ < "2.14":
        if low is None or high is None:
            return clip(ties="first")
        # Where the bounds are equal and x is below them, nothing has the derivative.
        is_lost = tensor.logical_and(tensor.equal(low, high), tensor.less(at.number(x), low))
        result = clip(ties="first")
        return tensor.where(is_lost, tensor.stop_gradient(result), result) if isinstance(min, Value) else result
    if not isinstance(min, Value) and not isinstance(max, Value):
        return clip(ties="last")
    if low is None or high is None:
        return clip(ties="shared")
    return tensor.where(tensor.equal(low, high), clip(ties="first"), clip(ties="shared"))


def _elu(at: Site, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return tensor.elu(x, alpha, input_scale) * scale


def _softplus(at: Site, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return tensor.where(tensor.greater(x * beta, threshold), x, tensor.softplus(x * beta) / beta)


def _nan_to_num(at: Site, x: Value, nan: float | None = None, *infinities: float | None) -> Value:
    return tensor.nan_to_num(x, nan or 0.0, *infinities)


_IS_MINUS_ZERO_NEGATIVE = bool(torch.tensor(-0.0, device="cpu").angle())
"""For `angle`, where the versions of PyTorch differ."""


def _angle(x: Value) -> Value:
    is_negative = tensor.signbit(x) if _IS_MINUS_ZERO_NEGATIVE else tensor.less(x, 0)
    return tensor.where(tensor.isnan(x), x, is_negative.cast(x.dtype) * math.pi)


_FMAX_TIES: Ties = "first" if torch.__version__ < "2.14" else "shared"

_SAME_NAMES = (
    *("floor", "ceil", "trunc", "reciprocal", "copysign", "hypot", "maximum", "minimum", "xlogy"),
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "erf", "erfc"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "sinc", "relu", "sigmoid", "silu", "mish", "leaky_relu"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor"),
)

_OTHER_NAMES: dict[str, Callable[..., Value]] = {
    "abs": tensor.absolute,
    **dict.fromkeys(("neg", "_neg_view"), tensor.negative),
    "mul": tensor.multiply,
    "pow": tensor.power,
    "asin": tensor.arcsin,
    "acos": tensor.arccos,
    "atan": tensor.arctan,
    "atan2": tensor.arctan2,
    "asinh": tensor.arcsinh,
    "acosh": tensor.arccosh,
    "atanh": tensor.arctanh,
    "hardsigmoid": tensor.hard_sigmoid,
    "hardswish": tensor.hard_swish,
    "hardtanh": lambda x, low=-1, high=1: tensor.clip(x, low, high, ties="last"),
    "sign": lambda x: tensor.where(tensor.isnan(x), 0, tensor.sign(x)),
    "angle": _angle,
    "fmax": partial(tensor.fmax, ties=_FMAX_TIES),
    "fmin": partial(tensor.fmin, ties=_FMAX_TIES),
    "special_xlog1py": tensor.xlog1py,
    "ldexp": lambda x, exponent: x * tensor.power(2, exponent),
    "bitwise_not": tensor.invert,
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), tensor.left_shift),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), tensor.right_shift),
}

RULES: dict[str, Rule] = {
    **{name: promoting(tensor.BY_NAME[name]) for name in _SAME_NAMES},
    **{name: promoting(function) for name, function in _OTHER_NAMES.items()},
    **{name: _unconverted(tensor.BY_NAME[name]) for name in ("isnan", "isinf", "signbit")},
    "round": _unconverted(tensor.rint),
    "detach": _unconverted(tensor.stop_gradient),
    "plait::straight_through": lambda at, new, old: with_tangent(together(new, old)[0], same_tangent, old),
    "add": _with_alpha(tensor.add),
    "sub": _with_alpha(tensor.subtract),
    "div": _divide,
    **{name: partial(_dividing, tensor.BY_NAME[name]) for name in ("floor_divide", "remainder", "fmod")},
    "eq": _comparison(tensor.equal),
    "ne": _comparison(tensor.not_equal),
    "lt": _comparison(tensor.less),
    "le": _comparison(tensor.less_equal),
    "gt": _comparison(tensor.greater),
    "ge": _comparison(tensor.greater_equal),
    "where": lambda at, condition, x, y: tensor.where(condition, at.number(x), at.number(y)),
    "nan_to_num": _nan_to_num,
    "clamp": _clamp,
    "elu": _elu,
    "celu": lambda at, x, alpha=1: tensor.elu(x, alpha, 1 / alpha),
    "softplus": _softplus,
    "log_sigmoid_forward": lambda at, x: (tensor.log_sigmoid(x), None),
    "gelu": lambda at, x, approximate="none": tensor.gelu(x, approximate == "tanh"),
}
