"""`gradient`, `grad` and their relatives never meet the steps after a sequence's end, which here are NaN."""

import numpy as np
import pytest

import plait as P

STARTS = np.array([[50.0], [2.0]])
FRAMES = np.zeros((2, 20, 1))
WEIGHT = 1.5


def by_python(weight):
    """The sum of the first negative state of each sequence."""
    total = 0.0
    for state in STARTS[:, 0]:
        while state >= 0:
            state = np.sqrt(state * weight) - 1
        total += state
    return total


def difference(function, step=1e-4):
    return lambda x: (function(x + step) - function(x - step)) / (2 * step)


def first_negative(weight, starts, frames):
    states = P.layers.UnfoldFrom(lambda h: P.sqrt(h * weight) - 1, lambda h: P.less(h, 0))(starts, frames)
    return P.sequence.last(states)


def by_plait(weight):
    ends = first_negative(weight, P.to_batch(STARTS), P.to_sequence(P.to_batch(FRAMES)))
    return P.reduce_sum(ends, axis=P.Axis.all_axes())


def graph():
    starts, frames = P.input_variable(1, dtype=np.float64), P.sequence.input_variable(1, dtype=np.float64)
    weight = P.parameter(1, init=WEIGHT, dtype=np.float64)
    return first_negative(weight, starts, frames), weight, {starts: STARTS, frames: list(FRAMES)}


SLOPE = pytest.approx(difference(by_python)(WEIGHT), rel=1e-5)
CURVATURE = pytest.approx(difference(difference(by_python))(WEIGHT), rel=1e-5)


def test_a_function_in_both_modes_and_to_second_order(backend):
    assert P.value_and_grad(by_plait)(WEIGHT) == (pytest.approx(by_python(WEIGHT)), SLOPE)
    assert P.jvp(by_plait, (WEIGHT,), (1.0,))[1] == SLOPE
    assert P.grad(P.grad(by_plait))(WEIGHT) == CURVATURE


@pytest.mark.parametrize("order", [1, -1])
def test_a_graph_with_its_value_and_two_derivatives(order, backend):
    ends, weight, data = graph()
    slope = P.gradient(ends, weight)
    outputs = [ends.output, slope.output, P.gradient(slope, weight).output]
    results = P.combine(outputs[::order]).eval(data)
    assert [results[x].sum() for x in outputs] == [pytest.approx(by_python(WEIGHT)), SLOPE, CURVATURE]


def test_training_on_a_gradient(backend):
    ends, weight, data = graph()
    loss = ends * 0 + P.gradient(ends, weight)
    P.Trainer(None, loss, P.sgd([weight], 1.0)).train_minibatch(data)
    assert WEIGHT - weight.value.item() == CURVATURE


def test_two_decoders_after_an_encoder_that_draws_random_numbers(backend, monkeypatch):
    def results():
        frames = P.sequence.input_variable(1)
        weight = P.parameter(1, init=0.5)
        noisy = frames + P.random.uniform_like(frames, seed=1)
        state = P.layers.Fold(lambda h, x: P.tanh(h * weight + x))(noisy)
        for limit in (2, 4):
            unfold = P.layers.UnfoldFrom(lambda h: h + weight, lambda h, limit=limit: P.greater(h, limit))
            state = P.sequence.last(unfold(state, frames))
        slope = P.gradient(P.square(state), weight)
        return [slope.eval(FRAMES.astype(np.float32)) for _ in range(2)]

    first, second = results()
    monkeypatch.setenv("PLAIT_DISABLE", "stop-loops")
    np.testing.assert_allclose([first, second], results(), rtol=1e-5)
    assert first != second
