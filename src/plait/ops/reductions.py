"""Reductions, and the softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait.graph.axis import Axis
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.ir.errors import entry_point
from plait.ir.primitives.maps import StopGradient
from plait.ir.sizes import volume
from plait.ir.value import Value
from plait.ops.broadcasting import axis_within, static_axis
from plait.runtime.batches import Dims


def log_sum_exp(x: Value, axes: Sequence[int] | None) -> Value:
    largest = x.reduce("max", axes).apply(StopGradient())
    return (x - largest).map("exp").sum(axes).map("log") + largest


def first_extreme(x: Value, function: str, axis: int) -> Value:
    """The index of the first "max" or "min" along an axis."""
    is_extreme = x.map("equal", x.reduce(function, [axis]))
    return is_extreme.select(x.iota(axis % len(x.shape)), x.shape[axis] - 1).reduce("min", [axis])


@dataclass(frozen=True)
class ReduceElements(Operation):
    """Over some static axes, or with None over all of them."""

    reduction: str
    over: tuple[int, ...] | None
    keep_dimensions: bool = True

    @property
    def title(self) -> str:
        return f"reduce_{self.reduction.lower()}"

    def _result(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.over is None:
            return ()
        axes = {axis_within(self.title, axis, shape) for axis in self.over}
        return tuple(
            1 if axis in axes else size for axis, size in enumerate(shape) if self.keep_dimensions or axis not in axes
        )

    def shape(self, *operands: Operand) -> Dims:
        return self._result(operands[0].shape)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        reduced = x.reduce("max" if self.reduction == "Max" else "add", self.over)
        if self.reduction == "Mean":
            reduced = reduced / volume(x.shape if self.over is None else (x.shape[axis] for axis in self.over))
        return reduced.reshape(self._result(x.shape))


@dataclass(frozen=True)
class Softmax(Operation):
    """Along one axis, or with None over all static axes together."""

    axis: int | None = None

    def shape(self, *operands: Operand) -> Dims:
        if self.axis is not None:
            axis_within(self.title, self.axis, operands[0].shape)
        return operands[0].shape

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,), axes = operands, None if self.axis is None else [self.axis]
        exponentials = (x - x.reduce("max", axes).apply(StopGradient())).map("exp")
        return exponentials * (1 / exponentials.sum(axes))


def _reduce(reduction: str, x: Any, axis: Any, keepdims: bool, name: str) -> Function:
    listed = axis if isinstance(axis, list | tuple) else [axis]
    over = None if axis in (None, Axis.all_static_axes()) else tuple(map(static_axis, listed))
    return apply(ReduceElements(reduction, over, keepdims), x, name=name)


@entry_point
def reduce_sum(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum along one axis or several, which stay with one element. Without an axis, a scalar."""
    return _reduce("Sum", x, axis, keepdims, name)


@entry_point
def reduce_mean(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean, with axes as for `reduce_sum`."""
    return _reduce("Mean", x, axis, keepdims, name)


@entry_point
def reduce_max(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The largest element, with axes as for `reduce_sum`."""
    return _reduce("Max", x, axis, keepdims, name)


@entry_point
def softmax(x: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """Exponentials that sum to one along `axis`, or without one over the whole shape."""
    return apply(Softmax(None if axis is None else static_axis(axis)), x, name=name)


@dataclass(frozen=True)
class Hardmax(Operation):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        flat = operands[0].reshape([operands[0].type.size])
        return flat.iota(0).map("equal", first_extreme(flat, "max", 0)).reshape(operands[0].shape)


@entry_point
def hardmax(x: Any, name: str = "") -> Function:
    """One at the first largest element, and zero elsewhere."""
    return apply(Hardmax(), x, name=name)
