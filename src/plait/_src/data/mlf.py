"""Master label files, as text and in CNTK's binary form."""

from __future__ import annotations

import array
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.messages import excerpt
from plait._src.data.binary import Bytes
from plait._src.data.files import DataFile, data_files, natural_number, normal_key, read_labels
from plait._src.data.htk import utterance_key
from plait._src.data.reader import Deserializer, RecordReader, Settings, Stream
from plait._src.data.streams import Declaration, StreamsLike, declarations
from plait._src.data.tables import Column, Table
from plait._src.engine.runtime.sparse_rows import csr, offsets, runs

_HEADER = "#!MLF!#"
_TICKS_IN_A_FRAME = 100_000
_MOST_FRAMES = 1 << 22
_BYTES_IN_A_FRAME = 12


class _Utterance(NamedTuple):
    """The class of each run of frames, and its length."""

    key: str
    classes: Sequence[int]
    durations: Sequence[int]


@entry_point
def HTKMLFDeserializer(
    label_mapping_file: FilePath | None, streams: StreamsLike, phoneBoundaries: bool = False
) -> Deserializer:
    """Describes master label files, from which a `MinibatchSource` reads a sparse one-hot label for each frame.

    A file starts with `#!MLF!#`. Each utterance has its name in quotes, lines of `start end label`, and a full stop.
    Times count 100 ns, with frames of 10 ms, or count frames. The labels must leave no gaps.

    Args:
        label_mapping_file: It lists the labels, one on each line, from class 0. With None, a line's fourth column is
            its class number.
        streams: One `StreamDef`, by name, with the files as `mlf` and the number of classes as `shape`.
        phoneBoundaries: Whether the first frame of each label holds 2 instead of 1, as `forward_backward` needs.

    Example:
        >>> np.savetxt("train.mlf", ["#!MLF!#", '"a.lab"', "0 2 sil", "2 3 ah", "."], "%s")
        >>> np.savetxt("phones.txt", ["ah", "sil"], "%s")
        >>> reader = P.io.HTKMLFDeserializer("phones.txt", {"labels": P.io.StreamDef(shape=2, mlf="train.mlf")})
        >>> source, y = P.io.MinibatchSource(reader), P.sequence.input_variable(2, is_sparse=True)
        >>> P.argmax(y).eval(source.next_minibatch(3, {y: source.streams.labels}))[0].ravel().astype(int).tolist()
        [1, 1, 0]
    """
    stream, files = _only_stream(streams, "HTKMLFDeserializer")
    mapping = DataFile(label_mapping_file) if label_mapping_file else None
    return Deserializer(lambda settings: [text_labels(stream, files, mapping, phoneBoundaries, settings)])


@entry_point
def HTKMLFBinaryDeserializer(streams: StreamsLike) -> Deserializer:
    """Describes CNTK's binary label files, from which a `MinibatchSource` reads a one-hot label for each frame.

    Args:
        streams: One `StreamDef`, by name, with the files as `mlf` and the number of classes as `shape`. Versions 1 and
            2 of the format are read.
    """
    stream, files = _only_stream(streams, "HTKMLFBinaryDeserializer")
    return Deserializer(lambda settings: [binary_labels(stream, files, settings)])


def text_labels(
    stream: Declaration, files: list[DataFile], mapping: DataFile | None, marks_boundaries: bool, settings: Settings
) -> RecordReader:
    classes = read_labels(mapping, [stream.origin]) if mapping else None
    utterances = (x for file in files for x in _TextLabels(file, stream, classes).utterances(settings.report))
    return _LabelReader(stream, files, utterances, marks_boundaries, settings)


def binary_labels(stream: Declaration, files: list[DataFile], settings: Settings) -> RecordReader:
    utterances = (x for file in files for x in _binary_utterances(file, stream, settings.report))
    return _LabelReader(stream, files, utterances, False, settings)


def _only_stream(streams: Any, reader: str) -> tuple[Declaration, list[DataFile]]:
    if len(declared := declarations(streams, reader, ["mlf"])) != 1:
        raise ArgumentError(f"{reader} takes exactly one stream, not {len(declared)}")
    (stream,) = declared
    if stream.field is not None or "mlf" not in stream.options or stream.given_shape is None:
        raise stream.mistake("needs mlf and a shape for HTK labels, and takes no field")
    return stream, data_files(stream.options["mlf"])


class _TextLabels:
    def __init__(self, file: DataFile, stream: Declaration, classes: Mapping[str, int] | None) -> None:
        self._file, self._stream, self._classes = file, stream, classes

    def utterances(self, report: Callable[[DataError], None]) -> Iterator[_Utterance]:
        # An error's traceback would otherwise keep the file open, and on Windows it could not be replaced.
        with closing(self._file.lines()) as lines:
            if (first := next(lines, (1, "")))[1] != _HEADER:
                raise self._file.fault(first[0], f"a master label file starts with {_HEADER}, not {excerpt(first[1])}")
            for number, name in lines:
                if name == _HEADER:
                    continue
                body = list(itertools.takewhile(lambda line: line[1] != ".", itertools.chain(lines, [(0, "")])))
                try:
                    yield self._utterance(number, name, body)
                except DataError as error:
                    report(error)

    def _utterance(self, number: int, name: str, body: list[tuple[int, str]]) -> _Utterance:
        if len(name) < 3 or name[0] != '"' or name[-1] != '"':
            raise self._file.fault(number, f"the name of an utterance in quotes was expected, not {excerpt(name)}")
        if not body or not body[-1][0]:
            raise self._file.fault(number, f"{name} needs at least one label, and then a line with only a full stop")
        starts, ends, classes = zip(*itertools.starmap(self._segment, body), strict=True)
        # HTK counts time in units of 100 ns, but some files count frames.
        in_ticks = any(end - start >= _TICKS_IN_A_FRAME - 1 for start, end in zip(starts, ends, strict=True))
        unit, reached, durations = _TICKS_IN_A_FRAME if in_ticks else 1, 0, []
        for (line, _), start, end in zip(body, starts, ends, strict=True):
            first, last = (start + unit // 2) // unit, (end + unit // 2) // unit
            if first != reached or last < first:
                raise self._file.fault(
                    line, f"the label covers frames {first} to {last}, but must go on from {reached}"
                )
            if (reached := last) > _MOST_FRAMES:
                raise self._file.fault(line, f"an utterance may have at most {_MOST_FRAMES:,} frames")
            durations.append(last - first)
        return _Utterance(utterance_key(name[1:-1].removeprefix("*/").removeprefix("*\\")), classes, durations)

    def _segment(self, number: int, line: str) -> tuple[int, int, int]:
        words = line.split()
        if len(words) < 3 or (start := natural_number(words[0])) is None or (end := natural_number(words[1])) is None:
            hint = "The utterance before it lacks its full stop." if line.startswith('"') else ""
            raise self._file.fault(number, f"a start, an end and a label were expected, not {excerpt(line)}", hint=hint)
        if self._classes is not None:
            if (label := self._classes.get(words[2])) is None:
                raise self._file.fault(number, f"the label {excerpt(words[2])} is not in the mapping file")
        elif len(words) != 4 or (label := natural_number(words[3])) is None:
            raise self._file.fault(number, "without a mapping file, the fourth and last column must be a class number")
        if label >= self._stream.width:
            text = f"the label {excerpt(words[2])} is class {label}, but there are {self._stream.width} classes"
            raise self._file.fault(number, text, notes=[self._stream.origin])
        return start, end, label


def _binary_utterances(
    file: DataFile, stream: Declaration, report: Callable[[DataError], None]
) -> Iterator[_Utterance]:
    """After "MLF" and a version: each utterance's key, frames and number of runs, and each run's class and frames."""
    with file.open() as source:
        if source.read(3) != b"MLF":
            raise DataError(f"{file.name} is not a binary master label file")
        data = Bytes(source.read(), file.name, 3)
    if (version := data.unpack("<h")[0]) not in (1, 2):
        raise data.fault(f"version {version} of the format is not known")
    while data.left:
        key = str(data.unpack("<I")[0]) if version == 1 else normal_key(data.text("<H"))
        frames, count = data.unpack("<IH")
        classes, durations = np.frombuffer(data.take(4 * count), "<u2").reshape(count, 2).T.tolist()
        if not 0 < frames == sum(durations) <= _MOST_FRAMES:
            report(
                data.fault(f"{key!r} has {frames} frames and labels for {sum(durations)}, of {_MOST_FRAMES:,} at most")
            )
        elif max(classes) >= stream.width:
            report(data.fault(f"{key!r} has the class {max(classes)}, but there are {stream.width} classes"))
        else:
            yield _Utterance(key, classes, durations)


class _LabelReader(RecordReader):
    """Labels stay in memory as runs, at eight bytes each, and become frames chunk by chunk."""

    def __init__(
        self,
        stream: Declaration,
        files: list[DataFile],
        utterances: Iterable[_Utterance],
        marks_boundaries: bool,
        settings: Settings,
    ) -> None:
        super().__init__(", ".join(file.name for file in files), settings)
        self.streams, self._width, self._marks_boundaries = [Stream.declared(stream)], stream.width, marks_boundaries
        keys, counts, frames, classes, durations = [], [], [], array.array("i"), array.array("i")
        for utterance in utterances:
            keys.append(utterance.key)
            counts.append(len(utterance.classes))
            frames.append(sum(utterance.durations))
            classes.extend(utterance.classes)
            durations.extend(utterance.durations)
        self._counts, self._frames = np.array(counts, np.int64), np.array(frames, np.int64)
        self._classes, self._durations, self._starts = np.asarray(classes), np.asarray(durations), offsets(self._counts)
        self.index(keys, self._frames * _BYTES_IN_A_FRAME)

    def find(self, keys: Sequence[str]) -> Table:
        """Features that are named by their paths match labels that are named without a folder."""
        records = {key: self.records.get(key, self.records.get(normal_key(key.rpartition("/")[2]))) for key in keys}
        found = {key: record for key, record in records.items() if record is not None}
        return Table(self.read_records(list(found.values())).columns, list(found))

    def read_records(self, records: list[int]) -> Table:
        chosen = runs(self._starts[records], self._counts[records])
        durations = self._durations[chosen]
        classes = self._classes[chosen].repeat(durations)
        values = np.ones(len(classes), np.float32)
        if self._marks_boundaries:
            values[offsets(durations)[:-1][durations > 0]] = 2
        rows = csr(values, classes, np.arange(len(classes) + 1), self._width)
        return Table([Column(rows, self._frames[records])], [self.keys[n] for n in records])
