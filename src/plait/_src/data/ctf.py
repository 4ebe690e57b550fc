"""The CNTK text format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.memos import cached_property
from plait._src.base.text import decoded, encoded, marks_as_blanks
from plait._src.data.ctf_faults import diagnose, field_names
from plait._src.data.ctf_scanner import NAME_ID, NO_ID, Field, Samples, Scan, scan
from plait._src.data.files import DataFile, normal_key
from plait._src.data.reader import CHUNK_BYTES, Deserializer, Reader, Settings, Stream
from plait._src.data.streams import Declaration, StreamsLike, declarations, quoted
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.packing import numbers
from plait._src.engine.runtime.sparse_rows import csr

_LONGEST_SEQUENCE = 256 << 20
_FIRST_LOOK, _NAMES_SHOWN = 1 << 12, 20
_LINE = re.compile(rb"[^\r\n]*")
_FIELD_NAME = re.compile(r"[^#|\s][^|\s]*")
_ID = re.compile(rb"[^ \t|\r\n]*")
# A whole line, with its id, if it holds more than blanks and comments and meets the condition that is put in.
_LINE_OF_DATA = rb"[\r\n][ \t]*+%b([^ \t|\r\n]*+)[^|\r\n]*+(?:\|#[^|\r\n]*+)*+\|[^\r\n]*+[\r\n]"
_HAS_ID, _HAS_OTHER_ID = rb"(?!\|)", rb"(?!0*+%b[ \t|])"


@entry_point
def CTFDeserializer(filename: FilePath, streams: StreamsLike) -> Deserializer:
    """Describes a file in CNTK's text format, for a `MinibatchSource`, which reads it as float32.

    Its lines are `[id] |field values |field index:value ... |# comment`. Adjacent lines with one id are a sequence, and
    a line without an id continues it. If the first line has no id, every line is a sequence. A line may leave a field
    out, but a whole sequence may not.

    Args:
        filename: The file.
        streams: For each stream's name, a `StreamDef` with its field, its shape and whether it is sparse. Fields that
            none declares are skipped.

    Example:
        >>> np.savetxt("data.ctf", ["0 |x 1 2", "0 |x 3 4", "1 |x 5 6"], "%s")
        >>> reader = P.io.CTFDeserializer("data.ctf", P.io.StreamDefs(frames=P.io.StreamDef("x", 2)))
        >>> source, x = P.io.MinibatchSource(reader, randomize=False), P.sequence.input_variable(2)
        >>> P.sequence.reduce_sum(x).eval(source.next_minibatch(3, {x: source.streams.frames})).tolist()
        [[4.0, 6.0], [5.0, 6.0]]
    """
    return text_deserializer(DataFile(filename), declarations(streams, "CTFDeserializer"), skips_ids=False)


def text_deserializer(file: DataFile, declared: list[Declaration], *, skips_ids: bool) -> Deserializer:
    if not declared:
        raise ArgumentError("CTFDeserializer needs at least one stream")
    by_field: dict[bytes, Declaration] = {}
    for stream in declared:
        if not isinstance(stream.field, str) or not _FIELD_NAME.fullmatch(stream.field):
            raise stream.mistake(f"needs the name of its field, without a bar or blanks, not {stream.field!r}")
        other = by_field.setdefault(encoded(stream.field), stream)
        if (other.width, other.is_sparse) != (stream.width, stream.is_sparse):
            raise stream.mistake(f"reads the field {stream.field!r} with another size or format than {other.name!r}")
    return Deserializer(lambda settings: [_TextReader(file, declared, by_field, skips_ids, settings)])


class _TextReader(Reader):
    """Opening is quick: it only looks for the start of a sequence near the end of each chunk."""

    def __init__(
        self,
        file: DataFile,
        declared: list[Declaration],
        by_field: Mapping[bytes, Declaration],
        skips_ids: bool,
        settings: Settings,
    ) -> None:
        super().__init__(file.name, settings)
        self._file, self._declared, self._by_field = file, declared, by_field
        self._fields = [Field(name, stream.width, stream.is_sparse) for name, stream in by_field.items()]
        self.streams = [replace(Stream.declared(stream), dtype=settings.dtype) for stream in declared]
        self._bounds, self._lines_before, self._sequences_before = [0], [0], [0]
        with file.open() as data:
            if not (size := data.seek(0, os.SEEK_END)):
                raise DataError(f"{file.name} is empty")
            self._has_ids = bool((first := self._find_line(data, 0)) and first[1]) and not skips_ids
            while self._bounds[-1] < size:
                self._bounds.append(self._next_sequence(data, self._bounds[-1] + CHUNK_BYTES) or size)
        self.chunks = len(self._bounds) - 1

    def _find_line(self, data: BinaryIO, start: int, condition: bytes = b"") -> tuple[int, bytes] | None:
        """The position and id of the first line of data that meets a condition, after `start` unless that is 0."""
        pattern, size = re.compile(_LINE_OF_DATA % condition), _FIRST_LOOK
        while size <= _LONGEST_SEQUENCE:
            data.seek(start)
            block, before = data.read(size), b"" if start else b"\n"
            if line := pattern.search(before + marks_as_blanks(block) + b"\n" * (len(block) < size)):
                return start + line.start() + 1 - len(before), line[1]
            if len(block) < size:
                return None
            size *= 4
        raise DataError(
            f"{self.title}: the line or sequence at byte {start:,} is above the limit of {_LONGEST_SEQUENCE >> 20} MiB"
        )

    def _next_sequence(self, data: BinaryIO, start: int) -> int | None:
        line = self._find_line(data, start, _HAS_ID if self._has_ids else b"")
        if line and self._has_ids:
            line = self._find_line(data, line[0], _HAS_ID + _HAS_OTHER_ID % re.escape(line[1].lstrip(b"0")))
        return line[0] if line else None

    def _text(self, chunk: int) -> bytes:
        text = self._file.between(*self._bounds[chunk : chunk + 2])
        return marks_as_blanks(text if text.endswith(b"\n") else text + b"\n")

    def read(self, chunk: int) -> Table:
        text = self._text(chunk)
        found = scan(text, self._fields, self.settings.dtype)
        is_first = self._first_lines(found)
        sequence_of_line, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        lengths = [np.bincount(sequence_of_line[samples.lines], minlength=len(firsts)) for samples in found.fields]
        places = _Places(self._file, text, found, lambda: self._count_lines_before(chunk))
        kept = np.ones(len(firsts), bool)
        for line in np.flatnonzero(
            found.is_bad | ((found.id_kinds == NAME_ID) & (not self.settings.is_joined))
        ).tolist():
            message, stream, hint = diagnose(places.text(line), self._by_field, self.settings)
            self.settings.report(places.fault(line, message, stream, hint))
            kept[sequence_of_line[line]] = False
        columns = {}
        for stream, samples, counts in zip(self._by_field.values(), found.fields, lengths, strict=True):
            for sequence in np.flatnonzero(kept & (counts == 0)):
                hint = "" if counts.any() else f"Check {self.settings.wording.field}."
                self.settings.report(places.missing_field(firsts[sequence], stream, hint))
            kept &= counts > 0
            columns[stream.field] = Column(_rows(samples, stream), counts)
        keys = self._keys(chunk, text, found.starts[firsts]) if self.settings.needs_keys else None
        shaped = [_shaped(columns[stream.field], stream) for stream in self._declared]
        return Table(shaped, keys).where(kept)

    def _first_lines(self, found: Scan) -> Array:
        if not self._has_ids:
            return np.ones(len(found.starts), bool)
        with_id = np.flatnonzero(found.id_kinds != NO_ID)
        hashes, is_first = found.id_hashes[with_id], np.zeros(len(found.starts), bool)
        is_first[with_id[1:]] = hashes[1:] != hashes[:-1]
        is_first[:1] = True
        return is_first

    def _keys(self, chunk: int, text: bytes, starts: Array) -> list[str]:
        if self._has_ids:
            ids = [match[0] for start in starts.tolist() if (match := _ID.match(text, start))]
            return [normal_key(decoded(key)) for key in ids]
        while (known := len(self._sequences_before)) <= chunk:
            count = len(scan(self._text(known - 1), self._fields, self.settings.dtype).starts)
            self._sequences_before.append(self._sequences_before[-1] + count)
        return [str(self._sequences_before[chunk] + n) for n in range(len(starts))]

    def _count_lines_before(self, chunk: int) -> int:
        while (known := len(self._lines_before)) <= chunk:
            self._lines_before.append(self._lines_before[-1] + len(self._text(known - 1).splitlines()))
        return self._lines_before[chunk]


class _Places:
    """Names the scanned lines of a chunk. Lines are only counted when there is something to report."""

    def __init__(self, file: DataFile, text: bytes, found: Scan, lines_before: Callable[[], int]) -> None:
        self._file, self._text, self.found, self._lines_before = file, text, found, lines_before

    @cached_property
    def _numbers(self) -> Array:
        characters = np.frombuffer(self._text, np.uint8)
        ends = characters == ord("\n")
        ends[:-1] |= (characters[:-1] == ord("\r")) & ~ends[1:]
        return np.flatnonzero(ends).searchsorted(self.found.starts) + 1 + self._lines_before()

    def text(self, line: int) -> bytes:
        match = _LINE.match(self._text, self.found.starts[line])
        return match[0] if match else b""

    def fault(self, line: int, text: str, stream: Declaration | None = None, hint: str = "") -> DataError:
        return self._file.fault(self._numbers[line], text, notes=[stream.origin] if stream else [], hint=hint)

    def missing_field(self, line: int, stream: Declaration, hint: str) -> DataError:
        names = quoted(field_names(self.text(line))[:_NAMES_SHOWN])
        text = f"the sequence that starts here has no field {stream.field!r}; this line has {names}"
        return self.fault(line, text, stream, hint)


def _rows(samples: Samples, stream: Declaration) -> Any:
    if stream.is_sparse:
        return csr(samples.values, samples.columns, samples.starts, stream.width)
    return samples.values.reshape(len(samples.lines), stream.width)


def _shaped(column: Column, stream: Declaration) -> Column:
    return column if stream.is_sparse else Column(column.rows.reshape(-1, *stream.shape), column.lengths)


@entry_point
def sequence_to_cntk_text_format(
    seq_idx: int, alias_tensor_map: Mapping[str, ArrayLike | Sequence[Mapping[int, float]]]
) -> str:
    """One sequence as the lines that `CTFDeserializer` reads, without a last line end.

    Args:
        seq_idx: The sequence's id, which starts each line.
        alias_tensor_map: For each field's name, an array with a row for each step, or for a sparse field a list of
            dicts from index to value. Fields may differ in length, and are written in the order of their names.

    Example:
        >>> print(P.io.sequence_to_cntk_text_format(7, {"word": [{4: 1}, {0: 1}], "label": [[0, 1]]}))
        7   |label 0 1 |word 4:1
        7   |word 0:1
    """
    if not isinstance(alias_tensor_map, Mapping):
        raise ArgumentError(f"the fields must be a dict from names to steps, not {type(alias_tensor_map).__name__}")
    fields = {name: _sample_texts(name, steps) for name, steps in sorted(alias_tensor_map.items())}
    return "\n".join(
        f"{seq_idx}\t" + " ".join(f"|{name} {texts[step]}" for name, texts in fields.items() if step < len(texts))
        for step in range(max(map(len, fields.values()), default=0))
    )


def _sample_texts(name: str, steps: Any) -> list[str]:
    if not _FIELD_NAME.fullmatch(str(name)):
        raise ArgumentError(f"a field's name can have no bar or blank, and cannot start with '#': {name!r}")
    if not np.iterable(steps):
        raise ArgumentError(f"the field {name!r} needs an entry for each step, and got {steps!r}")
    if all(isinstance(step, Mapping) for step in steps):
        return [" ".join(f"{index}:{value!s}" for index, value in sorted(step.items())) for step in steps]
    try:
        array = numbers(steps)
    except DataError as error:
        error.message = f"the field {name!r} cannot be written: {error.message}"
        raise
    return [" ".join(step.ravel().astype(str)) for step in (array.astype(int) if array.dtype == bool else array)]
