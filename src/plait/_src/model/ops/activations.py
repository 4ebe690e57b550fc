"""Activation functions."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, UnsupportedError, entry_point
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.ops.arithmetic import element_divide, log_add_exp
from plait._src.model.ops.comparisons import element_max, element_min, element_select, less
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.elementwise import Arithmetic


@entry_point
def sigmoid(x: TensorLike, name: str = "") -> Function:
    """The logistic function, `1 / (1 + exp(-x))`, element by element. It does not overflow for any `x`.

    Example:
        >>> P.sigmoid([-1000, 0, 1000]).eval().tolist()
        [0.0, 0.5, 1.0]
    """
    return unary(Arithmetic("StableSigmoid"), x, name)


@entry_point
def relu(x: TensorLike, name: str = "") -> Function:
    """`max(x, 0)`, element by element.

    Example:
        >>> P.relu([-2, 0, 3]).eval().tolist()
        [0.0, 0.0, 3.0]
    """
    return unary(Arithmetic("ReLU"), x, name)


@entry_point
def straight_through_impl(x: TensorLike, name: str = "") -> Function:
    """1 where `x` is positive and -1 elsewhere, for training networks of binary values.

    The gradient passes unchanged where `abs(x) <= 1`, and is 0 elsewhere.

    Example:
        >>> x = P.input_variable(3, needs_gradient=True)
        >>> y = P.straight_through_impl(x)
        >>> y.eval([[-2, 0, 0.5]]).tolist(), y.grad({x: [[-2, 0, 0.5]]}).tolist()
        ([[-1.0, -1.0, 1.0]], [[0.0, 1.0, 1.0]])
    """
    return unary(Arithmetic("StraightThrough"), x, name)


def _scale_negatives(factor: Any, x: Any) -> Function:
    return element_select(less(x, 0), x * factor, x)


@entry_point
def leaky_relu(x: TensorLike, alpha: float = 0.01, name: str = "") -> Function:
    """`x`, times the number `alpha` where it is negative. To learn the slope, use `param_relu`.

    Example:
        >>> P.leaky_relu([-2, 3], alpha=0.25).eval().tolist()
        [-0.5, 3.0]
    """
    slope = real_number(alpha, "alpha")
    return block("LeakyReLU", lambda a: _scale_negatives(slope, a), as_operand(x), name=name)


@entry_point
def param_relu(alpha: TensorLike, x: TensorLike, name: str = "") -> Function:
    """`x`, times `alpha` where it is negative. `alpha` is usually a parameter, and broadcasts against `x`.

    Example:
        >>> slopes = P.parameter(init=[0.5, 0.25, 0.25])
        >>> P.param_relu(slopes, [-2, -2, 3]).eval().tolist()
        [-1.0, -0.5, 3.0]
    """
    return block("PReLU", _scale_negatives, alpha, x, name=name)


@entry_point
def elu(x: TensorLike, alpha: float = 1.0, name: str = "") -> Function:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative. Far below 0 it nears `-alpha`.

    Example:
        >>> P.elu([-100, 0, 3], alpha=2).eval().tolist()
        [-2.0, 0.0, 3.0]
    """
    if real_number(alpha, "alpha") == 1:
        return unary(Arithmetic("ELU"), x, name)
    return block("ELU", lambda a: _scale_negatives(alpha, elu(a)), as_operand(x), name=name)


@entry_point
def selu(
    x: TensorLike, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = ""
) -> Function:
    """`scale * elu(x, alpha)`. With the defaults, normal inputs keep their mean of 0 and variance of 1.

    Example:
        >>> P.selu([-100, 1]).eval().round(3)
        array([-1.758,  1.051], dtype=float32)
    """
    factor = real_number(scale, "scale")
    return block("SELU", lambda a: elu(a, alpha) * factor, as_operand(x), name=name)


@entry_point
def softplus(x: TensorLike, steepness: float = 1, name: str = "") -> Function:
    """`log(1 + exp(steepness * x)) / steepness`, which nears `relu` as it gets steeper. `steepness` cannot be 0.

    Example:
        >>> P.softplus([-100, 0, 100]).eval().round(3)
        array([  0.   ,   0.693, 100.   ], dtype=float32)
    """
    if real_number(steepness, "the steepness") == 0:
        raise ArgumentError("the steepness of softplus cannot be 0")
    if steepness == 1:
        return block("Softplus", lambda a: log_add_exp(a, 0), as_operand(x), name=name)
    return block("softplus", lambda a: softplus(a * steepness) * (1 / steepness), as_operand(x), name=name)


@entry_point
def softsign(x: TensorLike, steepness: float = 1, name: str = "") -> Function:
    """`x / (1 + abs(x))`, element by element. Any `steepness` other than 1 is refused.

    Example:
        >>> P.softsign([-1, 0, 3]).eval().tolist()
        [-0.5, 0.0, 0.75]
    """
    if steepness != 1:
        raise UnsupportedError("softsign has no steepness other than 1", hint="Scale its operand instead.")
    return block("Softsign", lambda a: element_divide(a, abs(a) + 1), as_operand(x), name=name)


@entry_point
def hard_sigmoid(x: TensorLike, alpha: float, beta: float, name: str = "") -> Function:
    """`alpha * x + beta`, kept between 0 and 1. The slope `alpha` and the offset `beta` are plain numbers.

    Example:
        >>> P.hard_sigmoid([-4, 1, 4], 0.25, 0.5).eval().tolist()
        [0.0, 0.75, 1.0]
    """
    slope, offset = real_number(alpha, "alpha"), real_number(beta, "beta")
    return block("HardSigmoid", lambda a: element_max(element_min(a * slope + offset, 1), 0), as_operand(x), name=name)


__all__ = [
    "elu",
    "hard_sigmoid",
    "leaky_relu",
    "param_relu",
    "relu",
    "selu",
    "sigmoid",
    "softplus",
    "softsign",
    "straight_through_impl",
]
