"""Opening data files, and naming places in them."""

from __future__ import annotations

import csv
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.messages import excerpt
from plait._src.base.text import NOT_TEXT, text_stream, without_mark

_LONGEST_LINE = 1 << 16


class DataFile:
    """A file that is still found after the working folder has changed."""

    def __init__(self, name: Any) -> None:
        if not isinstance(name, str | os.PathLike):
            raise ArgumentError(f"the name of a file was expected, not {name!r}")
        self.name: str = os.fspath(name)
        self.path = os.path.abspath(name)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb") as file:
                yield file
        except OSError as cause:
            raise DataError(f"cannot read {self.name}: {cause.strerror or cause}") from None

    def between(self, start: int, end: int) -> bytes:
        """Bytes that the file is known to have had."""
        with self.open() as data:
            data.seek(start)
            content = data.read(end - start)
        if len(content) < end - start:
            raise DataError(f"{self.name} has become shorter since it was opened")
        return content

    def lines(self) -> Generator[tuple[int, str]]:
        """The number and stripped text of each line that is not blank. For files of names, whose lines are short."""
        with self.open() as data, text_stream(data) as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line:
                    raise self.fault(number, NOT_TEXT)
                if len(line) == _LONGEST_LINE:
                    raise self.fault(number, f"a line must be shorter than {_LONGEST_LINE:,} characters")
                if text := without_mark(line).strip():
                    yield number, text

    def resolve(self, name: str) -> str:
        """A path that is written in this file, where a leading "..." stands for its folder."""
        if name.startswith(("...\\", ".../")):
            return os.path.join(os.path.dirname(self.path), *name[4:].replace("\\", "/").split("/"))
        return os.path.abspath(name)

    def fault(self, line: int, text: str, *, notes: Iterable[str] = (), hint: str = "") -> DataError:
        return DataError(f"{self.name}:{line}: {text}", notes=notes, hint=hint)


def data_files(names: Any) -> list[DataFile]:
    listed = names if isinstance(names, list | tuple) else [names]
    return [name if isinstance(name, DataFile) else DataFile(name) for name in listed]


def read_labels(file: DataFile, notes: Iterable[str] = ()) -> dict[str, int]:
    """The class of each label, from a file with a label on each line."""
    classes: dict[str, int] = {}
    for number, label in file.lines():
        if label in classes:
            raise file.fault(number, f"the label {excerpt(label)} is listed twice")
        classes[label] = len(classes)
    if not classes:
        raise DataError(f"{file.name} lists no label", notes=notes)
    return classes


def cells(line: str) -> list[str]:
    """What stands between the tabs, without quotes. A cell may hold spaces, or be empty. An overlong one gives none."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter="\t", skipinitialspace=True))]
    except csv.Error:
        return []


def natural_number(text: str) -> int | None:
    """A whole number that is not negative, however it is spelt."""
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number >= 0 and number.is_integer() and "_" not in text else None


def normal_key(key: str) -> str:
    """Numbers are the same key with and without leading zeros."""
    return (key.lstrip("0") or "0") if key.isdigit() else key
