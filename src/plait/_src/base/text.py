"""Text, which is UTF-8 in every file. Bytes that are not survive the round trip, as file names must."""

from __future__ import annotations

import codecs
import io
from typing import IO

NOT_TEXT = "this is not UTF-8 text; if it is UTF-16 or compressed, convert it"
"""What a reader says on meeting a zero byte."""
_READING, _WRITING, _OTHER_BYTES = "utf-8-sig", "utf-8", "surrogateescape"
_BLANKS = b" " * len(codecs.BOM_UTF8)


def decoded(data: bytes | bytearray | memoryview) -> str:
    """The text of a file, a line or a word, without a leading byte order mark."""
    return str(data, _READING, _OTHER_BYTES)


def without_mark(line: str) -> str:
    """Where files were joined, any line may start with a byte order mark."""
    return line.removeprefix("\ufeff")


def encoded(text: str) -> bytes:
    return text.encode(_WRITING, _OTHER_BYTES)


def text_stream(stream: IO[bytes]) -> io.TextIOWrapper:
    """Read as `decoded` does, with any line end as a line feed. Closing it closes the stream."""
    return io.TextIOWrapper(stream, _READING, _OTHER_BYTES)


def marks_as_blanks(data: bytes) -> bytes:
    """For parsers that scan bytes, and count their places. Files that were joined have byte order marks inside."""
    return data.replace(codecs.BOM_UTF8, _BLANKS) if codecs.BOM_UTF8[0] in data else data
