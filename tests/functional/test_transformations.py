import types
from collections import deque, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait as P
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.model.functional.tracing import closed

X = np.array([0.3, -1.2, 2.0])
A = np.array([[2.0, 1, 0], [1, 3, -1], [0, -1, 4]])


def quadratic(x):
    return P.reduce_sum(x * (x @ A)) / 2


def test_a_gradient_keeps_the_precision_of_its_argument(backend):
    for dtype in (np.float32, np.float64):
        value, gradient = P.value_and_grad(lambda x, a: x @ a @ x / 2)(X.astype(dtype), A.astype(dtype))
        assert value.dtype == gradient.dtype == dtype
        assert_allclose([value, *gradient], [X @ A @ X / 2, *(A @ X)], rtol=8 * np.finfo(dtype).eps)


def test_python_numbers_are_exact_in_float64():
    assert P.grad(lambda x: x * 0.1 * P.sqrt(2.0))(1.0) == 0.1 * np.sqrt(2)


def test_mixed_precision_returns_each_gradient_in_its_own():
    da, db = P.grad(lambda a, b, scale: P.reduce_sum(a * b) * scale, (0, 1))(X.astype(np.float32), X, 2.0)
    assert (da.dtype, db.dtype) == (np.float32, np.float64)
    assert_allclose(da, 2 * X, rtol=1e-6)


def test_trees_keywords_and_auxiliary_results():
    Pair = namedtuple("Pair", "left right")

    def function(tree, repeats, *, label):
        total = P.reduce_sum(tree["w"] * tree["rest"][0].left) * repeats
        return total, {"label": label, "twice": total * 2}

    gradient, aux = P.grad(function, has_aux=True)({"w": X, "rest": [Pair(2 * X, 1.0), None]}, 3, label="text")
    assert aux == {"label": "text", "twice": pytest.approx(12 * X @ X)}
    assert_allclose([gradient["w"], gradient["rest"][0].left], [6 * X, 3 * X])
    assert (gradient["rest"][0].right, gradient["rest"][1]) == (0, None)


def test_derivatives_nest_to_any_depth(backend):
    function = P.sin
    for order in range(1, 7):
        function = P.grad(function)
        assert function(0.7) == pytest.approx(np.sin(0.7 + order * np.pi / 2), rel=1e-12)


def test_nested_perturbations_are_not_confused():
    assert P.grad(lambda x: x * P.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert P.grad(lambda x: x * P.grad(lambda y: x * y)(x))(3.0) == 6
    assert P.grad(lambda x: P.grad(lambda a, b: a * b * b)(x, x))(3.0) == 6
    assert P.jvp(lambda x: x * P.jvp(lambda y: x * y, (2.0,), (1.0,))[1], (3.0,), (1.0,)) == (9, 6)
    assert P.grad(lambda x: P.grad(lambda y: y * y * 2.0 * x)(2.0))(5.0) == 8


def test_the_two_modes_agree_with_the_jacobian(backend):
    def function(x):
        return {"y": P.tanh(x @ A), "sum": P.reduce_sum(x)}

    expected, v = (1 - np.tanh(X @ A) ** 2)[:, None] * A.T, np.array([1.0, 2, -1])
    found = P.jacobian(function)(X)
    assert_allclose(found["y"], expected)
    assert found["sum"].tolist() == [1, 1, 1]
    assert_allclose(P.jvp(function, (X,), (v,))[1]["y"], expected @ v)
    value, pullback = P.vjp(function, X)
    assert_allclose(value["y"], np.tanh(X @ A))
    assert_allclose(pullback({"y": v, "sum": 2.0}), [v @ expected + 2])


def test_a_pullback_keeps_the_point_that_it_was_made_at():
    x = X.copy()
    _, pullback = P.vjp(lambda x: x * x, x)
    x[:] = 0
    assert_allclose(pullback(np.ones(3))[0], 2 * X)


def test_hessians(backend):
    assert_allclose(P.hessian(quadratic)(X), A)
    assert_allclose([P.hvp(quadratic, (X,), (A[0],)), P.hvp(quadratic, X, A[0])], [A @ A[0]] * 2)
    (xx, xy), (yx, yy) = P.hessian(lambda x, y: P.reduce_sum(x * x) * y, (0, 1))(X, 2.0)
    assert_allclose([*xx, xy, yx], [*(4 * np.eye(3)), 2 * X, 2 * X])
    assert yy == 0
    assert_allclose(P.grad(lambda x: P.reduce_sum(P.hessian(lambda x: P.reduce_sum(x * x * x * x))(x)))(X), 24 * X)


def test_second_derivatives_through_a_recurrence(backend):
    rng = np.random.default_rng(0)
    frames, r, v = rng.normal(size=(2, 5, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 3))

    def loss(r):
        sequences = P.to_sequence(P.to_batch(frames), P.to_batch(np.array([5.0, 2])))
        h = P.layers.Recurrence(lambda h, x: P.tanh(x + h @ r))(sequences)
        return P.reduce_sum(h * h, axis=P.Axis.all_axes())

    gradient = P.grad(loss)
    assert_allclose(P.hvp(loss, r, v), (gradient(r + 1e-6 * v) - gradient(r - 1e-6 * v)) / 2e-6, rtol=1e-6)


@pytest.fixture
def programs(monkeypatch):
    """Each program that is made from now on."""
    made, make = [], closed._Evaluation
    monkeypatch.setattr(closed, "_Evaluation", lambda *parts: made.append(parts) or make(*parts))
    return made


def test_one_program_serves_whatever_numbers_a_function_reads(programs):
    def function(x, step):
        noise = P.reduce_sum(P.random.normal((2,))) + P.where(x > 0, 0.1 * step, 0.0).sum()
        return np.sum(x**2 * data) / step + P.reduce_sum(P.plus(x, 0.1 * step)) * scale + noise

    for step in range(1, 6):
        data, scale = X * step**2, 0.5**step
        assert_allclose(P.grad(function)(X + step, step), 2 * (X + step) * X * step + scale)
    assert len(programs) == 1


def test_the_program_does_not_depend_on_which_arrays_happen_to_be_equal(programs):
    def function(x, rows):
        return sum(np.sum(x * row * np.ones(40)) for row in rows)

    for labels in [0, 0, 1], [0, 1, 1], [2, 1, 0]:
        assert P.grad(function)(1.0, np.eye(40)[labels]) == 3
    assert len(programs) == 1


def test_a_recurrence_is_compiled_once(programs):
    def loss(r):
        h = P.layers.Recurrence(lambda h, x: P.tanh(x + h @ r * scale))(P.to_sequence(P.to_batch(A[None])))
        return P.reduce_sum(h, axis=P.Axis.all_axes())

    for scale in 0.1, 0.2:
        states = [np.zeros(3)]
        for x in A:
            states.append(np.tanh(x + states[-1] @ A * scale))
        assert P.value_and_grad(loss)(A)[0] == pytest.approx(np.sum(states))
    assert len(programs) == 1


def test_programs_are_not_kept_without_bound(monkeypatch, programs):
    monkeypatch.setattr(closed, "_programs", ProgramCache(limit=2))
    for size in 1, 2, 1, 3, 1, 2:
        P.grad(np.sum)(np.ones(size))
    assert len(programs) == 4


def test_all_rows_of_a_hessian_come_from_one_trace():
    calls = []
    assert_allclose(P.hessian(lambda x: calls.append(1) or quadratic(x))(X), A)
    assert len(calls) == 1


@pytest.mark.parametrize("seed", [None, 7])
def test_a_pullback_belongs_to_its_own_value(seed):
    w, rng, outside = P.parameter(init=X), np.random.default_rng(0), P.random.normal((3,), np.float64)

    def function(x):
        return x * w * rng.normal(size=3), x * P.random.normal((3,), seed=seed), x * outside

    calls = [P.vjp(function, np.ones(3)) for _ in range(2)]
    w.value = A[0]
    for value, pullback in calls:
        assert_allclose(pullback((np.ones(3),) * 3)[0], sum(value))
    assert not np.isclose(calls[0][0], calls[1][0]).any()


def test_a_pullback_can_be_differentiated():
    pullback = P.vjp(lambda x: np.sin(x) @ A, X)[1]
    assert_allclose(P.jacobian(lambda seed: pullback(seed)[0])(X), np.cos(X)[:, None] * A)


def test_a_look_at_a_random_value_sees_the_draw_that_counts():
    def function(x):
        noise = P.random.normal(())
        return x * noise if noise > 0 else -x * noise

    assert all(P.grad(function)(1.0) > 0 for _ in range(10))


def test_a_change_to_what_a_function_reads_is_noticed():
    class Model:
        def loss(self, x):
            return P.reduce_sum(x * data) * scale * self.weight

    data, scale, model = X.copy(), 1.0, Model()
    model.weight, gradient = 1, P.grad(model.loss)
    assert_allclose(gradient(X), X)
    data *= 2
    assert_allclose(gradient(X), 2 * X)
    scale = 3.0
    assert_allclose(gradient(X), 6 * X)
    model.weight = 5
    assert_allclose(gradient(X), 30 * X)


def test_a_captured_parameter_is_read_on_every_call():
    w = P.parameter(init=X)
    gradient = P.grad(lambda x: P.reduce_sum(x * w))
    gradient(X)
    w.value = A[0]
    assert_allclose(gradient(X), A[0])


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: P.grad(P.sin)(X), r"one scalar result, and this returns shape \(3,\)"),
        (lambda: P.grad(P.sin)(3), "needs floating-point numbers, and got 3"),
        (lambda: P.grad(P.sin, 1)(3.0), "argnums is 1"),
        (lambda: P.grad(P.sin, has_aux=True)(3.0), "must return a pair"),
        (lambda: P.grad(lambda x: None)(3.0), "returned None"),
        (lambda: P.jvp(P.sin, X, X), "tuple of primals"),
        (lambda: P.jvp(P.sin, (X,), (X, X)), "must be nested as"),
        (lambda: P.jvp(P.sin, (X,), (A,)), r"tangent of shape \(3, 3\)"),
        (lambda: P.grad(lambda x: x * P.input_variable(()))(1.0), "not computed from its arguments"),
        (lambda: P.grad(lambda x: P.to_batch(x))(X), "has a batch or sequence axis"),
    ],
)
def test_mistakes_are_explained(call, complaint):
    with pytest.raises(P.PlaitError, match=complaint):
        call()


def test_changes_are_noticed_in_modules_classes_large_arrays_and_inner_derivatives():
    class Settings:
        scale = 1.0

    module, queue, large, factor = types.ModuleType("settings"), deque([1.0]), np.zeros(200_000), [0.5]
    module.scale, inner = 1.0, P.grad(lambda y: factor[0] * y * y)
    gradient = P.grad(lambda x: inner(x) * module.scale * Settings.scale * queue[0] * (1 + large[7]))
    assert gradient(1.0) == 1
    module.scale = 2.0
    assert gradient(1.0) == 2
    Settings.scale = 2.0
    assert gradient(1.0) == 4
    queue[0] = 2.0
    assert gradient(1.0) == 8
    large[7] = 1
    assert gradient(1.0) == 16
    factor[0] = 1.0
    assert gradient(1.0) == 32


def test_a_function_that_draws_random_numbers_draws_anew():
    rng = np.random.default_rng(0)
    gradient = P.grad(lambda x: x * rng.random())
    assert_allclose([gradient(1.0) for _ in range(3)], np.random.default_rng(0).random(3))


def test_a_result_of_one_element_is_a_scalar():
    def product(x):
        return x[0] * x[1]

    x = np.array([2.0, 3.0])
    assert P.value_and_grad(product)(x)[0].shape == ()
    assert P.hessian(product)(x).tolist() == [[0, 1], [1, 0]]
    assert P.vjp(product, x)[1](1.0)[0].tolist() == [3, 2]


def test_products_with_a_vector_are_numpys():
    assert_allclose(P.jacobian(lambda x: A @ x)(X), A)
    assert_allclose(P.hessian(lambda x: x @ A @ x)(X), A + A.T)
    assert_allclose(P.grad(lambda a: X @ (a @ X))(A), np.outer(X, X))
    assert (P.constant(X) @ P.constant(X)).shape == (3, 3)


@pytest.mark.parametrize("part", [np.s_[1:99], np.s_[1::-1], np.s_[:0:-1], np.s_[::-2], np.s_[-2:]], ids=str)
def test_ranges_are_pythons(part):
    assert_allclose(P.jacobian(lambda x: x[part])(X), np.eye(3)[part])


def test_python_can_loop_over_an_argument():
    assert_allclose(P.grad(lambda x: sum(+element * element for element in x))(X), 2 * X)


def test_equal_lists_and_different_ones_do_not_share_a_program(backend):
    def slopes(a, b):
        return P.grad(lambda x: np.sum(P.element_times(x, a) + P.element_times(x, b)))(np.ones(2)).tolist()

    assert slopes([1.0, 2.0], [1.0, 2.0]) == [2, 4]
    assert slopes([1.0, 2.0], [30.0, 40.0]) == [31, 42]


def test_the_sign_of_zero_is_never_stale():
    def padded(zero):
        return P.jvp(lambda x: 1 / P.pad(x, [(1, 0)], constant_value=zero), (X,), (X,))[0][0]

    def flipped_midway(x):
        zeros = np.zeros(64)
        first = np.copysign(x, zeros).sum()
        zeros *= -1
        return first + np.copysign(x, zeros).sum()

    assert [padded(0.0), padded(-0.0)] == [np.inf, -np.inf]
    assert P.grad(flipped_midway)(1.0) == 0


def test_a_parameter_may_change_only_before_its_first_use():
    w = P.parameter(3, dtype=np.float64)

    def set_first(x):
        w.value = X
        return np.sum(x * w)

    def set_later(x):
        total = np.sum(x * w)
        P.vector_to_parameters(np.zeros(3), [w])
        return total

    assert_allclose(P.grad(set_first)(X), X)
    with pytest.raises(P.UnsupportedError, match="has already used it"):
        P.grad(set_later)(X)
    assert_allclose(w.value, X)


def test_a_small_singular_matrix_has_its_cofactors_as_the_gradient(backend):
    singular = np.array([[1.0, 2, 3], [1, 2, 3], [0, -1, 4]])
    cofactors = np.cross(np.roll(singular, -1, 0), np.roll(singular, -2, 0))
    assert_allclose(P.grad(np.linalg.det)(singular), cofactors)
    assert_allclose(P.hessian(np.linalg.det)(np.zeros((2, 2))).reshape(4, 4), np.diag([1, -1, -1, 1])[::-1])


def test_a_kernel_may_be_left_with_a_nest_that_stores_nothing(backend):
    def function(x):
        return np.sum(np.cumulative_sum(x, axis=0, include_initial=True) ** 3)

    sums = np.cumsum(A, 0)
    assert_allclose(P.hvp(function, A, A), np.cumsum(6 * sums[::-1] ** 2, 0)[::-1])


def test_an_operation_follows_the_precision_of_each_call():
    def mixed(x):
        return x, P.plus(np.argmax(x), 0.1, 0.7)

    assert [P.grad(mixed, has_aux=True)(kind(1))[1].dtype for kind in (np.float32, np.float64)] == ["f4", "f8"]
