"""Reductions over static axes, the batch or everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from plait._src.base.errors import ArgumentError, AxisError, entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.types import FLOAT64, INT32, INT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.function import Function
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import Keeps, promoted
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.arithmetic import abs, sqrt, square
from plait._src.model.ops.broadcasting import axis_within, listed, static_axis
from plait._src.model.ops.comparisons import element_select
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.model.ops.elementwise import finite


def log_sum_exp(x: Value, axes: Sequence[int] | None) -> Value:
    largest = x.reduce("max", axes).apply(StopGradient())
    return (x - largest).map("exp").sum(axes).map("log") + largest


def first_extreme(x: Value, function: str, axis: int) -> Value:
    """The index of the first "max" or "min" along an axis."""
    is_extreme = x.map("equal", x.reduce(function, [axis]))
    return is_extreme.select(x.iota(axis % len(x.shape)), x.shape[axis] - 1).reduce("min", [axis])


def _product(x: Value, total: Callable[[Value], Value]) -> Value:
    """Through logarithms, in double precision. Zeros are multiplied in apart, which keeps their derivatives."""
    wide = x.cast(FLOAT64)
    magnitude = total(wide.select(wide.map("abs"), 1).map("log")).map("exp")
    half = total(wide.map("less", 0)) * 0.5
    sign = half.map("equal", half.map("floor")).select(1, -1)
    count, zeros = total(wide.map("equal", 0)), wide.select(0, wide)
    one = total(zeros)
    two = (one * one - total(zeros * zeros)) * 0.5
    of_zeros = count.select(count.map("equal", 1).select(one, count.map("equal", 2).select(two, 0)), 1)
    return (count.select(of_zeros * sign + 0, sign) * magnitude).cast(x.dtype)


_TITLES = {
    "Sum": "reduce_sum",
    "Mean": "reduce_mean",
    "Max": "reduce_max",
    "Min": "reduce_min",
    "Prod": "reduce_prod",
    "LogSum": "reduce_log_sum_exp",
    "Argmax": "argmax",
    "Argmin": "argmin",
}


@dataclass(frozen=True)
class ReduceElements(Operation):
    """Over some static axes, or with None over all of them; and `across` the batch axis or all dynamic axes."""

    reduction: str
    over: tuple[int, ...] | None
    keep_dimensions: bool = True
    across: Literal["batch", "all"] | None = None

    def __post_init__(self) -> None:
        if self.reduction not in _TITLES:
            raise ArgumentError(f"there is no reduction called {self.reduction!r}")
        if self.finds_index and (self.across or (self.over is not None and len(self.over) != 1)):
            raise AxisError(f"{self.title} works along one static axis, or over all of them")

    @property
    def title(self) -> str:
        return _TITLES[self.reduction]

    @property
    def finds_index(self) -> bool:
        return self.reduction in ("Argmax", "Argmin")

    def _result(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.over is None:
            return ()
        axes = {axis_within(self.title, axis, shape) for axis in self.over}
        return tuple(
            1 if axis in axes else size for axis, size in enumerate(shape) if self.keep_dimensions or axis not in axes
        )

    def shape(self, *operands: Operand) -> Dims:
        return self._result(operands[0].shape)

    def dtype(self, *operands: Variable) -> DType | None:
        dtype = promoted(self, operands, Keeps.NOTHING if self.reduction in ("Mean", "LogSum") else Keeps.INTEGERS)
        return INT64 if dtype == INT32 and self.reduction in ("Sum", "Prod") else dtype

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return () if self.over is None else None

    def axes(self, *operands: Axes) -> Axes:
        if self.across == "batch" and not operands[0]:
            raise AxisError(f"{self.title} is given the batch axis, but its operand has none")
        if self.across == "batch" and len(operands[0]) > 1:
            raise AxisError(
                f"{self.title} cannot combine sequences along the batch axis, because their lengths may differ",
                hint="Reduce each sequence first, as with sequence.reduce_sum, or use Axis.all_axes().",
            )
        return () if self.across else operands[0]

    def attributes(self) -> dict[str, Any]:
        return {"reductionOpName": self.reduction, "reductionKeepDimensions": self.keep_dimensions}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        return self._reduced(x).reshape(self._result(x.shape))

    def _combine(self, x: Value, function: str = "add") -> Value:
        within = x.reduce(function, self.over)
        return within.reduce_rows(function) if self.across else within

    def _reduced(self, x: Value) -> Value:
        match self.reduction:
            case "Sum":
                return self._combine(x)
            case "Max" | "Min":
                return self._combine(x, self.reduction.lower())
            case "Mean":
                count: Extent = volume(x.shape if self.over is None else (x.shape[n] for n in self._distinct(x)))
                return self._combine(x) / (count * x.space.rows if self.across else count)
            case "Prod":
                return _product(x, self._combine)
            case "LogSum":
                largest = finite(self._combine(x, "max")).apply(StopGradient())
                return self._combine((x - largest).map("exp")).map("log") + largest
        function = self.reduction.removeprefix("Arg")
        if self.over is None:
            return first_extreme(x.reshape([x.type.size]), function, 0)
        return first_extreme(x, function, self.over[0])

    def _distinct(self, x: Value) -> set[int]:
        return {axis % len(x.shape) for axis in self.over or ()}


def _reduce(reduction: str, x: Any, axis: Any, keepdims: bool, name: str) -> Function:
    if not (axes := listed(axis)):
        raise ArgumentError(f"{_TITLES[reduction]} is given an empty list of axes", hint="For all of them, give None.")
    everything, batch = Axis.all_axes() in axes, Axis.default_batch_axis()
    if any(isinstance(each, Axis) and each.is_sequence_axis for each in axes):
        raise AxisError(
            f"{_TITLES[reduction]} does not work along a sequence axis",
            hint="Use sequence.reduce_sum or sequence.reduce_max, or unpack the sequence first.",
        )
    is_whole = everything or None in axes or Axis.all_static_axes() in axes
    over = None if is_whole else tuple(static_axis(each) for each in axes if each != batch)
    across: Literal["batch", "all"] | None = "all" if everything else "batch" if batch in axes else None
    return unary(ReduceElements(reduction, over, bool(keepdims), across), x, name)


@entry_point
def reduce_sum(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum along one axis or a list of them. With `keepdims`, static ones stay with one element.

    Without an axis each sample becomes a scalar. `Axis.default_batch_axis()` combines the samples, and
    `Axis.all_axes()` gives one scalar for the whole minibatch.
    """
    return _reduce("Sum", x, axis, keepdims, name)


@entry_point
def reduce_mean(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean, with axes as for `reduce_sum`."""
    return _reduce("Mean", x, axis, keepdims, name)


@entry_point
def reduce_max(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The largest element, with axes as for `reduce_sum`. Each tied element gets the whole gradient."""
    return _reduce("Max", x, axis, keepdims, name)


@entry_point
def reduce_min(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The smallest element, with axes as for `reduce_sum`. Each tied element gets the whole gradient."""
    return _reduce("Min", x, axis, keepdims, name)


@entry_point
def reduce_prod(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The product, with axes as for `reduce_sum`."""
    return _reduce("Prod", x, axis, keepdims, name)


@entry_point
def reduce_log_sum_exp(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """`log(sum(exp(x)))` without overflow, with axes as for `reduce_sum`."""
    return _reduce("LogSum", x, axis, keepdims, name)


@entry_point
def reduce_l1(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the absolute values, with axes as for `reduce_sum`."""
    return block("ReduceL1", lambda a: reduce_sum(abs(a), axis, keepdims), as_operand(x), name=name)


def _root(x: Function) -> Function:
    """With a gradient of 0 at 0, where that of `sqrt` is infinite."""
    return element_select(x, sqrt(x), 0)


@entry_point
def reduce_l2(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The Euclidean norm, with axes as for `reduce_sum`."""
    return block("ReduceL2", lambda a: _root(reduce_sum(square(a), axis, keepdims)), as_operand(x), name=name)


@entry_point
def reduce_sum_square(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the squares, with axes as for `reduce_sum`."""
    return block("ReduceSumSquare", lambda a: reduce_sum(square(a), axis, keepdims), as_operand(x), name=name)


@entry_point
def argmax(x: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """The index of the first largest element along an axis, or without one in the flattened sample."""
    return _reduce("Argmax", x, axis, True, name)


@entry_point
def argmin(x: Any, axis: int | Axis | None = None, name: str = "") -> Function:
    """The index of the first smallest element along an axis, or without one in the flattened sample."""
    return _reduce("Argmin", x, axis, True, name)


__all__ = [
    "argmax",
    "argmin",
    "reduce_l1",
    "reduce_l2",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
]
