"""A minibatch of one variable, packed as programs read it, and its conversion from and to users' data."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plait.backends.arena import aligned_empty
from plait.ir.errors import DataError
from plait.ir.layout import Layout
from plait.ir.types import Array, DType

Dims = tuple[int, ...]
"""A declared shape. A negative entry stands for any size."""


def is_sparse_matrix(data: object) -> bool:
    # SciPy takes a fifth of a second to import, and whoever holds one of its matrices has imported it.
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` is an array (rows, *shape), or a valid CSR matrix with a row for each of those rows.

    `dynamic_axes` is 0 for a single value, 1 for samples, and 2 for sequences, whose rows follow `layout`.
    """

    rows: Any
    shape: Dims
    dynamic_axes: int
    layout: Layout | None = None

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.rows, np.ndarray)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.rows.dtype
        return dtype

    @property
    def count(self) -> int:
        """The number of sequences or samples."""
        return len(self.layout.key) if self.layout else int(self.rows.shape[0])

    @cached_property
    def outline(self) -> tuple[object, ...]:
        """Everything but the numbers. Batches with equal outlines share sizes and tables."""
        return self.layout or self.count, self.shape, self.is_sparse

    @cached_property
    def program_input(self) -> Any:
        """The rows as programs take them: a sparse matrix has just the last axis as its columns."""
        if self.is_sparse and self.rows.shape[1] != math.prod(self.shape[-1:]):
            return self.rows.reshape(-1, self.shape[-1]).tocsr()
        return self.rows

    def unpacked(self) -> Any:
        """A list with an array for each sequence; else one array, with a leading axis if there are samples."""
        if self.layout is None:
            return self.rows if self.dynamic_axes or self.is_sparse else self.rows.reshape(self.shape)
        frames = self.rows[np.argsort(self.layout.position)] if self.is_sparse else self.layout.end_to_end(self.rows)
        ends = np.cumsum(self.layout.lengths).tolist()
        return [frames[end - length : end] for end, length in zip(ends, self.layout.key, strict=True)]


def pack(data: Any, shape: Dims, dynamic_axes: int, dtype: DType) -> Batch:
    """Convert arrays, nested lists or sparse matrices. One sample or sequence may stand for a batch of one."""
    if dynamic_axes < 2:
        rows, found = _concatenate([_samples(data, shape, dtype)], shape, None)
        if not dynamic_axes and rows.shape[0] != 1:
            raise DataError(f"it takes one value of shape {shape}, and got {rows.shape[0]} of them")
        return Batch(rows, found, dynamic_axes)
    if is_sparse_matrix(data) or np.isscalar(data) or (isinstance(data, np.ndarray) and _is_one_sequence(data, shape)):
        data = [data]
    sequences = [_samples(sequence, shape, dtype) for sequence in data]
    if not sequences:
        raise DataError("its batch holds no sequence")
    layout = Layout.of([sequence.shape[0] for sequence in sequences])
    return Batch(*_concatenate(sequences, shape, layout.position), dynamic_axes, layout)


def _is_one_sequence(data: Array, shape: Dims) -> bool:
    return data.dtype != object and data.ndim <= len(shape) + 1


def fits(found: Dims, shape: Dims) -> bool:
    return len(found) == len(shape) and all(want < 0 or have == want for have, want in zip(found, shape, strict=True))


def _samples(data: Any, shape: Dims, dtype: DType) -> Any:
    """An array (samples, *shape), or a CSR matrix with a row for each sample."""
    if isinstance(data, list | tuple) and data and is_sparse_matrix(data[0]):
        data = sys.modules["scipy.sparse"].vstack(data)
    if is_sparse_matrix(data):
        return _sparse_samples(data, shape, dtype)
    try:
        array = np.asarray(data, dtype)
    except (TypeError, ValueError) as cause:
        raise DataError(f"its data is not a regular array of numbers ({cause})") from None
    if fits(array.shape[1:], shape) and array.ndim:
        return array
    if fits(array.shape, shape):
        return array[None]
    if array.size == 0 or (math.prod(shape) == 1 and sum(n != 1 for n in array.shape) <= 1):
        return array.reshape(array.size, *(max(n, 0) for n in shape))
    raise DataError(f"each of its samples has shape {shape}, but the data has shape {array.shape}")


def _sparse_samples(data: Any, shape: Dims, dtype: DType) -> Any:
    size = math.prod(shape)
    if (
        min(shape, default=0) < 0
        or data.ndim != 2
        or (data.shape[1] not in (size, *shape[-1:]))
        or math.prod(data.shape) % size
    ):
        raise DataError(f"each of its samples has shape {shape}, but the sparse data has shape {data.shape}")
    matrix = data.tocsr().astype(dtype, copy=False)
    # Native code trusts these, and SciPy does not check them when a matrix is made from its arrays.
    starts, columns = matrix.indptr, matrix.indices[: matrix.indptr[-1]]
    if starts[0] != 0 or starts[-1] > min(len(matrix.indices), len(matrix.data)) or (starts[1:] < starts[:-1]).any():
        raise DataError("the row pointers of its sparse data are out of order")
    if len(columns) and not 0 <= columns.min() <= columns.max() < matrix.shape[1]:
        raise DataError(
            f"its sparse data has {matrix.shape[1]} columns, but indices from {columns.min()} to {columns.max()}"
        )
    return matrix if matrix.shape[1] == size else matrix.reshape(-1, size).tocsr()


def _concatenate(parts: list[Any], shape: Dims, order: Array | None) -> tuple[Any, Dims]:
    """A copy of the parts' rows, in the given order, and the shape of one."""
    if any(map(is_sparse_matrix, parts)):
        sparse = sys.modules["scipy.sparse"]
        matrix = sparse.vstack([sparse.csr_matrix(x if x.ndim == 2 else x.reshape(len(x), -1)) for x in parts], "csr")
        return matrix if order is None else matrix[order], shape
    filled = [part for part in parts if len(part)] or parts[:1]
    found = filled[0].shape[1:]
    if other := next((part.shape[1:] for part in filled if part.shape[1:] != found), None):
        raise DataError(f"its samples must have one shape within a batch, and have both {found} and {other}")
    rows = aligned_empty((sum(map(len, filled)), *found), filled[0].dtype)
    if order is None:
        np.concatenate(filled, out=rows)
    else:
        np.concatenate(filled).take(order, 0, rows, mode="clip")
    return rows, found
