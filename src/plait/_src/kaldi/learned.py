"""The owners of the components' learned arrays. Components read those arrays, and only their stores write them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.types import Array

_stores: WeakValueDictionary[int, Store] = WeakValueDictionary()
"""By the id of the array, which its store keeps alive."""


class _Learned(Store):
    def __reduce__(self) -> tuple[Any, ...]:
        """A model that is copied along with its network goes on sharing the network's arrays."""
        return store_of, (self.at_home(),)


def store_of(array: Array) -> Store:
    """The one store of a learned array, which all graphs of its network use. The array never stays on a card."""
    if (store := _stores.get(id(array))) is None:
        store = _stores[id(array)] = _Learned(array, may_stay_on_card=False)
    return store


def bring_home(arrays: Iterable[Array]) -> None:
    """Make the arrays current, before they are read directly. A PyTorch module may have trained them elsewhere."""
    for array in arrays:
        if (store := _stores.get(id(array))) is not None:
            store.at_home()
