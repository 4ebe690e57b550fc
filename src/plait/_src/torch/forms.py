"""States and outputs, as tensors in nested containers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from plait._src.base.errors import ArgumentError
from plait._src.torch.tensors import HALF_TYPES, calling_line

_CONSTANTS = (type(None), bool, int, float, str)

Nest: TypeAlias = Any
"""A tensor, or tensors in tuples, lists and dicts."""
Cell: TypeAlias = Callable[..., Any]
"""A module or a function that computes one step, as `cell(x, state)`."""
Structure: TypeAlias = TreeSpec | int | None
"""None for a lone leaf, and its length for a plain tuple of tensors. These are the usual ones, and pytrees are slow."""


def flattened(value: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[Sequence[Any], Structure]:
    if type(value) is tuple:
        for x in value:
            if not isinstance(x, Tensor):
                return tree_flatten(value, is_leaf)
        return value, len(value)
    if value is None or isinstance(value, Tensor) or (is_leaf is not None and is_leaf(value)):
        return [value], None
    return tree_flatten(value, is_leaf)


def nested(leaves: Sequence[Any], structure: Structure) -> Any:
    if structure is None:
        return leaves[0]
    return tuple(leaves) if isinstance(structure, int) else tree_unflatten(leaves, structure)


def map_tensors(function: Callable[[Tensor], Any], value: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    leaves, structure = flattened(value, is_leaf)
    return nested([function(x) if isinstance(x, Tensor) else x for x in leaves], structure)


class Form(NamedTuple):
    """What is left without the tensors. In `leaves`, their class stands for them."""

    structure: Structure
    leaves: tuple[object, ...]

    def filled(self, tensors: Sequence[Any]) -> Any:
        if len(tensors) == len(self.leaves):
            return nested(tensors, self.structure)
        remaining = iter(tensors)
        return nested([next(remaining) if x is Tensor else x for x in self.leaves], self.structure)


def taken_apart(value: Any, what: str) -> tuple[Form, list[Tensor]]:
    leaves, structure = flattened(value)
    if isinstance(structure, int):
        return Form(structure, (Tensor,) * structure), list(leaves)
    for x in leaves:
        if not isinstance(x, (Tensor, *_CONSTANTS)):
            raise ArgumentError(
                f"{what} must be made of tensors, in tuples, lists and dicts, and holds {type(x).__name__}",
                at=calling_line(),
                hint="Register a dataclass with torch.export.register_dataclass.",
            )
    form = Form(structure, tuple(Tensor if isinstance(x, Tensor) else x for x in leaves))
    return form, [x for x in leaves if isinstance(x, Tensor)]


def are_alike(left: Any, right: Any) -> bool:
    """Whether two states have the same structure, constants, shapes and element types."""
    (form, tensors), (other, others) = taken_apart(left, "the state"), taken_apart(right, "the cell's result")
    if form.leaves != other.leaves or not _are_nested_alike(form.structure, other.structure):
        return False
    return list(map(_type_of, tensors)) == list(map(_type_of, others))


def _are_nested_alike(left: Structure, right: Structure) -> bool:
    """The Dynamo of PyTorch 2.11 cannot trace `left == right`."""
    if not isinstance(left, TreeSpec) or not isinstance(right, TreeSpec):
        return not isinstance(left, TreeSpec) and not isinstance(right, TreeSpec) and left == right
    if left.type is not right.type or left.context != right.context or left.num_children != right.num_children:
        return False
    return all(_are_nested_alike(x, y) for x, y in zip(left.children(), right.children(), strict=True))


def _type_of(x: Tensor) -> object:
    return x.shape, torch.float32 if x.dtype in HALF_TYPES else x.dtype


def fits(given: Any, new: Any) -> bool:
    """Whether a new state is nested as the given one is. None and numbers may have become anything."""
    if isinstance(given, _CONSTANTS):
        return True
    if isinstance(given, Tensor) or isinstance(new, (Tensor, *_CONSTANTS)):
        return isinstance(given, Tensor) and isinstance(new, Tensor)
    if isinstance(given, dict) and isinstance(new, dict):
        return given.keys() == new.keys() and all(fits(given[key], new[key]) for key in given)
    ours, theirs = _items(given), _items(new)
    return len(ours) == len(theirs) and all(map(fits, ours, theirs))


def _items(container: Any) -> list[Any]:
    if isinstance(container, tuple | list):  # Dynamo cannot compare these by identity.
        return list(container)
    if isinstance(container, dict):
        return list(container.values())
    return tree_leaves(container, lambda x: x is not container)


class Reading(NamedTuple):
    """One way to understand what a cell returned."""

    output: Any
    state: Any
    is_pair: bool


def readings(returned: Any, only_pairs: bool) -> list[Reading]:
    """A cell returns its state, whose first item is the output, or else its output and its state."""
    found: list[Reading] = []
    if isinstance(returned, _CONSTANTS):
        return found
    if not only_pairs and (items := _items(returned) if not isinstance(returned, Tensor) else [returned]):
        found.append(Reading(items[0], returned, is_pair=False))
    if isinstance(returned, tuple | list) and len(returned) == 2:
        found.append(Reading(returned[0], returned[1], is_pair=True))
    return found


def described(value: Any) -> str:
    def text(x: object) -> str:
        return f"{tuple(x.shape)} of {x.dtype}" if isinstance(x, Tensor) else repr(x)

    return ", ".join(map(text, tree_leaves(value))) or "nothing"
