"""The axis of a strided, padded window over a sequence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.axis_rules import AxisRule
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array, Space


@dataclass(frozen=True)
class Centred(AxisRule):
    """Every `stride`-th frame, with the frames left over shared between the two ends of the sequence."""

    stride: int

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, Array]:
        assert space.parent is not None
        kept = [np.arange((n - 1) % self.stride // 2, n, self.stride) for n in geometry.layout(space.parent).key]
        return np.array([len(steps) for steps in kept], np.int64), np.concatenate([np.zeros(0, np.int64), *kept])
