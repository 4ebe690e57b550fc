"""Tables of a component's fields, from which it is both read and written.

Fields are read in any order, and those with defaults may be absent. That covers the layouts of older versions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.kaldi.tokens import Array, Reader, Writer

EMPTY: Array = np.zeros(0, np.float32)


class Misfit(Exception):
    """Settings that contradict each other. Whoever catches this adds the place that they came from."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Misfit(message)


@dataclass(frozen=True)
class Kind:
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], None]


def _pairs(reader: Reader) -> list[tuple[int, int]]:
    values = reader.integers(2)
    return list(zip(values[::2], values[1::2], strict=True))


def _single(reader: Reader) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(reader.real()))


INTEGER = Kind(Reader.integer, Writer.integer)
REAL = Kind(_single, Writer.real)
DOUBLE = Kind(Reader.real, Writer.double)
FLAG = Kind(Reader.flag, Writer.flag)
PRESENT = Kind(lambda reader: True, lambda writer, value: None)
INTEGERS = Kind(Reader.integers, Writer.integers)
PAIRS = Kind(_pairs, Writer.integers)
VECTOR = Kind(Reader.vector, Writer.vector)
MATRIX = Kind(Reader.matrix, Writer.matrix)


@dataclass(frozen=True)
class Field:
    """A tag, and the attributes whose values follow it. With no `names`, it is an old field whose value is dropped.

    A `sparing` field is left out while it has the class's default, and any field is left out unless `when` holds.
    """

    tag: str
    kind: Kind
    names: str = ""
    sparing: bool = False
    when: Callable[[Any], bool] = lambda component: True

    def is_written(self, owner: object) -> bool:
        if self.sparing and getattr(owner, self.names) == getattr(type(owner), self.names):
            return False
        return bool(self.names) and self.when(owner)


def old_field(tag: str, kind: Kind, names: str) -> Field:
    """A field that is read and never written."""
    return Field(tag, kind, names, when=lambda component: False)


def read_fields(owner: object, fields: Sequence[Field], reader: Reader, ends: Sequence[str]) -> None:
    by_tag = {field.tag: field for field in fields}
    while (tag := reader.peek()) not in ends:
        if tag not in by_tag:
            raise reader.unexpected(f"a field or {ends[0]}")
        field = by_tag[reader.token()]
        if not field.names:
            field.kind.read(reader)
        for name in field.names.split():
            setattr(owner, name, field.kind.read(reader))
    for field in fields:
        if not all(hasattr(owner, name) for name in field.names.split()):
            raise reader.unexpected(field.tag)
    reader.token()


def write_fields(owner: object, fields: Sequence[Field], writer: Writer) -> None:
    for field in fields:
        if field.is_written(owner):
            writer.token(field.tag)
            for name in field.names.split():
                field.kind.write(writer, getattr(owner, name))
