import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from train.record import LEARNERS, Regression, numbers

import plait as P
from plait._src.formats.dictionary import read_dictionary, write_dictionary
from support.failures import check_all_or_nothing

DATA = Path(__file__).parent / "data"
RECORDED = json.loads((DATA / "learners.json").read_text())


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_resumes_exactly(name, tmp_path):
    first, second = Regression(name), Regression(name)
    first.train(range(3))
    first.learner.reset_learning_rate(P.learning_parameter_schedule([0.3, 0.2], epoch_size=4))
    external = {"epoch": 3, "nested": {"list": [1.5, "two"]}}
    first.trainer.save_checkpoint(tmp_path / "saved", external)
    assert second.trainer.restore_from_checkpoint(tmp_path / "saved") == external
    assert second.train(range(3, 7)) == first.train(range(3, 7))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["saved", "saved.ckp"]


def test_dropout_noise_and_running_statistics_resume_exactly(backend, tmp_path):
    def build():
        x = P.input_variable(4)
        model = P.layers.Sequential([P.layers.Dense(6), P.layers.BatchNormalization(), P.layers.Dropout(0.5)])(x)
        learner = P.momentum_sgd(model.parameters, 0.1, 0.9, gaussian_noise_injection_std_dev=0.01)
        return P.Trainer(model, P.reduce_sum(P.tanh(model)), learner)

    def train(trainer):
        for step in range(3):
            trainer.train_minibatch(numbers(5, 4, seed=step))
        return trainer.model.eval(numbers(2, 4))

    first, second = build(), build()
    train(first)
    first.save_checkpoint(tmp_path / "saved")
    second.restore_from_checkpoint(tmp_path / "saved")
    expected = train(first)
    np.testing.assert_array_equal(train(second), expected)
    first.restore_from_checkpoint(tmp_path / "saved")
    np.testing.assert_array_equal(train(first), expected)


@pytest.mark.parametrize("file, name", [("cntk_adam", "adam"), ("cntk_rmsprop", "rmsprop"), ("format_1_adam", "adam")])
def test_stored_checkpoints_resume(file, name):
    run = Regression(name)
    assert run.trainer.restore_from_checkpoint(DATA / file) == {"step": 3}
    np.testing.assert_allclose(run.train(range(3, 6)), RECORDED[f"{name}, plain"], rtol=1e-7)


def plain_adam_run():
    x, w = P.input_variable(2), P.parameter(2, init=1)
    trainer = P.Trainer(None, P.squared_error(x * w, x * x), P.adam([w], 0.1))

    def train(steps):
        for step in steps:
            trainer.train_minibatch({x: np.arange(2 * step + 2).reshape(-1, 2)})
        return w.value

    return trainer, train


def test_a_stored_checkpoint_of_a_plain_rate_resumes():
    """The file has the first three steps."""
    trainer, train = plain_adam_run()
    trainer.restore_from_checkpoint(DATA / "format_2_adam")
    np.testing.assert_allclose(train(range(3, 6)), plain_adam_run()[1](range(6)), rtol=1e-6)


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_writes_what_cntk_writes(name, tmp_path):
    run = Regression(name)
    run.train(range(3))
    run.trainer.save_checkpoint(tmp_path / "saved", {"step": 3})
    files = tmp_path / "saved", DATA / f"cntk_{name}"
    ours, theirs = (read_dictionary(f"{file}.ckp") for file in files)
    states = [x["Learners"][0].pop("smoothed_gradients") for x in (ours, theirs)]
    for got, want in zip(*states, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-7, strict=True)
    for saved in ours, theirs:
        del saved["Learners"][0]["noise_injection_seed"], saved["Learners"][0]["master_parameter_updated"]
    del ours["plait_parameters_checksum"]
    assert ours == theirs
    ours, theirs = ([(x.name, x.shape) for x in P.load_model(file).outputs] for file in files)
    assert ours == theirs


def test_a_checkpoint_is_all_or_nothing(tmp_path):
    runs, resumed = {1: Regression("adam"), 2: Regression("adam")}, Regression("adam")
    for steps, run in runs.items():
        run.train(range(steps))

    def read():
        P.load_model("saved")
        return resumed.trainer.restore_from_checkpoint("saved")["steps"], resumed.values()

    check_all_or_nothing(tmp_path, lambda steps: runs[steps].trainer.save_checkpoint("saved", {"steps": steps}), read)


def test_a_state_that_cannot_be_stored_leaves_nothing(tmp_path):
    with pytest.raises(P.ArgumentError, match="cannot store"):
        Regression("adam").trainer.save_checkpoint(tmp_path / "saved", {"unstorable": object()})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["saved", "saved.ckp"])
def test_any_damaged_byte_is_refused_and_changes_nothing(file, tmp_path):
    run, path = Regression("adam"), tmp_path / file
    run.train([0])
    run.trainer.save_checkpoint(tmp_path / "saved", {"step": 1})
    whole, expected = path.read_bytes(), run.train([1])
    ends = [*range(60), *range(len(whole) - 60, len(whole))]
    for place in [*ends, *range(0, len(whole), 37)]:
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(P.DataError, match=f"{file}'"):
                run.trainer.restore_from_checkpoint(tmp_path / "saved")
    assert run.values() == expected


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_private_checkpoint_stays_private(tmp_path):
    trainer = Regression("sgd").trainer
    trainer.save_checkpoint(tmp_path / "saved")
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    trainer.save_checkpoint(tmp_path / "saved")
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda saved: saved["Learners"].append({}), "holds 2 learners"),
        (lambda saved: saved.pop("Learners"), "lacks the entry 'Learners'"),
        (lambda saved: saved["Learners"][0].pop("smoothed_count"), "lacks the entry 'smoothed_count'"),
        (lambda saved: saved["Learners"][0].update(sample_count=[]), "malformed"),
        (lambda saved: saved["Learners"][0]["smoothed_gradients"].pop(), "has 1 parameters"),
        (lambda saved: saved["Learners"][0]["smoothed_gradients"].reverse(), "keeps 4 numbers for .*'W'"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(change, words, tmp_path):
    shutil.copy(DATA / "cntk_adam", tmp_path / "saved")
    change(saved := read_dictionary(DATA / "cntk_adam.ckp"))
    write_dictionary(saved, tmp_path / "saved.ckp")
    run = Regression("adam")
    with pytest.raises(P.DataError, match=f"saved.ckp.*{words}"):
        run.trainer.restore_from_checkpoint(tmp_path / "saved")
    assert run.train([0]) == Regression("adam").train([0])
