"""A caller of a streaming ONNX file that knows only the documented convention, and its comparison with `Stream`."""

import numpy as np
from export.agreement import onnx, onnxruntime

import plait as P


class Live:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.state = {name: zeros(each) for name, each in self.inputs.items() if "state" in name}

    def run(self, feed):
        names = [each.name for each in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, feed | self.state), strict=True))
        self.state = dict(zip(self.state, [results.pop(name) for name in names if "state" in name], strict=True))
        return results

    def feed(self, model, chunk, **end):
        """One sequence's chunk, as a dict from the model's arguments. Returns the frames of each output."""
        feed = {}
        for x, name in zip(model.arguments, self.inputs, strict=False):
            feed[name] = np.expand_dims(chunk[x], int(x.has_sequence_axis())) if x.dynamic_axes else chunk[x]
            if name + "_lengths" in self.inputs:
                feed[name + "_lengths"] = [len(chunk[x])]
        return [each[:, 0] for each in self.run(feed | end).values() if each.ndim > 1]


def zeros(declared):
    dtype = {"tensor(float)": "f", "tensor(int64)": "i8", "tensor(double)": "d"}[declared.type]
    return np.zeros([n if isinstance(n, int) else 1 for n in declared.shape], dtype)


def exported(model, folder, **options):
    P.Stream(model).export(folder / "live.onnx", **options)
    return Live(folder / "live.onnx")


def assert_same_calls(model, live, chunks, tolerance=2e-5):
    """Each call gives the very frames that a stream's does, and the end leaves the state at zero."""
    stream = P.Stream(model)
    chunks = [each if isinstance(each, dict) else {model.arguments[0]: each} for each in chunks]
    nothing = {x: value[:0] if x.has_sequence_axis() else value for x, value in chunks[-1].items()}
    pairs = [(live.feed(model, chunk), stream.feed(chunk)) for chunk in chunks]
    pairs.append((live.feed(model, nothing, end=np.array([True])), stream.finish()))
    for found, expected in pairs:
        expected = [expected[y] for y in model.outputs] if isinstance(expected, dict) else [expected]
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    assert not any(each.any() for each in live.state.values())
