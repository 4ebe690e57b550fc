"""The sequence, slice and step that a sweep has reached, and the addresses there."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.backends.arguments import StepStarts
from plait._src.engine.backends.cpu.assembly import (
    INT,
    POINTER,
    Integer,
    Pointer,
    Term,
    either,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.routine import KernelRoutine
from plait._src.engine.backends.cpu.sweeps.tables import Fact, RankedStretches, StretchStepStarts
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer, RingRow
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Lanes, Sweep
from plait._src.engine.ir.sizes import Extent, round_up
from plait._src.engine.ir.stretches import StretchOf
from plait._src.engine.ir.tables import RowMap, RowTable, Shifted
from plait._src.engine.ir.types import ALIGNMENT

_VECTORS_IN_REGISTERS = 16
_LARGEST_IN_REGISTERS = 4


class ScratchLayout(NamedTuple):
    """In bytes: where each private buffer lies that is not kept in registers, and the size of them all."""

    offsets: dict[Buffer, int]
    size: int


class _StepRows(NamedTuple):
    """The row of the first lane at some step, and how many lanes have a row there. Without any, it is row 0."""

    first: Term
    lanes: Integer


def _elements(buffer: Buffer) -> int:
    """A private buffer has one axis, of a fixed size."""
    return numbers(buffer.type.shape)[0]


def _bytes(buffer: Buffer) -> int:
    return _elements(buffer) * buffer.type.dtype.itemsize


def scratch_layout(sweep: Sweep) -> ScratchLayout:
    offsets = {}
    end = 0
    free_registers = _VECTORS_IN_REGISTERS
    for buffer in sorted(sweep.private, key=_bytes):
        vectors = _elements(buffer) // sweep.width
        fits = vectors <= min(free_registers, _LARGEST_IN_REGISTERS)
        if sweep.lanes is not Lanes.ANY and not buffer.depth and fits:
            free_registers -= vectors
        else:
            offsets[buffer] = end
            end += _step_bytes(buffer) * max(buffer.depth, 1)
    return ScratchLayout(offsets, end)


def _step_bytes(buffer: Buffer) -> int:
    """One line more, so that buffers whose sizes are powers of two do not compete for the same cache sets."""
    return round_up(_bytes(buffer), ALIGNMENT) + ALIGNMENT


class SweepPlace:
    """Its user sets `rank`, `length`, `slices` and `share`, and calls `move_to`.

    Where lanes are rows, `rank` and `length` are those of the first lane, whose sequence is the longest.
    """

    def __init__(self, sweep: Sweep, routine: KernelRoutine, target: Target) -> None:
        self.sweep = sweep
        self.routine = routine
        self.code = routine.code
        self.target = target
        self.size = routine.size
        self.group = sweep.width if sweep.lanes.are_rows else 1
        """How many sequences are swept at once."""
        self.rank = self.code.term(0)
        self.length = self.code.term(0)
        self.share = self.code.term(0)
        self._time = self.code.term(0)
        self._kept_at = self.code.term(0)
        self.slices: list[Integer] = []
        by_stretch = sweep.lanes is Lanes.STRETCHES
        self._starts = routine.memory(StretchStepStarts(sweep.space) if by_stretch else StepStarts(sweep.space))
        self._private = self._private_memory()
        self._steps: dict[int, _StepRows] = {}
        self._rows: dict[tuple[tuple[RowMap, ...], int], Term] = {}

    def _private_memory(self) -> dict[Buffer, Pointer]:
        offsets = scratch_layout(self.sweep).offsets
        assert self.sweep.scratch is not None
        with self.code.entry():
            start = self.routine.memory(self.sweep.scratch) + self.routine.thread * self.size(self.sweep.scratch.pitch)
            found = {}
            for buffer in self.sweep.private:
                element = element_type(buffer.type.dtype)
                if buffer in offsets:
                    found[buffer] = Pointer((start + offsets[buffer]).address, element)
                else:
                    vectors = _elements(buffer) // self.sweep.width
                    allocation = f"alloca [{vectors} x {vector_type(element, self.sweep.width)}]"
                    found[buffer] = Pointer(self.code.emit(POINTER, allocation), element)
        return found

    def move_to(self, time: Integer, kept_at: Integer = 0) -> None:
        """`kept_at` is the step's place in the private buffers that keep a stretch."""
        self._time = self.code.term(time)
        self._kept_at = self.code.term(kept_at)
        self._steps.clear()
        self._rows.clear()

    def is_private(self, access: Access) -> bool:
        return access.buffer in self._private

    def _step(self, back: int) -> _StepRows:
        """Of the step that is so many earlier."""
        if back not in self._steps:
            time = self._time if back == 0 else (self._time - back).at_least(0).at_most(self.length - 1)
            first = self._starts[time] + self.rank
            lanes: Integer = 1 if self.group == 1 else (self._starts[time + 1] - first).at_most(self.group)
            if back:
                exists = time.test("==", self._time - back)
                first = exists.choose(first, 0)
                lanes = exists.choose(lanes, 0)
            self._steps[back] = _StepRows(first, lanes)
        return self._steps[back]

    def _steps_back(self, path: tuple[RowTable, ...]) -> int | None:
        """Of a path that can be followed without its table."""
        if not path:
            return 0
        if len(path) == 1 and isinstance(path[0], Shifted) and self.sweep.lanes is not Lanes.STRETCHES:
            return path[0].steps
        return None

    def row(self, path: tuple[RowMap, ...], lane: int = 0) -> Term:
        """A lane that is not in use gets the row of the last that is, and a missing row is read as row 0."""
        if (path, lane) not in self._rows:
            self._rows[path, lane] = self._find_row(path, lane)
        return self._rows[path, lane]

    def _find_row(self, path: tuple[RowMap, ...], lane: int) -> Term:
        if self.sweep.lanes is Lanes.STRETCHES and path in ((), (StretchOf(self.sweep.space),)):
            return self._row_in_stretch(lane, of_stretch_itself=bool(path))
        back = self._steps_back(path)
        if back is None:
            return self.routine.memory(path[-1])[self.row(path[:-1], lane)].at_least(0)
        return self._step(back).first + self._lane_in_use(lane, back)

    def _row_in_stretch(self, lane: int, of_stretch_itself: bool) -> Term:
        """The row of a lane's current frame, or that of its stretch among all stretches."""
        axis = self.sweep.space
        rows = self.routine.memory(RankedStretches(axis, Fact.ROW))
        times = self.routine.memory(RankedStretches(axis, Fact.TIME))
        ranks = self.routine.memory(RankedStretches(axis, Fact.RANK))
        stretch = self.rank + self._lane_in_use(lane, back=0)
        if of_stretch_itself:
            return rows[stretch]
        starts = self.routine.memory(StepStarts(axis))
        return starts[times[stretch] + self._time] + ranks[stretch]

    def _lane_in_use(self, lane: int, back: int) -> Integer:
        """This lane, or else the last that has a row at the step."""
        if lane == 0:
            return 0
        last = self.code.term(self._step(back).lanes) - 1
        return last.at_least(0).at_most(lane)

    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> Term:
        """A vector, if lanes are rows. Of a shift's entry only the sign is right, which is all that is asked."""
        if back := self._steps_back((*path, table)):
            count = self.code.term(self._step(back).lanes)
            if self.group == 1:
                return count - 1
            return (count - 1).splat(self.group) - self.code.vector(INT, range(self.group))
        entries = [self.routine.memory(table)[self.row(path, lane)] for lane in range(self.group)]
        if self.group == 1:
            return entries[0]
        vector = entries[0].splat(self.group)
        for lane, entry in enumerate(entries[1:], start=1):
            vector = vector.with_lane(lane, entry)
        return vector

    def row_start(self, access: Access, lane: int = 0) -> Pointer:
        buffer = access.buffer
        if buffer in self._private:
            return self._private_start(access)
        memory = self.routine.memory(buffer)
        if buffer.per_thread:
            return memory + self.routine.thread * self.size(buffer.pitch)
        if access.pitch == 0:
            return memory
        row = self.row(access.path, lane)
        if buffer.depth:
            row = self.routine.memory(RingRow(access.space, buffer.depth))[row]
        start = memory + row * self.size(access.pitch)
        if copies := self.sweep.copies.get(buffer):
            number = row * self.size(self.sweep.extra_shares) + self.share - 1
            other = self.routine.memory(copies) + number * self.size(access.pitch)
            return either(self.share.test("==", 0), start, other)
        return start

    def _private_start(self, access: Access) -> Pointer:
        buffer = access.buffer
        if not buffer.depth:
            return self._private[buffer]
        step_pitch = _step_bytes(buffer) // buffer.type.dtype.itemsize
        return self._private[buffer] + (self._kept_at - access.shift) * step_pitch

    def next_step(self, access: Access) -> None:
        """A sweep fetches ahead for all its nests at once."""

    def slice_offset(self, offset: Extent, strides: tuple[int, ...]) -> Integer:
        total = self.size(offset)
        for index, stride in zip(self.slices, strides, strict=False):
            if stride:
                total = total + index * stride
        return total

    def start(self, access: Access, lane: int = 0) -> Pointer:
        """Of what an access reaches in this slice."""
        return self.row_start(access, lane) + self.slice_offset(access.offset, numbers(access.strides))

    def lanes_in_use(self, path: tuple[RowMap, ...], block: Integer, blocks: int) -> Integer:
        """In the rows that a path leads to or, where lanes are slices, in vector `block` of this slice's `blocks`."""
        sweep = self.sweep
        if sweep.lanes.are_rows:
            return self._step(self._steps_back(path) or 0).lanes
        if sweep.extent % sweep.width == 0:
            return sweep.width
        remaining = sweep.extent - (self.slices[0] * blocks + block) * sweep.width
        return min(remaining, sweep.width) if isinstance(remaining, int) else remaining.at_most(sweep.width)
