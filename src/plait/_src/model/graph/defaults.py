"""Defaults that a `with` block sets for the layers and variables made inside it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ArgumentError


class default_override_or:
    """As an argument's default: the value that `default_options` gives that argument, or else `value`.

    With it, a layer of your own obeys `default_options`. Its code reads the argument through `get_default_override`. In
    a signature it prints as `value` does.

    Example:
        >>> def Scale(factor=P.default_override_or(1)):
        ...     factor = P.get_default_override(Scale, factor=factor)
        ...     return lambda x: factor * x
        >>> with P.default_options(factor=10):
        ...     Scale()(2), Scale(3)(2)
        (20, 6)
    """

    def __init__(self, value: object) -> None:
        self.value: Any = value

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


def default_options(**kwargs: object) -> AbstractContextManager[object]:
    """Within a `with` block, change defaults such as `activation`, `init`, `pad` or `dtype`.

    They apply to the layers and variables that are made in the block, wherever those are used later. An argument that
    is given wins, and an inner block wins over an outer one.

    Args:
        **kwargs: The new defaults, by the arguments' names. Each layer's docstring lists those that it takes from here,
            and `dtype` applies to inputs, parameters and constants. Other names are kept for `get_default_override`, so
            a misspelt one has no effect.

    Example:
        >>> with P.default_options(init=1, activation=P.relu):
        ...     layer = P.layers.Dense(1)
        >>> layer(P.input_variable(2)).eval([[1, 2], [1, -2]]).tolist()
        [[3.0], [0.0]]
    """
    return _Scope(None, kwargs)


def default_options_for(
    functions: Callable[..., Any] | Collection[Callable[..., Any]], **kwargs: object
) -> AbstractContextManager[object]:
    """Within a `with` block, change defaults as `default_options` does, but only for some kinds of layer.

    Args:
        functions: What makes the layer, such as `Dense`, or a list of such.
        **kwargs: The new defaults, by the arguments' names.

    Example:
        >>> from plait.layers import Convolution2D, MaxPooling
        >>> image = P.input_variable((1, 8, 8))
        >>> with P.default_options_for(Convolution2D, pad=True):
        ...     Convolution2D(3, 1)(image).shape, MaxPooling((3, 3))(image).shape
        ((1, 8, 8), (1, 6, 6))
    """
    return _Scope(tuple(functions) if isinstance(functions, list | tuple | set) else (functions,), kwargs)


def is_default_override(value: object) -> bool:
    """Whether `value` is a `default_override_or`: an argument left at a default that `default_options` may change."""
    return isinstance(value, default_override_or)


def get_default_override(function_or_class: Callable[..., Any] | None, **kwargs: object) -> Any:
    """The value in force for one argument whose default is a `default_override_or`.

    Args:
        function_or_class: What has the argument. With None, any block of `default_options_for` counts too.
        **kwargs: That one argument, under its own name. A value that the caller gave is returned as it is.

    Example:
        >>> def Padded(pad=P.default_override_or(False)):
        ...     return P.get_default_override(Padded, pad=pad)
        >>> with P.default_options(pad=True):
        ...     Padded(), Padded(pad=False)
        (True, False)
    """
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


def set_global_option(key: str, value: object) -> None:
    """Set the option `key` to `value` for the whole process, for `get_global_option` to read.

    Any key may be used. Plait itself reads these:

    - "allow_renaming_functions": whether a function that has a name can be assigned another. It starts false.
    - "python_operand_order": if false, `Function.arguments` is in the order of CNTK's files, where the operands of
      `times` are swapped. It starts true.
    - "align_axis": if 1, the indices in `x[...]` start with one for each dynamic axis of `x`. It starts at 0.
    """
    _global_options[key] = value


def get_global_option(key: str, default_value: object) -> Any:
    """The value that `set_global_option` gave the option `key`, or `default_value` if it gave none.

    Example:
        >>> P.get_global_option("colour", "blue")
        'blue'
    """
    return _global_options.get(key, default_value)
