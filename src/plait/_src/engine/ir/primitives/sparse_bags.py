"""Host primitives that keep an operand sparse where the plain products cannot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class ReshapeSparse(Primitive):
    """A sparse value's elements in another shape."""

    shape: Shape = field(repr=False)

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_shape(self.shape)

    def evaluate(self, site: Site, *operands: Any) -> Any:
        return operands[0].reshape(math.prod(site.shape[:-1]), site.shape[-1]).tocsr()

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class _OverSparseFrames(Multilinear):
    """The second operand is a sequence of sparse vectors."""

    owners: Owner
    is_row_local = False

    def is_differentiable(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class WeightedBags(_OverSparseFrames):
    """For each sequence, the sum of the outer products of its frames' weights (m,) and sparse vectors (n,)."""

    def result_type(self, *operands: Type) -> Type:
        weights, vectors = operands
        return Type(weights.dtype, self.owners.source, (*weights.shape, *vectors.shape))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        weights, vectors = operands
        entries = vectors.tocoo()
        bags = np.zeros(site.shape, site.type.dtype)
        owners = site.geometry.table(self.owners)[entries.row]
        np.add.at(bags.transpose(0, 2, 1), (owners, entries.col), weights[entries.row] * entries.data[:, None])
        return bags

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(BagScores(self.owners), operands[1])


@dataclass(frozen=True)
class BagScores(_OverSparseFrames):
    """For each frame, its sequence's matrix (m, n) times its sparse vector (n,)."""

    def result_type(self, *operands: Type) -> Type:
        bags, vectors = operands
        return Type(bags.dtype, vectors.space, bags.shape[:1])

    def evaluate(self, site: Site, *operands: Any) -> Array:
        bags, vectors = operands
        entries = vectors.tocoo()
        scores = np.zeros(site.shape, site.type.dtype)
        owners = site.geometry.table(self.owners)[entries.row]
        np.add.at(scores, entries.row, bags[owners, :, entries.col] * entries.data[:, None])
        return scores

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(WeightedBags(self.owners), operands[1])
