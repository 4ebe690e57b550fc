"""Running a function of graph values on arrays: traced once for each signature, and compiled."""

from __future__ import annotations

import numbers
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, AxisError, GraphError
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.model.functional.surroundings import Surroundings
from plait._src.model.functional.trees import Structure, flatten
from plait._src.model.graph.defaults import default_options
from plait._src.model.graph.describing import origin
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.function import Function, as_variable
from plait._src.model.graph.operators import written_for_arrays
from plait._src.model.graph.variable import Constant, Variable
from plait._src.model.ops import combine

_FUNCTIONS_KEPT, _TRACES_KEPT = 32, 64
_tracing: ContextVar[DType | None] = ContextVar("tracing", default=None)


def is_symbolic(leaf: object) -> bool:
    return isinstance(leaf, Variable | Function)


def is_staged(*trees: Any) -> bool:
    """Whether a transformation of these arguments is part of a larger graph, and so gives graph values."""
    return _tracing.get() is not None or any(map(is_symbolic, flatten(trees)[0]))


def is_traced(leaf: object) -> bool:
    """Arrays and floats become graph values. Integers, strings and other objects are part of the signature."""
    return isinstance(leaf, np.ndarray | np.floating | float) or (
        hasattr(leaf, "__array__") and not isinstance(leaf, np.generic | Variable | Function)
    )


def as_symbolic(leaf: Any, others: list[Any]) -> Variable:
    """A leaf as a graph value. An array takes the element type of the graph that it joins."""
    known = (np.dtype(x.dtype) for x in others if is_symbolic(x) and x.dtype is not None)
    return as_variable(leaf) if is_symbolic(leaf) else Constant(np.asarray(leaf), dtype=next(known, _tracing.get()))


def call_as_array_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = written_for_arrays.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        written_for_arrays.reset(token)


@dataclass(frozen=True)
class Transformation:
    """A function derived from the user's `function`. Equal transformations share their traces."""

    function: Callable[..., Any]

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The result as a tree of graph values, for arguments that are graph values."""
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if is_staged(args, kwargs):
            return self.build(*args, **kwargs)
        leaves, structure = flatten((args, kwargs))
        arrays = {n: np.asarray(leaf) for n, leaf in enumerate(leaves) if is_traced(leaf)}
        dtype = _common_dtype([leaves[n] for n in arrays])
        signature = tuple(arrays[n].shape if n in arrays else _Static(leaf) for n, leaf in enumerate(leaves))
        traces = _traces_of(_innermost(self.function))
        if (trace := traces.known.get(key := (self._identity(), structure, dtype, signature))) is None:
            if len(traces.known) >= _TRACES_KEPT:
                traces.known.clear()
            reach = Surroundings((_innermost(self.function), [x for n, x in enumerate(leaves) if n not in arrays]))
            before = reach.random_state()
            trace = _Trace(self, structure, leaves, arrays, dtype)
            if reach.random_state() == before:  # Otherwise the function draws numbers, and must draw anew each time.
                traces.known[key] = trace
            traces.surroundings = Surroundings(_innermost(self.function))  # Tracing may have had side effects.
        return trace.run(list(arrays.values()))

    def _identity(self) -> tuple[object, ...]:
        settings = tuple(value for name, value in vars(self).items() if name != "function")
        return type(self), settings, self.function._identity() if isinstance(self.function, Transformation) else None


def _innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, Transformation):
        function = function.function
    return function


def _common_dtype(leaves: list[Any]) -> DType:
    """The widest among the arrays. Python's floats adapt to that, and by themselves are float64."""
    dtypes = {np.asarray(leaf).dtype for leaf in leaves if type(leaf) is not float}
    if odd := [dtype for dtype in dtypes if dtype.kind not in "fiub"]:
        raise ArgumentError(f"the arguments must be real numbers, and one is {odd[0]}")
    floats = {dtype for dtype in dtypes if dtype.kind == "f"}
    return FLOAT32 if floats and max(dtype.itemsize for dtype in floats) <= 4 else FLOAT64


class _Static:
    """An argument that is not traced, as part of a key: by value if it is a plain one, and else by its surroundings."""

    def __init__(self, value: object) -> None:
        self._is_plain = isinstance(value, numbers.Number | np.generic | str)
        self._key = (type(value), value) if self._is_plain else Surroundings(value)

    def __hash__(self) -> int:
        return hash(self._key) if self._is_plain else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


class _Trace:
    def __init__(
        self,
        transformation: Transformation,
        structure: Structure,
        leaves: list[Any],
        arrays: dict[int, Any],
        dtype: DType,
    ) -> None:
        self._inputs = {n: Variable(array.shape, dtype, dynamic_axes=()) for n, array in arrays.items()}
        args, kwargs = structure.fill(self._inputs.get(n, leaf) for n, leaf in enumerate(leaves))
        outer = _tracing.set(dtype)
        try:
            with default_options(dtype=dtype.type):
                self._results, self._structure = flatten(transformation.build(*args, **kwargs))
        finally:
            _tracing.reset(outer)
        self._results = [as_variable(leaf) if is_symbolic(leaf) else leaf for leaf in self._results]
        outputs = list(dict.fromkeys(filter(is_symbolic, self._results)))
        _check_is_closed(outputs, list(self._inputs.values()))
        self._graph = combine(outputs) if outputs else None

    def run(self, arrays: list[Any]) -> Any:
        values = self._graph.forward(dict(zip(self._inputs.values(), arrays, strict=True)))[1] if self._graph else {}
        unused = dict(values)  # A value that is returned twice is copied, so that results never share memory.
        return self._structure.fill(
            (unused.pop(leaf) if leaf in unused else values[leaf].copy())[()] if is_symbolic(leaf) else leaf
            for leaf in self._results
        )


def _check_is_closed(outputs: list[Variable], inputs: list[Variable]) -> None:
    if strangers := [x for x in arguments_of(outputs) if x not in inputs]:
        raise GraphError(
            "the function uses a graph value that is not computed from its arguments",
            notes=[f"it comes from {origin(strangers[0])}"],
            hint="A value kept from an earlier call is stale. For a graph with its own inputs, use gradient.",
        )
    if dynamic := [x for x in outputs if x.dynamic_axes]:
        raise AxisError(
            "the function's result has a batch or sequence axis",
            notes=[f"it is {origin(dynamic[0])}"],
            hint="Sum over axis=Axis.all_axes(), or make the axes static with sequence.unpack and unpack_batch.",
        )


@dataclass
class _Traces:
    surroundings: Surroundings
    known: dict[Hashable, _Trace] = field(default_factory=dict)


_recent: OrderedDict[Hashable, _Traces] = OrderedDict()
_recent_lock = threading.Lock()


def _traces_of(function: Callable[..., Any]) -> _Traces:
    """A function's traces, unless something that it reads has changed since they were made."""
    # A bound method is a new object each time that it is looked up.
    key = id(getattr(function, "__func__", function)), id(getattr(function, "__self__", None))
    now = Surroundings(function)
    with _recent_lock:
        traces = _recent.pop(key, None)
        _recent[key] = traces if traces is not None and traces.surroundings == now else _Traces(now)
        while len(_recent) > _FUNCTIONS_KEPT:
            _recent.popitem(last=False)
        return _recent[key]
