"""Losses and metrics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait.graph.axis import Axis
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.ir.errors import ShapeError, entry_point
from plait.ir.value import Value
from plait.ops.broadcasting import axis_within, broadcast_dims, static_axis
from plait.ops.reductions import log_sum_exp
from plait.runtime.batches import Dims


@dataclass(frozen=True)
class CrossEntropyWithSoftmax(Operation):
    axis: int = -1

    def shape(self, *operands: Operand) -> Dims:
        scores, targets = (x.shape for x in operands)
        axis = axis_within(self.title, self.axis, scores) - len(scores)
        shape = list(broadcast_dims(self.title, [scores, targets]))
        if scores[axis] == 1:
            raise ShapeError(
                "a softmax over 1 output is always 1, so this loss cannot learn",
                hint="Give the model an output for each class, or use a sigmoid and binary_cross_entropy.",
            )
        shape[axis] = 1
        return tuple(shape)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = operands
        axes = [self.axis % len(scores.shape) - len(scores.shape)]
        return log_sum_exp(scores, axes) - (targets * scores).sum(axes)


@dataclass(frozen=True)
class SquaredError(Operation):
    def shape(self, *operands: Operand) -> Dims:
        broadcast_dims(self.title, [x.shape for x in operands])
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        difference = operands[0] - operands[1]
        return (difference * difference).sum().reshape(())


@entry_point
def cross_entropy_with_softmax(
    output_vector: Any, target_vector: Any, axis: int | Axis = -1, name: str = ""
) -> Function:
    """The cross-entropy between a distribution, usually one-hot, and the softmax of unnormalised scores."""
    return apply(CrossEntropyWithSoftmax(static_axis(axis)), output_vector, target_vector, name=name)


@entry_point
def squared_error(output: Any, target: Any, name: str = "") -> Function:
    """The sum of the squared differences."""
    return apply(SquaredError(), output, target, name=name)
