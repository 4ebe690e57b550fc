"""Files with a sequence on each line, in words between blanks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import BinaryIO

from plait._src.base.errors import DataError
from plait._src.base.text import NOT_TEXT, encoded, marks_as_blanks
from plait._src.data.files import DataFile, read_labels
from plait._src.data.reader import CHUNK_BYTES, Reader, Settings

_LONGEST_LINE = 64 << 20


class LineReader(Reader):
    """Opening only looks for the end of a line near the end of each chunk."""

    def __init__(self, file: DataFile, settings: Settings) -> None:
        super().__init__(file.name, settings)
        self.file, self._bounds, self._lines_before = file, [0], [0]
        with file.open() as data:
            if not (size := data.seek(0, os.SEEK_END)):
                raise DataError(f"{file.name} is empty")
            while (start := self._bounds[-1] + CHUNK_BYTES) < size:
                data.seek(start)
                if len(rest := data.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                    raise DataError(f"{file.name}: the line at byte {start:,} is above {_LONGEST_LINE >> 20} MiB")
                self._bounds.append(self.end_of_chunk(data, self._bounds[-1], start + len(rest)))
        self._bounds += [size] * (self._bounds[-1] < size)
        self.chunks = len(self._bounds) - 1

    def end_of_chunk(self, data: BinaryIO, start: int, end: int) -> int:
        """Where the chunk from `start` ends: at `end`, which is the end of a line, or at a later one."""
        return end

    def text(self, chunk: int) -> bytes:
        text = self.file.between(*self._bounds[chunk : chunk + 2])
        if b"\0" in text:
            raise DataError(f"{self.title}: {NOT_TEXT}")
        return marks_as_blanks(text)

    def fault(self, chunk: int, line: int, text: str, *, notes: Iterable[str] = (), hint: str = "") -> DataError:
        """An error at a line of a chunk, counted from 0. Lines are only counted when there is something to report."""
        while (known := len(self._lines_before)) <= chunk:
            self._lines_before.append(self._lines_before[-1] + len(self.text(known - 1).splitlines()))
        return self.file.fault(self._lines_before[chunk] + line + 1, text, notes=notes, hint=hint)


def word_numbers(mapping: DataFile) -> dict[bytes, int]:
    """The number of each word, from a file with one on each line."""
    return {encoded(label): number for label, number in read_labels(mapping).items()}
