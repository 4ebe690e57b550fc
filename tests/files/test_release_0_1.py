"""Files that release 0.1 saved open, and give the results and gradients that it got from them."""

import numpy as np
import pytest
from files.release_0_1 import replay

import cntk
import plait

MODELS, MODEL_RESULTS = replay.read_archive("models")
EXPORTS, EXPORT_RESULTS = replay.read_archive("onnx")
CHECKPOINTS, CHECKPOINT_RESULTS = replay.read_archive("checkpoints")
COMPILED = ["unary", "binary", "exact", "loops"]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def assert_same(got, stored, label):
    """NaNs and infinities must be in the same places."""
    if isinstance(stored, list):
        for sequence, stored_sequence in zip(got, stored, strict=True):
            assert_same(sequence, stored_sequence, label)
        return
    want = replay.from_json(stored)
    rtol, atol = (1e-4, 1e-5) if want.dtype == np.float32 else (1e-9, 1e-12)
    np.testing.assert_allclose(got, want, rtol, atol, err_msg=label, strict=True)


def assert_same_outputs(model, recorded):
    for got, output in zip(replay.outputs(model, recorded["inputs"]), recorded["outputs"], strict=True):
        assert_same(got, output["value"], output["label"])


def assert_same_gradients(model, recorded, labels=None):
    for position, output in enumerate(recorded["outputs"]):
        if output["gradients"] and (labels is None or output["label"] in labels):
            found = replay.gradients(model, recorded["inputs"], position, output["gradients"])
            for key, stored in output["gradients"].items():
                assert_same(found[key], stored, f"the gradient of {output['label']} for {key}")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_results(name):
    model = plait.load_model(MODELS[name])
    assert_same_outputs(model, MODEL_RESULTS[name])
    assert_same_gradients(model, MODEL_RESULTS[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_meaning_when_saved_again(name, tmp_path):
    cntk.load_model(MODELS[name]).save(tmp_path / "again.model")
    model = plait.load_model(tmp_path / "again.model")
    assert_same_outputs(model, MODEL_RESULTS[name])
    assert_same_gradients(model, MODEL_RESULTS[name])


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_model_gives_the_same_results(name, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    model = plait.load_model(MODELS[name])
    assert_same_outputs(model, MODEL_RESULTS[name])
    assert_same_gradients(model, MODEL_RESULTS[name], labels={"log", "element_divide", "max", "running maximum"})


@pytest.mark.parametrize("name", EXPORTS)
def test_an_onnx_file_gives_back_its_graph(name, tmp_path):
    pytest.importorskip("onnx")
    model = plait.load_model(EXPORTS[name], format=plait.ModelFormat.ONNX)
    assert_same_outputs(model, EXPORT_RESULTS[name])
    assert_same_gradients(model, EXPORT_RESULTS[name])
    model.save(tmp_path / "again.onnx", plait.ModelFormat.ONNX, dynamic=True)
    assert_same_outputs(plait.load_model(tmp_path / "again.onnx", format=plait.ModelFormat.ONNX), EXPORT_RESULTS[name])


def restored(name, path):
    run = replay.Training(name)
    assert run.trainer.restore_from_checkpoint(path) == {"step": 3}
    assert run.train([]) == CHECKPOINT_RESULTS[name]["saved"]
    return run


def assert_resumes(name, folder):
    for file in name, f"{name}.ckp":
        (folder / file).write_bytes(CHECKPOINTS[file])
    run = restored(name, folder / name)
    run.trainer.save_checkpoint(folder / "again", {"step": 3})
    for resumed in run, restored(name, folder / "again"):
        np.testing.assert_allclose(resumed.train(range(3, 5)), CHECKPOINT_RESULTS[name]["two steps later"], 1e-5, 1e-6)


@pytest.mark.parametrize("name", CHECKPOINT_RESULTS)
def test_a_checkpoint_resumes_and_can_be_saved_again(name, tmp_path):
    assert_resumes(name, tmp_path)


def test_a_checkpoint_resumes_when_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    assert_resumes("adam-plain", tmp_path)
