import matplotlib
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import plait as P
from plait.layers import GRU, BatchNormalization, Convolution2D, Dense, Dropout, Embedding, Fold, Recurrence, Sequential

RNG = np.random.default_rng(0)
X = RNG.normal(size=(64, 3)).astype(np.float32)
Y = X @ np.array([[1.0], [-2], [0]], np.float32)
START = np.array([[0.5], [-0.25], [0]], np.float32)


def linear():
    return P.input_variable(3) @ P.parameter(init=START)


def fit(*args, **options):
    return P.fit(*args, progress=False, **options)


def by_norm(gradient, limit):
    return gradient * limit / np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("options", "condition"),
    [
        ({}, lambda g: g),
        ({"l1": 0.3}, lambda g: g + 0.3 * np.sign(START)),
        ({"l2": 0.3}, lambda g: g + 0.6 * START),
        ({"l1": 0.1, "l2": 0.2, "clip_norm": 0.5}, lambda g: by_norm(g + 0.1 * np.sign(START) + 0.4 * START, 0.5)),
        ({"clip_norm": 100}, lambda g: g),
        ({"clip_value": 0.7}, lambda g: g.clip(-0.7, 0.7)),
    ],
)
def test_one_full_batch_step_matches_numpy(options, condition):
    model = linear()
    history = fit(model, X, Y, learner="sgd", learning_rate=0.1, epochs=1, batch_size=None, **options)
    errors = X @ START - Y
    assert history.loss == pytest.approx([np.mean(errors**2)])
    assert_allclose(model.parameters[0].value, START - 0.1 * condition(2 * X.T @ errors / len(X)), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "learner", ["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam", lambda p: P.sgd(p, 0.1)]
)
def test_every_learner_lowers_the_loss(learner):
    losses = fit(linear(), X, Y[:, 0], learner=learner, epochs=4, batch_size=10).loss
    assert max(losses[1:]) < losses[0]


def test_layers_are_applied_to_fit_the_data_and_class_numbers_serve_as_targets():
    labels = X.argmax(1)
    options = {
        "loss": "cross_entropy_with_softmax",
        "metric": "classification_error",
        "validation": (X[:20], labels[:20]),
    }
    history = fit(Dense(3), scipy.sparse.csr_matrix(X), labels, learning_rate=[0.3] * 15 + [0.03], epochs=20, **options)
    wrong = history.model.eval(X[:20]).argmax(1) != labels[:20]
    assert history.validation_metric[-1] == pytest.approx(wrong.mean()) and history.metric[-1] < 0.1


@pytest.mark.parametrize("for_each_frame", [True, False])
def test_ragged_lists(for_each_frame):
    sequences = [RNG.normal(size=(n, 2)) for n in RNG.integers(1, 7, 60)]
    model = Sequential([(Recurrence if for_each_frame else Fold)(GRU(8)), Dense(2)])
    targets = [s.argmax(1) for s in sequences] if for_each_frame else [s[-1].argmax() for s in sequences]
    history = fit(model, sequences, targets, loss=P.cross_entropy_with_softmax, learning_rate=0.05, epochs=25)
    assert history.loss[-1] < 0.2


def test_outputs_of_any_rank_and_several_inputs():
    images, a, b = RNG.random((8, 2, 5, 5)), P.input_variable((2, 5, 5), name="a"), P.input_variable(())
    model = Convolution2D(3, 2, pad=True)(a) * b
    before = np.abs(model.eval({a: images, b: np.ones(8)}) - images).sum() / 8
    history = fit(model, {"a": images, b: np.ones(8)}, images, loss="absolute_error", learning_rate=0.02, epochs=90)
    assert history.loss[0] == pytest.approx(before, rel=1e-5) and history.loss[-1] < before / 4


def test_early_stopping_keeps_the_best_epoch_with_its_statistics():
    model = Sequential([Dense(1, init=0.1), BatchNormalization()])
    history = fit(model, X, Y, validation=(X, -Y), patience=2, keep_best=True, learning_rate=0.02, epochs=50)
    assert len(history.loss) == history.best_epoch + 3 < 50
    assert np.mean((history.model.eval(X) + Y) ** 2) == pytest.approx(min(history.validation_loss), rel=1e-5)


def test_a_held_out_fraction_is_never_trained_on():
    model = P.input_variable(10) @ P.parameter((10, 1))
    history = fit(model, np.eye(10), np.ones(10), validation=0.3, epochs=2)
    assert np.count_nonzero(model.parameters[0].value) == 7 and history.validation_loss == [1, 1]


def test_a_resumed_run_equals_the_unbroken_one(tmp_path):
    def run(**options):
        P.cntk_py.reset_random_seed(0)
        model = Sequential([Dense(4), Dropout(0.3), Dense(1)])
        history = fit(
            model, X, Y, epochs=5, validation=0.25, keep_best=True, learning_rate=[0.1, 0.05, 0.02, 2], **options
        )
        return history.loss, history.validation_loss, P.parameters_to_vector(model).tolist()

    assert len(run(checkpoint=tmp_path / "fit", callback=lambda history: len(history.loss) == 3)[0]) == 3
    assert run(checkpoint=tmp_path / "fit", resume=True) == run()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"validation": 0.5}, "without validation"), ({"metric": "absolute_error"}, "without metric")],
)
def test_a_run_that_measured_other_things_is_not_resumed(options, complaint, tmp_path):
    fit(linear(), X, Y, epochs=1, checkpoint=tmp_path / "fit")
    with pytest.raises(P.PlaitError, match=complaint):
        fit(linear(), X, Y, epochs=2, checkpoint=tmp_path / "fit", resume=True, **options)


def test_best_parameters_that_were_not_kept_are_not_promised(tmp_path):
    options = {"learner": "sgd", "learning_rate": [0.01, 0.01, 5], "checkpoint": tmp_path / "fit"}
    assert fit(linear(), X, Y, epochs=3, **options).best_epoch == 1
    with pytest.raises(P.PlaitError, match="without keep_best"):
        fit(linear(), X, Y, epochs=3, resume=True, keep_best=True, **options)


def test_an_epoch_whose_loss_is_nan_is_not_the_best():
    assert P.History(linear(), [3, 2, 1], validation_loss=[np.nan, 1, 2]).best_epoch == 1


def test_progress_is_reported_and_the_history_plots(capsys):
    matplotlib.use("agg")
    history = P.fit(linear(), X, Y, epochs=2, validation=0.5)
    assert f"epoch 2/2: loss {history.loss[1]:.4g}, validation loss" in capsys.readouterr().err
    lines = {line.get_label(): list(line.get_ydata()) for line in history.plot().lines}
    assert lines == {"loss": history.loss, "validation loss": history.validation_loss}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"y": Y[:9]}, r"equally many .* \[64, 9\]"),
        ({"y": X}, r"shape \(3,\), and the model's output has shape \(1,\)"),
        ({"x": "train.csv"}, "must be an array of numbers"),
        ({"model": Recurrence(GRU(1))(P.sequence.input_variable(3))}, "takes sequences"),
        ({"loss": "mse"}, "it may be squared_error"),
        ({"learner": "adamw"}, "it may be sgd"),
        ({"learner": P.sgd, "learning_rate": 1}, "has its own rate"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"clip_norm": -1}, "clip_norm must be"),
        ({"validation": 1.0}, "leaves one of the two parts empty"),
        ({"resume": True}, "needs a checkpoint"),
        ({"learner": "sgd", "learning_rate": 1e6}, "the loss became"),
    ],
)
def test_mistakes_are_explained(options, complaint):
    with pytest.raises(P.PlaitError, match=complaint):
        fit(**{"model": linear(), "x": X, "y": Y, **options})


def first_loss(model, x, y, **options):
    return P.fit(model, x, y, learning_rate=0.0, epochs=1, progress=False, **options).loss[0]


@pytest.mark.parametrize("shape", [(4, 5, 2), (4, 5)], ids=str)
def test_a_recurrence_takes_one_array_of_sequences_and_can_be_evaluated_afterwards(shape):
    x, model = np.random.default_rng(0).normal(size=shape), Sequential([Dense(3), Fold(GRU(2)), Dense(1)])
    loss = first_loss(model, x, np.ones(4))
    assert_allclose(loss, np.mean((model.eval(list(x.reshape(4, 5, -1))) - 1) ** 2), rtol=1e-5)


def test_a_list_of_equal_vectors_holds_samples():
    x, model = np.arange(6.0).reshape(2, 3), Dense(1, init=1)
    assert_allclose(first_loss(model, list(x), [np.zeros(1)] * 2), (3**2 + 12**2) / 2)


@pytest.mark.parametrize("labels", [[[0], [1]], [False, True]], ids=str)
def test_class_numbers_as_a_column_or_as_truth_values(labels):
    model = Dense(2, init=np.eye(2, dtype=np.float32))
    assert first_loss(model, np.eye(2), np.array(labels)) == 0


def test_a_single_output_is_classified_at_one_half():
    x, y = [0.1, 0.4, 0.6, 0.9], [0, 1, 1, 1]
    history = P.fit(Dense(1, init=1), x, y, metric="classification_error", epochs=1, progress=False)
    assert history.metric == [0.25]


def test_ids_must_become_one_hot_before_an_embedding():
    ids, layers = [[1, 2], [3], [0, 4, 1]], [Embedding(2), Fold(P.plus), Dense(1)]
    with pytest.raises(P.DataError, match="one_hot"):
        first_loss(Sequential(layers), ids, np.ones(3))
    first_loss(Sequential([lambda x: P.one_hot(x, 5), *layers]), ids, np.ones(3))
    assert layers[0].E.value.size == 10
