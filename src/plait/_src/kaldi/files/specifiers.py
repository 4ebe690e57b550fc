"""Specifiers of tables, such as `ark,t:-` and `scp:feats.scp`."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from plait._src.base.errors import ArgumentError, PlaitError
from plait._src.base.messages import excerpt

_READING = {"ark", "scp", "b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_WRITING = {"ark", "scp", "b", "t", "f", "nf", "p"}


class Specifier(NamedTuple):
    options: tuple[str, ...]
    location: str

    @property
    def is_list(self) -> bool:
        return "ark" not in self.options

    def is_on(self, option: str, opposite: str = "") -> bool:
        """Of an option and its opposite, such as `s` and `ns`, the later counts."""
        given = [each for each in self.options if each in (option, opposite or "n" + option)]
        return given[-1:] == [option]

    def forgive(self, error: PlaitError) -> None:
        """Raise the error, unless the option `p` asks to go on without what it is about."""
        if not self.is_on("p"):
            raise error
        warnings.warn(error.message, stacklevel=2)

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
