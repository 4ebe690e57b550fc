"""Weights as safetensors."""

import json
import struct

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
        ({"W": np.full((3, 2), 1e300), "b": np.ones(2)}, r"'W' does not fit: it holds 1e\+300, which float32 cannot"),
        ({"W": np.full((3, 2), 2**24 + 1), "b": np.ones(2)}, "'W' does not fit: it holds 16777217"),
        (None, "damaged or truncated"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(tensors, complaint, tmp_path):
    model = L.Dense(2)(P.input_variable(3))
    (tmp_path / "weights").write_bytes(safetensors.numpy.save(tensors) if tensors else b"junk")
    with pytest.raises(P.DataError, match=f"(?s)weights'.*{complaint}"):
        P.load_weights(model, tmp_path / "weights")
    assert not model.b.value.any()


def loaded(path, size):
    P.load_weights((weight := P.parameter(size, name="W")) * 1, path)
    return weight.value


@pytest.mark.parametrize(
    ("kind", "data", "numbers"),
    [
        ("BF16", b"\x80\x3f\x20\xc0\x80\x7f", [1, -2.5, np.inf]),
        ("F16", b"\x00\x3c\x01\x80", [1, -(2.0**-24)]),
        ("F8_E4M3", b"\x38\x7e\x81\x7f", [1, 448, -(2.0**-9), np.nan]),
        ("F8_E5M2", b"\x3c\xfb\x7c", [1, -57344, np.inf]),
        ("I8", b"\xff\x05", [-1, 5]),
        ("U64", struct.pack("<Q", 2**40), [2**40]),
        ("BOOL", b"\x01\x00", [1, 0]),
    ],
)
def test_other_types_of_elements_load_exactly(kind, data, numbers, tmp_path):
    header = json.dumps({"W": {"dtype": kind, "shape": [len(numbers)], "data_offsets": [0, len(data)]}}).encode()
    (tmp_path / "weights").write_bytes(struct.pack("<Q", len(header)) + header + data)
    np.testing.assert_array_equal(loaded(tmp_path / "weights", len(numbers)), numbers)


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_every_short_float_has_pytorchs_value(kind, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors", "0.8")
    dtype = getattr(torch, kind)
    tensor = torch.from_numpy(np.arange(256**dtype.itemsize).astype(f"i{dtype.itemsize}")).view(dtype)
    pytest.importorskip("safetensors.torch").save_file({"W": tensor}, tmp_path / "weights")
    np.testing.assert_array_equal(loaded(tmp_path / "weights", len(tensor)), tensor.float().numpy())


def test_a_frozen_network_gives_no_empty_file(tmp_path):
    with pytest.raises(P.ArgumentError, match=r"(?s)only constants.*`save`"):
        P.save_weights(L.Dense(2)(P.input_variable(3)).clone("freeze"), tmp_path / "weights")
