"""The error rate of the transcripts of a corpus."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.model.decoding.beams import Hypothesis


@entry_point
def error_rate(hypotheses: Iterable[Hypothesis | ArrayLike], references: Iterable[Hypothesis | ArrayLike]) -> float:
    """The substitutions, deletions and insertions in all the hypotheses, for each token of all the references.

    A transcript is a sequence of ids, letters or words, or a `Hypothesis`. A string is split into words, which gives
    the word error rate. For the character error rate, pass `list(text)`.

    Args:
        hypotheses: What was recognised: a transcript for each utterance.
        references: The right transcripts, in the same order.

    Example:
        >>> P.decoding.error_rate(["all is wall"], ["all is well now"])
        0.5
        >>> P.decoding.error_rate([[1, 2], [3, 4]], [[1, 2], [3, 5]])
        0.25
    """
    said, right = _transcripts(hypotheses, "hypotheses"), _transcripts(references, "references")
    if len(said) != len(right):
        raise DataError(f"error_rate is given {len(said)} hypotheses for {len(right)} references")
    if not (tokens := sum(map(len, right))):
        raise DataError("the references have no tokens, so there is no error rate")
    if len({isinstance(token, str) for transcript in (*said, *right) for token in transcript}) > 1:
        raise DataError("error_rate is given both text and ids, which are never equal")
    return sum(map(_edit_distance, said, right)) / tokens


def _transcripts(corpus: Iterable[Any], what: str) -> list[Sequence[Hashable]]:
    hint = "Pass a list with a string, or a sequence of tokens, for each utterance."
    if isinstance(corpus, str | dict) or not np.iterable(corpus):
        raise ArgumentError(f"the {what} cannot be a {type(corpus).__name__}", hint=hint)
    transcripts: list[Sequence[Hashable]] = []
    for entry in corpus:
        if isinstance(entry, Hypothesis):
            entry = entry.tokens
        tokens = np.asarray(entry.split() if isinstance(entry, str) else entry)
        if tokens.ndim != 1 or tokens.dtype == object:
            raise ArgumentError(f"each of the {what} must be a transcript, and one is {entry!r:.60}", hint=hint)
        transcripts.append(tokens.tolist())
    return transcripts


def _edit_distance(said: Sequence[Hashable], right: Sequence[Hashable]) -> int:
    """The usual table, a line at a time. Within a line, the chains of insertions are one running minimum."""
    numbers = {token: number for number, token in enumerate(right)}
    wanted, places = np.array([numbers[token] for token in right], int), np.arange(len(right) + 1)
    costs = places
    for token in said:
        line = costs + 1
        line[1:] = np.minimum(line[1:], costs[:-1] + (wanted != numbers.get(token, -1)))
        costs = np.minimum.accumulate(line - places) + places
    return int(costs[-1])
