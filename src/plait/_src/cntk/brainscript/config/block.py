"""A block of settings: lookup that ignores case and is inherited, and typed getters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, TypeVar, overload

from plait._src.cntk.brainscript.config import syntax
from plait._src.cntk.brainscript.config.text import ConfigError, Position, Text
from plait._src.cntk.brainscript.config.values import Schedule, Value, nearest
from plait._src.cntk.brainscript.config.variables import Variables

_Result = TypeVar("_Result")
_Number = TypeVar("_Number", int, float)


class _Missing(Enum):
    REQUIRED = "required"


_REQUIRED = _Missing.REQUIRED
_Required = Literal[_Missing.REQUIRED]


@dataclass
class Entry:
    key: Text
    layers: list[Text]
    is_bare: bool = False
    substituted: list[Text] | None = None


class Block:
    """Settings by key. A getter without a default requires its key; `find` gives None for a missing one.

    A missing key is sought in the enclosing blocks, unless `inherit=False`. The value `default` counts as missing.
    An inherited block is enclosed by the block that asked for it, so a shared `SGD` sees each command's `modelPath`.
    """

    def __init__(
        self,
        assignments: Iterable[tuple[Text, Text | None]],
        *,
        name: str = "",
        path: str = "",
        parent: Block | None = None,
        position: Position | None = None,
        folders: Sequence[str] = (),
    ) -> None:
        self.name, self.parent, self.position = name, parent, position
        self.path = path
        """Where the block is written, as in `train.SGD`."""
        self.folders: Sequence[str] = parent.folders if parent else folders
        """The folders of the configuration files, where BrainScript's `include` also looks."""
        self.entries: dict[str, Entry] = {}
        self.sought: dict[str, str] = {}
        """The keys that were asked for here or in a block inside, by their lower case."""
        self.children: list[Block] = []
        self._values: dict[tuple[Block, str], Value] = {}
        # By where they were typed, since a shared block is opened once for each of its users.
        self._read_keys: set[Position] = parent._read_keys if parent else set()
        for key, value in assignments:
            self._assign(key, value)
        self._variables = None if parent else Variables({k: e.layers for k, e in self.entries.items()}, self.names())

    def _assign(self, key: Text, value: Text | None) -> None:
        entry = Entry(key, [value or Text("true", (0,), key.origins[:1])], is_bare=value is None)
        earlier = self.entries.get(key.string.lower())
        if earlier:
            _refuse_bare_name_of_block(earlier, entry)
            _refuse_bare_name_of_block(entry, earlier)
        if earlier and _is_merged(entry.layers[0], earlier.layers[0]):
            earlier.layers += entry.layers
        else:
            self.entries[key.string.lower()] = entry

    def is_read(self, entry: Entry) -> bool:
        return entry.key.position() in self._read_keys

    def mark_read(self, entry: Entry) -> None:
        self._read_keys.add(entry.key.position())

    def nested(self, value: Value) -> Block:
        """The block in a value that this block asked for."""
        self.children.append(self._parsed(value))
        return self.children[-1]

    def glance(self, key: str) -> Block | None:
        """A key's block, if it has one, for a look that does not count as reading it."""
        for scope in self._scopes(inherit=True):
            if entry := scope.entries.get(key.lower()):
                value = self._value_of(entry, scope)
                return self._parsed(value) if value.is_block else None
        return None

    def _parsed(self, value: Value) -> Block:
        layers = [layer for layer in value.layers if syntax.is_block(layer)]
        assignments = (each for layer in layers for each in syntax.assignments(*syntax.contents(layer, ";")))
        return Block(assignments, name=value.key, path=value.path, parent=self, position=layers[0].position())

    def names(self) -> list[str]:
        """The block's own keys, as they were spelt, in order."""
        return [entry.key.string for entry in self.entries.values()]

    def _value_of(self, entry: Entry, owner: Block) -> Value:
        place = (owner, entry.key.string)
        if place not in self._values:
            self._values[place] = Value(entry.key, owner._substituted(entry), owner, user=self)
        return self._values[place]

    def _substituted(self, entry: Entry) -> list[Text]:
        """Variables are substituted in whole top-level values, so the blocks inside have none left."""
        if self._variables is None:
            return entry.layers
        if entry.substituted is None:
            within = (entry.key.string,)
            entry.substituted = [self._variables.substitute(layer, within).strip() for layer in entry.layers]
        return entry.substituted

    def find(self, *keys: str, inherit: bool = True) -> Value | None:
        """The value of a key, or of whichever of several spellings the nearest block has."""
        scopes = self._scopes(inherit)
        for scope in scopes:
            scope.sought.update({key.lower(): key for key in keys})
        for scope in scopes:
            for key in keys:
                if entry := scope.entries.get(key.lower()):
                    self.mark_read(entry)
                    value = self._value_of(entry, scope)
                    return None if value.text() == "default" else value
        return None

    def _scopes(self, inherit: bool) -> list[Block]:
        scopes = [self]
        while inherit and (parent := scopes[-1].parent):
            scopes.append(parent)
        return scopes

    def has(self, key: str, *, inherit: bool = True) -> bool:
        return self.find(key, inherit=inherit) is not None

    def value(self, *keys: str, inherit: bool = True) -> Value:
        """As `find`, for a key that is required."""
        if (value := self.find(*keys, inherit=inherit)) is not None:
            return value
        entries = [entry for scope in self._scopes(inherit) for entry in scope.entries.values()]
        unread = [entry.key.string for entry in entries if not self.is_read(entry)]
        close = next(filter(None, (nearest(key, unread, 0.8) for key in keys)), None)
        hint = f"Is {close!r} a misspelling of it?" if close else ""
        raise self.error(f"the key {' or '.join(keys)} is missing", hint=hint)

    def error(self, problem: str, *, hint: str = "") -> ConfigError:
        """An error at the block as a whole."""
        return ConfigError(f"in {self.path or 'the configuration'}, {problem}", self.position, hint=hint)

    def ignore(self, *keys: str) -> None:
        """Accept real keys that have no bearing here, such as tuning hints, without a warning."""
        for scope in self._scopes(inherit=True):
            for key in keys:
                scope.sought.setdefault(key.lower(), key)
                if entry := scope.entries.get(key.lower()):
                    self.mark_read(entry)

    def refuse(self, key: str, *harmless: str, hint: str = "", inherit: bool = True) -> None:
        """Refuse an option that Plait lacks, unless it is absent, off, zero or one of the `harmless` words."""
        value = self.find(key, inherit=inherit)
        accepted = ("", "0", "0.0", "f", "false", "none", *map(str.lower, harmless))
        if value is not None and value.text().strip().lower() not in accepted:
            raise value.error("Plait does not support that option", hint=hint)

    def _get(self, key: str, default: Any, inherit: bool, read: Callable[[Value], _Result]) -> _Result:
        value = self.value(key, inherit=inherit) if default is _REQUIRED else self.find(key, inherit=inherit)
        return default if value is None else read(value)

    @overload
    def text(self, key: str, default: str | _Required = ..., *, inherit: bool = ...) -> str: ...
    @overload
    def text(self, key: str, default: None, *, inherit: bool = ...) -> str | None: ...
    def text(self, key: str, default: str | _Required | None = _REQUIRED, *, inherit: bool = True) -> str | None:
        return self._get(key, default, inherit, Value.text)

    def flag(self, key: str, default: bool | _Required = _REQUIRED, *, inherit: bool = True) -> bool:
        return self._get(key, default, inherit, Value.flag)

    def choice(
        self, key: str, options: Iterable[str], default: str | _Required = _REQUIRED, *, inherit: bool = True
    ) -> str:
        return self._get(key, default, inherit, lambda value: value.choice(options))

    def integer(
        self,
        key: str,
        default: int | _Required = _REQUIRED,
        *,
        minimum: float = -math.inf,
        maximum: float = math.inf,
        inherit: bool = True,
    ) -> int:
        return self._get(key, default, inherit, lambda value: value.integer(minimum=minimum, maximum=maximum))

    def real(
        self,
        key: str,
        default: float | _Required = _REQUIRED,
        *,
        minimum: float = -math.inf,
        maximum: float = math.inf,
        inherit: bool = True,
    ) -> float:
        return self._get(key, default, inherit, lambda value: value.real(minimum=minimum, maximum=maximum))

    def array(
        self,
        key: str,
        read: Callable[[Value], _Result],
        default: Sequence[_Result] | _Required = _REQUIRED,
        *,
        inherit: bool = True,
    ) -> list[_Result]:
        """An array, with each item read by `read`, such as `Value.integer`."""
        return list(self._get(key, default, inherit, lambda value: [read(item) for item in value.items()]))

    def schedule(
        self, key: str, read: Callable[[Value], _Number], default: _Number | _Required = _REQUIRED
    ) -> Schedule[_Number]:
        """An array with a value for each epoch."""
        values = self.array(key, read, _REQUIRED if default is _REQUIRED else [default])
        if not values:
            raise self.value(key).error("it needs at least one value")
        return Schedule(values)

    def block(self, key: str, *, inherit: bool = True) -> Block:
        return self.value(key, inherit=inherit).block()

    def optional_block(self, key: str, *, inherit: bool = True) -> Block:
        """A block, or else an empty one that inherits from this."""
        value = self.find(key, inherit=inherit)
        if value:
            return value.block()
        return Block((), name=key, path=f"{self.path}.{key}".lstrip("."), parent=self, position=self.position)

    def blocks(self, key: str, *, inherit: bool = True) -> list[Block]:
        """A list of blocks, `({...}:{...})`."""
        return self.value(key, inherit=inherit).blocks()

    def sub_blocks(self) -> list[Block]:
        """This block's own values that are blocks, in order. Each has its key as its `name`."""
        return [self.block(e.key.string) for e in self.entries.values() if self._value_of(e, self).is_block]


def _is_merged(later: Text, earlier: Text) -> bool:
    is_override = later.string.startswith(("[", '"[')) and syntax.is_block(later)
    return is_override and (earlier.string.startswith("$") or syntax.is_block(earlier))


def _refuse_bare_name_of_block(name: Entry, block: Entry) -> None:
    """CNTK reads `command=train,test` as `command=train` and `test=true`, and never runs the test."""
    if name.is_bare and syntax.is_block(block.layers[0]):
        raise ConfigError(
            f"{name.key.string} stands alone here, which sets it to true, but it is also a block",
            name.key.position(),
            notes=[f"the block is at {block.key.position()}"],
            hint="A comma ends a setting. The items of an array are separated by ':'.",
        )
