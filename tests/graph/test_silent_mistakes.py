"""Programs that would run and give another result than the one meant."""

import numpy as np
import pytest

import cntk
import plait as P
from plait.layers import Fold, Recurrence, UnfoldFrom

LARGE = 2**60 + 1


@pytest.mark.parametrize("shapes", [((4, 4, 4), (4, 4, 4)), ((2, 2, 2), (2, 2, 5)), ((3, 2, 2, 2), (2, 2, 1))], ids=str)
def test_a_product_of_stacks_with_two_meanings_is_refused_but_not_to_cntks_scripts(shapes):
    for product in (lambda a, b: a @ b, P.Function(lambda a, b: a @ b)):
        with pytest.raises(P.ShapeError, match=r"(?s)two meanings.*matmul.*times") as caught:
            product(*map(P.input_variable, shapes))
        assert caught.value.at.file == __file__
        left, right = map(cntk.input_variable, shapes)
        assert product(left, right).shape == cntk.times(left, right).shape


def test_a_product_of_stacks_with_one_meaning_has_it():
    assert (P.input_variable((3, 2, 2)) @ P.input_variable((2, 2, 5))).shape == (3, 5)
    assert (P.input_variable((3, 2, 2)) @ P.input_variable((3, 2, 5))).shape == (3, 2, 5)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ids: ids * (ids != 0),
        lambda ids: P.where(ids == 0, 1, ids),
        lambda ids: P.reduce_sum(P.argmax(P.input_variable(3)) == ids),
        lambda ids: 1 - (ids == 0),
    ],
)
def test_equality_of_objects_is_no_operand(mistake):
    with pytest.raises(P.ArgumentError, match="not_equal"):
        mistake(P.input_variable((), np.int64))


def test_variables_are_still_told_apart_by_equality():
    first, second = P.input_variable(1), P.input_variable(1)
    assert first != second and first != 0 and first not in [0, second] and [0, second, first].index(first) == 2
    assert [x == first for x in (first, second)] == [True, False]
    assert sum(x != first for x in (first, second, second)) == 2
    assert (cntk.input_variable(1) == 0) is False


def test_a_stack_of_cells_inside_a_cell_is_refused():
    weights = P.parameter((P.InferredDimension, 1), 0.1)
    with pytest.raises(P.GraphError, match="do not nest"):
        Recurrence(lambda h, x: h + P.optimized_rnnstack(x, weights, 1, 1))(P.sequence.input_variable(1))


def test_a_recurrence_in_a_generator_runs_along_what_is_generated():
    start, like, frames = P.constant(1, 1), P.sequence.input_variable(1), [np.ones((4, 1))]
    assert UnfoldFrom(Recurrence(P.plus))(start, like).eval(frames)[0].ravel().tolist() == [1, 2, 4, 8]
    with pytest.raises(P.GraphError, match="whole of a sequence"):
        UnfoldFrom(Fold(P.plus))(start, like).eval(frames)


def test_an_array_as_initial_state_keeps_its_integers(backend):
    sums = Recurrence(P.plus, initial_state=np.array([LARGE]))(P.sequence.input_variable(1, np.int64))
    assert sums.eval([[[1], [1]]])[0].ravel().tolist() == [LARGE + 1, LARGE + 2]


def test_assign_does_not_truncate():
    count = P.constant(1, dtype=np.int32)
    assert P.assign(count, count + 1).eval() == 2
    with pytest.raises(P.ShapeError, match="cast"):
        P.assign(count, count * 0.5)


@pytest.mark.parametrize("target", [1, [0.0, 1.0]], ids=str)
def test_cross_entropy_keeps_its_digits_beside_large_scores(backend, target):
    losses = P.cross_entropy_with_softmax(P.input_variable(2), target).eval([[1e4, 1e4 + 1], [1e8, 1e8]])
    np.testing.assert_allclose(losses.ravel(), [np.log1p(np.exp(-1)), np.log(2)], rtol=1e-6)


def saved_and_loaded(model, folder):
    model.save(folder / "model")
    return P.load_model(folder / "model")


@pytest.mark.parametrize("shape", [(), (1,)], ids=str)
def test_ctc_takes_ids_whose_type_is_known_later(backend, shape, tmp_path):
    scores = P.sequence.input_variable(3, np.float64, name="scores")
    ids = P.sequence.input_variable(shape, np.int64, sequence_axis=P.Axis("tokens"), name="ids")
    loss = P.Function(lambda z, y: P.forward_backward(P.labels_to_graph(y), z, 2))(scores, ids)
    data = {"scores": [np.zeros((3, 3))], "ids": [np.zeros((1, *shape), int)]}
    for model in loss, saved_and_loaded(loss, tmp_path):
        # Six of the 27 paths spell the one token.
        assert model.eval({x: data[x.name] for x in model.arguments}) == pytest.approx(-np.log(6 / 27))


def test_nce_takes_ids_whose_type_is_known_later(backend, tmp_path):
    rng = np.random.default_rng(0)
    weights, biases = (P.parameter(init=rng.normal(size=(3, n)).astype("f")) for n in (2, 1))

    def loss(label):
        return P.nce_loss(weights, biases, P.constant([1.0, 2.0]), label, np.ones(3), 2, seed=1)

    of_ids = P.Function(loss)(P.input_variable((), np.int64))
    expected = loss(P.input_variable(3)).eval(np.eye(3)[[2, 0]])
    for model in saved_and_loaded(of_ids, tmp_path), of_ids:
        np.testing.assert_allclose(model.eval([2, 0]), expected, rtol=1e-6)
