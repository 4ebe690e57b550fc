import numpy as np
import pytest
from train.record import Regression

import plait as P


def built_in(parameters):
    return P.momentum_sgd(parameters, 0.02, 0.5)


def as_graph(parameters):
    def update(parameters, gradients):
        velocities = [P.constant(0, p.shape, p.dtype) for p in parameters]
        triples = zip(parameters, gradients, velocities, strict=True)
        return P.combine([P.assign(p, p - P.assign(v, 0.5 * v + 0.02 * g)) for p, g, v in triples])

    return P.universal(update, parameters)


class InPython(P.UserLearner):
    def __init__(self, parameters, as_numpy=True):
        super().__init__(parameters, P.learning_parameter_schedule(0.02), as_numpy)
        self.velocities, self.calls = [np.zeros(p.shape) for p in self.parameters()], []

    def update(self, gradient_values, training_sample_count, sweep_end):
        for n, p in enumerate(self.parameters):
            assert isinstance(gradient_values[p], np.ndarray if self.as_numpy else P.NDArrayView)
            mean = gradient_values[p].asarray() / training_sample_count
            self.velocities[n] = 0.5 * self.velocities[n] + self.learning_rate() * mean
            p.value = p.value - self.velocities[n]
        self.calls.append((training_sample_count, sweep_end))
        return True

    def create_checkpoint(self):
        return super().create_checkpoint() | {"velocities": self.velocities}

    def restore_from_checkpoint(self, checkpoint):
        super().restore_from_checkpoint(checkpoint)
        self.velocities = list(checkpoint["velocities"])


@pytest.mark.parametrize("learner", [as_graph, InPython, lambda p: InPython(p, as_numpy=False)])
def test_equals_the_built_in_learner_across_a_checkpoint(learner, backend, tmp_path):
    first, second = Regression(learner), Regression(learner)
    first.train(range(3))
    first.trainer.save_checkpoint(tmp_path / "saved")
    second.trainer.restore_from_checkpoint(tmp_path / "saved")
    np.testing.assert_allclose(second.train(range(3, 5)), Regression(built_in).train(range(5)), rtol=1e-7)
    assert second.trainer.total_number_of_samples_seen == 14


def test_each_kind_of_learner_gets_its_own_gradients():
    run, expected = Regression(built_in), Regression(built_in).train(range(3))
    user = InPython([run.bias])
    run.trainer = P.Trainer(None, run.loss, [user, as_graph([run.weights])])
    np.testing.assert_allclose(run.train(range(3)), expected, rtol=1e-7)
    assert user.calls == [(2, False), (3, True), (4, False)]


def test_a_graph_learner_updates_alone():
    w = P.parameter((), init=1)
    learner = as_graph([w])
    for _ in range(2):
        learner.update({w: 10}, 1)
    assert w.value == pytest.approx(1 - 0.2 - 0.3)


def test_a_user_learner_can_stop_training():
    class Done(P.UserLearner):
        def update(self, gradient_values, training_sample_count, sweep_end):
            return False

    run = Regression(lambda parameters: Done(parameters, 1))
    assert run.trainer.train_minibatch(run.minibatch(0)) is False
