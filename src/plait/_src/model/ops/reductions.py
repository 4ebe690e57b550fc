"""Reductions over static axes, the batch or everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from plait._src import tensor
from plait._src.base.errors import ArgumentError, AxisError, entry_point
from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import INT32, INT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, AxesLike, Axis, AxisLike
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import Keeps, promoted
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.arithmetic import abs, root_of_squares, square
from plait._src.model.ops.broadcasting import axis_within, listed, static_axis
from plait._src.model.ops.cntk_values import first_extreme
from plait._src.model.ops.comparisons import element_select
from plait._src.model.ops.composing import as_operand, block, unary
from plait._src.tensor.combining import Reduction, log_sum_exp, mean_at_extreme, product_by_sums

_TOTALS: dict[str, Callable[..., Value]] = {
    "Sum": tensor.sum,
    "Mean": tensor.mean,
    "Prod": tensor.prod,
    "LogSum": tensor.logsumexp,
}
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

    def reduced_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.over is None:
            return ()
        axes = {axis_within(self.title, axis, shape) for axis in self.over}
        return tuple(
            1 if axis in axes else size for axis, size in enumerate(shape) if self.keep_dimensions or axis not in axes
        )

    def shape(self, *operands: Operand) -> Dims:
        return self.reduced_shape(operands[0].shape)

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
        (x,), is_cntk = operands, context.node.is_cntk
        reduced = self._across_rows(x, is_cntk) if self.across else self._within_rows(x, is_cntk)
        return reduced.reshape(self.reduced_shape(x.shape))

    def _static_axes(self, x: Value) -> list[int]:
        return sorted({axis % len(x.shape) for axis in (range(len(x.shape)) if self.over is None else self.over)})

    def _within_rows(self, x: Value, is_cntk: bool) -> Value:
        axes = self._static_axes(x)
        match self.reduction:
            case "Max" | "Min":
                extreme = tensor.max if self.reduction == "Max" else tensor.min
                return extreme(x, axes, keepdims=True, ties="all" if is_cntk else "shared")
            case "Argmax" | "Argmin" if is_cntk:
                function = self.reduction.removeprefix("Arg")
                return (
                    first_extreme(tensor.ravel(x), function, 0)
                    if self.over is None
                    else first_extreme(x, function, axes[0])
                )
            case "Argmax" | "Argmin":
                search = tensor.argmax if self.reduction == "Argmax" else tensor.argmin
                return search(x, None if self.over is None else axes[0], keepdims=True).cast(x.dtype)
            case "Prod" if is_cntk:
                return product_by_sums(x, lambda terms: terms.sum(axes))
        return _TOTALS[self.reduction](x, axes, keepdims=True)

    def _across_rows(self, x: Value, is_cntk: bool) -> Value:
        axes = self._static_axes(x)

        def combined(terms: Value, function: str = "add") -> Value:
            return terms.reduce(function, axes).reduce_rows(function)

        match self.reduction:
            case "Sum":
                return combined(x)
            case "Mean":
                return combined(x) / (volume(x.shape[axis] for axis in axes) * x.space.rows)
            case "Prod":
                return product_by_sums(x, combined)
            case "LogSum":
                return log_sum_exp(x, lambda terms: combined(terms, "max"), combined)
        extreme = combined(x, self.reduction.lower())
        return extreme if is_cntk else sharing_ties(extreme, x, combined)


def sharing_ties(extreme: Value, x: Value, total: Reduction) -> Value:
    """An extreme across rows, whose derivative is the mean of those of the elements that reach it."""

    def tangent(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return mean_at_extreme(sources[0], result, tangents[0], total)

    return with_tangent(extreme, tangent, x) if x.dtype.kind == "f" else extreme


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
def reduce_sum(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the elements along some axes. For that of a sequence's frames, use `sequence.reduce_sum`.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> x, batch = P.input_variable((2, 2)), [[[1, 2], [3, 4]], [[10, 20], [30, 40]]]
        >>> P.reduce_sum(x).eval(batch).tolist()
        [10.0, 100.0]
        >>> P.reduce_sum(x, axis=0).eval(batch).tolist()
        [[[4.0, 6.0]], [[40.0, 60.0]]]
        >>> P.reduce_sum(x, axis=P.Axis.all_axes()).eval(batch).item()
        110.0
    """
    return _reduce("Sum", x, axis, keepdims, name)


@entry_point
def reduce_mean(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean of the elements along some axes.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> x, batch = P.input_variable(2), [[1, 3], [5, 7]]
        >>> P.reduce_mean(x).eval(batch).tolist()
        [2.0, 6.0]
        >>> P.reduce_mean(x, axis=P.Axis.default_batch_axis()).eval(batch).tolist()
        [3.0, 5.0]
    """
    return _reduce("Mean", x, axis, keepdims, name)


@entry_point
def reduce_max(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The largest element along some axes. Tied elements share the derivative.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_max([[1, 5], [4, 2]], axis=1).eval().tolist()
        [[5.0], [4.0]]
    """
    return _reduce("Max", x, axis, keepdims, name)


@entry_point
def reduce_min(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The smallest element along some axes. Tied elements share the derivative.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_min([[1, 5], [4, 2]], axis=0, keepdims=False).eval().tolist()
        [1.0, 2.0]
    """
    return _reduce("Min", x, axis, keepdims, name)


@entry_point
def reduce_prod(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The product of the elements along some axes.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_prod([[1, 2], [3, 4]], axis=1).eval().round(3).tolist()
        [[2.0], [12.0]]
    """
    return _reduce("Prod", x, axis, keepdims, name)


@entry_point
def reduce_log_sum_exp(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """`log(sum(exp(x)))` along some axes, without overflow.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> round(P.reduce_log_sum_exp([1000, 1000]).eval().item(), 2)
        1000.69
    """
    return _reduce("LogSum", x, axis, keepdims, name)


@entry_point
def reduce_l1(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the absolute values along some axes.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_l1([3, -4]).eval().item()
        7.0
    """
    return block("ReduceL1", lambda a: reduce_sum(abs(a), axis, keepdims), as_operand(x), name=name)


def _root(x: Function) -> Function:
    """With a gradient of 0 at 0 in CNTK's dialect too."""
    return element_select(x, root_of_squares(x), 0)


@entry_point
def reduce_l2(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The Euclidean norm along some axes. Where it is 0, so is its gradient.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_l2([3, -4]).eval().item()
        5.0
    """
    return block("ReduceL2", lambda a: _root(reduce_sum(square(a), axis, keepdims)), as_operand(x), name=name)


@entry_point
def reduce_sum_square(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of the squares along some axes.

    Args:
        x: The operand.
        axis: One axis or a list of them. With None, each sample or frame becomes a scalar. `Axis.default_batch_axis()`
            combines the samples, and `Axis.all_axes()` gives one scalar for the whole minibatch. A sequence axis is
            refused.
        keepdims: Whether the static axes that `axis` names stay, with one element.
        name: The name of the result.

    Example:
        >>> P.reduce_sum_square([3, -4]).eval().item()
        25.0
    """
    return block("ReduceSumSquare", lambda a: reduce_sum(square(a), axis, keepdims), as_operand(x), name=name)


@entry_point
def argmax(x: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The index of the first largest element. A NaN counts as the largest.

    The index has the element type of `x`.

    Args:
        x: The operand.
        axis: A static axis, which stays with one element. With None the result is a scalar, which counts through the
            flattened sample.
        name: The name of the result.

    Example:
        >>> P.argmax([[1, 5, 5], [9, 2, 3]], axis=1).eval().tolist()
        [[1.0], [0.0]]
        >>> P.argmax([[1, 5, 5], [9, 2, 3]]).eval().item()
        3.0
    """
    return _reduce("Argmax", x, axis, True, name)


@entry_point
def argmin(x: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The index of the first smallest element. A NaN counts as the smallest.

    The index has the element type of `x`.

    Args:
        x: The operand.
        axis: A static axis, which stays with one element. With None the result is a scalar, which counts through the
            flattened sample.
        name: The name of the result.

    Example:
        >>> P.argmin([[4, 1, 1], [9, 2, 0]], axis=1).eval().tolist()
        [[1.0], [2.0]]
    """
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
