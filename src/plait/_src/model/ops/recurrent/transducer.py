"""The loss of a transducer (RNN-T).

Cell (t, u) of its lattice has heard t frames and emitted u tokens. A blank leads to (t + 1, u) and a token to
(t, u + 1), so the cells with one sum t + u need only those with the sum before. The sum over paths is therefore an
ordinary recurrence along these diagonals, which runs as a native loop and whose derivatives nest.
"""

from __future__ import annotations

from dataclasses import dataclass

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import ShapeError, entry_point
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.types import INDEX
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.ops.recurrent.alignments import (
    NEVER,
    TranscriptLoss,
    as_loss,
    floored,
    log_add,
    moved_up,
    steps_of,
)
from plait._src.model.ops.recurrent.transcripts import Transcript, refusing
from plait._src.model.ops.sequence.padding import as_sequences, padded
from plait._src.model.ops.sequence.reductions import length_of, over_time


def _by_diagonals(cells: Value) -> Value:
    """From a vector for each frame t to one for each sum t + u, with zeros outside the lattice."""
    lattice = padded(cells)
    frames, places = lattice.shape
    diagonals = frames + places
    # Lines that are read back one element shorter each move one step further than the line before.
    lines = lattice.transpose((1, 0)).pad(1, 0, places + 1).reshape((places * (diagonals + 1),))
    return as_sequences(lines.slice(0, 0, places * diagonals).reshape((places, diagonals)).transpose((1, 0)))


def _log_likelihood(transcript: Transcript, frames: Value, at_blank: Value, at_token: Value) -> Value:
    """No cell outside a sequence's own lattice lies on a path from its first cell to its last."""
    at_blank, at_token = _by_diagonals(at_blank), _by_diagonals(at_token)
    build, places = at_blank.build, transcript.places
    arrived = build.declare(at_blank.type)
    here = at_blank.has_frame(1).select(arrived.shift(1), places.map("equal", 0).select(0, NEVER))
    after_blank = here + at_blank
    build.define(arrived, log_add(after_blank, moved_up(here + at_token, NEVER)))
    is_last = places.map("equal", transcript.count) * steps_of(here).map("equal", frames - 1 + transcript.count)
    return over_time("add", is_last.select(after_blank, 0).sum().reshape(()))


@dataclass(frozen=True)
class TransducerLoss(TranscriptLoss):
    def shape(self, *operands: Operand) -> Dims:
        if len(shape := operands[0].shape) != 2:
            raise ShapeError(
                f"transducer_loss needs scores of shape (tokens + 1, classes) for each frame, not of shape {shape}",
                hint="Join each frame with all of sequence.unpack(predictions), and a first row for the start.",
            )
        return super().shape(*operands)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, blank = operands[0], self.blank_among(operands[0])
        tokens, frames = self.tokens(*operands), length_of(scores)
        complaint = "transducer_loss is given a transcript for a sequence that has no frames"
        transcript = Transcript(
            refusing(tokens, frames.map("equal", 0) * length_of(tokens).map("greater", 0), complaint)
        )
        (places,), classes = transcript.tokens.shape, scores.shape[1]
        problem = "transducer_loss needs {} rows of scores, one more than the longest transcript, and is given {}"
        scores.build.require(places, scores.shape[0], problem, at_most=True)
        scores = scores.slice(0, 0, places)
        normalisers = tensor.logsumexp(scores, -1)
        wanted = transcript.tokens.cast(INDEX).reshape((places, 1)).broadcast_rows(scores.space)
        of_tokens = scores.reshape((places, classes, 1)).apply(Gather(), wanted)
        of_blanks = scores.slice(1, blank, blank + 1)
        at_blank, at_token = (floored(x.reshape((places,)) - normalisers) for x in (of_blanks, of_tokens))
        return as_loss(_log_likelihood(transcript, frames, at_blank, at_token))


@entry_point
def transducer_loss(scores: TensorLike, labels: TensorLike, blank: int = 0, *, name: str = "") -> Function:
    """The RNN-T loss of each sequence: minus the log-probability of its transcript, summed over all alignments.

    A blank moves on to the next frame, so one frame may emit many tokens. To score each frame against each prefix of
    the transcript, join it with `splice(start, sequence.unpack(predictions, 0, no_mask_output=True), axis=0)`.

    Args:
        scores: The joint network's output, before the softmax or after `log_softmax`. In each frame it has the shape
            (tokens + 1, classes), and row u scores what follows the first u tokens. Rows past a transcript's end do not
            count.
        labels: The transcript, on a sequence axis of its own: an integer id or a one-hot vector for each token. It
            never holds the blank, and needs no padding.
        blank: The class of the blank. A negative one is counted from the end.
        name: The name of the result.

    Example:
        >>> scores = P.sequence.input_variable((2, 2))
        >>> tokens = P.sequence.input_variable((), np.int64, sequence_axis=P.Axis("tokens"))
        >>> loss = P.transducer_loss(scores, tokens).eval({scores: [np.zeros((2, 2, 2))], tokens: [[1]]})
        >>> np.exp(-loss).round(3).tolist()  # Either frame may emit the token, and each such path has 1/8.
        [0.25]
    """
    return apply(TransducerLoss(whole_number(blank, "blank")), scores, labels, name=name)
