"""What the table's functions share: making operands of anything that NumPy takes, and NumPy's promotion of types."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.base.location import user_location
from plait._src.engine.ir.types import ELEMENT_TYPES, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.functional.arrays.traced import Traced, refuse
from plait._src.model.functional.tracing.looking import look_at
from plait._src.model.functional.tracing.recording import constant, record
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function
from plait._src.model.graph.patterns import is_array
from plait._src.model.graph.variable import Variable

PYTHON_NUMBERS = (float, int, bool)


def is_graph_value(x: object) -> bool:
    return isinstance(x, Variable | Function)


def array_variable(x: Variable | Function) -> Variable | None:
    """The variable of a graph value that is one array."""
    if isinstance(x, Function):
        if len(outputs := x.outputs) != 1:
            return None
        x = outputs[0]
    return x if is_array(x) else None


def holds_traced(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(holds_traced, x))
    if isinstance(x, np.ndarray):
        return x.dtype.kind == "O" and any(map(holds_traced, x.flat))
    return isinstance(x, Traced | Variable | Function)


def operand(x: Any) -> Any:
    """A traced array, one of NumPy's, or a Python number."""
    if isinstance(x, Traced) or type(x) in PYTHON_NUMBERS:
        return x
    if isinstance(x, Variable | Function):
        if (variable := array_variable(x)) is None:
            raise ArgumentError(
                "NumPy's functions cannot take a value that has a batch axis, a free dimension or several outputs",
                at=user_location(),
                hint="Use Plait's own operations on it.",
            )
        return Traced(variable)
    if isinstance(x, list | tuple) and holds_traced(x):
        return call("stack", unified(*map(array, x)), 0)
    if type(x) is not np.ndarray and isinstance(x, np.matrix | np.ma.MaskedArray):
        refuse(f"arithmetic with NumPy's {type(x).__name__}", hint="Use plain arrays, with @ and np.where.")
    values = dense_array(x)
    if values.dtype.kind == "O" and values.size:
        elements = list(values.flat)
        if not all(isinstance(each, Traced | int | float | np.generic) for each in elements):
            raise ArgumentError(f"an array cannot be combined with {x!r}", at=user_location())
        return call("reshape", call("stack", unified(*elements), 0), values.shape)
    return values


def array(x: Any) -> Any:
    """A traced array or one of NumPy's. As in `np.asarray`, a Python number stops adapting its precision."""
    x = operand(x)
    if isinstance(x, Traced):
        return Traced(x.variable) if x.is_weak else x
    return np.asarray(x)


def element_type(dtype: Any) -> DType:
    """The type that stands in for one that NumPy's rules arrive at."""
    found: DType = np.dtype(dtype)
    if found in ELEMENT_TYPES:
        return found
    if found.kind in "iu":
        return INT32 if found.itemsize < 4 else INT64
    if found.kind == "f" and found.itemsize <= 8:
        return FLOAT32 if found.itemsize <= 4 else FLOAT64
    refuse(f"the element type {found}")


def requested_type(dtype: Any) -> DType:
    found: DType = np.dtype(dtype)
    return found if found in ELEMENT_TYPES else refuse(f"the element type {found}")


def result_type(*operands: Any) -> DType:
    return np.result_type(*((0.0 if x.is_weak else x.dtype) if isinstance(x, Traced) else x for x in operands))


def variable_of(x: Any, dtype: DType) -> Variable:
    """For the result of `operand`."""
    if not isinstance(x, Traced):
        return constant(x, dtype)
    variable = x.variable
    return variable if known_dtype(variable) == dtype else record("astype", variable, dtype.name)[0]


def traced(x: Any, dtype: Any = None) -> Any:
    """A new traced array, which is no view."""
    x = operand(x)
    return Traced(variable_of(x, element_type(result_type(x)) if dtype is None else requested_type(dtype)))


def unified(*operands: Any) -> list[Any]:
    """In the type that NumPy promotes them to."""
    given = [operand(x) for x in operands]
    dtype = element_type(result_type(*given))
    return [Traced(variable_of(x, dtype)) for x in given]


def real(x: Any, dtype: Any = None) -> Any:
    """Integers and bools become float64."""
    x = traced(x, dtype)
    return x if x.dtype.kind == "f" else traced(x, FLOAT64)


def _as_recorded(argument: Any) -> Any:
    if isinstance(argument, Traced):
        return argument.variable
    if isinstance(argument, list | tuple):
        return tuple(map(_as_recorded, argument))
    if isinstance(argument, np.ndarray):
        return traced(argument).variable
    return argument.item() if isinstance(argument, np.generic) else argument


def call(name: str, *arguments: Any) -> Any:
    """A function of the tensor library. Arrays are its operands, and all else is compiled in."""
    results = record(name, *map(_as_recorded, arguments))
    return Traced(results[0]) if len(results) == 1 else tuple(map(Traced, results))


def whole(numbers: Any) -> Any:
    """Axes or sizes as Python's integers: one, a tuple, or None."""
    if numbers is None or type(numbers) is int:
        return numbers
    if isinstance(numbers, list | tuple | range) or np.ndim(numbers):
        return tuple(map(operator.index, numbers))
    return operator.index(numbers)


def sizes(shape: Any) -> tuple[int, ...]:
    found = whole(shape)
    return found if isinstance(found, tuple) else (found,)


def looked_at(x: Any, purpose: str) -> Any:
    """With NumPy's arrays for traced ones, for a result that has no derivative."""
    if not holds_traced(x):
        return x
    if isinstance(x, list | tuple):
        return type(x)(looked_at(part, purpose) for part in x)
    return look_at(operand(x).variable, purpose)


def rearranged(arrange: Any, *pieces: Any) -> Traced:
    """What `arrange(*pieces)` gives, if it only moves elements. NumPy does that to their positions."""
    arrays = unified(*pieces)
    positions, start = [], 0
    for x in arrays:
        positions.append(np.arange(start, start + x.size).reshape(x.shape))
        start += x.size
    elements = call("concatenate", [call("ravel", x) for x in arrays], 0)
    result: Traced = call("take", elements, np.asarray(arrange(*positions)), 0)
    return result


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies an index to one axis."""
    return (*[slice(None)] * axis, index) if axis >= 0 else (..., index, *[slice(None)] * (-1 - axis))


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(whole(axis), x.ndim)


def merged_last(x: Any, axes: Sequence[int]) -> Any:
    """With these axes as one, after all the others."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes))
    return np.reshape(np.transpose(x, (*kept, *axes)), shape)


def expect_choice(function: str, keyword: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        refuse(f"{function} with {keyword}={value!r}")


def plain(x: Any, function: str, keyword: str) -> Array:
    """An argument that no derivative can be taken for."""
    x = operand(x)
    return x.numbers(f"the argument {keyword} of {function}") if isinstance(x, Traced) else np.asarray(x)
