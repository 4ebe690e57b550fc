"""Host primitives that find indices in the data, and check them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, Array, Storage, Type


def _checked(at: Site, ids: Array, count: int, complaint: str) -> Array:
    """Ids as integers. A fraction is dropped."""
    if not (inside := (ids >= 0) & (ids < count)).all():
        found = np.format_float_positional(ids[~inside][0], trim="-")
        raise DataError(complaint.format(found, count), at=at.location, hint=f"They run from 0 to {count - 1}.")
    return ids.astype(INDEX)


_NO_SUCH_ENTRY = "gather is given the index {}, but there are only {} entries"


@dataclass(frozen=True)
class Indicator(Primitive):
    """A sparse value with a new last axis, which has a 1 at each id.

    An id outside that axis is an error with the text `complaint`, or without one gives zeros.
    """

    count: Extent
    complaint: str | None = _NO_SUCH_ENTRY

    def result_type(self, *operands: Type) -> Type:
        (ids,) = operands
        expect(ids.is_dense and ids.dtype != INDEX, self, ids)
        return Type(ids.dtype, ids.space, (*ids.shape, self.count), Storage.SPARSE)

    def evaluate(self, at: Site, *operands: Array) -> Any:
        from scipy.sparse import csr_matrix

        ids, count = operands[0].reshape(-1), at.shape[-1]
        present = np.ones(len(ids), bool) if self.complaint else (ids >= 0) & (ids < count)
        columns, starts = _checked(at, ids[present], count, self.complaint or ""), np.zeros(len(ids) + 1, INDEX)
        np.cumsum(present, out=starts[1:])
        return csr_matrix((np.ones(len(columns), ids.dtype), columns, starts), (len(ids), count))

    def is_differentiable(self, position: int) -> bool:
        return False

    def __str__(self) -> str:
        return f"indicator<{self.count}>"


@dataclass(frozen=True)
class CheckedIndices(Primitive):
    """Numbers as indices, which must be below `count`."""

    count: Extent

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_dtype(INDEX)

    def evaluate(self, at: Site, *operands: Array) -> Array:
        return _checked(at, operands[0], at.geometry.size(self.count), _NO_SUCH_ENTRY)

    def is_differentiable(self, position: int) -> bool:
        return False


@dataclass(frozen=True)
class Leaders(Primitive):
    """The indices of the `count` largest elements along the last axis, largest first. Of ties the earlier wins."""

    count: int

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        return Type(INDEX, x.space, (*x.shape[:-1], self.count))

    def evaluate(self, at: Site, *operands: Array) -> Array:
        # Finding the cutoff first takes linear time, and leaves only the winners to be sorted.
        keys = np.where(np.isnan(operands[0]), -np.inf, -operands[0])
        cutoff = np.partition(keys, self.count - 1)[..., self.count - 1, None]
        ahead, tied = keys < cutoff, keys == cutoff
        places_left = self.count - ahead.sum(-1, keepdims=True)
        winners = np.nonzero(ahead | (tied & (tied.cumsum(-1) <= places_left)))[-1].reshape(at.shape)
        order = np.argsort(np.take_along_axis(keys, winners, -1), kind="stable")
        return np.take_along_axis(winners, order, -1).astype(at.type.dtype)

    def is_differentiable(self, position: int) -> bool:
        return False
