import itertools
from collections import namedtuple

import numpy as np
import pytest
from scipy.special import log_softmax

from plait._src.base.errors import PlaitError
from plait.decoding import Hypothesis, beam_search

TOKENS, START, END = 4, 0, 1


def model(seed):
    rng = np.random.default_rng(seed)
    embed, recur, project = (rng.normal(size=shape) for shape in [(TOKENS, 5), (5, 5), (5, TOKENS)])

    def step(tokens, state):
        state = np.tanh(embed[tokens] + state @ recur)
        return log_softmax(state @ project, axis=1), state

    return step, rng.normal(size=(3, 5))


def exhaustive(step, first, length, penalty):
    found = {}
    for tokens in itertools.product(range(TOKENS), repeat=length):
        tokens = tokens[: tokens.index(END) + 1] if END in tokens else tokens
        state, total = first[None], 0.0
        for previous, token in zip((START, *tokens), tokens, strict=False):
            gains, state = step(np.array([previous]), state)
            total += gains[0, token]
        has_ended = tokens[-1] == END
        found[tokens] = Hypothesis(tokens[: len(tokens) - has_ended], total, total / len(tokens) ** penalty, has_ended)
    return sorted(found.values(), key=lambda x: -x.score)


@pytest.mark.parametrize("penalty", [0, 0.6, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_is_exhaustive(seed, penalty):
    step, states = model(seed)
    results = beam_search(
        step, states, start_token=START, end_token=END, max_length=3, beam_width=64, length_penalty=penalty
    )
    for found, first in zip(results, states, strict=True):
        expected = exhaustive(step, first, 3, penalty)
        assert [(x.tokens, x.has_ended) for x in found] == [(x.tokens, x.has_ended) for x in expected]
        np.testing.assert_allclose(*([(x.log_probability, x.score) for x in each] for each in (found, expected)))


@pytest.mark.parametrize("seed", range(5))
def test_a_beam_of_one_is_greedy(seed):
    step, states = model(seed)
    results = beam_search(step, states, start_token=START, end_token=END, max_length=6, beam_width=1)
    for (found,), state in zip(results, states[:, None], strict=True):
        tokens = [START]
        while tokens[-1] != END and len(tokens) <= 6:
            gains, state = step(np.array(tokens[-1:]), state)
            tokens.append(gains.argmax())
        assert [*found.tokens, *[END] * found.has_ended] == tokens[1:]


def test_inputs_do_not_affect_each_other_and_states_keep_their_structure():
    step, states = model(7)
    Pair = namedtuple("Pair", "h names")

    def nested(tokens, state):
        gains, h = step(tokens, state["pair"].h)
        assert state["pair"].names == [f"input {n}" for n in state["numbers"][0]]
        return gains, {**state, "pair": state["pair"]._replace(h=h)}

    first = {"pair": Pair(states, [f"input {n}" for n in range(3)]), "numbers": (np.arange(3),)}
    settings = {"start_token": START, "end_token": END, "max_length": 5, "beam_width": 3}
    together = beam_search(nested, first, **settings)
    alone = [beam_search(step, state[None], **settings)[0] for state in states]
    assert [[x.tokens for x in found] for found in together] == [[x.tokens for x in found] for found in alone]


def test_the_search_stops_early_and_never_takes_a_forbidden_token():
    calls = []

    def step(tokens, state):
        calls.append(len(tokens))
        return np.tile([-np.inf, np.log(0.9), np.log(0.1)], (len(tokens), 1)), state

    (found,) = beam_search(step, [None], start_token=START, end_token=END, max_length=1000, beam_width=3)
    assert [x.tokens for x in found] == [(), (2,), (2, 2)]
    assert calls == [1, 1, 1]


def test_without_an_end_token_every_result_has_the_greatest_length():
    step, states = model(0)
    (found,) = beam_search(step, states[:1], start_token=START, end_token=None, max_length=4)
    assert [(len(x.tokens), x.has_ended) for x in found] == [(4, False)] * 5
    assert beam_search(step, states[:0], start_token=START, end_token=None, max_length=4) == []


@pytest.mark.parametrize(
    ("step", "state", "message"),
    [
        (lambda tokens, state: (np.ones((1, 3)), state), [0], "Apply log_softmax"),
        (lambda tokens, state: (np.full((1, 3), np.nan), state), [0], "not a log-probability"),
        (lambda tokens, state: (np.zeros(3), state), [0], r"shape \(1, tokens\)"),
        (lambda tokens, state: np.zeros((1, 3)), [0], "must return a pair"),
        (lambda tokens, state: (np.zeros((1, 3)), [0, 0]), [0], "returned a state for 2"),
        (None, (np.zeros(2), np.zeros(3)), "equally long"),
        (None, None, "arrays or lists"),
    ],
)
def test_mistakes_are_named(step, state, message):
    with pytest.raises(PlaitError, match=message):
        beam_search(step, state, start_token=START, end_token=END, max_length=3)
