"""Arrays on a card, and the ways in which host arrays get there.

None is in managed memory, which on Windows the host may not touch during a launch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import address_of, aligned_empty
from plait._src.engine.backends.cuda.cards import SMALL_READ, Card, guest
from plait._src.engine.backends.stores import Remote, Store
from plait._src.engine.ir.types import INT32, Array, DType

_ALIGNMENT = 256
_BYTES_WORTH_A_STREAM = 64 << 10
"""A smaller upload is over sooner than a second stream could be told of it."""
_CALLS_IN_FLIGHT = 3
"""The host gets no further ahead of the card than this."""


@dataclass(eq=False)
class DeviceArray(Remote):
    """A contiguous array on a card. Launched work may still be writing it. `owner` keeps its memory alive."""

    card: Card
    address: int
    shape: tuple[int, ...]
    dtype: DType
    owner: object

    def __post_init__(self) -> None:
        Remote.exists = True

    @staticmethod
    def empty(card: Card, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        # A missing row is read as row 0, so there is always one.
        memory = card.allocate(max(math.prod(shape), math.prod(shape[1:])) * dtype.itemsize)
        return DeviceArray(card, memory.ptr, shape, dtype, owner=memory)

    @staticmethod
    def for_result(card: Card, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """A guest's results are in its own memory, since only it knows on which streams it will use them."""
        caller = guest.get()
        if caller is None or 0 in shape:
            return DeviceArray.empty(card, shape, dtype)
        address, owner = caller.allocate(shape, dtype)
        return DeviceArray(card, address, shape, dtype, owner)

    @staticmethod
    def holding(card: Card, array: Array) -> DeviceArray:
        copy = DeviceArray.empty(card, array.shape, array.dtype)
        card.copy(copy.address, address_of(array), array.nbytes)
        return copy

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read_into(self, array: Array) -> None:
        with self.card:
            self.card.copy(address_of(array), self.address, array.nbytes)
            self.card.wait()

    def fetch(self) -> Array:
        size = self.size * self.dtype.itemsize
        if size <= SMALL_READ:
            with self.card:
                return self.card.read_small(self.address, size).view(self.dtype).reshape(self.shape).copy()
        array = aligned_empty(self.shape, self.dtype)
        self.read_into(array)
        return array


def resident_copy(card: Card, store: Store) -> DeviceArray:
    """The card's copy of a store that may stay there."""
    copy = store.card_copy
    if not isinstance(copy, DeviceArray) or copy.card is not card:
        copy = DeviceArray.holding(card, store.at_home())
        store.keep_card_copy(copy, is_newer=False)
    return copy


@dataclass(frozen=True)
class ReturningWord:
    """An int32 on its way from the card. Reading it waits only for the work that was launched before it was sent."""

    pinned: Array
    arrival: Any

    def read(self) -> int:
        self.arrival.synchronize()
        return int(self.pinned.view(INT32)[0])


class Parcel:
    """Everything that one call uploads. It travels in one copy, while earlier calls are still running."""

    def __init__(self, card: Card, size: int) -> None:
        self._card = card
        self.size = size
        self._host = card.allocate_pinned(size)
        self._memory = card.allocate(size)
        self.address: int = self._memory.ptr
        self._host_address = address_of(self._host)
        # The memory may have been in use until now, by work that the upload does not otherwise wait for.
        self._free = card.mark()
        self._returns: list[Array] = []
        """Pinned memory, which a call that has failed must not drop while the card may still write to it."""

    @staticmethod
    def borrow(card: Card, size: int) -> Parcel:
        if len(card.parcels) >= _CALLS_IN_FLIGHT:
            parcel: Parcel = card.parcels.popleft()
            parcel._free.synchronize()
            parcel._returns.clear()
            if parcel.size >= size:
                return parcel
            del parcel  # So that the new one can have its memory.
        return Parcel(card, size + size // 4)

    def give_back(self) -> None:
        self._free = self._card.mark()
        self._card.parcels.append(self)

    def send(self, pieces: Sequence[tuple[int, Array]], size: int) -> None:
        """Each piece comes with its offset."""
        for offset, array in pieces:
            self._host[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
        if size < _BYTES_WORTH_A_STREAM:
            self._card.copy(self.address, self._host_address, size)
        else:
            self._card.upload_beside_work(self.address, self._host_address, size, after=self._free)

    def bring_back(self, address: int) -> ReturningWord:
        pinned = self._card.allocate_pinned(INT32.itemsize)
        self._returns.append(pinned)
        self._card.copy(address_of(pinned), address, pinned.nbytes)
        return ReturningWord(pinned, self._card.mark())


class ParcelContents:
    """The arrays that a parcel will carry, each with its offset."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, Array]] = []
        self.size = 0

    def add(self, array: Array, least_bytes: int = 1) -> int:
        """Returns its offset."""
        offset = self.size
        self.pieces.append((offset, array))
        self.size += -(-max(array.nbytes, least_bytes) // _ALIGNMENT) * _ALIGNMENT
        return offset
