"""Placing buffers in one arena. The sharing is planned once; the offsets follow from each call's sizes."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.tasks import buffers_of
from plait._src.engine.ir.sizes import Extent, terms_of, typical
from plait._src.engine.ir.types import ALIGNMENT, Array, RowCount

GAP = 3 * ALIGNMENT
"""Keeps buffers whose sizes are powers of two from competing for the same cache sets."""
_MOST_WASTE = 8
"""A buffer does not take a free slot that is more than so many times its size."""


class Lifetime(NamedTuple):
    """The positions in the schedule of the first and the last step that use a buffer."""

    first: int
    last: int


class _FreeSlot(NamedTuple):
    capacity: int
    slot: int


def lifetimes(schedule: Schedule) -> dict[Buffer, Lifetime]:
    """Of each buffer of the arena, in order of first use."""
    spans: dict[Buffer, Lifetime] = {}
    for position, step in enumerate(schedule.steps):
        for task in tasks_of(step):
            for buffer in buffers_of(task):
                if buffer.type.is_dense and not buffer.external and buffer.alias is None:
                    first = spans[buffer].first if buffer in spans else position
                    spans[buffer] = Lifetime(first, position)
    return spans


class MemoryPlan:
    """Buffers whose lifetimes do not meet share a slot, which is as large as the largest of them."""

    def __init__(self, schedule: Schedule, threads: int, options: Options) -> None:
        spans = lifetimes(schedule)
        self.sizes = {buffer: _size_in_bytes(buffer, threads) for buffer in spans}
        if options.runs("reuse-memory"):
            self.slot_of = _share_slots(spans, self.sizes)
        else:
            self.slot_of = {buffer: slot for slot, buffer in enumerate(spans)}
        # So that `offsets` evaluates each distinct size once, and finds the largest of every slot in one NumPy call.
        self._extents = list(dict.fromkeys(self.sizes.values()))
        position_of = {extent: position for position, extent in enumerate(self._extents)}
        by_slot = sorted(spans, key=self.slot_of.__getitem__)
        self._extent_of = np.array([position_of[self.sizes[buffer]] for buffer in by_slot], np.intp)
        slots = [self.slot_of[buffer] for buffer in by_slot]
        self._slot_starts = np.flatnonzero(np.diff(slots, prepend=-1))

    def offsets(self, size: Callable[[Extent], int]) -> tuple[Array, int]:
        """The byte offset of each slot, and the size of the arena."""
        if not self._extents:
            return np.zeros(0, np.int64), 0
        sizes = np.array([size(extent) for extent in self._extents], np.int64)[self._extent_of]
        slots = np.maximum.reduceat(sizes, self._slot_starts) // ALIGNMENT * ALIGNMENT + GAP
        ends = np.cumsum(slots)
        return ends - slots, int(ends[-1])


def _size_in_bytes(buffer: Buffer, threads: int) -> Extent:
    elements = buffer.elements(threads)
    may_have_no_rows = not isinstance(buffer.type.space.rows, int) and not buffer.per_thread
    if may_have_no_rows:
        # A missing row is read as row 0 and then discarded, so even an empty buffer needs one row.
        elements += buffer.pitch
    return elements * buffer.type.dtype.itemsize


def _growth(size: Extent) -> tuple[object, ...]:
    """The run-time sizes in its leading term.

    The frames of any two axes count as alike. In a deep network each layer may have an axis of its own.
    """
    atoms, _ = terms_of(size)[0]
    return tuple("frames" if isinstance(atom, RowCount) and atom.space.is_sequence else atom for atom in atoms)


def _share_slots(spans: dict[Buffer, Lifetime], sizes: dict[Buffer, Extent]) -> dict[Buffer, int]:
    """Best fit, in order of first use. Only sizes that grow alike share, since the sizes are not known yet."""
    slot_of: dict[Buffer, int] = {}
    capacity: list[int] = []
    free: defaultdict[object, list[_FreeSlot]] = defaultdict(list)
    unfinished = sorted(spans, key=lambda buffer: -spans[buffer].last)
    for buffer, lifetime in spans.items():
        while spans[unfinished[-1]].last < lifetime.first:
            finished = unfinished.pop()
            slot = slot_of[finished]
            bisect.insort(free[_growth(sizes[finished])], _FreeSlot(capacity[slot], slot))
        needed = typical(sizes[buffer])
        candidates = free[_growth(sizes[buffer])]
        # The smallest that is large enough, or else the largest.
        best = min(bisect.bisect_left(candidates, _FreeSlot(needed, slot=0)), len(candidates) - 1)
        if candidates and candidates[best].capacity <= _MOST_WASTE * needed:
            slot = candidates.pop(best).slot
        else:
            slot = len(capacity)
            capacity.append(0)
        slot_of[buffer] = slot
        capacity[slot] = max(capacity[slot], needed)
    return slot_of
