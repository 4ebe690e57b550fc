"""CNTK's Dictionary, the container of models and checkpoints, from and to Python values.

Files are column-major. Shapes, axes and arrays are turned round here, so callers see them in Python's order.
Plait begins a file with a format version and ends it with a checksum. Either one marks the file as Plait's, so no
single damaged byte can make it pass for a file of CNTK's, which has neither.
"""

from __future__ import annotations

import math
import numbers
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, UnsupportedError
from plait._src.base.files import FilePath, Source, damaged, read_bytes, reading
from plait._src.base.outputs import replacing
from plait._src.engine.ir.types import Array
from plait._src.formats.schema import dictionary_message
from plait._src.model.graph.axis import Axis

FORMAT_VERSION = 2
"""The newest that any file has. A dictionary gives its own under `VERSION_KEY`, unless that is 1."""
MOST_NESTING = 30
"""Levels of dictionaries and lists. The protobuf library reads 100 nested messages, and a level takes up to three."""
LARGEST_MESSAGE = 2**31 - 2**24
"""Past this many bytes, a file's arrays follow its message instead of being in it."""
MOST_AXES, MOST_ELEMENTS = 32, 2**56
"""Of one tensor. Below these, NumPy can hold its shape, and its size in bytes is a 64-bit number."""

VERSION_KEY, _CHECKSUM_KEY = "plait_format", "plait_checksum"
_FRAME, _FRAME_MAGIC = struct.Struct("<4sI"), b"ktnc"
_PAYLOADS = (
    None,
    "boolean",
    "int32",
    "uint64",
    "float32",
    "float64",
    "text",
    "shape",
    "axis",
    "vector",
    "dictionary",
    "array",
)
_ELEMENTS = {
    1: ("<f4", "floats"),
    2: ("<f8", "doubles"),
    4: ("<f4", "floats"),
    5: ("i1", "int8s"),
    6: ("<i2", "int16s"),
}
_FIRST_SPECIAL_AXIS, _DYNAMIC_AXIS = 2**31 - 5, 2**31 - 1


class Int32(int):
    """A number stored signed. A plain int is stored unsigned unless it is negative."""


class Float32(float):
    """A number stored in single precision. A plain float is stored in double."""


class Shape(tuple[int, ...]):
    """A stored shape. A plain tuple is stored as a list."""


def read_dictionary(source: Source) -> dict[str, Any]:
    """The dictionary in a file, or in bytes. Its arrays are read-only."""
    data = read_bytes(source)
    with reading(source):
        return decode(data)


def write_dictionary(dictionary: Mapping[str, Any], path: FilePath) -> None:
    """Store dicts, lists, numbers, strings, None and arrays. If this fails, the previous file is still there."""
    pieces = encode(dictionary)
    with replacing(path) as file:
        file.writelines(pieces)


def is_dictionary(head: bytes) -> bool:
    """By a file's first bytes: a frame, the message's version, or its first entry."""
    return head.startswith((_FRAME_MAGIC, b"\x08", b"\x12"))


def decode(data: bytes, keeps_version: bool = False) -> dict[str, Any]:
    """Only Plait's files have a `VERSION_KEY` to keep."""
    from google.protobuf.message import DecodeError

    if not data:
        raise damaged("it is empty")
    body, tail = memoryview(data), None
    if data.startswith(_FRAME_MAGIC) and len(data) >= _FRAME.size:
        end = _FRAME.size + _FRAME.unpack_from(data)[1]
        if end > len(data):
            raise damaged(f"it declares {end:,} bytes and has {len(data):,}")
        body, tail = body[_FRAME.size : end], body[end:]
    _check_seal(body, tail)
    try:
        message = dictionary_message().FromString(body)
    except DecodeError:
        raise DataError(
            "the file is truncated, damaged or nested too deeply, or it is not in CNTK's format",
            hint="Check its name and size, and copy or save it again. An ONNX file needs format=ModelFormat.ONNX, and "
            "Kaldi's models open with plait.kaldi.load.",
        ) from None
    dictionary = _Decoder(tail).dictionary(message)
    dictionary.pop(_CHECKSUM_KEY, None)
    version = dictionary.get(VERSION_KEY, 1) if keeps_version else dictionary.pop(VERSION_KEY, 1)
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise UnsupportedError(
            f"it has format version {version}, and this Plait reads up to {FORMAT_VERSION}", hint="Upgrade Plait."
        )
    return dictionary


def encode(dictionary: Mapping[str, Any]) -> list[bytes | memoryview]:
    """A file's bytes, in pieces."""
    message, encoder = dictionary_message()(), _Encoder()
    encoder.dictionary(message, {key: item for key, item in dictionary.items() if key != VERSION_KEY}, 1)
    tail: list[bytes | memoryview] = []
    is_framed = message.ByteSize() + sum(array.nbytes + 32 for _, array in encoder.arrays) > LARGEST_MESSAGE
    for slot, array in encoder.arrays:
        if is_framed:
            tail.append(array.reshape(-1).view(np.uint8).data)
        else:
            slot.data = array.tobytes()
    body = [_entry(VERSION_KEY, dictionary.get(VERSION_KEY, 1)), message.SerializeToString()]
    seal = _seal([*body, *tail])
    frame = [_FRAME.pack(_FRAME_MAGIC, sum(map(len, body)) + len(seal))] if is_framed else []
    return [*frame, *body, seal, *tail]


def _entry(key: str, value: Any) -> bytes:
    """One more entry for a dictionary: protobuf merges messages that are joined end to end."""
    message = dictionary_message()()
    _Encoder().value(message.entries.add(key=key).value, value, 1)
    return message.SerializeToString()


def _seal(pieces: list[bytes | memoryview]) -> bytes:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return _entry(_CHECKSUM_KEY, f"{checksum:08x}")


def _check_seal(body: memoryview, tail: memoryview | None) -> None:
    size = len(_seal([]))
    is_ours = VERSION_KEY.encode() in bytes(body[:size]) or _CHECKSUM_KEY.encode() in bytes(body[-size:])
    if is_ours and body[-size:] != _seal([body[:-size], tail or b""]):
        raise damaged("its checksum is wrong or missing")


def is_possible(shape: Sequence[int]) -> bool:
    return len(shape) <= MOST_AXES and math.prod(size for size in shape if size > 0) <= MOST_ELEMENTS


def _turned(index: int) -> int:
    return index if index >= _FIRST_SPECIAL_AXIS else -1 - index


class _Decoder:
    def __init__(self, tail: memoryview | None) -> None:
        self._tail = tail

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {entry.key: self._value(entry.value) for entry in message.entries}

    def _value(self, message: Any) -> Any:
        if not 0 <= message.type < len(_PAYLOADS) or message.WhichOneof("payload") not in (
            None,
            field := _PAYLOADS[message.type],
        ):
            raise damaged("a value is not of the type that it declares")
        payload: Any = field and getattr(message, field)
        match field:
            case "int32":
                return Int32(payload)
            case "float32":
                return Float32(payload)
            case "shape":
                return Shape(reversed(payload.sizes))
            case "axis":
                is_dynamic = payload.index == _DYNAMIC_AXIS
                return Axis(payload.name, payload.is_ordered) if is_dynamic else Axis(_turned(payload.index))
            case "vector":
                return [self._value(item) for item in payload.values]
            case "dictionary":
                return self.dictionary(payload)
            case "array":
                return self._array(payload)
        return payload

    def _array(self, message: Any) -> Array:
        if message.element_type not in _ELEMENTS or message.storage:
            raise damaged("an array is of an unknown kind")
        element, field = _ELEMENTS[message.element_type]
        shape, data = tuple(reversed(message.shape.sizes)), getattr(message, field).data
        if min(shape, default=0) < 0 or not is_possible(shape):
            raise damaged(f"an array declares the impossible shape {shape[:MOST_AXES]}")
        size = math.prod(shape) * np.dtype(element).itemsize
        if self._tail is not None:
            data, self._tail = self._tail[:size], self._tail[size:]
        elif field == "int16s":
            data = np.array(data).astype(element).tobytes()
        if len(data) != size:
            raise damaged(f"an array of shape {shape} needs {size:,} bytes and has {len(data):,}")
        return np.frombuffer(data, element).reshape(shape)


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[tuple[Any, Array]] = []
        """Each array, and the message for its elements. They are copied in once the file's size is known."""

    def dictionary(self, message: Any, items: Mapping[str, Any], depth: int) -> None:
        message.version = 1
        for key, item in items.items():
            if not isinstance(key, str):
                raise ArgumentError(f"the keys of a stored dictionary must be strings, not {key!r}")
            self.value(message.entries.add(key=key).value, item, depth)

    def value(self, message: Any, item: Any, depth: int) -> None:
        if depth > MOST_NESTING:
            raise ArgumentError(f"cannot store dictionaries and lists nested more than {MOST_NESTING} deep")
        if isinstance(item, str):
            message.text = item
        elif isinstance(item, bool | np.bool_):
            message.boolean = bool(item)
        elif isinstance(item, numbers.Integral):
            if not -(2**31) <= (number := int(item)) < (2**31 if isinstance(item, Int32) else 2**64):
                raise ArgumentError(f"the number {item} is too large to store")
            setattr(message, "int32" if number < 0 or isinstance(item, Int32) else "uint64", number)
        elif isinstance(item, numbers.Real):
            setattr(message, "float32" if isinstance(item, Float32) else "float64", float(item))
        elif isinstance(item, Shape):
            message.shape.SetInParent()
            message.shape.sizes.extend(reversed(item))
        elif isinstance(item, Axis):
            index = _turned(item.static_axis_index(checked=False))
            message.axis.index, message.axis.is_ordered = index, item.is_ordered
            message.axis.name = item.name if item.is_dynamic_axis else f"staticAxisIdx={index}"
        elif isinstance(item, list | tuple):
            message.vector.SetInParent()
            for element in item:
                self.value(message.vector.values.add(), element, depth + 1)
        elif isinstance(item, Mapping):
            self.dictionary(message.dictionary, item, depth + 1)
        elif isinstance(item, np.ndarray) and item.dtype.kind in "fiub":
            self._array(message.array, item)
        elif item is not None:
            raise ArgumentError(
                f"cannot store a value of type {type(item).__name__}",
                hint="Use numbers, strings, arrays of numbers, and lists and dictionaries of them.",
            )
        message.version, message.type = 1, _PAYLOADS.index(message.WhichOneof("payload"))

    def _array(self, message: Any, array: Array) -> None:
        message.element_type = 1 if array.dtype == np.float32 else 2
        element, field = _ELEMENTS[message.element_type]
        message.shape.SetInParent()
        message.shape.sizes.extend(reversed(array.shape))
        self.arrays.append((getattr(message, field), np.asarray(array, element, order="C")))
