"""Cutting text into assignments and array items, with brackets and quotes matched."""

from __future__ import annotations

import re
from collections.abc import Iterator

from plait._src.cntk.brainscript.config.text import ConfigError, Text, shortened

MAX_NESTING = 200
"""How deep brackets may nest, BrainScript's included."""

_CLOSERS = {"[": "]", "{": "}", "(": ")", '"': '"'}
_OPENERS = "".join(_CLOSERS)
_BRACKET = re.compile(r'[\[\]{}()"]')
_SPACE = re.compile(r"\s*")
_KEY = r"[A-Za-z_][\w.-]*[ \t]*"
_NEXT_ASSIGNMENT = re.compile(rf"[ \t]*{_KEY}=")
_AFTER_SEPARATING_COMMA = re.compile(rf'[ \t]*({_KEY}[=\[{{("]|[\[{{#]|//|([A-Za-z_]\w*[ \t]*)?([,;\r\n]|\Z))')
_ARRAY_GOES_ON = re.compile(r"[ \t]*[:*]")
_GAP_BEFORE_GROUP = re.compile(r'[\s;]*(?=[\[{("])')
_BLOCK_IN_OTHER_MARKS = re.compile(rf'(\(|"[\[{{]?)[\s;,|]*{_KEY}=')
_STRAY_MARKS = re.compile(r"[)\]}]|==[^\n]*")
_DISABLED_BLOCK = re.compile(rf"(//|#)[ \t]*{_KEY}=[ \t]*[\[{{(]")
# A sign, a decimal point, a relative path or the start of a name is part of the first item.
_OWN_SEPARATOR = re.compile(r"[`~!@%^&*|:;,?]|[-+](?![\d.])|\.(?![\d./\\])|[_$](?=\s)")


def group_end(text: Text, start: int) -> int:
    """The offset just past the bracket or quote that closes the one at `start`."""
    string, opened, offset = text.string, list[int](), start
    while found := _BRACKET.search(string, offset):
        mark, offset = found.group(), found.end()
        if mark == '"':
            offset = string.find('"', offset) + 1
            if not offset:
                raise ConfigError("this quote is never closed", text.position(found.start()))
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


def is_block(text: Text) -> bool:
    """Parentheses and quotes also hold arrays and strings, so they are a block only if an assignment comes first."""
    return is_group(text, "[{") or (_BLOCK_IN_OTHER_MARKS.match(text.string) is not None and is_group(text, '("'))


def is_list(text: Text) -> bool:
    """Whether the text is a bracketed array, of values or of blocks."""
    if is_group(text, "[{"):
        return "=" not in text.string or text.string[1:].lstrip().startswith(("[", "{"))
    return is_group(text, "(") and not is_block(text)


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


def items(text: Text, separators: str) -> Iterator[Text]:
    """The parts between separators or line ends, without the empty ones. Groups need no separator between them."""
    string, offset = text.string, 0
    while (offset := _after_space(text, offset)) < len(string):
        if string[offset] in _CLOSERS:
            end = group_end(text, offset)
            if gap := _GAP_BEFORE_GROUP.match(string, end):
                yield text.slice(offset, end)
                offset = gap.end()
                continue
        end = _next_of(text, separators + "\n", offset)
        if end > offset:
            yield text.slice(offset, end).strip()
        offset = end + 1


def assignments(text: Text, separator: str = ";") -> Iterator[tuple[Text, Text | None]]:
    """Each key with its value. A bare key has none."""
    string, offset = text.string, 0
    while (offset := _after_space(text, offset)) < len(string):
        if string.startswith(("//", "#"), offset):
            offset = _comment_end(text, offset)
        elif string[offset] in _CLOSERS:
            end = group_end(text, offset)
            yield from assignments(*contents(text.slice(offset, end), ";"))
            offset = end
        elif stray := _STRAY_MARKS.match(string, offset):
            # CNTK passes over a bracket too many, or a rule of '='. As a key that nothing reads, it gets a warning.
            yield text.slice(offset, stray.end()), None
            offset = stray.end()
        else:
            key, value, offset = _assignment(text, offset, separator)
            if key.string:
                yield key, value


def _comment_end(text: Text, start: int) -> int:
    """CNTK reads such a line as a key that nothing uses, so people write comments, and disable blocks, this way."""
    if disabled := _DISABLED_BLOCK.match(text.string, start):
        start = group_end(text, disabled.end() - 1)
    return text.string.find("\n", start) + 1 or len(text.string)


def _assignment(text: Text, start: int, separator: str) -> tuple[Text, Text | None, int]:
    """A key, its value, and where the next assignment may begin. Before a bracket or a quote the '=' is optional."""
    end = _next_of(text, separator + ",\n=" + _OPENERS, start)
    key, mark = text.slice(start, end).strip(), text.string[end : end + 1]
    if mark != "=" and mark not in _CLOSERS:
        return key, None, end + 1
    if not key.string:
        found = shortened(text.string[start : start + 40].partition("\n")[0])
        raise ConfigError(f"there is no key before the '=' of {found}", text.position(end))
    value, end = _value(text, end + 1 if mark == "=" else end, separator)
    return key, value, end


def _value(text: Text, offset: int, separator: str) -> tuple[Text, int]:
    """The value that follows a key, and where it ends."""
    string, start = text.string, _after_space(text, offset)
    if "\n" in string[offset:start] and not string.startswith(("[", "{", "("), start):
        return text.slice(offset, offset), start
    end = start
    while True:
        end = _next_of(text, separator + ",\n" + _OPENERS, end)
        mark = string[end : end + 1]
        if mark in _CLOSERS:
            is_whole_value = end == start
            end = group_end(text, end)
            if _NEXT_ASSIGNMENT.match(string, end) or (is_whole_value and not _ARRAY_GOES_ON.match(string, end)):
                break
        elif mark == "," and separator != "," and _is_comma_in_value(string, start, end):
            end += 1
        else:
            break
    return text.slice(start, end).strip(), end


def _is_comma_in_value(string: str, start: int, comma: int) -> bool:
    """CNTK reads `0,5` as 0 and a key 5. Where no key can be meant, the value stays whole, to be used or refused."""
    if comma == start:
        return _NEXT_ASSIGNMENT.match(string, comma + 1) is None
    return _AFTER_SEPARATING_COMMA.match(string, comma + 1) is None
