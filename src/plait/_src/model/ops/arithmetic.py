"""Arithmetic and elementary functions, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.function import Function, apply, as_variable
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.leaves import associative_multi_arg


@associative_multi_arg
def plus(left: Any, right: Any, name: str = "") -> Function:
    """The sum of two or more operands, also written `left + right`."""
    return apply(Arithmetic("Plus"), left, right, name=name)


@entry_point
def minus(left: Any, right: Any, name: str = "") -> Function:
    """The difference, also written `left - right`."""
    return apply(Arithmetic("Minus"), left, right, name=name)


@associative_multi_arg
def element_times(left: Any, right: Any, name: str = "") -> Function:
    """The product of two or more operands element by element, also written `left * right`."""
    return apply(Arithmetic("ElementTimes"), left, right, name=name)


@entry_point
def element_divide(left: Any, right: Any, name: str = "") -> Function:
    """The quotient, also written `left / right`."""
    return apply(Arithmetic("ElementDivide"), left, right, name=name)


@associative_multi_arg
def log_add_exp(left: Any, right: Any, name: str = "") -> Function:
    """`log(exp(left) + exp(right))` for two or more operands, without overflow."""
    return apply(Arithmetic("LogPlus"), left, right, name=name)


@entry_point
def pow(base: Any, exponent: Any, name: str = "") -> Function:
    """The power, also written `base ** exponent`."""
    return apply(Arithmetic("Pow"), base, exponent, name=name)


def _terms(title: str, operands: Sequence[Any]) -> list[Any]:
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not listed:
        raise ArgumentError(f"{title} needs at least one operand")
    return [x for operand in listed for x in (operand.outputs if isinstance(operand, Function) else [operand])]


def _total(*terms: Any) -> Function:
    return plus(*terms) if len(terms) > 1 else apply(Arithmetic("Pass"), *terms)


@entry_point
def sum(*operands: Any, name: str = "") -> Function:
    """The sum of the operands, which may also be given as one list."""
    return block("Sum", _total, *_terms("sum", operands), name=name)


@entry_point
def mean(*operands: Any, name: str = "") -> Function:
    """The mean of the operands, which may also be given as one list."""
    return block("Mean", lambda *terms: _total(*terms) * (1 / len(terms)), *_terms("mean", operands), name=name)


@entry_point
def floor(arg: Any, name: str = "") -> Function:
    """The nearest whole number that is not larger."""
    return apply(Arithmetic("Floor"), arg, name=name)


@entry_point
def ceil(arg: Any, name: str = "") -> Function:
    """The nearest whole number that is not smaller."""
    return negate(floor(-as_variable(arg)), name)


@entry_point
def round(arg: Any, name: str = "") -> Function:
    """The nearest whole number. Halves go upward."""
    if spoken_dialect().is_cntk:
        return floor(as_variable(arg) + 0.5, name)
    return apply(Arithmetic("Round"), arg, name=name)


@entry_point
def square(x: Any, name: str = "") -> Function:
    """`x * x`."""
    operand = as_operand(x)
    return element_times(operand, operand, name)


@entry_point
def negate(x: Any, name: str = "") -> Function:
    """The negative, also written `-x`."""
    return unary(Arithmetic("Negate"), x, name)


@entry_point
def abs(x: Any, name: str = "") -> Function:
    """The absolute value."""
    return unary(Arithmetic("Abs"), x, name)


@entry_point
def reciprocal(x: Any, name: str = "") -> Function:
    """`1 / x`."""
    return unary(Arithmetic("Reciprocal"), x, name)


@entry_point
def sqrt(x: Any, name: str = "") -> Function:
    """The square root. That of a negative number is NaN."""
    return unary(Arithmetic("Sqrt"), x, name)


def root_of_squares(x: Any) -> Function:
    """`sqrt` for a norm or a deviation, whose derivative at the origin is taken to be 0."""
    return unary(Arithmetic("RootOfSquares"), x, "")


@entry_point
def exp(x: Any, name: str = "") -> Function:
    """The exponential."""
    return unary(Arithmetic("Exp"), x, name)


@entry_point
def log(x: Any, name: str = "") -> Function:
    """The natural logarithm. That of 0 is minus infinity, and that of a negative number is NaN."""
    return unary(Arithmetic("Log"), x, name)


@entry_point
def sin(x: Any, name: str = "") -> Function:
    """The sine."""
    return unary(Arithmetic("Sin"), x, name)


@entry_point
def cos(x: Any, name: str = "") -> Function:
    """The cosine."""
    return unary(Arithmetic("Cos"), x, name)


@entry_point
def tan(x: Any, name: str = "") -> Function:
    """The tangent."""
    return unary(Arithmetic("Tan"), x, name)


@entry_point
def asin(x: Any, name: str = "") -> Function:
    """The inverse sine."""
    return unary(Arithmetic("Asin"), x, name)


@entry_point
def acos(x: Any, name: str = "") -> Function:
    """The inverse cosine."""
    return unary(Arithmetic("Acos"), x, name)


@entry_point
def atan(x: Any, name: str = "") -> Function:
    """The inverse tangent."""
    return unary(Arithmetic("Atan"), x, name)


@entry_point
def sinh(x: Any, name: str = "") -> Function:
    """The hyperbolic sine."""
    return unary(Arithmetic("Sinh"), x, name)


@entry_point
def cosh(x: Any, name: str = "") -> Function:
    """The hyperbolic cosine."""
    return unary(Arithmetic("Cosh"), x, name)


@entry_point
def tanh(x: Any, name: str = "") -> Function:
    """The hyperbolic tangent."""
    return unary(Arithmetic("Tanh"), x, name)


@entry_point
def asinh(x: Any, name: str = "") -> Function:
    """The inverse hyperbolic sine."""
    return unary(Arithmetic("Asinh"), x, name)


@entry_point
def atanh(x: Any, name: str = "") -> Function:
    """The inverse hyperbolic tangent."""
    return unary(Arithmetic("Atanh"), x, name)


__all__ = [
    "abs",
    "acos",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "element_divide",
    "element_times",
    "exp",
    "floor",
    "log",
    "log_add_exp",
    "mean",
    "minus",
    "negate",
    "plus",
    "pow",
    "reciprocal",
    "round",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "sum",
    "tan",
    "tanh",
]
