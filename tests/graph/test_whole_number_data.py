"""Data for variables of bool and integer types arrives exactly, or not at all."""

import numpy as np
import pytest
import scipy.sparse

import plait as P

HUGE = 2**62 + 1
NUMBERS = {np.bool_: [True, False, True], np.int32: [2**31 - 1, -(2**31), 2**24 + 1], np.int64: [HUGE, -(2**63), 7]}


def passed_on(dtype, shape=(), declare=P.input_variable):
    x = declare(shape, name="x")
    x._dtype = np.dtype(dtype)
    return x, P.combine([x])


@pytest.mark.parametrize("dtype", NUMBERS)
def test_samples_in_every_form(dtype, backend):
    (x, model), numbers = passed_on(dtype), NUMBERS[dtype]
    array = np.array(numbers, dtype)
    for data in (numbers, array, P.Value(array), P.NDArrayView.from_data(array), P.Value.create(x, numbers)):
        result = model.eval({x: data})
        assert (result.dtype, result.tolist()) == (dtype, numbers)
    assert model.eval(numbers, as_numpy=False).asarray().tolist() == numbers


@pytest.mark.parametrize("dtype", NUMBERS)
def test_ragged_sequences(dtype, backend):
    (x, model), numbers = passed_on(dtype, declare=P.sequence.input_variable), NUMBERS[dtype]
    sequences = [numbers[:1], [], numbers]
    for data in (sequences, [np.array(each, dtype) for each in sequences], P.Value.create(x, sequences)):
        assert [each.tolist() for each in model.eval({x: data})] == sequences
    assert P.Value.create(x, sequences).asarray().tolist() == [[numbers[0], 0, 0], [0, 0, 0], numbers]


def test_two_sequences_of_bools_are_not_taken_for_data_and_flags():
    x, model = passed_on(bool, declare=P.sequence.input_variable)
    assert [each.tolist() for each in model.eval({x: ([True, True], [True, False])})] == [[True, True], [True, False]]


@pytest.mark.parametrize("declare", [P.input_variable, P.sequence.input_variable])
@pytest.mark.parametrize(
    ("dtype", "data", "message"),
    [
        (np.int32, [1, 2.5], "2.5 is not a whole number"),
        (np.int64, [1, np.nan], "nan is not a whole number"),
        (np.int64, [1, np.inf], "inf is not a whole number"),
        (np.int32, [1, 2**31], "2147483648 is out of that range"),
        (np.int64, [2**63, 2**63], "out of that range"),
        (np.int64, [1, 2**70], "out of the range of int64"),
        (np.int64, [1.0, 2**53 + 1], "may have rounded"),
        (np.int32, np.float32([1, 2**24 + 1]), "may have rounded"),
        (bool, [0, 2], "2 is out of that range"),
        (np.int32, scipy.sparse.csr_matrix([[0, 0.5]]), "0.5 is not a whole number"),
    ],
)
def test_what_the_type_cannot_hold_is_refused(dtype, data, message, declare):
    x, model = passed_on(dtype, 2, declare)
    with pytest.raises(P.DataError, match=f"the input 'x' cannot take this data: .*{message}"):
        model.eval({x: [data]})


def test_whole_floats_are_accepted():
    x, model = passed_on(np.int32, 2)
    floats = np.float32([[0, 3]])
    for data in (floats, P.Value(floats), scipy.sparse.csr_matrix(floats), P.Value(scipy.sparse.csr_matrix(floats))):
        result = model.eval({x: data})
        assert (result.dtype, result.tolist()) == (np.int32, [[0, 3]])
    with pytest.raises(P.DataError, match="not a whole number"):
        model.eval({x: P.Value(floats / 2)})


def test_a_float_variable_takes_any_integers():
    x, model = passed_on(np.float32)
    for data in ([HUGE], P.Value(np.array([HUGE]))):
        assert model.eval({x: data}).tolist() == [2.0**62]


def test_a_view_of_integers():
    view = P.NDArrayView(2, np.int64)
    view.set_value([HUGE, 1])
    with pytest.raises(P.DataError, match="not a whole number"):
        view.set_value(0.5)
    assert view.asarray().tolist() == [HUGE, 1]


def test_ids_from_a_text_file(tmp_path):
    (tmp_path / "ids.ctf").write_text("0 |w 4\n0 |w 70000\n1 |w 2\n")
    source = P.io.MinibatchSource(
        P.io.CTFDeserializer(tmp_path / "ids.ctf", P.io.StreamDefs(w=P.io.StreamDef("w", 1))), randomize=False
    )
    x, model = passed_on(np.int32, declare=P.sequence.input_variable)
    assert [each.tolist() for each in model.eval(source.next_minibatch(3, {x: source.streams.w}))] == [[4, 70000], [2]]


def test_ids_from_a_source_in_memory():
    _, model = passed_on(np.int64, declare=P.sequence.input_variable)
    source = P.io.MinibatchSourceFromData({"w": [np.array([HUGE, 1]), np.array([2])]})
    assert [each.tolist() for each in model.eval(source.next_minibatch(3)[source.streams["w"]])] == [[HUGE, 1], [2]]


def test_ids_through_a_stream(backend):
    x, _ = passed_on(np.int64, declare=P.sequence.input_variable)
    stream = P.Stream(P.combine([x]))
    assert [stream.feed(chunk).tolist() for chunk in ([HUGE, 1], [], np.array([3]))] == [[HUGE, 1], [], [3]]
