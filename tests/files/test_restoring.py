"""`restore` takes a file of the same computation, however it is spelled, and no other."""

from pathlib import Path

import numpy as np
import pytest
from files import catalogue

import cntk
import plait as P
from plait import layers as L
from plait import sequence as S

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = np.float32([[1, 2, 3], [-1, 0, 4]])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def hidden(module=P):
    return L.Dense(4)(module.input_variable(3, name="x"))


def both(combine):
    return combine(*(L.Dense(2)(P.input_variable(3, name=name)) for name in "ab"))


def pooled(**settings):
    return P.pooling(P.reshape(hidden(), (1, 2, 2)), P.MAX_POOLING, (1, 1), **settings)


def recurrent(**settings):
    return L.Recurrence(L.GRU(2), **settings)(S.input_variable(3))


def shared(order):
    layers, x = [L.Dense(3), L.Dense(3)], P.input_variable(3)
    return L.Sequential([layers[n] for n in order])(x)


DIFFERENT = {
    "tanh where this network has relu": (lambda: P.tanh(hidden()), lambda: P.relu(hidden())),
    "tanh where this network has plus": (lambda: cntk.tanh(hidden(cntk)), lambda: hidden(cntk)),
    "plus where this network has softmax": (hidden, lambda: P.softmax(hidden())),
    "constant 2.0 where this network has the constant 3.0": (lambda: hidden() * 2, lambda: hidden() * 3),
    "differs from this network in the constant of shape": (
        lambda: hidden() * [1, 2, 3, 4],
        lambda: hidden() * ([1] * 4),
    ),
    "constant -9.0 where": (lambda: P.clip(hidden(), -9, 9), lambda: P.clip(hidden(), -8, 9)),
    "constant 0.5 where": (lambda: recurrent(initial_state=0.5), recurrent),
    "future_value where this network has past_value": (lambda: recurrent(go_backwards=True), recurrent),
    "ELU has numbers": (lambda: P.elu(hidden()), lambda: P.elu(hidden(), 0.5)),
    "slice has beginIndex 0, where this network's has 2": (lambda: hidden()[:2], lambda: hidden()[2:]),
    "reshape has shape": (lambda: P.reshape(hidden(), (2, 2)), lambda: P.reshape(hidden(), (4, 1))),
    "pooling has strides": (lambda: pooled(strides=(2, 1)), lambda: pooled(strides=(1, 2))),
    "has epsilon 0.5": (lambda: L.BatchNormalization(epsilon=0.5)(hidden()), lambda: L.BatchNormalization()(hidden())),
    "input 'a' where this network has the input 'b'": (
        lambda: both(lambda a, b: a - b),
        lambda: both(lambda a, b: b - a),
    ),
    "wired in another way": (lambda: shared([0, 1, 1]), lambda: shared([0, 0, 1])),
}


@pytest.mark.parametrize("complaint", DIFFERENT)
def test_another_computation_is_refused_at_its_line(complaint):
    saved, model = (build() for build in DIFFERENT[complaint])
    saved.save("saved")
    before = [x.value.tolist() for x in model.parameters + model.constants]
    with pytest.raises(P.DataError, match=f"(?s)'saved'.*{complaint}.*at test_restoring.py.*load_weights"):
        model.restore("saved")
    assert [x.value.tolist() for x in model.parameters + model.constants] == before


def by_hand():
    return P.parameter(4, name="offset") + P.input_variable(3, name="rows") @ P.parameter((3, 4), name="matrix")


SAME = {
    "other names and no blocks": (hidden, by_hand),
    "another dropout rate": (lambda: P.dropout(hidden(), 0.5, seed=1), lambda: P.dropout(hidden(), 0.1, seed=2)),
    "no dropout": (lambda: P.dropout(hidden(), 0.5), hidden),
    "another dialect": (lambda: cntk.elu(cntk.log(hidden(cntk) + 9)), lambda: P.elu(P.log(hidden() + 9))),
    "another order of a sum": (lambda: both(lambda a, b: a + b), lambda: both(lambda a, b: b + a)),
    "a changed constant": (lambda: hidden() * P.constant(2), lambda: hidden() * P.constant(3)),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_computation_is_restored(case):
    def result(model):
        return model.eval({x: ROWS * (2 if x.name == "b" else 1) for x in model.arguments})

    saved, model = (build() for build in SAME[case])
    saved.save("saved")
    model.restore("saved")
    np.testing.assert_allclose(result(model), result(saved), rtol=1e-6)


def trainer(module, activation):
    scores, labels = activation(hidden(module)), module.input_variable(4)
    return module.Trainer(scores, module.cross_entropy_with_softmax(scores, labels), module.sgd(scores.parameters, 1))


def test_a_checkpoint_serves_the_other_dialect_and_its_model_but_no_other_network():
    (saved := trainer(cntk, cntk.tanh)).save_checkpoint("saved")
    (resumed := trainer(P, P.tanh)).restore_from_checkpoint("saved")
    (model := P.tanh(hidden())).restore("saved")
    for each in resumed.model, model:
        np.testing.assert_array_equal(each.W.value, saved.model.W.value)
    with pytest.raises(P.DataError, match="tanh where this network has relu"):
        trainer(P, P.relu).restore_from_checkpoint("saved")


def test_a_number_that_would_overflow_changes_nothing():
    def build(dtype, last):
        return P.parameter(1, last, dtype) * (P.parameter(1, 2, dtype) + P.input_variable(1, dtype))

    build(np.float64, 1e300).save("saved")
    with pytest.raises(P.DataError, match=r"1e\+300, which float32 cannot"):
        build(np.float32, 1).restore("saved")


@pytest.mark.parametrize("name", catalogue.NETWORKS)
def test_every_operation_matches_itself(name):
    (saved, _), (model, _) = catalogue.build(name), catalogue.build(name)
    for parameter in saved.parameters:
        parameter.value += 1
    saved.save("saved")
    model.restore("saved")
    for own, theirs in zip(model.parameters, saved.parameters, strict=True):
        np.testing.assert_array_equal(own.value, theirs.value)


@pytest.mark.parametrize("name", ["cntk_legacy_lstm", "cntk_sequence_slices_and_reductions", "legacy_revision_7"])
def test_a_loaded_model_takes_its_own_file(name):
    model = P.load_model(path := FIXTURES / f"{name}.model")
    stored = [x.value for x in model.parameters]
    for parameter in model.parameters:
        parameter.value += 1
    model.restore(path)
    for parameter, value in zip(model.parameters, stored, strict=True):
        np.testing.assert_array_equal(parameter.value, value)


def spelled_otherwise(C):
    """What CNTK 2.7 saved as cntk_spellings.model. It has its own insides for each of these."""
    frames, image = C.sequence.input_variable(2, name="frames"), C.input_variable((4, 2, 2), name="image")
    return C.combine(
        C.selu(C.elu(C.layers.Stabilizer()(frames), 0.5)),
        C.layers.SequentialConvolution(2, 2, pad=True)(frames),
        C.layers.UnfoldFrom(lambda x: C.tanh(x), lambda x: x[0])(C.constant([1, 2]), frames),
        C.reduce_l2(C.flatten(C.layers.Convolution2D(1, 2)(image), 1)),
        C.reduce_max(C.depth_to_space(image, 2), 1, False),
    )


@pytest.mark.parametrize("module", [P, cntk])
def test_cntks_own_spellings_are_recognised(module):
    model = spelled_otherwise(module)
    model.restore(FIXTURES / "cntk_spellings.model")
    assert [np.unique(x.value).tolist() for x in model.parameters] == [[7]] * 5
