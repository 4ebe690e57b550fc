"""Sparse products with weights that have a row for each output, as a convolution's kernel has.

`Product` wants the transpose, and transposing a large kernel and its gradient takes longer than everything else.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Site, expect
from plait._src.engine.ir.types import NONE, Array, Storage, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class Filter(Multilinear):
    """y[o, p] = sum over k of weights[o, k] * x[p, k], for a sparse x."""

    def result_type(self, *operands: Type) -> Type:
        x, weights = operands
        expect(x.storage is Storage.SPARSE and len(x.shape) == 2 and weights.space == NONE, self, x, weights)
        expect(weights.is_dense and weights.shape[1:] == x.shape[1:], self, x, weights)
        return Type(x.dtype, x.space, (weights.shape[0], x.shape[0]))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        x, weights = operands
        result = np.empty(site.shape, site.type.dtype)
        for output, row in enumerate(weights[0]):
            result[:, output] = (x @ row).reshape(result[:, output].shape)
        return result

    def is_differentiable(self, position: int) -> bool:
        return position == 1

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return operands[0].apply(FilterWeights(), cotangent)


@dataclass(frozen=True)
class FilterWeights(Multilinear):
    """weights[o, k] = sum over rows and p of y[o, p] * x[p, k], for a sparse x."""

    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        x, y = operands
        expect(x.storage is Storage.SPARSE and len(x.shape) == 2 and x.space == y.space, self, x, y)
        expect(y.is_dense and y.shape[1:] == x.shape[:1], self, x, y)
        return Type(x.dtype, NONE, (y.shape[0], x.shape[1]))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        x, y = operands
        result = np.empty(site.shape, site.type.dtype)
        for output, row in enumerate(result[0]):
            row[:] = x.T @ y[:, output].reshape(-1)
        return result

    def is_differentiable(self, position: int) -> bool:
        return position == 1

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return operands[0].apply(Filter(), cotangent)
