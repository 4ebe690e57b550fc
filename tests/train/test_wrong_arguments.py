"""A wrong argument to training, or to what feeds it, is refused by name before any work is done."""

import numpy as np
import pytest

import plait as P
from plait import kaldi

X, Y = np.ones((4, 2), np.float32), np.ones((4, 1), np.float32)


def fit(**options):
    P.fit(P.layers.Dense(1), X, Y, progress=False, **options)


def session(**options):
    model = P.layers.Dense(1)(P.input_variable(2))
    trainer = P.Trainer(model, P.squared_error(model, P.input_variable(1)), P.sgd(model.parameters, 0.1))
    P.training_session(trainer, (X, Y), 2, None, max_samples=4, **options)


def source():
    return P.io.MinibatchSourceFromData({"x": X})


def network():
    return kaldi.from_config("input-node name=input dim=1\noutput-node name=output input=input")


MISTAKES = [
    (lambda: fit(learning_rate=[0.1, -1]), "learning_rate cannot be"),
    (lambda: fit(learning_rate=np.float32(-1)), "learning_rate cannot be"),
    (lambda: fit(learner=P.sgd), "must take the parameters alone"),
    (lambda: fit(seed=None), "seed must be a whole number"),
    (lambda: fit(seed=-1), "seed must be at least 0"),
    (lambda: fit(clip_norm="1"), "clip_norm must be a number"),
    (lambda: fit(callback=3), "callback must be a function"),
    (lambda: P.History(P.layers.Dense(1)).best_epoch, "no epoch"),
    (lambda: session(checkpoint_config="run"), "checkpoint_config must be a CheckpointConfig"),
    (lambda: session(cv_config=(X, Y)), "cv_config must be a CrossValidationConfig"),
    (lambda: session(test_config=(X, Y)), "test_config must be a TestConfig"),
    (lambda: P.CrossValidationConfig((X, Y), callback=3), "callback must be a function"),
    (lambda: P.CheckpointConfig(3), "must be a string or a path"),
    (lambda: P.logging.ProgressPrinter(first=None), "first minibatches"),
    (lambda: P.logging.TrainingSummaryProgressCallback(1, None), "callback must be a function"),
    (lambda: P.logging.log_number_of_parameters(3), "needs a model"),
    (lambda: P.io.MinibatchSource([], trace_level=None), "trace_level must be"),
    (lambda: source().next_minibatch(2, "2"), "count of partitions"),
    (lambda: source().restore_from_checkpoint(None), "not the state"),
    (lambda: P.io.sequence_to_cntk_text_format(0, [1]), "must be a dict"),
    (lambda: P.io.sequence_to_cntk_text_format(0, {"a": 3}), "an entry for each step"),
    (lambda: P.io.transforms.color("1"), "brightness_radius must be a number"),
    (lambda: P.datasets.read_idx(3), "must be a string or a path"),
    (lambda: P.datasets.load_mnist(None), "must be a string or a path"),
    (lambda: P.datasets.load_cifar(None), "must be a string or a path"),
    (lambda: kaldi.load(None), "must be a string or a path"),
    (lambda: kaldi.load_denominator(None), "must be a string or a path"),
    (lambda: network().update_from(network()), "needs a Function"),
    (lambda: P.misc.convert(3, callable, abs), "only a Function"),
    (lambda: P.misc.convert(P.layers.Dense(1), "Dense", abs), "filter must be a function"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_the_message_names_the_argument(call, message):
    with pytest.raises(P.PlaitError, match=message):
        call()
