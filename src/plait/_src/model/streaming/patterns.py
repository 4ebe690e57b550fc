"""One sequence's part in the sizes and tables of a call, and the geometry of several such parts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plait._src.base.memos import Memo
from plait._src.engine.ir.axis_rules import steps_within
from plait._src.engine.ir.geometry import Geometry, Table
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import Array, Space

MOST_REMEMBERED_FRAMES = 2048
"""Longer chunks are dear to remember, and cheap to plan beside their arithmetic."""


@dataclass(frozen=True, eq=False)
class Pattern:
    counts: tuple[int, ...]
    """The frames in each space."""
    entries: Array
    """Three rows, with a column for each frame that finds another: the table, that frame, and the other."""


class Patterns:
    """Those of one program. Equal ones are usually the same object, and so are quick to look up."""

    def __init__(self, spaces: Sequence[Space], tables: Sequence[Supplied]) -> None:
        self._spaces, self._tables = spaces, tables
        number = {space: n for n, space in enumerate(spaces)}
        self._targets = np.array([number[table.target] for table in tables], np.intp)
        self._sources = np.array([number[table.source] for table in tables], np.intp)
        self._known: Memo[Hashable, Pattern] = Memo(256)

    def of(self, sizes: Mapping[Space, int], frames: Sequence[Array]) -> Pattern:
        """`frames` has, for each table, the frame of its source that each frame reads. Some may not exist."""
        counts = tuple(sizes[space] for space in self._spaces)
        read = np.concatenate([np.zeros(0, np.int64), *frames])
        if (known := self._known.get(key := (counts, read.tobytes()))) is not None:
            return known
        lengths = np.array(counts)[self._targets]
        table = np.arange(len(lengths)).repeat(lengths)
        exists = (read >= 0) & (read < np.array(counts)[self._sources[table]])
        pattern = Pattern(counts, np.stack([table, steps_within(lengths), read])[:, exists])
        return pattern if max(counts) > MOST_REMEMBERED_FRAMES else self._known.keep(key, pattern)

    def geometry(self, symbols: Mapping[Atom, int], patterns: Sequence[Pattern]) -> Geometry:
        """All the tables are built at once, since a server's batches seldom repeat, and a model may have dozens."""
        lengths = list(zip(*[pattern.counts for pattern in patterns], strict=True))
        layouts = {each: Layout.of(each) for each in set(lengths)}
        packed = {each: layout.position.argsort() for each, layout in layouts.items()}
        # The frames of every space and sequence are laid end to end. `rows` has the row of each within its space.
        rows, counts = np.concatenate([packed[each] for each in lengths]), np.array(lengths)
        firsts = counts.cumsum().reshape(counts.shape) - counts
        table, reader, read = np.concatenate([pattern.entries for pattern in patterns], axis=1)
        owner = np.arange(len(patterns)).repeat([pattern.entries.shape[1] for pattern in patterns])
        edges = np.append(0, counts.sum(1)[self._targets].cumsum())
        entries = np.full(edges[-1], -1)
        places = edges[table] + rows[firsts[self._targets[table], owner] + reader]
        entries[places] = rows[firsts[self._sources[table], owner] + read]
        parts = [entries[begin:end] for begin, end in pairwise(edges.tolist())]
        tables: dict[Table, Array] = dict(zip(self._tables, parts, strict=True))
        return Geometry(symbols, dict(zip(self._spaces, map(layouts.__getitem__, lengths), strict=True)), None, tables)
