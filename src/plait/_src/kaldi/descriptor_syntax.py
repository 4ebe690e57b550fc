"""Parsing descriptors into their normal form, and checking them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from plait._src.base.messages import excerpt, similar_names
from plait._src.kaldi.config_lines import NAME, ConfigLine
from plait._src.kaldi.descriptors import (
    Append,
    Const,
    Descriptor,
    Failover,
    IfDefined,
    Name,
    Offset,
    ReplaceIndex,
    Round,
    Several,
    Sum,
    Switch,
    Unary,
    Window,
    columns,
    offset,
)
from plait._src.model.ops.sequence.retiming import FARTHEST

DEEPEST = 128
"""How far descriptors may nest. A `Sum` of k terms nests k - 1 deep."""
MOST_WORDS = 100_000
LARGEST_CONST = 1 << 24
_FORMS = ("Append", "Const", "Failover", "IfDefined", "Offset", "ReplaceIndex", "Round", "Scale", "Sum", "Switch")
_Change = Callable[[Descriptor], Descriptor]


def parse_descriptor(line: ConfigLine, key: str) -> Descriptor:
    parser = _Parser(line, re.findall(r"[(),]|[^\s(),]+", line.text(key)))
    descriptor = parser.descriptor(0)
    parser.expect("")
    return descriptor


class _Parser:
    def __init__(self, line: ConfigLine, words: list[str]) -> None:
        if len(words) > MOST_WORDS:
            raise line.error(f"a descriptor may have at most {MOST_WORDS} words")
        self._line, self._words = line, words[::-1]

    def _next(self) -> str:
        return self._words.pop() if self._words else ""

    def _unexpected(self, word: str, expected: str) -> Exception:
        is_xconfig = "@" in word or (expected == "a node's name" and word.lstrip("-").isdigit())
        hint = "That is xconfig's notation. Expand it with Kaldi's xconfig_to_configs.py." if is_xconfig else ""
        return self._line.error(
            f"the descriptor has {excerpt(word) if word else 'its end'} in place of {expected}", hint
        )

    def expect(self, wanted: str) -> None:
        if (word := self._next()) != wanted:
            raise self._unexpected(word, repr(wanted) if wanted else "its end")

    def _has_more(self) -> bool:
        return self._words[-1:] == [","]

    def _integer(self, least: int = -FARTHEST, most: int = FARTHEST) -> int:
        self.expect(",")
        if not re.fullmatch(r"[+-]?[0-9]{1,10}", word := self._next()) or not least <= int(word) <= most:
            raise self._unexpected(word, f"a whole number from {least} to {most}")
        return int(word)

    def _real(self) -> float:
        try:
            value = float(word := self._next())
        except ValueError:
            raise self._unexpected(word, "a number") from None
        return self._single(value)

    def _single(self, value: float) -> float:
        if not abs(value) <= float(np.finfo(np.float32).max):
            raise self._line.error(f"the descriptor has the number {value}, which single precision cannot hold")
        return float(np.float32(value))

    def descriptor(self, depth: int) -> Descriptor:
        if depth > DEEPEST:
            raise self._line.error(f"descriptors may nest at most {DEEPEST} deep")
        if not NAME.fullmatch(word := self._next()):
            raise self._unexpected(word, "a node's name")
        if self._words[-1:] != ["("]:
            return Name(word)
        if word not in _FORMS:
            raise self._line.error(f"{excerpt(word)} is no descriptor", f"They are {', '.join(_FORMS)}.")
        self.expect("(")
        descriptor = self._arguments(word, depth + 1)
        self.expect(")")
        return descriptor

    def _arguments(self, form: str, depth: int) -> Descriptor:
        if form == "Const":
            return Const(self._real(), self._integer(1, LARGEST_CONST))
        if form == "Scale":
            factor = self._real()
            self.expect(",")
            return self._scaled(self.descriptor(depth), factor)
        first = self.descriptor(depth)
        if form == "IfDefined":
            return _appended([IfDefined(part) for part in columns(first)])
        if form in ("Offset", "Round", "ReplaceIndex"):
            return _changed(first, self._change(form))
        operands = [first]
        while self._has_more():
            self.expect(",")
            operands.append(self.descriptor(depth + len(operands) - 1 if form == "Sum" else depth))
        if form == "Append":
            return _appended([part for operand in operands for part in columns(operand)])
        if len({len(columns(operand)) for operand in operands}) > 1:
            raise self._line.error(f"the arguments of {form} must append equally many parts")
        return _appended([self._joined(form, parts) for parts in zip(*map(columns, operands), strict=True)])

    def _change(self, form: str) -> _Change:
        if form == "Offset":
            t, x = self._integer(), self._integer() if self._has_more() else 0
            return lambda of: offset(of, t, x)
        if form == "Round":
            modulus = self._integer(1)
            return lambda of: Round(of, modulus)
        self.expect(",")
        if (coordinate := self._next()) not in ("t", "x"):
            raise self._unexpected(coordinate, "t or x")
        value = self._integer()
        return lambda of: ReplaceIndex(of, "t" if coordinate == "t" else "x", value)

    def _joined(self, form: str, parts: tuple[Descriptor, ...]) -> Descriptor:
        if form == "Switch":
            if any(isinstance(part, Sum | Failover | IfDefined | Const) for part in parts):
                raise self._line.error("Switch cannot contain Sum, Failover, IfDefined or Const", "Give that a node.")
            return Switch(parts)
        if form == "Failover":
            if len(parts) != 2:
                raise self._line.error(f"Failover takes two descriptors, not {len(parts)}")
            return Failover(parts)
        total = parts[-1]
        for part in parts[-2::-1]:
            total = Sum((part, total))
        return total

    def _scaled(self, descriptor: Descriptor, factor: float) -> Descriptor:
        if isinstance(descriptor, Name):
            return Name(descriptor.name, self._single(descriptor.scale * factor))
        if isinstance(descriptor, Const):
            return Const(self._single(descriptor.value * factor), descriptor.dim)
        assert isinstance(descriptor, Unary | Several)
        return descriptor.with_parts(*[self._scaled(part, factor) for part in descriptor.parts])


def _appended(parts: list[Descriptor]) -> Descriptor:
    return parts[0] if len(parts) == 1 else Append(tuple(parts))


def _changed(descriptor: Descriptor, change: _Change) -> Descriptor:
    """Apply a change of index below the forms that must stay outside it."""
    if isinstance(descriptor, Append | Sum | Failover | IfDefined):
        return descriptor.with_parts(*[_changed(part, change) for part in descriptor.parts])
    return descriptor if isinstance(descriptor, Const) else change(descriptor)


def checked_dim(descriptor: Descriptor, dims: Mapping[str, int], line: ConfigLine) -> int:
    """The dimension of a descriptor, given those of the nodes that it may read."""
    for name in descriptor.names():
        if name not in dims:
            nearest = similar_names(name, dims)
            raise line.error(
                f"no input, component or dim-range node is named {excerpt(name)}",
                f"Did you mean {nearest[0]!r}?" if nearest else "",
            )
    for part in descriptor.walk():
        if isinstance(part, Offset) and max(abs(part.t), abs(part.x)) > FARTHEST:
            raise line.error(f"offsets may add up to at most {FARTHEST}")
        if not isinstance(part, Append) and len(found := {dim_of(x, dims) for x in part.parts}) > 1:
            raise line.error(f"the arguments of {type(part).__name__} have the dimensions {sorted(found)}")
    return dim_of(descriptor, dims)


def dim_of(descriptor: Descriptor, dims: Mapping[str, int]) -> int:
    if isinstance(descriptor, Append):
        return sum(dim_of(part, dims) for part in descriptor.parts)
    while descriptor.parts:
        descriptor = descriptor.parts[0]
    assert isinstance(descriptor, Const | Name | Window)
    return descriptor.dim if isinstance(descriptor, Const) else dims[descriptor.name]


def modulus_of(descriptor: Descriptor) -> int:
    """Its period in time as Kaldi counts it, which overlooks whatever is inside a `Round` or a `ReplaceIndex`."""
    if isinstance(descriptor, Round | ReplaceIndex):
        return descriptor.modulus if isinstance(descriptor, Round) else 1
    return math.lcm(len(descriptor.parts) if isinstance(descriptor, Switch) else 1, *map(modulus_of, descriptor.parts))


def beyond_kaldi(descriptor: Descriptor) -> str | None:
    """Why Kaldi could read this descriptor but not compute it, if that is so."""
    for column in columns(descriptor):
        scales: dict[str, float] = {}
        for part in column.walk():
            if isinstance(part, Name) and scales.setdefault(part.name, part.scale) != part.scale:
                return f"it gives {part.name!r} two scales in one sum"
            if isinstance(part, IfDefined) and _constant_in(part.of):
                return "it has a Const other than zero inside IfDefined"
            if isinstance(part, Failover) and len(set(map(_constant_in, part.parts))) > 1:
                return "the arguments of its Failover have different Const terms"
    return None


def _constant_in(descriptor: Descriptor) -> float:
    if isinstance(descriptor, Const):
        return descriptor.value
    return sum(map(_constant_in, descriptor.parts if isinstance(descriptor, Sum) else descriptor.parts[:1]))
