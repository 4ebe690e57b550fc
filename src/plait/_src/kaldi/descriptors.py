"""Descriptors, which say what a node reads, in the normal form that Kaldi prints.

`Append` is outermost; then come `Sum`, `Failover`, `IfDefined` and `Const`; then the changes of index; then names.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import Array


class Indexes(NamedTuple):
    """Coordinates, as arrays that broadcast together."""

    n: Array
    t: Array
    x: Array

    def where(self, chosen: Array) -> Indexes:
        return Indexes(self.n[chosen], self.t[chosen], self.x[chosen])


def _number(value: float) -> str:
    """As Kaldi writes it, unless that would lose digits."""
    return f"{value:g}" if np.float32(f"{value:g}") == np.float32(value) else str(np.float32(value))


@dataclass(frozen=True, eq=False)
class Descriptor:
    @property
    def parts(self) -> tuple[Descriptor, ...]:
        return ()

    def walk(self) -> list[Descriptor]:
        """This descriptor and all that it contains."""
        return postorder([self], lambda descriptor: descriptor.parts)

    def names(self) -> Iterator[str]:
        """The nodes that it reads."""
        return (part.name for part in self.walk() if isinstance(part, Name | Window))

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.parts))})"


@dataclass(frozen=True, eq=False)
class Name(Descriptor):
    name: str
    scale: float = 1.0

    def __str__(self) -> str:
        return self.name if self.scale == 1 else f"Scale({_number(self.scale)}, {self.name})"


@dataclass(frozen=True, eq=False)
class Const(Descriptor):
    value: float
    dim: int

    def __str__(self) -> str:
        return f"Const({_number(self.value)}, {self.dim})"


@dataclass(frozen=True, eq=False)
class Unary(Descriptor):
    of: Descriptor

    @property
    def parts(self) -> tuple[Descriptor, ...]:
        return (self.of,)

    def with_parts(self, *parts: Descriptor) -> Descriptor:
        return replace(self, of=parts[0])


class IfDefined(Unary):
    pass


class Move(Unary):
    """A change of index."""

    def moved(self, at: Indexes) -> Indexes:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Offset(Move):
    t: int
    x: int = 0

    def moved(self, at: Indexes) -> Indexes:
        return Indexes(at.n, at.t + self.t, at.x + self.x)

    def __str__(self) -> str:
        return f"Offset({self.of}, {self.t}{f', {self.x}' if self.x else ''})"


@dataclass(frozen=True, eq=False)
class Round(Move):
    modulus: int

    def moved(self, at: Indexes) -> Indexes:
        return at._replace(t=at.t // self.modulus * self.modulus)

    def __str__(self) -> str:
        return f"Round({self.of}, {self.modulus})"


@dataclass(frozen=True, eq=False)
class ReplaceIndex(Move):
    coordinate: Literal["t", "x"]
    value: int

    def moved(self, at: Indexes) -> Indexes:
        return at._replace(**{self.coordinate: np.full_like(getattr(at, self.coordinate), self.value)})

    def __str__(self) -> str:
        return f"ReplaceIndex({self.of}, {self.coordinate}, {self.value})"


@dataclass(frozen=True, eq=False)
class Several(Descriptor):
    of: tuple[Descriptor, ...]

    @property
    def parts(self) -> tuple[Descriptor, ...]:
        return self.of

    def with_parts(self, *parts: Descriptor) -> Descriptor:
        return replace(self, of=parts)


class Append(Several):
    pass


class Sum(Several):
    pass


class Failover(Several):
    pass


class Switch(Several):
    def choice(self, at: Indexes) -> tuple[Array, Indexes]:
        """Which part each index takes, and where it reads that part."""
        return at.t % len(self.of), at


# No config can write the last two. They spell the index rules of components.


class SwitchOnX(Switch):
    def choice(self, at: Indexes) -> tuple[Array, Indexes]:
        return at.x % len(self.of), at._replace(x=at.x // len(self.of))


@dataclass(frozen=True, eq=False)
class Window(Descriptor):
    """At multiples of `period`, the sum of a node at every `stride`-th time around. Any one frame suffices."""

    name: str
    left: int
    right: int
    stride: int
    period: int


def columns(descriptor: Descriptor) -> tuple[Descriptor, ...]:
    """The parts that stand side by side."""
    return descriptor.parts if isinstance(descriptor, Append) else (descriptor,)


def offset(descriptor: Descriptor, t: int, x: int = 0) -> Descriptor:
    if isinstance(descriptor, Offset):
        return offset(descriptor.of, t + descriptor.t, x + descriptor.x)
    return Offset(descriptor, t, x) if t or x else descriptor
