"""Small ONNX models from text, and their results in Plait and in ONNX Runtime."""

import numpy as np
import pytest

import plait as C

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def parsed(graph, opset=21, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def imported(model):
    return C.load_model(model.SerializeToString(), format=C.ModelFormat.ONNX)


def evaluated(function, feed):
    results = function.eval({x: np.asarray(feed[x.name]).astype(x.dtype) for x in function.arguments})
    return [results[output] for output in function.outputs] if isinstance(results, dict) else [results]


def in_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def random_feed(model, rng, **sizes):
    shapes = {
        x.name: [n.dim_value or sizes[n.dim_param] for n in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    return {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}


def assert_agrees(model, feed, function=None):
    found = evaluated(imported(model) if function is None else function, feed)
    for got, want in zip(found, in_runtime(model, feed), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want.astype(np.float64), rtol=1e-4, atol=1e-5)


def exported(function, folder, dynamic=True):
    function.save(folder / "exported.onnx", C.ModelFormat.ONNX, dynamic=dynamic)
    return onnx.load(folder / "exported.onnx")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
