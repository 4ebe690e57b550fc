"""Adding NumPy's operations and operands to the graph. Every call of a function does it anew, so it must be quick."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.engine.ir.types import DType
from plait._src.model.functional.tracing.trace import running
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.variable import Constant, Variable
from plait._src.model.ops.library import call

_LARGE = 1024
"""From this many elements on, an array that is read again and again is kept only once."""


def record(name: str, *arguments: Any) -> Any:
    """The outputs of a function of the tensor library."""
    if (trace := running.get()) is not None and trace.replaced:
        trace.check_replaced()
    return call(name, *arguments).outputs


def constant(value: Any, dtype: DType) -> Variable:
    """A copy of a number or an array, as it is now."""
    array = np.asarray(value).astype(dtype, copy=False) if isinstance(value, np.ndarray) else np.array(value, dtype)
    trace = running.get()
    if trace is None or array.size < _LARGE:
        return _constant(array)
    memory = value.ctypes.data, value.shape, value.strides, dtype
    known = trace.captured.get(memory)
    if known is None or not np.array_equal(known._store.read(), array):
        known = trace.captured[memory] = _constant(array)
    return known


def _constant(array: Any) -> Constant:
    with speaking(Dialect.PLAIT):
        result = Constant(array, dtype=array.dtype)
    result._may_narrow = True
    return result
