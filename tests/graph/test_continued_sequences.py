import itertools

import numpy as np
import pytest

import plait as P

past = P.sequence.past_value


def network(x, start):
    """Delays of several lengths, inside a cycle and outside, and the flag on a sequence's first frame."""
    h = P.placeholder(2, x.dynamic_axes)
    new = P.tanh(past(h, start) + 0.5 * past(h, time_step=3) + past(x, 7, 2) * x) + P.sequence.is_first(x)
    return new.replace_placeholders({h: new})


def test_chunks_give_the_results_of_whole_sequences(backend):
    x, start = P.sequence.input_variable(2, np.float64), P.input_variable(2, np.float64)
    model, rng = network(x, start), np.random.default_rng(0)
    whole, starts = rng.normal(size=(2, 9, 2)), rng.normal(size=(2, 2))
    cuts = [(0, 1, 2, 2, 7, 9), (0, 4, 5, 6, 7, 9)]
    results = []
    for n, bounds in enumerate(zip(*map(itertools.pairwise, cuts), strict=True)):
        chunks = [sequence[begin:end] for sequence, (begin, end) in zip(whole, bounds, strict=True)]
        results.append(model.eval(({x: chunks, start: starts}, [n == 0] * 2)))
    joined = [np.concatenate(parts) for parts in zip(*results, strict=True)]
    np.testing.assert_allclose(joined, model.eval({x: whole, start: starts}), atol=1e-12)


def test_each_sequence_has_its_own_flag(backend):
    total = P.layers.Fold(P.plus)(x := P.sequence.input_variable(1))
    assert total.eval(([[[1]], [[2], [3]]], [True, True])).tolist() == [[1], [5]]
    assert total.eval({x: ([[[10], [10]], [[10]]], [True, False])}).tolist() == [[20], [15]]
    assert total.eval(P.Value.create(x, [[[1]], [[1]]], [False, False])).tolist() == [[21], [16]]


def test_training_carries_the_state_and_no_gradient(backend):
    x, w = P.sequence.input_variable(1), P.parameter(1, 1)
    trainer = P.Trainer(None, P.layers.Fold(lambda h, x: h + w * x)(x), P.sgd([w], 0.25))
    trainer.train_minibatch({x: ([[[1], [2]]], [True])})
    assert (trainer.previous_minibatch_loss_average, w.value) == (3, 0.25)
    trainer.train_minibatch({x: ([[[4]]], [False])})
    assert (trainer.previous_minibatch_loss_average, w.value) == (4, -0.75)


def test_nothing_to_continue_is_an_error():
    model = past(x := P.sequence.input_variable(1))
    model.eval(([[[1]]], [True]))
    with pytest.raises(P.DataError, match="which had 1 sequences"):
        model.eval(([[[1]], [[2]]], [False, False]))
    model.eval(([[[1]]], [True]))
    model.eval({x: [[[1]]]})
    with pytest.raises(P.DataError, match="Pass seq_starts with every minibatch"):
        model.eval(([[[1]]], [False]))


def test_inputs_on_one_axis_must_agree():
    x, y = P.sequence.input_variable(1), P.sequence.input_variable(1)
    with pytest.raises(P.DataError, match="disagree"):
        past(x + y).eval({x: ([[[1]]], [True]), y: ([[[1]]], [False])})
