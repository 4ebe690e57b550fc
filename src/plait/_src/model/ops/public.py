"""The functions that the tensor library marks as public, on graphs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from plait._src import tensor
from plait._src.base.errors import entry_point
from plait._src.model.graph.function import Function
from plait._src.model.ops.library import call
from plait._src.tensor.traits import is_public


def _shown(parameter: inspect.Parameter) -> inspect.Parameter:
    """An operand may be a variable, a function, an array or a number."""
    return parameter.replace(annotation=parameter.annotation.replace("Value", "Any").replace("Operand", "Any"))


def on_graphs(function: Callable[..., Any], module: str) -> Callable[..., Function]:
    def operation(*arguments: Any, name: str = "", **options: Any) -> Function:
        return call(function.__name__, *arguments, name=name, **options)

    operation.__name__ = operation.__qualname__ = function.__name__
    operation.__doc__, operation.__module__ = function.__doc__, module
    parameters = [_shown(parameter) for parameter in inspect.signature(function).parameters.values()]
    parameters.append(inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default="", annotation="str"))
    vars(operation)["__signature__"] = inspect.Signature(parameters, return_annotation="Function")
    return entry_point(operation)


def _public(module: str, of_linalg: bool) -> dict[str, Callable[..., Function]]:
    return {
        name: on_graphs(function, module)
        for name, function in sorted(tensor.BY_NAME.items())
        if is_public(function) and (function.__module__ == tensor.linalg.__name__) == of_linalg
    }


OPERATIONS = _public("plait.ops", of_linalg=False)
LINEAR_ALGEBRA = _public("plait.linalg", of_linalg=True)
