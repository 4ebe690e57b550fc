import inspect

import numpy as np
import pytest

import plait as P
from plait._src.engine.ir.primitives import functions

FRAMES = [np.random.default_rng(0).normal(size=(n, 3)) for n in (4, 1, 3)]


class Cube(P.functions.UserFunction):
    def __init__(self, x, factor, name="cube"):
        super().__init__([x], name=name)
        self.factor = factor

    def infer_outputs(self):
        (x,) = self.inputs
        return [P.output_variable(x.shape, x.dtype, x.dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return argument, [x**3 for x in argument]

    def backward(self, state, root_gradients):
        return [self.factor * x**2 * g for x, g in zip(state, root_gradients, strict=True)]


def network(factor):
    x, r = P.sequence.input_variable(3), P.parameter((3, 3), P.glorot_uniform())
    slot = P.placeholder(3, x.dynamic_axes)
    squashed = P.tanh(x + P.sequence.past_value(slot) @ r)
    h, line = P.user_function(Cube(squashed, factor)), inspect.currentframe().f_lineno
    return P.layers.Dense(2)(h.replace_placeholders({slot: h})), f"test_check_gradients.py:{line}"


def test_a_correct_network_passes_to_second_order_and_is_left_unchanged():
    x = P.sequence.input_variable(3, needs_gradient=True)
    model = P.layers.Sequential(
        [P.layers.Recurrence(P.layers.GRU(4)), P.layers.Dropout(0.5), P.layers.Dense(2, P.relu)]
    )(x)
    before = [p.value for p in model.parameters]
    P.check_gradients(model, {x: FRAMES}, order=2)
    assert all(np.array_equal(p.value, value) for p, value in zip(model.parameters, before, strict=True))


def test_a_wrong_user_function_inside_a_loop_is_named_with_its_line():
    P.check_gradients(network(factor=3)[0], FRAMES)
    model, line = network(factor=3.02)
    with pytest.raises(P.GradientError, match=rf"(?s)first derivative of .*'cube' is wrong.*{line}.*parameter"):
        P.check_gradients(model, FRAMES)


def test_a_fault_in_only_the_second_derivative_is_found(monkeypatch):
    from plait._src.engine.ir.primitives.maps import StopGradient

    def frozen(t, y, x):
        return t * x.map("cos").apply(StopGradient())

    monkeypatch.setitem(functions.FUNCTIONS, "sin", functions.ScalarFunction(np.sin, (frozen,)))
    arguments = (np.array([0.3, 1.0]), 2.0)
    P.check_gradients(lambda x, y: P.exp(P.sin(x * y)), arguments)
    with pytest.raises(P.GradientError, match="second derivative of sin is wrong"):
        P.check_gradients(lambda x, y: P.exp(P.sin(x * y)), arguments, order=2)


def test_sparse_data_and_a_choice_of_variables():
    words, w = P.input_variable(5, is_sparse=True), P.parameter((5, 2), P.glorot_uniform())
    scale = P.parameter(init=2.0)
    model, data = P.tanh(words @ w) * scale * P.stop_gradient(scale), P.Value.one_hot([1, 4], 5)
    P.check_gradients(model, data, wrt=[w])
    with pytest.raises(P.GradientError, match="derivative of stop_gradient"):
        P.check_gradients(model, data)


def test_there_must_be_something_to_check():
    with pytest.raises(P.ArgumentError, match="inputs or parameters"):
        P.check_gradients(P.tanh(P.constant(2)))


@pytest.mark.parametrize("seed", range(5))
def test_without_parameters_the_inputs_are_checked(seed):
    model = P.user_function(Cube(P.input_variable(2), 3.01))
    with pytest.raises(P.GradientError, match="Cube"):
        P.check_gradients(model, [[1, 2]], seed=seed)


def test_a_second_derivative_of_a_user_function_is_refused_at_its_own_line():
    model, line = network(factor=3)
    with pytest.raises(P.UnsupportedError, match=rf"cannot be differentiated again\n  at {line}\n  For higher"):
        P.check_gradients(model, FRAMES, order=2)
