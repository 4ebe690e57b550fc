"""What the losses that sum over the alignments of a transcript share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait._src import tensor
from plait._src.base.errors import AxisError, ShapeError
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.tables import Time
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.recurrent.transcripts import tokens_of_ids, tokens_of_one_hot
from plait._src.model.ops.sequence.rules import expect_sequence

NEVER = -1e30
"""Stands for the logarithm of zero. Being finite, it keeps differences and derivatives free of NaN."""


def log_add(left: Value, right: Value) -> Value:
    larger = left.map("max", right).apply(StopGradient())
    return ((left - larger).map("exp") + (right - larger).map("exp")).map("log") + larger


def floored(log_probability: Value) -> Value:
    """With `NEVER` for minus infinity. A NaN stays."""
    return log_probability.map("less", NEVER).select(NEVER, log_probability)


def moved_up(x: Value, first: float) -> Value:
    return x.slice(0, 0, x.shape[0] - 1).pad(0, 1, 0, first)


def steps_of(x: Value) -> Value:
    return x.build.apply(RowIndex(Time(x.space))).cast(x.dtype)


def as_loss(log_likelihood: Value) -> Value:
    return log_likelihood.map("less", NEVER / 2).select(float("inf"), -log_likelihood)


@dataclass(frozen=True)
class TranscriptLoss(Operation):
    """One number for each sequence, from scores with the classes last, and labels with a row for each token."""

    blank: int

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return ()

    def shape(self, *operands: Operand) -> Dims:
        classes, labels = operands[0].shape[-1], operands[1].shape
        if classes >= 0 and not -classes <= self.blank < classes:
            raise ShapeError(
                f"the blank is class {self.blank}, but there are only {classes} classes",
                hint="The scores need an element for each token, and one for the blank.",
            )
        if len(labels) > 1 or (labels and labels[0] not in (1, classes) and min(labels[0], classes) >= 0):
            raise ShapeError(
                f"a label of {self.title} is one id or a one-hot vector of {classes}, not of shape {labels}",
                hint="Declare the labels with sequence.input_variable((), np.int64, sequence_axis=Axis('tokens')).",
            )
        return ()

    def axes(self, *operands: Axes) -> Axes:
        scores, labels = operands
        expect_sequence(self.title, scores, "operand of scores")
        expect_sequence(self.title, labels, "operand of labels")
        return scores[:1]

    def refuse_mistakes(self, *operands: Variable) -> None:
        if operands[0].dynamic_axes == operands[1].dynamic_axes:
            raise AxisError(
                f"{self.title} takes a label for each token, and these have the axis of the frames",
                hint="Give the labels an axis of their own, with sequence_axis=Axis('tokens').",
            )

    def dtype(self, *operands: Variable) -> DType | None:
        return super().dtype(operands[0])

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [result, result]

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[0].needs_gradient

    def blank_among(self, scores: Value) -> Extent:
        return self.blank if self.blank >= 0 else scores.shape[-1] + self.blank

    def tokens(self, scores: Value, labels: Value) -> Value:
        classes, blank = scores.shape[-1], self.blank_among(scores)
        if labels.type.size == 1:
            return tokens_of_ids(self.title, labels, classes, blank)
        labels.build.require(classes, labels.type.size, "the scores have {} classes, and the labels have {}")
        return tokens_of_one_hot(self.title, tensor.ravel(labels), blank)
