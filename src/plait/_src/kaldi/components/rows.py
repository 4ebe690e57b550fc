"""Ways of cutting up one row that several families share."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from plait._src.kaldi.components.base import Setting, Term
from plait._src.kaldi.tokens import Array
from plait._src.model import ops

_LARGEST_SELECTOR = 1 << 20


def pieces(x: Term, *sizes: int) -> list[Term]:
    """Consecutive slices of the last axis."""
    return [ops.slice(x, -1, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def joined(parts: list[Term], axis: int = -1) -> Term:
    return ops.splice(*parts, axis=axis) if len(parts) > 1 else parts[0]


def in_blocks(x: Term, dim: int, block_dim: int) -> Term:
    """A matrix with a row for each block, or `x` itself if it is one block."""
    return x if dim == block_dim else ops.reshape(x, (dim // block_dim, block_dim))


def as_row(x: Term, dim: int, block_dim: int) -> Term:
    return x if dim == block_dim else ops.reshape(x, (dim,))


def every(x: Term, axis: int, first: int, count: int, step: int) -> Term:
    return ops.slice(x, axis, first, first + (count - 1) * step + 1, step if count > 1 else 1)


def at_least(x: Term, floor: float) -> Term:
    return ops.element_select(ops.less(x, floor), floor, x)


def pick(setting: Setting, x: Term, dim: int, columns: Array) -> Term:
    """`x[columns]`. While it is small, a product with a matrix of zeros and ones is faster than a gather."""
    if dim * len(columns) <= _LARGEST_SELECTOR:
        return ops.times(x, setting.stored(lambda: (np.arange(dim)[:, None] == columns).astype(np.float32)))
    return ops.gather(x, setting.stored(lambda: columns.astype(np.float32)), axis=0)
