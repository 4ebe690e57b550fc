"""Placing buffers in one arena. The sharing is planned once; the offsets follow from each call's sizes."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.tasks import buffers_of
from plait._src.engine.ir.sizes import Extent, terms_of, typical
from plait._src.engine.ir.types import ALIGNMENT, Array, RowCount

GAP = 3 * ALIGNMENT
"""Keeps buffers whose sizes are powers of two from competing for the same cache sets."""


def lifetimes(schedule: Schedule) -> dict[Buffer, tuple[int, int]]:
    """The first and last step that uses each buffer of the arena."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for position, step in enumerate(schedule.steps):
        for buffer in (buffer for task in tasks_of(step) for buffer in buffers_of(task)):
            if buffer.type.is_dense and not buffer.external and buffer.alias is None:
                spans[buffer] = spans.get(buffer, (position,))[0], position
    return spans


class MemoryPlan:
    """Buffers whose lifetimes do not meet share a slot, which is as large as the largest of them."""

    def __init__(self, schedule: Schedule, threads: int, options: Options) -> None:
        spans = lifetimes(schedule)
        # A missing row is read as row 0 and then discarded, so even an empty buffer needs one row.
        sizes = {buffer: (buffer.elements(threads) + _spare(buffer)) * buffer.type.dtype.itemsize for buffer in spans}
        self.sizes = sizes
        self.slot_of = (
            _share_slots(spans, sizes) if options.runs("reuse-memory") else {b: n for n, b in enumerate(spans)}
        )
        self._extents = list(dict.fromkeys(sizes.values()))
        number = {extent: n for n, extent in enumerate(self._extents)}
        members = sorted(spans, key=self.slot_of.__getitem__)
        self._extent_of = np.array([number[sizes[buffer]] for buffer in members], np.intp)
        self._slot_starts = np.flatnonzero(np.diff([-1, *(self.slot_of[buffer] for buffer in members)]))

    def offsets(self, size: Callable[[Extent], int]) -> tuple[Array, int]:
        """The byte offset of each slot, and the size of the arena."""
        if not self._extents:
            return np.zeros(0, np.int64), 0
        sizes = np.array([size(extent) for extent in self._extents], np.int64)[self._extent_of]
        slots = np.maximum.reduceat(sizes, self._slot_starts) // ALIGNMENT * ALIGNMENT + GAP
        ends = np.cumsum(slots)
        return ends - slots, int(ends[-1])


def _spare(buffer: Buffer) -> Extent:
    return buffer.pitch if not isinstance(buffer.type.space.rows, int) and not buffer.per_thread else 0


def _share_slots(spans: dict[Buffer, tuple[int, int]], sizes: dict[Buffer, Extent]) -> dict[Buffer, int]:
    """Best fit, in order of first use. Only sizes that grow alike share, since the sizes are not known yet."""
    slot_of: dict[Buffer, int] = {}
    capacity: list[int] = []
    free: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
    ending = sorted(spans, key=lambda buffer: -spans[buffer][1])

    def growth(buffer: Buffer) -> object:
        # The frames of any two axes count as alike. In a deep network each layer may have an axis of its own.
        atoms = terms_of(sizes[buffer])[0][0]
        return tuple("frames" if isinstance(x, RowCount) and x.space.is_sequence else x for x in atoms)

    for buffer in spans:
        while spans[ending[-1]][1] < spans[buffer][0]:
            finished = ending.pop()
            bisect.insort(free[growth(finished)], (capacity[slot_of[finished]], slot_of[finished]))
        needed, candidates = typical(sizes[buffer]), free[growth(buffer)]
        best = min(bisect.bisect_left(candidates, (needed, 0)), len(candidates) - 1)
        if candidates and candidates[best][0] <= 8 * needed:
            slot = candidates.pop(best)[1]
        else:
            slot = len(capacity)
            capacity.append(0)
        slot_of[buffer], capacity[slot] = slot, max(capacity[slot], needed)
    return slot_of
