"""The arguments of a call of the tensor library, as JSON text in which the operands are numbered slots.

The text is a list of the positional arguments and an object of the named ones. What JSON lacks is an object with one
key: `{"operand": 0}`, `{"slice": [1, null, 2]}`, `{"ellipsis": null}` or `{"dtype": "int64"}`.
"""

from __future__ import annotations

import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType, NoneType, UnionType
from typing import Any, Literal

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.sizes import Size
from plait._src.engine.ir.types import ELEMENT_TYPES
from plait._src.engine.ir.value import Value
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.operators import Operators
from plait._src.model.ops.broadcasting import static_axis

LONGEST_TEXT = 2**20
LONGEST_LIST = 64
"""For any list but one of operands. It has an entry for each axis, or for each part of an index."""

_DTYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}
_NAMES = {"Value": Value, "Operand": Value | float | Size, "EllipsisType": EllipsisType}
"""For annotations that the library's modules spell as strings."""
_PLAIN = (int, float, bool, str, NoneType)


@dataclass(frozen=True)
class Slot:
    position: int


@functools.cache
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(function, localns=_NAMES)


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)


# Writing

_Writer = Callable[[Any, list[Any]], Any]


def _write_operand(argument: Any, operands: list[Any]) -> Any:
    operands.append(argument)
    return {"operand": len(operands) - 1}


def _write_setting(argument: Any, operands: list[Any]) -> Any:
    if type(argument) in _PLAIN:
        return argument
    if isinstance(argument, list | tuple | range):
        return [_write_setting(item, operands) for item in argument]
    if isinstance(argument, np.generic | np.ndarray):
        return argument.tolist()
    if isinstance(argument, Axis):
        return static_axis(argument)
    if isinstance(argument, slice):
        return {"slice": _write_setting((argument.start, argument.stop, argument.step), operands)}
    if argument is Ellipsis:
        return {"ellipsis": None}
    if isinstance(argument, np.dtype | type):
        return {"dtype": np.dtype(argument).name}
    if isinstance(argument, Operators):
        return _write_operand(argument, operands)
    raise ArgumentError(f"an operation cannot take {argument!r} as a setting")


def _write_number_or_operand(argument: Any, operands: list[Any]) -> Any:
    is_setting = type(argument) in _PLAIN or isinstance(argument, slice | EllipsisType | np.generic)
    return (_write_setting if is_setting else _write_operand)(argument, operands)


def _writer(hint: Any) -> _Writer:
    if hint is Value:
        return _write_operand
    if Value in _alternatives(hint):
        return _write_number_or_operand
    if typing.get_origin(hint) is not Sequence or (item := _writer(typing.get_args(hint)[0])) is _write_setting:
        return _write_setting
    return lambda argument, operands: (
        [item(each, operands) for each in argument] if np.iterable(argument) else _write_setting(argument, operands)
    )


@functools.cache
def _writers(function: Callable[..., Any]) -> tuple[list[_Writer], _Writer, dict[str, _Writer]]:
    """For the positional arguments, for any further ones, and by name."""
    parameters = _signature(function).parameters
    named = {name: _writer(_hints(function)[name]) for name in parameters}
    rest = [named[name] for name, parameter in parameters.items() if parameter.kind is parameter.VAR_POSITIONAL]
    return list(named.values()), rest[0] if rest else _write_setting, named


def write_arguments(
    function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> tuple[str, list[Any]]:
    """The text, and what fills its slots: variables, and the numbers and arrays that stand in their place."""
    positional, rest, named = _writers(function)
    operands: list[Any] = []
    listed = [(positional[n] if n < len(positional) else rest)(x, operands) for n, x in enumerate(arguments)]
    keyed = {key: named.get(key, _write_setting)(x, operands) for key, x in options.items()}
    return json.dumps([listed, keyed]), operands


# Reading


def _read(item: Any) -> Any:
    match item:
        case list():
            return tuple(map(_read, item))
        case {"operand": int(position)} if position >= 0:
            return Slot(position)
        case {"slice": [int() | None as start, int() | None as stop, int() | None as step]}:
            return slice(start, stop, step)
        case {"ellipsis": None}:
            return Ellipsis
        case {"dtype": str(name)}:
            return _DTYPES.get(name, name)
        case dict():
            raise ValueError(item)
    return item


def _conforms(argument: Any, hint: Any) -> bool:
    if len(alternatives := _alternatives(hint)) > 1:
        return any(_conforms(argument, each) for each in alternatives)
    if typing.get_origin(hint) is Sequence:
        (item,) = typing.get_args(hint)
        is_short = isinstance(argument, tuple) and (item is Value or len(argument) <= LONGEST_LIST)
        return is_short and all(_conforms(each, item) for each in argument)
    if typing.get_origin(hint) is Literal:
        return isinstance(argument, str)  # The function itself names the choices.
    if hint is Any:
        return isinstance(argument, np.dtype | str)
    if isinstance(argument, int) and hint in (int, float):
        return -(2**63) <= argument < 2**63
    if hint is str:  # It may be the format of a message, which gets two numbers.
        return isinstance(argument, str) and set("{}").isdisjoint(argument.replace("{}", "", 2))
    if hint is bool:
        return isinstance(argument, int)
    return isinstance(argument, Slot if hint is Value else hint)


def read_arguments(function: Callable[..., Any], text: str) -> inspect.BoundArguments:
    """With a `Slot` for each operand. The text may come from a file, so all is checked against the annotations."""
    name, signature = function.__name__, _signature(function)
    if len(text) > LONGEST_TEXT:
        raise ArgumentError(f"the arguments of {name} may take {LONGEST_TEXT} characters at most")
    try:
        listed, keyed = json.loads(text)
        arguments, options = _read(listed), {key: _read(item) for key, item in keyed.items()}
    except (AttributeError, RecursionError, TypeError, ValueError):
        raise ArgumentError(f"the arguments of {name} cannot be read") from None
    try:
        bound = signature.bind(*arguments, **options)
    except TypeError as error:
        raise ArgumentError(f"{name}: {error}", hint=f"Its arguments are {', '.join(signature.parameters)}.") from None
    for key, argument in bound.arguments.items():
        parameter = signature.parameters[key]
        for each in argument if parameter.kind is parameter.VAR_POSITIONAL else [argument]:
            if not _conforms(each, _hints(function)[key]):
                shown = "a variable" if isinstance(each, Slot) else f"{each!r:.60}"
                raise ArgumentError(f"{name} cannot take {shown} as its {key}")
    return bound


def slots_in(argument: Any) -> list[int]:
    if isinstance(argument, tuple):
        return [position for item in argument for position in slots_in(item)]
    return [argument.position] if isinstance(argument, Slot) else []


def filled(argument: Any, operands: Sequence[Value]) -> Any:
    if isinstance(argument, tuple):
        return tuple(filled(item, operands) for item in argument)
    return operands[argument.position] if isinstance(argument, Slot) else argument
