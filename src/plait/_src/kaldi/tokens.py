"""Kaldi's streams of tokens, numbers and matrices, in their text and binary forms."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable
from itertools import pairwise
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._src.base.errors import DataError, PlaitError
from plait._src.base.messages import excerpt
from plait._src.base.text import decoded, encoded

Array: TypeAlias = NDArray[Any]

BINARY_MARK = b"\0B"
LONGEST_TOKEN = 4096
_DAMAGE = "It may be damaged or only partly copied."
_CHUNK = 1 << 16
_FIRST_ROOM = 1 << 24
"""The bytes that an array from a pipe gets before they have arrived."""
_LINE_END, _BRACKET = re.compile(rb"[\r\n]"), re.compile(rb"\]")
_TAG_START = re.compile(rb"<")
_BLANKS = re.compile(rb"\s{0,%d}" % LONGEST_TOKEN)
_WORD = re.compile(rb"\S{0,%d}" % (LONGEST_TOKEN + 1))
_ROW_END, _NOT_BLANK = re.compile(r"[\r\n;]"), re.compile(r"[^\s;]")
_TAG = re.compile(r"</?\w+>")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_ELEMENT_TYPES = {"F": np.dtype("<f4"), "D": np.dtype("<f8")}
_KNOTS = (0, 64, 192, 255)
"""The codes at which a compressed column gives its values. Between them it is linear."""


class Reader:
    """Reads items from a stream, and waits for no byte beyond them.

    Whatever size a header claims, it takes memory only for bytes that exist. For a file, `span` has the offsets of the
    stream's position and of its end.
    """

    def __init__(self, stream: IO[bytes], name: str, span: tuple[int, int] | None = None) -> None:
        self.name, self.binary, self.context = name, False, ""
        self._stream: Any = stream
        self._buffer, self._at = b"", 0
        self._start = span[0] if span else 0
        self._end = span[1] if span else None
        self._bytes_dropped, self._lines_dropped = self._start, 0
        self._item, self._last_tag = self._start, ""

    def begin(self) -> None:
        """Start an object, which is binary if it opens with the mark."""
        self.binary, self._last_tag = self.ahead(1) == BINARY_MARK[:1], ""
        if self.binary and (mark := self.take(len(BINARY_MARK))) != BINARY_MARK:
            raise self.error(f"expected the start of an object, found {excerpt(mark)}", _DAMAGE)

    @property
    def line_number(self) -> int:
        return self._lines_dropped + self._buffer.count(b"\n", 0, self._at) + 1

    def error(self, message: str, hint: str = "", lines_back: int = 0) -> PlaitError:
        place = f"byte {self._item}" if self.binary or self._start else f"line {self.line_number - lines_back}"
        where = ", ".join(filter(None, [place, self.context, self._last_tag and f"after {self._last_tag}"]))
        return DataError(f"cannot read {self.name!r} at {where}: {message}", hint=hint)

    def _truncated(self) -> PlaitError:
        return self.error("the file ends too early", _DAMAGE)

    def _read_more(self) -> bool:
        if not (more := self._stream.read1(_CHUNK)):
            return False
        if not self.binary:
            self._lines_dropped += self._buffer.count(b"\n", 0, self._at)
        self._bytes_dropped += self._at
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return True

    def ahead(self, count: int) -> bytes:
        """The next `count` bytes, or as many as there are, which stay unread."""
        while len(self._buffer) - self._at < count and self._read_more():
            pass
        return self._buffer[self._at : self._at + count]

    def take(self, count: int) -> bytes:
        """A few bytes. For many there is `array`."""
        self._item = self._bytes_dropped + self._at
        if len(data := self.ahead(count)) < count:
            raise self._truncated()
        self._at += count
        return data

    def _take_many(self, count: int) -> Array:
        """What is not yet in the buffer goes straight from the stream into the result."""
        self._item = self._bytes_dropped + self._at
        if self._end is not None and self._item + count > self._end:
            message = f"the file ends too early: an array of {count} bytes does not fit in the rest of it"
            raise self.error(message, _DAMAGE)
        data = np.empty(min(count, _FIRST_ROOM) if self._end is None else count, np.uint8)
        filled = min(count, len(self._buffer) - self._at)
        data[:filled] = np.frombuffer(self._buffer, np.uint8, filled, self._at)
        self._at += filled
        while filled < count:
            if filled == len(data):
                data.resize(min(count, 2 * filled), refcheck=False)
            if not (arrived := self._stream.readinto(data[filled:])):
                raise self._truncated()
            filled += arrived
            self._bytes_dropped += arrived
        return data

    def _until(self, end: re.Pattern[bytes], name_of_end: str) -> bytes:
        """Everything before the byte that `end` matches, which is read too."""
        pieces = []
        while self.ahead(1):
            found = end.search(self._buffer, self._at)
            pieces.append(self._buffer[self._at : found.start() if found else None])
            self._at += len(pieces[-1]) + bool(found)
            if found:
                return b"".join(pieces)
        raise self.error(f"the file ends too early, without {name_of_end}", _DAMAGE)

    def line(self) -> str:
        text = decoded(self._until(_LINE_END, "a line end")).strip()
        self._at -= 1  # An error about it is still on this line.
        return text

    def lines_before_tag(self) -> list[str]:
        """The last is the start of the tag's own line."""
        text = decoded(self._until(_TAG_START, "a tag"))
        self._at -= 1
        return re.split(r"\r\n|\r|\n", text)

    def _match(self, pattern: re.Pattern[bytes]) -> bytes:
        """The pattern is a run of limited length, which may be empty."""
        while True:
            match = pattern.match(self._buffer, self._at)
            assert match
            if match.end() < len(self._buffer) or not self._read_more():
                return match[0]

    def _next_word(self) -> tuple[str, int]:
        """It stays unread, and comes with its size in bytes."""
        while True:
            if data := self._match(_WORD):
                word = decoded(data)
            else:
                data, word = self._match(_BLANKS), ""
            if word or not data:
                self._item = self._bytes_dropped + self._at
                return word, len(data)
            self._at += len(data)

    def peek(self) -> str:
        """The next word, which stays unread; or nothing at the end."""
        return self._next_word()[0]

    def token(self) -> str:
        word, size = self._next_word()
        if size > LONGEST_TOKEN:
            raise self.error(f"expected a token, found {excerpt(word)}")
        self._at += size
        following = self.ahead(1)
        if not word or (self.binary and not following):
            raise self._truncated()
        if self.binary or following in (b" ", b"\t"):
            self._at += 1
        if _TAG.fullmatch(word):
            self._last_tag = word
        return word

    def last_word(self) -> str:
        """A word that is all that is left of its line. Without the line's end, it may have been cut."""
        if len(words := self.line().split()) != 1:
            raise self.error(f"expected one word, found {excerpt(' '.join(words))}")
        return words[0]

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
        return self.number_in(self.token())

    def flag(self) -> bool:
        word = decoded(self.take(1)) if self.binary else self.token()
        if word not in ("T", "F"):
            raise self.error(f"expected T or F, found {excerpt(word)}")
        return word == "T"

    def array(self, dtype: Any, *shape: int) -> Array:
        if min(shape) < 0:
            raise self.error(f"expected a size, found {min(shape)}")
        if not (size := math.prod(shape)):
            shape = (0,) * len(shape)
        return self._take_many(size * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    def _bracketed(self) -> str:
        if not self.peek().startswith("["):
            raise self.unexpected("[")
        return decoded(self._until(_BRACKET, "the closing ]"))[1:]

    def integers(self, per_item: int = 1) -> list[int]:
        """A list of whole numbers, or of groups of `per_item` of them, flattened."""
        if self.binary:
            return [int(x) for x in self.array("<i4", per_item * self.count())]
        values = [self._integer(word) for word in self._bracketed().replace(",", " ").split()]
        if len(values) % per_item:
            raise self.error(f"expected groups of {per_item} numbers, found {len(values)} numbers")
        return values

    def number_in(self, word: str, lines_back: int = 0) -> float:
        try:
            return float(word)
        except ValueError:
            raise self.error(f"expected a number, found {excerpt(word)}", lines_back=lines_back) from None

    def _rows(self, text: str) -> Array:
        """The matrix in a text that has just been read."""
        if not _NOT_BLANK.search(text):
            return np.zeros((0, 0), np.float32)
        try:
            return np.loadtxt(_ROW_END.split(text), np.float32, comments=None, ndmin=2)
        except ValueError:
            return self._rows_word_by_word(text)

    def _rows_word_by_word(self, text: str) -> Array:
        """Slower, but it can say where a mistake is."""
        rows: list[list[float]] = []
        lines = text.split("\n")
        for number, line in enumerate(lines, 1):
            back = len(lines) - number
            for words in filter(None, map(str.split, _ROW_END.split(line))):
                rows.append([self.number_in(word, back) for word in words])
                if len(words) != len(rows[0]):
                    message = f"row {len(rows)} of the matrix has {len(words)} numbers, and row 1 has {len(rows[0])}"
                    raise self.error(message, lines_back=back)
        return _single(np.array(rows))

    def _stored(self, token: str, *shape: int) -> Array:
        values = self.array(_ELEMENT_TYPES[token[0]], *shape)
        return values if values.dtype == np.float32 else _single(values)

    def vector(self) -> Array:
        if self.binary:
            return self._stored(self.expect("FV", "DV"), self.count())
        return self._rows(" ".join(self._bracketed().split())).reshape(-1)

    def matrix(self) -> Array:
        if self.binary:
            token = self.expect("FM", "DM", "CM", "CM2", "CM3")
            if token.startswith("C"):
                with np.errstate(all="ignore"):
                    return self._compressed(token)
            return self._stored(token, self.count(), self.count())
        return self._rows(self._bracketed())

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
        codes = codes.astype(np.float32)
        values = np.repeat(knots[:, :1], rows, axis=1)
        for piece, (low, high) in enumerate(pairwise(_KNOTS)):
            rise = codes.clip(low, high)
            rise -= low
            rise *= (knots[:, piece + 1, None] - knots[:, piece, None]) / (high - low)
            values += rise
        return np.ascontiguousarray(values.T)


def _single(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(np.float32)


def _lines(values: Array, start: str) -> str:
    """Each row of single-precision numbers, in seven digits where those read back the same, and otherwise in nine."""
    with np.errstate(all="ignore"):
        sizes = np.abs(values.astype(np.float64))
        unit = 10 ** (np.floor(np.log10(sizes)) - 6)
        gap_below = sizes - np.nextafter(np.abs(values), np.float32(0))
        is_short = np.abs(np.round(sizes / unit) * unit - sizes) < 0.499 * gap_below
        arguments = np.empty((*values.shape, 2), object)
        arguments[..., 0], arguments[..., 1] = np.where(is_short, 7, 9), values
    return (start + "%.*g " * values.shape[1]) * len(values) % tuple(arguments.reshape(-1).tolist())


class Writer:
    def __init__(self, stream: IO[bytes], binary: bool) -> None:
        self._stream, self.binary = stream, binary
        if binary:
            stream.write(BINARY_MARK)

    def text(self, text: str) -> None:
        self._stream.write(encoded(text))

    def newline(self) -> None:
        """End a line, in the text form."""
        self.text("" if self.binary else "\n")

    def token(self, *tokens: str) -> None:
        self.text("".join(token + " " for token in tokens))

    def _number(self, value: Array) -> None:
        if self.binary:
            self._stream.write(bytes([value.itemsize]) + value.tobytes())
        else:
            self.token(str(value[0]).removesuffix(".0"))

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
        self._stream.write(np.ascontiguousarray(values, "<f4").data)

    def vector(self, values: Array) -> None:
        if self.binary:
            self._stored("FV", values)
        else:
            self.text(f" [ {_lines(_single(values)[None], '')}]\n")

    def matrix(self, values: Array) -> None:
        if self.binary:
            self._stored("FM", values)
        else:
            self.text(" [" if values.size else " [ ")
            rows_at_once = max(1, _CHUNK // max(1, values.shape[1]))
            for first in range(0, len(values), rows_at_once):
                self.text(_lines(_single(values[first : first + rows_at_once]), "\n  "))
            self.text("]\n")
