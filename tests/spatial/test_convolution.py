import itertools

import numpy as np
import pytest
import scipy.sparse

import cntk
import plait as P
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, UnsupportedError
from plait._src.model.graph.function import apply
from plait._src.model.ops.spatial.filters import Convolution
from plait._src.model.ops.spatial.sequential import ConvolutionSequenceShape
from plait._src.model.ops.spatial.windows import Sliding
from plait._src.tensor import convolution
from support.windows import assert_gradients, double_input, window_cells


def convolved(image, kernel, strides, pads, dilation=None, groups=1):
    """One image, by the definition. `pads` has True, False or a pair of numbers for each axis after the channels."""
    counts, cells = window_cells(image.shape[1:], kernel.shape[2:], strides, pads, dilation)
    y = np.zeros((len(kernel), *counts))
    for output, (position, tap, cell) in itertools.product(range(len(kernel)), cells):
        first = output // (len(kernel) // groups) * kernel.shape[1]
        y[output, *position] += kernel[output, :, *tap] @ image[first : first + kernel.shape[1], *cell]
    return y


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.integers(1, 4), int(rng.choice([1, 1, 2]))
    sizes, strides, dilation = (rng.integers(1, top, rank) for top in (4, 4, 3))
    lengths = (sizes - 1) * dilation + rng.integers(1, 7, rank)
    image, kernel = rng.normal(size=(2, 2 * groups, *lengths)), rng.normal(size=(3 * groups, 2, *sizes))
    return image, kernel, tuple(strides), [bool(pad) for pad in rng.integers(0, 2, rank)], tuple(dilation), groups


@pytest.fixture(params=["patches", "offsets"])
def method(request, monkeypatch):
    monkeypatch.setattr(convolution, "_suits_patches", lambda windows: request.param == "patches")


@pytest.mark.parametrize("seed", range(10))
def test_convolution_matches_its_definition(backend, method, seed):
    image, kernel, strides, pads, dilation, groups = random_case(seed)
    x = double_input(image.shape[1:2] + ((P.FreeDimension,) * len(strides) if seed % 3 == 0 else image.shape[2:]))
    y = P.convolution(
        P.parameter(init=kernel), x, (1, *strides), auto_padding=[False, *pads], dilation=dilation, groups=groups
    )
    expected = [convolved(each, kernel, strides, pads, dilation, groups) for each in image]
    np.testing.assert_allclose(y.eval({x: image}), expected, atol=1e-12)
    assert_gradients(y, {x: image})


@pytest.mark.parametrize("seed", range(20, 23))
def test_transposed_convolution_is_the_adjoint(backend, method, seed):
    image, kernel, strides, pads, dilation, _ = random_case(seed)
    image, kernel = image[:, :2], kernel[:3]
    forward = np.array([convolved(each, kernel, strides, pads, dilation) for each in image])
    small, x = np.random.default_rng(0).normal(size=forward.shape), double_input(forward.shape[1:])
    y = P.convolution_transpose(
        P.parameter(init=kernel), x, strides, auto_padding=pads, output_shape=image.shape[1:], dilation=dilation
    )
    assert np.vdot(y.eval({x: small}), image) == pytest.approx(np.vdot(small, forward))
    assert_gradients(y, {x: small})


@pytest.mark.parametrize(("padded", "shape"), [(False, (4, 13, 15)), (True, (4, 11, 13))])
def test_transposed_convolution_takes_the_smallest_result(padded, shape):
    kernel, x = P.parameter((P.InferredDimension, 4, 3, 3), init=1), P.input_variable((3, 6, P.FreeDimension))
    y = P.convolution_transpose(kernel, x, 2, auto_padding=[padded])
    assert kernel.shape == (3, 4, 3, 3)
    assert y.eval(np.ones((1, 3, 6, 7), "f")).shape == (1, *shape)


def test_without_channels():
    image, kernel = np.arange(12.0).reshape(3, 4), np.array([[1.0, 2], [3, 4]])
    x = double_input((3, 4))
    one = P.convolution(kernel, x, auto_padding=[False], reduction_rank=0)
    two = P.convolution(np.stack([kernel, -kernel]), x, auto_padding=[False], reduction_rank=0)
    expected = [[34, 44, 54], [74, 84, 94]]
    np.testing.assert_array_equal(one.eval(image[None]), [[expected]])
    np.testing.assert_array_equal(two.eval(image[None]), [[expected, np.negative(expected)]])
    spread = P.convolution_transpose(kernel, x, 2, auto_padding=[False], reduction_rank=0)
    np.testing.assert_array_equal(spread.eval(image[None]), [[np.kron(image, kernel)]])


@pytest.mark.parametrize("groups", [1, 2])
def test_a_kernel_slides_along_padded_channels(backend, groups):
    rng = np.random.default_rng(0)
    image, kernel, x = rng.normal(size=(4, 5)), rng.normal(size=(2, 4 // groups, 3)), double_input((4, 5))
    whole = kernel if groups == 1 else np.concatenate([kernel * [[[1]], [[0]]], kernel * [[[0]], [[1]]]], 1)
    expected = convolved(image[None], whole[:, None], (1, 1), (True, True)).reshape(1, 8, 5)
    y = P.convolution(kernel, x, auto_padding=[True, True], groups=groups)
    np.testing.assert_allclose(y.eval(image[None]), expected)


@pytest.mark.parametrize("groups", [1, 2])
def test_by_default_channels_are_not_padded(groups):
    rng = np.random.default_rng(0)
    image, kernel, x = rng.normal(size=(4, 5)), rng.normal(size=(2, 4 // groups, 3)), double_input((4, 5))
    expected = convolved(image, kernel, (1,), (True,), groups=groups)
    for y in P.convolution(kernel, x, groups=groups), P.Function(lambda a: P.convolution(kernel, a, groups=groups))(x):
        np.testing.assert_allclose(y.eval(image[None])[0], expected, rtol=1e-5)


@pytest.mark.parametrize(("kernel", "sequential"), [((2, 4, 3), False), ((2, 4, 3, 3), True)])
def test_cntks_default_keeps_its_shape_and_is_not_evaluated(kernel, sequential):
    y = cntk.convolution(np.ones(kernel, "f"), cntk.sequence.input_variable((4, 5)), sequential=sequential)
    assert y.shape == (8, 5)
    with pytest.raises(ArgumentError, match="would pad its channels"):
        y.eval([np.ones((3, 4, 5), "f")])


@pytest.mark.parametrize("layer", [P.layers.Convolution, P.layers.ConvolutionTranspose])
def test_a_vector_of_biases_has_one_for_each_filter(layer):
    y = layer((1, 1), 2, init=0, init_bias=np.float32([5, 7]))(P.input_variable((1, 2, 2)))
    assert y(np.ones((1, 1, 2, 2))).tolist() == [[[[5, 5], [5, 5]], [[7, 7], [7, 7]]]]


def test_an_inferred_kernel_covers_the_channels():
    kernel = P.parameter((4, P.InferredDimension, 3, 3), init=1)
    later = P.convolution(kernel, P.placeholder(), strides=(2, 1), groups=2)
    y = later(P.input_variable((6, 6, 7)))
    assert (kernel.shape, y.shape) == ((4, 3, 3, 3), (4, 3, 7))
    assert y.eval(np.ones((1, 6, 6, 7), "f"))[0, :, 1, 1].tolist() == [27] * 4


@pytest.mark.parametrize("stride", [1, 2])
def test_explicit_padding(backend, method, stride):
    rng = np.random.default_rng(0)
    image, kernel, x = rng.normal(size=(2, 5, 6)), rng.normal(size=(3, 2, 3, 2)), double_input((2, 5, 6))
    sliding = Sliding((2, stride, stride), (False,), lower_pad=(0, 4, 0), upper_pad=(0, 1, 3))
    expected = convolved(image, kernel, (stride, stride), ((4, 1), (0, 3)))
    np.testing.assert_allclose(apply(Convolution(sliding), kernel, x).eval(image[None])[0], expected, atol=1e-12)


def test_each_sample_may_have_its_own_kernel(backend):
    rng = np.random.default_rng(0)
    images, kernels = rng.normal(size=(3, 4, 5)), rng.normal(size=(3, 2, 2, 3))
    x, w = double_input((4, 5)), double_input((2, 2, 3))
    y = P.convolution(w, x, (1, 2), auto_padding=[False, True], groups=2)
    expected = [convolved(*pair, (2,), (True,), groups=2) for pair in zip(images, kernels, strict=True)]
    np.testing.assert_allclose(y.eval({x: images, w: kernels}), expected)
    assert_gradients(y, {x: images, w: kernels})


@pytest.mark.parametrize(("stride", "padded", "frame"), [(1, True, ()), (3, True, (4,)), (2, False, ())])
def test_each_sequence_is_convolved_by_itself(backend, stride, padded, frame):
    rng = np.random.default_rng(0)
    sequences, kernel = [rng.normal(size=(n, 2, *frame)) for n in (9, 2, 7)], rng.normal(size=(3, 2, 2, *frame))
    x, settings = P.sequence.input_variable((2, *frame), dtype=np.float64), {"dilation": (1, 3, 1)[: 2 + len(frame)]}
    strides, pads = (stride, 1)[: 1 + len(frame)], (padded, True)[: 1 + len(frame)]
    y = P.convolution(P.parameter(init=kernel), x, (1, *strides), [True], [False, *pads], True, **settings)
    expected = [convolved(s.swapaxes(0, 1), kernel, strides, pads, settings["dilation"][1:]) for s in sequences]
    for got, want in zip(y.eval({x: sequences}), expected, strict=True):
        np.testing.assert_allclose(got, want.swapaxes(0, 1), atol=1e-12)
    assert (y.dynamic_axes == x.dynamic_axes) == (stride == 1)
    assert_gradients(y, {x: sequences})
    lengths = apply(ConvolutionSequenceShape(y._node.operation.whole), kernel, x)
    assert lengths.eval({x: sequences}).ravel().tolist() == [each.shape[1] for each in expected]


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(scipy.sparse.csr_matrix, "toarray", None)


@pytest.mark.parametrize("largest_transposed", [0, 1 << 20])
@pytest.mark.parametrize("seed", range(4))
def test_a_sparse_image_stays_sparse(backend, monkeypatch, never_dense, seed, largest_transposed):
    monkeypatch.setattr(convolution, "_LARGEST_TRANSPOSED", largest_transposed)
    image, kernel, strides, pads, dilation, groups = random_case(seed)
    image[np.abs(image) < 1] = 0
    x, rows = (
        P.input_variable(image.shape[1:], np.float64, is_sparse=True),
        scipy.sparse.csr_matrix(image.reshape(2, -1)),
    )
    y = P.convolution(
        P.parameter(init=kernel), x, (1, *strides), auto_padding=[False, *pads], dilation=dilation, groups=groups
    )
    expected = [convolved(each, kernel, strides, pads, dilation, groups) for each in image]
    np.testing.assert_allclose(y.eval({x: rows}), expected, atol=1e-12)
    assert_gradients(y, {x: rows})


def test_a_sparse_sequence_stays_sparse(backend, never_dense):
    kernel, x = np.arange(30.0).reshape(2, 5, 3), P.sequence.input_variable(5, np.float64, is_sparse=True)
    y = P.convolution(P.parameter(init=kernel), x, (1, 2), auto_padding=[False, True], sequential=True)
    sequences = [np.eye(5)[[3, 0, 4]], np.eye(5)[[1, 1, 2, 0, 4]]]
    data = {x: list(map(scipy.sparse.csr_matrix, sequences))}
    for got, frames in zip(y.eval(data), sequences, strict=True):
        np.testing.assert_allclose(got, convolved(frames.T, kernel, (2,), (True,)).T)
    assert_gradients(y, data)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_free_image_may_not_be_smaller_than_the_window(backend, stride):
    y = P.convolution(np.ones((1, 1, 4), "f"), P.input_variable((1, P.FreeDimension)), stride, auto_padding=[False])
    with pytest.raises(ShapeError, match="window of 4 does not fit"):
        y.eval(np.ones((1, 1, 3), "f"))


@pytest.mark.parametrize(
    ("kernel", "settings", "error", "message"),
    [
        ((4, 3, 7, 7), {"auto_padding": [False]}, ShapeError, "along axis 1, 7 is more than 5"),
        ((4, 8, 3, 3), {"auto_padding": [False]}, ShapeError, "for 8 channels, but the image has 3"),
        ((4, 1, 3, 3), {"groups": 3}, ShapeError, "4 filters into 3 groups"),
        ((3, 3), {}, ShapeError, "cannot slide a kernel"),
        ((4, 3, 3, 3), {"strides": 0}, ArgumentError, "strides"),
        ((4, 3, 3, 3), {"strides": 1.5}, ArgumentError, "whole number"),
        ((4, 3, 3, 3), {"strides": (1, 1, 1, 1)}, ShapeError, "4 values"),
        ((4, 3, 3, 3), {"auto_padding": "same"}, ArgumentError, "True or False"),
        ((4, 3, 3, 3), {"sharing": [False]}, UnsupportedError, "sharing"),
        ((4, 3, 3, 3, 3), {"sequential": True}, AxisError, "no sequence axis"),
    ],
)
def test_mistakes_are_explained(kernel, settings, error, message):
    with pytest.raises(error, match=message):
        P.convolution(P.parameter(kernel), P.input_variable((3, 5, 5)), **settings)


def test_an_impossible_output_shape_is_explained():
    with pytest.raises(ShapeError, match=r"takes an image of \(3, 7, 7\)"):
        P.convolution_transpose(P.parameter((3, 4, 3, 3)), P.input_variable((3, 6, 7)), 2, output_shape=(4, 13, 14))


def test_a_recurrent_state_may_be_convolved(backend):
    rng = np.random.default_rng(0)
    kernel, frames = rng.normal(size=(2, 2, 3)), rng.normal(size=(3, 2, 5))
    x, weights = P.sequence.input_variable((2, 5), np.float64), P.parameter(init=kernel)
    state = P.placeholder((2, 5), x.dynamic_axes)
    mixed = P.convolution(weights, P.sequence.past_value(state), auto_padding=[False, True])
    y = P.pooling(x + mixed, P.MAX_POOLING, 2, auto_padding=[True])
    y.replace_placeholders({state: y.output})
    expected = np.zeros((2, 5))
    for frame in frames:
        total = frame + convolved(expected, kernel, (1,), (True,))
        expected = np.maximum(total, total[:, [1, 2, 3, 4, 4]])
    data = {x: [frames, frames[:1]]}
    np.testing.assert_allclose(y.eval(data)[0][-1], expected)
    assert_gradients(y * 0.1, data)
