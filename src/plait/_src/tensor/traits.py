"""What a function of the library says about itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RESULT_COUNTS = {"Value": 1, "tuple[Value, Value]": 2, "tuple[Value, Value, Value]": 3}


def public(function: _Function) -> _Function:
    """Users get the function under this name, on graphs. Its docstring is written for them."""
    vars(function)["is_public"] = True
    return function


def elementwise(function: _Function) -> _Function:
    """The result has the shape of its operands, which lets a recurrence infer the shape of its state through it."""
    vars(function)["is_elementwise"] = True
    return function


def is_public(function: Callable[..., Any]) -> bool:
    return "is_public" in vars(function)


def is_elementwise(function: Callable[..., Any]) -> bool:
    return "is_elementwise" in vars(function)


def result_count(function: Callable[..., Any]) -> int:
    """How many values it returns. A graph must know that before it knows any shape."""
    return _RESULT_COUNTS.get(function.__annotations__["return"], 0)


def functions_of(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    """By name, those that a graph may call: all that the modules define, if they are not private and return values."""
    found: dict[str, Callable[..., Any]] = {}
    for module in modules:
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_defined_here = function.__module__ == module.__name__
            if is_defined_here and not name.startswith("_") and result_count(function) > 0:
                found[name] = function
    return found
