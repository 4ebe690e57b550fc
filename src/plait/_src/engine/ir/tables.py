"""Tables with an integer for each row. The host builds them, and they are the only way between row spaces."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.location import NOWHERE, Location
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array, Space


class RowTable:
    """An integer for each row of `target`."""

    @property
    def target(self) -> Space:
        raise NotImplementedError

    def build(self, geometry: Geometry) -> Array:
        raise NotImplementedError


class RowMap(RowTable):
    """For each row of `target`, a row of `source`, or -1 for none."""

    is_total: ClassVar[bool] = False
    """Whether -1 never occurs."""

    @property
    def source(self) -> Space:
        raise NotImplementedError

    def inverse(self) -> RowMap | None:
        """The map in the other direction, if no source row is used twice."""
        return Inverse(self)


@dataclass(frozen=True)
class OverAxis(RowTable):
    """A table with an entry for each row of `axis`."""

    axis: Space

    @property
    def target(self) -> Space:
        return self.axis


@dataclass(frozen=True)
class Time(OverAxis):
    """Each frame's step."""

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.axis).time

    def __str__(self) -> str:
        return "time"


@dataclass(frozen=True)
class Counting(OverAxis):
    """Each row's own number."""

    def build(self, geometry: Geometry) -> Array:
        return np.arange(geometry.size(self.axis.rows))

    def __str__(self) -> str:
        return "row"


@dataclass(frozen=True)
class Shifted(OverAxis, RowMap):
    """The frame `steps` earlier in the same sequence."""

    steps: int

    @property
    def source(self) -> Space:
        return self.axis

    def inverse(self) -> RowMap:
        return Shifted(self.axis, -self.steps)

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return layout.row(layout.owner, layout.time - self.steps)

    def __str__(self) -> str:
        return f"t{-self.steps:+}"


@dataclass(frozen=True)
class Owner(OverAxis, RowMap):
    """The batch row of each frame's sequence."""

    is_total = True

    @property
    def source(self) -> Space:
        return self.axis.batch

    def inverse(self) -> None:
        return None

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.axis).owner

    def __str__(self) -> str:
        return "sequence"


@dataclass(frozen=True)
class Origin(OverAxis, RowMap):
    """For each frame of a derived axis, the parent's frame that it came from."""

    is_total = True

    @property
    def source(self) -> Space:
        assert self.axis.parent is not None
        return self.axis.parent

    def inverse(self) -> RowMap | None:
        assert self.axis.rule is not None
        return None if self.axis.rule.repeats_frames else Inverse(self)

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.source).row(geometry.layout(self.axis).owner, geometry.origin(self.axis))

    def __str__(self) -> str:
        return f"origin({self.axis})"


@dataclass(frozen=True)
class Aligned(OverAxis, RowMap):
    """The same frame on another axis, whose lengths must turn out to be equal."""

    other: Space
    location: Location = field(default=NOWHERE, compare=False)
    is_total = True

    @property
    def source(self) -> Space:
        return self.other

    def inverse(self) -> RowMap:
        return Aligned(self.other, self.axis, self.location)

    def build(self, geometry: Geometry) -> Array:
        ours, theirs = geometry.layout(self.axis), geometry.layout(self.other)
        if ours != theirs:
            sequence = int(np.argmax(ours.lengths != theirs.lengths))
            raise DataError(
                f"cannot pair frames: sequence {sequence} has {theirs.key[sequence]} on one axis"
                f" and {ours.key[sequence]} on the other",
                at=self.location,
            )
        return np.arange(ours.rows)

    def __str__(self) -> str:
        return f"aligned({self.other})"


@dataclass(frozen=True)
class FromAxis(RowMap):
    """A map whose entries are rows of `axis`."""

    axis: Space

    @property
    def source(self) -> Space:
        return self.axis


@dataclass(frozen=True)
class Frame(FromAxis):
    """One frame of each sequence. A negative step counts from the end."""

    step: int

    @property
    def target(self) -> Space:
        return self.axis.batch

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        sequences = np.arange(len(layout.key))
        if self.step < 0:
            return layout.row(sequences, layout.lengths + self.step)
        return layout.row(sequences, np.array(self.step))

    def __str__(self) -> str:
        return f"frame({self.step})"


@dataclass(frozen=True)
class Padded(FromAxis):
    """The frames of each sequence in turn, padded to the longest."""

    @property
    def target(self) -> Space:
        return self.axis.grid

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        sequences = np.arange(len(layout.key))
        steps = np.arange(layout.longest)
        return layout.row(sequences[:, None], steps[None, :]).reshape(-1)

    def __str__(self) -> str:
        return "padded"


@dataclass(frozen=True)
class Supplied(OverAxis, RowMap):
    """A map that follows from no lengths. Whoever makes a call's geometry gives it, and answers for its range."""

    other: Space
    number: int
    repeats_rows: bool = True
    keeps_rate: bool = False
    """Whether its frames are as close together as the source's. That only guides the compiler."""

    @property
    def source(self) -> Space:
        return self.other

    def inverse(self) -> RowMap | None:
        return None if self.repeats_rows else Inverse(self)

    def __str__(self) -> str:
        return f"table{self.number}"


@dataclass(frozen=True)
class Inverse(RowMap):
    """For each row that `forward` may name, the row for which it does. It names none twice."""

    forward: RowMap

    @property
    def source(self) -> Space:
        return self.forward.target

    @property
    def target(self) -> Space:
        return self.forward.source

    def inverse(self) -> RowMap:
        return self.forward

    def build(self, geometry: Geometry) -> Array:
        forward = geometry.table(self.forward)
        used = np.flatnonzero(forward >= 0)
        table = np.full(geometry.size(self.target.rows), -1)
        table[forward[used]] = used
        return table

    def __str__(self) -> str:
        return f"inverse({self.forward})"
