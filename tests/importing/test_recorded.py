"""Files that CNTK 2.7 and both of PyTorch's exporters wrote. CNTK's results are recorded beside them."""

from pathlib import Path

import numpy as np
import pytest

import plait as C
from support.onnx_models import assert_agrees, evaluated, imported, in_runtime, onnx, random_feed

RECORDED = Path(__file__).parent / "recorded"


def recorded(pattern):
    return pytest.mark.parametrize("path", sorted(RECORDED.glob(pattern)), ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


@recorded("cntk_*.onnx")
def test_what_cntk_exported_gives_what_cntk_computed(path):
    function, name = C.load_model(path, format=C.ModelFormat.ONNX), path.stem.removeprefix("cntk_")
    with np.load(RECORDED / "cntk_results.npz") as results:
        x, y = results[f"{name}.x"], results[f"{name}.y"]
    assert function.arguments[0].dynamic_axes == function.outputs[0].dynamic_axes == ()
    np.testing.assert_allclose(
        evaluated(function, {"x": x})[-1], y, rtol=1e-4, atol=1e-5
    )  # CNTK's files omit a normalisation's epsilon.


@recorded("torch_*.onnx")
def test_what_pytorch_exported_runs_at_any_size_and_survives_both_formats(path, tmp_path):
    model, rng = onnx.load(path), np.random.default_rng(0)
    function = imported(model)
    function.save(tmp_path / "saved.model")
    function.save(tmp_path / "again.onnx", C.ModelFormat.ONNX, dynamic=True)
    assert_agrees(model, random_feed(model, rng, batch=1, time=3), function)
    assert_agrees(model, feed := random_feed(model, rng, batch=4, time=9), C.load_model(tmp_path / "saved.model"))
    again = in_runtime(onnx.load(tmp_path / "again.onnx"), feed)
    np.testing.assert_allclose(again[0], in_runtime(model, feed)[0], atol=1e-5)


@pytest.mark.parametrize("name", ["gru_dynamo", "attn_opset20", "collect_opset13"])
def test_gradients_agree_with_differences_in_onnx_runtime(name, backend):
    model, rng = onnx.load(RECORDED / f"torch_{name}.onnx"), np.random.default_rng(1)
    function, feed = imported(model), random_feed(model, rng, batch=2, time=4)
    gradients = C.reduce_sum(function * function).grad({function.arguments[0]: feed["x"]}, function.parameters)
    directions = {p.name: rng.standard_normal(p.shape).astype(np.float32) for p in function.parameters}

    def loss(step):
        moved = onnx.ModelProto.FromString(model.SerializeToString())
        for tensor in (each for each in moved.graph.initializer if each.name in directions):
            array = onnx.numpy_helper.to_array(tensor) + np.float32(step) * directions[tensor.name]
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        return np.square(in_runtime(moved, feed)[0], dtype=np.float64).sum()

    slope = sum((gradients[p] * directions[p.name]).sum() for p in function.parameters)
    assert slope == pytest.approx((loss(1e-3) - loss(-1e-3)) / 2e-3, rel=5e-3)


def test_a_classifier_trains_with_ordinary_labels():
    function = C.load_model(RECORDED / "torch_lstm_opset9.onnx", format=C.ModelFormat.ONNX)
    (x,), labels = function.arguments, C.input_variable(3)
    assert (x.shape, function.shape) == ((C.FreeDimension, 8), (3,))
    data = np.random.default_rng(0).standard_normal((12, 5, 8)).astype(np.float32)
    feed = {x: data, labels: np.eye(3, dtype=np.float32)[data[:, -1, :3].argmax(1)]}
    loss = C.cross_entropy_with_softmax(function, labels)
    before, trainer = loss.eval(feed).mean(), C.Trainer(function, loss, C.adam(function.parameters, 0.03, 0.9))
    for _ in range(120):
        trainer.train_minibatch(feed)
    assert loss.eval(feed).mean() < before / 3


@pytest.mark.parametrize("cell", [C.layers.LSTM, C.layers.GRU])
def test_a_ragged_export_is_read_from_its_operators_once_its_metadata_is_gone(cell, tmp_path):
    x = C.sequence.input_variable(3, name="x")
    states = C.layers.Recurrence(cell(4), go_backwards=True, initial_state=0.3)(C.sequence.past_value(x, time_step=2))
    pooled = C.sequence.reduce_max(states) + C.sequence.last(states)
    C.combine(C.sequence.softmax(states), pooled).save(tmp_path / "m.onnx", C.ModelFormat.ONNX, dynamic=True)
    model = onnx.load(tmp_path / "m.onnx")
    del model.metadata_props[:]
    padded = np.random.default_rng(0).standard_normal((5, 3, 3)).astype(np.float32)
    assert_agrees(model, {"x": padded, "x_lengths": np.array([2, 5, 1])})
