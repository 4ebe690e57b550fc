"""One call of a program on a card: its sizes, its memory, and the words that tell kernels of both.

Its sizes, addresses, tables and data travel in one copy from pinned memory, on a second stream if they are large.
Results for PyTorch come from its allocator, since only that knows on which streams they will be used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait._src.base.memos import cached_property
from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.arguments import (
    SPARSE_PARTS,
    ManifestLayout,
    SparsePart,
    check_dense,
    checked_parts,
    checked_table,
)
from plait._src.engine.backends.cuda.cards import WORD_BYTES, Card
from plait._src.engine.backends.cuda.hosted import HostSide
from plait._src.engine.backends.cuda.library import BY_COLUMN
from plait._src.engine.backends.cuda.memory import DeviceArray, Parcel, ParcelContents, resident_copy
from plait._src.engine.backends.scratch import Borrower
from plait._src.engine.backends.stores import Store, array_of
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import INDEX, Array, Type

Launch: TypeAlias = Callable[["CardCall"], None]

_TABLE_BYTES_WORTH_KEEPING = 16 << 10


class Sizes:
    """What calls with one geometry have in common. `launches` is for the program to fill."""

    def __init__(self, layout: ManifestLayout, geometry: Geometry, schedule: Schedule, outputs: list[Type]) -> None:
        self.geometry = geometry
        self.manifest = layout.constants.copy()
        for slot, size in layout.sizes:
            self.manifest[slot] = geometry.size(size)
        tables = [checked_table(recipe, geometry) for _, recipe in layout.tables]
        self.tables = np.concatenate([np.zeros(0, np.int64), *tables])
        self.table_slots = np.array([slot for slot, _ in layout.tables], np.intp)
        self.table_offsets = WORD_BYTES * np.cumsum([0, *map(len, tables)])[:-1]
        offsets, self.arena_bytes = layout.plan.offsets(geometry.size)
        self.arena_offsets = offsets[layout.arena_slots]
        self.inputs = [_dense(x, x.type, layout, geometry) if x in layout.slots else None for x in schedule.inputs]
        """None for those that no kernel reads, and for sparse ones."""
        pairs = zip(schedule.outputs, outputs, strict=True)
        self.outputs = [_dense(buffer, type, layout, geometry) for buffer, type in pairs if type.is_dense]
        self.was_used = False
        self.tables_on_card: DeviceArray | None = None
        """From the second call on, if they are large."""
        self.launches: tuple[list[Launch], list[Launch]] | None = None
        """Those before the first update, and the rest."""


class _Dense(NamedTuple):
    """A dense input or output. It has a `slot` in the manifest only if some task uses it."""

    buffer: Buffer
    slot: int | None
    shape: tuple[int, ...]
    size: int


def _dense(buffer: Buffer, type: Type, layout: ManifestLayout, geometry: Geometry) -> _Dense:
    shape = geometry.array_shape(type)
    return _Dense(buffer, layout.slots.get(buffer), shape, math.prod(shape))


class CardCall:
    """A context, within which the program's launches may be made.

    `values` has the inputs and outputs, and the sparse and opaque values that the host makes.
    """

    def __init__(
        self,
        card: Card,
        schedule: Schedule,
        layout: ManifestLayout,
        slots: Array,
        sizes: Sizes,
        inputs: Sequence[Any],
        borrower: Borrower,
    ) -> None:
        self.card = card
        self.sizes = sizes
        self.geometry = sizes.geometry
        self.manifest = sizes.manifest.copy()
        self._schedule = schedule
        self._layout = layout
        self._slots = slots
        self._borrower = borrower
        self.values: dict[Buffer, Any] = {}
        self._contents = ParcelContents()
        self._words = np.empty(len(slots), np.int64)
        self._contents.add(self._words)
        if sizes.was_used and sizes.tables_on_card is None and sizes.tables.nbytes > _TABLE_BYTES_WORTH_KEEPING:
            sizes.tables_on_card = DeviceArray.holding(card, sizes.tables)
        sizes.was_used = True
        self._tables_offset = 0
        if sizes.tables.size and not sizes.tables_on_card:
            self._tables_offset = self._contents.add(sizes.tables)
        self._slots_in_parcel: list[int] = []
        """They hold offsets within the parcel, until its address is known."""
        self._sparse_copies: dict[SparsePart, DeviceArray] = {}
        """Keeps their memory alive, since the manifest has only their addresses."""
        self._stores: dict[Buffer, Store] = {}
        """The inputs that stay on the card."""
        for output in sizes.outputs:
            self._bind(output, DeviceArray.for_result(card, output.shape, output.buffer.type.dtype))
        for buffer, dense, value in zip(schedule.inputs, sizes.inputs, inputs, strict=False):
            if dense:
                self._take_dense(dense, value)
            else:
                self._take_other(buffer, array_of(value))

    def _bind(self, dense: _Dense, value: DeviceArray) -> None:
        self.values[dense.buffer] = value
        if dense.slot is not None:
            self.manifest[dense.slot] = value.address

    def _put_in_parcel(self, key: Buffer | SparsePart, array: Array, least_bytes: int = 1) -> None:
        slot = self._layout.slots[key]
        self._slots_in_parcel.append(slot)
        self.manifest[slot] = self._contents.add(array, least_bytes)

    def _sparse_parts(self, buffer: Buffer, value: Any, is_whole: bool) -> dict[SparsePart, Array]:
        """Those that kernels read."""
        if SparsePart(buffer, "data") not in self._layout.slots:
            return {}
        arrays = checked_parts(buffer, value, self.geometry, is_whole)
        parts = {SparsePart(buffer, name): array for name, array in zip(SPARSE_PARTS, arrays, strict=True)}
        if not is_whole:
            return parts
        by_column = SparsePart(buffer, BY_COLUMN)
        if by_column in self._layout.slots:
            starts, columns, _ = arrays
            order = columns[starts[0] : starts[-1]].argsort(kind="stable")
            lines = np.arange(len(starts) - 1).repeat(np.diff(starts))
            parts[by_column] = np.concatenate([order + starts[0], lines[order]]).astype(INDEX)
        return parts

    def _take_other(self, buffer: Buffer, value: Any) -> None:
        self.values[buffer] = value
        if not buffer.type.is_dense:
            for key, part in self._sparse_parts(buffer, value, is_whole=True).items():
                self._put_in_parcel(key, part)

    def _take_dense(self, dense: _Dense, value: Any) -> None:
        check_dense(dense.buffer, value, dense.size)
        if isinstance(value, Store) and value.may_stay_on_card:
            self._stores[dense.buffer] = value
            self._bind(dense, resident_copy(self.card, value))
        elif isinstance(value, DeviceArray) and value.card is self.card and dense.size:
            self._bind(dense, value)
        else:
            array = value.fetch() if isinstance(value, DeviceArray) else array_of(value)
            self.values[dense.buffer] = array
            # A missing row is read as row 0, so there is always one.
            row_bytes = max(math.prod(dense.shape[1:]), 1) * array.itemsize
            self._put_in_parcel(dense.buffer, array, least_bytes=row_bytes)

    def __enter__(self) -> CardCall:
        card = self.card
        sizes = self.sizes
        card.clean_up()
        self._lease = card.arenas.borrow(sizes.arena_bytes, self._borrower)
        self.parcel = Parcel.borrow(card, self._contents.size)
        self.words_address = self.parcel.address
        self.manifest[self._layout.buffer_slots] = self._lease.arena.memory.ptr + sizes.arena_offsets
        if sizes.tables_on_card:
            self.manifest[sizes.table_slots] = sizes.tables_on_card.address + sizes.table_offsets
        elif sizes.tables.size:
            self.manifest[sizes.table_slots] = self.parcel.address + self._tables_offset + sizes.table_offsets
        for slot in self._slots_in_parcel:
            self.manifest[slot] += self.parcel.address
        self._words[:] = self.manifest[self._slots]
        self.parcel.send(self._contents.pieces, self._contents.size)
        return self

    def __exit__(self, *_: object) -> None:
        self.parcel.give_back()
        self.card.arenas.give_back(self._lease)  # Calls on one stream can use it one after another.
        vars(self).pop("host", None)  # It refers back to the call, whose memory must not wait for the collector.

    def address(self, buffer: Buffer) -> int:
        return int(self.manifest[self._layout.slots[buffer.alias or buffer]])

    @cached_property
    def host(self) -> HostSide:
        return HostSide(self)

    def bind_sparse(self, buffer: Buffer, value: Any, first_line: int | None = None) -> None:
        """Show later kernels a sparse value that the host has made, or one step's lines of it."""
        parts = self._sparse_parts(buffer, value, is_whole=first_line is None)
        if not parts:
            return
        for key, part in parts.items():
            self._sparse_copies[key] = DeviceArray.holding(self.card, part)
            address = self._sparse_copies[key].address
            if key.attribute == "indptr" and first_line is not None:
                address -= first_line * part.itemsize  # Kernels number the lines from the start of the whole value.
            self.manifest[self._layout.slots[key]] = address
        words = self.manifest[self._slots]
        self.card.copy(self.words_address, address_of(words), words.nbytes)

    def begin_updates(self) -> list[Buffer]:
        """Record that the card's copies are the newer ones. Returns the inputs that may not stay there."""
        leaving = []
        for buffer in self._schedule.updates.values():
            value = self.values[buffer]
            if buffer in self._stores:
                self._stores[buffer].keep_card_copy(value, is_newer=True)
            elif isinstance(value, np.ndarray) and value.size:
                leaving.append(buffer)
        return leaving

    def copy_back(self, inputs: list[Buffer]) -> None:
        for buffer in inputs:
            self.card.copy(address_of(self.values[buffer]), self.address(buffer), self.values[buffer].nbytes)
        if inputs:
            self.card.wait()
