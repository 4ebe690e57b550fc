"""The values that a version 1 file is made of.

A kind of value is a `struct` code, or one of: "text", "shape", "real" (a number in the node's precision), "matrix",
and a `struct` code followed by "*" for a list with its length in front.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.types import FLOAT32, Array, DType
from plait._src.formats.dictionary import MOST_AXES, Shape


def encode_text(text: str) -> bytes:
    return f"{text}\0".encode("utf-16-le", "surrogatepass")


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position, self.precision = memoryview(data), 0, FLOAT32
        self._find = data.find

    def _take(self, count: int) -> memoryview:
        if count > len(self._data) - self._position:
            raise damaged(f"it ends after {len(self._data):,} bytes, in the middle of a value")
        self._position += count
        return self._data[self._position - count : self._position]

    def at(self, marker: str) -> bool:
        """Pass a marker if it comes next."""
        encoded = encode_text(marker)
        is_next = self._data[self._position : self._position + len(encoded)] == encoded
        self._position += is_next * len(encoded)
        return is_next

    def expect(self, marker: str) -> None:
        if not self.at(marker):
            raise damaged(f"the marker {marker} is missing at byte {self._position:,}")

    def read(self, kind: str) -> Any:
        if kind == "text":
            return self._text()
        if kind == "bytes":
            end = self._find(b"\0", self._position)
            return bytes(self._take(end - self._position + 1 if end >= 0 else len(self._data) + 1)[:-1])
        if kind == "shape":
            if (rank := self.read("I")) > MOST_AXES:
                raise damaged(f"a shape has {rank:,} axes")
            return Shape(reversed([self.read("I") for _ in range(rank)]))
        if kind == "matrix":
            return self._matrix()
        code = "<" + (self.precision.char if kind == "real" else kind[0])
        if kind.endswith("*"):
            return [value for (value,) in struct.iter_unpack(code, self._take(self.read("Q") * struct.calcsize(code)))]
        return struct.unpack(code, self._take(struct.calcsize(code)))[0]

    def _text(self) -> str:
        end = self._find(b"\0\0", self._position)
        while end >= 0 and (end - self._position) % 2:
            end = self._find(b"\0\0", end + 1)
        encoded = self._take(end - self._position + 2 if end >= 0 else len(self._data) + 1)
        return bytes(encoded[:-2]).decode("utf-16-le", "replace")

    def _matrix(self) -> Array:
        """The elements in storage order, which is C order for the shape that Python shows."""
        if self.read("c") == b"s":
            raise UnsupportedError("it has a sparse parameter, which is not supported")
        self.expect("BMAT")
        size, _name, _format, rows, columns = map(self.read, ("Q", "text", "i", "Q", "Q"))
        if size not in (4, 8):
            raise damaged(f"a matrix has elements of {size} bytes")
        elements = np.frombuffer(self._take(rows * columns * size), f"<f{size}")
        self.expect("EMAT")
        return elements


class Writer:
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.precision: DType = FLOAT32

    def write(self, kind: str, *values: Any) -> None:
        for value in values:
            if kind == "text":
                self.pieces.append(encode_text(value))
            elif kind == "shape":
                self.write("I", len(value), *reversed(value))
            elif kind == "matrix":
                self._matrix(value)
            elif kind.endswith("*"):
                self.write("Q", len(value))
                self.write(kind[0], *value)
            else:
                self.pieces.append(struct.pack("<" + (self.precision.char if kind == "real" else kind), value))

    def _matrix(self, array: Array) -> None:
        rows = array.shape[-1] if array.ndim else 1
        self.write("c", b"d")
        self.write("text", "BMAT")
        self.write("Q", array.itemsize)
        self.write("text", "unnamed")
        self.write("i", 0)
        self.write("Q", rows, array.size // max(rows, 1))
        self.pieces.append(array.astype(f"<f{array.itemsize}").tobytes())
        self.write("text", "EMAT")
