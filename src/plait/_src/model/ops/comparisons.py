"""Comparing and choosing, element by element. Truth is 1 and falsehood is 0."""

from __future__ import annotations

from plait._src.base.errors import entry_point
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.ops.composing import as_operand, block
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.leaves import associative_multi_arg


@entry_point
def equal(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left` equals `right`, and 0 elsewhere. The operator `==` compares the objects instead.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.equal([1, 2, 3], 2).eval().tolist()
        [0.0, 1.0, 0.0]
    """
    return apply(Arithmetic("Equal"), left, right, name=name)


@entry_point
def not_equal(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left` differs from `right`, and 0 elsewhere. The operator `!=` compares the objects instead.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.not_equal([1, 2, 3], 2).eval().tolist()
        [1.0, 0.0, 1.0]
    """
    return apply(Arithmetic("NotEqual"), left, right, name=name)


@entry_point
def less(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left < right`, and 0 elsewhere.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.less([1, 2, 3], 2).eval().tolist()
        [1.0, 0.0, 0.0]
    """
    return apply(Arithmetic("Less"), left, right, name=name)


@entry_point
def less_equal(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left <= right`, and 0 elsewhere.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.less_equal([1, 2, 3], 2).eval().tolist()
        [1.0, 1.0, 0.0]
    """
    return apply(Arithmetic("LessEqual"), left, right, name=name)


@entry_point
def greater(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left > right`, and 0 elsewhere.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.greater([1, 2, 3], 2).eval().tolist()
        [0.0, 0.0, 1.0]
    """
    return apply(Arithmetic("Greater"), left, right, name=name)


@entry_point
def greater_equal(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """1 where `left >= right`, and 0 elsewhere.

    The operands broadcast against each other, and the result has their element type.

    Example:
        >>> P.greater_equal([1, 2, 3], 2).eval().tolist()
        [0.0, 1.0, 1.0]
    """
    return apply(Arithmetic("GreaterEqual"), left, right, name=name)


@entry_point
def element_not(x: TensorLike, name: str = "") -> Function:
    """1 where `x` is not positive, and 0 elsewhere. A negative number thus counts as false.

    Example:
        >>> P.element_not([-1, 0, 2]).eval().tolist()
        [1.0, 1.0, 0.0]
    """
    if spoken_dialect().is_cntk:  # It differs for NaN.
        return block("Not", lambda a: less_equal(a, 0), as_operand(x), name=name)
    return block("Not", lambda a: 1 - greater(a, 0), as_operand(x), name=name)


@entry_point
def element_and(x: TensorLike, y: TensorLike, name: str = "") -> Function:
    """1 where both `x` and `y` are positive, and 0 elsewhere. A negative number thus counts as false.

    Example:
        >>> P.element_and([1, 1, 0, -1], [2, 0, 0, 1]).eval().tolist()
        [1.0, 0.0, 0.0, 0.0]
    """
    return block("And", lambda a, b: greater(element_min(a, b), 0), x, y, name=name)


@entry_point
def element_or(x: TensorLike, y: TensorLike, name: str = "") -> Function:
    """1 where `x` or `y` is positive, and 0 elsewhere. A negative number thus counts as false.

    Example:
        >>> P.element_or([1, 1, 0, -1], [2, 0, 0, 0]).eval().tolist()
        [1.0, 1.0, 0.0, 0.0]
    """
    if spoken_dialect().is_cntk:  # It differs for NaN.
        return block("Or", lambda a, b: greater(element_max(a, b), 0), x, y, name=name)
    return block("Or", lambda a, b: element_max(greater(a, 0), greater(b, 0)), x, y, name=name)


@entry_point
def element_xor(x: TensorLike, y: TensorLike, name: str = "") -> Function:
    """1 where exactly one of `x` and `y` is positive, and 0 elsewhere. A negative number thus counts as false.

    Example:
        >>> P.element_xor([1, 1, 0, -1], [2, 0, 0, 1]).eval().tolist()
        [0.0, 1.0, 0.0, 1.0]
    """
    return block("Xor", lambda a, b: not_equal(greater(a, 0), greater(b, 0)), x, y, name=name)


@entry_point
def element_select(flag: TensorLike, value_if_true: TensorLike, value_if_false: TensorLike, name: str = "") -> Function:
    """`value_if_true` where `flag` is not zero, and `value_if_false` elsewhere.

    The three broadcast against each other. Each element's gradient goes to the value that was chosen.

    Example:
        >>> P.element_select([1, 0, -1], [10, 20, 30], 5).eval().tolist()
        [10.0, 5.0, 30.0]
    """
    return apply(Arithmetic("Select"), flag, value_if_true, value_if_false, name=name)


@associative_multi_arg
def element_max(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The largest of `left`, `right` and any `others`, element by element, or NaN if any is.

    The operands broadcast against each other. In a tie they share the derivative.

    Example:
        >>> P.element_max([1, 5, -3], [4, 2, -1], 0).eval().tolist()
        [4.0, 5.0, 0.0]
    """
    return apply(Arithmetic("ElementMax"), left, right, name=name)


@associative_multi_arg
def element_min(left: TensorLike, right: TensorLike, name: str = "") -> Function:
    """The smallest of `left`, `right` and any `others`, element by element, or NaN if any is.

    The operands broadcast against each other. In a tie they share the derivative.

    Example:
        >>> P.element_min([1, 5, 8], [4, 2, 9], 6).eval().tolist()
        [1.0, 2.0, 6.0]
    """
    return apply(Arithmetic("ElementMin"), left, right, name=name)


@entry_point
def clip(x: TensorLike, min_value: TensorLike, max_value: TensorLike, name: str = "") -> Function:
    """Each element of `x`, raised to `min_value` or lowered to `max_value` if it lies outside them.

    The bounds may be tensors, which broadcast against `x`. On a bound, that and `x` share the derivative.

    Example:
        >>> P.clip([-5, 0.5, 5], 0, 1).eval().tolist()
        [0.0, 0.5, 1.0]
    """
    return apply(Arithmetic("Clip"), x, min_value, max_value, name=name)


__all__ = [
    "clip",
    "element_and",
    "element_max",
    "element_min",
    "element_not",
    "element_or",
    "element_select",
    "element_xor",
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "not_equal",
]
