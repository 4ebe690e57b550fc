"""Losses and metrics that compare an output with a target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.value import Value, align
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Combine, Operand
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.arithmetic import log
from plait._src.model.ops.broadcasting import Elementwise, axis_within, same_dims, static_axis_or_all
from plait._src.model.ops.composing import block
from plait._src.model.ops.elementwise import safe_log, safe_reciprocal, zero_with_slope
from plait._src.model.ops.reductions import log_sum_exp, reduce_sum
from plait._src.model.ops.softmaxes import mark_largest

_MARGIN = 1e-6
"""Keeps `binary_cross_entropy` and its gradient finite when an output is exactly 0 or 1."""


class _Criterion(Elementwise):
    """Unlike arithmetic, it does not repeat a sequence's one value for each step: here that is a mistake."""

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return None

    def axes(self, *operands: Axes) -> Axes:
        if {1, 2} <= {len(axes) for axes in operands}:
            raise AxisError(
                f"{self.title} cannot compare one value for each sequence with one for each step",
                hint="Declare a label for a whole sequence with input_variable, not sequence.input_variable; "
                "or repeat the one value with sequence.broadcast_as.",
            )
        return super().axes(*operands)


class _BinaryCrossEntropy(_Criterion):
    """Only checks the operands, so that a mistake is not blamed on the arithmetic inside the block."""

    @property
    def title(self) -> str:
        return "binary_cross_entropy"


@dataclass(frozen=True)
class _OverClasses(_Criterion):
    """The operands are scores and targets. The classes lie along an axis of the scores, or with None along all."""

    axis: int | None = -1

    def attributes(self) -> dict[str, Any]:
        return {}

    def _class_axes(self, scores: tuple[Any, ...]) -> list[int]:
        """Counted from the end."""
        if self.axis is None:
            return list(range(-len(scores), 0))
        return [axis_within(self.title, self.axis, scores) - len(scores)]

    def _paired(self, *operands: Operand) -> Dims:
        scores, targets = (x.shape for x in operands)
        for axis in self._class_axes(scores):
            ours, theirs = scores[axis], targets[axis] if -axis <= len(targets) else 1
            if not same_dims((ours,), (theirs,)):
                raise ShapeError(
                    f"{self.title} is given scores for {ours} classes, but targets for {theirs}",
                    hint="If the targets are class numbers, expand them with one_hot."
                    if theirs == 1
                    else f"Give the last layer {theirs} outputs.",
                )
        return super().shape(*operands)

    def _result(self, paired: tuple[Any, ...], scores: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.axis is None:
            return ()
        if self.axis == -1 and len(scores) == 1 < len(paired):
            return paired[:-1]
        (axis,) = self._class_axes(scores)
        return tuple(1 if n - len(paired) == axis else size for n, size in enumerate(paired))


@dataclass(frozen=True)
class CrossEntropyWithSoftmax(_OverClasses):
    def shape(self, *operands: Operand) -> Dims:
        scores = operands[0].shape
        if not scores or all(scores[axis] == 1 for axis in self._class_axes(scores)):
            raise ShapeError(
                "a softmax over 1 output is always 1, so this loss cannot learn",
                hint="Give the model an output for each class, or use a sigmoid and binary_cross_entropy.",
            )
        return self._result(self._paired(*operands), scores)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = operands
        axes = None if self.axis is None else self._class_axes(scores.shape)
        losses = log_sum_exp(scores, axes) - (targets * scores).sum(axes)
        return losses.reshape(self._result(losses.shape, scores.shape))


@dataclass(frozen=True)
class ClassificationError(_OverClasses):
    """Along the last axis, one minus the target of the best class. Along another, the share of wrong positions."""

    def shape(self, *operands: Operand) -> Dims:
        paired = self._paired(*operands)
        return self._result(paired, operands[0].shape) if self.axis == -1 else ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = operands
        if self.axis == -1:
            errors = 1 - (mark_largest(scores, -1) * targets).sum([-1])
            return errors.reshape(self._result(errors.shape, scores.shape))
        axes = self._class_axes(scores.shape)
        wrong = scores.map("equal", scores.reduce("max", axes)).map("not_equal", targets).reduce("max", axes)
        return wrong.sum().reshape(()) / wrong.type.size


@dataclass(frozen=True)
class TopNError(_Criterion):
    """The number of samples in the minibatch whose target class is not among the `count` best."""

    count: int

    def __post_init__(self) -> None:
        whole_number(self.count, "topN", 1)

    @property
    def op_name(self) -> str:
        return "ClassificationError"

    def shape(self, *operands: Operand) -> Dims:
        super().shape(*operands)
        return ()

    def axes(self, *operands: Axes) -> Axes:
        super().axes(*operands)
        return ()

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def attributes(self) -> dict[str, Any]:
        return {}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = (x.reshape([x.type.size]) for x in align(*operands))
        is_target, classes = mark_largest(targets, 0), scores.iota(0)
        score, label = (is_target.select(x, 0).sum() for x in (scores, classes))
        ahead = scores.map("equal", score).select(classes.map("less", label), 1 - scores.map("less", score))
        return ahead.sum().map("greater_equal", self.count).total()


@dataclass(frozen=True)
class SquaredError(_Criterion):
    def shape(self, *operands: Operand) -> Dims:
        super().shape(*operands)
        return ()

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        difference = operands[0] - operands[1]
        return (difference * difference).sum().reshape(())


@dataclass(frozen=True)
class Logistic(_Criterion):
    """Of outputs, targets and optional weights: the log loss of the whole minibatch."""

    @property
    def title(self) -> str:
        return "weighted_binary_cross_entropy"

    def shape(self, *operands: Operand) -> Dims:
        super().shape(*operands)
        return ()

    def axes(self, *operands: Axes) -> Axes:
        super().axes(*operands)
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        outputs, targets, *weighting = align(*operands)
        losses = -safe_log(targets * outputs + (1 - targets) * (1 - outputs))
        if not weighting:
            return losses.total()
        (weights,), count = weighting, volume((losses.space.rows, *losses.shape))
        total = (weights * losses).total()
        # The gradient is that of the plain weighted sum, as in CNTK: users' learning rates are tuned to it.
        return (total * safe_reciprocal(weights.total()) * count).apply(StopGradient()) + zero_with_slope(total)


@entry_point
def cross_entropy_with_softmax(
    output_vector: Any, target_vector: Any, axis: int | Axis | None = -1, name: str = ""
) -> Function:
    """The cross-entropy between a distribution, usually one-hot, and the softmax of unnormalised scores."""
    return apply(CrossEntropyWithSoftmax(static_axis_or_all(axis)), output_vector, target_vector, name=name)


@entry_point
def classification_error(
    output_vector: Any, target_vector: Any, axis: int | Axis | None = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for each sample whose highest score is not at its one-hot target, and 0 for the others.

    Along an axis other than -1, a sample's error is the share of its positions that are wrong. With `topN` above 1,
    the result is one number: how many samples of the minibatch miss their target with their `topN` highest scores.
    """
    along, count = static_axis_or_all(axis), whole_number(topN, "topN", 1)
    if count > 1 and along != -1:
        raise ArgumentError("classification_error takes an axis or a topN above 1, but not both")
    return apply(TopNError(count) if count > 1 else ClassificationError(along), output_vector, target_vector, name=name)


@entry_point
def squared_error(output: Any, target: Any, name: str = "") -> Function:
    """The sum of the squared differences."""
    return apply(SquaredError(), output, target, name=name)


@entry_point
def binary_cross_entropy(output: Any, target: Any, name: str = "") -> Function:
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element. Each logarithm gets 1e-6 added."""

    def losses(p: Variable, y: Variable) -> Function:
        return -(y * log(p + _MARGIN) + (1 - y) * log((1 + _MARGIN) - p))

    apply(_BinaryCrossEntropy(), output, target)
    return block("BinaryCrossEntropy", losses, output, target, name=name)


@entry_point
def weighted_binary_cross_entropy(output: Any, target: Any, weight: Any, name: str = "") -> Function:
    """The log loss for targets of 0 or 1, weighted and summed over the minibatch.

    The value is divided by the mean weight, but the gradient is not.
    """
    return apply(Logistic(), output, target, weight, name=name)


@entry_point
def fmeasure(output: Any, target: Any, beta: float = 1) -> Function:
    """One minus the F-measure of soft predictions, where recall counts `beta` times as much as precision.

    An image (channels, height, width) gets a value for each channel.
    """
    output, target = apply(Combine(), output, target).outputs
    if len(output.shape) != len(target.shape):
        raise ShapeError(f"fmeasure cannot compare an output of shape {output.shape} with a target of {target.shape}")
    axes = (1, 2) if len(output.shape) == 3 else None
    hits, predicted, wanted = (reduce_sum(x, axes) for x in (output * target, output, target))
    return 1 - (1 + beta**2) * hits / (beta**2 * wanted + predicted)
