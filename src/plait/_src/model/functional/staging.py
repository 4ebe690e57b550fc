"""Calling the user's function on traced arrays, and what becomes of its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, UnsupportedError, adapter
from plait._src.engine.backends.garbage import short_lived
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.functional.arrays.boundary import adapt, as_array
from plait._src.model.functional.arrays.escapes import explained
from plait._src.model.functional.arrays.operands import element_type, holds_traced, is_graph_value, operand, variable_of
from plait._src.model.functional.arrays.traced import Traced
from plait._src.model.functional.tracing.closed import ClosedGraph
from plait._src.model.functional.tracing.trace import Argument, Trace, running
from plait._src.model.functional.trees import flatten, map_leaves
from plait._src.model.graph.defaults import default_options
from plait._src.model.graph.function import as_variable
from plait._src.model.graph.operators import written_for_arrays
from plait._src.model.graph.variable import Variable


def is_symbolic(leaf: object) -> bool:
    """Whether a leaf of a tree is a graph value, a traced array, or an array of traced scalars."""
    return holds_traced(leaf)


def is_staged(*trees: Any) -> bool:
    """Whether a transformation of these arguments is part of a larger graph, and so gives no numbers."""
    return running.get() is not None or any(map(is_symbolic, flatten(trees)[0]))


def _precision(leaves: Sequence[Any]) -> DType:
    """The widest among the arrays. Python's floats adapt to that, and by themselves are float64."""
    dtypes = [dense_array(x).dtype for x in leaves if hasattr(x, "__array__")]
    widest = max((dtype.itemsize for dtype in dtypes if dtype.kind == "f"), default=8)
    return FLOAT32 if widest <= 4 else FLOAT64


@contextmanager
def tracing(function: Callable[..., Any], *arguments: Any) -> Iterator[Trace]:
    """Begin an outermost trace."""
    with short_lived():
        leaves = flatten(arguments)[0]
        trace = Trace(function, leaves, None if any(map(is_symbolic, leaves)) else _precision(leaves))
        outer = running.set(trace)
        try:
            with default_options(**({} if trace.dtype is None else {"dtype": trace.dtype.type})):
                yield trace
        finally:
            running.reset(outer)


def transformed(function: Callable[..., Any], arguments: Any, build: Callable[[], Any]) -> Any:
    """The tree that `build` makes, as the caller should have it: as numbers, traced arrays or graph values."""
    if running.get() is not None:
        return map_leaves(as_array, build())
    with tracing(function, arguments) as trace:
        leaves, structure = flatten(build())
        leaves = [variable_for(leaf) if is_symbolic(leaf) else leaf for leaf in leaves]
    if not trace.has_numbers:
        return structure.fill(leaves)
    values = iter(ClosedGraph([leaf for leaf in leaves if isinstance(leaf, Variable)], trace).run())
    return structure.fill(next(values)[()] if isinstance(leaf, Variable) else leaf for leaf in leaves)


def call_as_array_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    trace = running.get()
    assert trace is not None
    outer_adapter, outer_switch = adapter.set(adapt), written_for_arrays.set(True)
    try:
        result = function(*args, **kwargs)
    except (TypeError, ValueError, UnsupportedError) as error:
        if (explanation := explained(error, trace.has_made_objects)) is None:
            raise
        raise explanation from None
    finally:
        adapter.reset(outer_adapter)
        written_for_arrays.reset(outer_switch)
    trace.check_replaced()
    return result


def variable_for(leaf: Any, dtype: Any = None) -> Variable:
    """Any leaf as a graph value. Numbers take `dtype`, or else keep their own."""
    if is_graph_value(leaf):
        return as_variable(leaf)
    x = operand(leaf)
    if isinstance(x, Traced):
        return x.variable
    values = np.asarray(x)
    if values.dtype.kind not in "fiub":
        raise ArgumentError(f"a derivative needs real numbers, and got {leaf!r:.60}")
    dtype = element_type(values.dtype if dtype is None else dtype)
    trace = running.get()
    if trace is None or not trace.has_numbers:
        return variable_of(values, dtype)
    return Argument(values.astype(dtype, copy=False), trace)
