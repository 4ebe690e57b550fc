"""Kaldi's names for places to read and write: a path, `path:offset`, `-`, `command |` and `| command`.

A command runs only where the caller vouches that the user typed it, never when its name came out of a file.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.files import FilePath, as_path, existing_file
from plait._src.base.messages import excerpt
from plait._src.base.outputs import replacing
from plait._src.kaldi.tokens import Reader

STANDARD_STREAM = ("-", "")
_OFFSET = re.compile(r"(.+):([0-9]{1,18})")


def is_command(name: str) -> bool:
    return name.strip().startswith("|") or name.strip().endswith("|")


def refuse_command(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{excerpt(name)} is a command, and Plait runs none that a file names",
        hint="Run it yourself and name its result, or type it on the command line.",
    )


@contextmanager
def _piped(command: str, writing: bool) -> Iterator[IO[bytes]]:
    ends = (subprocess.PIPE, None) if writing else (None, subprocess.PIPE)
    with subprocess.Popen(command, shell=True, stdin=ends[0], stdout=ends[1]) as process:
        stream = process.stdin or process.stdout
        assert stream is not None
        yield stream
        while not writing and stream.read(1 << 16):
            pass
    if process.returncode:
        raise DataError(f"the command {command.strip()!r} failed with status {process.returncode}")


@contextmanager
def _plain_input(path: FilePath, offset: int = 0) -> Iterator[IO[bytes]]:
    try:
        stream = existing_file(path).open("rb")
    except (OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(f"cannot open {excerpt(os.fspath(path))}: {getattr(error, 'strerror', error)}") from None
    with stream:
        if offset:
            stream.seek(min(offset, os.fstat(stream.fileno()).st_size))
        yield stream


@contextmanager
def input_stream(name: FilePath, may_run: bool) -> Iterator[IO[bytes]]:
    """`may_run` allows commands and standard input. A `Path` is always a file."""
    if not isinstance(name, str):
        source = _plain_input(name)
    elif is_command(name):
        if not may_run:
            raise refuse_command(name)
        source = _piped(name.strip().removesuffix("|"), writing=False)
    elif name in STANDARD_STREAM and may_run:
        yield sys.stdin.buffer
        return
    else:
        match = _OFFSET.fullmatch(name)
        source = _plain_input(match[1], int(match[2])) if match else _plain_input(name)
    with source as stream:
        yield stream


@contextmanager
def reader_of(name: FilePath, may_run: bool) -> Iterator[Reader]:
    """A reader at the start of the one object that `name` holds."""
    with input_stream(name, may_run) as stream:
        reader = Reader(stream, os.fspath(name))
        reader.begin()
        yield reader


@contextmanager
def output_stream(name: FilePath, may_run: bool) -> Iterator[IO[bytes]]:
    typed = name if may_run and isinstance(name, str) else None
    if typed in STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif typed and is_command(typed):
        with _piped(typed.strip().removeprefix("|"), writing=True) as stream:
            yield stream
    else:
        is_device = typed and Path(typed).exists() and not (Path(typed).is_file() or Path(typed).is_dir())
        with as_path(name).open("wb") if is_device else replacing(name) as file:
            yield file
