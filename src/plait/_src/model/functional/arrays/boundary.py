"""Plait's own operations and layers inside `grad`: they are given variables, and what they return becomes an array.

So no code of theirs ever meets a traced array, whose operators mean other things than a graph's.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait._src.base.location import is_internal
from plait._src.engine.ir.types import DType
from plait._src.model.functional.arrays.operands import array_variable, holds_traced, operand, variable_of
from plait._src.model.functional.arrays.traced import Traced
from plait._src.model.functional.tracing.trace import running
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function, as_variable
from plait._src.model.graph.patterns import repeated
from plait._src.model.graph.promotion import is_real
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_TAKE_ARRAYS = tuple(f"plait._src.model.functional.{name}" for name in ("transformations", "minimizing", "checking"))
_OPERATIONS = "plait._src.model.ops."
_LIBRARY = "plait._src.model.ops.public"
_SET_VALUE = inspect.unwrap(Stored.set_value)
_ARRAY_OPERATORS = frozenset(vars(Traced)) - {"__init__", "__getattr__", "__repr__", "__str__"}


def as_array(x: Any) -> Any:
    """A graph value as a traced array, if it is one array. Anything else stays."""
    variable = array_variable(x) if isinstance(x, Variable | Function) else None
    return x if variable is None else Traced(variable)


def _traced_in(items: Iterable[Any]) -> list[Traced]:
    found = []
    for x in items:
        if type(x) is Traced:
            found.append(x)
        elif type(x) in (list, tuple, dict) and x:
            found += _traced_in(x.values() if type(x) is dict else x)
    return found


def _precision(arrays: list[Traced], args: tuple[Any, ...]) -> DType | None:
    """Operations do not promote. Arrays take the precision of a graph that they meet, or else the widest among them."""
    graphs = [x if isinstance(x, Variable) else x.outputs[0] for x in args if isinstance(x, Variable | Function)]
    of_graphs = [np.dtype(x.dtype) for x in graphs if not x.is_constant and is_real(x)]
    if reals := of_graphs or [x.dtype for x in arrays if not x.is_weak and x.dtype.kind == "f"]:
        return max(reals)
    trace = running.get()
    return None if trace is None else trace.dtype


def _unwrapped(x: Any, precision: DType | None) -> Any:
    if type(x) is Traced:
        return x.variable if precision is None or x.dtype.kind != "f" else variable_of(x, precision)
    if type(x) in (list, tuple):
        return type(x)(_unwrapped(item, precision) for item in x)
    if type(x) is dict:
        return {key: _unwrapped(item, precision) for key, item in x.items()}
    return x


def _as_operand(x: Any) -> Any:
    return operand(x) if type(x) is np.ndarray and holds_traced(x) else x


def _layer_operand(layer: Function, x: Any) -> Any:
    """A model that has inputs is evaluated on a plain array, as elsewhere, unless that is an argument of the trace."""
    trace = running.get()
    if trace is None or not isinstance(x, np.ndarray):
        return x
    is_applied = layer.placeholders or any(x is leaf for leaf in trace.given)
    return as_variable(x, known_dtype(layer.outputs[0])) if is_applied else x


def _by_pattern(function: Callable[..., Any], arrays: list[Traced], args: Any, kwargs: dict[str, Any]) -> Traced | None:
    """The quick way, for an operation or a layer on arrays alone. NumPy's real arrays first become constants."""
    trace = running.get()
    module = getattr(function, "__globals__", {}).get("__name__", "")
    is_layer = function.__name__ == "__call__" and type(args[0]) is Function
    if trace is None or not trace.has_numbers or not (is_layer or module.startswith(_OPERATIONS)):
        return None
    trace.check_replaced()
    precision = _precision(arrays, args)
    given = [_unwrapped(x, precision) for x in args]
    if precision is not None and all(x.dtype.kind == "f" for x in arrays):
        given = [variable_of(x, precision) if type(x) is np.ndarray and x.dtype.kind == "f" else x for x in given]
    if precision is not None and module == _LIBRARY:  # It would compile a float in, anew for each value.
        given = [variable_of(x, precision) if type(x) is float else x for x in given]
    if is_layer:
        function, *given = given
    outputs = repeated(function, given, _unwrapped(kwargs, precision) if kwargs else kwargs)
    return Traced(outputs[0]) if outputs and len(outputs) == 1 else None


def adapt(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call an entry point. Its caller is two frames up."""
    if function is _SET_VALUE and (trace := running.get()) is not None:
        trace.check_may_change(args[0])
    arrays = _traced_in((*args, *kwargs.values()))
    if function.__module__ in _TAKE_ARRAYS or (not arrays and is_internal(sys._getframe(2))):
        return function(*args, **kwargs)
    if arrays and (array := _by_pattern(function, arrays, args, kwargs)) is not None:
        return array
    name = function.__name__
    if name.startswith("__") and name in _ARRAY_OPERATORS:
        own = as_array(args[0])
        result = getattr(own, name)(*args[1:], **kwargs) if type(own) is Traced else NotImplemented
        if result is not NotImplemented:
            return result
    args = tuple(map(_as_operand, args))
    if name == "__call__" and isinstance(args[0], Function):
        args = tuple(_layer_operand(args[0], x) for x in args)
    if arrays := _traced_in((*args, *kwargs.values())):
        precision = _precision(arrays, args[1:] if name == "__init__" else args)
        args, kwargs = _unwrapped(args, precision), _unwrapped(kwargs, precision)
    result = function(*args, **kwargs)
    if type(result) in (list, tuple):
        return type(result)(as_array(x) if type(x) is Function else x for x in result)
    return as_array(result) if type(result) is Function else result
