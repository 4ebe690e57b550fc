"""Cutting text into assignments and array items, with brackets and quotes matched."""

from __future__ import annotations

import re
from collections.abc import Iterator

from plait._src.cntk.brainscript.config.text import ConfigError, Text, shortened

MAX_NESTING = 200
"""How deep brackets may nest, BrainScript's included."""

_CLOSERS = {"[": "]", "{": "}", "(": ")", '"': '"'}
_BRACKET = re.compile(r'[\[\]{}()"]')
_SPACE = re.compile(r"\s*")
_NEXT_ASSIGNMENT = re.compile(r"[ \t]*(?=[A-Za-z_][\w.]*[ \t]*=)")
# A sign, a decimal point, a relative path or the start of a name is part of the first item.
_OWN_SEPARATOR = re.compile(r"[`~!@%^&*|:;,?]|[-+](?![\d.])|\.(?![\d./\\])")


def group_end(text: Text, start: int) -> int:
    """The offset just past the bracket or quote that closes the one at `start`."""
    string, opened, offset = text.string, list[int](), start
    while found := _BRACKET.search(string, offset):
        mark, offset = found.group(), found.end()
        if mark == '"':
            offset = string.find('"', offset) + 1
            if not offset:
                raise ConfigError(
                    "this quote is never closed",
                    text.position(found.start()),
                    hint="A '#' after white space starts a comment, even between quotes.",
                )
        elif mark in _CLOSERS:
            opened.append(found.start())
            if len(opened) > MAX_NESTING:
                raise ConfigError(f"brackets nest more than {MAX_NESTING} deep", text.position(found.start()))
        elif not opened:
            raise ConfigError(f"this {mark!r} closes nothing", text.position(found.start()))
        elif mark != _CLOSERS[opener := string[opened[-1]]]:
            raise ConfigError(
                f"found {mark!r} where {_CLOSERS[opener]!r} was expected",
                text.position(found.start()),
                notes=[f"the open {opener!r} is at {text.position(opened[-1])}"],
            )
        else:
            opened.pop()
        if not opened:
            return offset
    raise ConfigError(f"this {string[opened[-1]]!r} is never closed", text.position(opened[-1]))


def is_group(text: Text, openers: str) -> bool:
    """Whether the whole text is one bracketed group."""
    return text.string.startswith(tuple(openers)) and group_end(text, 0) == len(text.string)


def contents(group: Text, separator: str) -> tuple[Text, str]:
    """What stands between a group's brackets, and the separator of its items."""
    own = _OWN_SEPARATOR.match(group.string, 1)
    return group.slice(own.end() if own else 1, len(group.string) - 1), own.group() if own else separator


def _next_of(text: Text, marks: str, offset: int) -> int:
    """The offset of the first of `marks` outside brackets and quotes, or the text's length."""
    pattern = re.compile(f"[{re.escape(marks)}]|{_BRACKET.pattern}")
    while found := pattern.search(text.string, offset):
        if found.group() in marks:
            return found.start()
        offset = group_end(text, found.start())
    return len(text.string)


def _after_space(text: Text, offset: int) -> int:
    space = _SPACE.match(text.string, offset)
    return space.end() if space else offset


def items(text: Text, separator: str) -> Iterator[Text]:
    """The parts between separators or line ends, without the empty ones."""
    offset = 0
    while (offset := _after_space(text, offset)) < len(text.string):
        end = _next_of(text, separator + "\n", offset)
        if end > offset:
            yield text.slice(offset, end).strip()
        offset = end + 1


def assignments(text: Text, separator: str = ";") -> Iterator[tuple[Text, Text | None]]:
    """Each key with its value. A bare key has none."""
    string, offset = text.string, 0
    while (offset := _after_space(text, offset)) < len(string):
        if string.startswith("//", offset):
            # CNTK reads such a line as a key that nothing uses, so people write comments this way.
            offset = string.find("\n", offset) + 1 or len(string)
            continue
        if string[offset] in "[{":
            end = group_end(text, offset)
            yield from assignments(*contents(text.slice(offset, end), ";"))
            offset = end
            continue
        end = _next_of(text, separator + "\n=", offset)
        key = text.slice(offset, end).strip()
        if not string.startswith("=", end):
            if key.string:
                yield key, None
            offset = end + 1
        elif not key.string:
            found = shortened(string[offset : offset + 40].partition("\n")[0])
            raise ConfigError(f"there is no key before the '=' of {found}", text.position(end))
        else:
            value, offset = _value(text, end + 1, separator)
            yield key, value


def _value(text: Text, offset: int, separator: str) -> tuple[Text, int]:
    """The value that follows an '=', and where the next assignment may begin."""
    start = _after_space(text, offset)
    opener = text.string[start : start + 1]
    if "\n" in text.string[offset:start] and opener not in ("[", "{", "("):
        return text.slice(offset, offset), start
    end = start
    if opener in _CLOSERS:
        end = group_end(text, start)
        if _NEXT_ASSIGNMENT.match(text.string, end):
            return text.slice(start, end), end
    end = _next_of(text, separator + "\n", end)
    return text.slice(start, end).strip(), end + 1
