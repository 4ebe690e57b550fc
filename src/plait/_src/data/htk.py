"""HTK feature files, listed in script files."""

from __future__ import annotations

import functools
import os
import re
import struct
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.messages import excerpt
from plait._src.data.files import DataFile, data_files, normal_key
from plait._src.data.reader import Deserializer, RecordReader, Settings, Stream
from plait._src.data.streams import Declaration, StreamsLike, declarations
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import Array

_HEADER_SIZE, _COMPRESSED, _CHECKSUM_SIZE = 12, 0o2000, 2
_FRAMES_OF_SCALES = 4
_RANGE = re.compile(r"\[\s*(\d{1,12})\s*,\s*(\d{1,12})\s*\]$")


@entry_point
def HTKFeatureDeserializer(streams: StreamsLike) -> Deserializer:
    """Describes HTK feature files, for a `MinibatchSource`. They may have either byte order, and be compressed.

    Args:
        streams: For each stream's name, a `StreamDef` with `scp` and `shape`, and perhaps `context` or `broadcast`.
            The `scp` file has a line `[name=]path[[first,last]]` for each utterance, where a leading `...` is its
            folder. `shape` is the size of a frame. Without a `context`, `2 * k + 1` times that size stands for
            `context=(k, k)`. At an utterance's ends, the first and last frames are repeated.

    Example:
        >>> np.array((3, 100_000, 4, 9, [1, 2, 3]), ">i4,>i4,>i2,>i2,>3f4").tofile("a.htk")  # A header and 3 frames
        >>> np.savetxt("train.scp", ["a.htk"], "%s")
        >>> stream = P.io.StreamDef(shape=1, scp="train.scp", context=(1, 0))
        >>> source = P.io.MinibatchSource(P.io.HTKFeatureDeserializer({"features": stream}))
        >>> source.next_minibatch(3)[source["features"]].asarray()[0].tolist()
        [[1.0, 1.0], [1.0, 2.0], [2.0, 3.0]]
    """
    declared = declarations(streams, "HTKFeatureDeserializer", ("scp", "context", "broadcast"))
    if not declared:
        raise ArgumentError("HTKFeatureDeserializer needs at least one stream")
    for stream in declared:
        if stream.field is not None or stream.is_sparse or "scp" not in stream.options:
            raise stream.mistake("needs scp and a shape for HTK features, and takes neither field nor is_sparse")
    scripts = [(stream, data_files(stream.options["scp"]), _context(stream)) for stream in declared]
    return Deserializer(lambda settings: [FeatureReader(*script, settings) for script in scripts])


@entry_point
def LatticeDeserializer(lattice_index_file: FilePath, streams: StreamsLike) -> NoReturn:
    """Raise `UnsupportedError`, whatever `lattice_index_file` and `streams` are: Plait has no lattice training."""
    raise UnsupportedError("LatticeDeserializer is not supported, because Plait has no lattice training")


def utterance_key(name: str) -> str:
    return normal_key(os.path.splitext(name.replace("\\", "/"))[0])


def _context(stream: Declaration) -> tuple[int, int]:
    context = stream.options.get("context", (0, 0))
    if not isinstance(context, list | tuple) or len(context) != 2:
        raise stream.mistake(f"needs its context as (frames before, frames after), not {context!r}")
    return whole_number(context[0], "context", least=0), whole_number(context[1], "context", least=0)


class _Archive(NamedTuple):
    """A compressed file holds 16-bit integers, after a scale and an offset for each feature."""

    file: DataFile
    byte_order: str
    frames: int
    width: int
    is_compressed: bool

    @staticmethod
    def open(path: str) -> _Archive:
        with (file := DataFile(path)).open() as data:
            header, size = data.read(_HEADER_SIZE), data.seek(0, os.SEEK_END) - _HEADER_SIZE
        for order in "><" if size >= 0 else "":
            frames, _, frame_size, kind = struct.unpack(order + "iiHH", header)
            compressed = bool(kind & _COMPRESSED)
            width, rest = divmod(frame_size, 2 if compressed else 4)
            if width and not rest and size - frames * frame_size in (0, _CHECKSUM_SIZE):
                return _Archive(file, order, frames - compressed * _FRAMES_OF_SCALES, width, compressed)
        raise DataError(f"{path} is not an HTK feature file, or is cut short: its header does not match its size")

    def read(self, first: int, count: int) -> Array:
        element = np.dtype(self.byte_order + ("i2" if self.is_compressed else "f4"))
        with self.file.open() as data:
            data.seek(_HEADER_SIZE)
            scales = data.read(2 * 4 * self.width * self.is_compressed)
            data.seek(first * self.width * element.itemsize, os.SEEK_CUR)
            stored = data.read(count * self.width * element.itemsize)
        if len(stored) < count * self.width * element.itemsize:
            raise DataError(f"{self.file.name} has become shorter since it was opened")
        frames = np.frombuffer(stored, element).reshape(count, self.width).astype(np.float32)
        if not self.is_compressed:
            return frames
        scale, offset = np.frombuffer(scales, self.byte_order + "f4").reshape(2, self.width)
        return (frames + offset) / scale


class FeatureReader(RecordReader):
    def __init__(
        self, stream: Declaration, scripts: list[DataFile], context: tuple[int, int], settings: Settings
    ) -> None:
        super().__init__(", ".join(script.name for script in scripts), settings)
        self._stream, self._context, self._width = stream, context, stream.width
        self._utterances: list[tuple[_Archive, int, int]] = []
        keys, open_archive = [], functools.cache(_Archive.open)
        for script in scripts:
            for number, line in script.lines():
                try:
                    key, path, span = _entry(line)
                    self._add(open_archive(script.resolve(path)), span)
                    keys.append(key)
                except DataError as error:
                    settings.report(script.fault(number, error.message, notes=error.notes, hint=error.hint))
        self.index(keys, [4 * self._width * count for _, _, count in self._utterances])
        shape = (self._width * (1 + sum(self._context)),) if any(context) else stream.shape
        finish = functools.partial(_with_context, self._context, shape)
        is_broadcast = "broadcast" in stream.options
        self.streams = [replace(Stream.declared(stream), shape=shape, is_broadcast=is_broadcast, finish=finish)]

    def _add(self, archive: _Archive, span: tuple[int, int] | None) -> None:
        if not self._utterances and not any(self._context) and self._width % (2 * archive.width) == archive.width:
            self._context, self._width = (self._width // archive.width // 2,) * 2, archive.width
        if archive.width != self._width:
            text = f"{archive.file.name} has {archive.width} features in a frame, not {self._width}"
            raise DataError(text, notes=[self._stream.origin])
        first, last = span or (0, archive.frames - 1)
        if not first <= last < archive.frames:
            raise DataError(f"{archive.file.name} has {archive.frames} frames, so not the frames {first} to {last}")
        if "broadcast" in self._stream.options and first < last:
            raise DataError(f"a broadcast utterance has one frame, not {last + 1 - first}", notes=[self._stream.origin])
        self._utterances.append((archive, first, last + 1 - first))

    def read_records(self, records: list[int]) -> Table:
        utterances = [self._utterances[n] for n in records]
        parts = [archive.read(first, count) for archive, first, count in utterances]
        rows = np.concatenate([np.zeros((0, self._width), np.float32), *parts])
        return Table([Column(rows, np.array(list(map(len, parts)), np.int64))], [self.keys[n] for n in records])


def _entry(line: str) -> tuple[str, str, tuple[int, int] | None]:
    span = _RANGE.search(line[line.rfind("[") :]) if "[" in line else None
    if span is None and line.endswith("]"):
        raise DataError(f"{excerpt(line[line.rfind('[') :])} is not a range of frames, such as [0,99]")
    name, equals, path = (part.strip().strip('"') for part in line.removesuffix(span[0] if span else "").partition("="))
    return utterance_key(name), path if equals else name, (int(span[1]), int(span[2])) if span else None


def _with_context(
    context: tuple[int, int], shape: tuple[int, ...], column: Column, rows: Array, seed: int, draws: Array
) -> Array:
    """Each frame between its neighbours. An utterance's first and last frames stand for those beyond it."""
    if any(context):
        following = column.starts.searchsorted(rows, "right")[:, None]
        wanted = rows[:, None] + np.arange(-context[0], context[1] + 1)
        rows = wanted.clip(column.starts[following - 1], column.starts[following] - 1)
    return column.rows.take(rows, 0).reshape(len(rows), *shape)
