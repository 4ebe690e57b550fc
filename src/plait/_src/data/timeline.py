"""The order in which a source gives out its sequences, sweep after sweep."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plait._src.base.errors import DataError
from plait._src.data.corpus import Corpus
from plait._src.data.prefetch import Prefetcher
from plait._src.data.tables import Table, concatenate
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.sparse_rows import offsets


@dataclass(frozen=True)
class Shuffling:
    """A window is full when it has this many chunks or samples."""

    chunks: float
    samples: float


class Window:
    """Chunks that are in memory together, and the order of their items: sequences, or in frame mode samples."""

    def __init__(
        self, table: Table, order: Array, counted: list[int], by_frame: bool, seed: int, following: int
    ) -> None:
        self.table, self.seed, self.size = table, seed, len(order)
        self.following = following
        """How many of the sweep's chunks this window and the earlier ones hold."""
        if by_frame:
            self.firsts = [order] * len(table.columns)
            self.counts = [np.broadcast_to(np.int64(1), order.shape)] * len(table.columns)
            self.elapsed = np.arange(self.size + 1)
        else:
            self.firsts = [column.starts[order] for column in table.columns]
            self.counts = [column.lengths[order] for column in table.columns]
            # Even an empty sequence takes up room, so that a position names one item and a minibatch has an end.
            self.elapsed = offsets(np.max([self.counts[n] for n in counted], axis=0, initial=1))


class Place(NamedTuple):
    """An item of a window, which begins after `chunk` chunks of its sweep and `origin` samples of all sweeps."""

    sweep: int = 0
    chunk: int = 0
    origin: int = 0
    item: int = 0
    position: int = 0


class Timeline:
    """Sweep n is shuffled with `seed + n`: first the order of the chunks, and then the items of each window."""

    def __init__(
        self, corpus: Corpus, shuffling: Shuffling | None, by_frame: bool, seed: int, sweeps: float, samples: float
    ) -> None:
        self.corpus, self._shuffling, self._by_frame, self._seed = corpus, shuffling, by_frame, seed
        self.sweeps, self.samples = sweeps, samples
        self._prefetcher: Prefetcher[Window] = Prefetcher()
        self._current: tuple[tuple[int, int], Window] | None = None
        self._everything: Table | None = None

    def in_file_order(self) -> Timeline:
        """One pass over the same data without shuffling, which reads a chunk at a time."""
        return Timeline(self.corpus, None, self._by_frame, self._seed, 1, math.inf)

    def has_ended(self, place: Place) -> bool:
        return place.sweep >= self.sweeps or place.position >= self.samples

    def window(self, place: Place) -> Window:
        key = place.sweep, place.chunk
        if self._current is None or self._current[0] != key:
            self._current = None
            window = self._prefetcher.get(self._load, *key)
            self._current = key, window
            after = self._after(place, window)
            if self._everything is None and not self.has_ended(after):
                self._prefetcher.start(self._load, after.sweep, after.chunk)
        return self._current[1]

    def advance(self, place: Place, item: int) -> Place:
        """Move to an item of the same window. Past its last one comes the next item there is, or the next sweep."""
        window = self.window(place)
        if item < window.size:
            return Place(place.sweep, place.chunk, place.origin, item, place.origin + int(window.elapsed[item]))
        place = self._after(place, window)
        while place.chunk and not self.has_ended(place) and not (window := self.window(place)).size:
            place = self._after(place, window)
        return place

    def settle(self, place: Place) -> Place:
        """Pass over empty windows at the start of a sweep."""
        if place.item or self.has_ended(place) or self.window(place).size:
            return place
        after = self.advance(place, 0)
        if after.sweep > place.sweep and not place.chunk:
            raise DataError(f"there is no usable sequence in {self.corpus.title}")
        return after if after.chunk else self.settle(after)

    def seek(self, position: int, start: Place) -> Place:
        """The first item that does not begin before `position`, searching from the window of `start`."""
        if start.origin > position or start.chunk >= self.corpus.chunks:
            start = Place()
        place = start._replace(item=0, position=start.origin)
        sweep_began = None if place.chunk else place.origin
        while place.position < position and not self.has_ended(place := self.settle(place)):
            before = place
            place = self.advance(place, int(self.window(place).elapsed.searchsorted(position - place.origin)))
            if place.sweep > before.sweep:
                if sweep_began is not None:  # Sweeps are equally long, so whole ones need not be read.
                    length = place.origin - sweep_began
                    skipped = max(position - place.origin, 0) // length
                    origin = place.origin + skipped * length
                    place = Place(place.sweep + skipped, 0, origin, 0, origin)
                sweep_began = place.origin
        return place

    def _after(self, place: Place, window: Window) -> Place:
        origin = place.origin + int(window.elapsed[-1])
        sweeps, chunk = divmod(window.following, self.corpus.chunks)
        return Place(place.sweep + sweeps, chunk, origin, 0, origin)

    def _load(self, sweep: int, first: int) -> Window:
        if self._everything is not None and not first:
            table, count = self._everything, self.corpus.chunks
        else:
            table, count = self._read(sweep, first)
            if count == self.corpus.chunks:
                self._everything = table
        size = int(table.columns[0].starts[-1]) if self._by_frame else len(table)
        seed = self._seed + sweep
        order = np.random.default_rng([seed, first + 1]).permutation(size) if self._shuffling else np.arange(size)
        return Window(table, order, self.corpus.counted, self._by_frame, seed, first + count)

    def _read(self, sweep: int, first: int) -> tuple[Table, int]:
        """The chunks of a window, and their number. They are put in file order, whichever order chose them."""
        corpus, limit = self.corpus, self._shuffling
        if limit is None:
            return corpus.complete(corpus.read(first)), 1
        tables: dict[int, Table] = {}
        samples = 0
        for chunk in np.random.default_rng([self._seed + sweep, 0]).permutation(corpus.chunks)[first:].tolist():
            tables[chunk] = corpus.read(chunk)
            samples += max(int(column.starts[-1]) for column in tables[chunk].columns)
            if len(tables) >= limit.chunks or samples >= limit.samples:
                break
        count = len(tables)
        return corpus.complete(concatenate([tables.pop(chunk) for chunk in sorted(tables)])), count
