"""Convolutions with a stride along the sequence, whole and streamed, against NumPy."""

import numpy as np
import pytest

import plait as P
from plait import layers as L
from plait import sequence as S


def from_the_start(*arguments, **options):
    return L.Convolution(*arguments, sequential=True, **options)


def convolved(frames, kernel, stride, dilation, pad, first=0):
    reach = (kernel.shape[-1] - 1) * dilation
    frames = np.pad(frames, [(reach // 2 * pad, (reach - reach // 2) * pad), (0, 0)])
    windows = [frames[t : t + reach + 1 : dilation] for t in range(first, len(frames) - reach, stride)]
    return np.reshape([np.einsum("fct,tc->f", kernel, each) for each in windows], (-1, len(kernel)))


@pytest.mark.parametrize(("size", "dilation"), [(1, 1), (2, 1), (3, 2), (4, 3), (5, 1)])
@pytest.mark.parametrize(
    ("layer", "stride", "pad"),
    [(L.SequentialConvolution, 2, True), (from_the_start, 3, True), (from_the_start, 4, False)],
)
def test_a_stack_of_two_at_every_length(layer, stride, pad, size, dilation, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    rng = np.random.default_rng(0)
    kernels, model = rng.normal(size=(2, 2, 2, size)).astype("f"), S.input_variable(2)
    for kernel in kernels:
        model = layer(size, 2, init=kernel, pad=pad, strides=stride, dilation=dilation)(model)
    stream = P.Stream(model)
    for length in [*range(14), 61]:
        expected = frames = rng.normal(size=(length, 2)).astype("f")
        for kernel in kernels:
            expected = convolved(expected, kernel, stride, dilation, pad)
        np.testing.assert_allclose(model.eval([frames])[0], expected, atol=1e-4)
        for cuts in (range(length), np.sort(rng.integers(0, length + 1, 3))):
            pieces = [*map(stream.feed, np.split(frames, cuts)), stream.finish()]
            np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-4)


def test_centred_windows_move_with_the_length():
    rng = np.random.default_rng(0)
    kernel, sequences = rng.normal(size=(2, 2, 3)).astype("f"), [rng.normal(size=(n, 2)).astype("f") for n in range(9)]
    model = L.SequentialConvolution(3, 2, init=kernel, pad=True, strides=5)(S.input_variable(2))
    for frames, found in zip(sequences, model.eval(sequences), strict=True):
        np.testing.assert_allclose(found, convolved(frames, kernel, 5, 1, True, (len(frames) - 1) % 5 // 2), atol=1e-5)


def test_the_two_layers_agree_over_time_and_frequency_and_after_saving(tmp_path):
    rng, x = np.random.default_rng(0), S.input_variable((2, 7))
    kernel, frames = rng.normal(size=(4, 2, 3, 3)).astype("f"), rng.normal(size=(10, 2, 7)).astype("f")
    expected = L.SequentialConvolution((3, 3), 4, init=kernel, pad=True, strides=3)(x).eval([frames])[0]
    from_the_start((3, 3), 4, init=kernel, pad=True, strides=3)(x).save(tmp_path / "saved.model")
    stream = P.Stream(P.load_model(tmp_path / "saved.model"))
    pieces = [*map(stream.feed, np.split(frames, 5)), stream.finish()]
    assert [len(piece) for piece in pieces] == [1, 0, 1, 1, 0, 1]
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-5)
