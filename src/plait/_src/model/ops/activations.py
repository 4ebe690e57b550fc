"""Activation functions."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, UnsupportedError, entry_point
from plait._src.model.graph.function import Function
from plait._src.model.ops.arithmetic import element_divide, log_add_exp
from plait._src.model.ops.comparisons import element_max, element_min, element_select, less
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.elementwise import Arithmetic


@entry_point
def sigmoid(x: Any, name: str = "") -> Function:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return unary(Arithmetic("StableSigmoid"), x, name)


@entry_point
def relu(x: Any, name: str = "") -> Function:
    """`max(x, 0)`."""
    return unary(Arithmetic("ReLU"), x, name)


@entry_point
def straight_through_impl(x: Any, name: str = "") -> Function:
    """1 where `x` is positive and -1 elsewhere. The gradient passes unchanged where `abs(x) <= 1`."""
    return unary(Arithmetic("StraightThrough"), x, name)


def _scale_negatives(factor: Any, x: Any) -> Function:
    return element_select(less(x, 0), x * factor, x)


@entry_point
def leaky_relu(x: Any, alpha: float = 0.01, name: str = "") -> Function:
    """`x`, times `alpha` where it is negative."""
    slope = real_number(alpha, "alpha")
    return block("LeakyReLU", lambda a: _scale_negatives(slope, a), as_operand(x), name=name)


@entry_point
def param_relu(alpha: Any, x: Any, name: str = "") -> Function:
    """`x`, times `alpha` where it is negative. `alpha` is usually a parameter."""
    return block("PReLU", _scale_negatives, alpha, x, name=name)


@entry_point
def elu(x: Any, alpha: float = 1.0, name: str = "") -> Function:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""
    if real_number(alpha, "alpha") == 1:
        return unary(Arithmetic("ELU"), x, name)
    return block("ELU", lambda a: _scale_negatives(alpha, elu(a)), as_operand(x), name=name)


@entry_point
def selu(x: Any, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = "") -> Function:
    """`scale * elu(x, alpha)`. With the defaults it keeps a mean of 0 and a variance of 1."""
    factor = real_number(scale, "scale")
    return block("SELU", lambda a: elu(a, alpha) * factor, as_operand(x), name=name)


@entry_point
def softplus(x: Any, steepness: float = 1, name: str = "") -> Function:
    """`log(1 + exp(steepness * x)) / steepness`, which nears `relu` as it gets steeper."""
    if real_number(steepness, "the steepness") == 0:
        raise ArgumentError("the steepness of softplus cannot be 0")
    if steepness == 1:
        return block("Softplus", lambda a: log_add_exp(a, 0), as_operand(x), name=name)
    return block("softplus", lambda a: softplus(a * steepness) * (1 / steepness), as_operand(x), name=name)


@entry_point
def softsign(x: Any, steepness: float = 1, name: str = "") -> Function:
    """`x / (1 + abs(x))`. The steepness must be 1."""
    if steepness != 1:
        raise UnsupportedError("softsign has no steepness other than 1", hint="Scale its operand instead.")
    return block("Softsign", lambda a: element_divide(a, abs(a) + 1), as_operand(x), name=name)


@entry_point
def hard_sigmoid(x: Any, alpha: float, beta: float, name: str = "") -> Function:
    """`alpha * x + beta`, kept between 0 and 1."""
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
