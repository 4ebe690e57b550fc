"""What a cell reads besides its arguments, and whether that has changed since it was captured.

A capture bakes in every Python value that the cell read. So the places that its code names are found once, and then
compared on each call, which takes some microseconds. Tensors are never baked in: they are fetched from their places.
"""

from __future__ import annotations

import functools
import pickle
import random
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ABSENT = object()

_ALWAYS_READ = {"forward", "__call__", "__getattr__", "__getitem__", "__iter__", "__len__"}
_READS_ANYTHING = {"getattr", "vars", "__dict__", "attrgetter"}
_OF_MODULES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_WEIGHT_CACHES = {"_flat_weights", "_flat_weight_refs"}
"""nn.LSTM and its kin keep their parameters here too, and renew these lists themselves."""


class _Attributes:
    """The attributes of an object that has no dict for them, as if it had."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def get(self, name: str, default: object) -> object:
        try:
            return getattr(self._owner, name, default)
        except ValueError:  # A closure's variable that is not assigned yet.
            return default

    def __setitem__(self, name: str, value: object) -> None:
        object.__setattr__(self._owner, name, value)


class _Items:
    """The items of a list, as if it were a dict."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def get(self, index: int, default: object) -> object:
        return self._items[index] if index < len(self._items) else default

    def __setitem__(self, index: int, value: object) -> None:
        self._items[index] = value


class Place(NamedTuple):
    """`holder.get(key)` gave `found`: a value, or of a tensor its shape and element type."""

    holder: Any
    key: Any
    found: Any
    name: str


class Guard:
    """Watches what can be reached from a cell through the names that occur in its code."""

    def __init__(self, cell: object) -> None:
        self._names = set(_ALWAYS_READ)
        known = 0
        while known != len(self._names):  # Code that a name leads to brings more names.
            known = len(self._names)
            self._survey(cell)

    def change(self) -> str | None:
        """The name of something that is not as it was. A tensor may be replaced by another like it."""
        for holder, key, found, name in self._values:
            if (now := holder.get(key, _ABSENT)) is not found and not (
                type(now) is type(found) and isinstance(now, _SCALARS) and now == found
            ):
                return name
        for holder, key, found, name in self.tensors:
            if not isinstance(now := holder.get(key, _ABSENT), Tensor) or (now.shape, now.dtype) != found:
                return name
        for collection, size, name in self._sizes:
            if len(collection) != size:
                return name
        for members, known, name in self._objects:
            if len(members) != len(known):
                return f"{name}.{min(known.symmetric_difference(members))}"
        for collection, keys, name in self._orders:
            if list(collection) != keys:
                return name
        for array, copy, name in self._arrays:
            if array.shape != copy.shape or array.tobytes() != copy.tobytes():
                return name
        return None

    def random_state(self) -> bytes:
        """Of the generators of Python and NumPy that are within reach. Other threads may be using the rest."""
        shared = {id(random): random.getstate(), id(np.random): np.random.get_state(legacy=False)}
        return pickle.dumps([shared.get(id(generator), generator) for generator in self._generators])

    def fetch(self) -> list[Tensor]:
        return [holder.get(key, None) for holder, key, _, _ in self.tensors]

    @contextmanager
    def substituted(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Put other tensors in the places of the cell's, for a while. Tensors that it assigns are removed."""
        originals = self.fetch()
        try:
            for place, tensor in zip(self.tensors, tensors, strict=True):
                place.holder[place.key] = tensor
            yield
        finally:
            for place, tensor in zip(self.tensors, originals, strict=True):
                place.holder[place.key] = tensor
            for layer in self._recurrent_layers:
                layer._update_flat_weights()
            for holder, key, found, _ in self._values:
                if isinstance(holder.get(key, None), Tensor):
                    holder[key] = found
            for members, known, _ in self._objects:
                for key in members.keys() - known:
                    if isinstance(members[key], Tensor):
                        del members[key]

    def _survey(self, cell: object) -> None:
        self.tensors: list[Place] = []
        self._generators: list[object] = []
        self._recurrent_layers: list[nn.RNNBase] = []
        self._values: list[Place] = []
        self._sizes: list[tuple[Any, int, str]] = []
        self._objects: list[tuple[dict[str, Any], set[str], str]] = []
        self._orders: list[tuple[Any, list[Any], str]] = []
        self._arrays: list[tuple[Any, Any, str]] = []
        self._pending: deque[tuple[Any, str]] = deque([(cell, "cell")])
        self._watched: set[tuple[int, Any]] = set()
        seen = {}
        while self._pending:
            item, name = self._pending.popleft()
            if id(item) not in seen and not isinstance(item, (*_SCALARS, Tensor)):
                seen[id(item)] = item
                self._visit(item, name)

    def _watch(self, owner: object, holder: Any, key: Any, name: str) -> None:
        if (id(owner), key) in self._watched:
            return
        self._watched.add((id(owner), key))
        found = holder.get(key, _ABSENT)
        if isinstance(found, Tensor) and not isinstance(owner, type):
            self.tensors.append(Place(holder, key, (found.shape, found.dtype), name))
        else:
            self._values.append(Place(holder, key, found, name))
            self._pending.append((found, name))

    def _visit(self, item: Any, name: str) -> None:
        match item:
            case np.ndarray():
                self._arrays.append((item, item.copy(), name))
            case _ if type(item) in _GENERATORS or item is random or item is np.random:
                self._generators.append(item)
            case dict():
                self._orders.append((item, list(item), name))
                for key in item:
                    self._watch(item, item, key, f"{name}.{key}" if isinstance(key, str) else f"{name}[{key!r}]")
            case list() | deque():
                self._sizes.append((item, len(item), name))
                for index in range(len(item)):
                    self._watch(item, _Items(item), index, f"{name}[{index}]")
            case set():
                self._orders.append((item, list(item), name))
            case tuple():
                self._pending.extend((part, f"{name}[{index}]") for index, part in enumerate(item))
            case types.FunctionType():
                self._visit_function(item)
            case types.MethodType():
                self._pending += [(item.__self__, name), (item.__func__, name)]
            case types.BuiltinMethodType():
                self._pending.append((item.__self__, name))
            case staticmethod() | classmethod():
                self._pending.append((item.__func__, name))
            case property():
                self._pending.append((item.fget, name))
            case functools.partial():
                self._pending += [(item.func, name), (item.args, name), (item.keywords, name)]
            case types.ModuleType():
                if item is np and "random" in self._names:
                    self._pending.append((np.random, name))
                elif not (getattr(item, "__file__", None) or _LIBRARIES[0]).startswith(_LIBRARIES):
                    self._watch_members(item, vars(item), self._names, item.__name__)
            case type():
                for kind in item.__mro__[:-1]:
                    if kind is not nn.Module:
                        self._watch_members(kind, vars(kind), self._readable(vars(kind)), kind.__name__)
            case _:
                self._visit_object(item, name)

    def _readable(self, names: Iterable[str]) -> set[str]:
        if self._names.isdisjoint(_READS_ANYTHING):
            return self._names
        return self._names | {name for name in names if not name.startswith("__")}

    def _watch_members(self, owner: object, members: Any, names: set[str], name: str) -> None:
        for key in [key for key in members if key in names]:
            self._watch(owner, members, key, f"{name}.{key}")

    def _visit_function(self, function: types.FunctionType) -> None:
        names = _names_in(function.__code__)
        self._names.update(names)
        if not function.__code__.co_filename.startswith(_LIBRARIES):
            for key in filter(function.__globals__.__contains__, names):
                self._watch(function.__globals__, function.__globals__, key, key)
        for variable, key in zip(function.__closure__ or (), function.__code__.co_freevars, strict=True):
            self._watch(variable, _Attributes(variable), "cell_contents", key)
        self._pending += [(function.__defaults__, function.__name__), (function.__kwdefaults__, function.__name__)]

    def _visit_object(self, item: object, name: str) -> None:
        if isinstance(members := getattr(item, "__dict__", None), dict):
            self._objects.append((members, set(members), name))
            if isinstance(item, nn.Module):
                self._pending.extend((members[key], name) for key in _OF_MODULES)
            names = self._readable(members) - set(_OF_MODULES)
            if isinstance(item, nn.RNNBase):
                self._recurrent_layers.append(item)
                names -= _WEIGHT_CACHES
            self._watch_members(item, members, names, name)
        slots = [key for key in dir(type(item)) if type(getattr(type(item), key, None)) is types.MemberDescriptorType]
        if hasattr(item, "__slots__"):
            for key in filter(self._readable(slots).__contains__, slots):
                self._watch(item, _Attributes(item), key, f"{name}.{key}")
        if members is not None or hasattr(item, "__slots__"):
            self._pending.append((type(item), name))


def _names_in(code: types.CodeType) -> list[str]:
    inner = [
        name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names_in(constant)
    ]
    return [*code.co_names, *inner]
