"""Products that sum millions of terms in float32. Equal terms are the worst case, since they all round one way."""

import numpy as np
import pytest
import scipy.sparse

from plait._src.engine.backends.cpu import runner
from plait._src.engine.backends.cpu.long_sums import SEGMENT
from plait._src.engine.ir.primitives.convolution import CorrelateWeights
from plait._src.engine.ir.primitives.matrices import MIRRORED
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.types import BATCH, NONE
from support.programs import compute
from support.stacks import times

SUMS = {
    "outer": lambda x, y: compute(lambda x, y: x.outer(y), x, y, spaces=[BATCH, BATCH]),
    "sparse outer": lambda x, y: compute(
        lambda x, y: x.apply(Densify()).outer(y), scipy.sparse.csr_matrix(x), y, spaces=[BATCH, BATCH]
    ),
    "product": lambda x, y: compute(lambda x, w: x @ w, x.T, y, spaces=[BATCH, NONE]),
    "product with a bias": lambda x, y: (
        compute(lambda x, w, b: x @ w + b, x.T, y, y[0], spaces=[BATCH, NONE, NONE]) - y[0]
    ),
    "row product": lambda x, y: compute(
        lambda x, y: times(x.transpose(MIRRORED), y), x[None, None], y[None, None], spaces=[BATCH, BATCH]
    )[0, 0],
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sums_do_not_drift(name):
    terms = 3_000_000
    found = SUMS[name](np.ones((terms, 2), "f"), np.full((terms, 2), 0.1, "f"))
    np.testing.assert_allclose(found, terms / 10, rtol=5e-6)


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize(
    ("terms", "height", "width", "threads", "dtype"),
    [
        (SEGMENT, 3, 2, 1, "f"),
        (SEGMENT + 1, 200, 3, 1, "f"),
        (2 * SEGMENT + 77, 8, 130, 2, "f"),
        (3 * SEGMENT, 13, 5, 3, "d"),
    ],
)
def test_every_term_counts_once(name, terms, height, width, threads, dtype, monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", str(threads))
    rng = np.random.default_rng(0)
    # The first column is full, and the last has only a few entries.
    x = (rng.random((terms, height), "f") < np.geomspace(1, 1e-3, height)).astype(dtype)
    y = rng.integers(-3, 4, (terms, width), np.int8).astype(dtype)
    assert np.array_equal(SUMS[name](x, y), x.T @ y)


def test_the_weight_gradient_of_one_long_signal_does_not_drift():
    length = 3_000_001
    x, y = np.ones((1, 1, 1, length + 1), "f"), np.full((1, 1, 1, length), 0.1, "f")
    found = compute(lambda x, y: x.apply(CorrelateWeights((0, 1)), y), x, y, spaces=[BATCH, BATCH])
    np.testing.assert_allclose(found, length / 10, rtol=5e-5)
