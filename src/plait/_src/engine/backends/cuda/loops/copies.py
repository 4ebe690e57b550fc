"""What a block of a resident loop keeps in its shared memory, and where."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cuda.cards import BLOCK, SMALLEST_COPY, WARP
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, Columns
from plait._src.engine.backends.cuda.loops.division import BY_SEQUENCES, Division, Split
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.ir.sizes import power_of_two_from, round_up

_LONGEST_DELAY = 8
_MOST_BYTES = 64 << 10
"""For the copies of values. More would leave room for fewer blocks, and little for the first-level cache."""
_ALIGNMENT = 16


@dataclass(frozen=True)
class Teams:
    """A block of `threads` has a team for each of `sequences`."""

    threads: int
    sequences: int

    @property
    def size(self) -> int:
        return self.threads // self.sequences


def teams_of(split: Split, blocks: int, height: int, threads: int = BLOCK) -> Teams:
    """In an ensemble that takes `height` sequences."""
    sequences = height if isinstance(split, Columns) else power_of_two_from(-(-height // blocks))
    return Teams(threads, sequences)


class SharedCopy(NamedTuple):
    """A block's part of a value, for the last `depth` steps. Each of its `sequences` has a row of `pitch` elements."""

    split: Split
    sequences: int
    pitch: int
    depth: int
    offset: int = 0


class FetchedRow(NamedTuple):
    """A value from outside the loop, of which each step reads the row so many `steps_back`."""

    buffer: Buffer
    steps_back: int
    split: Split


class SharedMemory:
    """For an ensemble that takes `height` sequences. It holds the weights and their partial sums.

    If there is room, it also holds `copies` of the values that no other block touches, and of rows that are `fetched`
    a step early.
    """

    def __init__(self, division: Division, height: int, limit: int) -> None:
        self._division = division
        self.height = height
        self.bytes = 0
        self.weights = {product: self._take(product.weight_bytes) for product in division.products}
        self.copies: dict[Buffer, SharedCopy] = {}
        self.fetched: dict[FetchedRow, SharedCopy] = {}
        self._place_partial_sums()
        limit = min(limit, self.bytes + _MOST_BYTES)
        for buffer, copy in sorted(self._private_values(), key=lambda pair: _bytes(*pair)):
            if self.bytes + _bytes(buffer, copy) <= limit:
                self.copies[buffer] = copy._replace(offset=self._take(_bytes(buffer, copy)))
        for row in dict.fromkeys(self._fetchable_rows()):
            copy = self._copy(row.buffer, row.split, depth=2)
            if self.bytes + _bytes(row.buffer, copy) <= limit:
                self.fetched[row] = copy._replace(offset=self._take(_bytes(row.buffer, copy)))

    def _take(self, size: int) -> int:
        offset = self.bytes
        self.bytes += round_up(size, _ALIGNMENT)
        return offset

    def _place_partial_sums(self) -> None:
        """Only products that run side by side need theirs at the same time."""
        start = self.bytes
        offset = start
        for product in self._division.products:
            if product.is_first:
                offset = start
            copy = self._copy(product.partial, product.columns, depth=1)._replace(offset=offset)
            self.copies[product.partial] = copy
            offset += _bytes(product.partial, copy)
            self.bytes = max(self.bytes, offset)

    def _copy(self, buffer: Buffer, split: Split, depth: int) -> SharedCopy:
        (size,) = numbers((buffer.type.size,))
        pitch = split.own(size) if isinstance(split, Columns) else size
        sequences = teams_of(split, self._division.blocks, self.height).sequences
        if sequences == SEQUENCES:  # Two teams share a warp, and should not share banks.
            pitch += (WARP // 2 - pitch) % WARP
        return SharedCopy(split, sequences, pitch, depth)

    def _steps_back(self, access: Access) -> int | None:
        """If a copy could serve the access."""
        back = access.steps_back(self._division.loop.space)
        is_whole = isinstance(access.pitch, int) and 0 < access.pitch == access.buffer.type.size
        return back if back is not None and is_whole and abs(back) <= _LONGEST_DELAY else None

    def _private_values(self) -> Iterator[tuple[Buffer, SharedCopy]]:
        division = self._division
        for buffer, reads in division.reads.items():
            if not division.is_assigned(buffer) or buffer in division.exchanged or buffer is division.loop.going:
                continue
            distances = [self._steps_back(read.access) for read in reads]
            if None not in distances:
                split = reads[0].split or BY_SEQUENCES
                farthest = max(abs(distance) for distance in distances if distance is not None)
                yield buffer, self._copy(buffer, split, depth=farthest + 1)

    def _fetchable_rows(self) -> Iterator[FetchedRow]:
        division = self._division
        for buffer, reads in division.reads.items():
            if buffer in division.writes or buffer.type.dtype.itemsize < SMALLEST_COPY or division.loop.has_lags:
                continue
            for read in reads:
                back = self._steps_back(read.access)
                if read.split and back is not None:
                    yield FetchedRow(buffer, back, read.split)


def _bytes(buffer: Buffer, copy: SharedCopy) -> int:
    return copy.depth * copy.sequences * copy.pitch * buffer.type.dtype.itemsize
