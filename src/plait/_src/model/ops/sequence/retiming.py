"""Sequences at other frame rates, and with margins. Kaldi's networks are made of these."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.retiming import Pace, Retimed, Ticks
from plait._src.engine.ir.tables import Origin
from plait._src.engine.ir.types import Space
from plait._src.engine.ir.value import Value
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.lowering import Lowering
from plait._src.model.ops.sequence.rules import KeepsElements, expect_sequence

FARTHEST = 1 << 20
"""The most frames that a margin, a stride or an offset may span."""


def _check(positive: list[int], others: list[int]) -> None:
    if min(positive) < 1 or max(map(abs, positive + others)) > FARTHEST:
        raise ArgumentError(f"a stride must be positive, and no stride or offset may exceed {FARTHEST} frames")


@dataclass(frozen=True)
class Resample(KeepsElements):
    """The operand at the times of `ticks`, on an axis of their own."""

    ticks: Ticks

    def __post_init__(self) -> None:
        _check([self.ticks.stride, self.ticks.period], [self.ticks.first, self.ticks.beyond])

    @property
    def _suffix(self) -> str:
        ticks = self.ticks
        return f"[{ticks.first}:end/{ticks.period}{ticks.beyond:+}:{ticks.stride}]"

    def attributes(self) -> dict[str, Any]:
        return asdict(self.ticks)

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        batch, time = operands[0]
        return batch, Axis(time.name + self._suffix)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        return x.gather_rows(Origin(Space(x.space.name + self._suffix, parent=x.space, rule=self.ticks)))


@dataclass(frozen=True)
class Retime(KeepsElements):
    """The frames of the first operand that `pace` gives, on the axis of the second, and zeros where there are none."""

    pace: Pace

    def __post_init__(self) -> None:
        _check([self.pace.divisor, self.pace.multiplier + 1], [self.pace.addend])

    def attributes(self) -> dict[str, Any]:
        return asdict(self.pace)

    def axes(self, *operands: Axes) -> Axes:
        for axes in operands:
            expect_sequence(self.title, axes)
        return operands[1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, like = operands
        return x.gather_rows(Retimed(like.space, x.space, self.pace))
