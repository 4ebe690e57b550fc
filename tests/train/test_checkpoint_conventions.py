"""A restored run goes on by the conventions under which it was saved: the papers', or CNTK's."""

import contextlib

import numpy as np
import pytest
from files.release_0_1 import replay
from train.record import Regression

import cntk
import plait as P

FILES, RESULTS = replay.read_archive("checkpoints")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def warned():
    return pytest.warns(RuntimeWarning, match="saved under CNTK's conventions")


@pytest.mark.parametrize("name", RESULTS)
def test_a_checkpoint_of_release_0_1_resumes_in_plaits_learner(name, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "C", P)
    monkeypatch.setattr(replay, "LEARNERS", replay.LEARNERS | {"sgd": P.sgd, "adagrad": P.adagrad})
    for file in name, f"{name}.ckp":
        (tmp_path / file).write_bytes(FILES[file])
    learner, rate = name.split("-")
    differs = rate in ("plain", "list") and learner not in ("sgd", "classic_momentum")
    for source, copy in (name, "again"), ("again", "once more"):
        run = replay.Training(name)
        run.train([0])  # The step is compiled for the papers' conventions.
        with warned() if differs else contextlib.nullcontext():
            run.trainer.restore_from_checkpoint(tmp_path / source)
        run.trainer.save_checkpoint(tmp_path / copy)
        np.testing.assert_allclose(run.train(range(3, 5)), RESULTS[name]["two steps later"], 1e-5, 1e-6)


def adam(parameters):
    return P.adam(parameters, [0.1, 0.05])


def smoothed(parameters, gradients):
    triples = [(p, g, P.constant(0, p.shape, p.dtype)) for p, g in zip(parameters, gradients, strict=True)]
    return [P.assign(p, p - 0.02 * P.assign(m, 0.5 * m + g)) for p, g, m in triples]


def saved(learner, path):
    """Saves a run after two steps, and returns where it is after four."""
    run = Regression(learner)
    run.train(range(2))
    run.trainer.save_checkpoint(path)
    return run.train(range(2, 4))


@pytest.mark.parametrize(
    "plain, old",
    [
        (adam, lambda p: cntk.adam(p, 0.1, 0.9)),
        (lambda p: P.universal(smoothed, p), lambda p: cntk.universal(smoothed, p)),
    ],
)
def test_each_checkpoint_brings_its_own_conventions(plain, old, tmp_path):
    plain_end, old_end = saved(plain, tmp_path / "plain"), saved(old, tmp_path / "old")
    run = Regression(plain)
    with warned() as caught:
        run.trainer.restore_from_checkpoint(tmp_path / "old")
    assert [x.filename for x in caught] == [__file__]
    assert run.train(range(2, 4)) == old_end
    run.trainer.restore_from_checkpoint(tmp_path / "plain")
    assert run.train(range(2, 4)) == plain_end
    with pytest.raises(P.PlaitError, match="had a plain rate"):
        Regression(old).trainer.restore_from_checkpoint(tmp_path / "plain")


def test_a_run_on_mean_gradients_moves_to_a_plain_learner(tmp_path):
    end = saved(lambda p: cntk.adam(p, 0.1, 0.9, True, 0.999, minibatch_size=P.IGNORE), tmp_path / "old")
    run = Regression(adam)
    run.learner.minibatch_size = P.IGNORE
    run.trainer.restore_from_checkpoint(tmp_path / "old")
    run.trainer.save_checkpoint(tmp_path / "new")
    run = Regression(adam)
    run.trainer.restore_from_checkpoint(tmp_path / "new")
    np.testing.assert_allclose(run.train(range(2, 4)), end, rtol=1e-5)
