"""Gradients whose squares overflow or vanish."""

import numpy as np
import pytest

import cntk as C
import plait as P

DIRECTION = np.array([0.6, -0.8, 0])
SIZES = {np.float32: [3e38, 1e20, 5, 1e-25, 1e-36], np.float64: [1.7e308, 1e160, 5, 1e-170, 1e-300]}


def by_norm(limit):
    return {"gradient_clipping_threshold_per_sample": limit, "gradient_clipping_with_truncation": False}


def step(make, gradients, dtype=np.float32):
    weight = P.parameter(len(gradients[0]), 0, dtype)
    learner = make([weight])
    for gradient in gradients:
        learner.update({weight: gradient}, 1)
    return -weight.value


@pytest.mark.parametrize("dtype", SIZES)
def test_clipping_keeps_the_direction_of_any_gradient(dtype, backend):
    for limit in SIZES[dtype][1], 0.001, SIZES[dtype][-2] / 100:
        weight = P.parameter(3, 0, dtype)
        learner = C.sgd([weight], 1, **by_norm(limit))
        for size in 0, *SIZES[dtype]:
            weight.value = np.zeros(3)
            learner.update({weight: size * DIRECTION}, 1)
            np.testing.assert_allclose(-weight.value, min(size, limit) * DIRECTION, rtol=1e-5, err_msg=f"{size}")


def test_so_does_clipping_the_rows_of_a_table():
    ids, table = P.input_variable(2**18, is_sparse=True), P.parameter((2**18, 3), 0)
    trainer = P.Trainer(None, (ids @ table) * (1e30 * DIRECTION).astype("f4"), P.sgd([table], 1, **by_norm(2)))
    trainer.train_minibatch(P.Value.one_hot([7], 2**18))
    np.testing.assert_allclose(-table.value[7], 2 * DIRECTION, rtol=1e-5)


def test_so_does_fits_clipping_of_all_parameters_together():
    single, double = P.parameter(1, 0), P.parameter(1, 0, np.float64)
    model = P.Function(lambda x: P.cast(x * single * 3e30, np.float64) + P.cast(x, np.float64) * double * 4e30)
    options = {"learner": "sgd", "learning_rate": 1, "clip_norm": 1, "epochs": 1, "progress": False}
    P.fit(model(P.input_variable(1)), np.ones((1, 1), "f4"), np.ones((1, 1)), loss=lambda z, y: z * y, **options)
    assert (single.value, double.value) == pytest.approx((-0.6, -0.8))


ADAPTIVE = {
    "adam": lambda p: P.adam(p, 0.1),
    "adamax": lambda p: P.adam(p, 0.1, adamax=True),
    "adagrad": lambda p: P.adagrad(p, 0.1),
    "adadelta": P.adadelta,
    "rmsprop": lambda p: P.rmsprop(p, 0.1),
    "fsadagrad": lambda p: P.fsadagrad(p, 0.1),
    "CNTK's adam": lambda p: C.adam(p, 0.1, 0.9, variance_momentum=0.99),
    "CNTK's rmsprop": lambda p: C.rmsprop(p, 0.1, 0.9, 1.2, 0.7, 10, 0.001, False),
}


@pytest.mark.parametrize("name", ADAPTIVE)
def test_an_adaptive_step_is_the_same_for_huge_gradients(name):
    for dtype, sizes in SIZES.items():
        found = step(ADAPTIVE[name], [[100, sizes[1], -sizes[0] / 2]] * 3, dtype)
        assert found[0] > 0
        np.testing.assert_allclose(found, found[0] * np.array([1, 1, -1]), rtol=1e-4)


def test_adagrad_goes_on_when_its_sum_is_full():
    before, after = (step(ADAPTIVE["adagrad"], [[1e30]] * count) for count in (300, 301))
    assert after - before == pytest.approx(0.1 / 301**0.5, rel=0.1)


@pytest.mark.parametrize("make", [ADAPTIVE["adam"], lambda p: P.sgd(p, 1, **by_norm(1))])
def test_a_gradient_that_is_not_finite_shows(make, backend):
    for bad in np.inf, np.nan:
        assert np.isnan(step(make, [[bad, 1]])[0])
