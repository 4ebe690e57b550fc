"""Integers and bools in graphs."""

import numpy as np
import pytest

import plait as P
from plait._src.model.ops.library import call


def ids(shape=(), dtype=np.int64):
    return P.input_variable(shape, dtype=dtype)


def saved(function, tmp_path):
    function.save(tmp_path / "model")
    return P.load_model(tmp_path / "model")


@pytest.mark.parametrize(("given", "kept"), [(int, "int64"), (np.uint8, "int32"), (np.uint32, "int64"), (bool, "bool")])
def test_declared_types(given, kept):
    assert ids(1, given).dtype == P.constant(1, dtype=given).dtype == np.dtype(kept)
    assert P.parameter(1, dtype=given).dtype == P.constant(1).dtype == np.float32


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda x: x + 1, lambda x: x + 1),
        (lambda x: x - (2**60 + 1), lambda x: x - (2**60 + 1)),
        (lambda x: x * np.array([1, -1]), lambda x: x * [1, -1]),
        (lambda x: P.Function(lambda a: a + (2**40 + 1) + 1)(x), lambda x: x + 2**40 + 2),
        (lambda x: P.splice(x[1], -x[0]), lambda x: x[:, ::-1] * [1, -1]),
        (lambda x: P.element_select(P.constant([0.5, 0]), x, 7), lambda x: np.where([1, 0], x, 7)),
        (lambda x: P.reduce_max(x), lambda x: x.max(1)),
        (lambda x: P.reduce_sum(x), lambda x: x.sum(1)),
        (lambda x: P.pad(x, [(1, 0)], constant_value=-1), lambda x: np.pad(x, [(0, 0), (1, 0)], constant_values=-1)),
        (lambda x: P.gather(x, [1]), lambda x: x[:, 1:]),
        (lambda x: x * 0.5, lambda x: x.astype("f") * 0.5),
        (lambda x: P.tanh(x), lambda x: np.tanh(x.astype("f"))),
        (lambda x: x + P.constant(1), lambda x: x.astype("f") + 1),
        (lambda x: x * P.parameter(1, 2, np.float64), lambda x: x * 2.0),
        (lambda x: P.cast(P.cast(x, np.float64), bool), lambda x: x != 0),
    ],
)
def test_integers_stay_exact_or_become_real(write, expected, tmp_path):
    data = np.array([[2**60 + 1, 2**24 + 1], [0, -3]])
    function = write(ids(2))
    for each in function, saved(function, tmp_path), function.clone("clone"):
        found = each.eval([*data])
        assert found.dtype == each.dtype == expected(data).dtype
        assert np.allclose(found, expected(data)) if found.dtype.kind == "f" else np.array_equal(found, expected(data))


def test_bools_count_as_numbers_in_arithmetic():
    mask = ids(2, bool)
    assert (mask + mask).eval([[True, False]]).tolist() == [[2, 0]]
    assert mask[0].dtype == np.bool_


@pytest.mark.parametrize("data", [[[0.5]], [[np.nan]], [[2**40]]], ids=str)
def test_data_that_the_type_cannot_hold_is_refused(data):
    for x in ids(1, np.int32), P.sequence.input_variable(1, np.int32):
        with pytest.raises(P.DataError, match="int32"):
            (x + 1).eval({x: [np.array(data[0])]})


def test_states_of_several_types():
    x = P.sequence.input_variable((), np.int64)

    def step(total, decayed, best, x):
        return total + x, decayed * 0.5 + x, call("where", call("greater", x, 2), call("argmax", x * [1, 2]), best)

    layer = P.layers.Recurrence(step, initial_state=P.constant(0, dtype=int), return_full_state=True)(x)
    total, decayed, best = (each[0].ravel() for each in layer.eval({x: [[1, 2**60, 1]]}).values())
    assert total.tolist() == [1, 2**60 + 1, 2**60 + 2]
    assert decayed.dtype == np.float32
    assert (best.dtype, best.tolist()) == (np.int64, [0, 1, 1])


def test_a_call_of_the_library_takes_its_types_from_a_trial(tmp_path):
    x = P.input_variable((P.FreeDimension, 4))
    values, places = call("top_k", call("getitem", x, (..., slice(None, None, -1), None)), 2, axis=1).outputs
    assert (values.shape, values.dtype, places.dtype) == ((P.FreeDimension, 2, 1), np.float32, np.int64)
    data = np.float32([[[3, 1, 4, 2]]])
    assert saved(P.combine(places), tmp_path).eval(data).ravel().tolist() == [1, 3]


def test_integers_in_a_stream():
    x = P.sequence.input_variable((), np.int64)
    stream = P.Stream(P.sequence.reduce_max(x + 1))
    stream.feed(np.array([2**60, 5]))
    assert np.ravel(stream.finish()).tolist() == [2**60 + 1]


def test_a_positive_whole_power_keeps_integers(tmp_path):
    ids = P.input_variable((), np.int64)
    P.combine([ids**2, ids**5, ids**-1]).save(tmp_path / "powers.model")
    powers = P.load_model(tmp_path / "powers.model")
    results = powers.eval([4097])
    assert [results[x].item() for x in powers.outputs] == [4097**2, 4097**5, pytest.approx(1 / 4097)]


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_floor_division_and_remainder_are_numpys(dtype):
    x, data = P.input_variable(3, dtype), np.array([[7, -7, 2**60 + 1]]).astype(dtype)
    for operation in lambda a: a // 3, lambda a: a % -3, lambda a: 20 // a, lambda a: np.array([5, 6, 7]) % a:
        np.testing.assert_array_equal(operation(x).eval(data), operation(data), strict=True)
