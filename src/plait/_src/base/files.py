"""Reading whole files, replacing them atomically, and naming them in errors."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from plait._src.base.errors import ArgumentError, DataError, PlaitError

FilePath: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "FilePath | bytes | bytearray | memoryview"


class MissingFileError(DataError, FileNotFoundError):
    """A model, checkpoint or weights file that does not exist."""


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a file's name must be a string or a path, not {type(path).__name__}")
    return Path(path)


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


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has ended and all of it is on disk."""
    target = as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise DataError(f"cannot save to {os.fspath(path)!r}, which is not an ordinary file")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
