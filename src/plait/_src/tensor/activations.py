"""Activations, and the normalisations that turn scores into distributions."""

from __future__ import annotations

import math

from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.value import Operand, Value
from plait._src.tensor.arithmetic import clip
from plait._src.tensor.elementary import exp, expm1, log, log1p, rsqrt, tanh
from plait._src.tensor.error_function import erfc
from plait._src.tensor.logic import equal, stop_gradient
from plait._src.tensor.operands import Axes, axes_of, axis_of, one_of, positions, real, reals
from plait._src.tensor.reductions import argmax, mean, var
from plait._src.tensor.series import unary_rule
from plait._src.tensor.traits import elementwise, public


@elementwise
def relu(x: Value) -> Value:
    return x.map("relu") if x.dtype.kind == "f" else x.map("max", 0)


@elementwise
def leaky_relu(x: Value, slope: Operand = 0.01) -> Value:
    x, slope = reals(x, slope)
    return x.map("less_equal", 0).select(x * slope, x)


@elementwise
def elu(x: Value, alpha: float = 1.0, input_scale: float = 1.0) -> Value:
    """`x`, or on the left `alpha * expm1(input_scale * x)`."""
    x = real(x)
    is_left = x.map("less_equal", 0)
    return is_left.select(expm1(is_left.select(x, 0) * input_scale) * alpha, x)


@elementwise
def sigmoid(x: Value) -> Value:
    return real(x).map("sigmoid")


@unary_rule
def _of_softplus(result: Value, x: Value, tangent: Value) -> Value:
    """The sigmoid, from the result alone, which is then all that a loop stores."""
    return tangent * -expm1(-result)


@elementwise
def softplus(x: Value) -> Value:
    x = real(x)
    return with_tangent(relu(x) + log1p(exp(-x.map("abs"))), _of_softplus, x)


@elementwise
def softsign(x: Value) -> Value:
    return real(x) / (real(x).map("abs") + 1)


@elementwise
def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return clip(real(x) * slope + offset, 0, 1, ties="last")


@public
@elementwise
def hard_swish(x: Value) -> Value:
    """`x * clip(x + 3, 0, 6) / 6`, element by element: a likeness of `silu` that needs no exponential.

    It is 0 up to -3, and `x` from 3 on.

    Example:
        >>> P.hard_swish([-1.5, 0, 1.5, 4]).eval().round(3)
        array([-0.375,  0.   ,  1.125,  4.   ], dtype=float32)
    """
    return real(x) * (clip(real(x) + 3, 0, 6, ties="last") / 6)


@public
@elementwise
def log_sigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, element by element. It stays exact where the sigmoid itself would underflow.

    Example:
        >>> P.log_sigmoid([-1000, 0]).eval().astype(float).round(3).tolist()
        [-1000.0, -0.693]
    """
    return -softplus(-real(x))


@public
@elementwise
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`, element by element. This activation is also called swish.

    Example:
        >>> P.silu([-1, 0, 1]).eval().round(3)
        array([-0.269,  0.   ,  0.731], dtype=float32)
    """
    return real(x) * sigmoid(x)


@public
@elementwise
def mish(x: Value) -> Value:
    """The activation `x * tanh(softplus(x))`, element by element.

    Example:
        >>> P.mish([-1, 0, 1]).eval().round(3)
        array([-0.303,  0.   ,  0.865], dtype=float32)
    """
    return real(x) * tanh(softplus(x))


@public
@elementwise
def gelu(x: Value, approximate: bool = False) -> Value:
    """The Gaussian error linear unit: each element of `x` times the chance that a standard normal number is below it.

    With `approximate`, the chance is taken to be `(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`. Choose that
    for weights that were trained with it.

    Example:
        >>> P.gelu([-1, 0, 1]).eval().round(3)
        array([-0.159,  0.   ,  0.841], dtype=float32)
        >>> P.layers.Dense(8, activation=P.gelu)(P.input_variable(4)).shape
        (8,)
    """
    x = real(x)
    one_of(approximate, "approximate", False, True)
    if approximate:
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def _below_largest(x: Value, axes: list[int]) -> Value:
    return x - stop_gradient(x.reduce("max", axes))


def softmax(x: Value, axis: Axes = -1) -> Value:
    axes = axes_of(x.shape, axis)
    exponentials = exp(_below_largest(real(x), axes))
    return exponentials * (1 / exponentials.sum(axes))


def log_softmax(x: Value, axis: Axes = -1) -> Value:
    axes = axes_of(x.shape, axis)
    shifted = _below_largest(real(x), axes)
    return shifted - log(exp(shifted).sum(axes))


def hardmax(x: Value, axis: int = -1) -> Value:
    """1 at the first largest element along an axis."""
    axis = axis_of(x.shape, axis)
    return equal(positions(x, axis), argmax(x, axis, keepdims=True)).cast(x.dtype)


def standardize(x: Value, axis: Axes = -1, epsilon: float = 0.0) -> Value:
    """With a mean of 0 and a variance of 1. `epsilon` is added to the variance."""
    return (real(x) - mean(x, axis, keepdims=True)) * rsqrt(var(x, axis, keepdims=True) + epsilon)
