"""The data of several readers, joined by key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.data.reader import Reader, Settings
from plait._src.data.streams import quoted
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import Array


class Corpus:
    """The first reader decides the chunks and the order. The others supply their sequences for its keys."""

    def __init__(self, readers: Sequence[Reader], settings: Settings, lockstep_for: str | None) -> None:
        """`lockstep_for` names the option, if any, that needs the streams of a sequence to be equally long."""
        self._readers, self._settings, self._lockstep_for = readers, settings, lockstep_for
        self.streams = [stream for reader in readers for stream in reader.streams]
        self.chunks, self.title = readers[0].chunks, " and ".join(reader.title for reader in readers)
        if repeated := [name for name, count in Counter(x.name for x in self.streams).items() if count > 1]:
            raise ArgumentError(f"several streams are named {repeated[0]!r}")
        if len(defining := [stream.name for stream in self.streams if stream.defines_size]) > 1:
            raise ArgumentError(f"only one stream may set defines_mb_size, but {quoted(defining)} do")
        if self.streams[0].is_broadcast:
            raise ArgumentError(f"the stream {self.streams[0].name!r} is broadcast along the first, so it cannot be it")
        self.counted = [n for n, stream in enumerate(self.streams) if stream.defines_size or not defining]
        """The streams whose samples count towards the size of a minibatch."""

    def read(self, chunk: int) -> Table:
        """The first reader's part of a chunk."""
        return self._readers[0].read(chunk)

    def complete(self, table: Table) -> Table:
        """Add the other readers' streams, and leave out the sequences that cannot be used."""
        for reader in self._readers[1:]:
            table = self._join(table, reader)
        kept = np.ones(len(table), bool)
        for stream, column in zip(self.streams, table.columns, strict=True):
            if stream.longest is not None and (long := column.lengths > stream.longest).any():
                kept &= ~long
                self._settings.warn(
                    ("long", stream.name),
                    f"{self.title}: sequences of {stream.name!r} that are longer than "
                    f"{self._settings.wording.longest}={stream.longest} are skipped",
                )
        table = table.where(kept)
        columns = [
            _repeated(column, table.columns[0].lengths) if stream.is_broadcast else column
            for stream, column in zip(self.streams, table.columns, strict=True)
        ]
        table = Table(columns, table.keys)
        table = self._in_lockstep(table) if self._lockstep_for else table
        return table if self._settings.keeps_keys else Table(table.columns)

    def _join(self, table: Table, reader: Reader) -> Table:
        keys = table.keys or ()
        found = reader.find(list(dict.fromkeys(keys)))
        positions = {key: n for n, key in enumerate(found.keys or ())}
        matches = np.array([positions.get(key, -1) for key in keys], int)
        missing = matches < 0
        for n in np.flatnonzero(missing).tolist():
            text = f"{reader.title} lacks the sequence {keys[n]!r} of {self._readers[0].title}"
            hint = f"It may be cut short. To skip such sequences, set {self._settings.wording.max_errors}."
            self._settings.report(DataError(text, hint=hint))
        table = table.where(~missing)
        return Table([*table.columns, *found.select(matches[~missing]).columns], table.keys)

    def _in_lockstep(self, table: Table) -> Table:
        lengths = np.array([column.lengths for column in table.columns])
        uneven = (lengths != lengths[0]).any(0)
        for n in np.flatnonzero(uneven).tolist():
            counts = ", ".join(f"{count} for {x.name!r}" for x, count in zip(self.streams, lengths[:, n], strict=True))
            sequence = f"the sequence {table.keys[n]!r}" if table.keys else "a sequence"
            text = f"{self.title}: {self._lockstep_for} needs streams of one length, but {sequence} has {counts}"
            self._settings.report(DataError(text))
        return table.where(~uneven)


def _repeated(column: Column, lengths: Array) -> Column:
    return Column(column.rows.repeat(lengths, 0), lengths)
