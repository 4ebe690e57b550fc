"""Adding NumPy's operations and operands to the graph."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import aligned_empty
from plait._src.engine.ir.types import Array, DType
from plait._src.model.functional.tracing.trace import running
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.patterns import constant_holding, repeated
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.library import call

_LARGE = 32
"""From this many elements on, an array that is read again and again is kept only once."""


def record(name: str, *arguments: Any) -> Sequence[Variable]:
    """The outputs of a function of the tensor library."""
    trace = running.get()
    if trace is not None:
        trace.check_replaced()
    if trace is not None and trace.has_numbers and (outputs := repeated(call, (name, *arguments), {})):
        return outputs
    return call(name, *arguments).outputs


def constant(value: Any, dtype: DType) -> Variable:
    """A copy of a number or an array, as it is now."""
    if not isinstance(value, np.ndarray):
        return constant_holding(np.array(value, dtype))
    trace = running.get()
    if trace is None or value.size < _LARGE:
        return constant_holding(value.astype(dtype, "C"))
    # A view such as `a.T` is a new object each time. A new array may get the memory of one that has died.
    memory, owner = (value.ctypes.data, value.shape, value.strides, dtype), owner_of(value)
    if memory in trace.captured:
        earlier_owner, known = trace.captured[memory]
        if earlier_owner() is owner and _has_same_bits(store_of(known).read(), value):
            return known
    copy = aligned_empty(value.shape, dtype)
    copy[...] = value
    known = constant_holding(copy)
    trace.captured[memory] = weakref.ref(owner), known
    return known


def _has_same_bits(kept: Array, now: Array) -> bool:
    """Unlike equality, this tells -0.0 from 0.0, and finds NaN unchanged."""
    bits = f"u{kept.itemsize}"
    return np.array_equal(kept.view(bits), np.asarray(now, kept.dtype).view(bits))


def owner_of(array: Array) -> Array:
    """The array whose memory it shows."""
    return array.base if isinstance(array.base, np.ndarray) else array
