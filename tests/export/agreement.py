"""Comparing ONNX Runtime with Plait. Padding holds NaN, which shows any read of it."""

import numpy as np
import pytest

import plait as C

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from plait._src.formats.onnx.running import Runner  # noqa: E402

RUNS_FLOAT64 = np.lib.NumpyVersion(onnxruntime.__version__) >= "1.29.0"
"""Earlier releases have no float64 kernels for `Cos`, or for the products that they fuse."""


def exported(model, folder, dynamic=True, **options):
    path = folder / "model.onnx"
    model.save(path, C.ModelFormat.ONNX, dynamic=dynamic, **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def random_data(model, lengths=(3, 1, 4), free=5):
    rng = np.random.default_rng(0)

    def draw(x, *rows):
        return rng.normal(size=(*rows, *(free if n < 0 else n for n in x.shape))).astype(x.dtype)

    return {
        x: [draw(x, n) for n in lengths] if x.has_sequence_axis() else draw(x, *[len(lengths)] * x.has_batch_axis())
        for x in model.arguments
    }


def assert_same(found, expected, tolerance=2e-5):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        expected = expected.toarray().reshape(found.shape) if hasattr(expected, "toarray") else np.asarray(expected)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)


def evaluate(model, data):
    _, values = model.forward(data, model.outputs)
    return [list(values[y]) if y.has_sequence_axis() else values[y] for y in model.outputs]


def assert_agrees(model, folder, data=None, dynamic=True, tolerance=2e-5):
    data, path = data or random_data(model), exported(model, folder, dynamic)
    assert_same(Runner(path, model)(data, padding=np.nan), evaluate(model, data), tolerance)
    return path
