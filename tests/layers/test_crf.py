"""The CRF, against a list of all paths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import plait as P
from plait.layers import CRF, Embedding

rng = np.random.default_rng(0)
TAGS, LENGTHS = 3, [4, 0, 1, 5, 2]


def random_crf():
    return CRF(TAGS, *(rng.normal(size=shape) for shape in ((TAGS, TAGS), TAGS, TAGS)))


def random_scores():
    return [rng.normal(size=(n, TAGS)).astype("f") for n in LENGTHS]


def random_tags():
    return [rng.integers(TAGS, size=n) for n in LENGTHS]


def all_paths(crf, scores):
    """Each path's score. The only path of an empty sequence scores 0."""
    transitions, start, end = crf.transitions.value, crf.start.value, crf.end.value
    totals = {}
    for path in itertools.product(range(TAGS), repeat=len(scores)):
        total = sum(scores[t, tag] for t, tag in enumerate(path))
        total += sum(transitions[pair] for pair in itertools.pairwise(path))
        totals[path] = total + start[path[0]] + end[path[-1]] if path else 0
    return totals


def losses(crf, batch, tags):
    tables = [all_paths(crf, scores) for scores in batch]
    return [logsumexp(list(table.values())) - table[tuple(path)] for table, path in zip(tables, tags, strict=True)]


def best_paths(crf, batch):
    return [list(max(table, key=table.get)) for table in (all_paths(crf, scores) for scores in batch)]


def inputs():
    scores = P.sequence.input_variable(TAGS, needs_gradient=True, name="scores")
    return scores, P.sequence.input_variable((), np.int64, name="tags")


@pytest.mark.parametrize(
    ("declaration", "as_data"),
    [
        ({"shape": (), "dtype": np.int64}, lambda tags: tags),
        ({"shape": 1, "dtype": np.int32}, lambda tags: [path[:, None] for path in tags]),
        ({"shape": TAGS}, lambda tags: [np.eye(TAGS)[path] for path in tags]),
        ({"shape": TAGS, "is_sparse": True}, lambda tags: P.Value.one_hot([path.tolist() for path in tags], TAGS)),
    ],
    ids=["ids", "columns", "one-hot", "sparse"],
)
def test_loss(declaration, as_data):
    crf, batch, tags = random_crf(), random_scores(), random_tags()
    x, y = P.sequence.input_variable(TAGS), P.sequence.input_variable(**declaration)
    assert_allclose(crf.loss(x, y).eval({x: batch, y: as_data(tags)}), losses(crf, batch, tags), rtol=1e-5, atol=1e-6)


def test_decoding(backend):
    crf, batch = random_crf(), random_scores()
    paths = crf.decode(inputs()[0]).eval(batch)
    assert paths[0].dtype == np.int64
    assert [path.tolist() for path in paths] == best_paths(crf, batch)


def test_tied_paths_are_not_mixed():
    alternating = CRF(2, init=np.array([[0, 1], [1, 0]]))
    assert alternating.decode(P.sequence.input_variable(2)).eval([np.zeros((4, 2))])[0].tolist() == [0, 1, 0, 1]


def test_derivatives(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    x, y = inputs()
    P.check_gradients(random_crf().loss(x, y), {x: random_scores(), y: random_tags()}, order=2)


def test_minus_infinity_is_the_limit_of_low_scores(backend):
    """Tag 2 can neither start nor end a path, and only 0 may follow it, which the first sequence has ruled out."""
    crf, batch = random_crf(), random_scores()
    x, y = inputs()[0], P.sequence.input_variable(TAGS)
    loss, results = crf.loss(x, y), []
    for low in -np.inf, -80:
        batch[0][2, 0] = low
        for parameter, index in (crf.transitions, np.s_[2, 1:]), (crf.start, 2), (crf.end, 2):
            value = parameter.value.copy()
            value[index] = low
            parameter.value = value
        best = best_paths(crf, batch)
        assert [path.tolist() for path in crf.decode(x).eval(batch)] == best
        data = {x: batch, y: [np.eye(TAGS)[path] for path in best]}
        assert_allclose(loss.eval(data), losses(crf, batch, best), rtol=1e-5, atol=1e-6)
        gradients = loss.grad(data, [x, *loss.parameters])
        results.append(np.concatenate([*gradients[x], *(gradients[p] for p in loss.parameters)], axis=None))
    assert_allclose(*results, atol=1e-5, equal_nan=False)


def test_a_long_sequence_keeps_its_digits():
    x, y = inputs()
    scores = np.tile(np.float32([1008, 1000, 1000]), (500, 1))
    found = CRF(TAGS).loss(x, y).eval({x: [scores], y: [np.zeros(500, int)]})
    assert_allclose(found, 500 * np.log1p(2 * np.exp(-8)), rtol=1e-3)


def test_fit_learns_what_only_transitions_can_tell():
    """The first word gives its tag, and the rest are all alike while their tags go round."""
    firsts = rng.integers(TAGS, size=32)
    words = [np.array([first] + [TAGS] * rng.integers(6)) for first in firsts]
    tags = [(each[0] + np.arange(len(each))) % TAGS for each in words]
    model, crf = Embedding(TAGS, num_ids=TAGS + 1)(P.sequence.input_variable((), np.int64)), CRF(TAGS)
    P.fit(model, words, tags, loss=crf.loss, learning_rate=0.1, epochs=30, progress=False)
    assert [path.tolist() for path in crf.decode(model).eval(words)] == [path.tolist() for path in tags]


def test_saving_and_export(tmp_path):
    crf, batch, tags = random_crf(), random_scores(), random_tags()
    x, y = inputs()
    P.combine(crf.loss(x, y, name="loss"), crf.decode(x, name="path")).save(tmp_path / "crf.model")
    loaded = P.load_model(tmp_path / "crf.model")
    assert_allclose(loaded.loss.eval({"scores": batch, "tags": tags}), losses(crf, batch, tags), rtol=1e-5, atol=1e-6)

    onnxruntime = pytest.importorskip("onnxruntime")
    loaded.save(tmp_path / "crf.onnx", P.ModelFormat.ONNX, dynamic=True)
    feed = {"scores": np.zeros((5, 5, TAGS), "f"), "tags": np.zeros((5, 5), np.int64), "scores_lengths": LENGTHS}
    for n, length in enumerate(LENGTHS):
        feed["scores"][:length, n], feed["tags"][:length, n] = batch[n], tags[n]
    loss, paths = onnxruntime.InferenceSession(tmp_path / "crf.onnx").run(["loss", "path"], feed)
    assert_allclose(loss, losses(crf, batch, tags), rtol=1e-5, atol=1e-6)
    assert [paths[:length, n].tolist() for n, length in enumerate(LENGTHS)] == best_paths(crf, batch)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x, y: CRF(4).decode(x), "4"),
        (lambda x, y: CRF(TAGS).decode(x[0]), "3"),
        (lambda x, y: CRF(TAGS).decode(P.input_variable(TAGS)), "sequence"),
        (lambda x, y: CRF(TAGS).loss(x, P.sequence.input_variable(1)), "int64"),
        (lambda x, y: CRF(TAGS).loss(x, y).eval({x: [np.ones((1, TAGS))], y: [[7]]}), "CRF .* tag 7, .* 3 tags"),
        (lambda x, y: CRF(TAGS).loss(x, y).eval({x: [np.ones((1, TAGS))], y: [[-1]]}), "CRF .* tag -1"),
        (lambda x, y: CRF(TAGS).loss(x, x).eval([[[0.8, 0.1, 0.1]]]), "not a one-hot"),
        (lambda x, y: CRF(TAGS).loss(x, x).eval([[[0, 0, 0]]]), "not a one-hot"),
        (lambda x, y: CRF(TAGS).loss(x, x).eval([[[1, 0, 1]]]), "not a one-hot"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words) as caught:
        mistake(*inputs())
    assert f"test_crf.py:{mistake.__code__.co_firstlineno}" in str(caught.value)
