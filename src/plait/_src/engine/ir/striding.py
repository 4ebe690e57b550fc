"""The axis of a strided, padded window over a sequence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.axis_rules import AxisRule, steps_within
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class Centred(AxisRule):
    """Every `stride`-th frame, with the frames left over shared between the two ends of the sequence."""

    stride: int

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        assert space.parent is not None
        available = geometry.layout(space.parent).lengths
        lengths = (available - 1) // self.stride + 1
        left_over = (available - 1) % self.stride
        return lengths, np.repeat(left_over // 2, lengths) + self.stride * steps_within(lengths)
