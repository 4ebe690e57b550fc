"""Counter-based random numbers: a hash of (seed, step, sequence, time, element).

Nothing is drawn from a stream, so the values are the same on every back end, for any number of threads and after
a resume, and a dropout mask can be recomputed instead of stored.
"""

from __future__ import annotations

import math

from plait._src.engine.ir.primitives.sources import Iota, RowIndex
from plait._src.engine.ir.tables import Counting, Owner, Time
from plait._src.engine.ir.types import NONE, Type
from plait._src.engine.ir.value import Value

_BITS = 23
"""With half a unit added, this many bits still fit a float32, so a result is never 0 or 1."""


def random_key(seed: int, step: Value) -> Value:
    """`step` is an index scalar that its owner advances with each call."""
    low, high = (((seed >> shift) + 2**31) % 2**32 - 2**31 for shift in (0, 32))
    return step.full(low).map("mix", high).map("mix", step)


def uniform(key: Value, type: Type) -> Value:
    """Numbers strictly between 0 and 1."""
    build, space = key.build, type.space
    for table in [Owner(space), Time(space)] if space.is_sequence else [Counting(space)] if space != NONE else []:
        key = key.map("mix", build.apply(RowIndex(table)))
    bits = key.map("mix", build.apply(Iota((type.size,), 0))).reshape(type.shape)
    return (bits.map("and", 2**_BITS - 1).cast(type.dtype) + 0.5) * 2.0**-_BITS


def normal(key: Value, type: Type) -> Value:
    """Standard normal numbers, by the Box-Muller transform."""
    radius, angle = (uniform(key.map("mix", n), type) for n in (0, 1))
    return (radius.map("log") * -2).map("sqrt") * (angle * (2 * math.pi)).map("cos")
