"""Primitives that take the elements of an axis in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, expect
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT64, INDEX, Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

_FEW = 4
"""With a count of at most this part of the axis, selecting before sorting pays."""


@dataclass(frozen=True)
class Leaders(Primitive):
    """The indices of the first `count` elements along the last axis, if that were sorted. Of ties the earlier leads.

    NaN is larger than any number. Its maker keeps `count` within the axis.
    """

    count: Extent
    ascending: bool = False

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and bool(x.shape) and x.dtype.kind in "fi", self, x)
        return Type(INDEX, x.space, (*x.shape[:-1], self.count))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x,) = operands
        count = at.shape[-1]
        if not 0 < _FEW * count <= x.shape[-1]:
            return self._order(x)[..., :count].astype(INDEX)
        winners = np.nonzero(self._is_winner(x, count))[-1].reshape(at.shape)
        order = self._order(np.take_along_axis(x, winners, -1))
        return np.take_along_axis(winners, order, -1).astype(INDEX)

    def _order(self, x: Array) -> Array:
        if self.ascending:
            return np.argsort(x, kind="stable")
        order: Array = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return order

    def _is_winner(self, x: Array, count: int) -> Array:
        """Finding the last leader's value takes linear time, and leaves only the winners to be sorted."""
        place = count - 1 if self.ascending else x.shape[-1] - count
        cutoff = np.partition(x, place)[..., place, None]
        is_tied = (x == cutoff) | (np.isnan(x) & np.isnan(cutoff))
        is_beyond = (x < cutoff) | np.isnan(cutoff) if self.ascending else (x > cutoff) | np.isnan(x)
        is_ahead = is_beyond & ~is_tied
        places_left = count - is_ahead.sum(-1, keepdims=True)
        is_winner: Array = is_ahead | (is_tied & (is_tied.cumsum(-1) <= places_left))
        return is_winner

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class RunningSum(Multilinear):
    """Of shape (groups, length, width): the sum so far along the middle axis, from its end if `backwards`.

    The sums of float32 are kept in float64.
    """

    backwards: bool = False

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.is_dense and len(x.shape) == 3 and x.dtype.kind in "fi", self, x)
        return x

    def evaluate(self, at: Site, *operands: Array) -> Array:
        (x,) = operands
        step = -1 if self.backwards else 1
        sums = np.cumsum(x[:, :, ::step], 2, FLOAT64 if x.dtype.kind == "f" else x.dtype)
        return sums[:, :, ::step].astype(x.dtype)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(RunningSum(not self.backwards))
