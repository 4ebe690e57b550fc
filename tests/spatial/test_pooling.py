import numpy as np
import pytest

import cntk
import plait as P
from plait._src.base.errors import ArgumentError, DataError, ShapeError
from support.windows import assert_gradients, double_input, window_cells


def windows_of(image, sizes, strides, pads):
    """For each position of the result, the cells that it covers."""
    counts, cells = window_cells(image.shape, (1, *sizes), (1, *strides), (False, *pads))
    covered = {}
    for position, _, cell in cells:
        covered.setdefault(position, []).append(cell)
    return counts, covered


def random_case(seed):
    rng = np.random.default_rng(seed)
    sizes, strides = (tuple(map(int, each)) for each in rng.integers(1, 4, (2, rng.integers(1, 4))))
    image = rng.normal(size=(2, *(size + rng.integers(0, 5) for size in sizes)))
    x = double_input((P.FreeDimension,) * image.ndim if seed % 3 == 0 else image.shape)
    return image, x, sizes, strides, [bool(rng.integers(2)) for _ in sizes]


@pytest.mark.parametrize("seed", range(12))
def test_pooling_matches_its_definition(backend, seed):
    (image, x, sizes, strides, pads), kind = random_case(seed), seed % 4
    combine = [max, max, np.mean, lambda values: sum(values) / np.prod(sizes)][kind]
    counts, covered = windows_of(image, sizes, strides, pads)
    y = P.pooling(x, P.MAX_POOLING if kind < 2 else P.AVG_POOLING, sizes, strides, pads, include_pad=kind == 3)
    expected = [combine([image[cell] for cell in covered[position]]) for position in np.ndindex(*counts)]
    np.testing.assert_allclose(y.eval(image[None])[0], np.reshape(expected, counts))
    assert_gradients(y, {x: image[None]})


@pytest.mark.parametrize("seed", range(4))
def test_unpooling_matches_its_definition(backend, seed):
    image, x, sizes, strides, pads = random_case(seed)
    counts, covered = windows_of(image, sizes, strides, pads)
    values, expected, gradient = np.random.default_rng(0).normal(size=counts), np.zeros_like(image), np.zeros(counts)
    for position in np.ndindex(*counts):
        cell = max(covered[position], key=image.__getitem__)
        expected[cell], gradient[position] = values[position], image[cell]
    pooled = double_input(tuple(counts))
    y, data = P.unpooling(pooled, x, P.MAX_UNPOOLING, sizes, strides, pads), {pooled: values[None], x: image[None]}
    np.testing.assert_array_equal(y.eval(data)[0], expected)
    assert_gradients(y * 0.1, data)
    as_cntk = cntk.unpooling(pooled, x, P.MAX_UNPOOLING, sizes, strides, pads)
    np.testing.assert_allclose((as_cntk * x).grad(data, [pooled])[0], gradient)


@pytest.mark.parametrize(
    ("module", "expected"),
    [(cntk, [[0, 1, 1, 0], [0, 0, 0, 0]]), (P, [[0, 1 / 3, 1 / 4, 1 / 4], [1 / 3, 1 / 3, 1 / 4, 1 / 4]])],
)
def test_who_of_equal_elements_gets_the_gradient(backend, module, expected):
    x = module.input_variable((1, 2, 4), np.float64, needs_gradient=True)
    for y in module.pooling(x, P.MAX_POOLING, (2, 2), 2), P.layers.MaxPooling((2, 2), 2)(x):
        np.testing.assert_allclose(y.grad({x: [[[[0.0, 1, 5, 5], [1, 1, 5, 5]]]]}), [[expected]])


def test_max_pooling_does_not_hide_nan(backend):
    y = P.pooling(P.input_variable(6), P.MAX_POOLING, 2, 2)
    np.testing.assert_array_equal(y.eval([[1, np.nan, np.nan, 1, -np.inf, -np.inf]]), [[np.nan, np.nan, -np.inf]])


@pytest.mark.parametrize(
    ("kind", "size", "stride", "expected"),
    [(P.MAX_POOLING, 3, 2, [3, 5, 6]), (P.AVG_POOLING, 3, 2, [2, 4, 5.5]), (P.MAX_POOLING, 1, 3, [1, 4, 0])],
)
def test_rounding_up_adds_a_window(backend, kind, size, stride, expected):
    y = P.pooling(P.input_variable(P.FreeDimension), kind, size, stride, ceil_out_dim=True)
    assert y.eval([[1, 2, 3, 4, 5, 6]]).tolist() == [expected]


@pytest.mark.parametrize(("kind", "combine"), [(P.MAX_POOLING, np.max), (P.AVG_POOLING, np.mean)])
def test_an_unknown_window_covers_the_image(backend, kind, combine):
    image = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    y = P.pooling(double_input((3, P.FreeDimension, 5)), kind, (-2,))
    assert y.shape == (3, 1, 1)
    np.testing.assert_allclose(y.eval(image), combine(image, (2, 3), keepdims=True))


def test_regions_are_pooled(backend):
    image = np.arange(24.0).reshape(1, 2, 3, 4)
    x, boxes = double_input((2, 3, 4)), P.input_variable((3, 4), np.float64)
    data = {x: image, boxes: np.array([[[2.0, 0, 6, 2], [-4, -4, 0, 4], [20, 0, 30, 4]]])}
    y = P.roipooling(x, boxes, P.MAX_POOLING, (1, 2), 0.5)
    assert y.eval(data)[0, :, :, 0].tolist() == [[[6, 7], [18, 19]], [[0, 8], [0, 20]], [[0, 0], [0, 0]]]
    assert_gradients(y * 0.1, data)
    with pytest.raises(DataError, match="NaN"):
        y.eval({x: image, boxes: data[boxes] * np.nan})


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: P.pooling(x, P.MAX_POOLING, (2, 7)), ShapeError, "7 is more than 6"),
        (lambda x: P.pooling(x, P.MAX_POOLING, (1, 1, 2, 2)), ShapeError, "cannot slide"),
        (lambda x: P.pooling(x, "max", (2, 2)), ArgumentError, "MAX_POOLING or AVG_POOLING"),
        (lambda x: P.pooling(x, P.MAX_POOLING, (0, 2)), ArgumentError, "at least 1"),
        (lambda x: P.unpooling(x, x, P.MAX_UNPOOLING, (2, 2), 2), ShapeError, r"gives \(3, 3, 3\)"),
        (lambda x: P.roipooling(x, np.ones(4), P.MAX_POOLING, (2, 2), 1), ShapeError, r"\(count, 4\)"),
        (lambda x: P.roipooling(x, np.ones((1, 4)), P.AVG_POOLING, (2, 2), 1), ArgumentError, "only MAX_POOLING"),
    ],
)
def test_mistakes_are_explained(build, error, message):
    with pytest.raises(error, match=message):
        build(P.input_variable((3, 6, 6)))
