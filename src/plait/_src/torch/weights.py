"""Keeps the values of a Plait model equal to the tensors of the modules that were made from it.

A module's tensor starts in its store's own memory, and then there is nothing to do. But PyTorch may move it, replace it
or compute it, and tells nobody. So the store asks before each use, and copies whichever side has changed to the others.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plait._src.base.errors import GraphError, ShapeError
from plait._src.engine.backends.stores import Mirrors
from plait._src.engine.ir.types import Array
from plait._src.model.graph.editing import share
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.stored import Stored
from plait._src.torch.tensors import as_array, as_tensor, calling_line


def lend(variable: Stored, module: nn.Module, name: str) -> Tensor:
    """A tensor in the variable's memory. From now on, the variable has the value of whatever `module.name` is."""
    array, store = share(variable), store_of(variable)
    if not isinstance(store.mirrors, _Tensors):
        store.mirrors = _Tensors(array)
    tensor = as_tensor(array)
    store.mirrors.places.append(_Place(module, name, tensor))
    return tensor


def reconcile_modules(variable: Stored) -> None:
    """Hand on what another module with this variable has learned. A module on its own is always current."""
    mirrors = store_of(variable).mirrors
    if isinstance(mirrors, _Tensors) and mirrors.has_several() and not torch._C._are_functorch_transforms_active():
        mirrors.reconcile()


class _Place:
    """A name in a module. It holds the module's tables, so that what was learned outlasts the module."""

    def __init__(self, module: nn.Module, name: str, lent: Tensor) -> None:
        self.name, self.module = name, weakref.ref(module)
        self._parameters, self._buffers, self._modules = module._parameters, module._buffers, module._modules
        self._lent = weakref.ref(lent.untyped_storage())

    def stored(self) -> Tensor | None:
        """None if the tensor is computed."""
        return self._parameters.get(self.name, self._buffers.get(self.name))

    def current(self) -> Tensor:
        if (tensor := self.stored()) is not None:
            return tensor
        parametrizations: Any = self._modules.get("parametrizations") or {}
        if self.name in parametrizations:
            return _evaluated(parametrizations[self.name])
        raise GraphError(
            f"{self.name} is no longer a parameter or a buffer of its Module, so the model cannot know its value",
            at=calling_line(),
            hint="First make it one again, as prune.remove does. Or compute it with torch.nn.utils.parametrize.",
        )

    def vacate(self) -> None:
        """Move the tensors that are still in the lent memory, such as a parametrization's `original`, out of it."""
        if (storage := self._lent()) is not None:
            storage.share_memory_()  # No other call of PyTorch's moves a storage along with all of its views.


def _evaluated(parametrization: nn.Module) -> Tensor:
    """As in evaluation, so that no weight is dropped and no running estimate moves."""
    modes = {part: part.training for part in parametrization.modules()}
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            result: Tensor = parametrization.eval()()
            return result
    finally:
        for part, mode in modes.items():
            part.training = mode


class _Tensors(Mirrors):
    """What the modules hold in place of one array."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.places: list[_Place] = []
        self._array, self._home = array, as_tensor(array)
        self._agreed: Array | None = None
        """While some tensor is elsewhere, the value that all had when they were last reconciled."""

    def has_several(self) -> bool:
        return len(self.places) > 1 and len({id(place.stored()) for place in self.places}) > 1

    def check_writable(self) -> None:
        for place in self.places:
            if place.stored() is None:
                raise _computed_error(place)

    def reconcile(self) -> None:
        places = self.places
        # A module that is gone is read one last time, and so cannot block the model for good.
        self.places = [place for place in places if place.module() is not None]
        if not (away := self._away(places)):
            self._agreed = None
            return
        for place in away:
            place.vacate()
        away = self._away(places)  # Another module may have been tied to what has just moved.
        self._merge({place: place.current() for place in away}, is_any_home=len(away) < len(places))

    def _away(self, places: list[_Place]) -> list[_Place]:
        return [place for place in places if not self._is_home(place.stored())]

    def _is_home(self, tensor: Tensor | None) -> bool:
        if tensor is None or not tensor.is_cpu or not tensor.is_contiguous():
            return False
        home = self._home
        return (tensor.data_ptr(), tensor.shape, tensor.dtype) == (home.data_ptr(), home.shape, home.dtype)

    def _merge(self, tensors: dict[_Place, Tensor], is_any_home: bool) -> None:
        agreed = self._array.copy() if self._agreed is None else self._agreed
        values = {place: self._value_of(place, tensor) for place, tensor in tensors.items()}
        changes = [values[place] for place, tensor in tensors.items() if _differs(values[place], agreed, tensor.dtype)]
        if (is_any_home or not changes) and not _equal(self._array, agreed):
            changes.append(self._array)
        if any(not _equal(change, changes[0]) for change in changes[1:]):
            raise GraphError(
                f"{next(iter(tensors)).name} has two copies, and they were changed in different ways",
                at=calling_line(),
                hint="Modules that share a weight of a model no longer share its memory once they are moved."
                " Tie it, as in second.W = first.W.",
            )
        if changes:
            agreed = changes[0].copy()
            for place, tensor in tensors.items():
                if place.module() is not None and _differs(values[place], agreed, tensor.dtype):
                    _overwrite(place, agreed)
            self._array[...] = agreed
        self._agreed = agreed

    def _value_of(self, place: _Place, tensor: Tensor) -> Array:
        if tensor.shape != self._home.shape or tensor.is_meta:
            found = "has no values" if tensor.is_meta else f"has the shape {tuple(tensor.shape)}"
            raise ShapeError(
                f"{place.name} {found} in its Module, but the model needs {self._array.shape}", at=calling_line()
            )
        return as_array(tensor.detach().to(self._home.dtype))


def _overwrite(place: _Place, value: Array) -> None:
    if (tensor := place.stored()) is None:
        raise _computed_error(place)
    tensor.data.copy_(as_tensor(value))


def _computed_error(place: _Place) -> GraphError:
    return GraphError(
        f"{place.name} is computed by a parametrization in its Module, and cannot be changed from outside it",
        at=calling_line(),
        hint="First call torch.nn.utils.parametrize.remove_parametrizations.",
    )


def _equal(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True)


def _differs(value: Array, other: Array, dtype: torch.dtype) -> bool:
    """By more than the rounding to `dtype`, in which `value` was kept."""
    exact = as_tensor(other)
    return not _equal(value, as_array(exact.to(dtype).to(exact.dtype)))
