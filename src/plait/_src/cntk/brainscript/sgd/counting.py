"""The size of a minibatch as CNTK's update rules see it, when the criterion is a total."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.values import Value, batch_of
from plait._src.model.graph.variable import Variable


def padded_frames(data: Mapping[Variable, Value], features: Sequence[Variable]) -> int:
    """The most frames that a feature has, with the gaps that CNTK would leave. Its users' settings allow for those."""
    values = [data[x] for x in features if x in data] or data.values()
    return max((_with_gaps(batch_of(value)) for value in values), default=0)


def _with_gaps(batch: Batch) -> int:
    layout = batch.layout
    frames = int(batch.rows.shape[0])
    if layout is None or not batch.is_ragged or frames == layout.longest * batch.count:
        return frames
    return layout.longest * _lanes(layout.key, layout.longest)


def _lanes(lengths: Sequence[int], width: int) -> int:
    """How many lanes of this width are used, if each sequence goes into the first that has room."""
    rooms = [width] * len(lengths)
    # Rooms only shrink, so the search for a length goes on where it last ended.
    last_used: dict[int, int] = {}
    for length in lengths:
        lane = last_used.get(length, 0)
        while rooms[lane] < length:
            lane += 1
        rooms[lane] -= length
        last_used[length] = lane
    return max(last_used.values()) + 1
