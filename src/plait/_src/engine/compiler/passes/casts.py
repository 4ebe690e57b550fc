"""Removing the round trips through bool and int64 that conditions and positions make. These are `simplify`'s rules."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.primitives.functions import COMPARISONS
from plait._src.engine.ir.primitives.maps import Cast, Map
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape, Slice, Transpose
from plait._src.engine.ir.types import BOOL, INT32, INT64, DType
from plait._src.engine.ir.value import Value

_MOVES = (Reshape, Transpose, Broadcast, Slice, BroadcastRows, GatherRows)
_FURTHEST = 6
"""How many moves back to look for a cast. The limit also ends a search around a cycle."""


def shorter_cast(x: Value, dtype: DType) -> Value | None:
    """Before: float(bool(a < b)).  After: a < b."""
    source = _before_exact_cast(x, _FURTHEST)
    return None if source is None else _moved_like(x, source.cast(dtype))


def map_before_cast(primitive: Map, operands: tuple[Value, ...]) -> Value | None:
    """Before: int64(i) < int64(j).  After: int64(i < j), whose vectors hold twice as many elements."""
    if primitive.function not in COMPARISONS or operands[0].dtype != INT64:
        return None
    sources = [_before_exact_cast(x, _FURTHEST) for x in operands]
    if not all(_fits_int32(x, source) for x, source in zip(operands, sources, strict=True)):
        return None
    return operands[0].build.apply(primitive, *(x.cast(INT32) for x in operands)).cast(INT64)


def _fits_int32(x: Value, source: Value | None) -> bool:
    if x.constant is not None:
        return -(2**31) <= x.constant < 2**31
    return source is not None and source.dtype in (BOOL, INT32)


def _before_exact_cast(x: Value, reach: int) -> Value | None:
    """The value whose numbers `x` holds in another element type, though perhaps in other places."""
    if isinstance(x.primitive, _MOVES) and reach:
        return _before_exact_cast(x.operands[0], reach - 1)
    if not isinstance(x.primitive, Cast):
        return None
    (source,) = x.operands
    is_comparison = isinstance(source.primitive, Map) and source.primitive.function in COMPARISONS
    # NumPy calls it safe to make an int64 a float64, which rounds.
    loses_nothing = source.dtype != INT64 and np.can_cast(source.dtype, x.dtype)
    return source if is_comparison or loses_nothing else None


def _moved_like(x: Value, replacement: Value) -> Value:
    """The moves that lead from a cast to `x`, made on another value."""
    if isinstance(x.primitive, Cast):
        return replacement
    return _moved_like(x.operands[0], replacement).apply(x.primitive)
