"""Named arguments for native routines. A record is a dataclass whose fields are words, or other records.

Python fills one with what to pass, and native code reads the same class, with each word's value in its place.
The words travel in the order of the fields, so the names cost nothing when a routine is called.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, get_args


class Kind(enum.Enum):
    """What native code takes a word for. All but a number are addresses, and may be null."""

    NUMBER = enum.auto()
    ELEMENTS = enum.auto()
    """Of the type that the routine was compiled for."""
    INT32S = enum.auto()
    INT64S = enum.auto()
    FLOAT64S = enum.auto()


Number: TypeAlias = Annotated[Any, Kind.NUMBER]
Elements: TypeAlias = Annotated[Any, Kind.ELEMENTS]
Int32s: TypeAlias = Annotated[Any, Kind.INT32S]
Int64s: TypeAlias = Annotated[Any, Kind.INT64S]
Float64s: TypeAlias = Annotated[Any, Kind.FLOAT64S]


class Record:
    """`fields` has the kind of each word, and the class of each record within this one."""

    fields: ClassVar[dict[str, Kind | type[Record]]]

    def __init_subclass__(cls) -> None:
        cls.fields = {}
        for name, hint in inspect.get_annotations(cls, eval_str=True).items():
            if annotated := get_args(hint):
                _, kind = annotated
                cls.fields[name] = kind
            else:
                cls.fields[name] = hint


SomeRecord = TypeVar("SomeRecord", bound=Record)


def flattened(record: Record) -> list[Any]:
    """A record's words, in the order in which they travel."""
    words = []
    for name in record.fields:
        value = getattr(record, name)
        words += flattened(value) if isinstance(value, Record) else [value]
    return words


def filled(record: type[SomeRecord], next_word: Callable[[Kind], Any]) -> SomeRecord:
    """The reverse of `flattened`."""
    values = {}
    for name, field in record.fields.items():
        values[name] = next_word(field) if isinstance(field, Kind) else filled(field, next_word)
    return record(**values)
