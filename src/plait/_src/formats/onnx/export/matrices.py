"""Solving and factoring, which ONNX lacks, written out column by column. The matrices are in the last two axes."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.types import BOOL, INT64
from plait._src.formats.onnx.export.tensors import Tensor, concatenate

_MOST_COLUMNS = 256


class _Eliminated(NamedTuple):
    """The last three have a matrix of one element for each that was reduced."""

    rows: Tensor
    is_singular: Tensor
    is_negative: Tensor
    log_determinant: Tensor


def _columns(matrix: Tensor) -> range:
    size = matrix.shape[-2]
    if not isinstance(size, int) or size > _MOST_COLUMNS:
        raise UnsupportedError(f"solving or factoring a matrix whose size is free, or above {_MOST_COLUMNS}")
    return range(size)


def _eliminate(rows: Tensor) -> _Eliminated:
    """Gauss-Jordan elimination with partial pivoting, which makes the leading square an identity."""
    graph, size = rows.graph, rows.shape[-2]
    numbers, single = graph.count(size, 2), (*rows.shape[:-2], 1, 1)
    is_singular = is_negative = graph.constant(False, BOOL)
    log_determinant = rows.like(0)
    for k in _columns(rows):
        candidates = rows.slice(-1, k, k + 1).slice(-2, k, size).map("Abs")
        best = candidates.apply("ArgMax", shape=single, dtype=INT64, axis=-2) + k
        is_current = numbers.map("Equal", k)
        order = best.where(is_current, numbers.like(k).where(numbers.map("Equal", best), numbers))
        rows = rows.take_along(-2, order.expand(rows.shape))
        column = rows.slice(-1, k, k + 1)
        pivot = column.slice(-2, k, k + 1)
        scaled = rows.slice(-2, k, k + 1) / pivot
        rows = scaled.where(is_current, rows - column * scaled)
        is_singular = is_singular | pivot.map("Equal", 0)
        is_negative = is_negative.map("Xor", (pivot < 0).map("Xor", best > k))
        log_determinant = log_determinant + pivot.map("Abs").map("Log")
    return _Eliminated(rows, is_singular, is_negative, log_determinant)


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    rows, is_singular, _, _ = _eliminate(concatenate([matrix, right], -1))
    return rows.slice(-1, matrix.shape[-1], rows.shape[-1]).where(~is_singular, math.nan)


def determinant(matrix: Tensor) -> Tensor:
    """Its sign and the logarithm of its magnitude, along the last axis."""
    _, is_singular, is_negative, logarithm = _eliminate(matrix)
    sign = matrix.like(-1).where(is_negative, 1)
    both = sign.where(~is_singular, 0), logarithm.where(~is_singular, -math.inf)
    return concatenate([x.expand((*matrix.shape[:-2], 1, 1)) for x in both], -1).reshape((*matrix.shape[:-2], 2))


def cholesky(matrix: Tensor) -> Tensor:
    numbers, is_definite = matrix.graph.count(matrix.shape[-2], 2), matrix.graph.constant(True, BOOL)
    columns = []
    for k in _columns(matrix):
        column = matrix.slice(-1, k, k + 1)
        pivot = column.slice(-2, k, k + 1)
        columns.append((column / pivot.map("Sqrt")).where(numbers >= k, 0))
        matrix = matrix - columns[-1] * columns[-1].swap(-1, -2)
        is_definite = is_definite & (pivot > 0)
    return concatenate(columns or [matrix], -1).where(is_definite, math.nan)
