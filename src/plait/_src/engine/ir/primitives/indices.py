"""Primitives that take numbers in the data as indices, and check them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.primitives.base import Primitive, Site, Trait, expect
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INDEX, Array, DType, Storage, Type


def _checked(site: Site, ids: Array, count: int, complaint: str, *, from_end: bool = False) -> Array:
    """Ids as integers. A fraction is dropped."""
    lowest = -count if from_end else 0
    inside = (ids >= lowest) & (ids < count)
    if not inside.all():
        stray = ids[~inside][0]
        found = np.format_float_positional(stray, trim="-") if ids.dtype.kind == "f" else stray
        quotes_index = "{" in complaint
        hint = f"They run from {lowest} to {count - 1}." if quotes_index else ""
        raise DataError(complaint.format(found, count), at=site.location, hint=hint)
    indices = ids.astype(INDEX)
    return np.where(indices < 0, indices + count, indices) if from_end else indices


NO_SUCH_ENTRY = "gather is given the index {}, but there are only {} entries"


@dataclass(frozen=True)
class Indicator(Primitive):
    """A sparse value with a new last axis, which has a 1 at each id.

    An id outside that axis is an error with the text `complaint`, or without one gives zeros.
    The result has the type of the ids, unless a `dtype` is given.
    """

    count: Extent
    complaint: str | None = NO_SUCH_ENTRY
    dtype: DType | None = None

    def result_type(self, *operands: Type) -> Type:
        (ids,) = operands
        dtype = ids.dtype if self.dtype is None else self.dtype
        expect(ids.is_dense and dtype.kind == "f", self, ids)
        return Type(dtype, ids.space, (*ids.shape, self.count), Storage.SPARSE)

    def evaluate(self, site: Site, *operands: Array) -> Any:
        from scipy.sparse import csr_matrix

        ids = operands[0].reshape(-1)
        count = site.shape[-1]
        if self.complaint:
            present = np.ones(len(ids), bool)
            columns = _checked(site, ids, count, self.complaint)
        else:
            present = (ids >= 0) & (ids < count)
            columns = ids[present].astype(INDEX)
        starts = np.zeros(len(ids) + 1, INDEX)
        np.cumsum(present, out=starts[1:])
        ones = np.ones(len(columns), site.type.dtype)
        return csr_matrix((ones, columns, starts), shape=(len(ids), count))

    def is_differentiable(self, position: int) -> bool:
        return False

    def __str__(self) -> str:
        return f"indicator<{self.count}>"


@dataclass(frozen=True)
class CheckedIndices(Primitive):
    """Numbers as indices, which must be below `count`. With `from_end`, a negative one counts from there.

    Any other is an error with the text `complaint`, which is formatted with that index and the count.
    """

    count: Extent
    complaint: str = field(default=NO_SUCH_ENTRY, repr=False)
    from_end: bool = False
    traits = Trait.ARITHMETIC

    def reads_through(self, position: int, operand: Type) -> Trait | None:
        return Trait.KEEPS_MEMORY

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_dtype(INDEX)

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return _checked(site, operands[0], site.geometry.size(self.count), self.complaint, from_end=self.from_end)

    def is_differentiable(self, position: int) -> bool:
        return False
