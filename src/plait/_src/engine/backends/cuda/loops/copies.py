"""What a block of a resident loop keeps in its shared memory, and where."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cuda.cards import BLOCK
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, Columns
from plait._src.engine.backends.cuda.loops.division import BY_SEQUENCES, Division, Owner
from plait._src.engine.backends.cuda.passes import WARP, power_of_two_from
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.ir.sizes import round_up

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


def teams_of(owner: Owner, blocks: int, height: int, threads: int = BLOCK) -> Teams:
    """In an ensemble that takes `height` sequences."""
    return Teams(threads, height if isinstance(owner, Columns) else power_of_two_from(-(-height // blocks)))


class Copy(NamedTuple):
    """A block's part of a value, for the last `depth` steps. Each of its `sequences` has a row of `pitch` elements."""

    owner: Owner
    sequences: int
    pitch: int
    depth: int
    offset: int = 0


class Stream(NamedTuple):
    """A value from outside the loop, of which each step reads the row so many `steps_back`."""

    buffer: Buffer
    steps_back: int
    owner: Owner


class SharedMemory:
    """It holds the weights and their partial sums. If there is room, it also holds `copies` of the values that no
    other block touches, and of the rows of `streams`, which are fetched a step early.
    """

    def __init__(self, division: Division, height: int, limit: int) -> None:
        self._division, self._height = division, height
        self.bytes = 0
        self.weights = {product: self._take(product.weight_bytes) for product in division.products}
        self.copies: dict[Buffer, Copy] = {}
        self.streams: dict[Stream, Copy] = {}
        start = end = self.bytes
        for product in division.products:
            copy = self._copy(product.partial, product.columns, 1)._replace(offset=start if product.is_first else end)
            self.copies[product.partial] = copy
            end = copy.offset + _bytes(product.partial, copy)
            self.bytes = max(self.bytes, end)
        limit = min(limit, self.bytes + _MOST_BYTES)
        for buffer, copy in sorted(self._private_values(), key=lambda each: _bytes(*each)):
            if self.bytes + _bytes(buffer, copy) <= limit:
                self.copies[buffer] = copy._replace(offset=self._take(_bytes(buffer, copy)))
        for stream in dict.fromkeys(self._streams()):
            copy = self._copy(stream.buffer, stream.owner, 2)
            if self.bytes + _bytes(stream.buffer, copy) <= limit:
                self.streams[stream] = copy._replace(offset=self._take(_bytes(stream.buffer, copy)))

    def _take(self, size: int) -> int:
        offset = self.bytes
        self.bytes += round_up(size, _ALIGNMENT)
        return offset

    def _copy(self, buffer: Buffer, owner: Owner, depth: int) -> Copy:
        (size,) = numbers((buffer.type.size,))
        pitch = owner.own(size) if isinstance(owner, Columns) else size
        sequences = teams_of(owner, self._division.blocks, self._height).sequences
        if sequences == SEQUENCES:  # Two teams share a warp, and should not share banks.
            pitch += (WARP // 2 - pitch) % WARP
        return Copy(owner, sequences, pitch, depth)

    def _steps_back(self, access: Access) -> int | None:
        """If a copy could serve the access."""
        back = access.steps_back(self._division.loop.space)
        is_whole = isinstance(access.pitch, int) and 0 < access.pitch == access.buffer.type.size
        return back if back is not None and is_whole and abs(back) <= _LONGEST_DELAY else None

    def _private_values(self) -> Iterator[tuple[Buffer, Copy]]:
        division = self._division
        for buffer, reads in division.reads.items():
            if not division.is_assigned(buffer) or buffer in division.exchanged or buffer is division.loop.going:
                continue
            distances = [self._steps_back(read.access) for read in reads]
            if None not in distances:
                owner = reads[0].owner or BY_SEQUENCES
                yield buffer, self._copy(buffer, owner, 1 + max(abs(x or 0) for x in distances))

    def _streams(self) -> Iterator[Stream]:
        division = self._division
        for buffer, reads in division.reads.items():
            if buffer in division.writes or buffer.type.dtype.itemsize < 4 or division.has_lags:
                continue
            for _, access, owner in reads:
                if owner and (back := self._steps_back(access)) is not None:
                    yield Stream(buffer, back, owner)


def _bytes(buffer: Buffer, copy: Copy) -> int:
    return copy.depth * copy.sequences * copy.pitch * buffer.type.dtype.itemsize
