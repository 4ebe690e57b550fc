"""`ctc_loss` and `transducer_loss`, against the sum over every alignment, and against PyTorch."""

import itertools

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import plait as P
from plait.decoding import ctc_greedy_search, error_rate

RNG = np.random.default_rng(0)
TOKENS = P.Axis("tokens")


def inputs(shape, dtype=np.float64, label_shape=(), label_type=np.int64, **options):
    scores = P.sequence.input_variable(shape, dtype, needs_gradient=True)
    return scores, P.sequence.input_variable(label_shape, label_type, sequence_axis=TOKENS, **options)


def ctc_by_enumeration(scores, tokens, blank):
    log_p = log_softmax(scores, 1)
    paths = itertools.product(range(scores.shape[1]), repeat=len(scores))
    spelling = [path for path in paths if [k for k, _ in itertools.groupby(path) if k != blank] == tokens]
    return -logsumexp([sum(log_p[t, k] for t, k in enumerate(path)) for path in spelling])


def transducer_by_enumeration(scores, tokens, blank):
    log_p, moves, totals = log_softmax(scores, 2), len(scores) + len(tokens), []
    for emitting in itertools.combinations(range(moves - 1), len(tokens)):
        total = said = 0
        for move in range(moves):
            total += log_p[move - said, said, tokens[said] if move in emitting else blank]
            said += move in emitting
        totals.append(total)
    return -logsumexp(totals)


LOSSES = {
    "ctc": (P.ctc_loss, ctc_by_enumeration, (3,)),
    "transducer": (P.transducer_loss, transducer_by_enumeration, (4, 3)),
}
each_loss = pytest.mark.parametrize(("loss_of", "enumerated", "shape"), LOSSES.values(), ids=LOSSES)


def dot(left, right):
    return sum(np.sum(a * b) for a, b in zip(left, right, strict=True))


@each_loss
@pytest.mark.parametrize("blank", [0, 1, -1])
def test_values_and_gradients(backend, loss_of, enumerated, shape, blank):
    a, b = (k for k in range(3) if k != blank % 3)
    transcripts, lengths = [[a, a, b], [], [b], [], [b, b]], [5, 2, 1, 0, 3]
    scores, direction = ([RNG.normal(size=(n, *shape)) for n in lengths] for _ in range(2))

    def expected(h):
        parts = zip(scores, direction, transcripts, strict=True)
        return np.array([enumerated(x + h * d, said, blank % 3) for x, d, said in parts])

    z, y = inputs(shape)
    loss = loss_of(z, y, blank)
    gradient, values = loss.grad({z: scores, y: transcripts}, [z], [loss])
    np.testing.assert_allclose(values, expected(0), atol=1e-12)
    assert dot(gradient, direction) == pytest.approx((expected(1e-6) - expected(-1e-6)).sum() / 2e-6)
    silence = loss.eval({z: scores[:2], y: [[], []]})
    np.testing.assert_allclose(silence, [enumerated(x, [], blank % 3) for x in scores[:2]])


@each_loss
@pytest.mark.parametrize("is_sparse", [False, True])
def test_one_hot_labels_of_another_precision(loss_of, enumerated, shape, is_sparse):
    z, y = inputs(shape, label_shape=3, label_type=np.float32, is_sparse=is_sparse)
    scores = RNG.normal(size=(5, *shape))
    labels = P.Value.one_hot([[1, 2, 2]], 3) if is_sparse else [np.eye(3, dtype="f")[[1, 2, 2]]]
    assert loss_of(z, y).eval({z: [scores], y: labels}) == pytest.approx([enumerated(scores, [1, 2, 2], 0)])


@each_loss
def test_a_saved_loss_keeps_its_meaning(loss_of, enumerated, shape, tmp_path):
    z, y = inputs(shape)
    loss_of(z, y, -1).save(tmp_path / "loss.model")
    loaded, scores = P.load_model(tmp_path / "loss.model"), RNG.normal(size=(4, *shape))
    feed = {x: [[0, 0]] if x.dtype == np.int64 else [scores] for x in loaded.arguments}
    assert loaded.eval(feed) == pytest.approx([enumerated(scores, [0, 0], 2)])


@each_loss
def test_masked_classes_and_nan(backend, loss_of, enumerated, shape):
    z, y = inputs(shape)
    loss, scores = loss_of(z, y), RNG.normal(size=(3, 4, *shape))
    scores[:2, ..., 2], scores[2, 1] = -np.inf, np.nan
    gradient, values = loss.grad({z: list(scores), y: [[1], [2], [1]]}, [z], [loss])
    np.testing.assert_allclose(values, [enumerated(scores[0], [1], 0), np.inf, np.nan])
    assert np.isfinite(gradient[0]).all() and gradient[0].any() and not gradient[1].any()


@pytest.mark.parametrize(("frames", "tokens", "classes"), [(3000, 400, 30), (40, 12, 20000)])
def test_ctc_in_float32_agrees_with_pytorch_in_float64(frames, tokens, classes):
    torch = pytest.importorskip("torch")
    scores, said = 4 * RNG.normal(size=(frames, classes)).astype("f"), RNG.integers(1, classes, tokens)
    theirs = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.ctc_loss(theirs.log_softmax(1), torch.tensor(said), [frames], [tokens], 0, "sum")
    expected.backward()
    z, y = inputs(classes, np.float32)
    loss = P.ctc_loss(z, y)
    gradient, value = loss.grad({z: [scores], y: [said]}, [z], [loss])
    assert value == pytest.approx([expected.item()], rel=1e-5)
    np.testing.assert_allclose(gradient[0], theirs.grad, atol=5e-3)


def test_a_long_transducer_lattice_does_not_underflow():
    """With equal scores everywhere, every path is as likely as any other."""
    frames, tokens, classes = 400, 150, 50
    z, y = inputs((P.FreeDimension, classes), np.float32)
    loss = P.transducer_loss(z, y)
    feed = {z: [np.zeros((frames, tokens + 1, classes), "f")], y: [[1] * tokens]}
    gradient, value = loss.grad(feed, [z], [loss])
    paths = np.log(np.arange(frames, frames + tokens) / np.arange(1, tokens + 1)).sum()
    assert value == pytest.approx([(frames + tokens) * np.log(classes) - paths], rel=1e-5)
    visits = (frames + tokens) / classes
    np.testing.assert_allclose(gradient[0].sum((0, 1))[:3], [visits - frames, visits - tokens, visits], rtol=1e-3)


def test_too_few_frames_are_never_silent(backend):
    z, y = inputs(3)
    scores = list(RNG.normal(size=(2, 3, 3)))
    feed, right = {z: scores, y: [[1, 2, 1], [1, 2, 2]]}, ctc_by_enumeration(scores[0], [1, 2, 1], 0)
    with pytest.raises(P.DataError, match=r"(?s)too few frames.*test_transcript_losses\.py"):
        P.gradient(P.ctc_loss(z, y), z).eval(feed)
    for choice, expected in [("infinity", np.inf), ("zero", 0)]:
        loss = P.ctc_loss(z, y, if_too_short=choice)
        gradient, values = loss.grad(feed, [z], [loss])
        assert values == pytest.approx([right, expected])
        assert gradient[0].any() and not gradient[1].any()


@each_loss
@pytest.mark.parametrize(
    ("label", "message"),
    [(3, "label 3, but there are only 3"), (-1, "label -1"), (0, "the blank as a token"), (1.5, "not a whole number")],
)
def test_wrong_ids_are_refused(backend, loss_of, enumerated, shape, label, message):
    z, y = inputs(shape, label_type=np.float64)
    with pytest.raises(P.DataError, match=message):
        loss_of(z, y).eval({z: [np.zeros((4, *shape))], y: [[1, label]]})


@pytest.mark.parametrize("row", [[0, 2, 0], [0, 0, 0], [0, 1, 1], [0, 0.9, 0.1]], ids=str)
def test_rows_that_are_not_one_hot_are_refused(row):
    z, y = inputs(3, label_shape=3, label_type=np.float64)
    with pytest.raises(P.DataError, match="not a one-hot vector"):
        P.ctc_loss(z, y).eval({z: [np.zeros((4, 3))], y: [np.array([[0, 1, 0], row])]})


def test_a_lattice_that_is_too_small_is_refused():
    z, y = inputs((2, 3))
    with pytest.raises(P.PlaitError, match="needs 3 rows of scores"):
        P.transducer_loss(z, y).eval({z: [np.zeros((4, 2, 3))], y: [[1, 2]]})
    with pytest.raises(P.DataError, match="has no frames"):
        P.transducer_loss(z, y).eval({z: [np.zeros((0, 2, 3))], y: [[1]]})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda z, y: P.ctc_loss(z, y, 3), "only 3 classes"),
        (lambda z, y: P.ctc_loss(z, y, -4), "only 3 classes"),
        (lambda z, y: P.ctc_loss(y, z), "a vector of scores"),
        (lambda z, y: P.ctc_loss(z, P.one_hot(y, 2)), "one-hot vector of 3"),
        (lambda z, y: P.ctc_loss(z, P.sequence.input_variable((), np.int64)), "an axis of their own"),
        (lambda z, y: P.ctc_loss(z, P.sequence.last(y)), "needs a sequence"),
        (lambda z, y: P.ctc_loss(z, y, if_too_short="skip"), "if_too_short"),
        (P.transducer_loss, r"shape \(tokens \+ 1, classes\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(P.PlaitError, match=message):
        mistake(*inputs(3))


def spoken(count):
    """Each token lasts two frames, and a silent one follows it."""
    transcripts = [RNG.integers(1, 4, RNG.integers(0, 4)).tolist() for _ in range(count)]
    paths = [[0, *(k for token in tokens for k in (token, token, 0))] for tokens in transcripts]
    return [np.eye(4, dtype="f")[path] for path in paths], transcripts


def token_errors(scores, tokens):
    return P.edit_distance_error(scores, tokens, squashInputs=True, tokensToIgnore=[0])


def test_a_trainer_reports_the_loss_of_a_sequence_and_the_errors_of_a_token():
    x, y = P.sequence.input_variable(4), inputs(4)[1]
    scores, (frames, transcripts) = P.layers.Dense(4)(x), spoken(8)
    loss, feed = P.ctc_loss(scores, y), {x: frames, y: transcripts}
    mean_loss, rate = loss.eval(feed).mean(), error_rate(ctc_greedy_search(scores.eval(frames)), transcripts)
    trainer = P.Trainer(scores, (loss, token_errors(scores, y)), P.sgd(scores.parameters, 0.1))
    trainer.train_minibatch(feed)
    assert trainer.previous_minibatch_loss_average == pytest.approx(mean_loss)
    assert trainer.previous_minibatch_evaluation_average == pytest.approx(rate) != 0


@pytest.mark.parametrize("loss", ["ctc_loss", lambda z, y: P.ctc_loss(z, y, if_too_short="zero")], ids=["name", "call"])
def test_fit_learns_transcripts(loss):
    model, rates = P.layers.Dense(4)(P.sequence.input_variable(4)), []
    held_out = [np.eye(4, dtype="f")[[0, a, 0, b, b]] for a, b in ([1, 1], [2, 3], [3, 1])], [[1, 1], [2, 3], [3, 2]]

    def note(history):
        rates.append(error_rate(ctc_greedy_search(model.eval(held_out[0])), held_out[1]))

    options = {"learning_rate": 0.2, "batch_size": 8, "validation": held_out, "callback": note, "progress": False}
    history = P.fit(model, *spoken(64), loss=loss, metric=token_errors, **options)
    assert history.metric[-1] == 0 and history.loss[-1] < 0.1 * history.loss[0]
    assert history.validation_metric == pytest.approx(rates) and rates[-1] == 1 / 6
