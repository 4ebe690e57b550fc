"""A copy that is made after programs have been compiled shares nothing with its original."""

import copy
import pickle

import numpy as np
import pytest
from train.record import Regression

import plait as P


@pytest.fixture(params=[copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def duplicate(request, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    return request.param


def test_a_copied_model_keeps_its_values(duplicate):
    run, data = Regression("adam"), np.ones((2, 3))
    expected, twin = run.model(data), duplicate(run.model)
    run.train(range(2))
    np.testing.assert_array_equal(twin(data), expected)


def test_a_copied_run_goes_on_as_the_original_does(duplicate):
    def go_on(run, steps):
        run.train(steps)
        run.learner.update({x: np.ones(x.shape) for x in run.learner.parameters}, 2)
        return (
            run.values(),
            run.trainer.test_minibatch(run.minibatch(0)),
            run.evaluator.test_minibatch(run.minibatch(1)),
        )

    run = Regression("adam")
    run.evaluator = P.Evaluator(run.loss)
    go_on(run, range(2))
    twin = duplicate(run)
    assert go_on(run, range(2, 5)) == go_on(twin, range(2, 5))


def test_a_distributed_trainer_refuses_to_be_copied(duplicate):
    run = Regression("adam")
    trainer = P.Trainer(run.model, run.loss, P.train.distributed.block_momentum_distributed_learner(run.learner, 8))
    with pytest.raises(P.PlaitError, match="cannot be copied"):
        duplicate(trainer)
