"""Schedules go on through a rate of 0."""

import numpy as np
import pytest

import cntk as C
import plait as P

RATES = [0, 0, 0.5, 0, 0.25, 0]
ONES = np.ones((2, 1), "f4")


class Descent(P.UserLearner):
    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value -= gradient * self.learning_rate() / samples


def slope(dialect=P):
    """A weight whose mean gradient is -1 on ones."""
    weight = dialect.parameter(1, 0)
    return weight, -dialect.input_variable(1) * weight


@pytest.mark.parametrize("epoch_size", [None, 2])
@pytest.mark.parametrize(
    "make",
    [
        P.sgd,
        C.sgd,
        Descent,
        lambda *given: P.data_parallel_distributed_learner(P.sgd(*given)),
        lambda *given: P.model_averaging_distributed_learner(P.sgd(*given), 4),
    ],
)
def test_a_trainer_follows_the_whole_schedule(make, epoch_size):
    weight, loss = slope()
    learner, writer = make([weight], P.learning_parameter_schedule(RATES, None, epoch_size)), P.logging.ProgressWriter()
    trainer, answers, path = P.Trainer(None, loss, learner, writer), [], []
    for _ in RATES:
        answers.append(trainer.train_minibatch(ONES, is_sweep_end=True))
        path.append(weight.value.item())
    assert path == np.cumsum(RATES).tolist()
    assert answers == [True] * 5 + [make is Descent]
    assert (trainer.total_number_of_samples_seen, writer.total_training_updates()) == (12, 6)


def test_a_learner_alone_follows_it_too():
    weight, _ = slope()
    learner = C.sgd([weight], RATES)
    assert [learner.update({weight: [-2]}, 2, True) for _ in RATES] == [True] * 5 + [False]
    assert (weight.value, learner.total_number_of_samples_seen()) == (0.75, 12)


def test_one_learner_waits_while_another_trains():
    (late, first), (early, second) = slope(), slope()
    trainer = P.Trainer(None, first + second, [P.sgd([late], [0, 0, 0, 1]), P.sgd([early], [1, 0])])
    data = dict.fromkeys(trainer.loss_function.arguments, ONES)
    assert all(trainer.train_minibatch(data, is_sweep_end=True) for _ in range(5))
    assert (late.value, early.value) == (2, 1)


def test_a_warm_up_by_hand_may_follow_the_count_of_samples():
    weight, loss = slope()
    trainer = P.Trainer(None, loss, learner := P.sgd([weight], 1))
    for _ in range(3):
        learner.reset_learning_rate(trainer.total_number_of_samples_seen)
        trainer.train_minibatch(ONES)
    assert weight.value == 0 + 2 + 4


def test_a_session_ends_only_when_the_rate_stays_zero():
    weight, loss = slope(C)
    trainer = C.Trainer(None, loss, C.sgd([weight], C.learning_parameter_schedule(RATES, None, 2)))
    C.training_session(trainer, (ONES,), 2, None, max_samples=100).train()
    assert (weight.value, trainer.total_number_of_samples_seen) == (0.75, 12)


def test_fit_warms_up():
    model = P.layers.Dense(1, init=0, bias=False)
    history = P.fit(model, ONES, ONES, learner="sgd", learning_rate=[0, 0.25], epochs=3, progress=False)
    assert history.loss == [1, 1, 0.25]


def test_adam_gathers_its_averages_meanwhile():
    weight, _ = slope()
    learner, mean, variance, expected = P.adam([weight], RATES), 0, 0, 0
    for count, (rate, gradient) in enumerate(zip(RATES, [3, -1, 2, 5, -4, 1], strict=True), 1):
        learner.update({weight: [gradient]}, 1, True)
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
        expected -= rate * mean / (1 - 0.9**count) / np.sqrt(variance / (1 - 0.999**count))
        assert weight.value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("make", [P.momentum_sgd, P.adam, P.adadelta])
def test_nothing_moves_a_parameter_at_a_rate_of_zero(make):
    weight, _ = slope()
    extras = {"l1_regularization_weight": 0.1, "l2_regularization_weight": 0.1, "gaussian_noise_injection_std_dev": 1}
    learner, path = make([weight], [1, 0, 1], **extras), []
    for _ in range(3):
        learner.update({weight: [5]}, 1, True)
        path.append(weight.value.item())
    assert 0 != path[0] == path[1] != path[2]
