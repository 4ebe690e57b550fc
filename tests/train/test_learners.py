import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from train.record import IN_SINGLE_PRECISION, LEARNERS, OPTIONS, Regression, numbers

import cntk as C
import plait as P

RECORDED = json.loads((Path(__file__).parent / "data" / "learners.json").read_text())


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", LEARNERS)
def test_matches_cntk(name, options, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    values = Regression(name, **OPTIONS[options]).train(range(6))
    np.testing.assert_allclose(values, RECORDED[f"{name}, {options}"], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name, options", IN_SINGLE_PRECISION)
def test_compiled_in_single_precision_matches_cntk(name, options, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    values = Regression(name, dtype=np.float32, **OPTIONS[options]).train(range(6))
    np.testing.assert_allclose(values, RECORDED[f"{name}, float32"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LEARNERS)
def test_update_alone_matches_cntk(name):
    run = Regression(name, **OPTIONS["sized and penalized"])
    for step in range(6):
        data = run.minibatch(step)
        assert run.learner.update(run.loss.grad(data, run.learner.parameters), len(data[run.x]), step == 1)
    np.testing.assert_allclose(run.values(), RECORDED[f"{name}, sized and penalized"], rtol=1e-7, atol=1e-10)
    assert run.learner.total_number_of_samples_seen() == 18


@pytest.mark.parametrize("name", ["momentum", "adagrad", "adam"])
def test_sparse_input_trains_as_dense_does(name, backend):
    def train(convert):
        x, table = P.input_variable(5, is_sparse=convert is not np.asarray), P.parameter(init=numbers(5, 2).astype("f"))
        trainer = P.Trainer(None, P.squared_error(P.times(x, table), [1, 2]), LEARNERS[name]([table]))
        for rows in [0, 1], [3], [1, 1, 4]:
            trainer.train_minibatch({x: convert(np.eye(5, dtype="f")[rows])})
        return table.value

    np.testing.assert_allclose(train(scipy.sparse.csr_matrix), train(np.asarray), rtol=1e-5)


def test_adagrad_is_not_frozen_by_an_element_without_gradient(backend):
    w = P.parameter(3)
    learner = C.adagrad([w], 1)
    learner.update({w: np.zeros(3)}, 1)
    learner.update({w: [1, 0, 3]}, 1)
    np.testing.assert_allclose(w.value, [-1.5, 0, -1.5], rtol=1e-6)


def test_rmsprop_stays_finite_without_a_largest_step():
    w = P.parameter(2)
    learner = C.rmsprop([w], 1, gamma=0.5, inc=1000, dec=0.5, max=np.inf, min=0.1)
    for _ in range(20):
        learner.update({w: [1, 1]}, 1)
    np.testing.assert_allclose(w.value, -20, rtol=1e-6)


def test_a_slow_variance_is_rounded_as_cntk_rounds_it():
    w = P.parameter(1)
    C.adam([w], 1, 0, variance_momentum=0.999999, epsilon=0).update({w: [1]}, 1)
    assert w.value == pytest.approx(-np.sqrt(1e-6 / (1 - float(np.float32(0.999999)))), rel=1e-5)


def test_noise_is_normal_and_new_for_each_step_parameter_and_learner(backend):
    a, b, c = (P.parameter(20000) for _ in range(3))
    learners = [P.sgd(x, 1, gaussian_noise_injection_std_dev=[0.5, 0.5, 0]) for x in ([a, b], [c])]
    draws = []
    for _ in range(3):
        for learner in learners:
            for w in learner.parameters:
                w.value = np.zeros(w.shape)
            learner.update({w: w.value for w in learner.parameters}, 7, is_sweep_end=True)
        draws += [a.value, b.value, c.value]
    np.testing.assert_allclose(np.cov(draws[:6]), 0.25 * np.eye(6), atol=0.01)
    assert np.mean(np.abs(draws[0]) < 0.5) == pytest.approx(0.683, abs=0.01)
    assert not np.any(draws[6:])


def test_a_new_rate_starts_its_schedule_from_the_beginning():
    w = P.parameter(1)
    learner = P.sgd([w], 1, minibatch_size=2)
    learner.update({w: [1]}, 10)
    learner.reset_learning_rate(P.learning_parameter_schedule([4, 8, 0], epoch_size=3))
    rates = [(learner.learning_rate(), learner.update({w: [1]}, 2)) for _ in range(5)]
    assert rates == [(4, True), (4, True), (8, True), (0, False), (0, False)]
    assert w.value == -(1 + 4 + 4 + 8) / 2


@pytest.mark.parametrize("first_size, step", [(None, 1), (2, 4), (1, 8)])
@pytest.mark.parametrize("rate", [1, C.learning_parameter_schedule(1)])
def test_in_cntk_a_new_rate_has_the_unit_of_the_first(first_size, step, rate):
    w = C.parameter(1)
    learner = C.sgd([w], C.learning_parameter_schedule(3, first_size))
    learner.reset_learning_rate(rate)
    learner.update({w: [8]}, 8)
    assert w.value == -step


def test_cntk_warns_once_of_a_unit_that_it_does_not_take():
    w = C.parameter(1)
    learner, rate = C.sgd([w], 3), C.learning_parameter_schedule(1, minibatch_size=2)
    with pytest.warns(RuntimeWarning, match="is for 2 samples, .* for a minibatch of any size") as caught:
        learner.reset_learning_rate(rate)
    assert caught[0].filename == __file__
    learner.reset_learning_rate(rate)
    learner.update({w: [8]}, 8)
    assert w.value == -1


def test_changing_the_minibatch_size_changes_the_mode():
    w = P.parameter(1)
    learner = P.sgd([w], P.learning_parameter_schedule_per_sample(1))
    learner.update({w: [8]}, 4)
    assert (learner.minibatch_size, learner.is_compatible_mode(), w.value) == (P.IGNORE, False, -8)
    adagrad = C.adagrad([w], 1, need_ave_multiplier=False)
    adagrad.update({w: [0]}, 4)
    adagrad.minibatch_size = P.IGNORE
    adagrad.update({w: [8]}, 4)
    assert adagrad.is_compatible_mode() and w.value == -9


def test_schedules():
    pairs = P.learning_parameter_schedule([(2, 0.3), 0.2, (0, 0.1)], 5, epoch_size=10)
    assert [pairs[n] for n in (0, 19, 20, 29, 30, 10**9)] == [0.3, 0.3, 0.2, 0.2, 0.1, 0.1]
    assert pairs.minibatch_size == 5 and not pairs.is_sweep_based()
    assert P.momentum_schedule(np.array([0.9, 0.8]))[1] == 0.8
    assert P.momentum_as_time_constant_schedule([0, 4])[0] == 0
    assert P.momentum_as_time_constant_schedule([0, 4])[1] == np.exp(-0.25)
    assert P.learning_rate_schedule(1, P.UnitType.sample).minibatch_size == 1
    assert P.training_parameter_schedule(1, "minibatch").minibatch_size == P.IGNORE
    assert repr(P.minibatch_size_schedule([32, 64], 100)[100]) == "64"
    with pytest.warns(RuntimeWarning, match="epoch_size") as caught:
        P.learning_parameter_schedule(0.1, epoch_size=10)
    assert caught[0].filename == __file__


def test_a_learner_leaves_a_shared_schedule_as_it_was():
    schedule = P.learning_parameter_schedule(0.1)
    P.sgd([P.parameter(1)], schedule, minibatch_size=8)
    assert schedule.minibatch_size == P.IGNORE


def test_the_default_unit_gain_is_remembered():
    P.set_default_unit_gain_value(False)
    assert P.default_unit_gain_value() is False
    P.set_default_unit_gain_value(True)
    assert P.default_unit_gain_value() is True


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda w: P.sgd([], 0.1), "at least one parameter"),
        (lambda w: P.sgd(w * 2, 0.1), "Pass its `parameters`"),
        (lambda w: P.sgd([w, w], 0.1), "twice"),
        (lambda w: P.sgd([P.constant(1)], 0.1), "is not one"),
        (lambda w: P.sgd([w], "0.1"), "a schedule must be"),
        (lambda w: P.sgd([w], float("nan")), "finite"),
        (lambda w: P.sgd([w], [(0, 1), 2]), "0 repeats"),
        (lambda w: P.sgd([w], 0.1, minibatch_size=2.5), "minibatch_size must be a whole number"),
        (lambda w: P.sgd([w], 0.1, l2_regularization_weight=-1), "l2_regularization_weight"),
        (lambda w: P.momentum_sgd([w], 0.1, 1100), "momentum_as_time_constant_schedule"),
        (lambda w: P.rmsprop([w], 0.1, 0.9, 1.2, 0.7, 0.1, 10), "min <= max"),
        (lambda w: P.training_parameter_schedule(1, "epoch"), "unit"),
        (lambda w: P.minibatch_size_schedule(0), "at least 1"),
        (lambda w: P.sgd([w], 0.1).update({}, 1), "no gradient was given"),
        (lambda w: P.sgd([w], 0.1).update({w: np.ones((3, 2))}, 1), r"shape \(3, 2\)"),
        (lambda w: P.sgd([w], 0.1).update({w: w.value}, 0), "at least one sample"),
        (lambda w: P.universal(lambda p: p, [w]), "two arguments"),
        (lambda w: P.universal(lambda p, g: None, [w]), "must return its assignments"),
        (lambda w: P.universal(lambda p, g: p[0] - g[0], [w]), "assigns nothing"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake(P.parameter((2, 3)))
