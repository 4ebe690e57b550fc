"""Fourier transforms, windows and mel filters."""

import numpy as np
import pytest
from export.agreement import RUNS_FLOAT64

import plait as P
from support.onnx_models import assert_agrees, evaluated, exported, imported, in_runtime, normal, parsed


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j][: x.shape[-1]])


def assert_gives(function, feed, expected, folder):
    results = evaluated(function, feed)
    if RUNS_FLOAT64:
        results += in_runtime(exported(function, folder), feed)
    for result in results:
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def short_time(x, window, step):
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), len(window), 1)[:, ::step]
    return as_pairs(np.fft.fft(frames * window))


@pytest.mark.parametrize(
    ("parts", "settings", "bins"),
    [
        (1, "STFT(x, step, window)", 6),
        (1, "STFT(x, step, , size)", 6),
        (2, "STFT<onesided=0>(x, step, window, size)", 10),
    ],
)
def test_stft_of_any_length(parts, settings, bins, tmp_path):
    window = np.float32(np.hanning(10) if "window" in settings else np.ones(10))
    text = f"g (float[n, t, {parts}] x) => (float[n, frames, {bins}, 2] y) {{ y = {settings} }}"
    function = imported(parsed(text, step=np.array(3), size=np.array(10), window=window))
    assert not function.parameters and function.output.has_batch_axis()
    for x in normal(1, 10, parts), normal(3, 27, parts):
        assert_gives(function, {"x": x}, short_time(x, window, 3)[:, :, :bins], tmp_path)


def test_the_gradient_of_a_spectrogram(backend):
    window, data, direction = np.float32(np.hanning(8)), normal(2, 21, 1), normal(2, 21, 1, seed=1)
    text = "g (float[n, t, 1] x) => (float[n, ?, 5, 2] y) { s = STFT(x, step, window) y = Mul(s, s) }"
    x = P.input_variable((P.FreeDimension, 1), needs_gradient=True)
    gradient = imported(parsed(text, step=np.array(3), window=window))(x).grad({x: data})
    expected = 2 * short_time(data, window, 3) * short_time(direction, window, 3)
    assert (gradient * direction).sum() == pytest.approx(expected[:, :, :5].sum(), rel=1e-4)


TRANSFORMS = {
    "": (2, np.fft.fft),
    "inverse=1,": (2, np.fft.ifft),
    "onesided=1,": (1, lambda z, n: np.fft.rfft(z.real, n)),
    "inverse=1, onesided=1,": (2, np.fft.irfft),
}


@pytest.mark.parametrize("length", [None, 5, 12, 2400, 1031], ids=["free", "cut", "padded", "composite", "prime"])
@pytest.mark.parametrize("attributes", TRANSFORMS)
def test_dft(attributes, length, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    parts, transform = TRANSFORMS[attributes]
    call = f"DFT<{attributes} axis=1>(x {', size' if length else ''})"
    model = parsed(f"g (float[n, t, {parts}] x) => (float[n, ?, ?] y) {{ y = {call} }}", 17, size=np.array(length or 0))
    function = imported(model)
    for x in normal(2, 7, parts), normal(1, 300, parts):
        expected = transform(as_complex(x), length)
        assert_gives(
            function, {"x": x}, as_pairs(expected) if expected.dtype.kind == "c" else expected[..., None], tmp_path
        )


@pytest.mark.parametrize("window", ["HannWindow", "HammingWindow<periodic=0>", "BlackmanWindow"])
def test_a_window_of_a_free_length(window, tmp_path):
    text = (
        f"g (float[n, t] x) => (float[n, t] y) {{ s = Shape<start=1>(x) t = Squeeze(s) w = {window}(t) y = Mul(x, w) }}"
    )
    model, feed = parsed(text), {"x": normal(2, 9)}
    assert not imported(model).parameters
    assert_gives(imported(model), feed, in_runtime(model, feed)[0], tmp_path)


@pytest.mark.parametrize(
    ("count", "length", "rate", "low", "high"), [(80, 512, 16000, 0, 8000), (23, 401, 8000, 20, 3700)]
)
def test_mel_filters(count, length, rate, low, high):
    model = parsed(
        "g (float[n, b] x) => (float[n, ?] y) { m = MelWeightMatrix(count, length, rate, low, high) y = MatMul(x, m) }",
        **{name: np.array(n) for name, n in {"count": count, "length": length, "rate": rate}.items()},
        low=np.array(low, np.float32),
        high=np.array(high, np.float32),
    )
    assert_agrees(model, {"x": np.eye(length // 2 + 1, dtype=np.float32)})
