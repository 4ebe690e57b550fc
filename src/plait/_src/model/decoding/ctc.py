"""From a CTC model's scores to tokens, for whole sequences or chunk by chunk."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError, ShapeError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.model.decoding.beams import Hypothesis
from plait._src.model.decoding.prefixes import BestPath, PrefixBeam


class CTCDecoder:
    """Decodes a CTC model's scores as they arrive, such as from a `Stream`. The cuts between chunks change nothing.

    The tokens from `feed` and then `finish`, laid end to end, are the best transcript.

    Args:
        blank: The class of the blank. A negative one is counted from the end.
        beam_width: How many transcripts are kept, as in `ctc_beam_search`. With None it is `ctc_greedy_search`.

    Example:
        >>> scores = 5 * np.eye(3)[[1, 1, 0, 1, 2]]
        >>> decoder = P.decoding.CTCDecoder(blank=0, beam_width=8)
        >>> decoder.feed(scores[:1]) + decoder.feed(scores[1:]) + decoder.finish()
        (1, 1, 2)
    """

    @entry_point
    def __init__(self, blank: int = 0, beam_width: int | None = None) -> None:
        self._blank = whole_number(blank, "blank")
        self._width = None if beam_width is None else whole_number(beam_width, "beam_width", 1)
        self._restart()

    def _restart(self) -> None:
        self._search = BestPath() if self._width is None else PrefixBeam(self._width)
        self._classes, self._returned = 0, 0

    @entry_point
    def feed(self, scores: ArrayLike) -> tuple[int, ...]:
        """Take the scores of some more frames, or of none, and return the tokens that have become certain.

        `scores` has the shape (frames, classes), before the softmax or after `log_softmax`. A greedy search returns
        each token at once. A beam holds tokens back for as long as its hypotheses disagree.

        Example:
            >>> decoder = P.decoding.CTCDecoder()
            >>> decoder.feed([[0, 5, 0]]), decoder.feed([[0, 5, 0], [0, 0, 5]])  # The first token lasts two frames.
            ((1,), (2,))
        """
        try:
            frames = np.asarray(scores, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"the scores of one sequence must be an array of numbers: {error}") from None
        if frames.shape[:1] == (0,):
            return ()
        self._check_shape(frames)
        log_probabilities = _log_softmax(frames)
        if self._width is not None and (frames >= 0).all() and np.allclose(frames.sum(1), 1):
            raise DataError(
                "a CTC beam search takes scores or log-probabilities, and is given probabilities",
                hint="Leave out the softmax, or take the logarithm.",
            )
        self._classes = frames.shape[1]
        self._search.advance(log_probabilities, self._blank % self._classes)
        tokens = self._search.certain(self._returned)
        self._returned += len(tokens)
        return tokens

    def hypotheses(self) -> list[Hypothesis]:
        """The transcripts of the frames so far, best first. A greedy search has one, with its path's probability.

        Example:
            >>> decoder = P.decoding.CTCDecoder(beam_width=2)
            >>> decoder.feed([[0, 3, 2]])
            ()
            >>> [each.tokens for each in decoder.hypotheses()]
            [(1,), (2,)]
        """
        return [Hypothesis(tokens, total, total, True) for tokens, total in self._search.found()]

    def finish(self) -> tuple[int, ...]:
        """Return the rest of the best transcript, and be ready for the next sequence.

        Example:
            >>> decoder = P.decoding.CTCDecoder(beam_width=2)
            >>> decoder.feed([[0, 3, 2]]), decoder.finish()
            ((), (1,))
        """
        rest = self.hypotheses()[0].tokens[self._returned :]
        self._restart()
        return rest

    def _check_shape(self, frames: Array) -> None:
        if frames.ndim != 2:
            raise ShapeError(
                f"the scores of one sequence must have shape (frames, classes), not {frames.shape}",
                hint="ctc_greedy_search and ctc_beam_search take a list of such arrays, and CTCDecoder.feed takes one.",
            )
        classes = frames.shape[1]
        if not -classes <= self._blank < classes:
            raise ShapeError(f"the blank is class {self._blank}, but there are only {classes} classes")
        if self._classes not in (0, classes):
            raise ShapeError(f"these frames have {classes} classes, and the earlier ones had {self._classes}")


def _log_softmax(frames: Array) -> Array:
    largest = frames.max(1, keepdims=True)
    if (wrong := np.flatnonzero(~np.isfinite(largest))).size:
        raise DataError(f"the best score in frame {wrong[0]} is {largest[wrong[0], 0]}, so it cannot be decoded")
    shifted = frames - largest
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _search_each(sequences: Iterable[Any], decoder: CTCDecoder) -> list[list[Hypothesis]]:
    if not np.iterable(sequences):
        raise ArgumentError(f"scores must be a list with an array for each sequence, not {type(sequences).__name__}")
    results = []
    for scores in sequences:
        decoder.feed(scores)
        results.append(decoder.hypotheses())
        decoder.finish()
    return results


@entry_point
def ctc_greedy_search(scores: Iterable[ArrayLike], blank: int = 0) -> list[tuple[int, ...]]:
    """For each sequence, the tokens of its likeliest path: the best class of each frame, without repeats and blanks.

    Args:
        scores: An array of shape (frames, classes) for each sequence, as `model.eval` returns them.
        blank: The class of the blank. A negative one is counted from the end.

    Example:
        >>> P.decoding.ctc_greedy_search([np.eye(3)[[1, 1, 0, 1, 2, 2]]])
        [(1, 1, 2)]
    """
    return [hypotheses[0].tokens for hypotheses in _search_each(scores, CTCDecoder(blank))]


@entry_point
def ctc_beam_search(scores: Iterable[ArrayLike], blank: int = 0, beam_width: int = 8) -> list[list[Hypothesis]]:
    """For each sequence, up to `beam_width` likely transcripts, best first, by prefix beam search.

    A transcript's probability is the sum over those of its alignments that stayed in the beam.

    Args:
        scores: An array of shape (frames, classes) for each sequence, before the softmax or after `log_softmax`.
            Probabilities are refused.
        blank: The class of the blank. A negative one is counted from the end.
        beam_width: How many transcripts are kept after each frame.

    Example:
        >>> (found,) = P.decoding.ctc_beam_search([np.log([[0.6, 0.4], [0.6, 0.4]])])  # Each frame favours the blank.
        >>> [(each.tokens, round(float(np.exp(each.log_probability)), 2)) for each in found]
        [((1,), 0.64), ((), 0.36)]
    """
    return _search_each(scores, CTCDecoder(blank, whole_number(beam_width, "beam_width", 1)))
