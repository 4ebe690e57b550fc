"""What Plait cannot express, and files that are damaged or hostile."""

import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import plait as C
from plait._src.base.errors import PlaitError
from plait._src.model.ops.sized import ReshapeTo
from support.onnx_models import imported, onnx, parsed

LOOP = "y = Loop({}, true, x) <body = b (int64 i, bool c, float[n, 2] h) => (bool d, float[n, 2] k) {{ {} }}>"
GROWING = " ".join(f"a{n + 1} = Mul(a{n}, b{n}) b{n + 1} = Add(a{n + 1}, two)" for n in range(40))
REFUSED = {
    r"the node 'finder' \(NonZero\): Plait cannot express": "[finder] y = NonZero(x)",
    r"computes 'y' \(Gelu\).* domain 'local'": "y = local.Gelu(x)",
    r"\(Relu\).* attribute 'slope'": "y = Relu<slope=2>(x)",
    r"\(Reshape\).* computed from the model's data": "s = Cast<to=7>(x) y = Reshape(x, s)",
    r"\(Loop\): its data decides": LOOP.format("", "k = Neg(h) m = ReduceMax<keepdims=0>(h) d = Cast<to=9>(m)"),
    r"\(Cast\).* type STRING": "y = Cast<to=8>(x)",
    r"\(Add\).* axis of 2 elements with one of 3": "c = Constant<value_floats=[1., 2., 3.]>() y = Add(x, c)",
    r"\(Transpose\).* 'perm' must be of the type INTS": "y = Transpose<perm=1>(x)",
    "nothing computes 'y' before": "z = Neg(y) y = Neg(z)",
    r"\(ConstantOfShape\).* past the limit": "y = ConstantOfShape(huge)",
    r"\(Expand\).* past the limit": "y = Expand(two, huge)",
    r"\(Range\): it divides a whole number by zero": "z = Sub(two, two) y = Range(z, two, z)",
    r"\(Tile\).* past the limit": "y = Tile(x, huge)",
    r"\(Range\).* past the limit": "m = ReduceProd<keepdims=0>(huge) y = Range(two, m, two)",
    r"\(Unsqueeze\).* 22 axes": "y = Unsqueeze(x, twenty)",
    r"\(Mul\).* past the limits": f"a0 = Shape<end=1>(x) b0 = Identity(a0) {GROWING} y = Identity(a40)",
    "repeat more than 20000 nodes": LOOP.format("", "k = Identity(h) d = Identity(c)"),
}
SETTINGS = {"huge": np.array([10**6] * 2), "two": np.array(2), "twenty": np.arange(20), "true": np.array(True)}


@pytest.mark.parametrize(("message", "body"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_refusal_names_the_node_and_the_cause(message, body):
    with pytest.raises(PlaitError, match=message):
        imported(parsed(f"g (float[n, 2] x) => (float[n, 2] y) {{ {body} }}", **SETTINGS))


def test_a_function_may_not_call_itself_for_ever():
    model = parsed('g (float x) => (float y) { y = local.F(x) } <domain: "local"> F (a) => (b) { b = local.F(a) }')
    with pytest.raises(PlaitError, match="nested more than 24 deep"):
        imported(model)


def test_large_constant_tensors_are_not_computed_while_importing():
    body = "c = ConstantOfShape(shape) r = Range(zero, count, one) t = Tile(r, many) m = ReduceMax(t) f = Cast<to=1>(m)"
    sizes = {"shape": [40000, 40000], "zero": 0, "one": 1, "count": 1000, "many": [10**6]}
    model = parsed(
        f"g (float x) => (float y) {{ {body} y = Sum(x, c, f) }}", **{k: np.array(n) for k, n in sizes.items()}
    )
    imported(parsed("g (float x) => (float y) { y = Neg(x) }"))
    tracemalloc.start()
    try:
        assert imported(model).shape == (40000, 40000)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


@pytest.fixture
def with_external_data(tmp_path):
    """Saves a model in a folder of its own, with these entries for its weights."""
    (folder := tmp_path / "model").mkdir()
    for place in (tmp_path, folder):
        (place / "weights").write_bytes(np.float32([7, 2, 3]).tobytes())

    def save(**entries):
        model = parsed("g (float[2] x) => (float[2] y) { y = Mul(x, w) }")
        tensor = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=value)
        (path := folder / "m.onnx").write_bytes(model.SerializeToString())
        return path

    return save


def test_external_data_comes_from_beside_the_model(with_external_data):
    path = with_external_data(location="weights", offset="4")
    assert C.load_model(path, format=C.ModelFormat.ONNX).eval(np.float32([1, 10])).tolist() == [2, 30]
    with pytest.raises(PlaitError, match="Load the model by its path"):
        C.load_model(path.read_bytes(), format=C.ModelFormat.ONNX)


def test_external_data_comes_from_nowhere_else(with_external_data, tmp_path):
    cases = [
        ("outside the model's folder", {"location": "../weights"}),
        ("outside the model's folder", {"location": str(tmp_path / "weights")}),
        ("no such file", {"location": "absent"}),
        ("ends before", {"location": "weights", "offset": "8"}),
        ("ends before", {"location": "weights", "offset": "-4"}),
    ]
    with suppress(OSError):  # Not every user may make links on Windows.
        (tmp_path / "model" / "link").symlink_to(tmp_path / "weights")
    if (tmp_path / "model" / "link").is_symlink():
        cases.append(("outside the model's folder", {"location": "link"}))
    for message, entries in cases:
        with pytest.raises(PlaitError, match=message):
            C.load_model(with_external_data(**entries), format=C.ModelFormat.ONNX)


@pytest.mark.skipif(sys.platform == "win32", reason="not every user may make links there")
def test_in_a_store_of_links_external_data_lies_beside_the_real_model(with_external_data, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to("../model/m.onnx")
    (snapshot / "stored").symlink_to("../model/weights")
    (snapshot / "unrelated").symlink_to("../weights")
    with_external_data(location="stored")
    assert C.load_model(snapshot / "m.onnx", format=C.ModelFormat.ONNX).eval(np.float32([1, 10])).tolist() == [7, 20]
    for location in "unrelated", "../weights", "../model/weights", str(tmp_path / "model" / "weights"):
        with_external_data(location=location)
        with pytest.raises(PlaitError, match="outside the model's folder"):
            C.load_model(snapshot / "m.onnx", format=C.ModelFormat.ONNX)


@pytest.mark.parametrize("name", ["cntk_custom", "torch_conv_dynamo", "torch_collect_opset13"])
def test_a_damaged_file_loads_or_gives_a_plait_error(name):
    data, rng, refused = (Path(__file__).parent / "recorded" / f"{name}.onnx").read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(data), size=60):
        for damaged in (data[:place], data[:place] + rng.bytes(1) + data[place + 1 :]):
            try:
                C.load_model(damaged, format=C.ModelFormat.ONNX)
            except PlaitError:
                refused += 1
    assert refused >= 60


@pytest.mark.parametrize("formula", ["", "1 +", "1 2", "1 0 /", "os", "0.0 " + "0.0 * " * 20])
def test_a_saved_formula_is_checked(formula):
    with pytest.raises(PlaitError, match=r"formula|limits"):
        ReshapeTo((formula,))
