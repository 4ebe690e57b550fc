"""Primitives that work element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, SameValue, Site, Trait, expect
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.types import ELEMENT_TYPES, Array, DType, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

_LINEAR_POSITIONS = {"add": (0, 1), "sub": (0, 1), "neg": (0,), "mul": (0, 1), "div": (0,), "select": (1, 2)}


@dataclass(frozen=True)
class Map(Primitive):
    """One of `FUNCTIONS`, on operands that all have the result's type."""

    function: str
    traits = Trait.ARITHMETIC

    @property
    def cost(self) -> int:
        return FUNCTIONS[self.function].cost

    def result_type(self, *operands: Type) -> Type:
        function = FUNCTIONS[self.function]
        first = operands[0]
        expect(len(operands) == len(function.derivatives), self, *operands)
        expect(first.is_dense and first.dtype.kind in function.kinds, self, *operands)
        expect(all(x == first for x in operands), self, *operands)
        return first

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function].meaning(*operands), site.type.dtype)

    def is_differentiable(self, position: int) -> bool:
        return FUNCTIONS[self.function].derivatives[position] is not None

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        terms = []
        for rule, tangent in zip(FUNCTIONS[self.function].derivatives, tangents, strict=True):
            if rule is not None and tangent is not None:
                terms.append(rule(tangent, result, *operands))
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


def converted(x: Array, dtype: DType) -> Array:
    """The meaning of `Cast`."""
    if x.dtype.kind != "f" or dtype.kind != "i":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    wide = x.astype(np.float64)
    too_large = wide >= 2.0 ** (limits.bits - 1)
    fitting = np.where(too_large | np.isnan(wide), 0, wide).clip(limits.min, None)
    return np.where(too_large, limits.max, fitting.astype(dtype))


@dataclass(frozen=True)
class Cast(Multilinear):
    """Conversion to another element type. All but zero is true.

    From floating point to an integer it rounds towards zero, saturates, and maps NaN to 0.
    """

    dtype: DType
    traits = Trait.ARITHMETIC

    def result_type(self, *operands: Type) -> Type:
        expect(self.dtype in ELEMENT_TYPES, self, *operands)
        return operands[0].with_dtype(self.dtype)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return converted(operands[0], self.dtype)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.cast(operands[0].dtype)


@dataclass(frozen=True)
class StopGradient(SameValue):
    """The operand's value, with no derivative."""

    traits = Trait.IDENTITY

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class Mark(SameValue):
    """The operand's value, kept apart from every equal value so that a derivative can be taken at just this one.

    It has served once that derivative is built, and the simplifier removes it.
    """

    name: str
    traits = Trait.IDENTITY

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return tangents[0]
