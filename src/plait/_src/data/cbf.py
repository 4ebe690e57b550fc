"""The CNTK binary format: a magic number and version, the chunks, a header that lists them, and the header's offset."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.data.binary import Bytes
from plait._src.data.files import DataFile
from plait._src.data.reader import Deserializer, Reader, Settings, Stream
from plait._src.data.streams import Declaration, StreamsLike, declarations, quoted
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.engine.runtime.sparse_rows import LARGEST_INDEX, csr, offsets

_MAGIC, _VERSION = 0x636E746B5F62696E, 1
_PREFIX_SIZE, _SUFFIX_SIZE = 12, 8
_LARGEST_HEADER = 256 << 20


class _Field(NamedTuple):
    name: str
    is_sparse: bool
    dtype: DType
    width: int


@entry_point
def CBFDeserializer(filename: FilePath, streams: StreamsLike = {}) -> Deserializer:  # noqa: B006
    """Describes a file in version 1 of CNTK's binary format, for a `MinibatchSource`.

    Args:
        filename: The file, as CNTK's `ctf2bin.py` writes it, in float32 or float64.
        streams: A `StreamDef` for each field that is to get another name or shape. The others are read too, under
            their own names.
    """
    file, declared = DataFile(filename), declarations(streams, "CBFDeserializer")
    return Deserializer(lambda settings: [BinaryReader(file, declared, settings)])


class BinaryReader(Reader):
    def __init__(self, file: DataFile, declared: list[Declaration], settings: Settings) -> None:
        super().__init__(file.name, settings)
        self._file = file
        header, end = self._header()
        self.chunks, count = header.unpack("<II")
        self._fields = [_field(header) for _ in range(count)]
        table = np.frombuffer(header.take(16 * self.chunks), "<i8,<u4,<u4")
        self._bounds, self._counts = [*table["f0"].tolist(), end], table["f1"].tolist()
        self._firsts = offsets(table["f1"]).tolist()
        if not self.chunks or not count:
            raise DataError(f"{self.title} holds no data")
        if any(start > stop for start, stop in itertools.pairwise([_PREFIX_SIZE, *self._bounds])):
            raise header.fault("the offsets of the chunks are out of order")
        sources = [self._source_of(stream) for stream in declared]
        others = [n for n in range(count) if n not in sources]
        self._sources = sources + others
        self.streams = [
            *(_stream(self._fields[n], stream) for n, stream in zip(sources, declared, strict=True)),
            *(_stream(self._fields[n], None) for n in others),
        ]

    def _header(self) -> tuple[Bytes, int]:
        with self._file.open() as data:
            prefix, size = data.read(_PREFIX_SIZE), data.seek(0, os.SEEK_END)
            if size < _PREFIX_SIZE + _SUFFIX_SIZE or int.from_bytes(prefix[:8], "little") != _MAGIC:
                raise DataError(f"{self.title} is not in the CNTK binary format")
            if (version := int.from_bytes(prefix[8:], "little")) != _VERSION:
                raise DataError(f"{self.title} has version {version} of the binary format; only {_VERSION} is known")
            data.seek(size - _SUFFIX_SIZE)
            start = int.from_bytes(data.read(), "little")
            if max(_PREFIX_SIZE, size - _LARGEST_HEADER) <= start <= size - 2 * _SUFFIX_SIZE:
                data.seek(start)
                if (header := Bytes(data.read(), self.title, start)).unpack("<Q") == (_MAGIC,):
                    return header, start
        raise DataError(f"{self.title} does not end with its header; the file is cut short or damaged")

    def _source_of(self, stream: Declaration) -> int:
        names = [field.name for field in self._fields]
        # The converter stores a stream under its name, so a declaration that was written for the text file fits too.
        if (name := next((x for x in (stream.field, stream.name) if x in names), None)) is None:
            raise DataError(
                f"{self.title} has no field {stream.field or stream.name!r}; it has {quoted(names)}",
                notes=[stream.origin],
            )
        field = self._fields[names.index(name)]
        if stream.given_shape is not None and stream.width != field.width:
            raise DataError(
                f"{self.title}: the field {name!r} has {field.width} values, not {stream.width}", notes=[stream.origin]
            )
        return names.index(name)

    def read(self, chunk: int) -> Table:
        start, end = self._bounds[chunk : chunk + 2]
        with self._file.open() as file:
            file.seek(start)
            data, count = Bytes(file.read(end - start), self.title, start), self._counts[chunk]
        data.take(4 * count)  # The longest stream's length in each sequence, which the streams repeat.
        stored = [(_sparse if field.is_sparse else _dense)(data, field, count) for field in self._fields]
        if data.left:
            raise data.fault(f"the chunk has {data.left:,} bytes after its {count:,} sequences; the file is damaged")
        columns = [
            stored[n] if stream.is_sparse else Column(stored[n].rows.reshape(-1, *stream.shape), stored[n].lengths)
            for n, stream in zip(self._sources, self.streams, strict=True)
        ]
        keys = [str(self._firsts[chunk] + n) for n in range(count)] if self.settings.needs_keys else None
        return Table(columns, keys)


def _field(header: Bytes) -> _Field:
    (storage,), name, (element, width) = header.unpack("<B"), header.text("<I"), header.unpack("<BI")
    if storage > 1 or element > 1 or not 0 < width <= LARGEST_INDEX:
        raise header.fault(f"the field {name!r} has storage {storage}, element type {element} and size {width}")
    return _Field(name, bool(storage), FLOAT64 if element else FLOAT32, width)


def _stream(field: _Field, declared: Declaration | None) -> Stream:
    stream = Stream(field.name, (field.width,), field.is_sparse, field.dtype)
    if declared is None:
        return stream
    shape = stream.shape if declared.given_shape is None else declared.shape
    return replace(
        stream, name=declared.name, shape=shape, defines_size=declared.defines_size, longest=declared.longest
    )


def _values(parts: list[memoryview], dtype: DType) -> Any:
    return np.frombuffer(b"".join(parts), dtype.newbyteorder("<")).astype(dtype, copy=False)


def _dense(data: Bytes, field: _Field, count: int) -> Column:
    size = field.width * field.dtype.itemsize
    parts = [data.take(data.unpack("<I")[0] * size) for _ in range(count)]
    return Column(_values(parts, field.dtype), np.array([len(part) // size for part in parts], np.int64))


def _sparse(data: Bytes, field: _Field, count: int) -> Column:
    heads, values, indices, sizes = [], [], [], []
    for _ in range(count):
        length, entries = data.unpack("<II")
        heads.append((length, entries))
        values.append(data.take(entries * field.dtype.itemsize))
        indices.append(data.take(entries * 4))
        sizes.append(data.take(length * 4))
    lengths, totals = np.array(heads, np.int64).reshape(-1, 2).T
    columns, starts = _values(indices, np.dtype(np.uint32)), offsets(_values(sizes, np.dtype(np.uint32)))
    if (starts[offsets(lengths)] != offsets(totals)).any():
        raise data.fault(f"the samples of the field {field.name!r} before this point do not add up to its entries")
    if (largest := columns.max(initial=0)) >= field.width:
        raise data.fault(f"the field {field.name!r} has size {field.width}, but the index {largest} before this point")
    return Column(csr(_values(values, field.dtype), columns, starts, field.width), lengths)
