"""A model that is imported and exported again can be fed like the original."""

import numpy as np
import pytest
from click.testing import CliRunner

import plait as P
from plait._src.cli import main
from support.onnx_models import exported, imported, in_runtime, onnx, parsed

TYPES = ["float", "double", "float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
RECOGNISER = """g (int64 rate, float[2, rows, 3] state, uint8[rows, time, 3] audio, bool[?] unused)
    => (float16[rows, frames, 3] scores, float[2, rows, 3] new_state, int64 rate, float[2, rows, 3] new_state)
    { f = Cast<to=1>(audio) p = MatMul(f, weight) scores = Cast<to=10>(p) new_state = MatMul(state, weight) }"""
FEED = {
    "rate": np.array(8000),
    "state": np.ones((2, 4, 3), np.float32),
    "audio": np.arange(60, dtype=np.uint8).reshape(4, 5, 3) * 4,
    "unused": np.array([True]),
}


def recogniser():
    model = parsed(RECOGNISER, weight=np.eye(3, dtype=np.float32))
    onnx.helper.set_model_props(model, {"alphabet": "a\nß", "sample_rate": "8000"})
    model.doc_string, model.domain, model.model_version = "Hears.", "org.example", -3
    return model


def interface(model):
    metadata = {entry.key: entry.value for entry in model.metadata_props if not entry.key.startswith("plait.")}
    return [*model.graph.input], [*model.graph.output], metadata, model.doc_string, model.domain, model.model_version


def assert_replaces(new, old, feed):
    onnx.checker.check_model(new, full_check=True)
    assert interface(new) == interface(old)
    for got, want in zip(in_runtime(new, feed), in_runtime(old, feed), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("kind", TYPES)
def test_element_types(kind, tmp_path):
    model = parsed(f"g ({kind}[n, 2] x) => ({kind}[2, n] y) {{ y = Transpose(x) }}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    ends = [np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)] if dtype.kind in "iu" else [0, 1.5]
    assert_replaces(exported(imported(model), tmp_path), model, {"x": np.array([ends] * 3, dtype)})


def through_a_model_file(function, folder):
    function.save(folder / "saved.model")
    return P.load_model(folder / "saved.model")


TRIPS = {
    "at once": lambda function, folder: function,
    "a model file": through_a_model_file,
    "a clone": lambda function, folder: function.clone("freeze"),
    "its outputs": lambda function, folder: P.combine(function.outputs),
    "an export": lambda function, folder: imported(exported(function, folder)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("trip", TRIPS.values(), ids=TRIPS)
def test_names_order_sizes_and_metadata(trip, dynamic, tmp_path):
    function = trip(imported(recogniser()), tmp_path)
    assert_replaces(exported(function, tmp_path, dynamic), recogniser(), FEED)


def test_through_the_command(tmp_path):
    onnx.save(recogniser(), tmp_path / "a.onnx")
    for source, target in ("a.onnx", "b.model"), ("b.model", "b.onnx"), ("b.onnx", "c.onnx"):
        result = CliRunner().invoke(main, ["convert", str(tmp_path / source), str(tmp_path / target)])
        assert result.exit_code == 0, result.output
    assert_replaces(onnx.load(tmp_path / "c.onnx"), recogniser(), FEED)


def classifier():
    model = parsed(
        "g (uint8[rows, 2] x) => (float[1, 2] y) { [hidden] h = Cast<to=1>(x) y = MatMul(h, w) }",
        w=np.eye(2, dtype=np.float32),
    )
    onnx.helper.set_model_props(model, {"labels": "cat dog"})
    return imported(model)


def test_a_new_head_keeps_the_inputs_and_drops_the_metadata(tmp_path):
    model = exported(P.layers.Dense(5, name="y")(classifier().hidden), tmp_path, dynamic=False)
    expected = parsed("g (uint8[rows, 2] x) => (float[rows, 5] y) {}")
    assert interface(model) == interface(expected)


def test_a_replaced_input_is_described_as_it_is(tmp_path):
    function = classifier()
    function = function.clone("share", {function.arguments[0]: P.input_variable(2, name="x")})
    expected = parsed("g (float[batch, 2] x) => (float[batch, 2] y) {}")
    assert interface(exported(function, tmp_path))[:2] == interface(expected)[:2]


def test_outputs_of_two_models_with_one_name_stay_apart(tmp_path):
    first, second = (imported(parsed(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}")) for op in ("Neg", "Abs"))
    model = exported(P.combine(first, second(first.arguments[0])), tmp_path)
    assert [y.tolist() for y in in_runtime(model, {"x": np.float32([2])})] == [[-2], [2]]


def test_metadata_that_was_added_to_an_export_and_its_ids(tmp_path):
    words = P.sequence.input_variable(6, is_sparse=True, name="words")
    P.layers.Embedding(2, name="y")(words).save(tmp_path / "a.model")
    assert (
        CliRunner().invoke(main, ["convert", str(tmp_path / "a.model"), str(tmp_path / "a.onnx"), "--ids"]).exit_code
        == 0
    )
    model = onnx.load(tmp_path / "a.onnx")
    model.metadata_props.add(key="vocabulary", value="6")
    function = imported(model)
    assert function.arguments[0].is_sparse
    assert_replaces(
        exported(function, tmp_path), model, {"words": np.array([[5], [1]]), "words_lengths": np.array([2])}
    )
