"""Beam search over a model that is given as a function of one step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.arguments import check_callback, real_number, whole_number
from plait._src.base.errors import ArgumentError, DataError, ShapeError, entry_point
from plait._src.engine.ir.types import Array

_State = TypeVar("_State")
_ROUNDING = 1e-3
"""How far above 0 a log-probability may be."""


@dataclass(frozen=True)
class Hypothesis:
    """One result of `beam_search` or `ctc_beam_search`.

    Attributes:
        tokens: The ids, with neither the start token nor the end token.
        log_probability: The natural logarithm of its probability, that of the end token included.
        score: What ranks the results: `log_probability` after the length penalty.
        has_ended: False if the search ran out of steps first. A CTC search always ends.
    """

    tokens: tuple[int, ...]
    log_probability: float
    score: float
    has_ended: bool


@dataclass(frozen=True)
class _Search:
    width: int
    max_length: int
    end_token: int | None
    length_penalty: float

    def extend(self, totals: Array, histories: list[tuple[int, ...]], found: list[Hypothesis]) -> list[tuple[int, int]]:
        """The (row, token) of one input's extensions that go on. Those that stop here join `found`."""
        flat, going = totals.ravel(), []
        least = np.partition(flat, -self.width)[-self.width] if flat.size > self.width else -math.inf
        best = np.flatnonzero((flat >= least) & (flat > -math.inf))
        for position in best[np.argsort(-flat[best], kind="stable")[: self.width]]:
            row, token = divmod(int(position), totals.shape[1])
            total, length, ends = float(flat[position]), len(histories[row]) + 1, token == self.end_token
            if ends or length == self.max_length:
                tokens = histories[row] if ends else (*histories[row], token)
                found.append(Hypothesis(tokens, total, total / length**self.length_penalty, ends))
            else:
                going.append((row, token))
        found[:] = sorted(found, key=lambda hypothesis: -hypothesis.score)[: self.width]
        if going and len(found) == self.width:
            # Totals only fall, so the best that any of them could score is its total now at the greatest length.
            hope = totals[going[0]] / self.max_length**self.length_penalty
            return going if hope > found[-1].score else []
        return going


@entry_point
def beam_search(
    step: Callable[[Array, _State], tuple[ArrayLike, _State]],
    state: _State,
    *,
    start_token: int,
    end_token: int | None,
    max_length: int,
    beam_width: int = 5,
    length_penalty: float = 0.0,
) -> list[list[Hypothesis]]:
    """For each input of a batch, up to `beam_width` likely sequences of tokens, best first.

    All the hypotheses of all the inputs go through `step` as one batch.

    Args:
        step: `step(tokens, state)` takes an array with the latest token of each hypothesis. It returns a row of
            log-probabilities of the next token for each, and the new state. Minus infinity forbids a token.
        state: The first state, with a row for each input. A state is an array or a list with an entry for each row, or
            a tuple or a dict of states. The search reorders the rows as hypotheses branch and stop.
        start_token: The token that the first step is given.
        end_token: The token that ends a hypothesis, or None if there is none.
        max_length: The most steps that a hypothesis takes, that of the end token included.
        beam_width: How many hypotheses are kept for each input. With 1 the search is greedy.
        length_penalty: A score is the log-probability divided by `steps ** length_penalty`. It may be from 0 to 10, and
            1 ranks by the mean for each step.

    Example:
        >>> chances = np.array([[0.1, 0.5, 0.4], [0.4, 0.3, 0.3], [0.9, 0.05, 0.05]])  # Of the next token, by the last.
        >>> def step(tokens, state):
        ...     return np.log(chances[tokens]), state
        >>> (found,) = P.decoding.beam_search(step, [None], start_token=0, end_token=0, max_length=5, beam_width=2)
        >>> [(each.tokens, round(float(np.exp(each.log_probability)), 2)) for each in found]
        [((2,), 0.36), ((1,), 0.2)]
    """
    search = _Search(
        whole_number(beam_width, "beam_width", 1),
        whole_number(max_length, "max_length", 1),
        None if end_token is None else whole_number(end_token, "end_token", 0),
        real_number(length_penalty, "length_penalty"),
    )
    if not 0 <= search.length_penalty <= 10:
        raise ArgumentError(f"length_penalty must be from 0 to 10, not {length_penalty}")
    count = _row_count(state, "the first state")
    check_callback(step, "step")
    results: list[list[Hypothesis]] = [[] for _ in range(count)]
    owners, tokens = np.arange(count), np.full(count, whole_number(start_token, "start_token", 0))
    totals, histories = np.zeros(count), [tuple[int, ...]()] * count
    while len(owners):
        gains, state = _checked(step(tokens, state), len(owners), search.end_token)
        extended, chosen = totals[:, None] + gains, []
        for owner, first, size in zip(*np.unique(owners, return_index=True, return_counts=True), strict=True):
            going = search.extend(extended[first : first + size], histories[first : first + size], results[owner])
            chosen += [(first + row, token) for row, token in going]
        rows, tokens = np.array(chosen, int).reshape(-1, 2).T
        histories = [(*histories[row], token) for row, token in chosen]
        owners, totals, state = owners[rows], extended[rows, tokens], _select(state, rows)
    return results


def _checked(result: Any, rows: int, end_token: int | None) -> tuple[Array, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentError("step must return a pair: the log-probabilities and the new state")
    gains = np.asarray(result[0], float)
    if gains.ndim != 2 or len(gains) != rows or gains.shape[1] <= (end_token or 0):
        raise ShapeError(
            f"step must return log-probabilities of shape ({rows}, tokens), with more than {end_token or 0} tokens, "
            f"and it returned shape {gains.shape}"
        )
    if not (gains <= _ROUNDING).all():
        raise DataError(
            f"step returned {gains[~(gains <= _ROUNDING)][0]:g}, which is not a log-probability",
            hint="Apply log_softmax to the model's scores.",
        )
    if (count := _row_count(result[1], "the state that step returns")) != rows:
        raise ShapeError(f"step was given {rows} hypotheses, and returned a state for {count}")
    return gains, result[1]


def _parts(state: Any) -> Iterator[Any]:
    if isinstance(state, tuple | Mapping):
        for part in state.values() if isinstance(state, Mapping) else state:
            yield from _parts(part)
    else:
        yield state


def _row_count(state: Any, what: str) -> int:
    counts = {len(x) if isinstance(x, list) or getattr(x, "shape", None) else None for x in _parts(state)}
    if len(counts) != 1 or (count := next(iter(counts))) is None:
        raise ShapeError(
            f"{what} must be made of arrays or lists that are equally long",
            hint="Give each an entry for each row, and put several in a tuple or a dict.",
        )
    return count


def _select(state: Any, rows: Array) -> Any:
    if isinstance(state, Mapping):
        return {key: _select(part, rows) for key, part in state.items()}
    if isinstance(state, tuple):
        return getattr(state, "_make", tuple)(_select(part, rows) for part in state)
    return [state[row] for row in rows] if isinstance(state, list) else state[rows]
