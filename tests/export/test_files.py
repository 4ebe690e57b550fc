"""Names, external data, and reading exported files back."""

import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from export.agreement import assert_agrees, assert_same, evaluate, exported, onnx, onnxruntime, random_data, session

import plait as C
from plait._src.cli import main
from plait._src.formats.onnx.export import writing
from plait._src.formats.onnx.running import Runner
from support.failures import check_all_or_nothing


def tagger():
    x = C.sequence.input_variable(20, is_sparse=True, name="words")
    layers = [C.layers.Embedding(30), C.layers.Recurrence(C.layers.GRU(4), True, name="rnn"), C.layers.Dense(3)]
    scores = C.layers.Sequential(layers)(x)
    return C.sequence.gather(scores, C.greater(scores[0], 0), name="kept")


def load(source):
    return C.load_model(source, format=C.ModelFormat.ONNX)


def assert_equal_models(loaded, model):
    data = random_data(model)
    assert_same(evaluate(loaded, dict(zip(loaded.arguments, data.values(), strict=True))), evaluate(model, data), 0)


def test_weights_and_nodes_keep_their_names(tmp_path):
    x = C.input_variable(2, name="W")
    hidden = C.layers.Dense(2, name="layer")(C.layers.Dense(2, name="layer")(x))
    model = C.alias(hidden * C.constant(2, name="gain"), name="result")
    graph = onnx.load(assert_agrees(model, tmp_path)).graph
    weights = {x.name: x.doc_string for x in graph.initializer if x.doc_string}
    assert weights == {**dict.fromkeys(["W_1", "W_2", "b", "b_1"], "parameter"), "gain": "constant"}
    assert [node.name for node in graph.node if not node.name.startswith("plait/")] == ["layer", "layer_1", "result"]


def test_every_node_has_a_name_of_its_own(tmp_path):
    """Without them, ONNX Runtime 1.20 and 1.21 refuse this model."""
    stack = C.layers.For(range(2), lambda: C.layers.Recurrence(C.layers.GRU(4)))
    graph = onnx.load(assert_agrees(stack(C.sequence.input_variable(3)), tmp_path)).graph
    bodies = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    names = [node.name for each in (graph, *bodies) for node in each.node]
    assert len(bodies) == 2 and all(names) and len(set(names)) == len(names)


def test_only_the_users_names_of_nodes_come_back(tmp_path):
    model = C.exp(C.tanh(C.sin(C.input_variable(2)), name="squashed"), name="grown")
    found = C.logging.depth_first_search(load(exported(model, tmp_path, False)), lambda x: isinstance(x, C.Function))
    assert {x.name for x in found} == {"", "squashed", "grown"}


def test_a_dynamic_file_comes_back_as_the_same_function(tmp_path):
    model = tagger()
    path = exported(model, tmp_path)
    for loaded in (load(path), load(path.read_bytes())):
        assert_equal_models(loaded, model)
        assert loaded.words.is_sparse and loaded.rnn.shape == (4,)
        assert [p.name for p in loaded.parameters] == [p.name for p in model.parameters]


def test_a_file_of_the_first_format_still_opens():
    loaded = load(Path(__file__).with_name("running_total_1.onnx"))
    assert loaded.x.has_sequence_axis() and loaded.gain.value.tolist() == [2, 3]
    assert loaded([np.float32([[1, 1], [2, 0]])])[0].tolist() == [[2, 3], [6, 3]]


def test_the_record_of_the_graph_holds_no_weights_and_follows_edits_to_them(tmp_path):
    path = exported(C.layers.Dense(300, init=1, bias=False)(C.input_variable(300)), tmp_path)
    assert path.stat().st_size < 300 * 300 * 4 + 5000
    edited = onnx.load(path)
    (weights,) = (x for x in edited.graph.initializer if x.name == "W")
    weights.raw_data = np.full(300 * 300, 2, np.float32).tobytes()
    assert load(edited.SerializeToString())(np.ones((1, 300), np.float32))[0, 0] == 600


def test_a_graph_that_another_tool_changed_is_read_as_it_stands(tmp_path):
    edited = onnx.load(exported(C.exp(C.input_variable(2)), tmp_path))
    edited.graph.node[0].op_type = "Neg"
    loaded = load(edited.SerializeToString())
    assert np.ravel(loaded.eval({loaded.arguments[0]: np.float32([[1, 2]])})).tolist() == [-1, -2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_cntks_programs_save_and_load(dynamic, tmp_path):
    model = C.layers.Recurrence(C.layers.LSTM(3), initial_state=0.2)(C.sequence.input_variable(2))
    (frames,) = random_data(model, (6,))[model.arguments[0]]
    loaded = load(exported(model, tmp_path, dynamic))
    found = loaded.eval({loaded.arguments[0]: [frames] if dynamic else frames[:, None]})
    assert_same(np.reshape(found, (6, 3)), model([frames])[0])


@pytest.mark.parametrize("by_request", [True, False])
def test_external_weights(by_request, tmp_path, monkeypatch):
    if not by_request:
        monkeypatch.setattr(writing, "LARGEST_INLINE", 2000)
    model = tagger()
    path = exported(model, tmp_path, use_external_files_to_store_parameters=by_request)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert model.E.value.tobytes() in (tmp_path / "model.onnx.data").read_bytes()
    assert_same(Runner(path, model)(data := random_data(model)), evaluate(model, data))
    assert_equal_models(load(path), model)
    with pytest.raises(C.DataError, match="Load the model by its path"):
        load(path.read_bytes())
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(C.DataError, match=r"model\.onnx.*no such file beside the model"):
        load(path)


def save_filled(number):
    model = C.layers.Dense(40, init=number, init_bias=number)(C.input_variable(40, name="x"))
    model.save("m.onnx", C.ModelFormat.ONNX, use_external_files_to_store_parameters=True, dynamic=True)


def test_a_graph_and_its_external_weights_are_replaced_together(tmp_path):
    def read():
        """The weights are external, and the biases are in the graph."""
        rows = np.ones((1, 40), np.float32)
        whole = onnx.load("m.onnx").SerializeToString()
        in_onnx = onnxruntime.InferenceSession(whole).run(None, {"x": rows})[0]
        return [y[0, 0] for y in (in_onnx, session("m.onnx").run(None, {"x": rows})[0], load("m.onnx")(rows))]

    check_all_or_nothing(tmp_path, save_filled, read, lambda found, *_: found in ([41] * 3, [82] * 3))


@pytest.mark.skipif(sys.platform == "win32", reason="not every user may make links there")
def test_a_model_in_a_store_of_links_is_loaded_and_converted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_filled(1)
    Path("blobs").mkdir()
    Path("snapshot").mkdir()
    for name, blob in ("m.onnx", "aaa"), ("m.onnx.data", "bbb"):
        Path(name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    assert load("snapshot/m.onnx")(np.ones((1, 40)))[0, 0] == 41
    CliRunner().invoke(main, ["convert", "snapshot/m.onnx", "m.model"], catch_exceptions=False)
    assert C.load_model("m.model")(np.ones((1, 40)))[0, 0] == 41


def test_a_model_without_inputs(tmp_path):
    (found,) = session(exported(C.constant([1, 3]) * 5, tmp_path, False)).run(None, {})
    assert found.tolist() == [5, 15]


def test_a_refusal_keeps_the_previous_file(tmp_path):
    class Halve(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]

    (path := tmp_path / "model.onnx").write_text("before")
    with pytest.raises(C.UnsupportedError, match=r"(?s)cannot export Halve.*test_files\.py"):
        C.user_function(Halve([C.input_variable(2)])).save(path, C.ModelFormat.ONNX)
    with pytest.raises(C.GraphError, match="never applied"):
        C.layers.Dense(2).save(path, C.ModelFormat.ONNX)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]


def test_the_wrong_format_is_named(tmp_path):
    with pytest.raises(C.DataError, match=r"(?s)it is an ONNX model.*ModelFormat\.ONNX"):
        C.load_model(exported(tagger(), tmp_path))


def test_a_constant_image_comes_back_with_a_free_batch_as_in_cntk(tmp_path):
    image = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    C.image_scaler(image, 1.5, [10, 20, 30]).save(tmp_path / "scaled.onnx", C.ModelFormat.ONNX)
    onnx.checker.check_model(tmp_path / "scaled.onnx", full_check=True)
    loaded = load(tmp_path / "scaled.onnx")
    assert loaded.shape == (C.FreeDimension, 3, 2, 2)
    assert_same(loaded.eval(), image[None] * 1.5 + np.float32([10, 20, 30])[:, None, None])
