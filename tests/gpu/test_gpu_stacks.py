"""Row products, factorings, leaders, running sums and long sums on a card."""

import numpy as np
import pytest
import scipy.sparse

from plait._src.engine.backends.cuda.cards import Properties
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.types import BATCH
from support import stacks
from support.differential import assert_matches_reference, gradient, projected
from support.programs import compute
from support.real_compiler import compile_for


@pytest.mark.parametrize("sizes", [(0, 2, 5, 7, 9), (3, 2, 5, 7, 9), (1, 2, 70, 37, 65)], ids=str)
def test_row_products(gpu, sizes):
    stacks.check_row_products("cuda", np.float64, *sizes)


@pytest.mark.parametrize("sizes", [(0, 1, 3, 1), (2, 1, 0, 2), (50, 6, 3, 2), (2, 1, 11, 35)], ids=str)
def test_factorings(gpu, sizes):
    stacks.check_factorings("cuda", np.float64, *sizes)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 2), (np.float64, 11)])
def test_what_cannot_be_factored_gives_nan(gpu, dtype, size):
    stacks.check_failed_factorings("cuda", dtype, size)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("size", "count"), [(0, 0), (7, 7), (100, 3), (17, 17), (333, 333), (1000, 41)])
def test_leaders(gpu, dtype, size, count):
    stacks.check_leaders("cuda", dtype, size, count)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("sizes", [(2, 2, 0, 9), (3, 2, 9, 50), (2, 1, 700, 2)], ids=str)
def test_running_sums(gpu, dtype, sizes):
    stacks.check_running_sums("cuda", dtype, *sizes)


@pytest.mark.parametrize("name", stacks.CELLS)
def test_recurrences(gpu, name):
    assert_matches_reference(gradient(projected(stacks.recurrence(name, (3, 0, 4, 1)))), "cuda")


@pytest.mark.parametrize("name", ["filter", "ranking"])
def test_the_real_compiler_accepts_them(name, monkeypatch):
    pytest.importorskip("cupy", reason="CuPy is not installed")
    program = optimize(stacks.recurrence(name, (2,), dtype=np.float32).program, Options())
    compile_for(Properties("A100", 80, 108, 163 << 10, 40 << 30, True), program, monkeypatch)


def test_long_sums_do_not_drift(gpu):
    terms = 30_000
    x = np.ones((terms, 2), "f")
    y = np.full((terms, 2), 0.1, "f")
    dense = compute(lambda x, y: x.outer(y), x, y, spaces=[BATCH, BATCH], backend="cuda")
    sparse = compute(
        lambda x, y: x.apply(Densify()).outer(y), scipy.sparse.csr_matrix(x), y, spaces=[BATCH, BATCH], backend="cuda"
    )
    np.testing.assert_allclose([dense, sparse], terms / 10, rtol=1e-5)
