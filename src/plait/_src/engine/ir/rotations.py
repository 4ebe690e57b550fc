"""Pairing each row with another row of the same minibatch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class Rotated(RowMap):
    """The row `distance` further on, wrapping around at the end."""

    space: Space
    distance: int
    is_total = True

    @property
    def source(self) -> Space:
        return self.space

    @property
    def target(self) -> Space:
        return self.space

    def inverse(self) -> RowMap:
        return Rotated(self.space, -self.distance)

    def build(self, geometry: Geometry) -> Array:
        return np.roll(np.arange(geometry.size(self.space.rows)), -self.distance)

    def __str__(self) -> str:
        return f"rotated({self.distance})"
