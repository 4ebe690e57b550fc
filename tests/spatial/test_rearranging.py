import numpy as np
import pytest

import plait as P
from plait._src.base.errors import GraphError, ShapeError
from support.windows import assert_gradients, double_input

IMAGES = np.random.default_rng(0).normal(size=(2, 8, 6, 10))


@pytest.mark.parametrize("shape", [(8, 6, 10), (8, P.FreeDimension, P.FreeDimension)])
def test_depth_and_space_are_traded(shape):
    x = double_input(shape)
    spread = P.depth_to_space(x, 2)
    assert spread.root_function.attributes == {"blockSize": 2}
    expected = np.zeros((2, 2, 12, 20))
    for i, j, c in np.ndindex(2, 2, 2):
        expected[:, c, i::2, j::2] = IMAGES[:, (i * 2 + j) * 2 + c]
    np.testing.assert_array_equal(spread.eval(IMAGES), expected)
    np.testing.assert_array_equal(P.space_to_depth(spread, 2).eval(IMAGES), IMAGES)


def test_blocks_must_divide_the_image():
    with pytest.raises(ShapeError, match="8 channels into blocks of 3 by 3"):
        P.depth_to_space(double_input((8, 6, 10)), 3)
    with pytest.raises(ShapeError, match="6 by 10 pixels"):
        P.space_to_depth(double_input((8, 6, 10)), 3)


def test_manual_crop(backend):
    x = double_input((8, P.FreeDimension, 10))
    y = P.crop_manual(x, np.zeros((1, 3, 4)), 5, 2)
    np.testing.assert_array_equal(y.eval(IMAGES), IMAGES[..., 2:5, 5:9])
    assert_gradients(y, {x: IMAGES})
    with pytest.raises(ShapeError, match="ends at 5, on an axis of 4"):
        y.eval(IMAGES[:, :, :4].copy())
    with pytest.raises(ShapeError, match="4 elements from 7 on"):
        P.crop_manual(x, np.zeros((1, 3, 4)), 7, 0)


def test_automatic_crops_line_up_the_centres_of_windows():
    x, labels = double_input((8, 6, 10)), double_input((8, 6, 10))
    inner = P.relu(P.pooling(x, P.MAX_POOLING, (3, 5)))
    np.testing.assert_array_equal(P.crop_automatic(x, inner).eval(IMAGES), IMAGES[..., 1:-1, 2:-2])
    cropped = P.crop_automatic_with_ancestors(labels, inner, labels, x)
    np.testing.assert_array_equal(cropped.eval({x: IMAGES, labels: -IMAGES}), -IMAGES[..., 1:-1, 2:-2])

    small = P.convolution(np.ones((1, 8, 2, 2)), x, 2, auto_padding=[False])
    large = P.convolution_transpose(np.ones((1, 1, 4, 6)), small, 2, auto_padding=[False])
    np.testing.assert_array_equal(P.crop_automatic(large, x).eval(IMAGES), large.eval(IMAGES)[..., 1:-1, 2:-2])
    with pytest.raises(ShapeError, match="resolutions differ by 2"):
        P.crop_automatic(x, small).eval(IMAGES)
    with pytest.raises(GraphError, match="no common ancestor"):
        P.crop_automatic(labels, inner).eval({x: IMAGES, labels: IMAGES})
