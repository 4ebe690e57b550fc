"""Where traced arrays meet Plait's operations and Python, and what they refuse."""

import gc
import math
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cntk as C
import plait as P

X = np.array([[0.3, -1.2, 2.0], [1.0, 0.5, -0.7]])
SINGLE = X.astype(np.float32)


def seen(function, *args):
    """What a function of traced arrays gives."""
    return P.grad(lambda x, *others: (np.sum(x), function(x, *others)), has_aux=True)(*args)[1]


def test_results_of_operations_are_arrays():
    w = P.parameter(init=X)
    assert_allclose(seen(lambda x: np.exp(P.tanh(x)[:, 0]), X), np.exp(np.tanh(X[:, 0])))
    assert_allclose(seen(lambda x: np.dot(w, x.T)[0] + np.sin(w[:, 1]), X), X[0] @ X.T + np.sin(X[:, 1]))
    assert_allclose(seen(lambda x: P.splice(x[0], x[1] * 2).max(), X), 2)
    assert_allclose(seen(lambda x: P.element_select(x > 0, x, 0), X), np.maximum(X, 0))
    assert_allclose(seen(lambda x: P.gather(x[0], np.argsort(x[1])), X), X[0, ::-1])
    assert_allclose(seen(lambda x: P.tanh(np.array([x[0, 0], 1])), X), np.tanh([0.3, 1]))


def test_an_operation_keeps_its_dialect():
    assert_allclose(seen(lambda x: [P.log(x), C.log(x), P.log(x), np.log(x)], -1.0), [np.nan, -85.1, np.nan, np.nan])


def test_a_layer_takes_arrays_in_its_own_precision():
    layer = P.layers.Dense(2, input_rank=None, init=SINGLE.T.copy())
    assert_allclose(seen(lambda x: layer(x[0] * X[1])[1], SINGLE), X[0] * X[1] @ X[1], rtol=1e-6)
    assert_allclose(seen(lambda x, data: layer(data) * x[0, 0], SINGLE, SINGLE[0]), X @ X[0] * 0.3, rtol=1e-6)


def test_a_layer_is_read_on_every_call_and_not_kept():
    scale = P.constant(1.0)
    layer = P.layers.Sequential([P.layers.Dense(1, init=1), lambda x: x * scale])
    assert P.grad(layer)(SINGLE[0]).tolist() == [1, 1, 1]
    scale.value = 2
    layer.W.value = np.full((3, 1), 3)
    assert P.grad(layer)(SINGLE[0]).tolist() == [6, 6, 6]
    weights = weakref.ref(layer.W)
    del layer
    for _ in range(2):
        gc.collect()
    assert weights() is None


def test_a_user_function_takes_arrays():
    class Scaled(P.functions.UserFunction):
        def __init__(self, x, factor):
            super().__init__([x])
            self.factor = factor

        def infer_outputs(self):
            return [P.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, self.factor * argument

        def backward(self, state, root_gradients):
            return self.factor * root_gradients

    assert_allclose(P.grad(lambda x: np.sin(P.user_function(Scaled(x, 2))).sum())(X), 2 * np.cos(2 * X))
    P.check_gradients(lambda x: P.user_function(Scaled(np.sin(x), 2)), (X,))


def test_numpy_code_can_be_checked():
    P.check_gradients(lambda x, labels: np.log(np.exp(x).sum(1)) - x[[0, 1], labels], (X, np.array([2, 0])), order=2)
    with pytest.raises(P.GradientError, match="stop_gradient"):
        P.check_gradients(lambda x: np.sort(x) * P.stop_gradient(x), (X,))


def test_operations_take_arguments_of_mixed_precision():
    da, db, dc = P.grad(lambda a, b, c: P.reduce_sum(P.element_times(a, b) + P.plus(a, c)), (0, 1, 2))(SINGLE, X, 1.0)
    assert (da.dtype, db.dtype, dc) == (np.float32, np.float64, 6)
    assert_allclose(da, X + 1, rtol=1e-6)


def test_a_python_float_adapts_its_precision():
    def types(scale):
        return [str(y.dtype) for y in (scale * SINGLE, (2 * scale + 1) * SINGLE, np.exp(scale) * SINGLE)]

    assert seen(types, 2.0) == ["float32", "float32", "float64"]
    assert seen(types, np.float64(2)) == ["float64"] * 3


def test_other_arguments_stay_as_they_are():
    labels = np.array([2, 0])
    gradient = P.grad(lambda x, labels, scale: x[np.arange(2), labels].sum() * math.exp(scale))(X, labels, 0.0)
    assert gradient.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_the_callers_array_is_never_changed():
    def function(x):
        x *= 2
        return np.sum(x * x)

    x = X.copy()
    assert_allclose(P.grad(function)(x), 8 * X)
    assert np.array_equal(x, X)


def test_a_view_without_axes_is_written_in_place():
    def function(x):
        corner = x[0, 0, ...]
        corner += 1
        return x[0]

    assert_allclose(seen(function, X), function(X.copy()))


def test_a_large_array_that_changes_during_the_call_is_read_each_time():
    def function(x):
        table = np.ones(2000)
        first = np.sum(x * table) + np.sum(x * table)
        table[0] = 2
        return first + np.sum(x * table)

    assert P.grad(function)(1.0) == 6001


def test_values_can_be_printed_and_stopped_ones_converted():
    assert seen(lambda x: (f"{x.sum():.2f}", str(x[0] > 0), float(P.stop_gradient(x)[1, 0])), X) == (
        "1.90",
        "[ True False  True]",
        1.0,
    )
    assert seen(lambda x: np.histogram(P.stop_gradient(x), 2)[0], X).tolist() == [3, 3]


def test_numpy_code_can_become_part_of_a_saved_graph(tmp_path):
    w = P.parameter(init=X)
    P.combine(P.grad(lambda w: np.sum(np.cumsum(w[0, ::-1]) ** 2))(w)).save(tmp_path / "model")
    assert_allclose(P.load_model(tmp_path / "model").eval(), [[2.2, 3.8, 7.8], [0, 0, 0]])
    with pytest.raises(P.ArgumentError, match="applied to a graph"):
        P.grad(lambda w: w.sum() if w[0, 0] > 0 else 0.0)(w)


def test_a_value_kept_from_an_earlier_call_is_refused():
    kept = []
    P.grad(lambda x: kept.append(x) or x)(1.0)
    with pytest.raises(P.GraphError, match="earlier call"):
        P.grad(lambda x: x * kept[0])(1.0)
    with pytest.raises(P.ArgumentError, match="call has ended"):
        float(kept[0])


def aliased_plain_array(x):
    total = other = np.zeros(3)
    total += x[0]
    return total + other


def plain_array_read_after_out(x):
    total = np.zeros(3)
    np.add(x[0], 1, out=total)
    return total.sum()


def written_through_a_reshape(x):
    y = x.T * 1
    y.reshape(-1)[0] = 5
    return y


def written_after_asarray(x):
    y = np.asarray(x)
    x[0] = 5
    return y


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: np.fft.fft(x), "numpy.fft.fft is not supported"),
        (lambda x: np.linalg.eig(x[:, 1:]), "use eigh"),
        (lambda x: special.j0(x), "ufunc j0"),
        (lambda x: np.pad(x, 1, "empty"), "mode='empty'"),
        (lambda x: special.logsumexp(x), r"(?s)logsumexp cannot take.*logaddexp.reduce"),
        (lambda x: np.linalg.det(np.array([[x[0, 0]]])), r"(?s)det cannot take.*like=x"),
        (lambda x: np.zeros(3).__setitem__(0, x[0, 0]), "zeros_like"),
        (lambda x: np.quantile(x, 0.5, weights=X), "keyword weights of numpy.quantile"),
        (lambda x: np.sum(x, 0, None, None, True), "positional"),
        (lambda x: np.exp(x, casting="no"), "keyword casting of exp"),
        (lambda x: np.subtract.accumulate(x), "subtract.accumulate"),
        (lambda x: x.view(int), "ndarray.view"),
        (lambda x: x * 1j, "complex128"),
        (lambda x: x.astype(np.float16), "float16"),
        (lambda x: math.exp(x[0, 0]), "lose the derivative"),
        (lambda x: x[0, 0].item(), "lose the derivative"),
        (lambda x: np.array(x, float), "lose the derivative"),
        (lambda x: np.asarray(np.tile(x, 200)), "over 1000 elements"),
        (lambda x: np.zeros(3).__setitem__(slice(None), x[0]), "zeros_like"),
        (lambda x: np.add.at(np.zeros(3), [0], x[0, 0]), "plain NumPy array"),
        (lambda x: np.copyto(np.zeros(3), x[0]), "plain NumPy array"),
        (lambda x: x[2], "index 2 is out of bounds"),
        (lambda x: x[np.argmax(x) + 5], "index 7 is out of range"),
        (lambda x: x[x[0]], "integers or bools"),
        (lambda x: x + x.T, r"\(2, 3\)"),
        (lambda x: np.argmax(x, 0).__iadd__(x[0]), "cannot be written"),
        (aliased_plain_array, "cannot be overwritten"),
        (plain_array_read_after_out, "cannot be overwritten"),
        (lambda x: np.cumsum(x[0], out=np.zeros(3)), "into a plain NumPy array"),
        (lambda x: x * np.ma.masked_array(X, X > 0), "MaskedArray"),
        (lambda x: x * X.view(np.matrix), "NumPy's matrix"),
        (written_through_a_reshape, "may or may not share"),
        (written_after_asarray, "np.asarray"),
    ],
)
def test_what_is_missing_or_would_differ_from_numpy_is_refused(function, complaint):
    with pytest.raises(P.PlaitError, match=complaint) as caught:
        seen(function, X)
    assert function is written_through_a_reshape or "at test_traced_arrays.py:" in str(caught.value)
