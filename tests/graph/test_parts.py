"""Applying what was found in a model by its name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cntk as C
import plait as P
from plait.layers import GRU, LSTM, Dense, MaxPooling, Recurrence, Sequential

ONES = np.ones((1, 2), np.float32)
FRAMES = [np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)]


def doubling_then_tripling():
    return Sequential([Dense(2, init=1, name="double"), Dense(2, init=1.5, name="triple"), Dense(2)])(vector())


def vector():
    return P.input_variable(2)


def test_a_layer_is_applied_by_itself_and_data_goes_to_its_model():
    model = doubling_then_tripling()
    assert model.triple(vector())(ONES).tolist() == [[3, 3]]
    assert set(model.triple(vector()).parameters) == set(model.triple.parameters)
    assert Sequential([model.double, model.triple])(vector())(ONES).tolist() == [[6, 6]]
    assert model.triple(ONES).tolist() == P.combine([model.triple])(vector())(ONES).tolist() == [[6, 6]]


@pytest.mark.parametrize("cell", [LSTM, GRU])
def test_a_loaded_cell_runs_in_a_new_recurrence(cell, tmp_path):
    below = Recurrence(GRU(3))(P.sequence.input_variable(3))
    model = Recurrence(cell(3, name="cell"))(below)
    model.save(tmp_path / "old")
    again = Recurrence(P.load_model(tmp_path / "old").cell)(P.sequence.input_variable(3))
    assert_allclose(again(below(FRAMES)), model(FRAMES), atol=1e-6)


def test_any_other_name_stands_for_the_graph_under_it():
    features = Sequential([Dense(3), Dense(4)], name="features")(vector())
    model = P.relu(Dense(5)(features), name="out")
    assert_allclose(model.features(vector())(ONES), features(ONES))
    assert_allclose(model.out(vector())(ONES), model(ONES))


def test_a_program_of_cntks_rebuilds_a_model_layer_by_layer():
    layers = [C.layers.Convolution2D(1, 2, name="filters"), C.layers.MaxPooling((2, 2), 2, name="pool")]
    model = C.layers.Sequential(layers)(C.input_variable((1, 4, 4)))
    image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    rebuilt = model.pool(model.filters(C.input_variable((1, 4, 4))))
    assert_allclose(rebuilt(image), model(image))
    assert_allclose(model.pool(C.input_variable((1, 4, 4)))(image), model(image))


def stack():
    return Sequential([Recurrence(GRU(3), name="lower"), Recurrence(GRU(3), name="upper")])(frames(3))


def frames(size):
    return P.sequence.input_variable(size)


def pooled():
    return Sequential([P.abs, MaxPooling((2, 2), name="pool")])(P.input_variable((1, 4, 4)))


def plain_cell():
    return Recurrence(lambda h, x: P.tanh(Dense(4)(h) + Dense(4)(x), name="cell"))(frames(3))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: stack().upper(frames(3)),
        lambda: pooled().pool(P.input_variable((1, 4, 4))),
        lambda: Recurrence(plain_cell().cell),
        lambda: doubling_then_tripling().triple(P.input_variable(5)),
        lambda: doubling_then_tripling().triple(np.ones((1, 5))),
        lambda: Sequential([P.tanh, Recurrence(LSTM(4, name="cell"))(frames(3)).cell]),
    ],
)
def test_a_part_that_does_not_fit_or_is_in_doubt_says_how_it_is_wired(mistake):
    with pytest.raises(P.PlaitError, match=r"(?s)still wired to the input declared at test_parts.*combine.*clone"):
        mistake()
