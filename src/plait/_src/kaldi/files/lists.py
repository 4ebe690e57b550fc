"""`scp` lists. A line has a key and the place of its object: `path`, `path:offset`, or either with `[rows,columns]`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from plait._src.base.errors import DataError, PlaitError
from plait._src.base.messages import excerpt
from plait._src.base.text import NOT_TEXT, decoded, encoded, marks_as_blanks
from plait._src.kaldi.locations import input_stream, refuse_command, split_offset
from plait._src.kaldi.tokens import Array

_RANGED = re.compile(r"([^\[]+)\[(.*)\]")
_RANGE = re.compile(r"\s*(?:([0-9]{1,10})\s*:\s*([0-9]{1,10})|:)\s*")
_SPARE_ROWS = 3
"""How far a range may reach past the last row. Ranges are made from times, which know nothing of a frame's width."""


class Line(NamedTuple):
    """`where` is the list's name and the line's number. `ranges` is what stands between the brackets, if any."""

    key: str
    place: str
    ranges: str | None
    where: str

    def error(self, message: str, hint: str = "") -> PlaitError:
        return DataError(f"{self.where}: {message}", hint=hint)

    def part_of(self, value: Any) -> Any:
        if self.ranges is None:
            return value
        matches = [_RANGE.fullmatch(text) for text in self.ranges.split(",")]
        ranges = [match for match in matches if match]
        if not isinstance(value, np.ndarray) or not len(ranges) == len(matches) <= value.ndim:
            raise self.error(f"{excerpt(self.ranges)} is no range of this object", "Write [0:9] or [0:9,0:12].")
        return value[tuple(self._slice(match, value, axis) for axis, match in enumerate(ranges))].copy()

    def _slice(self, match: re.Match[str], value: Array, axis: int) -> slice:
        if match[1] is None:
            return slice(None)
        first, last, size = int(match[1]), int(match[2]), value.shape[axis]
        if first > last or first >= size or last >= size + (_SPARE_ROWS if axis == 0 else 0):
            raise self.error(f"the range [{self.ranges}] does not fit the shape {value.shape}")
        return slice(first, last + 1)


def _parsed(data: bytes, where: str) -> Line:
    words = [decoded(word) for word in data.strip().split(None, 1)]
    if b"\0" in data:
        raise DataError(f"{where}: {NOT_TEXT}", hint="If it is a list, it is damaged.")
    if len(words) < 2:
        raise DataError(f"{where}: expected a key and a file, found {excerpt(words[0])}")
    key, place = words
    if "|" in place:
        error = refuse_command(place)
        raise DataError(f"{where}: {error.message}", hint=error.hint)
    ranged = _RANGED.fullmatch(place)
    return Line(key, ranged[1].rstrip(), ranged[2], where) if ranged else Line(key, place, None, where)


def _may_be_cut(line: Line, previous: Line | None) -> bool:
    """For a last line without its end. A cut offset may be that of another entry, and a range may be cut off whole."""
    if line.ranges is not None:
        return False
    if previous and previous.ranges is not None:
        return True
    (path, offset), key = split_offset(line.place), encoded(line.key)
    if offset is None:
        return False
    try:
        with input_stream(f"{path}:{max(offset - len(key) - 1, 0)}", may_run=False) as archive:
            return archive.read(min(offset, len(key) + 1)).rstrip() != key
    except DataError:  # Reading the object will report it.
        return False


def _lines(stream: IO[bytes], name: str, may_repeat_keys: bool) -> Iterator[Line]:
    keys: set[str] = set()
    previous = None
    texts = (text for piece in stream for text in marks_as_blanks(piece).splitlines(keepends=True))
    for number, text in enumerate(texts, 1):
        if text.isspace():
            continue
        line = _parsed(text, f"{name}:{number}")
        if not text[-1:].isspace() and _may_be_cut(line, previous):
            raise line.error("the line has no end, and may have been cut", "If it is whole, add a line end.")
        if line.key in keys:
            raise line.error(f"the key {excerpt(line.key)} is given twice")
        if not may_repeat_keys:
            keys.add(line.key)
        yield (previous := line)


@contextmanager
def list_lines(location: str, may_repeat_keys: bool = False) -> Iterator[Iterator[Line]]:
    """A file is checked whole before any work starts. A pipe's lines are given as they come."""
    with input_stream(location, may_run=True) as stream:
        lines = _lines(stream, location, may_repeat_keys)
        yield iter(list(lines)) if stream.seekable() else lines


def lines_by_key(location: str) -> dict[str, Line]:
    with list_lines(location) as lines:
        return {line.key: line for line in lines}
