"""Defaults that a `with` block sets for the layers and variables made inside it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ArgumentError


class default_override_or:
    """As an argument's default: the value that `default_options` gives it, or else `value`."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        """As the default is written in a call, since this is what `help` shows."""
        return getattr(self.value, "__name__", None) or repr(self.value)


@dataclass(frozen=True)
class _Scope:
    functions: tuple[Any, ...] | None
    options: dict[str, Any]

    def __enter__(self) -> _Scope:
        _open_scopes.set((self, *_open_scopes.get()))
        return self

    def __exit__(self, *_: object) -> None:
        _open_scopes.set(_open_scopes.get()[1:])


_open_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("default_options", default=())
_global_options: dict[str, Any] = {}


def default_options(**kwargs: Any) -> AbstractContextManager[object]:
    """Within a `with` block, change defaults such as `activation`, `init`, `pad` or `dtype`."""
    return _Scope(None, kwargs)


def default_options_for(functions: Any, **kwargs: Any) -> AbstractContextManager[object]:
    """Like `default_options`, for just one kind of layer, or a list of kinds."""
    return _Scope(tuple(functions) if isinstance(functions, list | tuple | set) else (functions,), kwargs)


def is_default_override(value: Any) -> bool:
    """Whether an argument was left at a default that `default_options` may change."""
    return isinstance(value, default_override_or)


def get_default_override(function_or_class: Any, **kwargs: Any) -> Any:
    """The value in force for one argument of a function, as in `get_default_override(Dense, init=init)`."""
    if len(kwargs) != 1:
        raise ArgumentError(f"get_default_override takes one keyword argument, and got {len(kwargs)}")
    ((key, value),) = kwargs.items()
    if function_or_class is not None:
        if not callable(function_or_class):
            raise ArgumentError(f"get_default_override needs a function or a class, not {function_or_class!r}")
        if key not in inspect.signature(function_or_class).parameters:
            raise ArgumentError(f"{function_or_class.__name__} has no argument {key!r}")
    return resolve_default(function_or_class, key, value)


def resolve_default(owner: Any, key: str, value: Any) -> Any:
    return next(_overrides(owner, key), value.value) if isinstance(value, default_override_or) else value


def _is_among(owner: Any, functions: tuple[Any, ...]) -> bool:
    """A function of `cntk` may wrap one of Plait's."""
    return any(inspect.unwrap(function) is inspect.unwrap(owner) for function in functions)


def _overrides(owner: Any, key: str) -> Iterator[Any]:
    for scope in _open_scopes.get():
        if key in scope.options and (scope.functions is None or owner is None or _is_among(owner, scope.functions)):
            yield scope.options[key]


def set_global_option(key: str, value: Any) -> None:
    """Set an option for the whole process."""
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    """The value from `set_global_option`, or `default_value` if none was set."""
    return _global_options.get(key, default_value)
