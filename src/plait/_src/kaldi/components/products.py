"""The natural gradient's large products, on Plait's own routines. For these narrow shapes they beat NumPy's."""

from __future__ import annotations

import functools

import numpy as np

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, FLOAT32, NONE, Array, Type
from plait._src.engine.runtime.executable import Executable

_WIDE, _NARROW = Symbol("wide"), Symbol("narrow")
_WORTH_A_CALL = 1 << 24
"""In multiplications."""


@functools.cache
def _product(sums_over_rows: bool) -> Executable:
    build = Builder()
    rows = build.input(Type(FLOAT32, BATCH, (_WIDE.size,)))
    if sums_over_rows:
        result = build.input(Type(FLOAT32, BATCH, (_NARROW.size,))).outer(rows)
    else:
        result = rows @ build.input(Type(FLOAT32, NONE, (_NARROW.size, _WIDE.size))).transpose([1, 0])
    return Executable(build.finish([result]), backend="cpu")


def _geometry(rows: Array, narrow: int) -> Geometry:
    return Geometry({BATCH_SIZE: len(rows), _WIDE: rows.shape[1], _NARROW: narrow})


def along(rows: Array, basis: Array) -> Array:
    """`rows @ basis.T`."""
    if rows.size * len(basis) < _WORTH_A_CALL:
        return rows @ basis.T
    (coordinates,), _ = _product(False)([_plain(rows), _plain(basis)[None]], _geometry(rows, len(basis)))
    return coordinates


def weighted(rows: Array, weights: Array) -> Array:
    """`weights.T @ rows`."""
    if rows.size * weights.shape[1] < _WORTH_A_CALL:
        return weights.T @ rows
    (sums,), _ = _product(True)([_plain(rows), _plain(weights)], _geometry(rows, weights.shape[1]))
    return sums[0]


def _plain(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix, FLOAT32)
