"""The tables by which a sweep finds its rows. Where stretches run side by side, each counts as a sequence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.stretches import STRETCH, StretchOf, stretches_of
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class RankedLengths:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return layout.lengths[layout.order]


def _stretch_lengths(axis: Space, geometry: Geometry) -> Array:
    return np.bincount(geometry.table(StretchOf(axis)), minlength=geometry.size(stretches_of(axis).rows))


@dataclass(frozen=True)
class RankedStretchLengths:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        return np.sort(_stretch_lengths(self.axis, geometry))[::-1]


@dataclass(frozen=True)
class StretchStepStarts:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        counts = np.bincount(geometry.layout(self.axis).time % STRETCH, minlength=STRETCH)
        return np.append(0, counts.cumsum())


@dataclass(frozen=True)
class RowsByStretch:
    """The frames as they would be packed if each stretch were a sequence."""

    axis: Space

    def build(self, geometry: Geometry) -> Array:
        stretch = geometry.table(StretchOf(self.axis))
        length = _stretch_lengths(self.axis, geometry)[stretch]
        return np.lexsort((stretch, -length, geometry.layout(self.axis).time % STRETCH))
