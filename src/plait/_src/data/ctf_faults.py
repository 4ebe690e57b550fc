"""Saying what is wrong with a line of CTF text that the scanner has rejected."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from plait._src.base.messages import excerpt
from plait._src.base.text import NOT_TEXT, decoded
from plait._src.data.reader import Settings
from plait._src.data.streams import Declaration
from plait._src.engine.ir.types import FLOAT32

_WORD = re.compile(rb"[^ \t]+")
NUMBER = re.compile(rb"[+-]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?\d++)?")
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_INDEX_DIGITS = 12


class Fault(NamedTuple):
    text: str
    stream: Declaration | None = None
    hint: str = ""


def field_names(line: bytes) -> list[str]:
    return [decoded(name) for name in re.findall(rb"\|([^#| \t\r\n][^| \t\r\n]*)", line)]


def diagnose(line: bytes, streams: Mapping[bytes, Declaration], settings: Settings) -> Fault:
    return next(_faults(line, streams, settings), Fault(f"cannot read {excerpt(line)}"))


def _faults(line: bytes, streams: Mapping[bytes, Declaration], settings: Settings) -> Iterator[Fault]:
    if b"\0" in line or line.startswith((b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b")):
        yield Fault(NOT_TEXT)
    head, *fields = line.split(b"|")
    if not fields:
        yield Fault(f"the line {excerpt(line)} has no field", hint="Start a field with '|name', a comment with '|#'.")
    if (words := _WORD.findall(head)) and (len(words) > 1 or not (settings.is_joined or words[0].isdigit())):
        yield Fault(f"the sequence id {excerpt(head.strip())} is not a whole number")
    seen = set()
    for field in fields:
        if not field[:1].strip(b" \t"):
            yield Fault("a bar must be followed at once by the name of a field")
        name, *values = _WORD.findall(field)
        if (stream := streams.get(name)) is not None:
            if name in seen:
                yield Fault(f"the field {stream.field!r} appears twice")
            seen.add(name)
            for value in values:
                yield from _value_faults(value, stream, settings)
            if not stream.is_sparse and len(values) != stream.width:
                text = f"the field {stream.field!r} has {len(values)} values, but its size is {stream.width}"
                hint = "A dense field needs all its values, also the zeros. The line may have been cut short."
                yield Fault(text, stream, hint if len(values) < stream.width else "")


def _value_faults(word: bytes, stream: Declaration, settings: Settings) -> Iterator[Fault]:
    where = f"in the field {stream.field!r}"
    index, colon, number = word.rpartition(b":")
    if colon and not stream.is_sparse:
        yield Fault(
            f"{excerpt(word)} {where} is not a number", stream, f"For index:value pairs, set {settings.wording.sparse}."
        )
    if stream.is_sparse:
        if not index.isdigit():
            hint = "" if colon else f"For plain values, set {settings.wording.dense}."
            yield Fault(f"{excerpt(word)} {where} is not a pair index:value with an index from 0", stream, hint)
        if len(digits := index.lstrip(b"0") or b"0") > _INDEX_DIGITS or int(digits) >= stream.width:
            yield Fault(f"the index {excerpt(index)} {where} is not below its size, {stream.width}", stream)
    if not NUMBER.fullmatch(number):
        hint = "Write decimals with a point, and put spaces between values." if b"," in number else ""
        yield Fault(f"{excerpt(word)} {where} is not a finite number", hint=hint)
    if abs(float(number)) >= (_FLOAT32_OVERFLOW if settings.dtype == FLOAT32 else math.inf):
        yield Fault(f"{excerpt(word)} {where} is too large for {settings.dtype}")
