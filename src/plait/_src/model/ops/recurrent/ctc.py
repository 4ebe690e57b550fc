"""Connectionist temporal classification.

The sum over alignments is an ordinary recurrence on logarithms, so it runs as a native loop and its derivatives nest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import ShapeError, entry_point
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.types import INDEX
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.pairing import is_one_id
from plait._src.model.ops.recurrent.alignments import (
    NEVER,
    TranscriptLoss,
    as_loss,
    floored,
    log_add,
    moved_up,
    steps_of,
)
from plait._src.model.ops.recurrent.rules import MinibatchScalar, as_vectors, count_classes
from plait._src.model.ops.recurrent.transcripts import (
    Rows,
    Transcript,
    beginnings,
    refusing,
    repeats,
    tokens_of_ids,
)
from plait._src.model.ops.sequence.padding import padded
from plait._src.model.ops.sequence.reductions import length_of, over_time
from plait._src.model.ops.sequence.rules import expect_sequence
from plait._src.tensor.indexing import take_at
from plait._src.tensor.operands import one_of


def _gains(transcript: Transcript, scores: Value, blank: Extent) -> tuple[Value, Value]:
    """In each frame, the log-probability of the blank, and that of each token of the transcript."""
    tokens, normaliser = transcript.tokens, tensor.logsumexp(scores, keepdims=True)
    token_scores = take_at(scores, tokens.cast(INDEX))
    return floored(scores.slice(0, blank, blank + 1) - normaliser), floored(token_scores - normaliser)


def _log_likelihood(transcript: Transcript, at_blank: Value, at_token: Value, blank_class: Extent) -> Value:
    """Place j has two states: in the blank before token j, and in token j. `at_*` are what a frame adds there."""
    tokens = transcript.tokens
    may_skip = tokens.map("not_equal", moved_up(tokens, -1)) * tokens.map("not_equal", blank_class)
    build, continues = at_token.build, at_token.has_frame(1)
    blank, token = build.declare(at_token.type), build.declare(at_token.type)
    start = transcript.places.map("equal", 0).select(0, NEVER)
    was_blank, was_token = continues.select(blank.shift(1), start), continues.select(token.shift(1), NEVER)
    arrived = log_add(was_blank, moved_up(was_token, NEVER))
    new_blank = arrived + at_blank
    new_token = log_add(was_token, may_skip.select(arrived, was_blank)) + at_token
    build.define(blank, new_blank)
    build.define(token, new_token)
    last = Frame(at_token.space, -1)
    ends = log_add(new_blank.gather_rows(last), moved_up(new_token.gather_rows(last), NEVER))
    ends = length_of(at_token).select(ends, start)
    return transcript.places.map("equal", transcript.count).select(ends, 0).sum().reshape(())


@dataclass(frozen=True)
class CTCLoss(TranscriptLoss):
    if_too_short: str

    def __post_init__(self) -> None:
        one_of(self.if_too_short, "if_too_short", "error", "infinity", "zero")

    @property
    def title(self) -> str:
        return "ctc_loss"

    def shape(self, *operands: Operand) -> Dims:
        if len(shape := operands[0].shape) != 1:
            raise ShapeError(f"ctc_loss needs a vector of scores for each frame, not shape {shape}")
        return super().shape(*operands)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, blank = operands[0], self.blank_among(operands[0])
        tokens = self.tokens(*operands)
        is_too_short = length_of(scores).map("less", over_time("add", 1 + repeats(tokens)))
        if self.if_too_short == "error":
            complaint = (
                "ctc_loss is given too few frames for a transcript: each token needs one, and so does the blank "
                'between two equal tokens. Subsample less, or leave such sequences out with if_too_short="zero"'
            )
            tokens = refusing(tokens, is_too_short, complaint)
        transcript = Transcript(tokens)
        losses = as_loss(_log_likelihood(transcript, *_gains(transcript, scores, blank), blank))
        return is_too_short.select(0, losses) if self.if_too_short == "zero" else losses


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
        is_constrained = self.delay_constraint >= 0
        if is_constrained:
            labels = labels.broadcast_rows(scores.space)
        graph, features = context.node.inputs
        if is_one_id(graph):
            scores = tensor.ravel(scores)
            tokens, starts = tokens_of_ids(self.title, labels, scores.shape[0], self.blank), steps_of(labels)
        else:
            labels, scores = as_vectors(labels, scores)
            rows = Rows(labels)
            firsts = beginnings(
                self.title, rows, self.blank, is_constrained or graph.dynamic_axes == features.dynamic_axes
            )
            tokens, starts = rows.tokens.gather_rows(firsts), steps_of(labels).gather_rows(firsts)
        transcript = Transcript(tokens)
        gains = _gains(transcript, scores, self.blank)
        if is_constrained:
            gains = self._constrain(transcript, starts, *gains)
        return as_loss(_log_likelihood(transcript, *gains, self.blank)).total()

    def _constrain(
        self, transcript: Transcript, starts: Value, at_blank: Value, at_token: Value
    ) -> tuple[Value, Value]:
        """Rule out a token after its last allowed step, and the blank before it one step sooner."""
        steps, frames = steps_of(at_token), length_of(at_token)
        starts = padded(starts).pad(0, 0, 2)
        has_next = (transcript.places + 1).map("less", transcript.count)
        deadlines = has_next.select(starts.slice(0, 1, starts.shape[0]), frames) + self.delay_constraint
        for_tokens = deadlines - transcript.tokens.map("equal", self.blank)
        # CNTK counts the closing blank's deadline from the start, but spares the last frame. Its models expect that.
        closing = steps.has_frame(-1).select(self.delay_constraint - 1, frames) if self.delay_constraint else frames
        for_blanks = transcript.places.map("less", transcript.count).select(deadlines - 1, closing)
        return (
            steps.map("greater", for_blanks).select(NEVER, at_blank),
            steps.map("greater", for_tokens).select(NEVER, at_token),
        )


@dataclass(frozen=True)
class LabelsToGraph(Operation):
    keeps = Keeps.ELEMENTS

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0]


@entry_point
def ctc_loss(
    scores: TensorLike,
    labels: TensorLike,
    blank: int = 0,
    *,
    if_too_short: Literal["error", "infinity", "zero"] = "error",
    name: str = "",
) -> Function:
    """The CTC loss of each sequence: minus the log-probability of its transcript, summed over all alignments.

    Args:
        scores: For each frame, a vector with a score for each token and for the blank, before the softmax or after
            `log_softmax`.
        labels: The transcript, on a sequence axis of its own: an integer id or a one-hot vector for each token. It
            never holds the blank, and needs no padding.
        blank: The class of the blank. A negative one is counted from the end.
        if_too_short: A transcript needs a frame for each token, and one more between equal neighbours. With fewer, this
            chooses an "error", or a loss of "infinity" or "zero" that has no gradient.
        name: The name of the result.

    Example:
        >>> scores = P.sequence.input_variable(2)
        >>> tokens = P.sequence.input_variable((), np.int64, sequence_axis=P.Axis("tokens"))
        >>> loss = P.ctc_loss(scores, tokens).eval({scores: [np.zeros((2, 2))], tokens: [[1]]})
        >>> np.exp(-loss).round(3).tolist()  # Three of the four paths spell it: 01, 10 and 11.
        [0.75]
    """
    return apply(CTCLoss(whole_number(blank, "blank"), if_too_short), scores, labels, name=name)


@entry_point
def labels_to_graph(labels: TensorLike, name: str = "") -> Function:
    """Mark `labels` as the transcript for `forward_backward`, which says what they hold. Their values are unchanged."""
    return apply(LabelsToGraph(), labels, name=name)


@entry_point
def forward_backward(
    graph: TensorLike, features: TensorLike, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss of the minibatch: minus the log-probability of each transcript, summed over the sequences.

    This is CNTK's form of `ctc_loss`. A transcript that cannot fit its frames has an infinite loss and no gradient.

    Args:
        graph: `labels_to_graph` of one-hot rows, where a 2 begins a token and a 1 continues it. On an axis of its own,
            it may instead have an integer id or an ordinary one-hot row for each token. On the axis of the frames,
            equal neighbours in a sequence without a 2 could be one token or two, and are an error.
        features: For each frame, a score for each class, before the softmax.
        blankTokenId: The class of the blank, counted from 0.
        delayConstraint: -1 allows any alignment. 0 or more needs a label for each frame. A token must then end within
            that many frames of where the labels begin the next. With 1 or more, a single blank at most may follow the
            last token, as in CNTK.
        name: The name of the result.

    Example:
        >>> scores, labels = P.sequence.input_variable(2), P.sequence.input_variable(2)
        >>> loss = P.forward_backward(P.labels_to_graph(labels), scores, blankTokenId=1)
        >>> data = {scores: [np.zeros((2, 2))], labels: [[[2, 0], [1, 0]]]}  # One token, two frames long.
        >>> np.exp(-loss.eval(data)).round(3).item()  # Three of the four paths spell it.
        0.75
    """
    blank, delay = whole_number(blankTokenId, "blankTokenId"), whole_number(delayConstraint, "delayConstraint")
    return apply(ForwardBackward(blank, delay), graph, features, name=name)
