"""Limiting gradients, of any finite size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value, add_all
from plait._src.training.rules import scaled

_EDGE, _SHIFT = 2.0**256, 2.0**640


def within(x: Value, limit: Value) -> Value:
    return x.map("min", limit).map("max", -limit)


def within_norm(gradients: Sequence[Value], limit: Value) -> list[Value]:
    """Scaled down by one factor, if their norm, all taken together, exceeds the limit, which is a float64."""
    widened = [x.cast(FLOAT64) for x in gradients]
    # Squares of single precision always fit, which spares a pass over them.
    unit = _safe_unit(widened) if any(x.dtype == FLOAT64 for x in gradients) else None
    if unit is not None:
        widened = [x * unit for x in widened]
    norm = add_all((x * x).total() for x in widened).map("sqrt")
    root = limit.map("sqrt") / norm.map("sqrt")
    if unit is not None:
        limit, root = limit * unit, root * unit.map("sqrt")
    # The factor is applied in two halves, since it may be too small for the type.
    root = norm.map("greater", limit).select(root, 1)
    return [scaled(scaled(x, root), root) for x in gradients]


def _safe_unit(values: Sequence[Value]) -> Value:
    """A power of two, mostly 1, after which the largest elements' squares neither overflow nor vanish."""
    largest = reduce(lambda a, b: a.map("max", b), (x.map("abs").reduce("max").reshape(()) for x in values))
    return largest.map("greater", _EDGE).select(1 / _SHIFT, largest.map("less", 1 / _EDGE).select(_SHIFT, 1))
