"""A session that is stopped between two checkpoints, and started again, ends as one that never stopped."""

import errno
import os

import numpy as np
import pytest
from distributed.scenarios import Interrupted, Stop, interrupt, values, write_corpus
from train.record import LEARNERS

import plait as P


class Averaging(P.UserLearner):
    """Its checkpoint holds nothing but its own state."""

    def __init__(self, parameters):
        super().__init__(parameters, P.learning_parameter_schedule([0.01, 0.005], epoch_size=100))
        self.means = [np.zeros(x.shape, "f4") for x in parameters]

    def update(self, gradients, samples, sweep_end):
        self.means = [0.5 * mean + gradients[x] for x, mean in zip(self.parameters, self.means, strict=True)]
        for parameter, mean in zip(self.parameters, self.means, strict=True):
            parameter.value -= self.learning_rate() * mean

    def create_checkpoint(self):
        return {"means": self.means}

    def restore_from_checkpoint(self, checkpoint):
        self.means = checkpoint["means"]


KINDS = {
    "user": Averaging,
    "universal": lambda parameters: P.universal(smoothed, parameters),
    "noisy": lambda parameters: P.sgd(parameters, [0.1, 0.05], gaussian_noise_injection_std_dev=0.01),
    "blocks": lambda parameters: P.block_momentum_distributed_learner(P.adam(parameters, 0.1, 0.9), 50, 100),
}


def smoothed(parameters, gradients):
    means = [P.constant(np.zeros(x.shape, "f4")) for x in parameters]
    triples = zip(parameters, gradients, means, strict=True)
    return P.combine([P.assign(x, x - 0.001 * P.assign(mean, 0.5 * mean + gradient)) for x, gradient, mean in triples])


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    monkeypatch.delenv("PLAIT_VERIFY")
    write_corpus("small.ctf", 12)


def train(name, make=KINDS["noisy"], writer=None, stops_at=None, preserve_all=False, **reading):
    P.cntk_py.reset_random_seed(1)
    x, y = (P.sequence.input_variable(4, is_sparse=True) for _ in "xy")
    hidden = P.layers.BatchNormalization()(P.dropout(P.layers.Embedding(3)(x), 0.2))
    hidden = P.layers.Recurrence(lambda state, frame: P.tanh(state + frame))(P.sequence.past_value(hidden, time_step=2))
    loss = P.cross_entropy_with_softmax(P.layers.Dense(4)(hidden), y)
    learner = make(loss.parameters)

    def halve(index, *figures):
        learner.reset_learning_rate(learner.learning_rate() / 2)
        return index != stops_at

    streams = {name: P.io.StreamDef(name, 4, is_sparse=True) for name in "xy"}
    source = P.io.MinibatchSource(P.io.CTFDeserializer("small.ctf", streams), max_sweeps=3, **reading)
    P.training_session(
        P.Trainer(None, loss, learner, writer),
        source,
        P.minibatch_size_schedule([18, 24], 100),
        {x: source.streams.x, y: source.streams.y},
        checkpoint_config=P.CheckpointConfig(name, 70, preserve_all=preserve_all),
        cv_config=P.CrossValidationConfig(frequency=70, callback=halve),
    ).train()
    found = np.concatenate([values(loss), *(x.value.ravel() for x in loss.constants)])
    assert np.isfinite(found).all()
    return found.tobytes()


def assert_resumes(updates=7, **options):
    with pytest.raises(Interrupted):
        train("broken", writer=Stop(updates, interrupt), **options)
    # It would be interrupted again if it started from the beginning.
    rest, whole = Stop(1, interrupt), Stop(None, None)
    assert train("broken", writer=rest, **options) == train("unbroken", writer=whole, **options)
    assert rest.total_training_updates() == whole.total_training_updates()


@pytest.mark.parametrize("name", [*LEARNERS, *KINDS])
def test_every_learner_resumes_in_the_middle_of_truncated_sequences(name):
    assert_resumes(make=(LEARNERS | KINDS)[name], truncation_length=3)


@pytest.mark.parametrize(
    "options", [{}, {"randomize": False}, {"preserve_all": True}, {"truncation_length": 1}], ids=str
)
def test_every_way_of_reading_and_saving_resumes(options):
    assert_resumes(**options)


def test_a_compiled_run_resumes(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    assert_resumes(truncation_length=3)


def test_a_run_that_was_told_to_stop_does_not_go_on():
    assert train("run", stops_at=1) == train("run", stops_at=1)


@pytest.mark.parametrize("writes", [2, 3])
def test_a_session_that_fills_the_disk_resumes_from_its_last_checkpoint(writes, monkeypatch):
    room = iter(range(writes))

    def flush(file):
        if not os.path.isdir(file) and next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", flush)
        train("broken")
    assert sorted(os.listdir()) == ["broken", "broken.ckp", "small.ctf"]
    assert train("broken") == train("unbroken")
