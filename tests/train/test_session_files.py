"""Which checkpoint a session resumes from, and what it then does and leaves undone."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from train.record import Regression, numbers

import plait as P
from plait._src.formats.dictionary import read_dictionary, write_dictionary

X, Y = numbers(10, 3), np.eye(2)[np.arange(10) % 3 % 2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


class Watcher(P.logging.ProgressWriter):
    """Notes each minibatch by its number, and each summary. It presses Ctrl-C after the minibatch `last`."""

    def __init__(self, last=None):
        super().__init__()
        self.last, self.minibatches, self.summaries = last, [], []

    def on_training_update_end(self):
        self.minibatches.append(self.total_training_updates())
        if self.minibatches[-1] == self.last:
            raise KeyboardInterrupt

    def on_write_training_summary(self, samples, updates, summaries, loss, metric, elapsed):
        self.summaries.append((summaries, samples, updates, loss))


def train(name, samples=60, last=None, validation=None, frequency=10, summaries=None, **options):
    """In minibatches of 5."""
    run = Regression("adam", watcher := Watcher(last))
    saving = P.CheckpointConfig(name, frequency, **options)
    with suppress(KeyboardInterrupt):
        P.training_session(run.trainer, (X, Y), 5, None, summaries, samples, saving, validation).train()
    watcher.values = run.values()
    return watcher


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def copy(name, new_name):
    for suffix in "", ".ckp":
        shutil.copy(name + suffix, new_name + suffix)


def remove_labels():
    """Make the checkpoints those that CNTK and Plait 0.1 write."""
    for path in Path().glob("*.ckp"):
        state = read_dictionary(path)
        del state["plait_parameters_checksum"]
        state["ExternalState"] = {key: x for key, x in state["ExternalState"].items() if "session" not in key}
        write_dictionary(state, path)


@pytest.mark.parametrize("preserve_all", [False, True])
def test_a_run_whose_name_continues_this_one_is_left_alone(preserve_all):
    train("lstm2", 30)
    before = contents()
    assert train("lstm", last=7, preserve_all=preserve_all).minibatches[0] == 1
    resumed = train("lstm", preserve_all=preserve_all)
    assert resumed.minibatches[0] == 7 and before.items() <= contents().items()
    assert os.path.exists("lstm02") == preserve_all
    assert resumed.values == train("unbroken").values


@pytest.mark.parametrize("restore", [False, True])
def test_a_checkpoint_that_another_run_preserves_is_not_taken_over(restore):
    train("lstm", preserve_all=True)
    with pytest.raises(P.DataError, match="the session named 'lstm'"):
        train("lstm2", restore=restore)


def test_a_longer_run_resumes_from_its_newest_checkpoint_and_not_from_the_former_end():
    train("run", 20, preserve_all=True)
    train("run", last=9, preserve_all=True)
    assert train("run", preserve_all=True).minibatches[0] == 9


def test_a_run_that_started_afresh_does_not_resume_the_one_before():
    train("run", preserve_all=True)
    train("run", last=5, preserve_all=True, restore=False)
    for path in Path().iterdir():
        os.utime(path, (0, 0))
    assert train("run", preserve_all=True).minibatches[0] == 5


def test_a_numbered_checkpoint_that_is_copied_to_the_plain_name_is_gone_back_to():
    train("run", preserve_all=True)
    copy("run1", "run")
    assert train("run", last=7, preserve_all=True).minibatches[0] == 5
    assert train("run", preserve_all=True).minibatches[0] == 7


def test_checkpoints_without_labels_are_told_by_their_counts():
    train("run", last=7, preserve_all=True)
    train("other2")
    remove_labels()
    assert train("run", preserve_all=True).values == train("unbroken").values
    with pytest.raises(P.DataError, match="cannot tell whether 'other2'"):
        train("other", preserve_all=True)
    assert len(train("other").minibatches) == 12


def test_a_missing_or_damaged_state_is_not_passed_over():
    train("plain", last=5)
    os.remove("plain.ckp")
    with pytest.raises(P.DataError, match=r"\.ckp file.*is missing"):
        train("plain")
    train("run", last=7, preserve_all=True)
    Path("run0.ckp").write_bytes(b"x")
    assert train("run", last=7, preserve_all=True).minibatches == [7]
    Path("run2.ckp").write_bytes(b"x")
    with pytest.raises(P.DataError, match=r"run2\.ckp"):
        train("run", preserve_all=True)


def test_a_checkpoint_that_a_kill_left_half_renamed_is_put_in_place():
    train("run", last=5, preserve_all=True)
    os.rename("run1.ckp", ".run1.ckp.pending")
    assert train("run", preserve_all=True).minibatches[0] == 5
    assert os.path.exists("run1.ckp") and not list(Path().glob(".*"))


def test_files_of_two_checkpoints_are_not_restored_together():
    train("run", preserve_all=True)
    shutil.copy("run1.ckp", "run.ckp")
    with pytest.raises(P.DataError, match="saved with other parameters"):
        Regression("adam").trainer.restore_from_checkpoint("run")


@pytest.mark.parametrize("preserve_all", [False, True])
@pytest.mark.parametrize("frequency", [20, 25, None])
@pytest.mark.parametrize("fails_at", range(3))
def test_each_cross_validation_is_finished_once(fails_at, frequency, preserve_all):
    def run(name, failures):
        finished = []

        def callback(index, *figures):
            if len(finished) in failures:
                failures.clear()
                raise KeyboardInterrupt
            finished.append(index)

        validation = P.CrossValidationConfig(callback=callback, frequency=frequency)
        for _ in range(3):
            train(name, validation=validation, frequency=5, preserve_all=preserve_all)
        return finished

    assert run("broken", [fails_at]) == run("unbroken", []) == {20: [0, 1, 2], 25: [0, 1, 2], None: [0]}[frequency]


def test_a_stop_by_cross_validation_holds_until_the_limit_changes(capsys):
    answers = iter([False, True, True, True])
    validation = P.CrossValidationConfig(callback=lambda *_: next(answers), frequency=20)
    assert len(train("run", validation=validation).minibatches) == 4
    assert not train("run", validation=validation).minibatches
    assert "change max_samples" in capsys.readouterr().err
    assert len(train("run", 80, validation=validation).minibatches) == 12


def test_summaries_go_on_as_in_the_unbroken_run():
    first, second = train("run", last=5, summaries=15), train("run", summaries=15)
    assert first.summaries + second.summaries == train("unbroken", summaries=15).summaries


def test_a_resumed_criterion_returns_the_whole_history():
    def history(name, epochs):
        run, saving = Regression("sgd"), P.CheckpointConfig(name, 10)
        found = run.loss.train((X, Y), 5, parameter_learners=run.learner, max_epochs=epochs, callbacks=[saving])
        return [(epoch.loss, epoch.samples) for epoch in found.epoch_summaries]

    history("run", 2)
    assert history("run", 3) == history("run", 3) == history("unbroken", 3)


def test_a_minibatch_that_ctrl_c_stopped_is_read_again(monkeypatch):
    def interrupt(data):
        raise KeyboardInterrupt

    run = Regression("adam")
    session = P.training_session(run.trainer, (X, Y), 5, None, max_samples=60)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run.trainer, "train_minibatch", interrupt)
        session.train()
    session.train()
    assert run.values() == train("unbroken").values


class Forgetful(P.io.UserMinibatchSource):
    stream, left = P.io.StreamInformation("n", 0, "dense", np.float32, (1,)), 5

    def stream_infos(self):
        return [self.stream]

    def next_minibatch(self, num_samples, number_of_workers, worker_rank, device=None):
        if not self.left:
            return {}
        self.left -= 1
        return {self.stream: P.io.MinibatchData(P.Value(np.ones((1, 1), "f")), 1, 1, False)}


def forgetful_session(samples, **options):
    x, w = P.input_variable(1), P.parameter(1)
    trainer = P.Trainer(None, (x * w, x * w), P.sgd([w], 1))
    return P.training_session(trainer, Forgetful(), 1, {x: Forgetful.stream}, max_samples=samples, **options)


def test_a_source_without_a_position_is_not_resumed_from_its_start():
    forgetful_session(2, checkpoint_config=P.CheckpointConfig("run")).train()
    with pytest.raises(P.DataError, match="Forgetful saves no position"):
        forgetful_session(4, checkpoint_config=P.CheckpointConfig("run")).train()


def test_a_source_that_was_not_rewound_gives_no_error_rate_of_zero():
    with pytest.raises(P.DataError, match="no data to measure"):
        forgetful_session(4, cv_config=P.CrossValidationConfig(Forgetful(), 2)).train()
