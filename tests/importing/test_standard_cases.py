"""The cases that the onnx package generates for each operator. Plait may refuse one, but never get it wrong."""

import warnings

import numpy as np

from plait._src.base.errors import PlaitError
from support.onnx_models import evaluated, imported, in_runtime, onnx

DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
"""The package's result divides by cells beyond the padding. By the specification, count_include_pad adds only the
cells that `pads` adds, and ONNX Runtime agrees."""


def standard_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return [case for case in collect_testcases(None) if "_expanded" not in case.name]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def attempt(case, feed):
    """The cases feed shapes and axes as inputs. Real models hold them as initializers, which is tried next."""
    try:
        return imported(case.model)
    except PlaitError as error:
        if "computed from the model's data" not in str(error):
            return None
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    settings = (name for name, x in feed.items() if np.ndim(x) < 2)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(feed[name]), name) for name in settings)
    try:
        return imported(model)
    except PlaitError:
        return None


def test_no_case_is_wrong_and_most_are_imported(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    passed, wrong = 0, []
    for case in (cases := standard_cases()):
        inputs, outputs = ([*map(as_array, each)] for each in case.data_sets[0])
        feed = dict(zip((x.name for x in case.model.graph.input), inputs, strict=False))
        if (function := attempt(case, feed)) is None:
            continue
        outputs = in_runtime(case.model, feed) if case.name in DISPUTED else outputs
        for got, want in zip(evaluated(function, feed), map(np.asarray, outputs), strict=True):
            is_half = ("16" in want.dtype.name and "int" not in want.dtype.name) or "float16" in case.name.lower()
            tolerances = (2e-2, 2e-3) if is_half else (case.rtol, max(case.atol, 1e-6))
            if got.shape != want.shape or not np.allclose(got, want.astype(np.float64), *tolerances, equal_nan=True):
                wrong.append(case.name)
            if want.dtype.kind in "bi" and got.dtype.kind != want.dtype.kind:
                wrong.append(case.name)
        passed += 1
    assert not wrong
    assert passed > 0.7 * len(cases)
