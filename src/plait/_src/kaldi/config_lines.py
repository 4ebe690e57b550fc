"""Lines of the form `kind key=value key=value`, in which networks, components and edits are written."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Generic, TypeVar, overload

from plait._src.base.errors import DataError, PlaitError
from plait._src.base.messages import excerpt, similar_names
from plait._src.base.text import NOT_TEXT, decoded, encoded, marks_as_blanks

_Value = TypeVar("_Value")
_Default = TypeVar("_Default")

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_KIND = re.compile(r"\s*([^\s=]+)(?:\s+|$)")
_KEY = re.compile(rf"\s*({NAME.pattern})=")
_NEXT_KEY = re.compile(r"\s[^\s=]*=")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_LARGEST_REAL = 3.4e38


class _Required(Enum):
    REQUIRED = 0


REQUIRED = _Required.REQUIRED


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text := text.strip()) or not -(2**31) <= int(text) < 2**31:
        raise ValueError
    return int(text)


def _integers(text: str) -> list[int]:
    return [_integer(item) for item in re.split("[,:]", text) if item.strip()]


def _real(text: str) -> float:
    if not abs(value := float(text)) <= _LARGEST_REAL:
        raise ValueError
    return value


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "t", "false", "f"):
        raise ValueError
    return text[0] in "tT"


class _Getter(Generic[_Value]):
    """Reads the values of one type from a line, and marks their keys as used."""

    def __init__(self, line: ConfigLine, convert: Callable[[str], _Value], expected: str) -> None:
        self._line, self._convert, self._expected = line, convert, expected

    @overload
    def __call__(self, key: str, default: _Required = ...) -> _Value: ...
    @overload
    def __call__(self, key: str, default: _Default) -> _Value | _Default: ...
    def __call__(self, key: str, default: Any = REQUIRED) -> Any:
        line = self._line
        line.asked.add(key)
        if key not in line.values:
            if default is REQUIRED:
                raise line.error(f"{line.kind or 'the line'} needs {key}=...", _nearest(key, line.unused()))
            return default
        try:
            return self._convert(line.values[key])
        except ValueError:
            raise line.error(f"{key} must be {self._expected}, not {excerpt(line.values[key])}") from None


def _nearest(key: str, others: Iterable[str]) -> str:
    matches = similar_names(key, others, cutoff=0.8)
    return f"Are {excerpt(key)} and {excerpt(matches[0])} meant to be the same key?" if matches else ""


class ConfigLine:
    """One line: `kind` is its first word, or empty if it starts with a key, and `where` is its file and number.

    `text`, `integer`, `real`, `flag` and `integers` each take a key and an optional default.
    """

    def __init__(self, content: str, where: str, may_repeat_keys: bool = True) -> None:
        self.content, self.where = content.strip(), where
        self.values: dict[str, str] = {}
        self.asked: set[str] = set()
        first = _KIND.match(self.content)
        self.kind = first[1] if first else ""
        position = first.end() if first else 0
        while position < len(self.content):
            position = self._parse_setting(position, may_repeat_keys)

    def _parse_setting(self, position: int, may_repeat_keys: bool) -> int:
        content = self.content
        if not (match := _KEY.match(content, position)):
            raise self.error(f"expected key=value, found {excerpt(content[position:].strip())}")
        key, begin = match[1], match.end()
        if content.startswith(("'", '"'), begin):
            if (end := content.find(content[begin], begin + 1)) < 0:
                raise self.error(f"the value of {key} lacks its closing {content[begin]}")
            value, end = content[begin + 1 : end], end + 1
        else:
            following = _NEXT_KEY.search(content, begin)
            end = following.start() if following else len(content)
            value = content[begin:end].strip()
        if self.values.setdefault(key, value) != value:
            if not may_repeat_keys:
                raise self.error(f"{excerpt(key)} is given twice, with different values")
            # xconfig writes such lines, when a layer's own default follows the options that its user gave.
            message = f"{excerpt(key)} is given twice; as in Kaldi, the first value counts"
            warnings.warn(f"{self.where}: {message}", stacklevel=1)
        return end

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __str__(self) -> str:
        return self.content

    @property
    def text(self) -> _Getter[str]:
        return _Getter(self, str, "text")

    @property
    def integer(self) -> _Getter[int]:
        return _Getter(self, _integer, "a whole number")

    @property
    def real(self) -> _Getter[float]:
        return _Getter(self, _real, "a finite number")

    @property
    def flag(self) -> _Getter[bool]:
        return _Getter(self, _flag, "true or false")

    @property
    def integers(self) -> _Getter[list[int]]:
        return _Getter(self, _integers, "whole numbers with commas between them")

    def error(self, message: str, hint: str | None = None) -> PlaitError:
        return DataError(f"{self.where}: {message}", hint=hint or "")

    def unused(self) -> list[str]:
        return [key for key in self.values if key not in self.asked]

    def finish(self) -> None:
        """Refuse the keys that nothing has asked for."""
        if unused := self.unused():
            names = ", ".join(map(excerpt, unused[:5]))
            raise self.error(f"{names} has no meaning on this line", _nearest(unused[0], self.asked))


def parse_lines(text: str, source: str) -> list[ConfigLine]:
    """The lines of `text`, less comments and blank lines. `source` names it in errors."""
    if "\0" in text:
        raise DataError(f"{source}: {NOT_TEXT}")
    lines = (decoded(line).partition("#")[0] for line in marks_as_blanks(encoded(text)).splitlines())
    return [ConfigLine(line, f"{source}:{number}") for number, line in enumerate(lines, 1) if line.strip()]
