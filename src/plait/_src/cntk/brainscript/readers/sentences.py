"""`LMSequenceReader`: a sentence on each line, as one-hot words and the words that follow them."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.lines import LineReader, word_numbers
from plait._src.cntk.brainscript.readers.request import Request, data_file, is_label_block, stream_blocks
from plait._src.data.files import DataFile, natural_number
from plait._src.data.reader import Reader, Settings, Stream
from plait._src.data.tables import Column, Table
from plait._src.engine.ir.types import Array, DType
from plait._src.engine.runtime.sparse_rows import LARGEST_INDEX, csr, offsets, runs

_MOST_NOISE_WORDS = 1 << 16
_CACHE_KEYS = "sectionType", "elementSize", "wrecords", "mapping", "category"
_MARK_KEYS = "beginSequence", "endSequence"
"""CNTK's reader takes the marks from the text too, and never adds them."""


class _WordClasses(NamedTuple):
    """A file of lines `number count word class`, in which the words of a class have consecutive numbers."""

    name: str
    numbers: Mapping[bytes, int]
    counts: Array
    classes: Array

    @staticmethod
    def read(file: DataFile) -> _WordClasses:
        entries: dict[int, tuple[bytes, int, int]] = {}
        for line, text in file.lines():
            cells = text.split()
            numbers = [natural_number(cells[n]) for n in (0, 1, 3)] if len(cells) == 4 else []
            if len(whole := [n for n in numbers if n is not None and n < 2**62]) < 3:
                raise file.fault(line, f"a number, a count, a word and a class were expected, not {excerpt(text)}")
            if whole[0] in entries:
                raise file.fault(line, f"the number {whole[0]} is listed twice")
            entries[whole[0]] = encoded(cells[2]), whole[1], whole[2]
        if not entries or max(entries) >= len(entries):
            raise DataError(f"{file.name} must number its words from 0, without gaps")
        words, counts, classes = zip(*(entries[n] for n in range(len(entries))), strict=True)
        return _WordClasses(file.name, {word: n for n, word in enumerate(words)}, np.array(counts), np.array(classes))


class _Vocabulary(NamedTuple):
    name: str
    numbers: Mapping[bytes, int]
    size: int
    unknown: int
    """The number of the word that stands for all others, or -1."""


class _Words(NamedTuple):
    """A stream: all the words of a sentence but `first` at its start and `last` at its end."""

    stream: Stream
    vocabulary: _Vocabulary
    first: int
    last: int


def open_sentences(block: Block, request: Request) -> Sequence[Reader]:
    file, parts = data_file(block, "file"), stream_blocks(block)
    for part in parts:
        part.ignore("dim", "labelDim", "labelMappingFile", "mode", "noise_number", *_CACHE_KEYS, *_MARK_KEYS)
    labels = sorted(filter(is_label_block, parts), key=lambda part: part.name.lower())
    features = [part for part in parts if part.has("dim", inherit=False) and part not in labels]
    if len(labels) != 2:
        raise block.error(
            f"LMSequenceReader needs two blocks with a labelType, but there are {len(labels)}",
            hint='In alphabetical order, they describe the input ("category") and the output ("nextWord" or "none").',
        )
    source, target = labels
    source.choice("labelType", ["category"], "category", inherit=False)
    kind = target.choice("labelType", ("nextWord", "category", "none"), "category", inherit=False)
    classes = _WordClasses.read(data_file(block, "wordclass")) if block.text("wordclass", "") else None
    vocabulary, dtype, has_targets = _vocabulary(source, classes), request.settings.dtype, kind != "none"
    streams = [
        _Words(_one_hot_stream(part.name, vocabulary.size, dtype), vocabulary, 0, has_targets)
        for part in features
        if request.wants(part)
    ]
    if has_targets and request.wants(target):
        targets = _vocabulary(target, classes) if kind == "category" else vocabulary
        stream = _target_stream(target, features[0] if features else block, targets, classes, request)
        streams.append(_Words(stream, targets, 1, 0))
    return [_SentenceReader(file, streams, request.settings)] if streams else []


def _vocabulary(part: Block, classes: _WordClasses | None) -> _Vocabulary:
    """The word classes stand in for a mapping file that does not exist."""
    if classes and not (part.has("labelMappingFile") and os.path.exists(part.value("labelMappingFile").file_name())):
        name, numbers = classes.name, classes.numbers
    else:
        mapping = data_file(part, "labelMappingFile")
        name, numbers = mapping.name, word_numbers(mapping)
    count = max(numbers.values()) + 1
    size = part.integer("labelDim", 0, minimum=0, maximum=LARGEST_INDEX, inherit=False) or count
    if size < count:
        raise part.value("labelDim").error(f"{name} lists {count} words")
    return _Vocabulary(name, numbers, size, numbers.get(encoded(part.text("unk", "<unk>")), -1))


def _target_stream(
    target: Block, options: Block, vocabulary: _Vocabulary, classes: _WordClasses | None, request: Request
) -> Stream:
    """The next word: one-hot, or as its number if the input has one value, or with what `mode` adds to the number."""
    size, dtype = request.size_of(target), request.settings.dtype
    mode = options.choice("mode", ("softmax", "class", "nce"), "class" if classes and size == 4 else "softmax")
    if mode == "softmax" and size != 1:
        return _one_hot_stream(target.name, vocabulary.size, dtype)
    if mode == "softmax":
        return Stream(target.name, (1,), False, dtype, finish=functools.partial(_as_number, dtype))
    if classes is None or len(classes.counts) <= max(vocabulary.numbers.values()):
        raise options.value("mode").error("that needs a wordclass file that lists every word")
    if mode == "class":
        return Stream(
            target.name, (4,), False, dtype, finish=functools.partial(_looked_up, _class_rows(classes, dtype))
        )
    count = options.integer("noise_number", minimum=1, maximum=_MOST_NOISE_WORDS)
    weights = np.maximum(classes.counts, 1).astype(float)
    pairs = np.stack([np.arange(len(weights)), np.log(weights / weights.sum())], 1).astype(dtype)
    finish = functools.partial(_with_noise, pairs, weights.cumsum(), count)
    return Stream(target.name, (2 * (count + 1),), False, dtype, finish=finish)


def _class_rows(classes: _WordClasses, dtype: DType) -> Array:
    """For each word: its number, its class, and the first word of that class and of the next."""
    if (np.diff(classes.classes) < 0).any():
        raise DataError(f"{classes.name} must number its words class by class")
    ends = [classes.classes.searchsorted(classes.classes, side) for side in ("left", "right")]
    return np.stack([np.arange(len(classes.classes)), classes.classes, *ends], 1).astype(dtype)


def _one_hot_stream(name: str, size: int, dtype: DType) -> Stream:
    return Stream(name, (size,), True, dtype, finish=functools.partial(_one_hot, size, dtype))


def _one_hot(size: int, dtype: DType, column: Column, rows: Array, seed: int, draws: Array) -> Any:
    return csr(np.ones(len(rows), dtype), column.rows[rows], np.arange(len(rows) + 1), size)


def _as_number(dtype: DType, column: Column, rows: Array, seed: int, draws: Array) -> Any:
    return column.rows[rows, None].astype(dtype)


def _looked_up(table: Array, column: Column, rows: Array, seed: int, draws: Array) -> Any:
    return table[column.rows[rows]]


def _with_noise(pairs: Array, totals: Array, count: int, column: Column, rows: Array, seed: int, draws: Array) -> Any:
    """The word and its log frequency, then each of some words drawn by frequency and minus its log frequency."""
    picks = np.random.default_rng([seed, int(rows[0])]).random((len(rows), count)) * totals[-1]
    noise = pairs[totals.searchsorted(picks)] * np.array([1, -1], pairs.dtype)
    return np.hstack([pairs[column.rows[rows]], noise.reshape(len(rows), -1)])


class _SentenceReader(LineReader):
    """Words are held as numbers, and only become one-hot rows for a minibatch."""

    def __init__(self, file: DataFile, parts: Sequence[_Words], settings: Settings) -> None:
        super().__init__(file, settings)
        self._parts, self.streams = parts, [part.stream for part in parts]

    def read(self, chunk: int) -> Table:
        sentences = [line.split() for line in self.text(chunk).splitlines()]
        lengths = np.array(list(map(len, sentences)), np.int64)
        starts, words = offsets(lengths), list(itertools.chain(*sentences))
        kept = lengths > max(part.first + part.last for part in self._parts)
        # A lone word has no next one, so it is no sample. Among written results, though, the later ones would move up.
        for line in np.flatnonzero(~kept & (lengths > 0)).tolist() if self.settings.keeps_keys else ():
            self.settings.report(self.fault(chunk, line, "the line has one word, and so no next word to predict"))
        lines, columns = np.flatnonzero(kept), []
        for _, vocabulary, first, last in self._parts:
            counts = lengths[lines] - first - last
            places = runs(starts[lines] + first, counts)
            numbers = np.array(list(map(vocabulary.numbers.get, words, itertools.repeat(vocabulary.unknown))), np.int32)
            for place in places[numbers[places] < 0].tolist():
                if kept[line := int(starts.searchsorted(place, "right")) - 1]:
                    kept[line] = False
                    self.settings.report(self._unknown(chunk, line, words[place], sentences[line], vocabulary))
            columns.append(Column(numbers[places], counts))
        return Table(columns).where(kept[lines])

    def _unknown(self, chunk: int, line: int, word: bytes, sentence: list[bytes], vocabulary: _Vocabulary) -> DataError:
        hint = "Add it there, or set unk to a listed word that stands for all others."
        if any(other.startswith(b"|") for other in sentence[:2]):
            hint = 'The file seems to be in the CNTK text format, which needs readerType = "CNTKTextFormatReader".'
        return self.fault(chunk, line, f"the word {excerpt(word)} is not in {vocabulary.name}", hint=hint)
