"""Matrix products. The two of them are each other's transposes, and their left operand may be sparse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, Trait, expect
from plait._src.engine.ir.types import FLOAT64, NONE, Array, Storage, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


_MOST_SPARSE_TERMS = 1 << 15
"""SciPy adds one term after another, so more than these would drift in float32."""


def _as_matrix(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if isinstance(x, np.ndarray) else x


@dataclass(frozen=True)
class Product(Multilinear):
    """Rows of shape (..., k) times one matrix (k, n)."""

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_ROWS

    def result_type(self, *operands: Type) -> Type:
        x, weights = operands
        is_matrix = weights.is_dense and weights.space == NONE and len(weights.shape) == 2
        expect(is_matrix and x.shape[-1:] == weights.shape[:1] and x.dtype == weights.dtype, self, x, weights)
        return Type(x.dtype, x.space, (*x.shape[:-1], weights.shape[1]))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        x, weights = operands
        return np.asarray(_as_matrix(x) @ weights[0]).reshape(site.shape)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        x, weights = operands
        return cotangent @ weights.transpose((1, 0)) if position == 0 else x.outer(cotangent)


@dataclass(frozen=True)
class Outer(Multilinear):
    """The outer products of (..., k) and (..., n), summed over rows and leading axes: a weight's gradient."""

    is_row_local = False

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_ROWS

    def result_type(self, *operands: Type) -> Type:
        x, y = operands
        expect((x.dtype, x.space, x.shape[:-1]) == (y.dtype, y.space, y.shape[:-1]) and y.is_dense, self, x, y)
        return Type(x.dtype, NONE, (x.shape[-1], y.shape[-1]))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        x, y = map(_as_matrix, operands)
        is_sparse = not isinstance(x, np.ndarray)
        if is_sparse and len(y) > _MOST_SPARSE_TERMS:
            x, y = x.astype(FLOAT64), y.astype(FLOAT64)
        return np.asarray(x.T @ y, site.type.dtype)[None]

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        x, y = operands
        return y @ cotangent.transpose((1, 0)) if position == 0 else x @ cotangent


@dataclass(frozen=True)
class Densify(Primitive):
    """A sparse value with its zeros written out. A derivative with respect to it is taken at this node."""

    traits = Trait.FREE

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.storage is Storage.SPARSE, self, x)
        return Type(x.dtype, x.space, x.shape)

    def evaluate(self, site: Site, *operands: Any) -> Array:
        return np.asarray(operands[0].toarray()).reshape(site.shape)

    def is_differentiable(self, position: int) -> bool:
        return False
