"""Where a sweep keeps its private buffers, and which of its inputs it fetches a stretch early."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from plait._src.engine.backends.cuda.cards import SMALLEST_COPY, WARP
from plait._src.engine.backends.cuda.routine import TEAM_ROWS
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.order import is_same_throughout
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Fold, Sweep
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Atom, round_up
from plait._src.engine.ir.stretches import STRETCH
from plait._src.engine.ir.types import BOOL, NONE, Space, Type

_REGISTERS = 80
"""Of a thread's registers, those for private buffers."""
_REGISTER_BYTES = 4
_MOST_UNROLLED = 64
"""The elements of a nest that may be unrolled so that a buffer can be in registers."""
_SHARED_BYTES = 64 << 10
"""For the private buffers, and as many for what is fetched. More would leave room for too few blocks."""
_LARGEST_WHOLE_HISTORY = 12 << 10
WINDOW = 3
"""The steps of a long history that are in shared memory: a state, its next value, and one on its way."""
_ALIGNMENT = 16


def inner_axes(sweep: Sweep, nest: Nest) -> dict[int, int]:
    """Those that one thread goes along, with their extents."""
    domain = numbers(nest.domain)
    return {axis: domain[axis] for axis in range(len(sweep.slices), len(domain) - 1)}


class FetchedAxis(NamedTuple):
    stride: int
    extent: int


class FetchedSlice(NamedTuple):
    """What each step reads of a value from outside, in one slice.

    The strides of the access are those of the slices, and then that of the lanes.
    """

    access: Access
    axes: tuple[FetchedAxis, ...]

    @property
    def is_constant(self) -> bool:
        return self.access.pitch == 0 or is_same_throughout(self.access.path)

    @property
    def elements(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def differs_by_lane(self) -> bool:
        return self.access.strides[-1] != 0

    @property
    def pitch(self) -> int:
        """From one step to the next, in shared memory."""
        return self.elements * WARP if self.differs_by_lane else round_up(self.elements, 4)


def fetched_slice(sweep: Sweep, nest: Nest, access: Access) -> tuple[FetchedSlice, list[int]]:
    """With the axes of the nest that its own stand for."""
    strides = numbers(access.strides)
    extents = inner_axes(sweep, nest)
    moving = [axis for axis in extents if strides[axis] != 0 and extents[axis] > 1]
    moving.sort(key=lambda axis: -strides[axis])
    outer = access.with_strides((*strides[: len(sweep.slices)], strides[-1]))
    return FetchedSlice(outer, tuple(FetchedAxis(strides[axis], extents[axis]) for axis in moving)), moving


class Homes:
    """The offsets are in bytes. What finds no room in registers or in shared memory goes to the block's scratch.

    So does a long history, of which shared memory then holds only a window.
    """

    def __init__(self, sweep: Sweep, target: Target) -> None:
        self._sweep = sweep
        self.registers: list[Buffer] = []
        self.shared: dict[Buffer | FetchedSlice, int] = {}
        self.scratch: dict[Buffer, int] = {}
        self.shared_bytes = 0
        self.scratch_bytes = 0
        self._choose_registers()
        room = min(_SHARED_BYTES, target.card.shared_bytes // 3)
        for buffer in sorted((x for x in sweep.private if x not in self.registers), key=_bytes):
            is_long = buffer.depth > 0 and _bytes(buffer) > _LARGEST_WHOLE_HISTORY
            size = _bytes(buffer) // buffer.depth * WINDOW if is_long else _bytes(buffer)
            is_shared = self._share(buffer, size, room)
            if is_long or not is_shared:
                self.scratch[buffer] = self.scratch_bytes
                self.scratch_bytes += _bytes(buffer)
        room += self.shared_bytes
        for fetched in sorted(self._fetchable(), key=lambda fetched: fetched.pitch):
            steps = 1 if fetched.is_constant else 2 * STRETCH
            self._share(fetched, steps * fetched.pitch * fetched.access.buffer.type.dtype.itemsize, room)

    @property
    def fetched(self) -> list[FetchedSlice]:
        return [key for key in self.shared if isinstance(key, FetchedSlice)]

    def has_window(self, buffer: Buffer) -> bool:
        return buffer in self.shared and buffer in self.scratch

    def _share(self, key: Buffer | FetchedSlice, size: int, room: int) -> bool:
        """Give it a place in shared memory, if it fits. Returns whether it does."""
        fits = self.shared_bytes + size <= room
        if fits:
            self.shared[key] = self.shared_bytes
            self.shared_bytes += round_up(size, _ALIGNMENT)
        return fits

    def _choose_registers(self) -> None:
        """Those that the steps use come first. Other lanes read what is folded."""
        sweep = self._sweep
        room = _REGISTERS
        folded = {access.buffer for nest in sweep.nests if isinstance(nest, Fold) for access in nest.reads}
        in_steps = {access.buffer for nest in sweep.steps for access in nest.accesses}
        by_size = sorted(sweep.private, key=_bytes)
        used = [buffer for buffer in by_size if buffer in in_steps]
        others = [buffer for buffer in by_size if buffer not in in_steps]
        for buffer in (*used, *others):
            needed = -(-_bytes(buffer) // (_REGISTER_BYTES * WARP)) if buffer in in_steps else 0
            if buffer.depth or buffer in folded or needed > room:
                continue
            self.registers.append(buffer)
            if all(math.prod(self.unrolled_axes(nest).values()) <= _MOST_UNROLLED for nest in sweep.nests):
                room -= needed
            else:
                self.registers.pop()

    def unrolled_axes(self, nest: Nest) -> dict[int, int]:
        """A register cannot be chosen by a variable."""
        in_registers = [access for access in nest.accesses if access.buffer in self.registers]
        return {
            axis: extent
            for axis, extent in inner_axes(self._sweep, nest).items()
            if any(access.strides[axis] != 0 for access in in_registers)
        }

    def _fetchable(self) -> list[FetchedSlice]:
        sweep = self._sweep
        found = []
        for nest in sweep.steps:
            for access in nest.reads:
                is_copyable = access.buffer.type.dtype.itemsize >= SMALLEST_COPY and access.buffer not in sweep.private
                fetched, _ = fetched_slice(sweep, nest, access)
                if is_copyable and (fetched.is_constant or access.steps_back(sweep.space) is not None):
                    found.append(fetched)
        return list(dict.fromkeys(found))


def _bytes(buffer: Buffer) -> int:
    return numbers(buffer.type.shape)[0] * buffer.type.dtype.itemsize * max(buffer.depth, 1)


@dataclass(frozen=True)
class Groups(Atom):
    """How many blocks divide the sequences of a `batch`, if each takes `height` at a time."""

    batch: Space
    height: int
    most: int
    typical = 8

    def value(self, geometry: Geometry) -> int:
        return max(min(-(-geometry.size(self.batch.rows) // self.height), self.most), 1)

    def __str__(self) -> str:
        return "groups"


def sequences_in_block(sweep: Sweep) -> int:
    return WARP if sweep.lanes.are_rows else 1


def sweep_grid(sweep: Sweep, target: Target) -> tuple[int, Groups]:
    """The blocks that divide the slices, and those that divide the sequences. Each of the latter counts as a team."""
    slices = target.blocks(math.prod(axis.count for axis in sweep.slices))
    has_team_rows = any(access.buffer.per_thread for access in sweep.writes)
    blocks = target.blocks(slices * TEAM_ROWS) if has_team_rows else target.most_blocks
    return slices, Groups(sweep.space.batch, sequences_in_block(sweep), most=blocks // slices)


def sweep_scratch(sweep: Sweep, target: Target) -> Buffer | None:
    size = Homes(sweep, target).scratch_bytes
    slices, groups = sweep_grid(sweep, target)
    return Buffer("sweep.scratch", Type(BOOL, NONE, (groups.size, slices, size))) if size else None
