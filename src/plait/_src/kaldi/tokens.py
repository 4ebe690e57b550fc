"""Kaldi's streams of tokens, numbers and matrices, in their text and binary forms."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._src.base.errors import DataError, PlaitError
from plait._src.base.messages import excerpt

Array: TypeAlias = NDArray[Any]

BINARY_MARK = b"\0B"
LONGEST_TOKEN = 4096
_CHUNK = 1 << 16
_BLANKS, _LINE_END, _BRACKET = re.compile(rb"\s*"), re.compile(rb"[\r\n]"), re.compile(rb"\]")
_WORD = re.compile(rb"\S{0,%d}" % (LONGEST_TOKEN + 1))
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_ELEMENT_TYPES = {"F": np.dtype("<f4"), "D": np.dtype("<f8")}
_KNOTS = (0, 64, 192, 255)


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class Reader:
    """Reads items from a stream. It takes memory only for bytes that have arrived, whatever size a header claims."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name, self.binary, self.context = name, False, ""
        self._stream, self._buffer, self._at = stream, b"", 0
        self._bytes_dropped, self._lines_dropped = 0, 0
        self._item, self._last_tag = 0, ""

    def begin(self) -> None:
        """Start an object, which is binary if it opens with the mark."""
        self.binary = self.ahead(len(BINARY_MARK)) == BINARY_MARK
        for mark in (BINARY_MARK, "\ufeff".encode()):
            if self.ahead(len(mark)) == mark:
                self._at += len(mark)
                return

    @property
    def line_number(self) -> int:
        return self._lines_dropped + self._buffer.count(b"\n", 0, self._at) + 1

    def error(self, message: str, hint: str = "") -> PlaitError:
        place = f"byte {self._item}" if self.binary else f"line {self.line_number}"
        where = ", ".join(filter(None, [place, self.context, self._last_tag and f"after {self._last_tag}"]))
        return DataError(f"cannot read {self.name!r} at {where}: {message}", hint=hint)

    def _truncated(self) -> PlaitError:
        return self.error("the file ends too early", "It may be damaged or only partly copied.")

    def ahead(self, count: int) -> bytes:
        """The next `count` bytes, or as many as there are, which stay unread."""
        while len(self._buffer) - self._at < count and (more := self._stream.read(_CHUNK)):
            self._lines_dropped += 0 if self.binary else self._buffer.count(b"\n", 0, self._at)
            self._bytes_dropped += self._at
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return self._buffer[self._at : self._at + count]

    def take(self, count: int) -> bytearray:
        self._item = self._bytes_dropped + self._at
        data = bytearray()
        while len(data) < count:
            if not (piece := self.ahead(min(count - len(data), _CHUNK))):
                raise self._truncated()
            data += piece
            self._at += len(piece)
        return data

    def until(self, end: re.Pattern[bytes]) -> bytes:
        """Everything before the byte that `end` matches, which is read too."""
        pieces = []
        while self.ahead(1):
            found = end.search(self._buffer, self._at)
            pieces.append(self._buffer[self._at : found.start() if found else None])
            self._at += len(pieces[-1]) + bool(found)
            if found:
                return b"".join(pieces)
        raise self._truncated()

    def line(self) -> str:
        return _decoded(self.until(_LINE_END)).strip()

    def _match(self, pattern: re.Pattern[bytes]) -> bytes:
        self.ahead(LONGEST_TOKEN + 1)
        match = pattern.match(self._buffer, self._at)
        return match[0] if match else b""

    def peek(self) -> str:
        """The next word, which stays unread; or nothing at the end."""
        while blanks := self._match(_BLANKS):
            self._at += len(blanks)
        self._item = self._bytes_dropped + self._at
        return _decoded(self._match(_WORD))

    def token(self) -> str:
        if not (word := self.peek()):
            raise self._truncated()
        if (size := len(self._match(_WORD))) > LONGEST_TOKEN:
            raise self.error(f"expected a token, found {excerpt(word)}")
        self._at += size
        self._at += self.ahead(1) not in (b"", b"\n") or self.binary
        if re.fullmatch(r"</?\w+>", word):
            self._last_tag = word
        return word

    def unexpected(self, expected: str, hint: str = "") -> PlaitError:
        found = self.peek()
        return self.error(f"expected {expected}, found {excerpt(found)}", hint) if found else self._truncated()

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.token())

    def expect(self, *tokens: str) -> str:
        """Read a token that must be one of these."""
        if self.peek() not in tokens:
            raise self.unexpected(" or ".join(tokens))
        return self.token()

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def _sized(self, layouts: dict[int, str], expected: str) -> Any:
        if (size := self.take(1)[0]) not in layouts:
            raise self.error(f"expected {expected}, found the byte {size:#04x}")
        return self.unpack(layouts[size])[0]

    def _integer(self, word: str) -> int:
        if not _INTEGER.fullmatch(word) or not -(2**31) <= int(word) < 2**31:
            raise self.error(f"expected a whole number, found {excerpt(word)}")
        return int(word)

    def integer(self) -> int:
        return int(self._sized({4: "i"}, "a whole number")) if self.binary else self._integer(self.token())

    def integer_rows(self, count: int, width: int) -> list[list[int]]:
        """As from `integer`, many times over."""
        if not self.binary:
            return [[self.integer() for _ in range(width)] for _ in range(count)]
        items = self.array([("size", "u1"), ("value", "<i4")], count, width)
        if wrong := np.flatnonzero(items["size"] != 4)[:1].tolist():
            self._item += wrong[0] * items.itemsize
            raise self.error(f"expected a whole number, found the byte {items['size'].flat[wrong[0]]:#04x}")
        return items["value"].tolist()

    def count(self) -> int:
        if (value := self.integer()) < 0:
            raise self.error(f"expected a size, found {value}")
        return value

    def real(self) -> float:
        if self.binary:
            return float(self._sized({4: "f", 8: "d"}, "a number"))
        return float(self._reals([self.token()], np.float64)[0])

    def flag(self) -> bool:
        word = _decoded(bytes(self.take(1))) if self.binary else self.token()
        if word not in ("T", "F"):
            raise self.error(f"expected T or F, found {excerpt(word)}")
        return word == "T"

    def array(self, dtype: Any, *shape: int) -> Array:
        if min(shape) < 0:
            raise self.error(f"expected a size, found {min(shape)}")
        if not (size := math.prod(shape)):
            shape = (0,) * len(shape)
        return np.frombuffer(self.take(size * np.dtype(dtype).itemsize), dtype).reshape(shape)

    def _bracketed(self) -> str:
        if not self.peek().startswith("["):
            raise self.unexpected("[")
        return _decoded(self.until(_BRACKET))[1:]

    def integers(self, per_item: int = 1) -> list[int]:
        """A list of whole numbers, or of groups of `per_item` of them, flattened."""
        if self.binary:
            return [int(x) for x in self.array("<i4", per_item * self.count())]
        values = [self._integer(word) for word in self._bracketed().replace(",", " ").split()]
        if len(values) % per_item:
            raise self.error(f"expected groups of {per_item} numbers, found {len(values)} numbers")
        return values

    def _reals(self, words: Sequence[str], dtype: Any) -> Array:
        try:
            with np.errstate(over="ignore"):
                return np.array(list(map(float, words)), dtype)
        except ValueError as error:
            raise self.error(f"expected a number, found {str(error).partition(': ')[2][:60]}") from None

    def _stored(self, token: str, *shape: int) -> Array:
        with np.errstate(all="ignore"):
            return self.array(_ELEMENT_TYPES[token[0]], *shape).astype(np.float32, copy=False)

    def vector(self) -> Array:
        if self.binary:
            return self._stored(self.expect("FV", "DV"), self.count())
        return self._reals(self._bracketed().split(), np.float32)

    def matrix(self) -> Array:
        if self.binary:
            token = self.expect("FM", "DM", "CM", "CM2", "CM3")
            if token.startswith("C"):
                with np.errstate(all="ignore"):
                    return self._compressed(token)
            return self._stored(token, self.count(), self.count())
        lines = re.split("[\r\n;]", self._bracketed())
        rows = [self._reals(words, np.float32) for line in lines if (words := line.split())]
        for number, row in enumerate(rows, 1):
            if len(row) != len(rows[0]):
                raise self.error(f"row {number} of the matrix has {len(row)} numbers, and row 1 has {len(rows[0])}")
        return np.stack(rows) if rows else np.zeros((0, 0), np.float32)

    def _compressed(self, token: str) -> Array:
        least, span, rows, columns = self.unpack("ffii")

        def levels(dtype: str, *shape: int) -> Array:
            step = np.float32(span / np.iinfo(dtype).max)
            values: Array = np.float32(least) + step * self.array(dtype, *shape).astype(np.float32)
            return values

        if token != "CM":
            return levels("<u2" if token == "CM2" else "u1", rows, columns)
        knots, codes = levels("<u2", columns, 4), self.array("u1", columns, rows)
        if not codes.size:
            return np.zeros((0, 0), np.float32)
        piece = (codes > _KNOTS[1]).astype(np.intp) + (codes > _KNOTS[2])
        low, high = (np.take_along_axis(knots, piece + side, 1) for side in (0, 1))
        share = (codes - np.take(_KNOTS, piece)) / np.diff(_KNOTS)[piece]
        return np.ascontiguousarray((low + (high - low) * share).T, np.float32)


def _words(values: Array) -> str:
    """The shortest decimals that read back as the same numbers."""
    return "".join(word.removesuffix(".0") + " " for word in values.astype(str).tolist())


class Writer:
    def __init__(self, stream: IO[bytes], binary: bool) -> None:
        self._stream, self.binary = stream, binary
        if binary:
            stream.write(BINARY_MARK)

    def text(self, text: str) -> None:
        self._stream.write(text.encode(errors="surrogateescape"))

    def newline(self) -> None:
        """End a line, in the text form."""
        self.text("" if self.binary else "\n")

    def token(self, *tokens: str) -> None:
        self.text("".join(token + " " for token in tokens))

    def _number(self, value: Array) -> None:
        if self.binary:
            self._stream.write(bytes([value.itemsize]) + value.tobytes())
        else:
            self.text(_words(value))

    def integer(self, value: int) -> None:
        self._number(np.array([value], "<i4"))

    def real(self, value: float) -> None:
        with np.errstate(over="ignore"):
            self._number(np.array([value], "<f4"))

    def double(self, value: float) -> None:
        self._number(np.array([value], "<f8"))

    def flag(self, value: bool) -> None:
        self.text("FT"[bool(value)] + ("" if self.binary else " "))

    def integers(self, values: Iterable[Any]) -> None:
        """A list of whole numbers, or of pairs of them."""
        array = np.array(list(values), "<i4")
        if self.binary:
            self.integer(len(array))
            self._stream.write(array.tobytes())
        else:
            self.text("[ " + "".join(",".join(map(str, np.atleast_1d(item))) + " " for item in array) + "]\n")

    def _stored(self, token: str, values: Array) -> None:
        self.token(token)
        for size in values.shape:
            self.integer(size)
        self._stream.write(values.astype("<f4", copy=False).tobytes())

    def vector(self, values: Array) -> None:
        if self.binary:
            self._stored("FV", values)
        else:
            self.text(f" [ {_words(values.astype(np.float32))}]\n")

    def matrix(self, values: Array) -> None:
        if self.binary:
            self._stored("FM", values)
        else:
            self.text(" [" if values.size else " [ ")
            for row in values.astype(np.float32):
                self.text(f"\n  {_words(row)}")
            self.text("]\n")
