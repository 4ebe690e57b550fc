"""What a minibatch source needs from the reader of a file format."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.memos import cached_property
from plait._src.data.streams import Declaration
from plait._src.data.tables import Column, Table, concatenate
from plait._src.engine.ir.types import FLOAT32, Array, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.sparse_rows import offsets, take_rows

CHUNK_BYTES = 4 << 20
_BYTES_KEPT_FOR_JOINING = 512 << 20
_FAULTS_SHOWN = 100


class Wording(NamedTuple):
    """How messages spell the options, which have other names in Python than in a configuration file."""

    sparse: str = "is_sparse=True"
    dense: str = "is_sparse=False"
    field: str = "the field's name in its StreamDef"
    max_errors: str = "max_errors"
    longest: str = "max_sequence_length"
    scaling: str = "transforms.scale"


@dataclass(kw_only=True)
class Settings:
    """What a source tells its readers, and where they report bad data."""

    threaded: bool
    max_errors: int
    show: Callable[[str], None]
    """Takes the warnings."""
    dtype: DType = FLOAT32
    """The type that numbers in text are read as."""
    wording: Wording = field(default_factory=Wording)
    is_joined: bool = False
    keeps_keys: bool = False
    _forgiven: set[str] = field(default_factory=set, init=False)
    _topics: set[object] = field(default_factory=set, init=False)

    @property
    def needs_keys(self) -> bool:
        return self.is_joined or self.keeps_keys

    def report(self, error: DataError) -> None:
        """Raise the error, unless `max_errors` allows one more. A fault that is met again counts once."""
        if error.message in self._forgiven:
            return
        if len(self._forgiven) >= self.max_errors:
            if self.max_errors:
                error.notes.append(f"{self.wording.max_errors}={self.max_errors} has been used up by earlier faults")
            raise error from None
        self._forgiven.add(error.message)
        self.warn(min(len(self._forgiven), _FAULTS_SHOWN), f"{error.message}; the sequence is skipped")

    def warn(self, topic: object, message: str) -> None:
        """Warn once about each topic."""
        if topic not in self._topics:
            self._topics.add(topic)
            self.show(message)


class Unreadable(Exception):
    """Some of the rows asked of a stream are bad, and have been reported."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions


Finisher = Callable[[Column, Array, int, Array], Any]
"""Makes samples from a column's chosen rows, given the sweep's seed and a number for each row to draw with."""


def _as_stored(column: Column, rows: Array, seed: int, draws: Array) -> Any:
    return take_rows(column.rows, rows)


@dataclass(frozen=True)
class Stream:
    """A stream's samples may be held in a smaller form, which `finish` expands for each minibatch."""

    name: str
    shape: Dims
    is_sparse: bool
    dtype: DType = FLOAT32
    defines_size: bool = False
    longest: int | None = None
    is_broadcast: bool = False
    finish: Finisher = _as_stored
    is_slow_to_finish: bool = False

    @staticmethod
    def declared(stream: Declaration) -> Stream:
        return Stream(stream.name, stream.shape, stream.is_sparse, FLOAT32, stream.defines_size, stream.longest)


class Reader(abc.ABC):
    """Reads the data of some streams in chunks, which must come out the same every time."""

    title: str
    """Names the data in messages."""
    streams: Sequence[Stream]
    chunks: int

    def __init__(self, title: str, settings: Settings) -> None:
        self.title, self.settings = title, settings
        self._recent: dict[int, Table] = {}

    @abc.abstractmethod
    def read(self, chunk: int) -> Table:
        """A chunk's sequences, with keys if the settings need them."""

    def find(self, keys: Sequence[str]) -> Table:
        """The sequences with these keys, as far as they exist, in any order."""
        wanted: dict[int, list[int]] = {}
        for chunk, position in filter(None, map(self._places.get, keys)):
            wanted.setdefault(chunk, []).append(position)
        order = sorted(wanted, key=lambda chunk: chunk not in self._recent) or [0]
        return concatenate([self._recall(chunk).select(np.array(wanted.get(chunk, ()), int)) for chunk in order])

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        places: dict[str, tuple[int, int]] = {}
        for chunk in range(self.chunks):
            for position, key in enumerate(self._recall(chunk).keys or ()):
                if places.setdefault(key, (chunk, position)) != (chunk, position):
                    self.settings.report(self._repeated(key))
        return places

    def _repeated(self, key: str) -> DataError:
        return DataError(f"{self.title}: two sequences have the key {key!r}, so it cannot be joined to other data")

    def _recall(self, chunk: int) -> Table:
        table = self._recent[chunk] = self._recent.pop(chunk) if chunk in self._recent else self.read(chunk)
        while sum(x.size_in_bytes for kept in self._recent.values() for x in kept.columns) > _BYTES_KEPT_FOR_JOINING:
            del self._recent[next(iter(self._recent))]
        return table


class RecordReader(Reader):
    """A reader that knows where each of its sequences is, and so can read any choice of them."""

    def index(self, keys: Sequence[str], sizes: Sequence[int] | Array) -> None:
        """Give each sequence's key and its size in bytes."""
        if not keys:
            raise DataError(f"{self.title} holds no data")
        self.keys = keys
        blocks = offsets(np.asarray(sizes))[:-1] // CHUNK_BYTES
        self._bounds = np.append(np.flatnonzero(np.diff(blocks, prepend=-1)), len(keys))
        self.chunks = len(self._bounds) - 1

    @abc.abstractmethod
    def read_records(self, records: list[int]) -> Table:
        """The sequences with these numbers, and their keys."""

    def read(self, chunk: int) -> Table:
        return self.read_records(list(range(*self._bounds[chunk : chunk + 2])))

    def find(self, keys: Sequence[str]) -> Table:
        return self.read_records(sorted(self.records[key] for key in keys if key in self.records))

    @cached_property
    def records(self) -> dict[str, int]:
        records: dict[str, int] = {}
        for record, key in enumerate(self.keys):
            if records.setdefault(key, record) != record:
                self.settings.report(self._repeated(key))
        return records


@dataclass(frozen=True)
class Deserializer:
    """Describes data for a `MinibatchSource`, which opens it."""

    _open: Callable[[Settings], Sequence[Reader]]


def readers_of(deserializer: Deserializer, settings: Settings) -> Sequence[Reader]:
    return deserializer._open(settings)
