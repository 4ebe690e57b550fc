"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.types import BOOL, INT64
from plait._src.formats.onnx.importing.arrays import along, as_real, cast, full, reshape, unsqueeze, wrapped
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.quantized import as_steps
from plait._src.formats.onnx.importing.tensors import Tensor, compute, retyped
from plait._src.model.ops.stochastic import dropout

_Binary = Callable[[Tensor, Tensor], Tensor]

_OF_REALS = {
    **{
        name: name.lower()
        for name in [
            "Cos",
            "Cosh",
            "Erf",
            "Exp",
            "Expm1",
            "Log",
            "Log1p",
            "Mish",
            "Reciprocal",
            "Sin",
            "Sinh",
            "Sqrt",
            "Tan",
        ]
    },
    **{f"A{name}": f"arc{name}" for name in ["cos", "cosh", "sin", "sinh", "tan", "tanh"]},
    "HardSwish": "hard_swish",
}
_UNARY = {
    "Abs": "absolute",
    "BitwiseNot": "invert",
    "Ceil": "ceil",
    "Floor": "floor",
    "IsNaN": "isnan",
    "Neg": "negative",
    "Not": "logical_not",
    "Round": "rint",
    "Sign": "sign",
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}
_SHIFTS = {"LEFT": "left_shift", "RIGHT": "right_shift"}
_VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}

ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    **{name: (partial(compute, name.lower()), {}) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
    "Elu": (lambda x, alpha: x.map("elu", alpha=alpha), {"alpha": 1}),
    "Selu": (lambda x, alpha, gamma: x.map("elu", alpha=alpha) * gamma, {"alpha": 1.67326319, "gamma": 1.05070102}),
    "LeakyRelu": (lambda x, alpha: x.map("leaky_relu", slope=alpha), {"alpha": 0.01}),
    "ThresholdedRelu": (lambda x, alpha: (x > alpha).select(x, 0), {"alpha": 1}),
    "HardSigmoid": (
        lambda x, alpha, beta: x.map("hard_sigmoid", slope=alpha, offset=beta),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).map("tanh") * alpha, {"alpha": 1, "beta": 1}),
}
"""Each with its attributes and their defaults. Recurrent operators name them too."""


def _activation(call: OperatorCall) -> Tensor:
    function, defaults = ACTIVATIONS[call.operator]
    return function(call[0], *(float(call.get(name, default)) for name, default in defaults.items()))


def _parametric_relu(call: OperatorCall) -> Tensor:
    x, slope = call[0], call[1]
    slope = along(slope, 1, x.rank) if call.opset < 7 and slope.rank == 1 and x.rank > 2 else slope
    return cast(as_real(x).map("leaky_relu", as_real(slope)), x.dtype)


def _cast(call: OperatorCall) -> Tensor:
    call.ignore("saturate", "round_mode")  # They concern only 8-bit floating point, which is refused.
    dtype = call[1].dtype if call.operator == "CastLike" else element_type(call.get("to"))
    return as_steps(call.model, call[0], dtype) if dtype.kind == "f" else cast(call[0], dtype)


def _binary(function: _Binary) -> Converter:
    def convert(call: OperatorCall) -> Tensor:
        left, right = call[0], call[1]
        # Before opset 7, the right operand's axes could be paired with any run of the left one's.
        if call.opset < 7 and call.get("broadcast", 0) and (axis := call.get("axis", None)) is not None:
            right = unsqueeze(right, right.rank, left.rank - left.axis(axis) - right.rank)
        return wrapped(function(left, right))

    return convert


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return left.map("divide" if left.is_real else "trunc_divide", right)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """The library has faster forms for some exponents, if it is given them as numbers."""
    is_fixed = not exponent.work and (exponent.source is None or exponent.source.is_constant)
    if base.is_real and is_fixed and exponent.shape == () and exponent.value is not None:
        return base.map("power", y=float(exponent.value))
    wide = as_real(base) if base.is_real or exponent.is_real else retyped(base, INT64)
    return cast(wide.map("power", retyped(exponent, wide.dtype)), base.dtype)


def _variadic(function: str, call: OperatorCall) -> Tensor:
    return reduce(partial(compute, function), call.tensors())


def _clip(call: OperatorCall) -> Tensor:
    x = call[0]
    for position, name, function in ((1, "min", "maximum"), (2, "max", "minimum")):
        if (bound := call.optional(position) or call.get(name, None)) is not None:
            x = x.map(function, reshape(bound, ()) if isinstance(bound, Tensor) else bound)
    return x


def _is_infinite(call: OperatorCall) -> Tensor:
    x, signs = call[0], [sign for sign, name in ((1, "positive"), (-1, "negative")) if call.get(f"detect_{name}", 1)]
    return reduce(partial(compute, "logical_or"), (x.map("equal", n * math.inf) for n in signs), full(x.shape, 0, BOOL))


def _dropout(call: OperatorCall) -> list[Tensor]:
    """Before opset 12 it is active in training, like Plait's. Since then, an input says whether it is."""
    call.ignore("seed", "is_test")
    x, (rate,) = call[0], call.setting(1, "ratio", 0.5)
    if call.opset < 12 and not any(call.wanted[1:]):
        return [replace(x, source=dropout(x.variable, rate).output, value=None)]
    if rate and call.setting(2, default=False)[0]:
        raise UnsupportedError("it drops at random even outside training", hint="Export the model for inference.")
    return [x, full(x.shape, 1, BOOL)]


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_OF_REALS, lambda call: cast(as_real(call[0]).map(_OF_REALS[call.operator]), call[0].dtype)),
    **dict.fromkeys(_UNARY, lambda call: wrapped(call[0].map(_UNARY[call.operator]))),
    **{name: _binary(partial(compute, function)) for name, function in _BINARY.items()},
    **{name: partial(_variadic, function) for name, function in _VARIADIC.items()},
    **dict.fromkeys(ACTIVATIONS, _activation),
    "Div": _binary(_divide),
    "Pow": _binary(_power),
    "BitShift": lambda call: wrapped(call[0].map(_SHIFTS[call.choice("direction", *_SHIFTS)], call[1])),
    "Mod": lambda call: call[0].map("fmod" if call.get("fmod", 0) else "remainder", call[1]),
    "Mean": lambda call: _variadic("add", call) / len(call.items),
    "IsInf": _is_infinite,
    "Where": lambda call: call[0].select(call[1], call[2]),
    "Gelu": lambda call: call[0].map("gelu", approximate=call.choice("approximate", "none", "tanh") == "tanh"),
    "PRelu": _parametric_relu,
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "Dropout": _dropout,
}
