"""Primitives that work element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, expect
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.types import INDEX, Array, DType, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

_LINEAR_POSITIONS = {"add": (0, 1), "sub": (0, 1), "neg": (0,), "mul": (0, 1), "div": (0,), "select": (1, 2)}


@dataclass(frozen=True)
class Map(Primitive):
    """One of `FUNCTIONS`, on operands that all have the result's type."""

    function: str

    def result_type(self, *operands: Type) -> Type:
        first, arity = operands[0], len(FUNCTIONS[self.function].derivatives)
        expect(len(operands) == arity and first.is_dense and all(x == first for x in operands), self, *operands)
        return first

    def evaluate(self, at: Site, *operands: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function].meaning(*operands), at.type.dtype)

    def is_differentiable(self, position: int) -> bool:
        return FUNCTIONS[self.function].derivatives[position] is not None

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        pairs = zip(FUNCTIONS[self.function].derivatives, tangents, strict=True)
        terms = [rule(tangent, result, *operands) for rule, tangent in pairs if rule and tangent is not None]
        total: Value = functools.reduce(operator.add, terms)
        return total

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        rule = FUNCTIONS[self.function].derivatives[position]
        if rule is None or position not in _LINEAR_POSITIONS.get(self.function, ()):
            return super().transpose(cotangent, operands, position)
        # A linear map's matrix is diagonal, so its derivative is its own transpose, and ignores the result.
        return rule(cotangent, cotangent, *operands)

    def __str__(self) -> str:
        return self.function


@dataclass(frozen=True)
class Cast(Multilinear):
    """Conversion to another element type. To an index it rounds towards zero, saturates, and maps NaN to 0."""

    dtype: DType

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_dtype(self.dtype)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x,) = operands
        if self.dtype == INDEX:
            x = np.nan_to_num(x.astype(np.float64)).clip(-(2**31), 2**31 - 1)
        return x.astype(self.dtype)

    def is_differentiable(self, position: int) -> bool:
        return self.dtype != INDEX

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.cast(operands[0].dtype)


@dataclass(frozen=True)
class StopGradient(Primitive):
    """The operand's value, with no derivative."""

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, at: Site, *operands: Array) -> Array:
        return operands[0]

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class Mark(Primitive):
    """The operand's value, kept apart from every equal value so that a derivative can be taken at just this one.

    It has served once that derivative is built, and the simplifier removes it.
    """

    name: str

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, at: Site, *operands: Array) -> Array:
        return operands[0]

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return tangents[0]
