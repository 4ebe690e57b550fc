"""Images and their classes, from a map of files or from lines of Base64."""

from __future__ import annotations

import abc
import base64
import importlib.util
import io
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.messages import excerpt, how_to_install
from plait._src.base.text import NOT_TEXT, decoded, marks_as_blanks
from plait._src.data.files import DataFile, cells, natural_number, normal_key
from plait._src.data.image_transforms import MOST_PIXELS, VIEWS, Crop, Mean, Scale, Transform
from plait._src.data.reader import Deserializer, RecordReader, Settings, Stream, Unreadable
from plait._src.data.streams import Declaration, StreamsLike, declarations
from plait._src.data.tables import Column, Table
from plait._src.engine.backends.processors import usable_processors
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import fits
from plait._src.engine.runtime.sparse_rows import csr
from plait._src.model.graph.dimensions import FREE

if TYPE_CHECKING:
    import zipfile

# Pillow hands some other formats, such as EPS, to programs that would run the file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LARGEST_FILE, _BLOCK = 256 << 20, 1 << 20
_BYTES_IN_A_RECORD = 16
_MOST_THREADS = 8


@entry_point
def ImageDeserializer(filename: FilePath, streams: StreamsLike) -> Deserializer:
    r"""Describes a list of image files and their classes, for a `MinibatchSource`.

    An image comes as (channels, height, width), in blue, green and red from 0 to 255, and a label as a sparse one-hot
    vector. This needs the extra `images`, and reads JPEG, PNG, BMP, GIF, TIFF, WebP and PPM.

    Args:
        filename: A file of lines `[key <tab>] path <tab> class`. In a path, a leading `...` stands for the file's
            folder, and `archive.zip@/name` for a member of an archive.
        streams: By name, a `StreamDef` with the field "image" and any `transforms`, and perhaps one with the field
            "label" and the number of classes as its shape. A minibatch's images must come out in one size.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (1, 1), "red").save("red.png")
        >>> np.savetxt("map.txt", ["red.png\t1"], "%s")
        >>> streams = P.io.StreamDefs(pixels=P.io.StreamDef("image"), labels=P.io.StreamDef("label", 2))
        >>> source = P.io.MinibatchSource(P.io.ImageDeserializer("map.txt", streams))
        >>> source.next_minibatch(1)[source.streams.pixels].asarray().ravel().tolist()
        [0.0, 0.0, 255.0]
    """
    file, (image, label) = DataFile(filename), _image_and_label(streams, "ImageDeserializer")
    return Deserializer(lambda settings: [MapReader(file, image, label, settings)])


@entry_point
def Base64ImageDeserializer(filename: FilePath, streams: StreamsLike) -> Deserializer:
    """Describes one file that holds images and their classes, for a `MinibatchSource`.

    An image comes as (channels, height, width), in blue, green and red from 0 to 255, and a label as a sparse one-hot
    vector. This needs the extra `images`, and reads JPEG, PNG, BMP, GIF, TIFF, WebP and PPM.

    Args:
        filename: A file of lines `[key <tab>] class <tab> image file in Base64`.
        streams: By name, a `StreamDef` with the field "image" and any `transforms`, and perhaps one with the field
            "label" and the number of classes as its shape. A minibatch's images must come out in one size.
    """
    file, (image, label) = DataFile(filename), _image_and_label(streams, "Base64ImageDeserializer")
    return Deserializer(lambda settings: [Base64Reader(file, image, label, settings)])


def _image_and_label(streams: Any, reader: str) -> tuple[Declaration, Declaration | None]:
    found: dict[str | None, Declaration] = {}
    for stream in declarations(streams, reader, ["transforms"]):
        if stream.field not in ("image", "label") or found.setdefault(stream.field, stream) is not stream:
            raise stream.mistake(f"has the field {stream.field!r}; {reader} takes one 'image' and at most one 'label'")
        transforms = stream.options.get("transforms", ())
        if not isinstance(transforms, list | tuple) or not all(isinstance(x, Transform) for x in transforms):
            raise stream.mistake("needs its transforms as a list from io.transforms")
        if transforms if stream.field == "label" else stream.is_sparse:
            raise stream.mistake("cannot take transforms" if stream.field == "label" else "cannot be sparse")
    if "image" not in found:
        raise ArgumentError(f"{reader} needs a stream with the field 'image'")
    return found["image"], found.get("label")


class _Entry(NamedTuple):
    """A line of the file. `source` says where its image is."""

    line: int
    key: str | None
    label: str
    source: Any


class ImageReader(RecordReader):
    """The image stream's rows are numbers of an entry and a view, which are only decoded for a minibatch."""

    def __init__(self, file: DataFile, image: Declaration, label: Declaration | None, settings: Settings) -> None:
        super().__init__(file.name, settings)
        if importlib.util.find_spec("PIL") is None:
            raise UnsupportedError("reading images needs Pillow", hint=how_to_install("images"))
        self._file, self._label = file, label
        self._transforms: Sequence[Transform] = image.options.get("transforms", ())
        self._views = VIEWS if any(isinstance(x, Crop) and x.kind == "multiview10" for x in self._transforms) else 1
        self._channels = next((x.channels for x in self._transforms if isinstance(x, Scale)), 3)
        shape = self._shape(image)
        self.streams = [
            Stream(
                image.name, shape, False, defines_size=image.defines_size, finish=self._finish, is_slow_to_finish=True
            ),
            *([replace(Stream.declared(label), is_sparse=True)] if label else []),
        ]
        self._entries: list[_Entry] = []
        keys, classes = [], []
        for number, entry in enumerate(self._read_entries()):
            if entry is not None and (found := self._class_of(entry)) is not None:
                self._entries.append(entry)
                keys.append(str(number) if entry.key is None else normal_key(entry.key))
                classes.append(found)
        self._classes = np.array(classes, np.int32)
        self.index(keys, [_BYTES_IN_A_RECORD] * len(keys))

    @abc.abstractmethod
    def _read_entries(self) -> Iterator[_Entry | None]:
        """None stands for a bad line that has been reported."""

    @abc.abstractmethod
    def _encoded(self, source: Any) -> bytes: ...

    def _shape(self, stream: Declaration) -> tuple[int, int, int]:
        size = FREE, FREE
        for transform in self._transforms:
            if isinstance(transform, Mean) and not fits(transform.image.shape, (self._channels, *size)):
                text = f"has the shape {(self._channels, *size)}, but its mean has {transform.image.shape}"
                raise stream.mistake(text)
            size = transform._size(*size)
        shape = self._channels, *size
        if stream.given_shape is not None and min(size) > 0 and stream.width != math.prod(shape):
            raise stream.mistake(f"has the shape {stream.shape}, but its transforms give {shape}")
        return shape

    def _class_of(self, entry: _Entry) -> int | None:
        if self._label is None:
            return 0
        if (found := natural_number(entry.label)) is not None and found < self._label.width:
            return found
        text = f"the class must be a number from 0 to {self._label.width - 1}, not {excerpt(entry.label)}"
        self.settings.report(self._file.fault(entry.line, text, notes=[self._label.origin]))
        return None

    def read_records(self, records: list[int]) -> Table:
        entries = np.array(records, np.int64).repeat(self._views)
        ones = np.ones(len(entries), np.int64)
        columns = [Column(np.stack([entries, np.arange(len(entries)) % self._views], 1), ones)]
        if self._label is not None:
            starts = np.arange(len(entries) + 1)
            columns.append(
                Column(csr(ones.astype(np.float32), self._classes[entries], starts, self._label.width), ones)
            )
        return Table(columns, [self.keys[n] for n in entries.tolist()] if self.settings.needs_keys else None)

    def find(self, keys: Sequence[str]) -> Table:
        if self._views > 1:
            raise ArgumentError("a deserializer that crops with multiview10 must be the first of its source")
        return super().find(keys)

    def _finish(self, column: Column, rows: Array, seed: int, draws: Array) -> Array:
        from concurrent.futures import ThreadPoolExecutor

        entries, views = column.rows[rows].T.tolist()
        jobs = entries, views, [Random(f"{seed} {draw}") for draw in draws.tolist()]
        if self.settings.threaded and (threads := min(usable_processors(), _MOST_THREADS, len(rows))) > 1:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(self._prepare, *jobs))
        else:
            results = list(map(self._prepare, *jobs))
        if faults := {n: result for n, result in enumerate(results) if isinstance(result, DataError)}:
            for fault in faults.values():
                self.settings.report(fault)
            raise Unreadable(list(faults))
        images = [result for result in results if not isinstance(result, DataError)]
        for entry, image in zip(entries, images, strict=True):
            if image.shape != images[0].shape:
                text = f"the image has shape {image.shape}, but another in its minibatch has {images[0].shape}"
                hint = f"Add {self.settings.wording.scaling} to the stream."
                raise self._file.fault(self._entries[entry].line, text, hint=hint)
        return np.stack(images, dtype=np.float32)

    def _prepare(self, number: int, view: int, random: Random) -> Array | DataError:
        entry = self._entries[number]
        try:
            image = _decode(self._encoded(entry.source), self._channels)
            for transform in self._transforms:
                image = transform._apply(image, random, view)
        except DataError as error:
            name = f" {entry.source}" if isinstance(entry.source, str) else ""
            return self._file.fault(entry.line, f"cannot use the image{name}: {error.message}")
        return image


def _decode(data: bytes, channels: int) -> Array:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it is {image.width} by {image.height}, above the limit of {MOST_PIXELS:,} pixels")
            image.info.pop("transparency", None)
            narrow = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            pixels = np.asarray(narrow.convert("RGB" if channels == 3 else "L"))
    except UnidentifiedImageError:
        raise DataError(f"its format is none of {', '.join(_FORMATS)}") from None
    except Exception as cause:  # Pillow's decoders raise errors of many types for damaged files.
        raise DataError(str(cause)) from None
    return np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1)[::-1])


class MapReader(ImageReader):
    def __init__(self, file: DataFile, image: Declaration, label: Declaration | None, settings: Settings) -> None:
        self._archives: dict[tuple[int, str], zipfile.ZipFile] = {}
        super().__init__(file, image, label, settings)

    def _read_entries(self) -> Iterator[_Entry | None]:
        for number, line in self._file.lines():
            parts = cells(line if "\t" in line else "\t".join(line.rsplit(None, 1)))
            if len(parts := list(filter(None, parts))) in (2, 3):
                yield _Entry(number, parts[0] if len(parts) == 3 else None, parts[-1], self._file.resolve(parts[-2]))
            else:
                text = f"a path and a class with a tab between them were expected, not {excerpt(line)}"
                self.settings.report(self._file.fault(number, text))
                yield None

    def _encoded(self, source: str) -> bytes:
        import zipfile

        archive, at, member = source.replace("@" + os.sep, "@/").partition(".zip@/")
        try:
            if at:
                key = os.getpid(), archive  # A forked child must not move its parent's position in the file.
                if key not in self._archives:
                    self._archives[key] = zipfile.ZipFile(archive + ".zip")
            with self._archives[key].open(member.replace(os.sep, "/")) if at else open(source, "rb") as file:
                blocks = itertools.islice(iter(lambda: file.read(_BLOCK), b""), _LARGEST_FILE // _BLOCK + 1)
                data = b"".join(blocks)
        except Exception as cause:  # An archive's decompressors each have an error of their own.
            raise DataError(getattr(cause, "strerror", None) or str(cause)) from None
        if len(data) > _LARGEST_FILE:
            raise DataError(f"its file is above the limit of {_LARGEST_FILE >> 20} MiB")
        return data


class Base64Reader(ImageReader):
    def _read_entries(self) -> Iterator[_Entry | None]:
        # Latin-1 keeps a character for each byte, so lengths are offsets, whichever way the lines end.
        with self._file.open() as data, io.TextIOWrapper(data, "latin-1", newline="") as file:
            end = 0
            for number, text in enumerate(iter(lambda: file.readline(_LARGEST_FILE), ""), 1):
                line, start, end = text.encode("latin-1"), end, end + len(text)
                if b"\0" in line or len(line) == _LARGEST_FILE:
                    limit = f"a line must be shorter than {_LARGEST_FILE >> 20} MiB"
                    raise self._file.fault(number, NOT_TEXT if b"\0" in line else limit)
                if line := marks_as_blanks(line).rstrip():
                    yield self._entry(number, line, start)

    def _entry(self, number: int, line: bytes, start: int) -> _Entry | None:
        image = line.rsplit(None, 1)[-1]
        head = decoded(line[: -len(image)]).lstrip()
        if "\t" not in head:
            head = "".join(f"{word}\t" for word in head.split())
        parts = cells(head.rstrip(" ").removesuffix("\t"))
        if len(parts) in (1, 2):
            span = start + len(line) - len(image), len(image)
            return _Entry(number, parts[0] if len(parts) == 2 else None, parts[-1], span)
        self.settings.report(self._file.fault(number, f"a class and an image were expected: {excerpt(line)}"))
        return None

    def _encoded(self, source: tuple[int, int]) -> bytes:
        with self._file.open() as file:
            file.seek(source[0])
            text = file.read(source[1]).strip(b'"')
        try:
            return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
        except ValueError as cause:
            raise DataError(f"it is not Base64 ({cause})") from None
