"""Picking elements out of each row by indices of its own. The two primitives are each other's transposes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Site, expect
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


class _Indexed(Multilinear):
    """Of a vector and a vector of indices, for each row. An index outside its range means the nearest end."""

    def check(self, x: Type, indices: Type) -> None:
        are_vectors = len(x.shape) == len(indices.shape) == 1
        expect(are_vectors and x.is_dense and indices.dtype == INDEX and x.space == indices.space, self, x, indices)

    def is_differentiable(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class LookUp(_Indexed):
    def result_type(self, *operands: Type) -> Type:
        self.check(*operands)
        return operands[0].with_shape(operands[1].shape)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        x, indices = operands
        return np.take_along_axis(x, indices.clip(0, x.shape[1] - 1), 1)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(Tally(operands[0].shape[0]), operands[1])


@dataclass(frozen=True)
class Tally(_Indexed):
    """For each of `size` indices, the sum of the elements that have it."""

    size: Extent

    def result_type(self, *operands: Type) -> Type:
        self.check(*operands)
        return operands[0].with_shape((self.size,))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x, indices), (rows, size) = operands, at.shape
        places = indices.clip(0, size - 1) + size * np.arange(rows)[:, None]
        sums = np.zeros(rows * size, x.dtype)
        np.add.at(sums, places.reshape(-1), x.reshape(-1))
        return sums.reshape(at.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(LookUp(), operands[1])
