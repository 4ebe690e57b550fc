"""The owner of a long-lived array, such as a parameter, a learner's state or a count of random draws."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import aligned_empty
from plait._src.engine.backends.garbage import SMALLEST, collect_if_due, note_array
from plait._src.engine.ir.types import Array, DType


class Remote:
    """An array on a GPU."""

    exists = False
    """Whether there has been one, so that a process without any need not look."""

    def read_into(self, array: Array) -> None:
        raise NotImplementedError

    def fetch(self) -> Array:
        """Wait for the value, and copy it to the host."""
        raise NotImplementedError


class Mirrors:
    """What other code holds in place of a shared array, and may move elsewhere without notice."""

    exists = False
    """Whether there have been any, so that a process without them need not look."""

    def __init__(self) -> None:
        Mirrors.exists = True

    def reconcile(self) -> None:
        """Give the array and its mirrors the newest of their values."""
        raise NotImplementedError

    def check_writable(self) -> None:
        """Raise if a mirror could not follow a change of the array."""
        raise NotImplementedError


class Version:
    """What a store held at one moment. `store` is the store itself until that changes, and from then on a copy."""

    def __init__(self, store: Store) -> None:
        self.store = store


class Store:
    """An array that never moves, with the copies that back ends make of it: packed for the CPU, or on a card.

    Programs take it as an input, and may update it. All other code reads and writes it through the methods here,
    so no copy is ever stale.
    """

    def __init__(self, array: Array, may_stay_on_card: bool = True) -> None:
        """Take over a contiguous array, which nobody else may write to from now on."""
        self._array = array
        self._may_stay_on_card = may_stay_on_card
        self._is_shared = False
        self.shape: tuple[int, ...] = array.shape
        self.dtype: DType = array.dtype
        self.size: int = array.size
        self.changes = 0
        """How often Plait has written to it."""
        self.mirrors: Mirrors | None = None
        self._packed: dict[Hashable, Any] | None = None
        self._card_copy: Remote | None = None
        self._is_card_newer = False
        self._version: weakref.ref[Version] | None = None
        note_array(array)

    @staticmethod
    def filled(shape: tuple[int, ...], dtype: Any, values: Any = 0) -> Store:
        array = aligned_empty(shape, np.dtype(dtype))
        if array.nbytes >= SMALLEST:
            collect_if_due()
        array[...] = values
        return Store(array)

    def copy(self) -> Store:
        return Store.filled(self.shape, self.dtype, self.read())

    def __reduce__(self) -> tuple[Any, ...]:
        return Store.filled, (self.shape, self.dtype, self.at_home())

    def read(self) -> Array:
        """A read-only view, for use at once: after the next call of a program, the contents may be on a card again."""
        view = self.at_home().view()
        view.flags.writeable = False
        return view

    def write(self, values: Any) -> None:
        with self.editing() as array:
            array[...] = values

    @contextmanager
    def editing(self) -> Iterator[Array]:
        """The array, to change in place until the block ends."""
        self.begin_change(is_on_host=True)
        try:
            yield self._array
        finally:
            self.end_change()

    def share(self) -> Array:
        """The array, for other code to read and write at any time. From now on no copy outlasts a call."""
        self._is_shared = True
        self._may_stay_on_card = False
        self.at_home()
        self._drop_copies(is_on_host=True)
        self._packed = None
        return self._array

    def version(self) -> Version:
        """The present contents, for as long as the result is held. They are copied only if they might be lost."""
        if self._is_shared:
            return Version(self.copy())
        version = None if self._version is None else self._version()
        if version is None:
            version = Version(self)
            self._version = weakref.ref(version)
        return version

    # For the runtime and the back ends

    def at_home(self) -> Array:
        """The array itself, up to date. It may be written only between `begin_change` and `end_change`."""
        if self._is_card_newer and self._card_copy is not None:
            self._card_copy.read_into(self._array)
            self._is_card_newer = False
        if self.mirrors is not None:
            self.mirrors.reconcile()
        return self._array

    def begin_change(self, is_on_host: bool) -> None:
        if self.mirrors is not None:
            self.mirrors.reconcile()
            self.mirrors.check_writable()
        self._drop_copies(is_on_host)

    def _drop_copies(self, is_on_host: bool) -> None:
        if self._version is not None:
            version = self._version()
            if version is not None:
                version.store = self.copy()
            self._version = None
        if self._card_copy is not None and is_on_host:
            self.at_home()
            self._card_copy = None

    def end_change(self) -> None:
        """Not earlier, because another thread may pack the contents while they are half written."""
        self._packed = None
        self.changes += 1
        if self.mirrors is not None:
            self.mirrors.reconcile()

    def packed(self) -> dict[Hashable, Any] | None:
        """Where the CPU may keep packed copies of the present contents, if anywhere.

        Take it before reading the array. What is added after a change then goes where nobody will see it.
        """
        if self._is_shared:
            return None
        packed = self._packed
        if packed is None:
            packed = self._packed = {}
        return packed

    @property
    def may_stay_on_card(self) -> bool:
        """If not, each call uploads the array and, if it updates it, copies it back at once."""
        return self._may_stay_on_card and self.size > 0

    @property
    def card_copy(self) -> Remote | None:
        return self._card_copy

    def keep_card_copy(self, copy: Remote, is_newer: bool) -> None:
        self._card_copy = copy
        self._is_card_newer = is_newer


def array_of(given: Any) -> Any:
    """A program's input as code on the host takes it."""
    return given.at_home() if isinstance(given, Store) else given
