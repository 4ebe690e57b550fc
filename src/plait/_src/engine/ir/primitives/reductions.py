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

UFUNCS: dict[str, Any] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def identity(function: str, dtype: DType) -> float:
    """What combining no elements gives."""
    if dtype.kind == "f":
        return {"add": 0.0, "max": -math.inf, "min": math.inf}[function]
    if dtype == BOOL:
        return {"add": 0, "max": 0, "min": 1}[function]
    limits = np.iinfo(dtype)
    return {"add": 0, "max": limits.min, "min": limits.max}[function]


def _can_combine(function: str, dtype: DType) -> bool:
    return function != "add" or dtype != BOOL


def accumulator(dtype: DType) -> DType:
    """The type in which the reference combines elements of this one."""
    return FLOAT64 if dtype.kind == "f" else dtype


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along some axes, which stay with one element. Every tied extreme gets the whole derivative."""

    function: str
    axes: tuple[int, ...]
    traits = Trait.ACCUMULATES

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and _can_combine(self.function, x.dtype), self, x)
        expect(all(0 <= axis < len(x.shape) for axis in self.axes), self, x)
        return x.with_shape(tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x.shape)))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        axes = tuple(axis + 1 for axis in self.axes)
        start = identity(self.function, x.dtype)
        combined = UFUNCS[self.function].reduce(x, axis=axes, dtype=accumulator(x.dtype), keepdims=True, initial=start)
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
        expect(x.is_dense and _can_combine(self.function, x.dtype), self, x)
        expect(self.groups is None or self.groups.target == x.space, self, x)
        return x.with_space(self.groups.source if self.groups else NONE)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        combine = UFUNCS[self.function]
        start = identity(self.function, x.dtype)
        wide = accumulator(x.dtype)
        if self.groups is None:
            return np.asarray(combine.reduce(x, axis=0, dtype=wide, keepdims=True, initial=start), x.dtype)
        groups = site.geometry.table(self.groups)
        has_group = groups >= 0
        result = np.full(site.shape, start, wide)
        combine.at(result, groups[has_group], x[has_group].astype(wide))
        return result.astype(x.dtype)

    def _spread(self, combined: Value, like: Value) -> Value:
        """For each row of `like`, the row that it was combined into."""
        return combined.gather_rows(self.groups) if self.groups else combined.broadcast_rows(like.space)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (x,) = operands
        (tangent,) = tangents
        assert tangent is not None
        if self.function != "add":
            tangent = x.map("equal", self._spread(result, x)).select(tangent, 0)
        return tangent.reduce_rows("add", self.groups)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        expect(self.function == "add", self, cotangent.type)
        return self._spread(cotangent, operands[0])
