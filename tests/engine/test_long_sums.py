"""Compiled sums of very many float32 are right to their last digits. Equal terms drift the most."""

import numpy as np
import pytest

import plait as P
from plait._src.engine.ir.primitives.indexing import ScatterShared
from plait._src.engine.ir.types import BATCH, INT32
from support.programs import compute

COUNT = 300_000


@pytest.fixture(autouse=True)
def _compiled(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def assert_right(total, count=COUNT):
    np.testing.assert_allclose(total, count * 0.1, rtol=3e-7)


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((COUNT,), 0), ((COUNT, 20), 0), ((3, COUNT), 1), ((2, COUNT, 3), 1)])
def test_within_a_row(shape, axis, is_free):
    x = P.input_variable([P.FreeDimension if is_free and n == COUNT else n for n in shape])
    assert_right(P.reduce_sum(x, axis).eval({x: tenths(1, *shape)}))


def test_over_the_frames_of_each_sequence():
    x = P.sequence.input_variable(3)
    totals = P.sequence.reduce_sum(x).eval({x: [tenths(COUNT, 3), tenths(7, 3)]})
    assert_right(totals[0])
    assert_right(totals[1], 7)


def test_over_very_wide_rows():
    samples, frames = P.input_variable(70_000), P.sequence.input_variable(70_000)
    assert_right(P.reduce_sum(samples, P.Axis.default_batch_axis()).eval(tenths(300, 70_000)), 300)
    assert_right(P.sequence.reduce_sum(frames).eval([tenths(300, 70_000)]), 300)


def test_gradients_of_a_bias_and_of_a_single_column():
    x, bias, column = P.input_variable(4), P.parameter(4), P.parameter((4, 1))
    gradients = (P.reduce_sum(0.1 * (x + bias)) + x @ column).grad({x: tenths(COUNT, 4)}, [bias, column])
    assert_right(gradients[bias])
    assert_right(gradients[column])


def test_a_gradient_that_accumulates_inside_a_loop():
    x, scale = P.sequence.input_variable(2), P.parameter(2)
    states = P.layers.Recurrence(lambda h, x: 0 * h + x * scale)(x)
    assert_right(states.grad({x: [tenths(COUNT, 2)]}, [scale]))


def test_the_loss_of_a_trainer():
    x, shift = P.input_variable(1), P.parameter(1)
    trainer = P.Trainer(None, x + shift, P.sgd([shift], 0.1))
    trainer.train_minibatch({x: tenths(COUNT, 1)})
    assert_right(trainer.previous_minibatch_loss_average, 1)


def test_a_small_table_that_all_rows_add_to():
    def table(x):
        return x.apply(ScatterShared(2), x.reshape((1, 1)).cast(INT32))

    assert_right(compute(table, tenths(COUNT, 1, 1, 1), spaces=[BATCH])[0, 0])
