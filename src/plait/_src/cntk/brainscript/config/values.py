"""One value of a configuration, which is text until it is read as something."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from plait._src.base.drafts import is_stream
from plait._src.base.messages import similar_names
from plait._src.cntk.brainscript.config import syntax
from plait._src.cntk.brainscript.config.text import ConfigError, Position, Text, shortened

if TYPE_CHECKING:
    from plait._src.cntk.brainscript.config.block import Block

MAX_ITEMS = 100_000
"""How long an array may be, with its repeats written out."""

_LARGEST_INTEGER = 2**64
_TRUE = ("true", "t", "1")
_FALSE = ("false", "f", "0", "")
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
_WINDOWS_INFINITY = re.compile(r"([-+]?)1\.?#inf", re.IGNORECASE)
_REPEAT = re.compile(r"\*\s*(\d{1,18})$", re.ASCII)

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Schedule(Generic[_Item]):
    """A value for each epoch, counted from 0. The last one holds from then on."""

    values: Sequence[_Item]

    def __getitem__(self, epoch: int) -> _Item:
        return self.values[min(epoch, len(self.values) - 1)]

    # Indexing never fails, so the implicit iteration by index would never end.
    __iter__ = None


def nearest(word: str, candidates: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The candidate that `word` is most likely a misspelling of."""
    spellings = {candidate.lower(): candidate for candidate in candidates}
    close = similar_names(word.lower(), spellings, cutoff=cutoff)
    return spellings[close[0]] if close else None


class Value:
    """What a key was set to, with variables substituted. `layers` holds a block and the overrides merged into it.

    It is written in `owner`, and `user` asked for it. The two differ if it is inherited.
    """

    def __init__(self, key: Text, layers: Sequence[Text], owner: Block, user: Block) -> None:
        self._key, self.key, self.layers = key, key.string, layers
        self.owner, self.user = owner, user
        self._block: Block | None = None
        self._items: list[Value] | None = None

    @property
    def position(self) -> Position:
        return self.layers[-1].unquoted().position()

    @property
    def path(self) -> str:
        """The key with the names of its enclosing blocks, as in `train.SGD.maxEpochs`."""
        return f"{self.owner.path}.{self.key}" if self.owner.path else self.key

    @property
    def is_block(self) -> bool:
        return syntax.is_block(self.layers[-1])

    def error(self, problem: str, *, hint: str = "") -> ConfigError:
        """An error at this value, which reads "<key> is <value>, but <problem>"."""
        key, value = self._key.position(), self.position
        # A value that came through a variable was typed somewhere else.
        notes = [] if key.location == value.location else [f"{self.key} is assigned at {key}"]
        return ConfigError(f"{self.path} is {shortened(self.text())}, but {problem}", value, notes=notes, hint=hint)

    def source(self) -> Text:
        """The text as typed, brackets and quotes included, for another language to parse."""
        if len(self.layers) > 1:
            raise ConfigError(
                f"{self.path} is set twice, and a value in '[...]' is merged into the earlier one, which only "
                "works for blocks of settings",
                self.position,
                notes=[f"it is first set at {self.layers[0].position()}"],
                hint="Write the later value in '{...}' to replace the earlier one, or pass values in as $variables$.",
            )
        return self.layers[0]

    def text(self) -> str:
        return self.layers[-1].unquoted().string

    def file_name(self) -> str:
        """A path. Many configurations were written on Windows, so a backslash separates folders everywhere."""
        if not (name := self.text().replace("\\", os.sep)) or "\0" in name:
            raise self.error("it must name a file")
        return name

    def existing_file(self) -> str:
        if not os.path.isfile(name := self.file_name()):
            raise self.error("there is no such file", hint=f"Relative paths start from {os.getcwd()}.")
        return name

    def new_file(self) -> str:
        """A path to write, whose missing folders can be made. To `write`, "-" is the console."""
        name = self.file_name()
        folder = next((each for each in Path(name).parents if os.path.exists(each)), None)
        if name != "-" and not is_stream(name) and folder and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise self.error(f"{str(folder)!r} is not a folder that can be written to")
        return name

    def flag(self) -> bool:
        word = self.text().strip().lower()
        if word not in _TRUE + _FALSE:
            raise self.error(
                "it must be true or false (boolean argument expected)",
                hint="Accepted: true, t or 1; false, f, 0 or nothing; in any letter case.",
            )
        return word in _TRUE

    def choice(self, options: Iterable[str]) -> str:
        """The option that the value spells, in any letter case."""
        options, word = list(options), self.text().strip()
        for option in options:
            if option.lower() == word.lower():
                return option
        close = nearest(word, options)
        raise self.error(f"it must be one of {', '.join(options)}", hint=f"Did you mean {close!r}?" if close else "")

    def real(self, *, minimum: float = -math.inf, maximum: float = math.inf) -> float:
        return self._number("a number", minimum, maximum)

    def integer(self, *, minimum: float = -math.inf, maximum: float = math.inf) -> int:
        number = self._number("a whole number", minimum, maximum)
        if (is_huge := abs(number) > _LARGEST_INTEGER) or not number.is_integer():
            raise self.error(f"it must be a whole number{_range(minimum, maximum)}{', within 64 bits' * is_huge}")
        word = self.text().strip()
        return int(word) if len(word) <= 20 and word.lstrip("+-").isdigit() else int(number)

    def _number(self, kind: str, minimum: float, maximum: float) -> float:
        word = self.text().strip()
        if infinity := _WINDOWS_INFINITY.fullmatch(word):
            word = infinity[1] + "inf"
        if _NUMBER.fullmatch(word) and minimum <= float(word) <= maximum:
            return float(word)
        hint = ""
        if re.fullmatch(r"[-+]?\d+(,\d+)+", word):
            hint = "Write a decimal point, and no commas. The items of an array are separated by ':'."
        elif re.match(r"\S+\s+\w+\s*=", word):
            hint = "Separate the assignments on one line by ';'."
        raise self.error(f"it must be {kind}{_range(minimum, maximum)}", hint=hint)

    def items(self) -> list[Value]:
        """The items of `a:b*2:c` or `(a:b)`, with repeats written out. A single value is an array of one."""
        if self._items is None:
            found: list[Value] = []
            for item in self._typed_items():
                repeat = _REPEAT.search(item.string)
                count = int(repeat[1]) if repeat else 1
                if len(found) + count > MAX_ITEMS:
                    raise self.error(f"an array may have at most {MAX_ITEMS} items")
                text = item.slice(0, repeat.start()).strip() if repeat else item
                found += [Value(self._key, [text], self.owner, self.user)] * count
            self._items = found
        return self._items

    def _typed_items(self) -> Iterator[Text]:
        """Commas separate items only between brackets or quotes: `0,5` may be one number."""
        typed = self.layers[-1]
        text = typed.unquoted().strip()
        if syntax.is_list(text):
            text, separator = syntax.contents(text, ":")
            return syntax.items(text, separator + ",")
        return syntax.items(text, ":," if typed.string.startswith('"') else ":")

    def block(self) -> Block:
        if self._block is None:
            if not self.is_block:
                raise self.error("it must be a block in '[...]' or '{...}'")
            self._block = self.user.nested(self)
        return self._block

    def blocks(self) -> list[Block]:
        """The blocks of `({...}:{...})`, or a single block."""
        if self.is_block and not syntax.is_list(self.layers[-1]):
            return [self.block()]
        return [item.block() for item in self.items()]


def _range(minimum: float, maximum: float) -> str:
    low, high = (f"{bound:,}" if isinstance(bound, int) else f"{bound:g}" for bound in (minimum, maximum))
    if maximum == sys.float_info.max:
        return f" that is finite and at least {low}"
    if minimum > -math.inf:
        return f" from {low} to {high}" if maximum < math.inf else f" of at least {low}"
    return f" of at most {high}" if maximum < math.inf else ""
