"""From the command line and its files to one text: comments go, and includes are pasted."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from plait._src.base.text import text_stream
from plait._src.cntk.brainscript.config import syntax
from plait._src.cntk.brainscript.config.block import Block
from plait._src.cntk.brainscript.config.text import COMMAND_LINE, ConfigError, Position, Text
from plait._src.cntk.brainscript.config.variables import MAX_CHARACTERS

MAX_INCLUDE_DEPTH = 50

_STRING_OR_COMMENT = re.compile(r'"[^"\n]*"|(?<!\S)#.*')
_INCLUDE = re.compile(r"^[ \t]*include=(.*)", re.MULTILINE)
_SPECIAL_ARGUMENT = re.compile(r"\s*(configFile|currentDirectory)\s*=(.*)", re.IGNORECASE | re.DOTALL)
_NEWLINE = Text.of("\n", COMMAND_LINE)
_QUOTE = Text.of('"', COMMAND_LINE)


@dataclass(frozen=True)
class Configuration:
    root: Block
    files: Sequence[str]


def load(arguments: Sequence[str]) -> Configuration:
    """The configuration that a command line describes. `currentDirectory=` changes the working folder."""
    line = Text.of("\n".join(argument.replace("\n", " ") for argument in arguments), COMMAND_LINE)
    loader, parts, offset = _Loader(), [_NEWLINE], 0
    for argument in arguments:
        text = replace(line.slice(offset, offset + len(argument)), string=argument)
        offset += len(argument) + 1
        special = _SPECIAL_ARGUMENT.fullmatch(argument)
        if special is None:
            parts += [text, _NEWLINE]
            continue
        value = text.slice(special.start(2)).strip().unquoted()
        if special[1].lower() == "configfile":
            parts += [loader.layer(name, value.position()) for name in value.string.split("+")]
        else:
            _change_folder(value)
            # It is a variable too. Quoted, a folder's name may hold any bracket.
            parts += [text.slice(0, special.start(2)), _QUOTE, value, _QUOTE, _NEWLINE]
    # Only now, since includes start from the last `currentDirectory`, and skip every file of the command line.
    whole = loader.expand(Text.join(parts))
    folders = list(dict.fromkeys(str(path.parent) for path in loader.layers))
    return Configuration(Block(syntax.assignments(whole), folders=folders), list(loader.layers.values()))


def parse(content: str, file: str = "<text>") -> Block:
    """The configuration that a string holds."""
    return Block(syntax.assignments(_Loader().expand(Text.of(content, file))))


def _change_folder(folder: Text) -> None:
    try:
        os.chdir(folder.string)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"cannot change to the folder {folder.string!r}: {reason}", folder.position()) from None


def _blank_if_comment(found: re.Match[str]) -> str:
    """Spaces keep every offset."""
    return " " * len(found.group()) if found.group().startswith("#") else found.group()


class _Loader:
    def __init__(self) -> None:
        self.layers: dict[Path, str] = {}
        self._included: set[Path] = set()
        self._characters = 0

    def layer(self, name: str, at: Position) -> Text:
        text = self._read(name, at)
        if (path := Path(name).resolve()) in self.layers:
            raise ConfigError(f"the configuration file {name!r} is named twice", at)
        self.layers[path] = name
        return text

    def expand(self, text: Text, depth: int = 0) -> Text:
        text = replace(text, string=_STRING_OR_COMMENT.sub(_blank_if_comment, text.string))
        parts, offset = [], 0
        for include in _INCLUDE.finditer(text.string):
            parts.append(text.slice(offset, include.start()))
            at = text.position(include.start(1))
            names = include[1].strip().strip('"').replace("\\", os.sep).split("+")
            parts += [self._include(name.strip(), at, depth) for name in names]
            offset = include.end()
        return Text.join([*parts, text.slice(offset)])

    def _include(self, name: str, at: Position, depth: int) -> Text:
        if "\0" not in name:
            path = Path(os.path.realpath(name))
            if path in self._included or path in self.layers:
                return _NEWLINE
            self._included.add(path)
        if depth >= MAX_INCLUDE_DEPTH:
            raise ConfigError(f"files include each other more than {MAX_INCLUDE_DEPTH} deep", at)
        return self.expand(self._read(name, at), depth + 1)

    def _read(self, name: str, at: Position) -> Text:
        try:
            # Bytes that are not UTF-8 are harmless in a comment, and in a path they name the same file.
            with text_stream(open(name, "rb")) as file:
                content = file.read(MAX_CHARACTERS + 1 - self._characters)
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"cannot read the configuration file {name!r}: {getattr(error, 'strerror', error)}",
                at,
                hint="Variables are not substituted here." if "$" in name else f"Paths start from {os.getcwd()}.",
            ) from None
        self._characters += len(content)
        if self._characters > MAX_CHARACTERS:
            raise ConfigError(f"with {name!r}, the configuration is longer than {MAX_CHARACTERS} characters", at)
        if "\0" in content:
            raise ConfigError(f"{name!r} is not UTF-8 text", at, hint="If it was saved as UTF-16, save it as UTF-8.")
        return Text.of(content + "\n", name)
