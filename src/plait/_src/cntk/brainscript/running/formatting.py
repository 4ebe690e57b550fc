"""A node's values as text, laid out by the keys of a `format` block."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.cntk.brainscript.config import Block
from plait._src.data.files import DataFile
from plait._src.engine.ir.types import Array
from plait._src.model.graph.variable import Variable

_TYPES = ("real", "category", "sparse")
_PUNCTUATION = {
    "elementSeparator": " ",
    "sampleSeparator": "\n",
    "sequencePrologue": "",
    "sequenceEpilogue": "\n",
    "sequenceSeparator": "",
    "prologue": "",
    "epilogue": "",
}
_PRECISION = re.compile(r"[-+ 0]?[0-9]{0,2}(\.[0-9]{0,2})?")
_PRECISION_RULE = "it must be a width and a number of decimals, such as .4 or 8.3"
_ESCAPE = re.compile(r"\\[ntrs]|%[sdnxk]")
_CHARACTERS = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\s": " "}


@dataclass(frozen=True)
class Place:
    """What the `%` escapes stand for."""

    node: str
    shape: tuple[int, ...]
    """Column-major."""
    minibatch: int = 0
    sequence: int = 0
    key: str = ""
    steps: int = 1


@dataclass(frozen=True)
class Format:
    type: str = "real"
    transpose: bool = True
    precision: str = ""
    labels: Sequence[str] = ()
    punctuation: Mapping[str, str] = field(default_factory=_PUNCTUATION.copy)

    @staticmethod
    def of_block(block: Block) -> Format:
        precision, mapping = block.find("precisionFormat"), block.find("labelMappingFile")
        if precision and not _PRECISION.fullmatch(precision.text()):
            raise precision.error(_PRECISION_RULE)
        kind = block.choice("type", _TYPES, "real")
        return Format(
            kind,
            block.flag("transpose", True),
            precision.text() if precision else "",
            _labels(mapping.existing_file()) if mapping and mapping.text() and kind != "real" else (),
            {key: block.text(key, default) for key, default in _PUNCTUATION.items()},
        )

    @staticmethod
    def of_record(record: Mapping[str, Any]) -> Format:
        """From the `format` argument of BrainScript's `Trace`."""
        kind, precision = record.get("type", "real"), str(record.get("precisionFormat", ""))
        if kind not in _TYPES:
            raise ArgumentError(f"the format type of a Trace is {kind!r}, but it must be one of {', '.join(_TYPES)}")
        if not _PRECISION.fullmatch(precision):
            raise ArgumentError(f"the precisionFormat of a Trace is {precision!r}, but {_PRECISION_RULE}")
        mapping = record.get("labelMappingFile")
        return Format(
            kind,
            bool(record.get("transpose", True)),
            precision,
            _labels(mapping) if mapping and kind != "real" else (),
            {key: str(record.get(key, default)) for key, default in _PUNCTUATION.items()},
        )

    def mark(self, key: str, place: Place) -> str:
        """One piece of punctuation, with its escapes filled in."""
        if not _ESCAPE.search(pattern := self.punctuation[key]):
            return pattern
        meanings = _CHARACTERS | {
            "%s": place.node,
            "%d": str(place.sequence),
            "%n": str(place.minibatch),
            "%x": " ".join(map(str, (*place.shape, place.steps))),
            "%k": place.key,
        }
        return _ESCAPE.sub(lambda escape: meanings[escape.group()], pattern)

    def sequence(self, samples: Array, place: Place) -> str:
        """`samples` has a row for each step."""
        place = replace(place, steps=len(samples))
        within, between = self.mark("elementSeparator", place), self.mark("sampleSeparator", place)
        body = between.join(within.join(row) for row in self._rows(samples, place.shape))
        return self.mark("sequencePrologue", place) + body + self.mark("sequenceEpilogue", place)

    def _rows(self, samples: Array, shape: tuple[int, ...]) -> Iterator[Sequence[str]]:
        number, width = f"%{self.precision}f", samples.shape[1]
        if self.type == "category":
            winners = (width - 1 - samples[:, ::-1].argmax(axis=1)).tolist()
            names = [self.labels[n] if len(self.labels) == width else str(n) for n in winners]
            yield from ([name] for name in names) if self.transpose else [names]
        elif self.type == "real":
            yield from ([number % (x or 0) for x in row] for row in (samples if self.transpose else samples.T).tolist())
        else:
            entries = []
            for step, index in (np.argwhere(samples.T)[:, ::-1] if self.transpose else np.argwhere(samples)).tolist():
                value = "" if samples[step, index] == 1 else number % samples[step, index]
                entries.append(f"{value}[{self._index(index, shape)}{f';{step}' if len(samples) > 1 else ''}]")
            yield from ([entry] for entry in entries) if self.transpose else [entries]

    def _index(self, flat: int, shape: tuple[int, ...]) -> str:
        indices = map(int, np.unravel_index(flat, shape, order="F"))
        return ",".join(
            f"{index}={self.labels[index]}" if size == len(self.labels) else str(index)
            for index, size in zip(indices, shape, strict=True)
        )


def _labels(path: str) -> list[str]:
    return [label for _, label in DataFile(path).lines()]


def column_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(reversed(shape)) or (1,)


def as_sequences(node: Variable, values: Any) -> list[Array]:
    """What evaluating a node gave, as a dense matrix for each sequence with a row for each step."""
    if not node.has_sequence_axis():
        rows = _dense(values)
        return list(rows.reshape(len(rows) if node.dynamic_axes else 1, 1, -1))
    sequences = map(_dense, values)
    return [steps.reshape(len(steps), int(np.prod(steps.shape[1:]))) for steps in sequences]


def _dense(values: Any) -> Array:
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)
