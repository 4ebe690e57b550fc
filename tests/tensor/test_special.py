"""The special functions against SciPy, and the functions of matrices that are arithmetic."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from scipy import special

from plait import ArgumentError
from plait._src import tensor as T
from plait._src.engine.autodiff import vjp
from support.programs import compute

RNG = np.random.default_rng(0)
SIZES = np.concatenate([np.logspace(-30, 30, 241), RNG.uniform(0, 25, 600), np.arange(0, 25, 0.5), [np.nan]])
LINE = np.concatenate([SIZES, -SIZES])
CHANCES = np.concatenate([np.logspace(-300, 0, 601), 1 - np.logspace(-16, 0, 65), RNG.random(300), [0, 0.5, -1, 2]])
# SciPy adds a term for each whole number between a negative place and 0.
NEAR = LINE[~(LINE < -1e3)]

FUNCTIONS = {
    "gammaln": (T.gammaln, special.gammaln, LINE),
    "digamma": (T.polygamma, special.digamma, LINE),
    **{f"polygamma {n}": (partial(T.polygamma, order=n), partial(special.polygamma, n), NEAR) for n in (1, 2, 3, 7)},
    **{
        name: (T.BY_NAME[name], getattr(special, name), LINE)
        for name in ("erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e")
    },
    "erfinv": (T.erfinv, special.erfinv, np.concatenate([CHANCES, -CHANCES])),
    "ndtri": (T.ndtri, special.ndtri, CHANCES),
}


def derivative(function, order):
    def differentiated(x):
        y = function(x)
        for _ in range(order):
            (y,) = vjp(x.build, [(y, y.full(1))], [x])
        return y

    return differentiated


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_in_tails_and_at_poles(name, backend, dtype):
    ours, theirs, places = FUNCTIONS[name]
    places = places.astype(dtype)
    places = places[~((places != 0) & (abs(places) < np.finfo(dtype).tiny))]
    with np.errstate(all="ignore"):
        wanted = theirs(places.astype(float)).astype(dtype)
    found = compute(ours, places, backend=backend)
    # Between its poles a function has roots, where only the error's own size can be small.
    has_roots = (places < 0) & ("gamma" in name)
    tolerance = 3e-7 if dtype == np.float32 else 1e-12
    np.testing.assert_allclose(found[has_roots], wanted[has_roots], rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(
        found[~has_roots], wanted[~has_roots], rtol=tolerance, atol=np.finfo(dtype).tiny, strict=True
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_derivative_is_the_slope_of_the_one_before(name):
    places = np.array([-22.4, -10.5, -3.3, -0.4, 0.3, 1, 2, 9.9, 10.1, 19.9, 20.1, 80])
    places = np.array([0.05, 0.3, 0.5, 0.9]) if name in ("erfinv", "ndtri") else places
    step = 1e-5
    for order in range(3):
        around = compute(
            derivative(FUNCTIONS[name][0], order), places + np.array([[-step], [step]]), backend="reference"
        )
        found = compute(derivative(FUNCTIONS[name][0], order + 1), places, backend="reference")
        slopes = (around[1] - around[0]) / (2 * step)
        np.testing.assert_array_less(abs(found - slopes), 1e-6 * (abs(slopes) + abs(around[0])) + 1e-300)


def test_derivatives_far_in_the_tails():
    far = np.array([1e3, 1e8])
    np.testing.assert_allclose(compute(derivative(T.erfcx, 1), far), (1.5 / far**4 - 1 / far**2) / np.sqrt(np.pi))
    np.testing.assert_allclose(compute(derivative(T.log_ndtr, 1), -far), far + 1 / far)
    np.testing.assert_allclose(compute(derivative(T.log_ndtr, 2), -far), 1 / far**2 - 1)
    assert compute(derivative(T.log_ndtr, 2), far).tolist() == [0, 0]
    assert compute(derivative(T.i1, 1), np.zeros(1)).tolist() == [0.5]


def test_infinities():
    ends = np.array([np.inf, -np.inf])
    assert compute(T.gammaln, ends).tolist() == [np.inf, np.inf]
    assert compute(T.erfcx, ends).tolist() == [0, np.inf]
    assert compute(T.log_ndtr, ends).tolist() == [0, -np.inf]
    assert compute(T.i0e, ends).tolist() == [0, 0]
    np.testing.assert_array_equal(compute(T.polygamma, ends), [np.inf, np.nan])


@pytest.mark.parametrize("order", [-1, 101])
def test_orders_of_polygamma_out_of_range(order):
    with pytest.raises(ArgumentError, match="from 0 to 100"):
        compute(partial(T.polygamma, order=order), np.ones(1))


def test_zeta():
    s, q = np.meshgrid([0.5, 1, 1.001, 1.5, 2, 3, 7.5, 30], [-6.3, -2, -0.4, 0, 1e-5, 0.5, 1, 9, 40, 1e6])
    np.testing.assert_allclose(compute(T.zeta, s, q), special.zeta(s, q), rtol=1e-12)
    q = np.array([-2.3, 0.1, 5])
    np.testing.assert_allclose(compute(derivative(partial(T.zeta, 3.0), 1), q), -3 * special.zeta(4, q), rtol=1e-11)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_rounding_to_half_precision(backend):
    """Every tie, and the numbers on both sides of it."""
    ties = np.arange(2**20, dtype=np.uint32) << 12
    x = np.concatenate([ties, ties + 1, ties - 1]).view(np.float32)
    x = x[(x.view(np.uint32) << 1 >= 1 << 24) & ~np.isnan(x)]  # A processor may take denormal numbers for 0.
    with np.errstate(over="ignore"):
        wanted = x.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(compute(T.round_to_half, x, backend=backend).view(np.uint32), wanted.view(np.uint32))
    bits = x.view(np.uint32)
    wanted = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
    found = compute(partial(T.round_to_half, format="bfloat16"), x, backend=backend)
    np.testing.assert_array_equal(found.view(np.uint32), wanted)


def test_exponentials_of_matrices():
    turns = RNG.normal(size=(5, 4, 4))
    matrices = np.concatenate([turns * 0.01, turns * 3, (turns - turns.swapaxes(1, 2)) * 1e3, np.zeros((1, 4, 4))])
    np.testing.assert_allclose(compute(T.expm, matrices), scipy.linalg.expm(matrices), rtol=1e-9, atol=1e-10)
    assert np.isnan(compute(T.expm, np.eye(2) * -1e7, backend="reference")).all()
    found = compute(derivative(T.expm, 1), matrices[:10], backend="reference")
    # The exponential of [[A, E], [0, A]] holds the derivative at A along E.
    wanted = [scipy.linalg.expm(np.block([[x.T, np.ones((4, 4))], [0 * x, x.T]]))[:4, 4:] for x in matrices[:10]]
    np.testing.assert_allclose(found, wanted, rtol=1e-9)


def cofactors(matrix):
    minors = [[np.delete(np.delete(matrix, i, 0), j, 1) for j in range(len(matrix))] for i in range(len(matrix))]
    return np.linalg.det(minors) * (-1) ** np.indices(matrix.shape).sum(0)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_derivatives_of_singular_determinants(backend):
    full = RNG.integers(-4, 5, size=(5, 5)).astype(float)
    matrices = np.stack([full, full[[0, 0, 2, 3, 4]], full * [1, 1, 0, 1, 1], np.diag([0, 0, 1.0, 2, 3]), 0 * full])
    found = compute(derivative(T.det, 1), matrices, backend=backend)
    np.testing.assert_allclose(found, [cofactors(x) for x in matrices], atol=1e-8)
    # Cofactors are linear along a matrix of rank one, so the difference is exact.
    slopes = [(cofactors(x + 1) - cofactors(x - 1)) / 2 for x in matrices]
    np.testing.assert_allclose(compute(derivative(T.det, 2), matrices, backend=backend), slopes, atol=1e-4)
