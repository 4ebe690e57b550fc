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
        if self.ascending:
            order = np.argsort(x, kind="stable")
        else:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return order[..., : at.shape[-1]].astype(INDEX)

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
