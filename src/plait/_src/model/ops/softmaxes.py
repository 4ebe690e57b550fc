"""Turning scores into distributions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.errors import entry_point
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import AxisLike
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.broadcasting import axis_within, static_axis_or_all
from plait._src.model.ops.cntk_values import mark_largest
from plait._src.model.ops.composing import unary


def class_axis(node: Node, axis: int | None = None) -> int | None:
    """None is all static axes together. CNTK takes the rows of a table without dynamic axes for samples."""
    x = node.inputs[0]
    is_table = node.is_cntk and not x.dynamic_axes and len(x.shape) > 1
    return -1 if axis is None and is_table else axis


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


@dataclass(frozen=True)
class Softmax(_Normalizing):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        return tensor.softmax(operands[0], class_axis(context.node, self.axis))


@dataclass(frozen=True)
class LogSoftmax(_Normalizing):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        return tensor.log_softmax(operands[0], class_axis(context.node, self.axis))


def best_class(context: Lowering, scores: Value) -> Value:
    """1 at the first largest element along the last axis."""
    return mark_largest(scores) if context.node.is_cntk else tensor.hardmax(scores)


@dataclass(frozen=True)
class Hardmax(Operation):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        scores = tensor.ravel(x) if class_axis(context.node) is None else x
        return best_class(context, scores).reshape(x.shape)


@entry_point
def softmax(x: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """Probabilities from the scores `x`: their exponentials, scaled to sum to one along `axis`.

    With None they sum to one over the whole shape of each sample, and not only along its last axis.

    Example:
        >>> P.softmax([[0, 0], [0, np.log(3)]], axis=-1).eval().round(3).tolist()
        [[0.5, 0.5], [0.25, 0.75]]
    """
    return unary(Softmax(static_axis_or_all(axis)), x, name)


@entry_point
def log_softmax(x: TensorLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The logarithm of the softmax of `x` along `axis`, exact even where the softmax underflows.

    Unlike in `softmax`, None is the last axis. For the whole shape, give `Axis.all_static_axes()`.

    Example:
        >>> P.log_softmax([0, 1000]).eval().tolist()
        [-1000.0, 0.0]
    """
    return unary(LogSoftmax(-1 if axis is None else static_axis_or_all(axis)), x, name)


@entry_point
def hardmax(x: TensorLike, name: str = "") -> Function:
    """1 at the first largest element in the whole shape of `x`, and 0 elsewhere. A NaN counts as the largest.

    Example:
        >>> P.hardmax([1, 5, 5, 2]).eval().tolist()
        [0.0, 1.0, 0.0, 0.0]
    """
    return unary(Hardmax(), x, name)


__all__ = ["hardmax", "log_softmax", "softmax"]
