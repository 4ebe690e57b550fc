"""Axis rules and row tables for choosing frames, and for moving between sequences and padded tensors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.location import NOWHERE, Location
from plait._src.engine.ir.axis_rules import AxisRule, Repeated
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.primitives.maps import Cast, Map, StopGradient
from plait._src.engine.ir.primitives.reductions import Reduce
from plait._src.engine.ir.primitives.rows import BroadcastRows, DefineAxis, GatherRows
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape
from plait._src.engine.ir.primitives.sources import Fill, RowIndex
from plait._src.engine.ir.tables import Origin, RowMap, RowTable
from plait._src.engine.ir.types import Array, Space, Type
from plait._src.engine.ir.value import Value

_FROM_LENGTHS = (Fill, RowIndex, Map, Cast, StopGradient, GatherRows, BroadcastRows, Broadcast, Reshape, Reduce)
Formula = tuple[tuple[Primitive, tuple[int, ...], Type], ...]
"""Primitives in order, each with the positions of its operands and its type."""


@dataclass(frozen=True)
class Patterned(AxisRule):
    """Like `Repeated`, for counts that follow from the lengths alone. The host works them out, with no cut."""

    counts: Formula
    location: Location = field(default=NOWHERE, compare=False)
    repeats_frames: ClassVar[bool] = True

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        values: list[Array] = []
        with np.errstate(all="ignore"):
            for primitive, operands, type in self.counts:
                site = Site(geometry, type, slice(0, geometry.size(type.space.rows)), self.location)
                values.append(primitive.evaluate(site, *(values[n] for n in operands)))
        return Repeated(self.location).derive(geometry, space, values[-1])


def _formula(value: Value) -> Formula | None:
    """How to compute a value, if it needs no data and no loop."""
    build, needed, pending = value.build, set(), [value.build.resolve(value.number)]
    while pending:
        if (number := pending.pop()) not in needed:
            needed.add(number)
            operands = build.operands(number)
            if not isinstance(build.nodes[number].primitive, _FROM_LENGTHS) or any(n >= number for n in operands):
                return None
            pending += operands
    position = {number: n for n, number in enumerate(sorted(needed))}
    return tuple(
        (build.nodes[number].primitive, tuple(position[n] for n in build.operands(number)), build.nodes[number].type)
        for number in position
    )


def repeat_frames(counts: Value) -> Space:
    """The axis on which each frame appears as often as `counts` says. Equal values give the same axis."""
    build, parent, formula = counts.build, counts.space, _formula(counts)
    name = f"{parent} where %{build.resolve(counts.number)}"
    if formula is not None:
        return Space(name, parent=parent, rule=Patterned(formula, build.location))
    axis = Space(name, parent=parent, rule=Repeated(build.location))
    counts.apply(DefineAxis(axis))
    return axis


@dataclass(frozen=True)
class OnlyOrigin(RowMap):
    """For each sequence, the parent's frame that its single frame on a derived axis came from."""

    axis: Space
    location: Location = field(default=NOWHERE, compare=False)

    @property
    def source(self) -> Space:
        return Origin(self.axis).source

    @property
    def target(self) -> Space:
        return self.axis.batch

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        if layout.longest > 1:
            raise DataError(
                f"one frame of each sequence was to be kept, but sequence {layout.order[0]} has {layout.longest}",
                at=self.location,
            )
        table = np.full(len(layout.key), -1)
        table[layout.owner] = geometry.table(Origin(self.axis))
        return table

    def __str__(self) -> str:
        return f"only_origin({self.axis})"


@dataclass(frozen=True)
class StepOf(RowTable):
    """The step of the frame that a map names, or -1 for none."""

    frames: RowMap

    @property
    def target(self) -> Space:
        return self.frames.target

    def build(self, geometry: Geometry) -> Array:
        return np.append(geometry.layout(self.frames.source).time, -1)[geometry.table(self.frames)]

    def __str__(self) -> str:
        return f"step_of({self.frames})"


@dataclass(frozen=True)
class Adjoining(RowMap):
    """Where a shift leaves its sequence, the frame that it reaches in a sequence of `other` laid against that end.

    A sequence of one frame stands for any number of them.
    """

    axis: Space
    other: Space
    steps: int
    location: Location = field(default=NOWHERE, compare=False)

    @property
    def source(self) -> Space:
        return self.other

    @property
    def target(self) -> Space:
        return self.axis

    def inverse(self) -> None:
        return None

    def build(self, geometry: Geometry) -> Array:
        ours, theirs = geometry.layout(self.axis), geometry.layout(self.other)
        time, length, available = ours.time - self.steps, ours.lengths[ours.owner], theirs.lengths[ours.owner]
        outside = (time < 0) | (time >= length)
        steps = np.where(available == 1, 0, time + available if self.steps > 0 else time - length)
        rows = theirs.row(ours.owner, steps)
        if (short := ours.owner[outside & (rows < 0)]).size:
            raise DataError(
                f"a delay of {abs(self.steps)} needs more than the {theirs.key[short[0]]} frames"
                f" of initial state that sequence {short[0]} has",
                at=self.location,
            )
        return np.where(outside, rows, -1)

    def __str__(self) -> str:
        return f"adjoining({self.other}, {self.steps})"


@dataclass(frozen=True)
class Unpadded(RowMap):
    """For each frame of `axis`, the same step of the same sequence in the grid of `padded`, which is no shorter."""

    axis: Space
    padded: Space

    @property
    def source(self) -> Space:
        return self.padded.grid

    @property
    def target(self) -> Space:
        return self.axis

    @property
    def is_total(self) -> bool:
        return True

    def build(self, geometry: Geometry) -> Array:
        layout, width = geometry.layout(self.axis), geometry.layout(self.padded).longest
        assert layout.longest <= width
        return layout.owner * width + layout.time

    def __str__(self) -> str:
        return "unpadded"
