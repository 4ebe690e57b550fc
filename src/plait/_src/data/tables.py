"""Sequences in memory, as readers hand them to a minibatch source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.sparse_rows import offsets, runs, stack_rows, take_rows


@dataclass(frozen=True, eq=False)
class Column:
    """One stream's sequences, end to end. `rows` is an array or a valid CSR matrix."""

    rows: Any
    lengths: Array

    @cached_property
    def starts(self) -> Array:
        return offsets(self.lengths)

    @property
    def size_in_bytes(self) -> int:
        return self.rows.nbytes if isinstance(self.rows, np.ndarray) else 2 * self.rows.data.nbytes

    def select(self, sequences: Array) -> Column:
        lengths = self.lengths[sequences]
        return Column(take_rows(self.rows, runs(self.starts[sequences], lengths)), lengths)


@dataclass(frozen=True, eq=False)
class Table:
    """A column for each stream, all with the same sequences. Those have keys where readers are joined."""

    columns: Sequence[Column]
    keys: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.columns[0].lengths)

    def select(self, sequences: Array) -> Table:
        if np.array_equal(sequences, np.arange(len(self))):
            return self
        keys = None if self.keys is None else [self.keys[n] for n in sequences.tolist()]
        return Table([column.select(sequences) for column in self.columns], keys)

    def where(self, kept: Array) -> Table:
        return self.select(np.flatnonzero(kept))


def concatenate(tables: list[Table]) -> Table:
    """The sequences of the tables in turn. The list is emptied, so that memory is freed as it is copied."""
    if len(tables) == 1:
        return tables.pop()
    keys = None if tables[0].keys is None else [key for table in tables for key in table.keys or ()]
    streams = [list(columns) for columns in zip(*(table.columns for table in tables), strict=True)]
    tables.clear()
    return Table([_concatenate_columns(columns) for columns in streams], keys)


def _concatenate_columns(columns: list[Column]) -> Column:
    lengths = np.concatenate([column.lengths for column in columns])
    if isinstance(columns[0].rows, np.ndarray):
        end = int(lengths.sum())
        rows = np.empty((end, *columns[0].rows.shape[1:]), columns[0].rows.dtype)
        while columns:
            part = columns.pop().rows
            rows[end - len(part) : end] = part
            end -= len(part)
    else:
        rows = stack_rows([column.rows for column in columns])
        columns.clear()
    return Column(rows, lengths)
