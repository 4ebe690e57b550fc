"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from plait._src.base.errors import ArgumentError

Tree: TypeAlias = Any
"""A number or an array, or nested tuples, lists and dicts of them."""


@dataclass(frozen=True)
class Structure:
    """A tree without its leaves. `kind` is None for a leaf. Dicts are ordered by key, so equal trees match."""

    kind: Any
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def fill(self, leaves: Iterable[Any]) -> Any:
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        parts = [child._fill(leaves) for child in self.children]
        if issubclass(self.kind, dict):
            return dict(zip(self.keys, parts, strict=True))
        if self.kind is type(None):
            return None
        return self.kind(*parts) if hasattr(self.kind, "_fields") else self.kind(parts)

    def __str__(self) -> str:
        return repr(self._fill(iter(lambda: ..., None))).replace("Ellipsis", "*")


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def walk(item: Any) -> Structure:
        if isinstance(item, dict):
            keys = tuple(sorted(item, key=repr))
            return Structure(dict, keys, tuple(walk(item[key]) for key in keys))
        if item is None or isinstance(item, tuple | list):
            return Structure(type(item), (), tuple(map(walk, item or ())))
        leaves.append(item)
        return Structure(None)

    structure = walk(tree)
    return leaves, structure


def flatten_like(tree: Any, structure: Structure, what: str) -> list[Any]:
    leaves, found = flatten(tree)
    if str(found).translate(_ANY_BRACKET) != str(structure).translate(_ANY_BRACKET):
        raise ArgumentError(f"the {what} must be nested as {structure}, and are nested as {found}")
    return leaves


_ANY_BRACKET = str.maketrans("[]", "()", ",")


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.fill(map(function, leaves, *(flatten_like(other, structure, "values") for other in others)))
