"""Primitives without operands."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, Trait
from plait._src.engine.ir.sizes import Extent, Shape
from plait._src.engine.ir.tables import RowTable
from plait._src.engine.ir.types import INDEX, NONE, Array, DType, Type


@dataclass(frozen=True)
class Input(Primitive):
    """One of the program's arguments."""

    position: int
    type: Type = field(repr=False)
    traits = Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        return self.type


@dataclass(frozen=True)
class Declared(Primitive):
    """A forward reference. It exists only inside a builder."""

    type: Type


@dataclass(frozen=True)
class Fill(Primitive):
    """One number everywhere."""

    value: float
    type: Type = field(repr=False)
    sign: float = field(repr=False)  # Keeps 0.0 and -0.0 apart, which compare equal.
    traits = Trait.GENERATED | Trait.FREE

    @staticmethod
    def of(value: float, type: Type) -> Fill:
        with np.errstate(over="ignore"):
            rounded = type.dtype.type(value).item()
        return Fill(rounded, type, math.copysign(1, rounded))

    def result_type(self, *operands: Type) -> Type:
        return self.type

    def evaluate(self, site: Site, *operands: Any) -> Array:
        return np.broadcast_to(np.array(self.value, self.type.dtype), site.shape)


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element's index along one axis."""

    shape: Shape = field(repr=False)
    axis: int
    traits = Trait.GENERATED | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        return Type(INDEX, NONE, self.shape)

    def evaluate(self, site: Site, *operands: Any) -> Array:
        indices = np.arange(site.shape[self.axis + 1], dtype=INDEX)
        later_axes = (1,) * len(self.shape[self.axis + 1 :])
        return np.broadcast_to(indices.reshape(-1, *later_axes), site.shape)


@dataclass(frozen=True)
class RowIndex(Primitive):
    """Each row's entry in a table, such as its step."""

    table: RowTable
    traits = Trait.GENERATED | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        return Type(INDEX, self.table.target, ())

    def evaluate(self, site: Site, *operands: Any) -> Array:
        return site.geometry.table(self.table)[site.rows].astype(INDEX)


@dataclass(frozen=True)
class SizeOf(Primitive):
    """A run-time size, as a scalar."""

    extent: Extent
    dtype: DType = field(repr=False)
    traits = Trait.GENERATED | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        return Type(self.dtype, NONE, ())

    def evaluate(self, site: Site, *operands: Any) -> Array:
        return np.full(1, site.geometry.size(self.extent), self.dtype)
