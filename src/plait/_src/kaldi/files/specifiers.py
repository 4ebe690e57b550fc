"""Specifiers of tables, such as `ark,t:-` and `scp:feats.scp`, and the lists that `scp` names."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.messages import excerpt
from plait._src.kaldi.locations import input_stream, refuse_command

_READING = {"ark", "scp", "b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_WRITING = {"ark", "scp", "b", "t", "f", "nf", "p"}


class Specifier(NamedTuple):
    options: tuple[str, ...]
    location: str

    @property
    def is_list(self) -> bool:
        return "ark" not in self.options

    def __str__(self) -> str:
        return f"{','.join(self.options)}:{self.location}"


def parse_specifier(text: str, writing: bool = False) -> Specifier:
    head, colon, location = text.partition(":")
    options = tuple(option.strip() for option in head.split(","))
    kinds = [option for option in options if option in ("ark", "scp")]
    is_pair = writing and kinds == ["ark", "scp"] and "," in location
    if not colon or not (_WRITING if writing else _READING).issuperset(options) or not (len(kinds) == 1 or is_pair):
        examples = "ark:FILE, ark,t:- or ark,scp:FILE,LIST" if writing else "ark:FILE, scp:LIST or 'ark:COMMAND |'"
        raise ArgumentError(f"{excerpt(text)} does not specify a table", hint=f"Write, for example, {examples}.")
    return Specifier(options, location.strip())


def read_list(location: str) -> list[tuple[str, str]]:
    """Each key of an `scp` list, and where its object is. None of those places may be a command."""
    with input_stream(location, may_run=True) as stream:
        lines = stream.read().decode("utf-8-sig", "surrogateescape").splitlines()
    entries = []
    for number, line in enumerate(lines, 1):
        if len(words := line.strip().split(None, 1)) == 1 or "\0" in line:
            raise DataError(f"{location}:{number}: expected a key and a file, found {excerpt(line)}")
        if words:
            if "|" in words[1]:
                error = refuse_command(words[1])
                raise DataError(f"{location}:{number}: {error.message}", hint=error.hint)
            entries.append((words[0], words[1]))
    return entries


def without_range(place: str) -> str:
    return place.partition("[")[0] if place.endswith("]") else place
