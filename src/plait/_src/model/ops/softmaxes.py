"""Turning scores into distributions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.function import Function
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.broadcasting import axis_within, static_axis_or_all
from plait._src.model.ops.composing import unary
from plait._src.model.ops.reductions import first_extreme


@dataclass(frozen=True)
class _Normalizing(Operation):
    """Along one axis, or with None over all static axes together."""

    axis: int | None = None

    def shape(self, *operands: Operand) -> Dims:
        if self.axis is not None:
            axis_within(self.title, self.axis, operands[0].shape)
        return operands[0].shape

    def attributes(self) -> dict[str, Any]:
        return {} if self.axis is None else {"axis": ("ordered", "static", -1 - self.axis)}

    @property
    def _over(self) -> list[int] | None:
        return None if self.axis is None else [self.axis]

    def _below_largest(self, x: Value) -> Value:
        return x - x.reduce("max", self._over).apply(StopGradient())


@dataclass(frozen=True)
class Softmax(_Normalizing):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        exponentials = self._below_largest(operands[0]).map("exp")
        return exponentials * (1 / exponentials.sum(self._over))


@dataclass(frozen=True)
class LogSoftmax(_Normalizing):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        shifted = self._below_largest(operands[0])
        return shifted - shifted.map("exp").sum(self._over).map("log")


def mark_largest(x: Value, axis: int) -> Value:
    """1 at the first largest element along an axis."""
    return x.iota(axis % len(x.shape)).map("equal", first_extreme(x, "max", axis))


@dataclass(frozen=True)
class Hardmax(Operation):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        return mark_largest(x.reshape([x.type.size]), 0).reshape(x.shape)


@entry_point
def softmax(x: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """Exponentials that sum to one along `axis`, or without one over the whole shape."""
    return unary(Softmax(static_axis_or_all(axis)), x, name)


@entry_point
def log_softmax(x: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """The logarithm of `softmax`, exact even where that underflows. Here the default axis is the last."""
    return unary(LogSoftmax(-1 if axis is None else static_axis_or_all(axis)), x, name)


@entry_point
def hardmax(x: Any, name: str = "") -> Function:
    """One at the first largest element of the whole shape, and zero elsewhere."""
    return unary(Hardmax(), x, name)


__all__ = ["hardmax", "log_softmax", "softmax"]
