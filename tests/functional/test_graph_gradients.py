import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait as P


def test_a_gradient_has_the_axes_of_what_it_is_taken_for(backend):
    x, w = P.sequence.input_variable(2, np.float64), P.parameter(init=np.array([2.0, 3]))
    dx, dw = P.gradient(x * x * w, [x, w])
    assert (dx.shape, dx.dynamic_axes, dw.shape, dw.dynamic_axes) == ((2,), x.dynamic_axes, (2,), ())
    data = [np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6]])]
    assert [frames.tolist() for frames in dx.eval({x: data})] == [[[4, 12], [12, 24]], [[20, 36]]]
    assert dw.eval({x: data}).tolist() == [35, 56]


def test_a_gradient_at_an_intermediate_value_ignores_its_twin():
    x = P.input_variable(())
    first, twin, constant = x * 2, x * 2, P.constant(4.0)
    at_first, at_constant = P.gradient(first * twin * constant * 4, [first, constant])
    assert at_first.eval({x: [1, 3]}).tolist() == [32, 96]
    assert at_constant.eval({x: [1, 3]}) == 160


def test_a_gradient_at_the_state_of_a_recurrence_follows_later_steps(backend):
    x = P.sequence.input_variable(())
    slot = P.placeholder((), x.dynamic_axes)
    h = x + 0.5 * P.sequence.past_value(slot)
    h.replace_placeholders({slot: h})
    assert P.gradient(P.sequence.last(h), h).eval({x: [[1, 1, 1]]})[0].tolist() == [0.25, 0.5, 1]


def test_a_gradient_penalty_through_an_lstm_trains(backend):
    rng = np.random.default_rng(0)
    x = P.sequence.input_variable(3, np.float64)
    with P.default_options(dtype=np.float64):
        score = P.layers.Dense(1)(P.layers.Fold(P.layers.LSTM(6))(x))
    norm = P.sqrt(P.sequence.reduce_sum(P.reduce_sum(P.square(P.gradient(score, x)))))
    penalty, data = P.square(norm - 1), {x: [rng.normal(size=(n, 3)) for n in (4, 1, 6)]}

    weights = max(penalty.parameters, key=lambda p: p.value.size)
    start, direction = weights.value, rng.normal(size=weights.shape)
    slope = (P.gradient(penalty, weights).eval(data) * direction).sum()
    ends = []
    for step in (1e-6, -1e-6, 0):
        weights.value = start + step * direction
        ends.append(penalty.eval(data).sum())
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)

    trainer = P.Trainer(score, penalty, P.sgd(penalty.parameters, 0.3))
    for _ in range(40):
        trainer.train_minibatch(data)
    assert penalty.eval(data).sum() < ends[2] / 10


def test_a_gradient_for_an_unrelated_value_is_refused():
    with pytest.raises(P.GraphError, match=r"no gradient for Input\('other'"):
        P.gradient(P.input_variable(2) * 2, P.input_variable(2, name="other"))
