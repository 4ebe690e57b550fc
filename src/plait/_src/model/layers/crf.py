"""A linear-chain conditional random field.

A backward recurrence scores each tag together with all that may follow it. Given the tag before, a frame is then an
ordinary choice among classes: the loss is a sum of cross-entropies, and the best path is chosen from the front. Unlike
the difference between a path's score and the normaliser, this keeps its digits on long sequences.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import entry_point
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.initializers import InitLike
from plait._src.model.graph.stored import Parameter
from plait._src.model.layers.recurrence import Recurrence
from plait._src.model.layers.wiring import block
from plait._src.model.ops import element_max, reduce_log_sum_exp, reduce_max, reshape, sequence
from plait._src.model.ops.criteria import cross_entropy_with_softmax
from plait._src.model.ops.library import call

_NEVER = -1e30
"""Unlike minus infinity, it leaves the gradient finite at a tag that nothing may follow."""


class CRF:
    """A linear-chain conditional random field, over sequences whose frames have a score for each tag.

    A path of tags scores the sum of its frames' scores, of `transitions[earlier, later]` for each pair of neighbours,
    and of `start[first]` and `end[last]`. A score of minus infinity forbids its choice, and stays so in training.

    Args:
        num_tags: The number of tags, at least 2.
        init, init_start, init_end: The first values of `transitions`, `start` and `end`.

    Attributes:
        transitions: A parameter of shape `(num_tags, num_tags)`.
        start, end: Parameters of shape `(num_tags,)`.

    Example:
        >>> crf = P.layers.CRF(2, init=[[0, -np.inf], [0, 0]])  # Tag 1 cannot follow tag 0.
        >>> best = crf.decode(P.sequence.input_variable(2))
        >>> best.eval([[[1, 0], [0, 3], [2, 0]]])[0].tolist()
        [1, 1, 0]
    """

    @entry_point
    def __init__(self, num_tags: int, init: InitLike = 0, init_start: InitLike = 0, init_end: InitLike = 0) -> None:
        self._count = whole_number(num_tags, "num_tags", 2)
        self.transitions = Parameter((self._count, self._count), init, name="transitions")
        self.start = Parameter(self._count, init_start, name="start")
        self.end = Parameter(self._count, init_end, name="end")

    @entry_point
    def loss(self, scores: TensorLike, tags: TensorLike, name: str = "") -> Function:
        """The negative log-likelihood of each sequence of tags, which is 0 for an empty one.

        The field's parameters belong to the result and not to `scores`, so give a learner the result's `parameters`.

        Args:
            scores: A sequence with a score for each tag in each frame.
            tags: The right tags, on the same sequence axis: integer ids or one-hot vectors.
            name: A name for the result.

        Example:
            >>> scores, tags = P.sequence.input_variable(2), P.sequence.input_variable((), np.int64)
            >>> loss = P.layers.CRF(2).loss(scores, tags)
            >>> np.exp(loss.eval({scores: [np.zeros((3, 2))], tags: [[0, 1, 1]]})).round(3).tolist()  # One of 8 paths.
            [8.0]
        """
        cross_entropy_with_softmax(scores, tags)  # Explains tags that do not fit the scores.
        return block("CRFLoss", name, self._loss)(scores, tags)

    @entry_point
    def decode(self, scores: TensorLike, name: str = "") -> Function:
        """The best path for a sequence of `scores`, by Viterbi's algorithm: an int64 id for each frame.

        Example:
            >>> crf = P.layers.CRF(2, init=[[0, -5], [-5, 0]])  # A change of tag costs 5.
            >>> crf.decode(P.sequence.input_variable(2)).eval([[[2, 0], [0, 1], [2, 0]]])[0].tolist()
            [0, 0, 0]
        """
        return block("CRFDecode", name, self._decode)(scores)

    def _loss(self, scores: Any, tags: Any) -> Function:
        # A one-hot vector times the transitions would be NaN wherever one is forbidden.
        ids = call("tag_ids", tags, self._count)
        from_before = sequence.past_value(call("take", self.transitions, ids, axis=0), self.start)
        losses = cross_entropy_with_softmax(self._looking_ahead(scores, reduce_log_sum_exp) + from_before, ids)
        return reshape(sequence.reduce_sum(losses), ())

    def _decode(self, scores: Any) -> Function:
        ahead = self._looking_ahead(scores, reduce_max)
        leaving = Recurrence(lambda before, frame: self._leaving(frame + before), False, self.start)(ahead)
        return call("argmax", ahead + sequence.past_value(leaving, self.start))

    def _leaving(self, choices: Any) -> Function:
        """The transitions from the tag that ranks first among `choices`."""
        return call("take", self.transitions, call("argmax", choices), axis=0)

    def _looking_ahead(self, scores: Any, combine: Callable[..., Function]) -> Function:
        """Each tag's score plus that of the paths after it, which `combine` joins, up to a constant for each frame."""
        scores = reshape(scores, self._count)  # A single score would broadcast.

        def step(later: Any, frame: Any) -> Function:
            totals = frame + later
            return combine(element_max(self.transitions, _NEVER) + (totals - reduce_max(totals)), -1, keepdims=False)

        return scores + sequence.future_value(Recurrence(step, True, self.end)(scores), self.end)
