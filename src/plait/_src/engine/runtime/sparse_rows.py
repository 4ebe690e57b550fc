"""CSR matrices as programs take them: checked, with contiguous arrays and 32-bit indices."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.types import Array, DType

LARGEST_INDEX = 2**31 - 1


class SparseMatrix(Protocol):
    """Any of SciPy's sparse matrices and arrays. Naming its own classes would import it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def toarray(self) -> Array: ...


def is_sparse_matrix(data: object) -> bool:
    # SciPy takes a fifth of a second to import, and whoever holds one of its matrices has imported it.
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


@cache
def _blank() -> Any:
    import scipy.sparse

    return scipy.sparse.csr_matrix((1, 1))


def csr(values: Array, columns: Array, starts: Array, width: int) -> Any:
    """A matrix from arrays that are known to be valid. SciPy's constructor takes as long as a small training step."""
    if max(width, len(values)) > LARGEST_INDEX:
        raise DataError(f"a sparse batch may have at most {LARGEST_INDEX:,} columns, and as many entries")
    matrix = object.__new__(type(_blank()))
    vars(matrix).update(vars(_blank()), _shape=(len(starts) - 1, int(width)))
    matrix.data = np.ascontiguousarray(values)
    matrix.indices = np.ascontiguousarray(columns, np.int32)
    matrix.indptr = np.ascontiguousarray(starts, np.int32)
    return matrix


def offsets(counts: Array) -> Array:
    """Where each of some runs starts when they are laid end to end, and then where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def runs(firsts: Array, counts: Array) -> Array:
    """The numbers first, first + 1, ... of each run in turn."""
    ends = counts.cumsum()
    return (firsts - ends + counts).repeat(counts) + np.arange(ends[-1] if len(ends) else 0)


def take_rows(rows: Any, order: Array) -> Any:
    """A copy of the chosen rows of an array or a CSR matrix."""
    if isinstance(rows, np.ndarray):
        return rows.take(order, 0)
    firsts = rows.indptr.take(order)
    counts = rows.indptr[1:].take(order) - firsts
    if (counts == 1).all():
        entries = firsts
        starts = np.arange(len(order) + 1, dtype=np.int32)
    else:
        entries = runs(firsts, counts)
        starts = offsets(counts)
    return csr(rows.data.take(entries), rows.indices.take(entries), starts, rows.shape[1])


def stack_rows(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several valid CSR matrices, in turn."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    starts = offsets(np.concatenate([np.diff(part.indptr) for part in parts]))
    values = np.concatenate([x.data for x in parts])
    columns = np.concatenate([x.indices for x in parts])
    return csr(values, columns, starts, parts[0].shape[1])


def with_width(matrix: Any, width: int) -> Any:
    """The same elements in the same order, in rows of another width."""
    if matrix.shape[1] == width:
        return matrix
    matrix = matrix.reshape(-1, width).tocsr()
    return csr(matrix.data, matrix.indices, matrix.indptr, width)


def checked_copy(parts: Sequence[Any], dtype: DType) -> Any:
    """One valid matrix from the user's matrices of one width.

    Native code trusts the indices, and SciPy checks them neither when a matrix is made from its arrays nor later.
    """
    parts = [part if part.format == "csr" else _converted(part) for part in parts]
    heights = [len(part.indptr) - 1 for part in parts]
    width = parts[0].shape[-1]
    sizes = [part.indptr[-1] for part in parts]
    values = np.concatenate([part.data[:size] for part, size in zip(parts, sizes, strict=True)])
    columns = np.concatenate([part.indices[:size] for part, size in zip(parts, sizes, strict=True)])
    starts = np.concatenate([[0], *[part.indptr[1:] for part in parts]])
    misfits = [
        part
        for part, height in zip(parts, heights, strict=True)
        if part.indptr[0] != 0 or part.shape not in ((height, width), (width,))
    ]
    if len(parts) > 1:
        starts[1:] += offsets(np.array(sizes))[:-1].repeat(heights)
    has_all_entries = len(values) == len(columns) == starts[-1]
    if misfits or not has_all_entries or (starts[1:] < starts[:-1]).any():
        raise DataError("the row pointers of the sparse data do not match its rows and entries")
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise DataError(f"the sparse data has {width} columns, but indices from {columns.min()} to {columns.max()}")
    if values.dtype.kind not in "biuf":
        raise DataError(f"the sparse data must hold real numbers, not {values.dtype}")
    return csr(values.astype(dtype, copy=False), columns, starts, width)


def _converted(matrix: Any) -> Any:
    if hasattr(matrix, "check_format"):  # SciPy's own conversions trust the indices too.
        try:
            matrix.check_format()
        except ValueError as cause:
            raise DataError(f"the sparse data is not a valid matrix: {cause}") from None
    return matrix.tocsr()
