"""In CNTK's dialect: edge values, ties, and the operations whose gradients are not derivatives."""

import math

import numpy as np
import pytest

import cntk as C

INF = math.inf


def value_and_gradient(build, values):
    x = C.input_variable(len(values), needs_gradient=True)
    y = build(x)
    gradient, value = y.grad({x: np.array([values], "f")}, [x], [y.output])
    return value[0], gradient[0]


@pytest.mark.parametrize(
    ("build", "values", "expected", "gradient"),
    [
        (C.log, [-1, 0, 2], [-85.1, -85.1, math.log(2)], [math.exp(85.1), math.exp(85.1), 0.5]),
        (C.sqrt, [-INF, 0, 4], [0, 0, 2], [0, INF, 0.25]),
        (lambda x: C.sqrt(x) * 0, [0], [0], [0]),
        (C.reciprocal, [0, 2], [0, 0.5], [0, -0.25]),
        (C.round, [-1.5, -0.5, 0.5, 2.5], [-1, 0, 1, 3], [0, 0, 0, 0]),
        (C.relu, [0], [0], [0]),
        (C.leaky_relu, [0], [0], [1]),
        (C.elu, [-200, 0, 200], [-1, 0, 200], [0, 1, 1]),
        (C.softplus, [-40, 0, 200], [math.exp(-40), math.log(2), 200], [math.exp(-40), 0.5, 1]),
        (lambda x: C.log_add_exp(x, -INF), [-INF, 3], [-INF, 3], [1, 1]),
        (lambda x: C.clip(x, 1, 2), [0, 1, 2, 3], [1, 1, 2, 2], [0, 1, 1, 0]),
        (C.straight_through_impl, [-2, -1, 0, 0.5, 2], [-1, -1, -1, 1, 1], [0, 1, 1, 1, 0]),
        (lambda x: x * C.stop_gradient(x), [3], [9], [3]),
        (lambda x: C.cast(x, np.float64) * 2, [3], [6], [2]),
        (C.reduce_max, [5, 1, 5], 5, [1, 0, 1]),
        (C.argmax, [1, 5, 5], 1, [0, 0, 0]),
        (C.hardmax, [1, 5, 5], [0, 1, 0], [0, 0, 0]),
        (lambda x: C.combine(C.top_k(x, 2).outputs[0]), [4, 5, 4, 4], [5, 4], [1, 1, 0, 0]),
        (C.reduce_prod, [-2, 0, 3], 0, [0, -6, 0]),
        (C.reduce_prod, [0, 0, 3], 0, [0, 0, 0]),
        (C.reduce_l2, [0, 0], 0, [0, 0]),
        (C.reduce_log_sum_exp, [1000, -INF], 1000, [1, 0]),
        (C.log_softmax, [1000, 0], [0, -1000], [-1, 1]),
        (lambda x: C.cosine_distance(x, [1, 2]), [0, 0], 0, [0, 0]),
    ],
)
def test_edges(backend, build, values, expected, gradient):
    found = value_and_gradient(build, values)
    np.testing.assert_allclose(found[0], expected, rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(found[1], gradient, rtol=1e-5, atol=1e-30)


def test_element_types():
    assert C.exp(np.zeros(2)).dtype == np.float32
    assert C.plus(np.zeros(2), 1).dtype == np.float64
    third = C.cast(C.constant(1, dtype=np.float64) / 3, np.float32).eval()
    assert (third.dtype, third) == (np.float32, np.float32(1 / 3))


def test_blocks_keep_the_type_of_constant_operands():
    loss = C.binary_cross_entropy(C.parameter(init=np.array([0.25])), C.constant(np.array([1.0])))
    np.testing.assert_allclose(loss.eval(), [-math.log(0.250001)], rtol=1e-12)


def test_assign_writes_after_all_reads(backend):
    total = C.parameter(init=np.array([1, 2], "f"))
    before = total * 1
    step = C.combine(before, C.assign(total, total * 2))
    assert [step.eval()[before.output].tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert total.value.tolist() == [4, 8]


def test_classification_error(backend):
    scores, labels = C.input_variable(3), C.input_variable(3)
    data = {
        scores: np.array([[1, 2, 3], [1, 2, 3], [1, 2, 3], [7, 7, 7]], "f"),
        labels: np.eye(3, dtype="f")[[2, 1, 0, 2]],
    }
    assert C.classification_error(scores, labels).eval(data).tolist() == [[0], [1], [1], [1]]
    assert C.classification_error(scores, labels, topN=2).eval(data) == 2


def test_classification_error_of_an_image_is_the_share_of_wrong_pixels():
    scores, labels = np.array([[1, 2, 3, 0], [2, 1, 1, 5]], "f"), np.array([[1, 1, 1, 0], [0, 0, 0, 1]], "f")
    assert C.classification_error(scores, labels, axis=0).eval() == 0.25


def test_weighted_binary_cross_entropy_scales_only_its_value(backend):
    p, y, weight = C.input_variable(1, needs_gradient=True), C.input_variable(1), C.input_variable(1)
    loss = C.weighted_binary_cross_entropy(p, y, weight)
    data = dict(zip((p, y, weight), np.array([[[0.2], [0.6]], [[1], [0]], [[2], [3]]], "f"), strict=True))
    gradient, value = loss.grad(data, [p], [loss.output])
    assert value == pytest.approx(-(2 * math.log(0.2) + 3 * math.log(0.4)) / 2.5)
    np.testing.assert_allclose(gradient, [[-2 / 0.2], [3 / 0.4]], rtol=1e-6)


def test_all_axes_include_every_frame(backend):
    x = C.sequence.input_variable(2)
    data = [np.array([[1, 2], [3, 4]], "f"), np.array([[5, 9]], "f")]
    assert C.reduce_mean(x, C.Axis.all_axes()).eval([*data]) == 4


def test_first_use_settles_inferred_dimensions():
    x = C.input_variable((2, 3))
    weights = [C.parameter(shape) for shape in [(-1, 4), (-1, 4), (5, -1), (-1,)]]
    C.times(x, weights[0], infer_input_rank_to_map=C.TIMES_NO_INFERRED_INPUT_RANK)
    C.times(x, weights[1], infer_input_rank_to_map=0)
    C.times_transpose(x, weights[2])
    C.param_relu(weights[3], x)
    assert [w.shape for w in weights] == [(3, 4), (2, 3, 4), (5, 3), (3,)]


def test_reshape_carries_a_free_dimension_beside_an_inferred_one():
    x = C.input_variable((C.FreeDimension, 2, 3))
    assert C.reshape(x, (C.FreeDimension, -1)).eval(np.zeros((1, 5, 2, 3), "f")).shape == (1, 5, 6)


def test_shapes_follow_cntk():
    x = C.input_variable((2, 3, 4))
    assert [C.flatten(x, axis).shape for axis in (None, 1, 3, -1, -2)] == [(1, 24), (2, 12), (24, 1), (24, 1), (6, 4)]
    assert [C.expand_dims(x, axis).shape for axis in (0, -1, -2)] == [(2, 1, 3, 4), (2, 3, 4, 1), (2, 3, 1, 4)]
    assert C.transpose(x, (1, 0)).shape == (2, 4, 3)
    assert C.swapaxes(C.input_variable(3), -1, -2).shape == (3, 1)
