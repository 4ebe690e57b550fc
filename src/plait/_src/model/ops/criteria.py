"""Losses and metrics that compare an output with a target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value, add_all, align
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, AxisLike
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.facts import dialect_of, known_shape
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Combine, Operand
from plait._src.model.graph.promotion import is_of_integers, is_whole_literal
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.arithmetic import element_divide, log
from plait._src.model.ops.broadcasting import axis_within, same_dims, static_axis_or_all
from plait._src.model.ops.cntk_values import cross_entropy, floored_log, reciprocal_or_zero, zero_with_slope
from plait._src.model.ops.comparisons import element_select
from plait._src.model.ops.composing import block
from plait._src.model.ops.pairing import (
    MARGIN,
    Criterion,
    are_ids,
    as_probabilities,
    checked_probabilities,
    marks_of_ids,
)
from plait._src.model.ops.reductions import reduce_sum
from plait._src.model.ops.softmaxes import best_class
from plait._src.tensor.operands import finite


class _BinaryCrossEntropy(Criterion):
    """Only checks the operands, so that a mistake is not blamed on the arithmetic inside the block."""

    @property
    def title(self) -> str:
        return "binary_cross_entropy"


class _Labelled(Criterion):
    """The operands are scores and targets, which may be ids of the classes along `axis` of the scores."""

    axis: int | None = -1

    def axis_of_ids(self, scores: Dims | None, labels: Dims | None, are_whole: bool) -> int | None:
        """Counted from the front. It is None unless the targets are ids."""
        if not (are_whole and scores) or labels is None or (self.axis is None and len(scores) > 1):
            return None
        axis = axis_within(self.title, self.axis or 0, scores)
        return axis if scores[axis] != 1 and are_ids(labels, scores, axis) else None

    def _ids_along(self, scores: Variable, targets: Variable) -> int | None:
        is_integer = is_of_integers(targets)
        are_whole = is_integer or (is_whole_literal(targets) and not dialect_of(targets).is_cntk)
        return self.axis_of_ids(known_shape(scores), known_shape(targets), are_whole)

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        dtypes = super().operand_dtypes(result, *operands)
        return dtypes if self._ids_along(*operands) is None else [dtypes[0], None]

    def refuse_mistakes(self, *operands: Variable) -> None:
        if self._ids_along(*operands) is None:
            super().refuse_mistakes(*operands)

    def _marks(self, context: Lowering, scores: Value, targets: Value) -> Value | None:
        """For ids, bools in the shape of the scores."""
        axis = self._ids_along(*context.node.inputs)
        return None if axis is None else marks_of_ids(self.title, targets, scores, axis)

    def _distribution(self, context: Lowering, scores: Value, targets: Value) -> Value:
        marks = self._marks(context, scores, targets)
        return targets if marks is None else marks.cast(scores.dtype)

    def attributes(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class _OverClasses(_Labelled):
    """The classes lie along an axis of the scores, or with None along all."""

    axis: int | None = -1

    def _class_axes(self, scores: tuple[Any, ...]) -> list[int]:
        """Counted from the end."""
        if self.axis is None:
            return list(range(-len(scores), 0))
        return [axis_within(self.title, self.axis, scores) - len(scores)]

    def _paired(self, *operands: Operand) -> Dims:
        scores, targets = (x.shape for x in operands)
        if self._ids_along(*(x.variable for x in operands)) is not None:
            return scores
        for axis in self._class_axes(scores):
            ours, theirs = scores[axis], targets[axis] if -axis <= len(targets) else 1
            if not same_dims((ours,), (theirs,)):
                raise ShapeError(
                    f"{self.title} is given scores for {ours} classes, but targets for {theirs}",
                    hint="If the targets are class numbers, give them dtype=np.int64, or use one_hot."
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


def _lowered(scores: Value, axes: list[int] | None) -> tuple[Value, Value]:
    """The scores less the largest, and their normaliser. Adding that back to both would round the loss away."""
    lowered = scores - tensor.stop_gradient(finite(scores.reduce("max", axes)))
    return lowered, lowered.map("exp").sum(axes).map("log")


def _weighted(scores: Value, weights: Value) -> Value:
    """Their product, in which a score of minus infinity without any weight counts as 0."""
    scores, weights = align(scores, weights)
    return with_tangent(weights.select(weights * scores, 0), _of_weighted, scores, weights)


def _of_weighted(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    scores, weights = sources
    factors = weights, finite(scores)
    return add_all(tangent * factor for tangent, factor in zip(tangents, factors, strict=True) if tangent is not None)


@dataclass(frozen=True)
class CrossEntropyWithSoftmax(_OverClasses):
    as_cntk: bool = True
    """The dialects' formulas differ, and so do the primitives that a file has for them."""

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
        if (marks := self._marks(context, scores, targets)) is not None:
            scores, normaliser = _lowered(scores, axes)
            losses = normaliser - tensor.where(marks, scores, 0).sum(axes)
        elif self.as_cntk:
            losses = cross_entropy(scores, targets, axes)
        else:
            scores, normaliser = _lowered(scores, axes)
            targets = align(targets, scores)[0]
            losses = normaliser * targets.sum(axes) - _weighted(scores, targets).sum(axes)
        return losses.reshape(self._result(losses.shape, scores.shape))


@dataclass(frozen=True)
class LegacyCrossEntropy(CrossEntropyWithSoftmax):
    """BrainScript's and version 1's: `-sum(targets * log_softmax(scores))`, whatever the targets sum to.

    Its gradient is `softmax(scores) - targets`, as if they summed to 1.
    """

    @property
    def op_name(self) -> str:
        return "CrossEntropyWithSoftmax"

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = operands
        axes = None if self.axis is None else self._class_axes(scores.shape)
        largest = tensor.stop_gradient(scores.reduce("max", axes))
        normaliser = tensor.log(tensor.exp(scores - largest).sum(axes)) + largest
        # Only sums meet the targets, so that sparse ones stay sparse.
        surplus = tensor.stop_gradient(normaliser) * (targets.sum(axes) - 1)
        losses = normaliser + surplus - (targets * scores).sum(axes)
        return losses.reshape(self._result(losses.shape, scores.shape))


@dataclass(frozen=True)
class ClassificationError(_OverClasses):
    """Along the last axis, one minus the target of the best class. Along another, the share of wrong positions."""

    def shape(self, *operands: Operand) -> Dims:
        paired = self._paired(*operands)
        return self._result(paired, operands[0].shape) if self.axis == -1 else ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = operands[0], self._distribution(context, *operands)
        if self.axis == -1:
            errors = 1 - (best_class(context, scores) * targets).sum([-1])
            return errors.reshape(self._result(errors.shape, scores.shape))
        axes = self._class_axes(scores.shape)
        wrong = scores.map("equal", scores.reduce("max", axes)).map("not_equal", targets).reduce("max", axes)
        return wrong.sum().reshape(()) / wrong.type.size


@dataclass(frozen=True)
class TopNError(_Labelled):
    """The number of samples in the minibatch whose target class is not among the `count` best."""

    count: int

    def __post_init__(self) -> None:
        whole_number(self.count, "topN", 1)

    @property
    def op_name(self) -> str:
        return "ClassificationError"

    def shape(self, *operands: Operand) -> Dims:
        scores, targets = (x.variable for x in operands)
        if self._ids_along(scores, targets) is None:
            super().shape(*operands)
        elif any(size != 1 for size in scores.shape[:-1]):
            raise ShapeError(f"with topN, classification_error takes one vector of scores, not shape {scores.shape}")
        return ()

    def axes(self, *operands: Axes) -> Axes:
        super().axes(*operands)
        return ()

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, targets = (x.reshape([x.type.size]) for x in align(operands[0], self._distribution(context, *operands)))
        is_target, classes = best_class(context, targets), scores.iota(0)
        score, label = (is_target.select(x, 0).sum() for x in (scores, classes))
        ahead = scores.map("equal", score).select(classes.map("less", label), 1 - scores.map("less", score))
        return ahead.sum().map("greater_equal", self.count).total()


@dataclass(frozen=True)
class SquaredError(Criterion):
    def shape(self, *operands: Operand) -> Dims:
        super().shape(*operands)
        return ()

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        difference = operands[0] - operands[1]
        return (difference * difference).sum().reshape(())


@dataclass(frozen=True)
class Logistic(Criterion):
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
        is_cntk = context.node.is_cntk
        outputs = operands[0] if is_cntk else checked_probabilities(self.title, operands[0])
        outputs, targets, *weighting = align(outputs, *operands[1:])
        losses = -floored_log(targets * outputs + (1 - targets) * (1 - outputs))
        if not weighting:
            return losses.total()
        (weights,), count = weighting, volume((losses.space.rows, *losses.shape))
        total = (weights * losses).total()
        loss = total * reciprocal_or_zero(weights.total()) * count
        # CNTK's gradient is that of the plain weighted sum, and its users' learning rates are tuned to it.
        return tensor.stop_gradient(loss) + zero_with_slope(total) if is_cntk else loss


@entry_point
def cross_entropy_with_softmax(
    output_vector: TensorLike, target_vector: TensorLike, axis: AxisLike | None = -1, name: str = ""
) -> Function:
    """The loss of a classifier: `-sum(target_vector * log_softmax(output_vector))` for each sample or frame.

    The target may also be an integer id. Ids have the shape of the scores without `axis`, or with 1 there. A score of
    minus infinity rules its class out.

    Args:
        output_vector: The scores, before any softmax. There must be two classes or more.
        target_vector: The right class, as a distribution such as a one-hot vector, which may be sparse.
        axis: The axis of the classes, which stays with one element. With None, each element of a sample is a class, and
            the result is a scalar.
        name: The name of the result.

    Example:
        >>> scores, target = P.input_variable(2), P.input_variable(2)
        >>> loss = P.cross_entropy_with_softmax(scores, target)
        >>> loss.eval({scores: [[0, 0], [0, 2]], target: [[1, 0], [0, 1]]}).round(3)
        array([[0.693],
               [0.127]], dtype=float32)
    """
    operation = CrossEntropyWithSoftmax(static_axis_or_all(axis), spoken_dialect().is_cntk)
    return apply(operation, output_vector, target_vector, name=name)


@entry_point
def classification_error(
    output_vector: TensorLike, target_vector: TensorLike, axis: AxisLike | None = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for each sample whose highest score is not at its target, and 0 for the others.

    The target may also be an integer id. Ids have the shape of the scores without `axis`, or with 1 there.

    Args:
        output_vector: A score for each class, before or after a softmax.
        target_vector: The right class, as a one-hot vector.
        axis: The axis of the classes, or None for all axes together. Along any but -1, a sample's error is the share of
            its positions that are wrong.
        topN: Above 1, the result is one number: how many samples of the minibatch miss their target with their `topN`
            highest scores. `axis` must then be -1.
        name: The name of the result.

    Example:
        >>> scores, target = P.input_variable(3), P.input_variable(3)
        >>> data = {scores: [[1, 5, 2], [4, 3, 0]], target: [[0, 1, 0], [0, 1, 0]]}
        >>> P.classification_error(scores, target).eval(data).tolist()
        [[0.0], [1.0]]
        >>> P.classification_error(scores, target, topN=2).eval(data).item()
        0.0
    """
    along, count = static_axis_or_all(axis), whole_number(topN, "topN", 1)
    if count > 1 and along != -1:
        raise ArgumentError("classification_error takes an axis or a topN above 1, but not both")
    return apply(TopNError(count) if count > 1 else ClassificationError(along), output_vector, target_vector, name=name)


@entry_point
def squared_error(output: TensorLike, target: TensorLike, name: str = "") -> Function:
    """The sum of the squared differences between `output` and `target`: a scalar for each sample or frame.

    It is neither halved nor divided by the number of elements.

    Example:
        >>> P.squared_error([1, 2], [4, 6]).eval().item()
        25.0
    """
    return apply(SquaredError(), output, target, name=name)


@entry_point
def binary_cross_entropy(output: TensorLike, target: TensorLike, name: str = "") -> Function:
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element, without summing.

    1e-6 is added inside each logarithm, so the loss stays finite. An output outside 0 to 1 is an error.

    Args:
        output: Probabilities, such as those of a sigmoid.
        target: For each of them 0, 1 or a probability.
        name: The name of the result.

    Example:
        >>> P.binary_cross_entropy([0.5, 0.9, 0.9], [1, 1, 0]).eval().round(3)
        array([0.693, 0.105, 2.303], dtype=float32)
    """

    def losses(p: Variable, y: Variable) -> Function:
        p = as_probabilities("binary_cross_entropy", p, y)
        return -(y * log(p + MARGIN) + (1 - y) * log((1 + MARGIN) - p))

    apply(_BinaryCrossEntropy(), output, target)
    return block("BinaryCrossEntropy", losses, output, target, name=name)


@entry_point
def weighted_binary_cross_entropy(
    output: TensorLike, target: TensorLike, weight: TensorLike, name: str = ""
) -> Function:
    """The log loss of the whole minibatch: one weighted sum over all its elements, divided by the mean weight.

    An output outside 0 to 1 is an error.

    Args:
        output: Probabilities, such as those of a sigmoid.
        target: For each of them 0 or 1.
        weight: How much each element counts. It broadcasts against `output`.
        name: The name of the result.

    Example:
        >>> loss = P.weighted_binary_cross_entropy([0.5, 0.25], [1, 1], weight=[3, 1])
        >>> round(loss.eval().item(), 3)  # (3 * log(2) + log(4)) / 2
        1.733
    """
    return apply(Logistic(), output, target, weight, name=name)


@entry_point
def fmeasure(output: TensorLike, target: TensorLike, beta: float = 1) -> Function:
    """One minus the F-measure of soft predictions, for each sample.

    An image (channels, height, width) gets a value for each channel. An output outside 0 to 1 is an error.

    Args:
        output: For each element, the probability that it is positive.
        target: 1 for the positive elements and 0 for the others, with as many axes as `output`.
        beta: How many times as much recall counts as precision.

    Example:
        >>> round(P.fmeasure([1, 1, 0], [1, 0, 0]).eval().item(), 3)  # Precision is 1/2, and recall is 1.
        0.333
    """
    beta = real_number(beta, "beta")
    output, target = apply(Combine(), output, target).outputs
    if len(output.shape) != len(target.shape):
        raise ShapeError(f"fmeasure cannot compare an output of shape {output.shape} with a target of {target.shape}")
    axes = (1, 2) if len(output.shape) == 3 else None
    output = as_probabilities("fmeasure", output, target)
    hits, predicted, wanted = (reduce_sum(x, axes) for x in (output * target, output, target))
    total = beta**2 * wanted + predicted
    divisor = total if spoken_dialect().is_cntk else element_select(total, total, 1)
    return 1 - element_divide((1 + beta**2) * hits, divisor)
