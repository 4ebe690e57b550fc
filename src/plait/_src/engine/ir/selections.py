"""Axis rules and row tables for choosing frames, and for moving between sequences and padded tensors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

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
from plait._src.engine.ir.tables import Origin, OverAxis, RowMap, RowTable
from plait._src.engine.ir.types import Array, Space, Type
from plait._src.engine.ir.value import Value

_FROM_LENGTHS = (Fill, RowIndex, Map, Cast, StopGradient, GatherRows, BroadcastRows, Broadcast, Reshape, Reduce)


class FormulaNode(NamedTuple):
    """Its `operands` are earlier positions in the formula. It has no location, so that equal formulas compare equal."""

    primitive: Primitive
    operands: tuple[int, ...]
    type: Type


Formula = tuple[FormulaNode, ...]
"""A computation without inputs, whose result is that of its last node."""


@dataclass(frozen=True)
class Patterned(AxisRule):
    """Like `Repeated`, for counts that follow from the lengths alone. The host works them out, with no cut."""

    counts: Formula
    location: Location = field(default=NOWHERE, compare=False)
    repeats_frames = True

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        values: list[Array] = []
        with np.errstate(all="ignore"):
            for primitive, operands, type in self.counts:
                all_rows = slice(0, geometry.size(type.space.rows))
                site = Site(geometry, type, all_rows, self.location)
                values.append(primitive.evaluate(site, *(values[n] for n in operands)))
        return Repeated(self.location).derive(geometry, space, values[-1])


def _formula(value: Value) -> Formula | None:
    """How to compute a value, if it needs no data and no loop."""
    build = value.build
    needed: set[int] = set()
    pending = [build.resolve(value.number)]
    while pending:
        number = pending.pop()
        if number in needed:
            continue
        needed.add(number)
        operands = build.operands(number)
        reads_later_node = any(operand >= number for operand in operands)
        if reads_later_node or not isinstance(build.nodes[number].primitive, _FROM_LENGTHS):
            return None
        pending += operands
    position_of = {number: position for position, number in enumerate(sorted(needed))}
    formula = []
    for number in position_of:
        node = build.nodes[number]
        positions = tuple(position_of[operand] for operand in build.operands(number))
        formula.append(FormulaNode(node.primitive, positions, node.type))
    return tuple(formula)


def repeat_frames(counts: Value) -> Space:
    """The axis on which each frame appears as often as `counts` says. Equal values give the same axis."""
    build = counts.build
    parent = counts.space
    formula = _formula(counts)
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
        # The row -1 finds the last element.
        steps = np.append(geometry.layout(self.frames.source).time, -1)
        return steps[geometry.table(self.frames)]

    def __str__(self) -> str:
        return f"step_of({self.frames})"


@dataclass(frozen=True)
class Adjoining(OverAxis, RowMap):
    """Where a shift leaves its sequence, the frame that it reaches in a sequence of `other` laid against that end.

    A sequence of one frame stands for any number of them.
    """

    other: Space
    steps: int
    location: Location = field(default=NOWHERE, compare=False)

    @property
    def source(self) -> Space:
        return self.other

    def inverse(self) -> None:
        return None

    def build(self, geometry: Geometry) -> Array:
        ours, theirs = geometry.layout(self.axis), geometry.layout(self.other)
        time = ours.time - self.steps
        length = ours.lengths[ours.owner]
        available = theirs.lengths[ours.owner]
        outside = (time < 0) | (time >= length)
        their_time = time + available if self.steps > 0 else time - length
        rows = theirs.row(ours.owner, np.where(available == 1, 0, their_time))
        short = ours.owner[outside & (rows < 0)]
        if short.size:
            raise DataError(
                f"a delay of {abs(self.steps)} needs more than the {theirs.key[short[0]]} frames"
                f" of initial state that sequence {short[0]} has",
                at=self.location,
            )
        return np.where(outside, rows, -1)

    def __str__(self) -> str:
        return f"adjoining({self.other}, {self.steps})"


@dataclass(frozen=True)
class Unpadded(OverAxis, RowMap):
    """For each frame of `axis`, the same step of the same sequence in the grid of `padded`, which is no shorter."""

    padded: Space
    is_total = True

    @property
    def source(self) -> Space:
        return self.padded.grid

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        width = geometry.layout(self.padded).longest
        assert layout.longest <= width
        return layout.owner * width + layout.time

    def __str__(self) -> str:
        return "unpadded"
