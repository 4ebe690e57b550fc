"""A loop ends when its sequences have, and gives what it would have given by running on."""

import numpy as np
import pytest

import plait as P
from plait._src.base.errors import DataError
from plait._src.engine.backends.cpu import runner
from plait._src.engine.backends.reference import Interpreter
from plait._src.model.graph.explaining import explain

STARTS = np.array([[3, 0.5], [0, -1], [6, 2], [-20, 0.1]], np.float32)
LENGTHS = [4, 7, 1, 12]
FRAMES = [np.zeros((12, 1), np.float32)] * 4


@pytest.fixture(autouse=True)
def _threads_for_any_work(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "2")
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)


def count_and_mix(weights):
    """The state's first element counts the steps."""
    return lambda h: P.splice(h[0] + 1, P.tanh(h @ weights)[1])


def has_counted_to_seven(h):
    return P.greater(h[0], 6.5)


def as_plait_unfolds(step, start, frames):
    return P.layers.UnfoldFrom(step, has_counted_to_seven)(start, frames)


def as_cntk_unfolds(step, start, frames):
    states = P.layers.UnfoldFrom(step)(start, frames)
    ends = P.sequence.past_value(has_counted_to_seven(states))
    return P.sequence.gather(states, P.layers.Recurrence(lambda h, x: (1 - x) * h, initial_state=1)(ends))


def decoder(unfold=as_plait_unfolds, step=count_and_mix):
    start, frames = P.input_variable(2, needs_gradient=True, name="start"), P.sequence.input_variable(1, name="frames")
    weights = P.parameter((2, 2), init=np.array([[0.1, -0.2], [0.3, 0.9]], np.float32))
    return unfold(step(weights), start, frames), {start: STARTS, frames: FRAMES}


def stops(model):
    return "(while " in explain(model)


@pytest.mark.parametrize("unfold", [as_plait_unfolds, as_cntk_unfolds])
def test_values_and_gradients_are_those_of_the_whole_loop(unfold, backend, monkeypatch):
    def results():
        model, data = decoder(unfold)
        start, (weights,) = next(iter(data)), model.parameters
        gradients = P.square(model).grad(data, [start, weights])
        loss = P.reduce_sum(P.square(model))
        P.Trainer(None, loss, P.sgd([weights], 0.1)).train_minibatch(data)
        return stops(model), [*model.eval(data), gradients[start], gradients[weights], weights.value]

    it_stops, actual = results()
    monkeypatch.setenv("PLAIT_DISABLE", "stop-loops")
    it_still_stops, expected = results()
    assert (it_stops, it_still_stops) == (True, False)
    assert [len(x) for x in actual[:4]] == LENGTHS
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_what_happens_after_the_end_does_no_harm(backend):
    def fragile(weights):
        table = P.constant(np.arange(30, dtype=np.float32))

        def step(h):
            looked_up = P.gather(table, P.element_select(P.greater(h[0], 7.5), 99, 1))
            return P.splice(h[0] + looked_up, P.tanh(h @ weights)[1] * P.exp(P.relu(h[0] - 6.5) * 1000))

        return step

    model, data = decoder(step=fragile)
    assert [len(x) for x in model.eval(data)] == LENGTHS
    assert np.isfinite(model.grad(data, model.parameters)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, bool])
def test_any_predicate_stops_a_loop_whose_last_state_is_no_index(dtype, backend):
    frames, following = P.sequence.input_variable(1), P.constant([1, 2, 7], dtype=np.int64)
    walk = P.layers.UnfoldFrom(lambda i: P.take(following, i, 0), lambda i: P.cast(P.equal(i, 7), dtype))
    model = walk(P.constant(0, dtype=np.int64), frames)
    assert stops(model)
    assert [x.tolist() for x in model.eval([FRAMES[0], FRAMES[0][:2]])] == [[1, 2, 7], [1, 2]]


def test_a_bad_index_before_the_end_is_still_reported(backend):
    model, data = decoder(step=lambda weights: lambda h: h + 1 + 0 * P.reshape(P.gather(weights, h[0]), 2))
    with pytest.raises(DataError, match="the index 3, but there are only 2"):
        model.eval(data)


def test_a_loop_that_has_another_reader_runs_to_its_end(backend):
    def also_whole(step, start, frames):
        states = P.layers.UnfoldFrom(step)(start, frames)
        ended = P.layers.Recurrence(P.element_max)(P.sequence.past_value(has_counted_to_seven(states)))
        return P.sequence.last(P.sequence.gather(states, 1 - ended)) + P.sequence.last(states)

    model, data = decoder(also_whole)
    np.testing.assert_array_equal(model.eval(data)[:, 0], 2 * STARTS[:, 0] + LENGTHS + 12)


def test_a_mask_of_fractions_keeps_its_frames(backend):
    def halting(step, start, frames):
        return P.layers.UnfoldFrom(step, lambda h: P.clip(h[0] / 8, 0, 1))(start, frames)

    model, data = decoder(halting)
    first = model.eval(data)[1]
    assert stops(model)
    assert first[:, 0].tolist() == [1, 2, 3, 4, 6]


@pytest.mark.parametrize("together", [False, True])
def test_no_step_runs_after_the_end(together, backend, monkeypatch):
    """The first stage returns the states of all frames, in memory that starts as zeros."""
    if together:
        monkeypatch.setattr("plait._src.engine.backends.cpu.shares._CACHED_WEIGHTS", -1)
    stages = []
    monkeypatch.setattr(runner, "recycled_empty", lambda shape, dtype, maker: np.zeros(shape, dtype))
    for kind in (Interpreter, runner.CompiledProgram):
        monkeypatch.setattr(kind, "__call__", recording(kind.__call__, stages))
    model, data = decoder()
    start, frames = data
    model.eval({start: STARTS[:3], frames: [np.zeros((1000, 1), np.float32)] * 3})
    states = [x for x in stages[0] if x.shape == (3000, 2)]
    assert states
    assert all(x[:12].any() and not x[24:].any() for x in states)


def recording(function, results):
    def call(*arguments):
        results.append(function(*arguments))
        return results[-1]

    return call


def test_a_saved_model_still_stops(tmp_path):
    decoder()[0].save(tmp_path / "decoder.model")
    assert stops(P.load_model(tmp_path / "decoder.model"))
