"""Writing tables. Files take their places only if the block ends without an error. Pipes get each entry at once."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.messages import excerpt
from plait._src.base.outputs import replacing, replacing_indexed, replacing_together
from plait._src.base.text import encoded
from plait._src.kaldi.files.lists import lines_by_key
from plait._src.kaldi.files.specifiers import Specifier, parse_specifier
from plait._src.kaldi.locations import STANDARD_STREAM, is_pipe, output_stream, split_offset
from plait._src.kaldi.tokens import Array, Writer

Write: TypeAlias = Callable[[Writer, Array], None]
Put: TypeAlias = Callable[[str, Array], None]
_WriteObject: TypeAlias = Callable[[IO[bytes], Array], None]


@contextmanager
def _archive(specifier: Specifier, write: _WriteObject) -> Iterator[Put]:
    flushes = "nf" not in specifier.options
    with output_stream(specifier.location, may_run=True) as stream:

        def put(key: str, value: Array) -> None:
            stream.write(encoded(f"{key} "))
            write(stream, value)
            if flushes:
                stream.flush()

        yield put


@contextmanager
def _put_back_on_error(path: Path) -> Iterator[None]:
    """For a file that the block replaces before its last step. Windows cannot replace one that is held open."""
    if not path.exists():
        try:
            yield
        except BaseException:
            path.unlink(missing_ok=True)
            raise
    elif not path.is_file() or sys.platform == "win32":
        yield
    else:
        with path.open("rb") as old:
            try:
                yield
            except BaseException:
                if not os.path.samestat(os.fstat(old.fileno()), path.stat()):
                    with replacing(path) as file:
                        shutil.copyfileobj(old, file)
                raise


@contextmanager
def _indexed_file(archive: str, index: str, index_for: Callable[[str], bytes]) -> Iterator[IO[bytes]]:
    if not is_pipe(index):
        with replacing_indexed(archive, index, index_for) as file:
            yield file
        return
    # Whoever reads the list opens the archive at once, and must not find the old one.
    with _put_back_on_error(Path(archive).resolve()), output_stream(index, may_run=True) as pipe:
        with replacing(archive) as file:
            yield file
        pipe.write(index_for(archive))


@contextmanager
def _archive_and_list(specifier: Specifier, write: _WriteObject) -> Iterator[Put]:
    archive, index = (name.strip() for name in specifier.location.split(",", 1))
    if is_pipe(archive):
        raise ArgumentError(f"a list cannot refer into {excerpt(archive)}, which is not a file")
    offsets: list[tuple[str, int]] = []

    def index_for(path: str) -> bytes:
        return encoded("".join(f"{key} {path}:{offset}\n" for key, offset in offsets))

    with _indexed_file(archive, index, index_for) as file:

        def put(key: str, value: Array) -> None:
            file.write(encoded(f"{key} "))
            offsets.append((key, file.tell()))
            write(file, value)

        yield put


@contextmanager
def _listed_files(specifier: Specifier, write: _WriteObject) -> Iterator[Put]:
    """A file for each key, as a list names them."""
    lines = lines_by_key(specifier.location)
    for line in lines.values():
        if line.ranges is not None or split_offset(line.place)[1] is not None or line.place in STANDARD_STREAM:
            raise line.error(f"only a whole file can be written, and {excerpt(line.key)} names none")
    with replacing_together() as files:

        def put(key: str, value: Array) -> None:
            if key in lines:
                with files.open(lines[key].place) as file:
                    write(file, value)
            elif not specifier.is_on("p"):
                raise DataError(f"{specifier.location!r} names no file for {excerpt(key)}")

        yield put


def for_writing(text: str, write: Write) -> AbstractContextManager[Put]:
    """A function that adds a key and an object to the table. `write` is `Writer.matrix` or `Writer.vector`."""
    specifier = parse_specifier(text, writing=True)
    is_binary = not specifier.is_on("t", opposite="b")

    def write_object(stream: IO[bytes], value: Array) -> None:
        write(Writer(stream, is_binary), value)

    if specifier.is_list:
        return _listed_files(specifier, write_object)
    if "scp" in specifier.options:
        return _archive_and_list(specifier, write_object)
    return _archive(specifier, write_object)
