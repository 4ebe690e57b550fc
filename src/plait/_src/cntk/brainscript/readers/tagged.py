"""`LUSequenceReader`: sentences with a word on each line, and its tag at the line's end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from plait._src.base.messages import excerpt
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.lines import LineReader, word_numbers
from plait._src.cntk.brainscript.readers.request import Request, data_file, is_label_block, stream_blocks
from plait._src.data.files import DataFile
from plait._src.data.reader import Reader, Settings, Stream
from plait._src.data.tables import Column, Table
from plait._src.engine.runtime.sparse_rows import csr, offsets

_UNUSED = "dim labelDim labelMappingFile beginSequence isProposal sectionType elementSize wrecords mapping category"
_Bags = list[list[int]]
"""The numbers of the symbols at each step of a sentence."""


class _Symbols(NamedTuple):
    """The words or the tags."""

    file_name: str
    numbers: Mapping[bytes, int]
    unknown: int | None
    end: bytes


class _Part(NamedTuple):
    """A stream, which has the symbols of some cells of a line, once for each offset in `context`."""

    name: str
    symbols: _Symbols
    cells: slice
    context: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.symbols.numbers) * len(self.context)


def open_tagged(block: Block, request: Request) -> Sequence[Reader]:
    file, streams = data_file(block, "file"), sorted(stream_blocks(block), key=lambda stream: stream.name.lower())
    for stream in streams:
        stream.ignore(*_UNUSED.split())
    for key in ("dataMultiPass", "ignoreSentenceBeginTag"):
        block.refuse(key)
    labels = {stream.name: stream for stream in streams if is_label_block(stream)}
    if len(labels) != 2:
        raise block.error(f"LUSequenceReader needs two blocks with a labelType, but there are {len(labels)}")
    first, second = labels
    source = labels[block.choice("inputLabel", labels, first)]
    target = labels[block.choice("outputLabel", labels, second)]
    words, tags = _symbols(source), _symbols(target)
    context = block.array("wordContext", lambda value: value.integer(), [0]) or [0]
    features = [stream for stream in streams if stream.name not in labels and request.wants(stream)]
    parts = [_Part(stream.name, words, slice(-1), context) for stream in features]
    if request.wants(target):
        parts.append(_Part(target.name, tags, slice(-1, None), [0]))
    return [_TaggedReader(file, parts, words.end, tags.end, request.settings)] if parts else []


def _symbols(block: Block) -> _Symbols:
    block.choice("labelType", ["category"], "category")
    block.refuse("mode", "plain")
    file, unknown = data_file(block, "token"), encoded(block.text("unk", "<unk>"))
    numbers = word_numbers(file)
    if block.flag("useWordMap", False):
        if unknown not in numbers:
            raise block.value("useWordMap").error(
                f"{file.name} has no {excerpt(unknown)} for words that are not mapped"
            )
        renamed = _word_map(data_file(block, "wordMap"))
        numbers = {word: numbers.get(renamed.get(word, unknown), numbers[unknown]) for word in numbers}
    return _Symbols(file.name, numbers, numbers.get(unknown), encoded(block.text("endSequence", "")))


def _word_map(file: DataFile) -> dict[bytes, bytes]:
    renamed = {}
    for line, text in file.lines():
        if len(pair := encoded(text).split()) != 2:
            raise file.fault(line, f"a word and its replacement were expected, not {excerpt(text)}")
        renamed[pair[0]] = pair[1]
    return renamed


class _TaggedReader(LineReader):
    """A sentence ends at a blank line, or with the last word or the last tag."""

    def __init__(
        self, file: DataFile, parts: Sequence[_Part], last_word: bytes, last_tag: bytes, settings: Settings
    ) -> None:
        self._parts, self._last_word, self._last_tag = parts, last_word, last_tag
        super().__init__(file, settings)
        self.streams = [Stream(part.name, (part.size,), True, settings.dtype) for part in parts]

    def _ends_sentence(self, cells: list[bytes]) -> bool:
        return not cells or cells[0] == self._last_word or cells[-1] == self._last_tag

    def end_of_chunk(self, data: BinaryIO, start: int, end: int) -> int:
        while not self._ends_sentence(data.readline().split()):
            pass
        return data.tell()

    def _sentences(self, chunk: int) -> Iterator[dict[int, list[bytes]]]:
        """The cells of each line, by its number."""
        sentence = {}
        for number, line in enumerate([*self.text(chunk).splitlines(), b""]):
            if cells := line.split():
                sentence[number] = cells
            if sentence and self._ends_sentence(cells):
                yield sentence
                sentence = {}

    def read(self, chunk: int) -> Table:
        kept = []
        for sentence in self._sentences(chunk):
            faults = ((line, fault) for line, cells in sentence.items() if (fault := self._fault_in(cells)))
            if first := next(faults, None):
                self.settings.report(self.fault(chunk, *first))
            else:
                kept.append(list(sentence.values()))
        lengths = np.array(list(map(len, kept)), np.int64)
        return Table([Column(self._rows(part, kept), lengths) for part in self._parts])

    def _fault_in(self, cells: list[bytes]) -> str:
        if len(cells) < 2:
            return f"a word and a tag were expected, not {excerpt(cells[0])} alone"
        for part in self._parts:
            if part.symbols.unknown is None:
                for cell in cells[part.cells]:
                    if cell not in part.symbols.numbers:
                        return f"{excerpt(cell)} is not in {part.symbols.file_name}, which has no symbol for unk"
        return ""

    def _rows(self, part: _Part, sentences: Sequence[list[list[bytes]]]) -> Any:
        numbers, unknown = part.symbols.numbers, part.symbols.unknown or 0
        rows: _Bags = []
        for lines in sentences:
            bags = [sorted({numbers.get(cell, unknown) for cell in cells[part.cells]}) for cells in lines]
            rows += _in_context(bags, part.context, len(numbers))
        columns = np.array([column for row in rows for column in row], np.int32)
        starts = offsets(np.array(list(map(len, rows)), np.int64))
        return csr(np.ones(len(columns), self.settings.dtype), columns, starts, part.size)


def _in_context(bags: _Bags, context: Sequence[int], size: int) -> _Bags:
    """Each step's neighbours, side by side. Beyond the sentence, its first or last step stands in."""
    rows: _Bags = [[] for _ in bags]
    for step, row in enumerate(rows):
        for place, offset in enumerate(context):
            neighbour = min(max(step + offset, 0), len(bags) - 1)
            row += [place * size + number for number in bags[neighbour]]
    return rows
