import math

import numpy as np
import pytest

import plait as P
from plait._src.base.errors import ShapeError
from support.windows import assert_gradients, double_input

IMAGES = np.random.default_rng(0).normal(1, 2, (3, 4, 2, 5))
SAMPLES = np.array([[1.0], [2], [6]])


def statistics(shape=1, count=2):
    learned = [P.parameter(shape, init=value, dtype=np.float64) for value in (2, -1)]
    return [*learned, *(P.constant(value, shape, np.float64) for value in (1, 4))], P.constant(count, dtype=np.float64)


def in_training(y, data):
    return y.forward(data, None, y.outputs)[1][y.output]


@pytest.mark.parametrize("spatial", [False, True])
def test_batch_normalization(backend, spatial):
    x, axes = double_input(IMAGES.shape[1:]), (0, 2, 3) if spatial else (0,)
    (*learned, mean, variance), count = statistics(P.InferredDimension, count=0)
    y = P.batch_normalization(x, *learned, mean, variance, spatial, epsilon=0.1, running_count=count)
    np.testing.assert_allclose(y.eval(IMAGES), (IMAGES - 1) / math.sqrt(4.1) * 2 - 1)
    assert count.value == 0
    expected = (IMAGES - IMAGES.mean(axes, keepdims=True)) / np.sqrt(IMAGES.var(axes, keepdims=True) + 0.1) * 2 - 1
    np.testing.assert_allclose(in_training(y, {x: IMAGES}), expected)
    np.testing.assert_allclose(mean.value, IMAGES.mean(axes).ravel())
    np.testing.assert_allclose(variance.value, IMAGES.var(axes, ddof=1).ravel())
    assert count.value == 3
    assert_gradients(y, {x: IMAGES})


@pytest.mark.parametrize(
    ("memory", "blend", "recorded_from_cntk"),
    [
        (5, 0, [1.9023767, 5.353565, 5]),
        (0, 0, [3, 7, 5]),
        (-1, 0, [2.2, 5.8, 5]),
        (math.inf, 0, [1, 4, 5]),
        (math.inf, math.inf, [1, 4, 2]),
    ],
)
def test_running_statistics(memory, blend, recorded_from_cntk):
    x, (values, count) = double_input(1), statistics()
    in_training(P.batch_normalization(x, *values, False, memory, blend, running_count=count), {x: SAMPLES})
    assert [v.value.item() for v in (*values[2:], count)] == pytest.approx(recorded_from_cntk)


def test_blending_with_frozen_statistics():
    x, (values, count) = double_input(1), statistics()
    frozen, halfway = (
        P.batch_normalization(x, *values, False, math.inf, blend, 0, running_count=count) for blend in (math.inf, 3)
    )
    np.testing.assert_allclose(in_training(frozen, {x: SAMPLES}), frozen.eval(SAMPLES))
    np.testing.assert_allclose(in_training(halfway, {x: SAMPLES}), (SAMPLES - 2) * (0.5 + 1 / SAMPLES.std()) - 1)


def test_each_use_of_shared_statistics_counts():
    x, (values, count) = double_input(1), statistics(count=0)
    first, second = (P.batch_normalization(v, *values, False, -1, running_count=count) for v in (x, x + 10))
    in_training(first + second, {x: SAMPLES})
    assert (count.value, values[2].value) == (6, 8)


def test_sequences_are_normalised_over_their_frames(backend):
    x, (values, count) = P.sequence.input_variable(1, np.float64), statistics(count=0)
    in_training(P.batch_normalization(x, *values, False, running_count=count), {x: [SAMPLES[:1], SAMPLES[1:]]})
    assert (count.value, values[2].value) == (3, 3)


def test_batch_normalization_explains_mistakes():
    x, (values, count) = double_input((3, 5)), statistics(5)
    with pytest.raises(ShapeError, match="scale of 3 elements, one for each channel"):
        P.batch_normalization(x, *values, True, running_count=count)


@pytest.mark.parametrize(("memory", "expected"), [(math.inf, [1, 4]), (5000, [3, 7])])
def test_without_a_count_only_lasting_statistics_outlive_the_first_minibatch(memory, expected):
    x, (values, _) = double_input(1), statistics()
    in_training(P.batch_normalization(x, *values, False, memory), {x: SAMPLES})
    assert [v.value.item() for v in values[2:]] == pytest.approx(expected)


def test_local_response_normalization(backend):
    x, squares = double_input(IMAGES.shape[1:]), np.pad(IMAGES**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    y = P.local_response_normalization(x, 1, 2, 0.3, 0.75)
    nearby = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    np.testing.assert_allclose(y.eval(IMAGES), IMAGES / (2 + 0.1 * nearby) ** 0.75, rtol=1e-12)


@pytest.mark.parametrize(("across", "scaled"), [(False, True), (True, True), (False, False)])
def test_mean_variance_normalization(across, scaled):
    axes = (1, 2, 3) if across else (2, 3)
    expected = (IMAGES - IMAGES.mean(axes, keepdims=True)) / (IMAGES.std(axes, keepdims=True) + 0.1 if scaled else 1)
    y = P.mean_variance_normalization(double_input(IMAGES.shape[1:]), 0.1, across, scaled)
    np.testing.assert_allclose(y.eval(IMAGES), expected, rtol=1e-12)


def test_scaling_by_fixed_numbers():
    x, biases = double_input(IMAGES.shape[1:]), np.array([0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(P.image_scaler(x, 0.1, biases).eval(IMAGES), 0.1 * IMAGES + biases[:, None, None], 1e-12)
    y = P.per_dim_mean_variance_normalize(x, IMAGES[0], IMAGES[1])
    np.testing.assert_allclose(y.eval(IMAGES), (IMAGES - IMAGES[0]) * IMAGES[1], 1e-12)
    with pytest.raises(ShapeError, match="2 biases for an image of 4 channels"):
        P.image_scaler(x, 1, [0, 0])
