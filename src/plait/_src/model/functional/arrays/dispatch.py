"""Finding the entry of the table for an operator, a ufunc or a function of NumPy's, and checking its keywords.

The modules in `_TABLES` are the table: each public function in them stands for NumPy's of the same name.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays import (
    choosing,
    joining,
    linalg,
    making,
    numerics,
    products,
    reductions,
    shapes,
    statistics,
    ufuncs,
)
from plait._src.model.functional.arrays.indexing import getitem, setitem, with_elements
from plait._src.model.functional.arrays.operands import (
    PYTHON_NUMBERS,
    array_variable,
    holds_traced,
    is_graph_value,
    looked_at,
    operand,
    traced,
)
from plait._src.model.functional.arrays.traced import Traced, refuse
from plait._src.model.functional.tracing.recording import owner_of
from plait._src.model.functional.tracing.trace import running

__all__ = ["call_function", "call_ufunc", "getitem", "operate", "setitem", "with_elements", "written_to"]


def _entries(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


_TABLES = {
    "numpy": _entries(choosing, joining, making, numerics, products, reductions, shapes, statistics),
    "numpy.linalg": _entries(linalg),
    "numpy.lib.stride_tricks": _entries(shapes),
}
_WITHOUT_DERIVATIVE = frozenset(
    "allclose argwhere array2string array_equal array_equiv array_repr array_str digitize flatnonzero isin lexsort "  # noqa: SIM905
    "matrix_rank nanargmax nanargmin nonzero".split()
)
"""NumPy itself computes these, from the numbers. So it does any other function that is given only traced integers."""
_ALSO_VIEWS = ("diagonal", "einsum", "matrix_transpose")
_IN_PLACE = ("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask")
_HINTS = {
    "eig": "For a symmetric matrix, use eigh.",
    "eigvals": "For a symmetric matrix, use eigvalsh.",
    "histogram": "Its counts have no derivative. Give it plait.stop_gradient(x).",
}


def _is_foreign(x: Any) -> bool:
    """A value with a batch axis or a placeholder keeps the operators of graphs, which take traced arrays too."""
    return is_graph_value(x) and array_variable(x) is None


def operate(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """For Python's operators. Between Python's numbers, they give another."""
    is_weak = True
    for x in inputs:
        if type(x) is Traced:
            is_weak = is_weak and x.is_weak
        elif type(x) not in PYTHON_NUMBERS:
            if x is None or isinstance(x, str) or _is_foreign(x):
                return NotImplemented
            is_weak = False
    result = ufuncs.apply(ufunc, list(map(operand, inputs)))
    if is_weak and isinstance(result, Traced):
        result.is_weak = result.dtype.kind == "f"
    return result


def written_to(target: Any, result: Traced) -> Any:
    """For `out` and for operators such as `+=`."""
    if not np.can_cast(result.dtype, target.dtype, "same_kind") and target.dtype != object:
        raise ArgumentError(
            f"a result of {result.dtype} cannot be written to an array of {target.dtype}", at=user_location()
        )
    if np.broadcast_shapes(result.shape, target.shape) != target.shape:
        raise ShapeError(
            f"a result of shape {result.shape} cannot be written to shape {target.shape}", at=user_location()
        )
    if isinstance(target, Traced):
        setitem(target, ..., result)
        return target
    # The operator's result takes over the name. That is all that NumPy would have changed, if the array then dies.
    result = traced(np.broadcast_to(result, target.shape), result.dtype if target.dtype == object else target.dtype)
    if (trace := running.get()) is not None:
        trace.note_replaced(owner_of(target))
    return result


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if any(map(_is_foreign, inputs)):
        return NotImplemented
    title = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    out, *more = options.pop("out", [None])
    if more:
        refuse(f"the keyword out of {title}")
    if method != "__call__":
        result = _call(title, ufuncs.METHODS[method], (ufunc, *inputs), options)
        return result if out is None else written_to(out, result)
    where, dtype = options.pop("where", True), options.pop("dtype", None)
    if options:
        refuse(f"the keyword {min(options)} of {title}")
    if where is True:
        result = ufuncs.apply(ufunc, list(map(operand, inputs)), dtype)
    else:
        # What is left out must not reach the ufunc, whose derivative may be NaN there.
        harmless = [np.where(where, x, np.True_) if holds_traced(x) or np.ndim(x) else x for x in inputs]
        result = np.where(
            where, ufuncs.apply(ufunc, list(map(operand, harmless)), dtype), np.False_ if out is None else out
        )
    return result if out is None else written_to(out, traced(result))


@functools.cache
def _signature(entry: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(entry)


def _call(title: str, entry: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return entry(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
    # The call itself failed, before the entry ran.
    if unknown := [name for name in kwargs if name not in _signature(entry).parameters]:
        refuse(f"the keyword {unknown[0]} of {title}")
    refuse(f"{title} with these {len(args)} positional arguments", hint="Give the later ones by their names.")


def _as_array_if_symbolic(x: Any) -> Any:
    is_symbolic = is_graph_value(x) or (isinstance(x, np.ndarray) and holds_traced(x))
    return operand(x) if is_symbolic else x


def _without_derivative(x: Any, title: str) -> Any:
    if isinstance(x, list | tuple) and holds_traced(x):
        return type(x)(_without_derivative(part, title) for part in x)
    if not isinstance(x, Traced):
        return x
    try:
        return x.numbers(title)
    except ArgumentError:
        refuse(title, _HINTS.get(title.rpartition(".")[2], ""))


def call_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, title = function.__name__, f"{function.__module__}.{function.__name__}"
    args = list(map(_as_array_if_symbolic, args))
    kwargs = {key: _as_array_if_symbolic(value) for key, value in kwargs.items()}
    out = kwargs.pop("out", None)
    if isinstance(out, np.ndarray):
        refuse(f"{title} into a plain NumPy array", hint="Make it with np.zeros(shape, like=x).")
    if (entry := _TABLES.get(function.__module__, {}).get(name)) is None:
        convert = looked_at if name in _WITHOUT_DERIVATIVE else _without_derivative
        result = function(*convert(args, title), **{key: convert(value, title) for key, value in kwargs.items()})
        return result if out is None else written_to(out, traced(result))
    if name in _IN_PLACE and not (args and isinstance(args[0], Traced)):
        refuse(f"{title} into a plain NumPy array", hint="Make it with np.zeros(shape, like=x).")
    result = _call(title, entry, args, kwargs)
    if out is not None:
        return written_to(out, traced(result))
    # An entry may have been written with views, where NumPy's function copies.
    is_copy = isinstance(result, Traced) and entry.__module__ != shapes.__name__ and name not in _ALSO_VIEWS
    return result.copy() if is_copy else result
