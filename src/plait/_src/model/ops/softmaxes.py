"""Turning scores into distributions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.errors import entry_point
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.function import Function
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
