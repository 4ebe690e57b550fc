"""How a batch of sequences is packed into rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from plait._src.base.errors import InvalidProgram
from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array

_MOST_PADDING = 4
"""How many times larger than the frames a padded grid may be, and still be the quicker way to their positions."""
_LARGEST_KEPT = 1 << 15
"""In frames and sequences. The tables of a larger layout last only while something uses it."""


class Layout:
    """Frames packed without padding: step by step, and within a step the longest sequence first.

    Step t is then the contiguous rows `starts[t]:starts[t + 1]`, and a sequence has the same `rank`
    (position within the step) for as long as it lasts.
    """

    def __init__(self, lengths: tuple[int, ...]) -> None:
        # Real batches need a layout for every call, so it makes only the arrays that are asked for, and by their
        # methods: NumPy's functions cost twice as much.
        self.key = lengths
        """The lengths as a tuple, by which layouts are compared and found again."""
        self.rows = sum(lengths)
        self.longest = max(lengths) if lengths else 0
        self._hash = hash(lengths)
        if lengths and min(lengths) < 0:
            raise InvalidProgram(f"a sequence cannot have {min(lengths)} frames")

    @staticmethod
    def of(lengths: Sequence[int] | Array) -> Layout:
        """The layout for these lengths. Inputs that share lengths share its tables."""
        key = tuple(lengths.astype(np.int64).tolist() if isinstance(lengths, np.ndarray) else lengths)
        if sum(key) + len(key) <= _LARGEST_KEPT:
            return _recent_layout(key)
        return _large_layouts.setdefault(key, Layout(key))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def lengths(self) -> Array:
        return np.array(self.key, np.int64)

    @cached_property
    def order(self) -> Array:
        """For each rank, its sequence's position in the user's batch."""
        return (-self.lengths).argsort(kind="stable")

    @cached_property
    def _counts(self) -> Array:
        """For each step, the number of sequences that reach it."""
        ended = np.bincount(self.lengths, minlength=1)[: self.longest].cumsum()
        return len(self.key) - ended

    @cached_property
    def starts(self) -> Array:
        """The first row of each step, and then the number of rows."""
        starts = np.zeros(self.longest + 1, np.int64)
        self._counts.cumsum(out=starts[1:])
        return starts

    @cached_property
    def time(self) -> Array:
        """For each row, its step."""
        return np.arange(self.longest, dtype=np.int64).repeat(self._counts)

    @cached_property
    def rank(self) -> Array:
        """For each row, its position within its step."""
        return np.arange(self.rows, dtype=np.int64) - self.starts[self.time]

    @cached_property
    def owner(self) -> Array:
        """For each row, its sequence's position in the user's batch."""
        return self.order[self.rank].astype(np.int64, copy=False)

    @cached_property
    def position(self) -> Array:
        """For each row, its position when the user's sequences are laid end to end."""
        if len(self.key) * self.longest > _MOST_PADDING * self.rows:
            begins = self.lengths.cumsum() - self.lengths
            return begins[self.owner] + self.time
        # Cutting the padding out of a grid takes a third as many of NumPy's calls.
        lengths = np.array(self.key, np.int64)
        order = (-lengths).argsort(kind="stable")
        ends = np.add.accumulate(lengths)
        begins = ends - lengths
        grid = np.arange(self.longest)[:, None] + begins[order]
        positions: Array = grid[grid < ends[order]]
        return positions

    @cached_property
    def _rank_of_sequence(self) -> Array:
        return np.argsort(self.order)

    def row(self, sequence: Array, time: Array) -> Array:
        """The rows that hold these frames, with -1 for a frame outside its sequence."""
        inside = (time >= 0) & (time < self.lengths[sequence])
        valid_time = time * inside  # Step 0 stands in for those that `starts` may not have.
        return np.where(inside, self.starts[valid_time] + self._rank_of_sequence[sequence], -1)

    def step(self, time: int) -> slice:
        """The rows of one step."""
        return slice(int(self.starts[time]), int(self.starts[time + 1]))

    def end_to_end(self, rows: Array) -> Array:
        """Undo the packing: the frames of each sequence in turn."""
        frames = np.empty_like(rows)
        frames[self.position] = rows
        return frames


_recent_layout = lru_cache(maxsize=16)(Layout)
_large_layouts: WeakValueDictionary[tuple[int, ...], Layout] = WeakValueDictionary()
