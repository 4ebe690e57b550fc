"""`UCIFastReader`: a table with a sample on each line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.messages import excerpt
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.lines import word_numbers
from plait._src.cntk.brainscript.readers.request import Request, data_file, dimension, is_label_block, stream_blocks
from plait._src.cntk.brainscript.readers.rows import RowReader, Rows
from plait._src.data.ctf_faults import NUMBER
from plait._src.data.ctf_scanner import Field, scan
from plait._src.data.files import DataFile
from plait._src.data.reader import Reader, Settings, Stream
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.sparse_rows import csr


class _Span(NamedTuple):
    """The columns of a stream. If they are a category, `classes` numbers its labels."""

    name: str
    start: int
    width: int
    size: int
    classes: Mapping[bytes, int] | None = None
    mapping_name: str = ""


def open_columns(block: Block, request: Request) -> Sequence[Reader]:
    file, streams = data_file(block, "file"), stream_blocks(block)
    block.refuse("oneLinePerFile")
    for stream in streams:
        stream.ignore(
            "start", "dim", "labelType", "labelDim", "labelMappingFile", "sectionType", "elementSize", "wrecords"
        )
    spans = [_span(stream) for stream in streams if _holds_data(stream) and request.wants(stream)]
    delimiter, point = _character(block, "customDelimiter"), _character(block, "customDecimalPoint").strip() or b"."
    if delimiter == point:
        raise block.value("customDelimiter").error("that is also the decimal point")
    return [_ColumnReader(file, spans, delimiter, point, request.settings)] if spans else []


def _holds_data(stream: Block) -> bool:
    return stream.has("start", inherit=False) or stream.has("dim", inherit=False) or is_label_block(stream)


def _character(block: Block, key: str) -> bytes:
    character = encoded(block.text(key, "").replace("\\t", "\t"))
    if len(character) > 1 or not character.isascii() or character in (b'"', b"\r", b"\n", b"\0"):
        raise block.value(key).error("it must be one ASCII character, and not a quote")
    return character


def _span(stream: Block) -> _Span:
    start = stream.integer("start", minimum=0, inherit=False)
    kind = stream.choice("labelType", ("category", "regression"), "category") if is_label_block(stream) else ""
    if kind != "category":
        return _Span(stream.name, start, dimension(stream, "dim"), dimension(stream, "dim"))
    stream.integer("dim", 1, minimum=1, maximum=1, inherit=False)
    classes = word_numbers(mapping := data_file(stream, "labelMappingFile"))
    size = dimension(stream, "labelDim") if stream.has("labelDim", inherit=False) else len(classes)
    if size < len(classes):
        raise stream.value("labelDim").error(f"{mapping.name} lists {len(classes)} labels")
    return _Span(stream.name, start, 1, size, classes, mapping.name)


class _ColumnReader(RowReader):
    def __init__(
        self, file: DataFile, spans: Sequence[_Span], delimiter: bytes, point: bytes, settings: Settings
    ) -> None:
        super().__init__(file, delimiter, max(span.start + span.width for span in spans), settings)
        self._spans = spans
        self.streams = [Stream(x.name, (x.size,), x.classes is not None, settings.dtype) for x in spans]
        # "?" spoils a number. Beside another decimal point, "." may group thousands. Zero bytes stand between cells.
        self._spelling = bytes.maketrans(b"\0| \t\v\f." + point, b" ??????.")

    def read(self, chunk: int) -> Table:
        rows = self.rows(chunk)
        while True:
            bad: set[int] = set()
            parts = [(self._numbers if x.classes is None else self._classes)(x, rows, chunk, bad) for x in self._spans]
            if not bad:
                return Table([Column(part, np.ones(len(rows), np.int64)) for part in parts])
            rows = {line: cells for line, cells in rows.items() if line not in bad}

    def _numbers(self, span: _Span, rows: Rows, chunk: int, bad: set[int]) -> Array:
        """The cells are laid out as one field of the text format, whose scanner is far faster than NumPy's."""
        if not rows:
            return np.zeros((0, span.width), self.settings.dtype)
        start, end = span.start, span.start + span.width
        text = b"\0\n\0".join([b"\0".join(cells[start:end]) for cells in rows.values()])
        if b" " in text or b"\t" in text:
            text = b"\0\n\0".join([b"\0".join(map(bytes.strip, cells[start:end])) for cells in rows.values()])
        text = (b"\0%b\0" % text).replace(b"\0\0", b"\0?\0").translate(self._spelling)
        found = scan(b"|x%b\n" % text.replace(b"\n", b"\n|x"), [Field(b"x", span.width, False)], self.settings.dtype)
        numbers = list(rows)
        for line in (numbers[n] for n in np.flatnonzero(found.is_bad).tolist()):
            if line not in bad:
                bad.add(line)
                self._report_number(span, rows[line], chunk, line)
        return found.fields[0].values.reshape(-1, span.width)

    def _report_number(self, span: _Span, cells: list[bytes], chunk: int, line: int) -> None:
        text, hint = f"a value of {span.name!r} is too large for {self.settings.dtype}", ""
        for column, cell in enumerate(map(bytes.strip, cells[span.start : span.start + span.width]), span.start):
            if not NUMBER.fullmatch(cell.translate(self._spelling)):
                problem = f"{excerpt(cell)} is not a finite number" if cell else "the cell is empty"
                text = f"column {column} (from 0) belongs to {span.name!r}, but {problem}"
                if b"," in cell:
                    hint = "For commas, set customDelimiter or customDecimalPoint."
                elif not (chunk or line or any(map(NUMBER.fullmatch, cells))):
                    hint = "If the line is a heading, remove it, or skip it with maxErrors = 1."
                break
        self.settings.report(self.fault(chunk, line, text, hint=hint))

    def _classes(self, span: _Span, rows: Rows, chunk: int, bad: set[int]) -> Any:
        listed = span.classes or {}
        known = {label.strip(b'"'): number for label, number in listed.items()} | dict(listed)
        labels = [cells[span.start].strip() for cells in rows.values()]
        if others := set(labels).difference(known):  # A number is the same label however it is spelt.
            by_value = {float(label): number for label, number in known.items() if NUMBER.fullmatch(label)}
            known |= {x: by_value.get(float(x), -1) if NUMBER.fullmatch(x) else -1 for x in others}
        classes, numbers = np.array([known[label] for label in labels], np.int32), list(rows)
        for n in np.flatnonzero(classes < 0).tolist():
            if numbers[n] not in bad:
                bad.add(numbers[n])
                text = f"the label {excerpt(labels[n])} in column {span.start} (from 0) is not in {span.mapping_name}"
                self.settings.report(self.fault(chunk, numbers[n], text))
        return csr(np.ones(len(labels), self.settings.dtype), classes, np.arange(len(labels) + 1), span.size)
