import itertools

import numpy as np
import pytest
import scipy.sparse

import cntk
import plait as C
from plait import sequence as S

BLANK = 2


def aligned(runs, classes=3):
    rows = [np.eye(classes)[token] * (1 if n else 2) for token, frames in runs for n in range(frames)]
    return np.reshape(rows, (-1, classes))


def ctc_by_enumeration(scores, tokens):
    p = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    paths = itertools.product(range(3), repeat=len(p))
    spelling = [path for path in paths if [k for k, _ in itertools.groupby(path) if k != BLANK] == tokens]
    return -np.log(sum(np.prod([p[t, k] for t, k in enumerate(path)]) for path in spelling))


def ctc(classes=3, blank=BLANK, delay=-1, dtype=np.float64, **labels):
    z, y = S.input_variable(classes, dtype, needs_gradient=True), S.input_variable(classes, dtype, **labels)
    return z, y, C.forward_backward(C.labels_to_graph(y), z, blank, delay)


def test_ctc_sums_over_every_alignment(backend):
    runs = [[(0, 2), (1, 1), (1, 2)], [], [(1, 3)], [(0, 1), (1, 1), (0, 1)]]
    rng, labels = np.random.default_rng(0), [aligned(r) for r in runs]
    scores, direction = ([rng.normal(size=a.shape) for a in labels] for _ in range(2))

    def expected(h):
        parts = zip(scores, direction, runs, strict=True)
        return sum(ctc_by_enumeration(a + h * d, [token for token, _ in r]) for a, d, r in parts)

    z, y, loss = ctc()
    gradient, value = loss.grad({z: scores, y: labels}, [z], [loss])
    assert value == pytest.approx(expected(0))
    slope = sum(np.sum(g * d) for g, d in zip(gradient, direction, strict=True))
    assert slope == pytest.approx((expected(1e-6) - expected(-1e-6)) / 2e-6)


@pytest.mark.parametrize("transcripts", [[[0, 0], [], [1]], [[], [], []]], ids=str)
def test_ctc_takes_sparse_labels_on_an_axis_of_their_own(backend, transcripts):
    z, y, loss = ctc(is_sparse=True, sequence_axis=C.Axis("tokens"))
    scores = [np.random.default_rng(n).normal(size=(n, 3)) for n in (4, 2, 5)]
    labels = [scipy.sparse.csr_matrix(2 * np.eye(3)[tokens]) for tokens in transcripts]
    assert loss.eval({z: scores, y: labels}) == pytest.approx(sum(map(ctc_by_enumeration, scores, transcripts)))


@pytest.mark.parametrize("module", [C, cntk], ids=["plait", "cntk"])
def test_ordinary_one_hot_labels_are_a_transcript(backend, module):
    z, y = module.sequence.input_variable(3), module.sequence.input_variable(3, sequence_axis=C.Axis("tokens"))
    loss, scores = module.forward_backward(module.labels_to_graph(y), z, BLANK), np.sin(np.arange(15)).reshape(5, 3)
    labels = [np.eye(3)[[0, 1, 1]], aligned([(1, 2), (0, 1)]), np.eye(3)[[BLANK]], np.diag([1, 1, 0])]
    expected = sum(ctc_by_enumeration(scores, tokens) for tokens in ([0, 1, 1], [1, 0], [], [0, 1]))
    assert loss.eval({z: [scores] * 4, y: labels}) == pytest.approx(expected)
    with pytest.raises(C.DataError, match="the blank as a token"):
        loss.eval({z: [scores], y: [np.eye(3)[[0, BLANK, 1]]]})


@pytest.mark.parametrize("delay", [-1, 0])
def test_labels_of_frames_without_marks_are_refused_where_ambiguous(backend, delay):
    z, y, loss = ctc(delay=delay)
    scores = np.sin(np.arange(12)).reshape(4, 3)
    marked = loss.eval({z: [scores], y: [aligned([(0, 1), (1, 2), (1, 1)])]})
    assert loss.eval({z: [scores], y: [np.eye(3)[[0, 1, BLANK, 1]]]}) == pytest.approx(marked)
    with pytest.raises(C.DataError, match=r"(?s)one token or two.*test_criteria\.py"):
        loss.eval({z: [scores], y: [np.eye(3)[[0, 1, 1, BLANK]]]})
    for wrong in 3 * np.eye(3)[[0, 1, 0, 1]], np.full((4, 3), 1 / 3), np.ones((4, 3)):
        with pytest.raises(C.DataError, match="not a one-hot vector"):
            loss.eval({z: [scores], y: [wrong]})


@pytest.mark.parametrize(
    ("classes", "marks", "recorded"),
    [
        ("333333", "111111", 9.838941),
        ("333333", "211111", 6.794418),
        ("001122", "112121", 5.0946836),
        ("001122", "211121", 5.0986476),
        ("012333", "222111", 5.0490584),
        ("012000", "222000", 5.0490584),
    ],
)
def test_ctc_padding_and_marks_as_recorded_from_cntk(classes, marks, recorded):
    z, y, loss = ctc(4, 3)
    labels = one_hot(classes)[0] * [[int(mark)] for mark in marks]
    assert loss.eval({z: [np.sin(np.arange(24)).reshape(6, 4)], y: [labels]}) == pytest.approx(recorded)


@pytest.mark.parametrize(("delay", "recorded"), [(-1, 10.8175839), (0, 11.0535529), (1, 11.4324198), (3, 11.3506583)])
def test_ctc_delay_constraint_as_recorded_from_cntk(backend, delay, recorded):
    labels = [aligned([(0, 2), (2, 3), (1, 3)], 4), aligned([(1, 1), (1, 3), (0, 1), (2, 2)], 4)]
    z, y, loss = ctc(4, 3, delay)
    scores = [np.sin(np.arange(a.size)).reshape(a.shape) for a in labels]
    assert loss.eval({z: scores, y: labels}) == pytest.approx(recorded)


def test_a_transcript_that_cannot_fit_spoils_no_other_gradient(backend):
    z, y, loss = ctc()
    good, bad = aligned([(0, 3)]), aligned([(1, 1), (1, 1)])
    gradient, value = loss.grad({z: [good, bad], y: [good, bad]}, [z], [loss])
    assert value == np.inf
    assert not gradient[1].any()
    np.testing.assert_allclose(gradient[0], loss.grad({z: [good], y: [good]}, [z])[0])


def test_ctc_neither_underflows_nor_minds_masked_classes(backend):
    z, y, loss = ctc(4, 3, dtype=np.float32)
    labels = aligned([(n % 2, 1) for n in range(200)], 4)
    gradient, value = loss.grad({z: [np.tile([0, 0, -np.inf, 30], (200, 1))], y: [labels]}, [z], [loss])
    assert value == pytest.approx(200 * 30)
    np.testing.assert_allclose(gradient[0], np.eye(4)[3] - labels / 2, atol=1e-4)


def one_hot(texts):
    return [np.eye(4)[[int(digit) for digit in text]] for text in texts.split(",")]


@pytest.mark.parametrize(
    ("left", "right", "options", "recorded"),
    [
        ("13200103,233202,32", "21133030,022311,03", (0, 1, 1, False, []), 16),
        ("1320,11,33311133", "2220,33,12313311", (0.5, 2, 1, True, [3]), 11.666667),
        ("12,110011,23313", "33,221232,03311", (3, 3, 0.5, False, [3]), 16.25),
        ("31,031,1", "20,230,2", (2, 0, 2, True, [3]), 6),
        ("00313230,3033,1210", "03030010,2220,0202", (), 12),
        ("221023,02032121,01", "122301,03002031,03", (0.5, 2, 0.5, False, [3]), 9.333333),
        ("021,30000,1", "322,10111,3", (1, 3, 0.5, True, []), 7.5),
        ("3223,111203,00101032", "2100,000321,02333302", (0.5, 2, 1, False, [3]), 15.230769),
        ("02122133,0021,1030", "20312321,0010,0200", (3, 1, 0.5, True, [3]), 9.333333),
    ],
)
def test_edit_distance_as_recorded_from_cntk(backend, left, right, options, recorded):
    a, b = S.input_variable(4), S.input_variable(4)
    assert C.edit_distance_error(a, b, *options).eval({a: one_hot(left), b: one_hot(right)}) == pytest.approx(recorded)


def test_edit_distance_across_axes_and_of_empty_sequences(backend):
    a, b = S.input_variable(4), S.input_variable(4, sequence_axis=C.Axis("reference"))
    error = C.edit_distance_error(a, b)
    assert error.eval({a: one_hot("01230,,12,"), b: one_hot("13,221,,")}) == pytest.approx(3 + 3 + 2)
    assert error.eval({a: one_hot(","), b: one_hot("1,23")}) == pytest.approx(3)


ALL = {
    "ids": np.array([1, 2, 2]),
    "one-hot": np.eye(4)[[1, 2, 2]],
    "twos": 2 * np.eye(4)[[1, 2, 2]],
    "aligned": aligned([(1, 2), (2, 1), (2, 3)], 4),
}


@pytest.mark.parametrize("form", ALL)
def test_a_transcript_keeps_its_doubled_tokens(backend, form):
    shape, dtype = ((), np.int64) if form == "ids" else (4, np.float32)
    frames, tokens = S.input_variable(4), S.input_variable(shape, dtype, sequence_axis=C.Axis("tokens"))
    options = {"squashInputs": True, "tokensToIgnore": [0]}
    error, swapped = (C.edit_distance_error(*pair, **options) for pair in ((frames, tokens), (tokens, frames)))
    for path, rate in [("1120220", 0), ("1122220", 1 / 3), ("0000000", 1)]:
        feed = {frames: one_hot(path), tokens: [ALL[form]]}
        assert C.Evaluator(error).test_minibatch(feed) == pytest.approx(rate)
        assert (swapped.eval(feed | {frames: [one_hot(path)[0] - 0.5]}) == 0) == (rate == 0)


def test_marks_keep_doubled_tokens_apart_on_the_axis_of_the_frames(backend):
    a, b = S.input_variable(4), S.input_variable(4)
    error = C.edit_distance_error(a, b, squashInputs=True, tokensToIgnore=[0])
    assert error.eval({a: one_hot("102020"), b: [ALL["aligned"]]}) == 0
    assert error.eval({a: one_hot("102220"), b: [ALL["aligned"]]}) == pytest.approx(6 / 3)


SCORES, GAINS, GROUPS = np.array(
    [[0.5, 2, 2, -1, 0.3, 0.1, 0.7, 1, 2], [7, 3, 1, 0, 15, 3, 0, 0, 0], [1, 1, 1, 1, 5, 5, 5, 1, 1]]
)
LAMBDAS = np.array([-0.316139, 0.00325967, 0.29754663, 0.0153327, -0.23806895, -0.01546239, 0.25353134, 0, 0])


@pytest.mark.parametrize("order", [range(9), [2, 0, 3, 1, 6, 4, 5, 8, 7]], ids=["sorted", "shuffled"])
@pytest.mark.parametrize("as_sequences", [False, True])
def test_ranking_as_recorded_from_cntk(backend, order, as_sequences):
    inputs = [(S if as_sequences else C).input_variable((), needs_gradient=n == 0) for n in range(3)]
    columns = [a[list(order)] for a in (SCORES, GAINS, GROUPS)]
    feed = {x: np.split(a, [4]) if as_sequences else a for x, a in zip(inputs, columns, strict=True)}
    loss = C.lambda_rank(*inputs)
    gradient, value = loss.grad(feed, inputs[:1], [loss])
    assert value == pytest.approx(501.10886)
    np.testing.assert_allclose(np.hstack(list(gradient)), LAMBDAS[list(order)], atol=1e-6)
    assert C.ndcg_at_1(*inputs).eval(feed) == pytest.approx(42.857143)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: C.forward_backward(x, x, 3), "only 3 classes"),
        (lambda x: C.forward_backward(x, x, 0, -2), "delayConstraint"),
        (lambda x: C.forward_backward(x, S.last(x), 0), "needs a sequence"),
        (lambda x: C.edit_distance_error(x, S.input_variable(4)), "an element for each class"),
        (lambda x: C.lambda_rank(x, x, x), "one score for each sample"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(C.PlaitError, match=message):
        mistake(S.input_variable(3))
