import itertools
from collections import defaultdict

import numpy as np
import pytest
from operations.sequences import edits
from scipy.special import softmax

import plait as P
from plait.decoding import CTCDecoder, ctc_beam_search, ctc_greedy_search, error_rate

RNG = np.random.default_rng(0)


def spelled(path, blank):
    return tuple(int(k) for k, _ in itertools.groupby(path) if k != blank)


@pytest.mark.parametrize("blank", [0, 1, -1])
def test_a_wide_beam_finds_the_probability_of_every_transcript(blank):
    scores, expected = RNG.normal(size=(6, 3)), defaultdict(float)
    chances = softmax(scores, 1)
    for path in itertools.product(range(3), repeat=6):
        expected[spelled(path, blank % 3)] += chances[range(6), path].prod()
    (found,) = ctc_beam_search([scores], blank, 1000)
    assert [each.tokens for each in found] == sorted(expected, key=expected.get, reverse=True)
    assert [np.exp(each.log_probability) for each in found] == pytest.approx([expected[each.tokens] for each in found])


def plain_beam_search(chances, width):
    beam = {(): (1.0, 0.0)}
    for frame in chances:
        following = defaultdict(lambda: np.zeros(2))
        for prefix, (after_blank, after_token) in beam.items():
            following[prefix][0] += (after_blank + after_token) * frame[0]
            for token in range(1, len(frame)):
                is_repeat = prefix[-1:] == (token,)
                following[*prefix, token][1] += (after_blank + (0 if is_repeat else after_token)) * frame[token]
                following[prefix][1] += after_token * frame[token] if is_repeat else 0
        beam = dict(sorted(following.items(), key=lambda item: -item[1].sum())[:width])
    return {prefix: sum(parts) for prefix, parts in beam.items()}


@pytest.mark.parametrize(("classes", "width"), [(3, 1), (3, 4), (12, 1), (12, 3)])
def test_a_narrow_beam_prunes_as_the_plain_algorithm_does(classes, width):
    sequences = 2 * RNG.normal(size=(15, 25, classes))
    for scores, found in zip(sequences, ctc_beam_search(sequences, 0, width), strict=True):
        expected = plain_beam_search(softmax(scores, 1), width)
        assert [each.tokens for each in found] == list(expected)
        np.testing.assert_allclose([each.log_probability for each in found], np.log(list(expected.values())))


def test_greedy_search_spells_the_best_path():
    sequences = [RNG.normal(size=(n, 3)) for n in (30, 0, 1, 30)]
    assert ctc_greedy_search(sequences, -1) == [spelled(scores.argmax(1), 2) for scores in sequences]


@pytest.mark.parametrize("width", [None, 1, 4])
def test_cuts_change_nothing(width):
    decoder = CTCDecoder(0, width)
    doubled = 9 * np.eye(3)[[1, 2, 2, 0, 2, 2, 0]]
    for cut in range(8):
        assert decoder.feed(doubled[:cut]) + decoder.feed(doubled[cut:]) + decoder.finish() == (1, 2, 2)
    scores = 3 * RNG.normal(size=(200, 4))
    early = ()
    for chunk in np.split(scores, np.sort(RNG.integers(200, size=60))):
        early += decoder.feed(chunk)
        beam = [each.tokens for each in decoder.hypotheses()]
        assert {tokens[: len(early)] for tokens in beam} == {early}
        assert beam == [early] or len({tokens[: len(early) + 1] for tokens in beam}) > 1
    whole = ctc_beam_search([scores], 0, width)[0][0].tokens if width else ctc_greedy_search([scores])[0]
    assert decoder.hypotheses()[0].tokens == whole == early + decoder.finish()


def test_masked_classes_and_long_sequences():
    scores = np.tile([[0, -np.inf, -np.inf], [-np.inf, 0, -np.inf]], (1500, 1))
    (found,) = ctc_beam_search([scores])
    assert [(each.tokens, each.log_probability) for each in found] == [((1,) * 1500, 0)]


def test_a_refused_chunk_leaves_the_decoder_as_it_was():
    decoder = CTCDecoder(beam_width=2)
    tokens = decoder.feed([[0, 9, 0]])
    for chunk, message in [
        ([[9, 0, 0], [0, np.nan, 0]], "frame 1 is nan"),
        ([[-np.inf] * 3], "frame 0 is -inf"),
        ([[9, 0]], "earlier ones had 3"),
        ([9, 0, 0], r"\(frames, classes\)"),
        ([[0.8, 0.1, 0.1]], "given probabilities"),
    ]:
        with pytest.raises(P.PlaitError, match=message):
            decoder.feed(chunk)
    assert tokens + decoder.feed([[0, 9, 0]]) + decoder.finish() == (1,)
    with pytest.raises(P.ShapeError, match="only 3 classes"):
        ctc_greedy_search([np.zeros((2, 3))], blank=3)


def test_error_rates():
    said, right = ([RNG.integers(3, size=RNG.integers(6)).tolist() for _ in range(60)] for _ in range(2))
    assert error_rate(said, right) == sum(map(edits, said, right)) / sum(map(len, right))
    assert error_rate(["all  is wall", "oh"], ["all is well now", ""]) == 3 / 4
    assert error_rate([list("al")], [list("all")]) == 1 / 3
    assert error_rate(ctc_beam_search([9 * np.eye(3)], beam_width=1)[0], [np.array([1, 2])]) == 0


@pytest.mark.parametrize(
    ("said", "right", "message"),
    [
        ("one", "two", "cannot be a str"),
        ([1, 2], [1, 2], "must be a transcript"),
        ([[1]], [[1], [2]], "1 hypotheses for 2"),
        ([[1]], [[]], "no tokens"),
        ([[1]], ["a"], "both text and ids"),
    ],
)
def test_mistakes_with_error_rates(said, right, message):
    with pytest.raises(P.PlaitError, match=message):
        error_rate(said, right)
