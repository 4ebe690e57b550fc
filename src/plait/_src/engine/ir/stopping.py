"""The words for a loop that ends when all of its sequences have."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.axis_rules import AxisRule
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Primitive, Site, Trait, expect
from plait._src.engine.ir.tables import OverAxis, RowMap
from plait._src.engine.ir.types import BOOL, Array, Space, Type


@dataclass(frozen=True)
class Going(Primitive):
    """Its operand: whether a frame's sequence goes on. Once it is false it must stay so, and its loop run forwards.

    A back end may then skip the later frames of that sequence. There this value is false, the loop's checks of
    indices pass, and its other values may be anything.
    """

    traits = Trait.ARITHMETIC

    def result_type(self, *operands: Type) -> Type:
        (x,) = operands
        expect(x.space.is_sequence and x == Type(BOOL, x.space, ()), self, x)
        return x

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True)
class WhileGoing(AxisRule):
    """The first frames of each sequence, for as long as the data, a `Going`, is true."""

    reads_data = True

    def derive(self, geometry: Geometry, space: Space, data: Array | None) -> tuple[Array, None]:
        assert data is not None and space.parent is not None
        parent = geometry.layout(space.parent)
        return np.bincount(parent.owner[data], minlength=len(parent.key)), None


@dataclass(frozen=True)
class Among(OverAxis, RowMap):
    """For each frame of `axis`, the frame that it came from, on another axis with the first frames of their parent."""

    first_frames: Space
    is_total = True

    @property
    def source(self) -> Space:
        return self.first_frames

    def inverse(self) -> None:
        return None

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.first_frames).row(geometry.layout(self.axis).owner, geometry.origin(self.axis))

    def __str__(self) -> str:
        return f"origin({self.axis})"
