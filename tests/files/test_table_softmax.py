"""CNTK takes the rows of a matrix without dynamic axes for samples. `plait` and release 0.1 take it as a whole."""

import numpy as np
import pytest
from scipy.special import softmax

import cntk
import plait
from plait._src.formats.dictionary import VERSION_KEY, encode
from plait._src.formats.models import model_dictionary

TABLE = np.float32([[0, 1, 1], [5, 3, 4]])
BY_ROWS = {"softmax": softmax(TABLE, 1), "hardmax": [[0, 1, 0], [1, 0, 0]]}
AS_A_WHOLE = {"softmax": softmax(TABLE), "hardmax": [[0, 0, 0], [1, 0, 0]]}
ZERO = np.zeros((1, 1), np.float32)

pytestmark = pytest.mark.parametrize("name", BY_ROWS)


def network(name):
    return getattr(cntk, name)(cntk.parameter(init=TABLE)) + cntk.input_variable(1)


def assert_close(got, wanted):
    np.testing.assert_allclose(np.squeeze(got), wanted, rtol=1e-6)


def test_only_cntk_takes_rows_and_only_of_a_table(name):
    function = getattr(cntk, name)
    assert_close(function(TABLE).eval(), BY_ROWS[name])
    assert_close(function(cntk.placeholder())(cntk.parameter(init=TABLE)).eval(), BY_ROWS[name])
    assert_close(function(cntk.input_variable((2, 3))).eval([TABLE]), AS_A_WHOLE[name])
    assert_close(getattr(plait, name)(cntk.parameter(init=TABLE)).eval(), AS_A_WHOLE[name])


@pytest.mark.parametrize("save", [cntk.Function.save, cntk.debugging.save_as_legacy_model])
def test_a_saved_model_takes_rows(name, save, tmp_path):
    save(network(name), tmp_path / "table.model")
    assert_close(cntk.load_model(tmp_path / "table.model").eval(ZERO), BY_ROWS[name])


def test_an_exported_model_takes_rows(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    network(name).save(tmp_path / "table.onnx", format=cntk.ModelFormat.ONNX)
    session = onnxruntime.InferenceSession(tmp_path / "table.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: ZERO})[0], BY_ROWS[name])


def test_a_model_of_format_1_keeps_its_result_when_saved_again(name, tmp_path):
    data = b"".join(encode(model_dictionary(network(name)) | {VERSION_KEY: 1}))
    cntk.load_model(data).save(tmp_path / "table.model")
    assert_close(cntk.load_model(tmp_path / "table.model").eval(ZERO), AS_A_WHOLE[name])
