"""Connectionist temporal classification.

The sum over alignments is an ordinary recurrence on logarithms, so it runs as a native loop and its derivatives nest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import ShapeError, entry_point
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.selections import repeat_frames
from plait._src.engine.ir.tables import Frame, Origin, Time
from plait._src.engine.ir.types import INDEX
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.pairing import is_one_id, marks_of_ids
from plait._src.model.ops.recurrent.rules import MinibatchScalar, as_vectors, count_classes, likeliest
from plait._src.model.ops.sequence.padding import padded
from plait._src.model.ops.sequence.reductions import over_time
from plait._src.model.ops.sequence.rules import expect_sequence

_NEVER = -1e30
"""Stands for the logarithm of zero. Being finite, it keeps differences and derivatives free of NaN."""


def _log_add(left: Value, right: Value) -> Value:
    larger = left.map("max", right).apply(StopGradient())
    return ((left - larger).map("exp") + (right - larger).map("exp")).map("log") + larger


def _moved_up(x: Value, first: float) -> Value:
    return x.slice(0, 0, x.shape[0] - 1).pad(0, 1, 0, first)


def _steps(x: Value) -> Value:
    return x.build.apply(RowIndex(Time(x.space))).cast(x.dtype)


def _count(x: Value) -> Value:
    return over_time("add", x.build.fill(1, x.type.with_shape(())))


class _Transcript:
    """The tokens of each sequence as a vector, with a spare place at the end for the blank that follows them."""

    def __init__(self, labels: Value) -> None:
        self._origin = Origin(repeat_frames(labels.reduce("max").reshape(()).map("equal", 2)))
        tokens = likeliest(labels).gather_rows(self._origin)
        self.count, self.tokens, self._steps = _count(tokens), padded(tokens).pad(0, 0, 1), _steps(labels)
        self.places = self.tokens.iota(0)

    def next_starts(self, after_last: Value) -> Value:
        """For each token, the step at which the labels begin the following one."""
        starts = padded(self._steps.gather_rows(self._origin)).pad(0, 0, 2)
        return (self.places + 1).map("less", self.count).select(starts.slice(0, 1, starts.shape[0]), after_last)


def _log_likelihood(transcript: _Transcript, at_blank: Value, at_token: Value, may_skip: Value) -> Value:
    """Place j has two states: in the blank before token j, and in token j. `at_*` are what a frame adds there."""
    build, continues = at_token.build, at_token.has_frame(1)
    blank, token = build.declare(at_token.type), build.declare(at_token.type)
    start = transcript.places.map("equal", 0).select(0, _NEVER)
    was_blank, was_token = continues.select(blank.shift(1), start), continues.select(token.shift(1), _NEVER)
    arrived = _log_add(was_blank, _moved_up(was_token, _NEVER))
    new_blank = arrived + at_blank
    new_token = _log_add(was_token, may_skip.select(arrived, was_blank)) + at_token
    build.define(blank, new_blank)
    build.define(token, new_token)
    last = Frame(at_token.space, -1)
    ends = _log_add(new_blank.gather_rows(last), _moved_up(new_token.gather_rows(last), _NEVER))
    ends = _count(at_token).select(ends, start)
    return transcript.places.map("equal", transcript.count).select(ends, 0).sum().reshape(())


@dataclass(frozen=True)
class ForwardBackward(MinibatchScalar):
    blank: int
    delay_constraint: int = -1

    def __post_init__(self) -> None:
        whole_number(self.blank, "blankTokenId", 0)
        whole_number(self.delay_constraint, "delayConstraint", -1)

    def attributes(self) -> dict[str, Any]:
        return {"BlankTokenId": self.blank, "DelayConstraint": self.delay_constraint}

    def shape(self, *operands: Operand) -> Dims:
        vectors = operands[1:] if is_one_id(operands[0].variable) else operands
        if (classes := count_classes(self.title, *vectors)) is not None and self.blank >= classes:
            raise ShapeError(
                f"the blank is token {self.blank}, but there are only {classes} classes",
                hint="The scores and the labels both need an element for the blank.",
            )
        return ()

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0], "graph of labels")
        expect_sequence(self.title, operands[1], "operand of scores")
        return ()

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[1].needs_gradient

    def lower(self, context: Lowering, *operands: Value) -> Value:
        labels, scores = operands
        if is_one_id(context.node.inputs[0]):
            labels = 2 * marks_of_ids(self.title, labels, tensor.ravel(scores), 0).cast(scores.dtype)
        labels, scores = as_vectors(labels, scores)
        if self.delay_constraint >= 0:
            labels = labels.broadcast_rows(scores.space)
        transcript, normaliser = _Transcript(labels), tensor.logsumexp(scores, keepdims=True)
        tokens = transcript.tokens
        places = tokens.cast(INDEX).reshape((1, *tokens.shape)).broadcast_rows(scores.space)
        token_scores = scores.reshape((1, *scores.shape, 1)).apply(Gather(), places).reshape(tokens.shape)
        at_blank, at_token = (
            (x - normaliser).map("max", _NEVER) for x in (scores.slice(0, self.blank, self.blank + 1), token_scores)
        )
        if self.delay_constraint >= 0:
            at_blank, at_token = self._constrain(transcript, at_blank, at_token)
        may_skip = tokens.map("not_equal", _moved_up(tokens, -1)) * tokens.map("not_equal", self.blank)
        likelihood = _log_likelihood(transcript, at_blank, at_token, may_skip)
        return likelihood.map("less", _NEVER / 2).select(float("inf"), -likelihood).total()

    def _constrain(self, transcript: _Transcript, at_blank: Value, at_token: Value) -> tuple[Value, Value]:
        """Rule out a token after its last allowed step, and the blank before it one step sooner."""
        steps, frames = _steps(at_token), _count(at_token)
        deadlines = transcript.next_starts(frames) + self.delay_constraint
        for_tokens = deadlines - transcript.tokens.map("equal", self.blank)
        # CNTK counts the closing blank's deadline from the start, but spares the last frame. Its models expect that.
        closing = steps.has_frame(-1).select(self.delay_constraint - 1, frames) if self.delay_constraint else frames
        for_blanks = transcript.places.map("less", transcript.count).select(deadlines - 1, closing)
        return (
            steps.map("greater", for_blanks).select(_NEVER, at_blank),
            steps.map("greater", for_tokens).select(_NEVER, at_token),
        )


@dataclass(frozen=True)
class LabelsToGraph(Operation):
    keeps = Keeps.ELEMENTS

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0]


@entry_point
def labels_to_graph(labels: Any, name: str = "") -> Function:
    """Mark labels as the transcript for `forward_backward`. Their values are unchanged."""
    return apply(LabelsToGraph(), labels, name=name)


@entry_point
def forward_backward(
    graph: Any, features: Any, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss of the minibatch: minus the log-probability of each transcript, summed over the sequences.

    `features` are scores before the softmax. `graph` is `labels_to_graph` of one-hot rows, where a 2 begins a token
    and a 1 continues it; it may have an axis of its own, with one row for each token. It may also be integer
    ids, one for each token. A transcript that cannot fit its frames has an infinite loss and no gradient.

    A `delayConstraint` of 0 or more needs a label for each frame. A token must then end within that many frames of
    where the labels begin the next. With 1 or more, a single blank at most may follow the last token, as in CNTK.
    """
    blank, delay = whole_number(blankTokenId, "blankTokenId"), whole_number(delayConstraint, "delayConstraint")
    return apply(ForwardBackward(blank, delay), graph, features, name=name)
