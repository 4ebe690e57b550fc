"""Primitives that rearrange the elements within each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, Trait, expect
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


def with_extent(shape: Shape, axis: int, extent: Extent) -> Shape:
    """The shape with another extent along one axis."""
    return (*shape[:axis], extent, *shape[axis + 1 :])


def split_axes(before: Shape, after: Shape) -> list[list[int]] | None:
    """For each axis before a reshape, the axes after it that it was split into; None if any axes merge."""
    groups: list[list[int]] = []
    remaining = [axis for axis, extent in enumerate(after) if extent != 1][::-1]
    for extent in before:
        group = []
        covered: Extent = 1
        while covered != extent:
            if not remaining:
                return None
            axis = remaining.pop()
            group.append(axis)
            covered = covered * after[axis]
        groups.append(group)
    return None if remaining else groups


@dataclass(frozen=True)
class Reshape(Multilinear):
    """The same elements in the same order, in another shape."""

    shape: Shape = field(repr=False)
    traits = Trait.IDENTITY

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_ELEMENTS if split_axes(operand.shape, self.shape) is None else None

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        # Sizes that differ only symbolically are covered by one of the program's requirements.
        difference = x.size - volume(self.shape)
        expect(x.is_dense and (difference == 0 or not isinstance(difference, int)), self, x)
        return x.with_shape(self.shape)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return operands[0].reshape(site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Reshape(operands[0].shape))


@dataclass(frozen=True)
class Transpose(Multilinear):
    """Axis i of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]
    traits = Trait.VIEW | Trait.KEEPS_ROWS | Trait.REREADS | Trait.KEEPS_CONSTANTS | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and sorted(self.order) == list(range(len(x.shape))), self, x)
        return x.with_shape(tuple(x.shape[axis] for axis in self.order))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return operands[0].transpose(0, *(axis + 1 for axis in self.order))

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.transpose(self.order.index(axis) for axis in range(len(self.order)))


@dataclass(frozen=True)
class Broadcast(Multilinear):
    """Repeats axes of one element. The rank stays."""

    shape: Shape = field(repr=False)
    traits = Trait.VIEW | Trait.REREADS | Trait.KEEPS_CONSTANTS | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and len(x.shape) == len(self.shape), self, x)
        expect(all(have in (1, want) for have, want in zip(x.shape, self.shape, strict=True)), self, x)
        return x.with_shape(self.shape)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.sum(axis for axis, extent in enumerate(operands[0].shape) if extent != self.shape[axis])


@dataclass(frozen=True)
class Slice(Multilinear):
    """The elements from `begin` up to `end` along one axis."""

    axis: int
    begin: Extent
    end: Extent
    traits = Trait.VIEW | Trait.KEEPS_ROWS | Trait.KEEPS_CONSTANTS | Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and 0 <= self.axis < len(x.shape), self, x)
        margins = (self.begin, self.end - self.begin, x.shape[self.axis] - self.end)
        expect(all(margin >= 0 for margin in margins if isinstance(margin, int)), self, x)
        return x.with_shape(with_extent(x.shape, self.axis, self.end - self.begin))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        begin, end = site.geometry.sizes((self.begin, self.end))
        index = [slice(None)] * x.ndim
        index[self.axis + 1] = slice(begin, end)
        return x[tuple(index)]

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.pad(self.axis, self.begin, operands[0].shape[self.axis] - self.end)


@dataclass(frozen=True)
class Concat(Primitive):
    """The operands, one after another along an axis."""

    axis: int
    traits = Trait.ACCUMULATES

    def bounds(self, shapes: Sequence[Shape]) -> list[tuple[Extent, Extent]]:
        """Where each operand begins and ends along the axis."""
        edges: list[Extent] = [0]
        for shape in shapes:
            edges.append(edges[-1] + shape[self.axis])
        return list(pairwise(edges))

    def result_type(self, *operands: Type) -> Type:
        first = operands[0]
        cross_sections = {x.with_shape(with_extent(x.shape, self.axis, 0)) for x in operands}
        expect(len(cross_sections) == 1 and first.is_dense and self.axis < len(first.shape), self, *operands)
        extent = sum(x.shape[self.axis] for x in operands)
        return first.with_shape(with_extent(first.shape, self.axis, extent))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis + 1)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        pieces = [x.full(0) if tangent is None else tangent for x, tangent in zip(operands, tangents, strict=True)]
        return result.build.apply(self, *pieces)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        begin, end = self.bounds([x.shape for x in operands])[position]
        return cotangent.apply(Slice(self.axis, begin, end))


@dataclass(frozen=True)
class Lattice:
    """The positions `offset + index . strides` in a flattened row, for every index within `shape`.

    Windows, strided slices, reversals and crops are all lattices. Its maker keeps it inside the row.
    """

    shape: Shape
    strides: Shape
    offset: Extent = 0

    def positions(self, geometry: Geometry) -> Array:
        positions = np.array(geometry.size(self.offset))
        for extent, stride in zip(geometry.sizes(self.shape), geometry.sizes(self.strides), strict=True):
            positions = positions[..., None] + stride * np.arange(extent)
        return positions

    def __str__(self) -> str:
        return f"{self.offset} + {self.shape} by {self.strides}"


@dataclass(frozen=True)
class Strided(Multilinear):
    """Reads a lattice."""

    lattice: Lattice
    traits = Trait.VIEW | Trait.KEEPS_CONSTANTS

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_ELEMENTS

    def result_type(self, *operands: Type) -> Type:
        expect(operands[0].is_dense, self, *operands)
        return operands[0].with_shape(self.lattice.shape)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        rows = x.reshape(len(x), math.prod(x.shape[1:]))
        return rows[:, self.lattice.positions(site.geometry)]

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Place(self.lattice, operands[0].shape))


@dataclass(frozen=True)
class Place(Multilinear):
    """Adds the operand onto a lattice within a row of zeros."""

    lattice: Lattice
    shape: Shape = field(repr=False)
    traits = Trait.ACCUMULATES

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and x.shape == self.lattice.shape, self, x)
        return x.with_shape(self.shape)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        rows = np.zeros((site.shape[0], site.geometry.size(volume(self.shape))), site.type.dtype)
        np.add.at(rows.T, self.lattice.positions(site.geometry), np.moveaxis(operands[0], 0, -1))
        return rows.reshape(site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Strided(self.lattice))
