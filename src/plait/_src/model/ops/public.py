"""The functions that the tensor library marks as public, on graphs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence  # noqa: F401
from typing import Any, Literal  # noqa: F401

from plait._src import tensor
from plait._src.base.errors import entry_point
from plait._src.model.graph.function import Function, TensorLike  # noqa: F401
from plait._src.model.ops.library import call
from plait._src.tensor.indexing import Combine
from plait._src.tensor.operands import Ties
from plait._src.tensor.traits import is_public

_SHOWN_TYPES = {
    "Value": "TensorLike",
    "Operand": "TensorLike",
    "Extent": "int",
    "Axes": "int | Sequence[int] | None",
    "Combine": str(Combine).removeprefix("typing."),
    "Ties": str(Ties).removeprefix("typing."),
}
"""What users see for the library's own types. This module imports those names for `typing.get_type_hints`."""

_NAME = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default="", annotation="str")


def _shown(parameter: inspect.Parameter) -> inspect.Parameter:
    annotation = re.sub(r"\w+", lambda word: _SHOWN_TYPES.get(word[0], word[0]), parameter.annotation)
    return parameter.replace(annotation=annotation)


def on_graphs(function: Callable[..., Any], module: str) -> Callable[..., Function]:
    """A function of the library as `module` exports it: on variables, and with a `name` for the result."""

    def operation(*arguments: Any, name: str = "", **options: Any) -> Function:
        return call(function.__name__, *arguments, name=name, **options)

    operation.__name__ = operation.__qualname__ = function.__name__
    operation.__doc__ = function.__doc__
    operation.__module__ = module
    parameters = [*map(_shown, inspect.signature(function).parameters.values()), _NAME]
    vars(operation)["__signature__"] = inspect.Signature(parameters, return_annotation="Function")
    exported = entry_point(operation)
    exported.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    exported.__annotations__["return"] = "Function"
    return exported


def _public_module_of(function: Callable[..., Any]) -> str:
    return "plait.linalg" if function.__module__ == tensor.linalg.__name__ else "plait.ops"


def _exported_by(module: str) -> dict[str, Callable[..., Function]]:
    return {
        name: on_graphs(function, module)
        for name, function in sorted(tensor.BY_NAME.items())
        if is_public(function) and _public_module_of(function) == module
    }


OPERATIONS = _exported_by("plait.ops")
LINEAR_ALGEBRA = _exported_by("plait.linalg")
