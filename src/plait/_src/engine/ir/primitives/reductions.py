"""Sums, maxima and minima, within rows and across them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, Trait, expect
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import BOOL, FLOAT64, NONE, Array, DType, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

IDENTITIES = {"add": 0.0, "max": -math.inf, "min": math.inf}
UFUNCS: dict[str, Any] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def identity(function: str, dtype: DType) -> float:
    """What combining no elements gives."""
    if dtype.kind == "f":
        return IDENTITIES[function]
    lowest, highest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"add": 0, "max": lowest, "min": highest}[function]


def _can_combine(function: str, dtype: DType) -> bool:
    return function != "add" or dtype != BOOL


def _accumulator(dtype: DType) -> DType:
    return FLOAT64 if dtype.kind == "f" else dtype


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along some axes, which stay with one element. Every tied extreme gets the whole derivative."""

    function: str
    axes: tuple[int, ...]
    traits = Trait.ACCUMULATES

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(
            x.is_dense and _can_combine(self.function, x.dtype) and all(0 <= axis < len(x.shape) for axis in self.axes),
            self,
            x,
        )
        return x.with_shape(tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x.shape)))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x,) = operands
        axes, start = tuple(axis + 1 for axis in self.axes), identity(self.function, x.dtype)
        combined = UFUNCS[self.function].reduce(x, axes, _accumulator(x.dtype), keepdims=True, initial=start)
        return np.asarray(combined, x.dtype)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (tangent,) = tangents
        assert tangent is not None
        if self.function != "add":
            tangent = operands[0].map("equal", result).select(tangent, 0)
        return tangent.sum(self.axes)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        expect(self.function == "add", self, cotangent.type)
        return cotangent.broadcast_to(operands[0].shape)


@dataclass(frozen=True)
class ReduceRows(Primitive):
    """Combines each row into the row that `groups` gives for it, or without groups all rows into one."""

    function: str
    groups: RowMap | None
    is_row_local = False
    traits = Trait.ACCUMULATES

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(
            x.is_dense
            and _can_combine(self.function, x.dtype)
            and (self.groups is None or self.groups.target == x.space),
            self,
            x,
        )
        return x.with_space(self.groups.source if self.groups else NONE)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x,) = operands
        combine, start, wide = UFUNCS[self.function], identity(self.function, x.dtype), _accumulator(x.dtype)
        if self.groups is None:
            return np.asarray(combine.reduce(x, 0, wide, keepdims=True, initial=start), x.dtype)
        groups, result = at.geometry.table(self.groups), np.full(at.shape, start, wide)
        combine.at(result, groups[groups >= 0], x[groups >= 0].astype(wide))
        return result.astype(x.dtype)

    def _spread(self, combined: Value, like: Value) -> Value:
        return combined.gather_rows(self.groups) if self.groups else combined.broadcast_rows(like.space)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (x,), (tangent,) = operands, tangents
        assert tangent is not None
        if self.function != "add":
            tangent = x.map("equal", self._spread(result, x)).select(tangent, 0)
        return tangent.reduce_rows("add", self.groups)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        expect(self.function == "add", self, cotangent.type)
        return self._spread(cotangent, operands[0])
