"""Kaldi's names for places to read and write: a path, `path:offset`, `-`, `command |` and `| command`.

A command runs only where the caller vouches that the user typed it, never when its name came out of a file.
"""

from __future__ import annotations

import os
import re
import shutil
import stat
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
_READER_LEFT = 141
"""A shell's status for a program that was stopped by SIGPIPE."""


def is_command(name: str) -> bool:
    return name.strip().startswith("|") or name.strip().endswith("|")


def is_pipe(name: str) -> bool:
    """Whether another program may read it as it is written."""
    return name in STANDARD_STREAM or is_command(name) or Path(name).is_fifo()


def split_offset(name: str) -> tuple[str, int | None]:
    match = _OFFSET.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def refuse_command(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{excerpt(name)} is a command, and Plait runs none that a file names",
        hint="Run it yourself and name its result, or type it on the command line.",
    )


def _shell_for(command: str) -> list[str] | str:
    """Without `pipefail`, a program that dies early in a pipeline would pass for the end of its data."""
    bash = sys.platform != "win32" and shutil.which("bash")
    return [bash, "--posix", "-o", "pipefail", "-c", command] if bash else command


def _failed(command: str, status: int) -> DataError:
    reason = f"failed with status {status}" if status else "ended before it had read all of its input"
    return DataError(f"the command {command.strip()!r} {reason}")


@contextmanager
def _from_command(command: str) -> Iterator[IO[bytes]]:
    words = _shell_for(command)
    with subprocess.Popen(words, shell=isinstance(words, str), stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout
        while process.stdout.read(1 << 16):
            pass
    # All was read here, so the reader that left was one of the pipeline's own, such as `head`.
    if process.returncode not in (0, _READER_LEFT):
        raise _failed(command, process.returncode)


@contextmanager
def _to_command(command: str) -> Iterator[IO[bytes]]:
    words = _shell_for(command)
    process = subprocess.Popen(words, shell=isinstance(words, str), stdin=subprocess.PIPE)
    try:
        with process:
            assert process.stdin
            yield process.stdin
    except BrokenPipeError:
        raise _failed(command, process.wait()) from None
    if process.returncode:
        raise _failed(command, process.returncode)


@contextmanager
def _plain_input(path: FilePath, offset: int | None = None) -> Iterator[IO[bytes]]:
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
        source = _plain_input(as_path(name))
    elif is_command(name):
        if not may_run:
            raise refuse_command(name)
        source = _from_command(name.strip().removesuffix("|"))
    elif name in STANDARD_STREAM and may_run:
        yield sys.stdin.buffer
        return
    else:
        source = _plain_input(*split_offset(name))
    with source as stream:
        yield stream


def _span(stream: IO[bytes]) -> tuple[int, int] | None:
    try:
        status = os.fstat(stream.fileno())
    except OSError:  # It is in memory.
        return None
    return (stream.tell(), status.st_size) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def reader_at(name: FilePath, may_run: bool) -> Iterator[Reader]:
    with input_stream(name, may_run) as stream:
        yield Reader(stream, os.fspath(name), _span(stream))


@contextmanager
def reader_of(name: FilePath, may_run: bool) -> Iterator[Reader]:
    """A reader at the start of the one object that `name` holds."""
    with reader_at(name, may_run) as reader:
        reader.begin()
        yield reader


@contextmanager
def output_stream(name: FilePath, may_run: bool) -> Iterator[IO[bytes]]:
    """A file is replaced only if the block ends without an error."""
    if isinstance(name, str) and is_command(name):
        if not may_run:
            raise refuse_command(name)
        with _to_command(name.strip().removeprefix("|")) as stream:
            yield stream
    elif name in STANDARD_STREAM and may_run:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(name) as file:
            yield file
