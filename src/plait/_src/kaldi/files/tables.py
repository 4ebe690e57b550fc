"""Reading tables, in order or by key. A table is an archive, which repeats a key and an object, or an `scp` list.

A table is known to be whole only when its block has ended: a command may fail after its last entry.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Generic, TypeVar

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.base.text import encoded
from plait._src.kaldi.files.lists import Line, lines_by_key, list_lines
from plait._src.kaldi.files.specifiers import Specifier, parse_specifier
from plait._src.kaldi.locations import reader_at, reader_of
from plait._src.kaldi.tokens import Reader

_Value = TypeVar("_Value")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def _next_key(reader: Reader) -> str:
    """Nothing, at the end of the archive."""
    if _CONTROL.search(word := reader.peek()):
        hint = "It may be damaged. If it is compressed or UTF-16, convert it."
        raise reader.error(f"expected a key, found {excerpt(word)}", hint)
    return word and reader.token()


def _archive_entries(
    reader: Reader, specifier: Specifier, read: Callable[[Reader], _Value]
) -> Iterator[tuple[str, _Value]]:
    try:
        while key := _next_key(reader):
            reader.context = f"in the entry {excerpt(key)}"
            reader.begin()
            yield key, read(reader)
            reader.context = f"after the entry {excerpt(key)}"
    except DataError as error:
        specifier.forgive(error)


def _unique(entries: Iterator[tuple[str, _Value]], reader: Reader) -> Iterator[tuple[str, _Value]]:
    keys: set[str] = set()
    for key, value in entries:
        if key in keys:
            raise reader.error("this key is given twice")
        keys.add(key)
        yield key, value


def _ascending(entries: Iterator[tuple[str, _Value]], reader: Reader) -> Iterator[tuple[str, _Value]]:
    previous = ""
    for key, value in entries:
        if key == previous:
            raise reader.error("this key is given twice")
        if _precedes(key, previous):
            raise reader.error(
                f"the option s says that the keys are sorted, but this one follows {excerpt(previous)}",
                "Leave the option out, or sort with LC_ALL=C.",
            )
        previous = key
        yield key, value


def _precedes(key: str, other: str) -> bool:
    return encoded(key) < encoded(other)


@contextmanager
def _archive_reader(specifier: Specifier) -> Iterator[Reader]:
    with ExitStack() as stack:
        yield stack.enter_context(reader_at(specifier.location, may_run=True))
        try:
            stack.close()
        except DataError as error:
            specifier.forgive(error)


class _Listed(Generic[_Value]):
    """Fetches what a list's lines name. The last object is kept, since neighbours are often ranges of one recording."""

    def __init__(self, specifier: Specifier, read: Callable[[Reader], _Value]) -> None:
        self._specifier, self._read = specifier, read
        self._last: tuple[str, _Value] | None = None

    def fetch(self, line: Line) -> _Value | None:
        """Nothing, if it cannot be read and the option `p` forgives that."""
        try:
            return line.part_of(self._whole(line))
        except DataError as error:
            self._specifier.forgive(error)
            return None

    def _whole(self, line: Line) -> _Value:
        if self._last is None or self._last[0] != line.place:
            try:
                with reader_of(line.place, may_run=False) as reader:
                    self._last = line.place, self._read(reader)
            except DataError as error:
                raise line.error(error.message, error.hint) from None
        return self._last[1]


@contextmanager
def in_order(
    text: str, read: Callable[[Reader], _Value], may_repeat_keys: bool = False
) -> Iterator[Iterator[tuple[str, _Value]]]:
    """Each key and object of the table that `text` specifies. `read` is a method such as `Reader.matrix`."""
    specifier = parse_specifier(text)
    if specifier.is_list:
        objects = _Listed(specifier, read)
        with list_lines(specifier.location, may_repeat_keys) as lines:
            yield ((line.key, value) for line in lines if (value := objects.fetch(line)) is not None)
    else:
        with _archive_reader(specifier) as reader:
            entries = _archive_entries(reader, specifier, read)
            yield entries if may_repeat_keys else _unique(entries, reader)


class Lookup(Generic[_Value]):
    specifier: Specifier

    def get(self, key: str) -> _Value | None:
        raise NotImplementedError


class _ListLookup(Lookup[_Value]):
    def __init__(self, specifier: Specifier, read: Callable[[Reader], _Value]) -> None:
        self.specifier, self._lines = specifier, lines_by_key(specifier.location)
        self._objects = _Listed(specifier, read)

    def get(self, key: str) -> _Value | None:
        return self._objects.fetch(self._lines[key]) if key in self._lines else None


class _ArchiveLookup(Lookup[_Value]):
    """Reads on until it finds a key, and keeps what it has passed, but for what the options say will not be asked for.

    With `s` the keys are sorted, with `cs` they are also asked for in that order, and with `o` each is asked for once.
    """

    def __init__(self, specifier: Specifier, reader: Reader, read: Callable[[Reader], _Value]) -> None:
        self.specifier, self._is_sorted, self._is_once = specifier, specifier.is_on("s"), specifier.is_on("o")
        self._is_asked_in_order = self._is_sorted and specifier.is_on("cs")
        check = _ascending if self._is_sorted else _unique
        self._entries = check(_archive_entries(reader, specifier, read), reader)
        self._kept: dict[str, _Value] = {}
        self._spent: set[str] = set()
        self._last_asked = self._last_read = ""

    def get(self, key: str) -> _Value | None:
        if key != self._last_asked:
            self._turn_to(key)
        while key not in self._kept and not (self._is_sorted and _precedes(key, self._last_read)):
            if (entry := next(self._entries, None)) is None:
                break
            self._last_read, value = entry
            if not (self._is_asked_in_order and _precedes(self._last_read, key)):
                self._kept[self._last_read] = value
        if key not in self._kept and not self.specifier.is_on("p"):
            self.read_to_end()  # The cause may be that the keys are not sorted after all.
        return self._kept.get(key)

    def _turn_to(self, key: str) -> None:
        previous, self._last_asked = self._last_asked, key
        if self._is_asked_in_order:
            if _precedes(key, previous):
                raise self._misused("cs", f"in order, but {excerpt(key)} follows {excerpt(previous)}")
            self._kept = {other: value for other, value in self._kept.items() if not _precedes(other, key)}
        elif self._is_once:
            if key in self._spent:
                raise self._misused("o", f"once each, but {excerpt(key)} is needed again")
            if self._kept.pop(previous, None) is not None:
                self._spent.add(previous)

    def _misused(self, option: str, claim: str) -> DataError:
        message = f"the option {option} says that the keys of {self.specifier.location!r} are looked up {claim}"
        return DataError(message, hint="Leave the option out.")

    def read_to_end(self) -> None:
        """Damage, or a second entry for a key that was used, may lie in the part that no lookup has reached."""
        for _ in self._entries:
            pass


@contextmanager
def by_key(text: str, read: Callable[[Reader], _Value]) -> Iterator[Lookup[_Value]]:
    specifier = parse_specifier(text)
    if specifier.is_list:
        yield _ListLookup(specifier, read)
    else:
        with _archive_reader(specifier) as reader:
            lookup = _ArchiveLookup(specifier, reader, read)
            yield lookup
            lookup.read_to_end()
