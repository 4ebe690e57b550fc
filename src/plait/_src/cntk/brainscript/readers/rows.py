"""Splitting the lines of a table into cells, and refusing those whose columns are in doubt."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from typing import BinaryIO

import numpy as np

from plait._src.base.memos import cached_property
from plait._src.base.messages import excerpt
from plait._src.base.text import decoded, encoded
from plait._src.cntk.brainscript.readers.lines import LineReader
from plait._src.data.ctf_faults import NUMBER
from plait._src.data.files import DataFile
from plait._src.data.reader import Settings

_LONGEST_CELL = 1 << 20
"""Bytes. The csv module refuses a cell before it is that long."""
Rows = dict[int, list[bytes]]
"""The cells of each row that is not blank, by the number of its first line in the chunk."""


class RowReader(LineReader):
    """Cells are between runs of blanks if `delimiter` is empty or a space. The first `needed` will be read."""

    def __init__(self, file: DataFile, delimiter: bytes, needed: int, settings: Settings) -> None:
        self._delimiter, self._needed = delimiter.strip(b" "), needed
        self._may_be_tabbed = not delimiter
        super().__init__(file, settings)

    def end_of_chunk(self, data: BinaryIO, start: int, end: int) -> int:
        """Not inside a quoted cell, which may have several lines."""
        if not self._delimiter:
            return end
        data.seek(start)
        quotes = data.read(end - start).count(b'"')
        while quotes % 2 and (line := data.readline(_LONGEST_CELL)) and data.tell() - end < _LONGEST_CELL:
            quotes += line.count(b'"')
        return end if quotes % 2 or data.tell() - end >= _LONGEST_CELL else data.tell()

    def rows(self, chunk: int) -> Rows:
        """Those that have the table's columns. The others are reported."""
        text = self.text(chunk)
        rows = self._split(chunk, text)
        if not chunk:
            self._model_row = self._commonest(rows)
        for line, cells in list(rows.items()):
            if not self._fits(cells):
                del rows[line]
                self._report_width(chunk, line, cells)
        if self._may_be_tabbed and b"\t" in text and _has_loose_blanks(text):
            lines = text.splitlines()
            for line in [line for line in rows if self._differs_by_tabs(lines[line])]:
                del rows[line]
                hint = 'Set customDelimiter = "\\t" if only tabs separate the columns, or " " if any blanks do.'
                self.settings.report(
                    self.fault(chunk, line, "a cell between tabs is empty, or has a space in it", hint=hint)
                )
        return rows

    def _split(self, chunk: int, text: bytes) -> Rows:
        if not self._delimiter:
            return {
                number: self._quoted_words(chunk, number, line) if b'"' in line else cells
                for number, line in enumerate(text.splitlines())
                if (cells := line.split())
            }
        if b'"' in text:
            rows = self._unquoted(chunk, 0, text, self._delimiter)
        else:
            rows = {
                number: line.split(self._delimiter)
                for number, line in enumerate(text.splitlines())
                if self._delimiter in line or line.strip()
            }
        # Spreadsheets end with rows of empty cells. One before the end is a sample whose values are missing.
        while chunk == self.chunks - 1 and rows and not b"".join(rows[next(reversed(rows))]).strip():
            rows.popitem()
        return rows

    def _quoted_words(self, chunk: int, number: int, line: bytes) -> list[bytes]:
        return self._unquoted(chunk, number, line.strip().replace(b"\t", b" "), b" ")[number]

    def _unquoted(self, chunk: int, first: int, text: bytes, delimiter: bytes) -> Rows:
        lines = io.StringIO(decoded(text), newline=None).readlines()
        reader = csv.reader(lines, delimiter=decoded(delimiter), skipinitialspace=True, strict=True)
        rows, start = {}, 0
        try:
            for cells in reader:
                if len(cells) > 1 or lines[start].strip():
                    rows[first + start] = encoded("\0".join(cells).replace("\n", " ")).split(b"\0")
                start = reader.line_num
        except csv.Error as error:
            # maxErrors cannot skip this, as there is no telling where the next row starts.
            hint = "A cell that starts with a quote must end with one, and those inside it are doubled."
            raise self.fault(chunk, first + start, f"the row cannot be split into cells: {error}", hint=hint) from None
        return rows

    @cached_property
    def _model_row(self) -> list[bytes]:
        """A row with as many cells as all must have."""
        return self._commonest(self._split(0, self.text(0)))

    def _commonest(self, rows: Rows) -> list[bytes]:
        widths = Counter(len(cells) for cells in rows.values() if len(cells) >= self._needed)
        width = max(widths, key=widths.__getitem__, default=0)
        return next((cells for cells in rows.values() if len(cells) == width), [])

    def _fits(self, cells: list[bytes]) -> bool:
        """Rows may differ by delimiters at their ends only if nothing follows the columns that are read."""
        model, needed = self._model_row, self._needed
        if len(cells) == len(model):
            return True
        return len(cells) >= needed and not b"".join(cells[needed:] + model[needed:]).strip()

    def _report_width(self, chunk: int, line: int, cells: list[bytes]) -> None:
        if len(cells) >= self._needed:
            text = f"the line has {len(cells)} columns, and others have {len(self._model_row) or self._needed}"
            hint = "A cell that holds the separator needs quotes, and an empty one needs a customDelimiter."
        else:
            text, hint = f"the line has {len(cells)} columns, but the reader needs {self._needed}", ""
            if mark := re.search(rb"[,;|\t]", b" ".join(cells)):
                hint = f'If {excerpt(mark[0])} separates them, set customDelimiter = "{excerpt(mark[0])[1:-1]}".'
            elif self._delimiter and len(b" ".join(cells).split()) >= self._needed:
                hint = "With a customDelimiter, blanks do not separate columns."
        self.settings.report(self.fault(chunk, line, text, hint=hint))

    def _differs_by_tabs(self, line: bytes) -> bool:
        """Whether the line would have other columns if only tabs separated them. Runs of numbers do not count."""
        if len(parts := line.split(b"\t", self._needed)[: self._needed]) < self._needed:
            return False
        for part in map(bytes.strip, parts):
            words = [part] if part.startswith(b'"') else part.split()
            if not words or (len(words) > 1 and not all(map(NUMBER.fullmatch, words))):
                return True
        return False


def _has_loose_blanks(text: bytes) -> bool:
    """Whether there are any but single tabs between cells."""
    codes = np.frombuffer(b"\n" + text, np.uint8)
    return b" " in text or bool(((codes[1:] == ord("\t")) & (codes[:-1] <= ord("\r"))).any())
