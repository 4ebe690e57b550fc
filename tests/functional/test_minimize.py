import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait as P

METHODS = ["gd", "cg", "cd", "nonlinear-cg", "dai-yuan", "newton-cg", "newton", "lbfgs"]
RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(6, 6))
A, B = ROOT @ ROOT.T + np.eye(6), RNG.normal(size=6)


def quadratic(x):
    return P.reduce_sum(x * (x @ A)) / 2 - P.reduce_sum(B * x)


def rosenbrock(x):
    return P.reduce_sum(100 * P.square(x[1:] - P.square(x[:-1])) + P.square(1 - x[:-1]))


@pytest.mark.parametrize("line_search", ["wolfe", "backtracking"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_solves_a_quadratic(method, line_search):
    found = P.minimize(quadratic, np.zeros(6), method, line_search=line_search)
    assert found.success, found
    assert_allclose(found.x, np.linalg.solve(A, B), atol=1e-7)
    assert found.history[0] == 0 and found.history[-1] == found.fun == pytest.approx(-B @ found.x / 2)
    assert np.all(np.diff(found.history) <= 1e-14)


@pytest.mark.parametrize("start", [[-1.2, 1], [0, 0, 0, 0, 0]])
@pytest.mark.parametrize("method", METHODS[1:])
def test_all_but_gradient_descent_solve_rosenbrock(method, start):
    found = P.minimize(rosenbrock, start, method)
    assert found.success and found.iterations < 600, found
    assert_allclose(found.x, 1, atol=1e-6)


def test_newton_takes_one_step_on_a_quadratic():
    assert P.minimize(quadratic, np.zeros(6), "newton").iterations == 1


def test_a_tree_of_float32_with_extra_arguments():
    def misfit(line, x, y):
        return P.reduce_mean(P.square(line["slope"] * x + line["offset"] - y))

    x = np.linspace(0, 1, 9, dtype=np.float32)
    found = P.minimize(misfit, {"slope": np.float32(0), "offset": np.float32(0)}, args=(x, 3 * x - 1))
    assert found.success and found.x["slope"].dtype == np.float32
    assert found.x == pytest.approx({"slope": 3, "offset": -1}, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.64),
        ({"momentum": 0.5}, 0.54),
        ({"momentum": 0.5, "nesterov": True}, 0.44),
        ({"adaptive": "adagrad"}, 0.9 - 0.18 / np.sqrt(4 + 3.24)),
        ({"adaptive": "rmsprop", "decay": 0.75}, 0.8 - 0.16 / np.sqrt(0.75 + 0.64)),
        ({"adaptive": "adam"}, 0.9 - 0.1 * (0.36 / 0.19) / np.sqrt((0.0396 + 0.0324) / 0.0199)),
    ],
)
def test_two_steps_of_descent_worked_by_hand(options, expected):
    assert P.minimize(P.square, 1.0, "gd", learning_rate=0.1, max_iterations=2, **options).x == pytest.approx(expected)


@pytest.mark.parametrize("adaptive", [None, "adagrad", "rmsprop", "adam"])
def test_hyper_gradients_match_finite_differences(adaptive):
    def final_value(rates, momentum):
        return P.minimize(quadratic, np.ones(6), "gd", learning_rate=rates, momentum=momentum, adaptive=adaptive).fun

    rates, direction = np.linspace(0.03, 0.01, 5), RNG.normal(size=5)
    by_rates, by_momentum = P.grad(final_value, (0, 1))(rates, 0.6)
    above, below = (final_value(rates + h * direction, 0.6 + h) for h in (1e-7, -1e-7))
    assert by_rates @ direction + by_momentum == pytest.approx((above - below) / 2e-7, rel=1e-6)


def test_stopping_is_reported():
    seen = []
    stopped = P.minimize(rosenbrock, [-1.2, 1], callback=lambda x, value: seen.append(value) or len(seen) == 3)
    assert (stopped.success, stopped.history[1:]) == (False, seen)
    assert P.minimize(rosenbrock, [-1.2, 1], max_iterations=4).message == "reached max_iterations"
    assert "not finite" in P.minimize(P.square, 1.0, "gd", learning_rate=1e3).message


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"method": "bfgs"}, "it may be gd, cg"),
        ({"line_search": "exact"}, "it may be backtracking, wolfe"),
        ({"learning_rate": 0.1}, "goes with method='gd'"),
        ({"method": "gd", "momentum": 0.9}, "need method='gd' and a learning_rate"),
        ({"method": "gd", "learning_rate": [0.1], "max_iterations": 2}, "only 1 steps"),
    ],
)
def test_options_that_cannot_work_are_refused(options, complaint):
    with pytest.raises(P.ArgumentError, match=complaint):
        P.minimize(P.square, 1.0, **options)


def test_a_line_search_cannot_be_differentiated():
    with pytest.raises(P.ArgumentError, match="fixed number of gradient steps"):
        P.grad(lambda x: P.minimize(P.square, x).fun)(1.0)


def test_sampling_recovers_a_correlated_gaussian():
    mean, covariance = np.array([1.0, -2]), np.array([[2.0, 1.2], [1.2, 1]])
    precision = np.linalg.inv(covariance)
    drawn = P.hmc(
        lambda x: P.reduce_sum((x - mean) * ((x - mean) @ precision)) / 2, np.zeros(2), 1500, leapfrog_steps=6
    )
    assert 0.65 < drawn.acceptance < 0.95
    assert_allclose(drawn.x.mean(0), mean, atol=0.12)
    assert_allclose(np.cov(drawn.x.T), covariance, rtol=0.15)


def test_a_model_is_trained_through_its_flat_vector():
    features, x = RNG.normal(size=(20, 3)).astype(np.float32), P.input_variable(3)
    model, targets = P.layers.Dense(2)(x), features @ np.arange(6).reshape(3, 2) + 1

    def loss(vector):
        errors = P.unpack_batch(P.apply_with_vector(model, vector, features)) - targets
        return P.reduce_mean(errors * errors)

    P.vector_to_parameters(P.minimize(loss, P.parameters_to_vector(model)).x, model)
    assert_allclose(P.parameters_to_vector(model), [0, 1, 2, 3, 4, 5, 1, 1], atol=1e-3)
    with pytest.raises(P.ShapeError, match="have 8 elements"):
        P.vector_to_parameters(np.zeros(7), model)


def test_the_gradient_for_a_flat_vector_is_that_of_the_network_on_ragged_data():
    x, y = P.sequence.input_variable(2), P.sequence.input_variable(3)
    loss = P.squared_error(P.layers.Recurrence(P.layers.GRU(3))(x), y)
    data = [[RNG.normal(size=(n, *v.shape)) for n in (3, 1, 4)] for v in loss.arguments]

    def total(vector):
        return P.reduce_sum(P.apply_with_vector(loss, vector, *data), axis=P.Axis.all_axes())

    expected = loss.grad(dict(zip(loss.arguments, data, strict=True)), loss.parameters)
    flat = np.concatenate([expected[p].ravel() for p in loss.parameters])
    assert_allclose(P.grad(total)(P.parameters_to_vector(loss)), flat, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", ["cg", "cd", "nonlinear-cg", "dai-yuan"])
def test_conjugate_gradients_stay_conjugate_with_backtracking(method):
    scales = np.logspace(0, 4, 6)
    found = P.minimize(
        lambda x: P.reduce_sum(scales * (x - 1) ** 2),
        np.zeros(6),
        method,
        line_search="backtracking",
        max_iterations=60,
    )
    assert found.success


def test_nested_lists_and_a_lone_extra_argument_are_read_as_scipy_reads_them():
    found = P.minimize(lambda x, a: P.reduce_sum((x - a) ** 2), [[0, 0], [1, 1]], args=np.array([2.0, 3.0]))
    assert_allclose(found.x, [[2, 3], [2, 3]])


@pytest.mark.parametrize("line_search", ["wolfe", "backtracking"])
@pytest.mark.parametrize("method", METHODS)
def test_searches_back_off_from_outside_the_domain(method, line_search):
    noise = np.array([0.001, -0.002, 0.003])
    found = P.minimize(lambda s: np.sum(np.log(s) + noise**2 / (2 * s * s)), 1.0, method, line_search=line_search)
    assert found.x == pytest.approx(np.sqrt(np.mean(noise**2)), rel=1e-5)


@pytest.mark.parametrize("function", [lambda x: np.log(x - 2), lambda x: x * 0 + np.inf, lambda x: np.log(x * x)])
def test_no_success_is_reported_without_a_finite_minimum(function):
    assert not P.minimize(function, 1.0, max_iterations=50).success


def test_a_function_is_traced_once_unless_python_looks_at_its_values():
    calls = []
    for run in (lambda f: P.minimize(f, np.ones(6), "newton-cg"), lambda f: P.hmc(f, np.ones(6), 3, warmup=0)):
        run(lambda x: calls.append(1) or quadratic(x))
    assert len(calls) == 2
    assert P.minimize(lambda x: (x - 1) ** 2 if x < 2 else 2 * x - 3, 9.0, "newton").x == pytest.approx(1)


def test_descent_draws_a_minibatch_for_each_step():
    rng = np.random.default_rng(0)
    found = P.minimize(lambda x: x * rng.random(), 0.0, "gd", learning_rate=1, max_iterations=4)
    assert found.x == pytest.approx(-np.random.default_rng(0).random(4).sum())


def test_what_a_callback_changes_is_seen():
    target = [1.0]
    found = P.minimize(lambda x: (x - target[0]) ** 2, 0.0, callback=lambda x, value: target.__setitem__(0, 2.0))
    assert found.success and found.x == pytest.approx(2)


def test_sampling_stays_inside_the_domain():
    drawn = P.hmc(lambda x: x - 2 * np.log(x), 1.0, 300, warmup=50, leapfrog_steps=4)
    assert drawn.x.min() > 0 and drawn.x.mean() == pytest.approx(3, abs=0.6)
