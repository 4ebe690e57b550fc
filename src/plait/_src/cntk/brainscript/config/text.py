"""Text that remembers where each of its characters was typed, through includes and substitutions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from plait._src.base.errors import PlaitError
from plait._src.base.location import Location
from plait._src.base.memos import cached_property

COMMAND_LINE = "<command line>"
_LONGEST_QUOTATION = 120


@dataclass(frozen=True)
class Position:
    """A place in a file, counted from 1. On the command line, the line is the argument's number."""

    file: str
    line: int
    column: int
    line_text: str = field(default="", compare=False, repr=False)

    @property
    def location(self) -> Location:
        return Location(self.file, self.line)

    def __str__(self) -> str:
        if self.file == COMMAND_LINE:
            return f"command-line argument {self.line}, column {self.column}"
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> list[str]:
        """The line, and under it a mark at the column."""
        line = self.line_text.expandtabs(1).rstrip()
        start = max(len(line) - len(line.lstrip()), self.column - 1 - _LONGEST_QUOTATION // 2)
        if not line[start:]:
            return []
        return [f"  {line[start : start + _LONGEST_QUOTATION]}", f"  {' ' * (self.column - 1 - start)}^"]


class ConfigError(PlaitError, ValueError):
    """A mistake in a configuration, with the file, line and column."""

    def __init__(
        self, message: str, position: Position | None = None, *, notes: Iterable[str] = (), hint: str = ""
    ) -> None:
        place = [f"at {position}", *position.excerpt()] if position else []
        super().__init__(message, notes=[*place, *notes], hint=hint)
        self.position = position


class _File:
    def __init__(self, name: str, content: str) -> None:
        self.name, self.content = name, content

    @cached_property
    def _lines(self) -> tuple[list[str], list[int]]:
        lines = self.content.split("\n")
        return lines, [0, *accumulate(len(line) + 1 for line in lines[:-1])]

    def position(self, offset: int) -> Position:
        lines, starts = self._lines
        index = bisect_right(starts, offset) - 1
        return Position(self.name, index + 1, offset - starts[index] + 1, lines[index])


@dataclass(frozen=True, eq=False)
class Text:
    """A string made of runs. The run that begins at `starts[i]` was copied from `origins[i]`."""

    string: str
    starts: tuple[int, ...] = field(repr=False)
    origins: tuple[tuple[_File, int], ...] = field(repr=False)

    @staticmethod
    def of(content: str, file: str) -> Text:
        """The whole of a file."""
        return Text(content, (0,), ((_File(file, content), 0),))

    @staticmethod
    def join(parts: Iterable[Text]) -> Text:
        """One or more texts, end to end."""
        strings: list[str] = []
        starts: list[int] = []
        origins: list[tuple[_File, int]] = []
        length = 0
        for part in parts:
            strings.append(part.string)
            starts += [length + start for start in part.starts]
            origins += part.origins
            length += len(part.string)
        return Text("".join(strings), tuple(starts), tuple(origins))

    def position(self, offset: int = 0) -> Position:
        """Where the character at `offset` was typed."""
        run = max(bisect_right(self.starts, offset) - 1, 0)
        file, start = self.origins[run]
        return file.position(start + offset - self.starts[run])

    def slice(self, start: int, stop: int | None = None) -> Text:
        stop = len(self.string) if stop is None else stop
        first = bisect_right(self.starts, start) - 1
        end = max(bisect_right(self.starts, stop - 1), first + 1)
        file, offset = self.origins[first]
        return Text(
            self.string[start:stop],
            (0, *(each - start for each in self.starts[first + 1 : end])),
            ((file, offset + start - self.starts[first]), *self.origins[first + 1 : end]),
        )

    def strip(self) -> Text:
        start = len(self.string) - len(self.string.lstrip())
        return self.slice(start, max(start, len(self.string.rstrip())))

    def unquoted(self) -> Text:
        """Without the quotes, if it is one quoted string."""
        quoted = self.string.startswith('"') and self.string.find('"', 1) == len(self.string) - 1
        return self.slice(1, len(self.string) - 1) if quoted else self


def shortened(string: str) -> str:
    """A value as an error quotes it."""
    string = " ".join(string.split()) if "\n" in string else string
    return repr(string if len(string) <= _LONGEST_QUOTATION else string[: _LONGEST_QUOTATION - 3] + "...")
