"""For tests of image operations: windows by their definition, and a check of gradients."""

import itertools

import numpy as np
import pytest

import plait as P


def double_input(shape):
    return P.input_variable(shape, np.float64, needs_gradient=True)


def window_cells(lengths, sizes, strides, pads, dilation=None):
    """The number of windows along each axis, and (window, tap, cell) for every tap that lands inside the image."""
    counts, axes = [], []
    for n, size, stride, pad, gap in zip(lengths, sizes, strides, pads, dilation or [1] * len(sizes), strict=True):
        reach = (size - 1) * gap
        if pad is True:
            centres = range((n - 1) % stride // 2, n, stride)
            starts = [centre - reach // 2 for centre in centres]
        else:
            before, after = pad or (0, 0)
            starts = range(-before, n + after - reach, stride)
        counts.append(len(starts))
        taps = [(j, k, start + k * gap) for j, start in enumerate(starts) for k in range(size)]
        axes.append([tap for tap in taps if 0 <= tap[2] < n])
    return counts, [tuple(zip(*each, strict=True)) for each in itertools.product(*axes)]


def assert_gradients(y, data):
    """Compare with finite differences along a random direction, for each parameter and input that has a gradient."""
    loss, rng = P.tanh(y * 0.3 + 0.2), np.random.default_rng(1)
    wrt = [*y.parameters, *(x for x in data if x.needs_gradient)]
    gradients = loss.grad(data, wrt)

    def total(x, step):
        if x.is_parameter:
            x.value = x.value + step
        _, outputs = loss.forward({**data, x: data[x] + step} if x in data else data, None, loss.outputs)
        if x.is_parameter:
            x.value = x.value - step
        return sum(np.sum(each) for each in outputs[loss.output])

    for x, gradient in gradients.items() if len(wrt) > 1 else [(wrt[0], gradients)]:
        step = 1e-6 * rng.normal(size=gradient.shape)
        assert np.vdot(gradient, step) == pytest.approx((total(x, step) - total(x, -step)) / 2, rel=1e-5, abs=1e-13)
