"""Cutting an axis into stretches, at each of which a loop can start afresh from a state that it is given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.tables import FromAxis, OverAxis, RowMap
from plait._src.engine.ir.types import Array, Space
from plait._src.engine.ir.value import Value

STRETCH = 32
"""In steps. Keeping one state for each takes 3% of the memory, and the states of one still fit a core's cache."""


def stretches_of(axis: Space) -> Space:
    """The axis that has one frame for each stretch."""
    return Space(f"{axis.name} in stretches", parent=axis, rule=Sliced(0, None, STRETCH))


@dataclass(frozen=True)
class StretchOf(OverAxis, RowMap):
    """The stretch that each frame is in."""

    is_total = True

    @property
    def source(self) -> Space:
        return stretches_of(self.axis)

    def inverse(self) -> None:
        return None

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return geometry.layout(self.source).row(layout.owner, layout.time // STRETCH)

    def __str__(self) -> str:
        return "stretch"


@dataclass(frozen=True)
class Entrance(FromAxis):
    """The frame at which a loop in this direction enters each stretch."""

    direction: int
    is_total = True

    @property
    def target(self) -> Space:
        return stretches_of(self.axis)

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        stretches = geometry.layout(self.target)
        time = stretches.time * STRETCH
        if self.direction < 0:
            time = np.minimum(time + STRETCH, layout.lengths[stretches.owner]) - 1
        return layout.row(stretches.owner, time)

    def __str__(self) -> str:
        return "first of stretch" if self.direction > 0 else "last of stretch"


@dataclass(frozen=True)
class Within(OverAxis, RowMap):
    """The frame `steps` earlier in the same stretch."""

    steps: int

    @property
    def source(self) -> Space:
        return self.axis

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        earlier = layout.time - self.steps
        is_same_stretch = earlier // STRETCH == layout.time // STRETCH
        return np.where(is_same_stretch, layout.row(layout.owner, earlier), -1)

    def __str__(self) -> str:
        return f"within stretch t{-self.steps:+}"


def restarted(state: Value, direction: int, starts: Value) -> Value:
    """The state of the step before. Where a loop enters a stretch, it is that stretch's row of `starts`."""
    is_inside = state.build.fill(1, state.type.with_shape(())).gather_rows(Within(state.space, direction))
    return is_inside.select(state.shift(direction), starts.gather_rows(StretchOf(state.space)))
