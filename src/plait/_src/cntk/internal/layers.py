"""Parts to write layers and cells from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from plait._src.base.errors import ArgumentError, UnsupportedError, entry_point
from plait._src.cntk.dialect.operations import constant
from plait._src.cntk.internal.settings import as_tuple
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function
from plait._src.model.graph.initializers import initializer_with_rank
from plait._src.model.layers.constructors import per_window_axis
from plait._src.model.layers.wiring import as_layer, named
from plait._src.model.ops import sequence, splice

INFERRED_AXIS = (INFERRED,)
"""The part of a weight's shape that the layer's first input settles."""


@entry_point
def UntestedBranchError(name: str) -> NoReturn:
    """Despite its name it is a function, which a layer calls to refuse an option."""
    raise UnsupportedError(f"{name} is not supported")


@entry_point
def initializer_for(init: Any, rank_params: Mapping[str, int] | None = None) -> Any:
    """A layer's `init`, told the `output_rank` and the `filter_rank` of its parameter."""
    if init is None:
        raise ArgumentError("init must be a number, an array or an initializer, not None")
    return initializer_with_rank(init, **(rank_params or {}))


@entry_point
def initial_state_or_default(initial_state: Any) -> Any:
    """A constant for a number, and zero for None. A tuple has one for each state."""
    if isinstance(initial_state, tuple):
        return tuple(map(initial_state_or_default, initial_state))
    if initial_state is None:
        return constant(0)
    return constant(initial_state, shape=1) if np.isscalar(initial_state) else initial_state


@entry_point
def inject_name(f: Any, name: str) -> Any:
    """A layer or a Python function, as a layer with this name. Without a name it is left alone."""
    return named(as_layer(f, f"what is to be named {name!r}"), name) if name else f


@entry_point
def traced(f: Any) -> Any:
    """A `Function` for a Python function. Anything else, such as None for an optional step, is left alone."""
    return as_layer(f, "the step function") if callable(f) else f


@entry_point
def pad_to_shape(filter_shape: Any, param: Any, what: str) -> tuple[Any, ...]:
    """A setting for each axis of a window, from one for all."""
    return per_window_axis(param, as_tuple(filter_shape), what)


@entry_point
def window(x: Any, axis: Any, begin: int, end: int, step: int, stride: int, initial_state: Any = None) -> Function:
    """The frames at the offsets `range(begin, end, step)` from each frame, joined along a static axis."""
    if stride != 1:
        raise UnsupportedError(f"a window over a sequence does not support a stride of {stride}")
    return splice(*(sequence.delay(x, initial_state, -offset) for offset in range(begin, end, step)), axis=axis)
