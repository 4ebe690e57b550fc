"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.types import FLOAT64, DType
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import along, full, reshape, unsqueeze
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.tensors import (
    BOOL,
    Tensor,
    constant,
    elements,
    folded,
    is_known,
    may_fold,
    retyped,
)
from plait._src.model.ops.stochastic import dropout

_Binary = Callable[[Tensor, Tensor], Tensor]


def ceil(x: Tensor) -> Tensor:
    return -(-x).map("Floor")


def round_to_even(x: Tensor) -> Tensor:
    below = x.map("Floor")
    is_odd = (below * 0.5).map("Floor").map("NotEqual", below * 0.5)
    return (x - below).map("Equal", 0.5).select(is_odd, x - below > 0.5).select(below + 1, below)


def _toward_zero(x: Tensor) -> Tensor:
    return (x < 0).select(ceil(x), x.map("Floor"))


def _wrapped(x: Tensor, dtype: DType) -> Tensor:
    """Whole numbers as a narrower type holds them."""
    if dtype.itemsize == 8 or x.is_folded:
        return retyped(x, dtype)
    wide, limits = retyped(x, FLOAT64), np.iinfo(dtype)
    return retyped(wide - ((wide - limits.min) / 2**limits.bits).map("Floor") * 2**limits.bits, dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype == BOOL and x.dtype != BOOL:
        return x.map("NotEqual", 0)
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return retyped(x, dtype)
    if x.is_real and is_known(x) and may_fold(x.shape):
        return constant(elements(x), dtype)
    return _wrapped(_toward_zero(x) if x.is_real else x, dtype)


def _cast(call: Call) -> Tensor:
    call.ignore("saturate", "round_mode")  # They concern only 8-bit floating point, which is refused.
    return cast(call[0], call[1].dtype if call.operator == "CastLike" else element_type(call.get("to")))


def _divide(left: Tensor, right: Tensor) -> Tensor:
    if left.is_real:
        return left / right
    if may_fold(sizes.broadcast_shape([left.shape, right.shape]), left, right):
        return folded(sizes.truncated, left.dtype, left, right)
    return retyped(_toward_zero(retyped(left, FLOAT64) / retyped(right, FLOAT64)), left.dtype)


def _modulo(call: Call) -> Tensor:
    left, right, takes_left_sign = call[0], call[1], call.get("fmod", 0)
    if may_fold(sizes.broadcast_shape([left.shape, right.shape]), left, right):
        divide = sizes.truncated if takes_left_sign else sizes.rounded_down
        return folded(lambda a, b: a - b * divide(a, b), left.dtype, left, right)
    a, b = retyped(left, FLOAT64), retyped(right, FLOAT64)
    # Dividing by an infinity leaves the dividend, where multiplying back would give NaN.
    rest = (a.map("Abs") < b.map("Abs")).select(a, a - _toward_zero(a / b) * b)
    if not takes_left_sign:
        rest = rest.select((rest < 0).map("NotEqual", b < 0), 0).select(rest + b, rest)
    return retyped(rest, left.dtype)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.shape == () and exponent.value is not None and exponent.value.item() in (2, 3):
        return base * base if exponent.value.item() == 2 else base * base * base
    real = base if base.is_real else retyped(base, FLOAT64)
    return cast(real.map("Pow", retyped(exponent, real.dtype)), base.dtype)


def _binary(function: _Binary) -> Converter:
    def convert(call: Call) -> Tensor:
        left, right = call[0], call[1]
        # Before opset 7, the right operand's axes could be paired with any run of the left one's.
        if call.opset < 7 and call.get("broadcast", 0) and (axis := call.get("axis", None)) is not None:
            right = unsqueeze(right, right.rank, left.rank - left.axis(axis) - right.rank)
        result = function(left, right)
        is_narrow = result.dtype.kind in "iu" and result.dtype.itemsize < 4
        return _wrapped(result, result.dtype) if is_narrow or result.dtype.kind == "u" else result

    return convert


def _mapping(function: str) -> _Binary:
    return lambda left, right: left.map(function, right)


def _unary(function: str) -> Converter:
    return lambda call: call[0].map(function)


def _variadic(function: str) -> Converter:
    return lambda call: reduce(_mapping(function), call.tensors())


def _elu(x: Tensor, alpha: float) -> Tensor:
    return (x < 0).select(x.map("min", 0).map("expm1") * alpha, x)


def _softplus(x: Tensor) -> Tensor:
    return x.map("LogPlus", 0)


ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Relu": (lambda x: x.map("ReLU"), {}),
    "Tanh": (lambda x: x.map("Tanh"), {}),
    "Sigmoid": (lambda x: x.map("StableSigmoid"), {}),
    "Softplus": (_softplus, {}),
    "Softsign": (lambda x: x / (x.map("Abs") + 1), {}),
    "Elu": (_elu, {"alpha": 1}),
    "Selu": (lambda x, alpha, gamma: _elu(x, alpha) * gamma, {"alpha": 1.67326319, "gamma": 1.05070102}),
    "LeakyRelu": (lambda x, alpha: (x < 0).select(x * alpha, x), {"alpha": 0.01}),
    "ThresholdedRelu": (lambda x, alpha: (x > alpha).select(x, 0), {"alpha": 1}),
    "HardSigmoid": (lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), {"alpha": 0.2, "beta": 0.5}),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).map("Tanh") * alpha, {"alpha": 1, "beta": 1}),
}
"""Each with its attributes and their defaults. Recurrent operators name them too."""


def _activation(call: Call) -> Tensor:
    function, defaults = ACTIVATIONS[call.operator]
    return function(call[0], *(float(call.get(name, default)) for name, default in defaults.items()))


def _parametric_relu(call: Call) -> Tensor:
    x, slope = call[0], call[1]
    slope = along(slope, 1, x.rank) if call.opset < 7 and slope.rank == 1 and x.rank > 2 else slope
    return (x < 0).select(x * slope, x)


def _clip(call: Call) -> Tensor:
    x = call[0]
    for position, name, function in ((1, "min", "max"), (2, "max", "min")):
        if (bound := call.optional(position) or call.get(name, None)) is not None:
            x = x.map(function, reshape(bound, ()) if isinstance(bound, Tensor) else bound)
    return x


def _is_infinite(call: Call) -> Tensor:
    x, signs = call[0], [sign for sign, name in ((1, "positive"), (-1, "negative")) if call.get(f"detect_{name}", 1)]
    return reduce(_mapping("max"), (x.map("Equal", sign * math.inf) for sign in signs), full(x.shape, 0, BOOL))


def _dropout(call: Call) -> list[Tensor]:
    """Before opset 12 it is active in training, like Plait's. Since then, an input says whether it is."""
    call.ignore("seed", "is_test")
    x, (rate,) = call[0], call.setting(1, "ratio", 0.5)
    if call.opset < 12 and not any(call.wanted[1:]):
        return [replace(x, source=dropout(x.variable, rate).output, value=None)]
    if rate and call.setting(2, default=False)[0]:
        raise UnsupportedError("it drops at random even outside training", hint="Export the model for inference.")
    return [x, full(x.shape, 1, BOOL)]


_FUNCTIONS = "Abs Acos Asin Asinh Atan Atanh Cos Cosh Exp Floor Sin Sinh Tan"
_BINARY = {"Add": "Plus", "Sub": "Minus", "Mul": "ElementTimes", "Equal": "Equal", "Less": "Less", "Greater": "Greater"}
_BINARY |= {"LessOrEqual": "LessEqual", "GreaterOrEqual": "GreaterEqual", "And": "min", "Or": "max", "Xor": "NotEqual"}

CONVERTERS: dict[str, Converter] = {
    **{name: _unary(name) for name in _FUNCTIONS.split()},
    **{name: _unary(name.lower()) for name in ("Log", "Log1p", "Expm1", "Sqrt", "Erf")},
    **{name: _binary(_mapping(function)) for name, function in _BINARY.items()},
    **dict.fromkeys(ACTIVATIONS, _activation),
    "Div": _binary(_divide),
    "Pow": _binary(_power),
    "Mod": _modulo,
    "Sum": _variadic("Plus"),
    "Max": _variadic("max"),
    "Min": _variadic("min"),
    "Mean": lambda call: reduce(_mapping("Plus"), call.tensors()) / len(call.items),
    "Neg": _unary("Negate"),
    "Not": lambda call: call[0].map("Equal", 0),
    "Ceil": lambda call: ceil(call[0]),
    "Round": lambda call: round_to_even(call[0]),
    "Sign": lambda call: (call[0] > 0).select(1, (call[0] < 0).select(-1, call[0])),
    "Reciprocal": lambda call: 1 / call[0],
    "Acosh": lambda call: (call[0] + (call[0] - 1).map("sqrt") * (call[0] + 1).map("sqrt")).map("log"),
    "IsNaN": lambda call: call[0].map("NotEqual", call[0]),
    "IsInf": _is_infinite,
    "Where": lambda call: call[0].select(call[1], call[2]),
    "PRelu": _parametric_relu,
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "Dropout": _dropout,
}
