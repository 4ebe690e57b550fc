"""For code that wraps Python functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from plait._src.base.errors import ArgumentError, entry_point

_Function = TypeVar("_Function")


def typemap(f: _Function) -> _Function:
    """A decorator by which a function returns the public classes, and not the native module's. Here they are one."""
    return f


def map_if_possible(obj: Any) -> None:
    """Like `typemap` for one object, which has its public class already."""


def get_python_function_arguments(f: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of the parameters that have no default, and all the annotations."""
    found = inspect.getfullargspec(f)
    return found.args[: len(found.args) - len(found.defaults or ())], found.annotations


@entry_point
def map_function_arguments(
    params: Sequence[Any], params_dict: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> dict[Any, Any]:
    """Pair each of `params` with its argument. `params_dict` has those that may be given by name."""
    rest = params[len(args) :]
    by_name = {params_dict[name]: value for name, value in kwargs.items() if name in params_dict}
    if len(args) + len(kwargs) != len(params) or set(by_name) != set(rest):
        raise ArgumentError(f"expected {list(params_dict)}, and got {len(args)} by position and {list(kwargs)} by name")
    return dict(zip(params, args, strict=False)) | by_name
