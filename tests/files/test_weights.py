"""Weights as safetensors."""

import numpy as np
import pytest
import safetensors.numpy

import plait as P
from plait import layers as L


def network():
    layers = [L.Dense(4, name="hidden"), L.BatchNormalization(name="norm"), L.Dense(4), L.Dense(2)]
    return L.Sequential(layers)(P.input_variable(3))


def test_tensors_are_named_by_layer_and_numbered_where_equal(tmp_path):
    model = network()
    P.save_weights(model, tmp_path / "weights")
    tensors = safetensors.numpy.load_file(tmp_path / "weights")
    statistics = {f"norm.aggregate_{name}" for name in ("mean", "variance", "count")}
    assert set(tensors) == {"W.0", "b.0", "W.1", "b.1", "hidden.W", "hidden.b", "norm.scale", "norm.bias", *statistics}
    np.testing.assert_array_equal(tensors["hidden.W"], model.hidden.W.value, strict=True)
    assert tensors["W.0"].shape == (4, 2)


def test_another_network_takes_the_weights(tmp_path):
    model, other, rows = network(), network(), np.float32([[1, 2, 3], [0, -1, 5]])
    model.forward(rows, model.outputs, model.outputs)
    P.save_weights(model, tmp_path / "weights")
    assert not np.allclose(other.eval(rows), model.eval(rows))
    P.load_weights(other, tmp_path / "weights")
    np.testing.assert_array_equal(other.eval(rows), model.eval(rows))


def test_numbering_avoids_a_name_that_is_taken(tmp_path):
    weights = [P.parameter(1, n, name=name) for n, name in enumerate(["w", "w.0", "w", ""])]
    P.save_weights(P.splice(*weights), tmp_path / "weights")
    tensors = safetensors.numpy.load_file(tmp_path / "weights")
    assert {name: x.item() for name, x in tensors.items()} == {"w.1": 0, "w.0": 1, "w.2": 2, "parameter": 3}


@pytest.mark.parametrize(
    ("tensors", "complaint"),
    [
        ({"W": np.ones((2, 3)), "b": np.ones(2)}, r"'W' has shape \(2, 3\).*Transpose"),
        ({"weight": np.ones((3, 2)), "b": np.ones(2)}, "only in the network: 'W'.*only in the file: 'weight'"),
        (None, "damaged or truncated"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(tensors, complaint, tmp_path):
    model = L.Dense(2)(P.input_variable(3))
    (tmp_path / "weights").write_bytes(safetensors.numpy.save(tensors) if tensors else b"junk")
    with pytest.raises(P.DataError, match=f"(?s)weights'.*{complaint}"):
        P.load_weights(model, tmp_path / "weights")
    assert not model.b.value.any()
