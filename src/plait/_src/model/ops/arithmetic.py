"""Arithmetic and elementary functions, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.function import Function, TensorLike, apply, as_variable
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.leaves import associative_multi_arg


@associative_multi_arg
def plus(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The sum of `left`, `right` and any `others`, element by element. It is also written `left + right`.

    The operands broadcast against each other.

    Example:
        >>> P.plus([[10], [20]], [1, 2], 100).eval().tolist()
        [[111.0, 112.0], [121.0, 122.0]]
    """
    return apply(Arithmetic("Plus"), left, right, name=name)


@entry_point
def minus(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The difference, element by element. It is also written `left - right`.

    The operands broadcast against each other.

    Example:
        >>> P.minus([5, 7], 2).eval().tolist()
        [3.0, 5.0]
    """
    return apply(Arithmetic("Minus"), left, right, name=name)


@associative_multi_arg
def element_times(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The product of `left`, `right` and any `others`, element by element. It is also written `left * right`.

    The operands broadcast against each other. For the matrix product, use `times`.

    Example:
        >>> P.element_times([1, 2], [3, 4], 10).eval().tolist()
        [30.0, 80.0]
    """
    return apply(Arithmetic("ElementTimes"), left, right, name=name)


@entry_point
def element_divide(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The quotient, element by element. It is also written `left / right`.

    The operands broadcast against each other. Integers give a floating result. Dividing by zero gives an infinity, or
    NaN for `0 / 0`.

    Example:
        >>> P.element_divide([1, 3], [2, 4]).eval().tolist()
        [0.5, 0.75]
    """
    return apply(Arithmetic("ElementDivide"), left, right, name=name)


@associative_multi_arg
def log_add_exp(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """`log(exp(left) + exp(right))` without overflow, element by element. Any `others` are further terms of the sum.

    The operands broadcast against each other.

    Example:
        >>> round(P.log_add_exp(1000, 1000).eval().item(), 2)
        1000.69
    """
    return apply(Arithmetic("LogPlus"), left, right, name=name)


@entry_point
def pow(base: TensorLike, exponent: TensorLike, name: str = "") -> Function:
    """The power, element by element. It is also written `base ** exponent`.

    The operands broadcast against each other. A negative base with a fractional exponent gives NaN.

    Example:
        >>> P.pow([-3, 4], 2).eval().tolist()
        [9.0, 16.0]
    """
    return apply(Arithmetic("Pow"), base, exponent, name=name)


def _terms(title: str, operands: Sequence[Any]) -> list[Any]:
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not listed:
        raise ArgumentError(f"{title} needs at least one operand")
    return [x for operand in listed for x in (operand.outputs if isinstance(operand, Function) else [operand])]


def _total(*terms: Any) -> Function:
    return plus(*terms) if len(terms) > 1 else apply(Arithmetic("Pass"), *terms)


@entry_point
def sum(*operands: TensorLike | Sequence[TensorLike], name: str = "") -> Function:
    """The sum of the `operands`, element by element. To sum along an axis, use `reduce_sum`.

    They broadcast against each other, and may also be given as one list. A function counts as all its outputs.

    Example:
        >>> P.sum([1, 2], [3, 4], 10).eval().tolist()
        [14.0, 16.0]
    """
    return block("Sum", _total, *_terms("sum", operands), name=name)


@entry_point
def mean(*operands: TensorLike | Sequence[TensorLike], name: str = "") -> Function:
    """The mean of the `operands`, element by element. For the mean along an axis, use `reduce_mean`.

    They broadcast against each other, and may also be given as one list. A function counts as all its outputs.

    Example:
        >>> P.mean([1, 2], [3, 6]).eval().tolist()
        [2.0, 4.0]
    """
    return block("Mean", lambda *terms: _total(*terms) * (1 / len(terms)), *_terms("mean", operands), name=name)


@entry_point
def floor(arg: TensorLike, name: str = "") -> Function:
    """Each element of `arg`, rounded down to a whole number. The gradient is 0.

    Example:
        >>> P.floor([-1.5, 1.5, 2]).eval().tolist()
        [-2.0, 1.0, 2.0]
    """
    return apply(Arithmetic("Floor"), arg, name=name)


@entry_point
def ceil(arg: TensorLike, name: str = "") -> Function:
    """Each element of `arg`, rounded up to a whole number. The gradient is 0.

    Example:
        >>> P.ceil([-1.5, 1.5, 2]).eval().tolist()
        [-1.0, 2.0, 2.0]
    """
    return negate(floor(-as_variable(arg)), name)


@entry_point
def round(arg: TensorLike, name: str = "") -> Function:
    """The nearest whole number to each element of `arg`. Halves go upward, and the gradient is 0.

    Example:
        >>> P.round([-1.5, 0.4, 1.5, 2.5]).eval().tolist()
        [-1.0, 0.0, 2.0, 3.0]
    """
    if spoken_dialect().is_cntk:
        return floor(as_variable(arg) + 0.5, name)
    return apply(Arithmetic("Round"), arg, name=name)


@entry_point
def square(x: TensorLike, name: str = "") -> Function:
    """`x * x`, element by element.

    Example:
        >>> P.square([-3, 0.5]).eval().tolist()
        [9.0, 0.25]
    """
    operand = as_operand(x)
    return element_times(operand, operand, name)


@entry_point
def negate(x: TensorLike, name: str = "") -> Function:
    """Each element of `x` with its sign changed. It is also written `-x`.

    Example:
        >>> P.negate([-3, 2]).eval().tolist()
        [3.0, -2.0]
    """
    return unary(Arithmetic("Negate"), x, name)


@entry_point
def abs(x: TensorLike, name: str = "") -> Function:
    """The absolute value of each element of `x`. It is also written `abs(x)`.

    Example:
        >>> P.abs([-3, 2]).eval().tolist()
        [3.0, 2.0]
    """
    return unary(Arithmetic("Abs"), x, name)


@entry_point
def reciprocal(x: TensorLike, name: str = "") -> Function:
    """`1 / x`, element by element. That of 0 is infinite.

    Example:
        >>> P.reciprocal([-2, 4]).eval().tolist()
        [-0.5, 0.25]
    """
    return unary(Arithmetic("Reciprocal"), x, name)


@entry_point
def sqrt(x: TensorLike, name: str = "") -> Function:
    """The square root of each element of `x`. That of a negative number is NaN.

    Example:
        >>> P.sqrt([0, 9, 0.25]).eval().tolist()
        [0.0, 3.0, 0.5]
    """
    return unary(Arithmetic("Sqrt"), x, name)


def root_of_squares(x: Any) -> Function:
    """`sqrt` for a norm or a deviation, whose derivative at the origin is taken to be 0."""
    return unary(Arithmetic("RootOfSquares"), x, "")


@entry_point
def exp(x: TensorLike, name: str = "") -> Function:
    """`e` to the power of `x`, element by element.

    Example:
        >>> P.exp([-1, 0, 1]).eval().round(3)
        array([0.368, 1.   , 2.718], dtype=float32)
    """
    return unary(Arithmetic("Exp"), x, name)


@entry_point
def log(x: TensorLike, name: str = "") -> Function:
    """The natural logarithm of each element of `x`. That of 0 is minus infinity, and that of a negative number is NaN.

    Example:
        >>> P.log([1, 2, 10]).eval().round(3)
        array([0.   , 0.693, 2.303], dtype=float32)
    """
    return unary(Arithmetic("Log"), x, name)


@entry_point
def sin(x: TensorLike, name: str = "") -> Function:
    """The sine of each element of `x`, in radians.

    Example:
        >>> P.sin([0, np.pi / 6, np.pi / 2]).eval().round(3).tolist()
        [0.0, 0.5, 1.0]
    """
    return unary(Arithmetic("Sin"), x, name)


@entry_point
def cos(x: TensorLike, name: str = "") -> Function:
    """The cosine of each element of `x`, in radians.

    Example:
        >>> P.cos([0, np.pi / 3, np.pi]).eval().round(3).tolist()
        [1.0, 0.5, -1.0]
    """
    return unary(Arithmetic("Cos"), x, name)


@entry_point
def tan(x: TensorLike, name: str = "") -> Function:
    """The tangent of each element of `x`, in radians.

    Example:
        >>> P.tan([0, np.pi / 4]).eval().round(3).tolist()
        [0.0, 1.0]
    """
    return unary(Arithmetic("Tan"), x, name)


@entry_point
def asin(x: TensorLike, name: str = "") -> Function:
    """The angle from -pi/2 to pi/2 whose sine is `x`, element by element. Outside -1 to 1 it is NaN.

    Example:
        >>> np.degrees(P.asin([-1, 0.5]).eval()).round().tolist()
        [-90.0, 30.0]
    """
    return unary(Arithmetic("Asin"), x, name)


@entry_point
def acos(x: TensorLike, name: str = "") -> Function:
    """The angle from 0 to pi whose cosine is `x`, element by element. Outside -1 to 1 it is NaN.

    Example:
        >>> np.degrees(P.acos([-1, 0.5]).eval()).round().tolist()
        [180.0, 60.0]
    """
    return unary(Arithmetic("Acos"), x, name)


@entry_point
def atan(x: TensorLike, name: str = "") -> Function:
    """The angle from -pi/2 to pi/2 whose tangent is `x`, element by element.

    Example:
        >>> np.degrees(P.atan([1, np.inf]).eval()).round().tolist()
        [45.0, 90.0]
    """
    return unary(Arithmetic("Atan"), x, name)


@entry_point
def sinh(x: TensorLike, name: str = "") -> Function:
    """The hyperbolic sine, `(exp(x) - exp(-x)) / 2`, element by element.

    Example:
        >>> P.sinh([0, np.log(2)]).eval().round(3).tolist()
        [0.0, 0.75]
    """
    return unary(Arithmetic("Sinh"), x, name)


@entry_point
def cosh(x: TensorLike, name: str = "") -> Function:
    """The hyperbolic cosine, `(exp(x) + exp(-x)) / 2`, element by element.

    Example:
        >>> P.cosh([0, np.log(2)]).eval().round(3).tolist()
        [1.0, 1.25]
    """
    return unary(Arithmetic("Cosh"), x, name)


@entry_point
def tanh(x: TensorLike, name: str = "") -> Function:
    """The hyperbolic tangent of each element of `x`, which lies between -1 and 1.

    Example:
        >>> P.tanh([-100, 0, 1]).eval().round(3)
        array([-1.   ,  0.   ,  0.762], dtype=float32)
    """
    return unary(Arithmetic("Tanh"), x, name)


@entry_point
def asinh(x: TensorLike, name: str = "") -> Function:
    """The inverse hyperbolic sine, `log(x + sqrt(x * x + 1))`, element by element.

    Example:
        >>> P.asinh([0, 0.75]).eval().round(3)
        array([0.   , 0.693], dtype=float32)
    """
    return unary(Arithmetic("Asinh"), x, name)


@entry_point
def atanh(x: TensorLike, name: str = "") -> Function:
    """The inverse hyperbolic tangent of each element of `x`. It is infinite at -1 and 1, and NaN beyond them.

    Example:
        >>> P.atanh([0, 0.6]).eval().round(3)
        array([0.   , 0.693], dtype=float32)
    """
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
