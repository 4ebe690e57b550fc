"""Comparing and choosing, element by element. Truth is 1 and falsehood is 0."""

from __future__ import annotations

from typing import Any

from plait._src.base.errors import entry_point
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.function import Function, apply
from plait._src.model.ops.composing import as_operand, block
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.leaves import associative_multi_arg


@entry_point
def equal(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left == right`, and 0 elsewhere."""
    return apply(Arithmetic("Equal"), left, right, name=name)


@entry_point
def not_equal(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left != right`, and 0 elsewhere."""
    return apply(Arithmetic("NotEqual"), left, right, name=name)


@entry_point
def less(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left < right`, and 0 elsewhere."""
    return apply(Arithmetic("Less"), left, right, name=name)


@entry_point
def less_equal(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left <= right`, and 0 elsewhere."""
    return apply(Arithmetic("LessEqual"), left, right, name=name)


@entry_point
def greater(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left > right`, and 0 elsewhere."""
    return apply(Arithmetic("Greater"), left, right, name=name)


@entry_point
def greater_equal(left: Any, right: Any, name: str = "") -> Function:
    """1 where `left >= right`, and 0 elsewhere."""
    return apply(Arithmetic("GreaterEqual"), left, right, name=name)


@entry_point
def element_not(x: Any, name: str = "") -> Function:
    """1 where `x` is not positive, and 0 elsewhere."""
    if spoken_dialect().is_cntk:  # It differs for NaN.
        return block("Not", lambda a: less_equal(a, 0), as_operand(x), name=name)
    return block("Not", lambda a: 1 - greater(a, 0), as_operand(x), name=name)


@entry_point
def element_and(x: Any, y: Any, name: str = "") -> Function:
    """1 where both are positive, and 0 elsewhere."""
    return block("And", lambda a, b: greater(element_min(a, b), 0), x, y, name=name)


@entry_point
def element_or(x: Any, y: Any, name: str = "") -> Function:
    """1 where either is positive, and 0 elsewhere."""
    if spoken_dialect().is_cntk:  # It differs for NaN.
        return block("Or", lambda a, b: greater(element_max(a, b), 0), x, y, name=name)
    return block("Or", lambda a, b: element_max(greater(a, 0), greater(b, 0)), x, y, name=name)


@entry_point
def element_xor(x: Any, y: Any, name: str = "") -> Function:
    """1 where exactly one is positive, and 0 elsewhere."""
    return block("Xor", lambda a, b: not_equal(greater(a, 0), greater(b, 0)), x, y, name=name)


@entry_point
def element_select(flag: Any, value_if_true: Any, value_if_false: Any, name: str = "") -> Function:
    """`value_if_true` where `flag` is not zero, and `value_if_false` elsewhere."""
    return apply(Arithmetic("Select"), flag, value_if_true, value_if_false, name=name)


@associative_multi_arg
def element_max(left: Any, right: Any, name: str = "") -> Function:
    """The largest of two or more operands, or NaN if any is. In a tie they share the derivative."""
    return apply(Arithmetic("ElementMax"), left, right, name=name)


@associative_multi_arg
def element_min(left: Any, right: Any, name: str = "") -> Function:
    """The smallest of two or more operands, or NaN if any is. In a tie they share the derivative."""
    return apply(Arithmetic("ElementMin"), left, right, name=name)


@entry_point
def clip(x: Any, min_value: Any, max_value: Any, name: str = "") -> Function:
    """`x`, raised to `min_value` or lowered to `max_value`. On a bound, the two share the derivative."""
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
