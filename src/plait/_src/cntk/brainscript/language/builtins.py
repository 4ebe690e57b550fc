"""Functions that are written in Python. Their signatures are BrainScript's.

A positional parameter is required, and a keyword-only one is optional. Its annotation says what the argument is
checked for and converted to. A first parameter called `call` gets a `BuiltinCall`. A generator may yield what it needs.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from plait._src.base.errors import PlaitError
from plait._src.base.memos import cached_property
from plait._src.cntk.brainscript.language.sites import Site
from plait._src.cntk.brainscript.language.values import (
    Argument,
    Array,
    Procedure,
    Record,
    Steps,
    Tensor,
    extend,
    flattened,
    shown,
)

_Context = TypeVar("_Context")
_LARGEST = 2**31 - 1

Size: TypeAlias = int
"""A whole number that is not negative."""
FileName: TypeAlias = str
"""Many configurations were written on Windows, so a backslash separates folders everywhere."""


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST


def _instance(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


_NODE = "a node or a number", _instance(Tensor, float, bool)
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "Any": ("anything", lambda _: True),
    "bool": ("true or false", _instance(bool)),
    "FileName": ("a string", _instance(str)),
    "float": ("a number", _instance(float)),
    "int": ("a whole number", _is_whole),
    "Node": ("a node", _instance(Tensor)),
    "Procedure": ("a function", _instance(Procedure)),
    "Record": ("a record", _instance(Record)),
    "Size": (f"a whole number from 0 to {_LARGEST:,}", lambda value: _is_whole(value) and value >= 0),
    "str": ("a string", _instance(str)),
    "Variable": _NODE,
}


@dataclass(frozen=True)
class BuiltinCall(Generic[_Context]):
    site: Site
    path: str
    context: _Context


def is_none(value: Any) -> bool:
    return isinstance(value, Array) and not value.items


def convert(value: Any, annotation: str, what: str, site: Site) -> Steps:
    if annotation.endswith(" | None"):
        annotation = annotation.removesuffix(" | None")
        if is_none(value) or value == "":
            return None
    if annotation.startswith("list["):
        items = []
        for item in (yield flattened(value, site)):
            items.append((yield convert(item, annotation[5:-1], f"each element of {what}", site)))
        return items
    wanted, is_fit = _KINDS[annotation]
    if not is_fit(value):
        is_layer = isinstance(value, Procedure) and annotation in ("Node", "Variable")
        hint = "A layer must be applied to an input first, as in DenseLayer{10}(x)." if is_layer else ""
        raise site.error(f"{what} must be {wanted}, and this is {shown(value)}", hint)
    if annotation == "FileName":
        return value.replace("\\", os.sep)
    return int(value) if annotation in ("int", "Size") else value


@dataclass(eq=False)
class Signature:
    """`function`, and any optional parameters that are handled for it."""

    function: Callable[..., Any]
    extra: Mapping[str, str]

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def takes_call(self) -> bool:
        return "call" in self._parameters

    @cached_property
    def required(self) -> list[str]:
        return [name for name, x in self._parameters.items() if x.kind is not x.KEYWORD_ONLY and name != "call"]

    @cached_property
    def annotations(self) -> dict[str, str]:
        return {**{name: x.annotation for name, x in self._parameters.items() if name != "call"}, **self.extra}

    @cached_property
    def optional(self) -> list[str]:
        return [name for name in self.annotations if name not in self.required]


@dataclass(eq=False, repr=False)
class Builtin(Procedure):
    """Of several signatures, a call takes the one with its number of positional arguments."""

    name: str
    signatures: Sequence[Signature]
    context: Any
    operand_names: Sequence[str] = ()
    """What the first positional arguments are called in paths, if not as the function calls them."""

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        signature = next((x for x in self.signatures if len(x.required) == len(positional)), self.signatures[0])
        self.check_arguments(signature.required, signature.optional, len(positional), named, site)
        values: dict[str, Any] = {}
        parts = dict(zip(signature.required, self.operand_names, strict=False))
        for name, argument in [*zip(signature.required, positional, strict=True), *named.items()]:
            annotation, own_path = signature.annotations[name], extend(path, parts.get(name, name))
            if annotation == "Argument":
                values[name] = argument
            elif annotation == "Late":
                values[name] = argument(own_path)
            else:
                value = yield argument(own_path)
                values[name] = yield convert(
                    value, annotation, f"the argument {name!r} of {site.callee or self.name}", site
                )
        return (yield self.apply(signature, values, BuiltinCall(site, path, self.context)))

    def apply(self, signature: Signature, values: dict[str, Any], call: BuiltinCall[Any]) -> Steps:
        try:
            result = signature.function(*[call] * signature.takes_call, **values)
            return (yield from result) if inspect.isgenerator(result) else result
        except PlaitError as error:
            call.site.blame(error)
            raise
