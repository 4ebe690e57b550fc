"""Primitives that take the elements of an axis in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, expect
from plait._src.engine.ir.primitives.reductions import accumulator
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, Array, Type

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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        count = site.shape[-1]
        if not 0 < _FEW * count <= x.shape[-1]:
            return self._order(x)[..., :count].astype(INDEX)
        *_, along_last_axis = np.nonzero(self._is_winner(x, count))
        winners = along_last_axis.reshape(site.shape)
        order = self._order(np.take_along_axis(x, winners, axis=-1))
        return np.take_along_axis(winners, order, axis=-1).astype(INDEX)

    def _order(self, x: Array) -> Array:
        if self.ascending:
            return np.argsort(x, kind="stable")
        # Reversing both before and after the sort leaves ties in their own order.
        from_end = np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        order: Array = x.shape[-1] - 1 - from_end
        return order

    def _is_winner(self, x: Array, count: int) -> Array:
        """Finding the last leader's value takes linear time, and leaves only the winners to be sorted."""
        place = count - 1 if self.ascending else x.shape[-1] - count
        cutoff = np.partition(x, place)[..., place, None]
        is_tied = (x == cutoff) | (np.isnan(x) & np.isnan(cutoff))
        lower, higher = (x, cutoff) if self.ascending else (cutoff, x)
        is_ahead = ((lower < higher) | np.isnan(higher)) & ~is_tied
        places_left = count - is_ahead.sum(axis=-1, keepdims=True)
        is_winner: Array = is_ahead | (is_tied & (is_tied.cumsum(axis=-1) <= places_left))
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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        step = -1 if self.backwards else 1
        sums = np.cumsum(x[:, :, ::step], axis=2, dtype=accumulator(x.dtype))
        return sums[:, :, ::step].astype(x.dtype)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(RunningSum(backwards=not self.backwards))
