"""Reading whole files, and naming them in errors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from plait._src.base.errors import ArgumentError, DataError, PlaitError

FilePath: TypeAlias = str | os.PathLike[str]
"""A file's name, as a string or a `Path`."""
Source: TypeAlias = FilePath | bytes | bytearray | memoryview


class MissingFileError(DataError, FileNotFoundError):
    """A model, checkpoint or weights file that does not exist."""


def path_text(path: FilePath) -> str:
    """The name as it was spelt, which `Path` would tidy."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a file's name must be a string or a path, not {type(path).__name__}")
    return os.fspath(path)


def as_path(path: FilePath) -> Path:
    return Path(path_text(path))


def existing_file(path: FilePath) -> Path:
    if not os.path.exists(file := as_path(path)):
        raise MissingFileError(f"there is no file {os.fspath(path)!r}")
    if file.is_dir():
        raise DataError(f"{os.fspath(path)!r} is a folder, not a file")
    return file


def read_bytes(source: Source) -> bytes:
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else existing_file(source).read_bytes()


def source_name(source: Source) -> str:
    return "<bytes>" if isinstance(source, bytes | bytearray | memoryview) else os.fspath(source)


@contextmanager
def reading(source: Source, verb: str = "read") -> Iterator[None]:
    """Put the file's name in front of any error about its contents."""
    try:
        yield
    except PlaitError as error:
        error.message = f"cannot {verb} {source_name(source)!r}: {error.message}"
        error.args = (error.message,)
        raise


def damaged(reason: str) -> DataError:
    return DataError(f"the file is damaged or truncated: {reason}", hint="Copy or save it again.")
