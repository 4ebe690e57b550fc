"""Integer ids give what their one-hot vectors do."""

import numpy as np
import pytest

import plait as P

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("shape", "ids_shape", "axis"),
    [((5,), (), -1), ((5,), (1,), -1), ((5,), (), None), ((5, 5), (5,), -1), ((5, 2), (2,), 0), ((2, 5), (2, 1), 1)],
)
def test_losses_and_errors(backend, shape, ids_shape, axis):
    z = P.input_variable(shape, np.float64, needs_gradient=True)
    ids, marks = P.input_variable(ids_shape, np.int64), P.input_variable(shape, np.float64)
    scores, labels = RNG.normal(size=(6, *shape)), RNG.integers(5, size=(6, *np.delete(shape, axis or 0)))
    one_hot = np.moveaxis(np.eye(5)[labels], -1, (axis or 0) % len(shape) + 1)
    data = {z: scores, ids: labels.reshape(6, *ids_shape), marks: one_hot}
    criteria = [lambda y: P.cross_entropy_with_softmax(z, y, axis), lambda y: P.classification_error(z, y, axis)]
    if shape == (5,):
        criteria.append(lambda y: P.classification_error(z, y, topN=2))
    for criterion in criteria:
        np.testing.assert_allclose(criterion(ids).eval(data), criterion(marks).eval(data), strict=True)
    np.testing.assert_allclose(criteria[0](ids).grad(data, [z]), criteria[0](marks).grad(data, [z]))


def test_one_hot_vectors_of_integers_are_still_that():
    y = P.input_variable(3, np.int64)
    assert P.cross_entropy_with_softmax([0, 0, 0], y).eval([[0, 1, 0]]) == pytest.approx(np.log(3))
    assert P.layers.Embedding(weights=np.eye(3) * 2)(y).eval([[0, 1, 0]]).tolist() == [[0, 2, 0]]
    assert P.layers.Embedding(4)(y).parameters[0].shape == (3, 4)


@pytest.mark.parametrize(("shape", "dtype"), [((), np.int64), ((1,), np.int32), ((4,), np.int64), ((1,), np.float32)])
def test_an_embedding(backend, shape, dtype, tmp_path):
    P.layers.Embedding(3, num_ids=4).save(tmp_path / "layer")
    ids, data = P.sequence.input_variable(shape, dtype), RNG.integers(4, size=(5, *shape))
    y = P.load_model(tmp_path / "layer")(ids)
    (table,) = y.parameters
    np.testing.assert_array_equal(y.eval([data])[0], table.value[data.ravel() if shape == (1,) else data], strict=True)
    np.testing.assert_array_equal(y.grad([data], [table])[:, 0], np.bincount(data.ravel(), minlength=4))


@pytest.mark.parametrize("stray", [-1, 3])
@pytest.mark.parametrize(
    "use",
    [
        lambda ids: P.one_hot(ids, 3),
        lambda ids: P.gather(np.ones((3, 2)), ids),
        lambda ids: P.layers.Embedding(2, num_ids=3)(ids),
        lambda ids: P.cross_entropy_with_softmax(P.parameter(3), ids),
        lambda ids: P.classification_error(P.parameter(3), ids, topN=2),
    ],
)
def test_an_id_out_of_range_is_reported_at_its_line(backend, use, stray):
    with pytest.raises(P.DataError, match=f"{stray}, but") as caught:
        use(P.input_variable((), np.int64)).eval([0, stray])
    assert (caught.value.at.file, caught.value.at.line) == (__file__, use.__code__.co_firstlineno)


def test_an_embedding_asks_for_the_number_of_ids():
    with pytest.raises(P.ShapeError, match="num_ids"):
        P.layers.Embedding(2)(P.input_variable(1, np.int64))


def test_a_generator_feeds_its_ids_back(backend):
    successor = P.layers.Embedding(weights=np.eye(4)[[2, 3, 1, 0]] * 100)
    steps = P.sequence.input_variable(1)
    y = P.layers.UnfoldFrom(lambda last: P.random.categorical(successor(last)))(P.constant(0, dtype=int), steps)
    (found,) = y.eval([np.zeros(5)])
    assert (found.dtype, found.tolist()) == (np.int64, [2, 1, 3, 0, 2])


@pytest.mark.parametrize("are_sequences", [False, True])
def test_fit_takes_ids(are_sequences):
    ids = [RNG.integers(4, size=n) for n in (3, 5, 4, 6)] if are_sequences else RNG.integers(4, size=20)
    model = P.layers.Sequential([P.layers.Embedding(4, num_ids=4), P.layers.Dense(4)])
    options = {"metric": "classification_error", "learning_rate": 0.1, "epochs": 30, "progress": False}
    assert P.fit(model, ids, ids, loss="cross_entropy_with_softmax", **options).metric[-1] == 0


@pytest.mark.parametrize("shape", [(), (1,)])
def test_criteria_of_sequences_and_of_large_vocabularies(shape):
    text = P.Axis("text")
    ids = P.sequence.input_variable(shape, np.int64, sequence_axis=text)
    marks, scores = P.sequence.input_variable(4, sequence_axis=text), P.sequence.input_variable(4)
    data = {ids: [[1, 1, 2]], marks: [np.eye(4)[[1, 1, 2]]], scores: [RNG.normal(size=(7, 4))]}
    weights, biases = P.parameter((4, 4), P.normal(1)), P.parameter((4, 1))
    for criterion, one_hot in [
        (lambda y: P.forward_backward(P.labels_to_graph(y), scores, 3), 2 * marks),
        (lambda y: P.edit_distance_error(scores, y), marks),
        (lambda y: P.nce_loss(weights, biases, marks, y, np.ones(4), seed=1), marks),
    ]:
        np.testing.assert_allclose(criterion(ids).eval(data), criterion(one_hot).eval(data), rtol=1e-6)


def test_ids_have_no_gradient():
    ids = P.input_variable(1, np.int64)
    with pytest.raises(P.GraphError, match="holds int64"):
        P.gradient(P.tanh(ids), ids)
