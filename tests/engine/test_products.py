"""The native library against NumPy, at sizes on both sides of every tile and block edge."""

import numpy as np
import pytest
import scipy.sparse

from plait._src.engine.backends.cpu import runner
from plait._src.engine.ir.primitives.convolution import Correlate, CorrelateWeights
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.types import BATCH, NONE
from plait._src.engine.ir.value import concatenate
from support.programs import compute

SIZES = [
    (0, 5, 7),
    (1, 2, 2),
    (5, 17, 15),
    (6, 64, 64),
    (7, 33, 65),
    (23, 325, 130),
    (70, 600, 1100),
    (3, 37, 800),
    (4, 0, 192),
    (40, 530, 380),
    (500, 300, 70),
    (900, 7, 9),
]


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", str(request.param))


@pytest.fixture(params=[np.float32, np.float64])
def draw(request):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(-3, 4, shape).astype(request.param)


@pytest.mark.parametrize(("rows", "depth", "width"), SIZES)
def test_dense_products(draw, rows, depth, width):
    x, w, bias, y = draw(rows, depth), draw(depth, width), draw(width), draw(rows, width)
    assert np.array_equal(compute(lambda x, w, b: x @ w + b, x, w, bias, spaces=[BATCH, NONE, NONE]), x @ w + bias)
    assert np.array_equal(compute(lambda y, w: y @ w.transpose((1, 0)), y, w, spaces=[BATCH, NONE]), y @ w.T)
    assert np.array_equal(compute(lambda x, y: x.outer(y), x, y, spaces=[BATCH, BATCH]), x.T @ y)


def test_weight_gradients_with_one_wide_operand_are_taken_together(draw):
    x, h, y = draw(900, 3), draw(900, 9), draw(900, 70)
    both = compute(lambda x, h, y: concatenate([h.outer(y), x.outer(y)], 0), x, h, y, spaces=[BATCH] * 3)
    assert np.array_equal(both, np.hstack([h, x]).T @ y)


def test_products_read_slices_and_leading_axes_in_place_or_by_copy(draw):
    x, w = draw(4, 5, 20), draw(30, 40)

    def product(x, w):
        return (x.slice(1, 3, 12) @ w.slice(0, 1, 10).slice(1, 5, 9)) + (
            x.slice(0, 0, 4).transpose((1, 0)) @ w.slice(0, 0, 4).slice(1, 0, 4)
        ).slice(0, 0, 5)

    expected = x[..., 3:12] @ w[1:10, 5:9] + (x[:, :4].transpose(0, 2, 1) @ w[:4, :4])[:, :5]
    assert np.array_equal(compute(product, x, w, spaces=[BATCH, NONE]), expected)


@pytest.mark.parametrize(("rows", "depth", "width"), SIZES[:6])
def test_sparse_products(draw, rows, depth, width):
    dense, w, y = draw(rows, depth).clip(1) - 1, draw(depth, width), draw(rows, width)
    x = scipy.sparse.csr_matrix(dense)
    assert np.array_equal(compute(lambda x, w: x.apply(Densify()) @ w, x, w, spaces=[BATCH, NONE]), dense @ w)
    assert np.array_equal(compute(lambda x, y: x.apply(Densify()).outer(y), x, y, spaces=[BATCH, BATCH]), dense.T @ y)
    assert np.array_equal(compute(lambda x: x.apply(Densify()), x, spaces=[BATCH]), dense)


@pytest.mark.parametrize(
    ("rows", "groups", "channels", "outputs", "length"),
    [(0, 1, 2, 2, 3), (1, 1, 1, 1, 1), (3, 2, 5, 7, 67), (5, 1, 3, 13, 1100)],
)
def test_convolutions(draw, rows, groups, channels, outputs, length):
    offsets = (4, 0, 9)
    x, w, y = (
        draw(rows, groups, channels, length + 9),
        draw(groups, outputs, channels, 3),
        draw(rows, groups, outputs, length),
    )
    windows = np.stack([x[..., offset : offset + length] for offset in offsets], -1)
    result = compute(lambda x, w: x.apply(Correlate(offsets, length), w), x, w, spaces=[BATCH, NONE])
    assert np.array_equal(result, np.einsum("rgcjk,gock->rgoj", windows, w))
    result = compute(lambda x, y: x.apply(CorrelateWeights(offsets), y), x, y, spaces=[BATCH, BATCH])
    assert np.array_equal(result, np.einsum("rgcjk,rgoj->gock", windows, y))
