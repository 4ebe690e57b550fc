import numpy as np
import pytest

import plait as P

past = P.sequence.past_value
FRAMES = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def close(step, count=1):
    states = [P.placeholder() for _ in range(count)]
    new = P.combine(step(*states))
    return new.replace_placeholders(dict(zip(states, new.outputs, strict=True)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_ring_of_many_states(backend, order):
    x, count = P.sequence.input_variable(1), 40
    ring = close(lambda *h: [past(h[(n + order) % count]) + (x if n == 0 else 0) for n in range(count)], count)
    assert {y.shape for y in ring.outputs} == {(1,)}
    result = ring.eval([np.ones((81, 1))], ring.outputs[0])
    assert result[0].ravel().tolist() == [1] * 40 + [2] * 40 + [3]


def test_a_parameter_is_settled_only_once_the_state_is_known():
    x, w = P.sequence.input_variable(3), P.parameter((P.InferredDimension, 4), P.normal(1))
    model = close(lambda h: P.tanh(P.splice(past(h), x) @ w))
    assert (w.shape, model.shape) == ((7, 4), (4,))
    h = np.zeros(4)
    for frame in FRAMES:
        h = np.tanh(np.concatenate([h, frame]) @ w.value)
    np.testing.assert_allclose(model.eval([FRAMES])[0][-1], h, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_free_dimension_in_the_state(backend, width):
    x = P.sequence.input_variable(P.FreeDimension, needs_gradient=True)
    start = P.input_variable(P.FreeDimension)
    model, frames = close(lambda h: past(h, start) + x), FRAMES[:, :width]
    data = {x: [frames], start: np.ones((1, width))}
    np.testing.assert_allclose(model.eval(data)[0], 1 + frames.cumsum(0), atol=1e-5)
    assert model.grad(data)[0].tolist() == [[n] * width for n in (5, 4, 3, 2, 1)]


def test_a_state_takes_its_shape_from_the_initial_state(backend):
    x = P.sequence.input_variable(())
    model = close(lambda h: past(h, np.array([1, 2], np.float32)) * x)
    assert model.eval([np.array([2, 3])])[0].tolist() == [[2, 4], [6, 12]]


def test_a_free_state_takes_its_size_from_the_initial_state(backend):
    x, start = P.sequence.input_variable(1), P.input_variable(P.FreeDimension)
    model = close(lambda h: past(h, start) * x)
    assert model.eval({x: [[[2], [3]]], start: [[1, 2]]})[0].tolist() == [[2, 4], [6, 12]]


def test_a_step_attends_to_another_sequence(backend):
    x, memory = P.sequence.input_variable(3), P.sequence.input_variable(3, sequence_axis=P.Axis("memory"))
    table = P.sequence.unpack(memory, 0, no_mask_output=True)
    layer = P.layers.Recurrence(lambda h, x: x + P.reshape(P.reduce_max(table * h, axis=0), 3), initial_state=1)
    assert len(layer.signature) == 1
    h = np.ones(3)
    for frame in FRAMES:
        h = frame + (FRAMES[:2] * h).max(0)
    np.testing.assert_allclose(layer(x).eval({x: [FRAMES], memory: [FRAMES[:2]]})[0][-1], h, rtol=1e-5)


def test_a_generator_runs_along_its_placeholders_axis(backend):
    x = P.sequence.input_variable(1)
    h = P.placeholder((), x.dynamic_axes)
    count = past(h) + 1
    model = count.replace_placeholders({h: count}) * x
    for each in (model, model.clone("share")):
        assert each.eval([[[1], [1], [2]]])[0].ravel().tolist() == [1, 2, 6]


def test_a_cycle_over_two_slices_of_one_axis(backend):
    x = P.sequence.input_variable(1)
    model = close(lambda h: past(h) + P.sequence.slice(x, 1, 0) * P.sequence.slice(x, 0, -1))
    assert model.eval([[[1], [2], [3]]])[0].ravel().tolist() == [2, 8]


def test_a_cycle_needs_a_delay():
    x = P.sequence.input_variable(1)
    with pytest.raises(P.GraphError, match="depends on itself at the same step"):
        close(lambda h: past(h) + h + x).eval([[[1]]])


def test_a_failed_replacement_changes_nothing():
    x, h = P.sequence.input_variable(2), P.placeholder()
    grown = P.splice(past(h), x)
    with pytest.raises(P.ShapeError, match="changes its shape from step to step"):
        grown.replace_placeholders({h: grown})
    assert grown.replace_placeholder(x).shape == (4,)


def test_a_graph_ten_thousand_operations_deep(monkeypatch):
    def chain(y):
        for _ in range(5000):
            y = -P.abs(y)
        return y

    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    model = P.Function(chain)(P.input_variable(1))
    assert model.eval([[2]]).tolist() == [[-2]]
    assert model.find_by_name("absent") is None


def test_a_recurrence_needs_a_sequence_for_its_length():
    with pytest.raises(P.GraphError, match="nothing gives its number of steps"):
        close(lambda h: past(h) + 1).eval()


def test_an_outer_cycle_closes_around_an_inner_one():
    x = P.sequence.input_variable(1)
    model = close(lambda outer: close(lambda inner: past(inner) + past(outer) + x) * 2)
    assert model.eval([[[1], [0], [0]]])[0].ravel().tolist() == [2, 6, 18]
