"""Counter-based random numbers: a hash of (seed, step, sequence, time, element).

No generator keeps a state, so the values are the same on every back end, for any number of threads and after
a resume, and a dropout mask can be recomputed instead of stored.
"""

from __future__ import annotations

import math

from plait._src.engine.ir.primitives.sources import Iota, RowIndex
from plait._src.engine.ir.tables import Counting, Owner, RowTable, Time
from plait._src.engine.ir.types import NONE, Space, Type
from plait._src.engine.ir.value import Value

_BITS = 23
"""With half a unit added, this many bits still fit a float32, so a result is never 0 or 1."""


def random_key(seed: int, step: Value) -> Value:
    """`step` is an index scalar that its owner advances with each call."""
    low = _as_int32(seed)
    high = _as_int32(seed >> 32)
    return step.full(low).map("mix", high).map("mix", step)


def _as_int32(number: int) -> int:
    """The signed number that has the same lowest 32 bits."""
    return (number + 2**31) % 2**32 - 2**31


def _row_coordinates(space: Space) -> list[RowTable]:
    """Tables that tell the rows of a space apart, however they are packed."""
    if space == NONE:
        return []
    return [Owner(space), Time(space)] if space.is_sequence else [Counting(space)]


def uniform(key: Value, type: Type) -> Value:
    """Numbers strictly between 0 and 1."""
    build = key.build
    for table in _row_coordinates(type.space):
        key = key.map("mix", build.apply(RowIndex(table)))
    element = build.apply(Iota((type.size,), axis=0))
    bits = key.map("mix", element).reshape(type.shape)
    whole = bits.map("and", 2**_BITS - 1).cast(type.dtype)
    return (whole + 0.5) * 2.0**-_BITS


def normal(key: Value, type: Type) -> Value:
    """Standard normal numbers, by the Box-Muller transform."""
    first = uniform(key.map("mix", 0), type)
    second = uniform(key.map("mix", 1), type)
    radius = (first.map("log") * -2).map("sqrt")
    angle = second * (2 * math.pi)
    return radius * angle.map("cos")
