"""The operations on images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from operations.case import Case

import plait as C

IMAGE, VALID = (2, 4, 5), [False]
BOXES = np.tile([[0.0, 0, 3, 3], [1, 2, 4, 3]], (3, 1, 1))


def windows(x, size, stride=1, margin=0):
    """Shape (channels, rows, columns, *size)."""
    wide = np.pad(x, [(0, 0), (margin, margin), (margin, margin)])
    return sliding_window_view(wide, size, (1, 2))[:, ::stride, ::stride]


def convolved(kernel, x, stride=1, margin=0):
    return np.einsum("fcij,cyxij->fyx", kernel, windows(x, kernel.shape[2:], stride, margin))


def transposed(kernel, x):
    """With a window of 2 by 2 and a stride of 2."""
    return np.einsum("cfij,cyx->fyixj", kernel, x).reshape(kernel.shape[1], 2 * x.shape[1], 2 * x.shape[2])


def unpooled(values, x):
    largest = windows(x, (2, 2), 2).max((-2, -1))
    return np.kron(values, np.ones((2, 2))) * (x == np.kron(largest, np.ones((2, 2))))


def pooled_boxes(x, boxes):
    parts = (x[:, top : bottom + 1, left : right + 1] for left, top, right, bottom in boxes.astype(int))
    return [part.reshape(2, 2, part.shape[1] // 2, 2, part.shape[2] // 2).max((2, 4)) for part in parts]


def batch_normalized(x, scale, bias):
    mean, variance, count = (C.constant(value, shape, np.float64) for value, shape in [(0.5, 2), (3, 2), (1, ())])
    return C.batch_normalization(x, scale, bias, mean, variance, True, epsilon=0.1, running_count=count)


def standardized(x, scale, bias, mean, variance):
    return (x - mean) / np.sqrt(variance + 0.1) * scale[:, None, None] + bias[:, None, None]


def by_batch(x, scale, bias):
    return standardized(x, scale, bias, x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True))


def response_normalized(x):
    squares = np.pad(x * x, [(1, 1), (0, 0), (0, 0)])
    return x / (2 + 0.5 * (squares[:-2] + squares[1:-1] + squares[2:]) / 3) ** 0.75


def inner(x):
    return C.pooling(x, C.AVG_POOLING, (3, 3))


def filtered(build, meaning, kernel, image=IMAGE, **settings):
    return Case(build, meaning, (kernel, image), low=-1, high=1, shared=(0,), **settings)


def of_image(build, meaning, shape=IMAGE, **settings):
    return Case(build, meaning, (shape,), **settings)


CASES = {
    "convolution": filtered(
        lambda k, x: C.convolution(k, x, auto_padding=[False, True, True]),
        lambda k, x: convolved(k, x, margin=1),
        (3, 2, 3, 3),
    ),
    "convolution strided": filtered(
        lambda k, x: C.convolution(k, x, 2, auto_padding=VALID), lambda k, x: convolved(k, x, 2), (3, 2, 2, 3)
    ),
    "convolution in groups": filtered(
        lambda k, x: C.convolution(k, x, auto_padding=VALID, groups=2),
        lambda k, x: np.concatenate([convolved(k[:2], x[:1]), convolved(k[2:], x[1:])]),
        (4, 1, 2, 2),
    ),
    "convolution of one-hot words": Case(
        lambda k, ids: C.convolution(k, C.one_hot(ids, 4, True), auto_padding=VALID, reduction_rank=0),
        lambda k, ids: convolved(k[:, None], np.eye(4)[ids.astype(int)][None]),
        ((3, 2, 4), (5,)),
        low=0,
        high=4,
        shared=(0,),
        deferred=False,
    ),
    "convolution along a sequence": filtered(
        lambda k, x: C.convolution(k, x, auto_padding=[False, True], sequential=True),
        lambda k, x: np.einsum("fci,tci->tf", k, sliding_window_view(np.pad(x, [(1, 1), (0, 0)]), 3, 0)),
        (3, 2, 3),
        (2,),
        frames=(1,),
        deferred=False,
    ),
    "convolution_transpose": filtered(
        lambda k, x: C.convolution_transpose(k, x, (2, 2, 2), auto_padding=VALID),
        transposed,
        (2, 3, 2, 2),
        deferred=False,
    ),
    "pooling": of_image(lambda x: C.pooling(x, C.MAX_POOLING, (2, 3)), lambda x: windows(x, (2, 3)).max((-2, -1))),
    "pooling by the mean": of_image(
        lambda x: C.pooling(x, C.AVG_POOLING, (3, 3), auto_padding=[True]),
        lambda x: windows(x, (3, 3), 1, 1).sum((-2, -1)) / windows(x**0, (3, 3), 1, 1).sum((-2, -1)),
    ),
    "unpooling": Case(
        lambda a, x: C.unpooling(a, x, C.MAX_UNPOOLING, (2, 2), (2, 2)), unpooled, ((2, 2, 2), (2, 4, 4))
    ),
    "roipooling": Case(
        lambda x, boxes: C.roipooling(x, boxes, C.MAX_POOLING, (2, 2), 1),
        pooled_boxes,
        (IMAGE, (2, 4)),
        given={1: BOXES},
    ),
    "batch_normalization": Case(
        batch_normalized, lambda *data: standardized(*data, 0.5, 3), (IMAGE, (2,), (2,)), shared=(1, 2), training=False
    ),
    "batch_normalization in training": Case(
        batch_normalized, by_batch, (IMAGE, (2,), (2,)), whole=True, shared=(1, 2), training=True
    ),
    "local_response_normalization": of_image(
        lambda x: C.local_response_normalization(x, 1, 2, 0.5, 0.75), response_normalized, (4, 2, 2)
    ),
    "mean_variance_normalization": of_image(
        lambda x: C.mean_variance_normalization(x, 0.1),
        lambda x: (x - x.mean((1, 2), keepdims=True)) / (x.std((1, 2), keepdims=True) + 0.1),
        deferred=False,
    ),
    "per_dim_mean_variance_normalize": Case(
        C.per_dim_mean_variance_normalize, lambda x, mean, scale: (x - mean) * scale, ((3,),) * 3, shared=(1, 2)
    ),
    "image_scaler": of_image(lambda x: C.image_scaler(x, 2, [1, -1]), lambda x: 2 * x + [[[1]], [[-1]]]),
    "depth_to_space": of_image(
        lambda x: C.depth_to_space(x, 2),
        lambda x: x.reshape(2, 2, 2, 1, 3).transpose(2, 3, 0, 4, 1).reshape(2, 2, 6),
        (8, 1, 3),
    ),
    "space_to_depth": of_image(
        lambda x: C.space_to_depth(x, 2),
        lambda x: x.reshape(2, 1, 2, 3, 2).transpose(2, 4, 0, 1, 3).reshape(8, 1, 3),
        (2, 2, 6),
    ),
    "crop_manual": of_image(lambda x: C.crop_manual(x, inner(x), 2, 1), lambda x: x[:, 1:3, 2:]),
    "crop_automatic": of_image(lambda x: C.crop_automatic(x, inner(x)), lambda x: x[:, 1:-1, 1:-1]),
    "crop_automatic_with_ancestors": Case(
        lambda x, y: C.crop_automatic_with_ancestors(y, inner(x), y, x), lambda x, y: y[:, 1:-1, 1:-1], (IMAGE, IMAGE)
    ),
}
