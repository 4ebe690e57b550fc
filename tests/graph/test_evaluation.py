import numpy as np
import pytest
import scipy.sparse

import plait as P


@pytest.fixture
def parts():
    x, w = P.input_variable(2, needs_gradient=True, name="x"), P.parameter(init=[2, 3])
    hidden = x * w
    return x, w, hidden, P.square(hidden)


def test_forms_of_data(parts):
    x, _, _, model = parts
    data = np.array([[1, 2]], np.float32)
    for given in (data, [[1, 2]], {x: data}, {"x": data}, {x.uid: data}, P.Value.create(x, data)):
        assert model.eval(given).tolist() == [[4, 36]]
    assert model.eval(data, as_numpy=False).asarray().tolist() == [[4, 36]]


def test_inner_outputs(parts):
    x, _, hidden, model = parts
    values = model.eval([[1, 2]], [hidden, model])
    assert (values[hidden.output].tolist(), values[model.output].tolist()) == ([[2, 6]], [[4, 36]])
    with pytest.raises(ValueError, match="not a part of this function"):
        model.eval([[1, 2]], [x + 1])


def test_states_are_independent_and_reusable(backend, parts):
    x, w, _, model = parts
    first, _ = model.forward([[1, 2]], keep_for_backward=[model])
    second, _ = model.forward([[1, 1], [1, 1]], keep_for_backward=[model])
    for _ in range(2):
        gradients = model.backward(first, {model.output: [[1, 10]]}, {x, w})
        assert (gradients[x].tolist(), gradients[w].tolist()) == ([[8, 360]], [4, 240])
    assert model.backward(second, np.ones((2, 2)), [w])[w].tolist() == [8, 12]
    with pytest.raises(P.DataError, match="does not have the sizes"):
        model.backward(second, np.ones((3, 2)), [w])


def test_grad_of_one_root_among_several(parts):
    x, w, hidden, model = parts
    v = P.parameter(1)
    both = P.combine(hidden, model + v)
    gradients = both.grad([[1, 2]], [x, w, v], grad_root=hidden)
    assert [gradients[key].tolist() for key in (x, w, v)] == [[[2, 3]], [1, 2], [0]]
    with pytest.raises(ValueError, match="the outputs do not depend on it"):
        model.grad([[1, 2]], [v])


def test_an_assignment_waits_for_the_gradient(backend):
    w = P.parameter(1, 3)
    model = w * w + P.assign(w, w + 1)
    state, _ = model.forward({}, keep_for_backward=[model])
    assert w.value == 3
    assert (model.backward(state, 1, [w])[w], w.value) == (6, 4)


def test_a_changed_constant_is_seen(backend):
    k = P.constant(2)
    model = k * P.input_variable(1)
    assert model.eval([[1]]) == 2
    k.value = np.array(5)
    assert model.eval([[1]]) == 5


def test_a_sparse_output_stays_sparse(backend):
    result = P.alias(P.input_variable(3, is_sparse=True)).eval(scipy.sparse.csr_matrix([[0, 2, 0]]))
    assert result.toarray().tolist() == [[0, 2, 0]]


def test_the_first_data_settles_an_inferred_dimension():
    x = P.input_variable(P.InferredDimension)
    model = P.layers.Dense(1, init=1)(x)
    assert (model.eval([[1, 2, 3]]), x.shape) == (6, (3,))
    with pytest.raises(P.DataError):
        model.eval([[1, 2]])


def test_double_precision_is_not_rounded_silently():
    x = P.input_variable(2)
    assert P.Function(lambda p: p * np.array([1.0, 2.0]))(x).eval([[1, 1]]).dtype == np.float32
    with pytest.raises(ValueError, match="constant of float64"):
        (x * P.constant(np.array([1.0, 2.0]))).eval([[1, 1]])


def test_operators():
    x, two = P.input_variable(1), np.array([2], np.float32)
    results = P.combine(two + x, two - x, two * x, two / x, two**x, 3**x, x**3, abs(-x), two[None] @ x)([[4]])
    np.testing.assert_allclose([y.item() for y in results], [6, -2, 8, 0.5, 16, 81, 64, 4, 8], rtol=1e-6)
    with pytest.raises(TypeError, match=r"Use plait\.tanh"):
        np.tanh(x)
    with pytest.raises(TypeError, match="element_select"):
        _ = x > 0


def test_data_that_holds_itself_is_refused():
    x, data = P.input_variable(1), []
    data.append(data)
    with pytest.raises(P.DataError, match="holds itself"):
        (x + 1).eval({x: data})
