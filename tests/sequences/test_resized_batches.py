"""Sequences in a batch that to_batch resized, which is how Keras runs a recurrence inside TimeDistributed."""

import numpy as np
import pytest

import plait as P
from plait import layers as L
from plait import sequence as S

PARTS, STEPS, WIDTH = 3, 70, 4


def resized(x, shape):
    return P.to_batch(P.reshape(P.unpack_batch(x), (-1, *shape)))


def ragged(rows):
    lengths = 1 + P.argmax(rows[:, 0], axis=0)
    return P.to_sequence(rows, P.reshape(lengths, ()))


def last_of(layer):
    return lambda rows: S.last(layer(ragged(rows)))


def starting_from_data(rows):
    frames = P.to_sequence(rows)
    states = L.RecurrenceFrom(lambda h, x: P.tanh(h + x))(S.first(frames), frames)
    return S.reduce_sum(states * S.first(states))


ENCODERS = {
    "LSTM": lambda: last_of(L.Recurrence(L.LSTM(16))),
    "GRU backwards": lambda: last_of(L.Recurrence(L.GRU(5), go_backwards=True) >> L.Recurrence(P.plus)),
    "linear": lambda: last_of(L.Recurrence(lambda h, x: P.sigmoid(x) * h + x)),
    "matrix state": lambda: last_of(L.Recurrence(lambda h, x: h * P.sigmoid(x) + P.reshape(x, (WIDTH, 1)) * x)),
    "from data": lambda: starting_from_data,
    "softmax and slice": lambda: lambda rows: S.reduce_max(S.slice(S.softmax(P.to_sequence(rows)), 1, 0)),
    "unpacked": lambda: lambda rows: P.reduce_sum(S.unpack(S.past_value(ragged(rows)), 0, True), axis=0),
}


@pytest.mark.parametrize("samples", [1, 7])
@pytest.mark.parametrize("name", ENCODERS)
def test_they_compute_what_a_batch_of_that_size_does(backend, name, samples):
    data = np.random.default_rng(0).normal(size=(samples, PARTS, STEPS, WIDTH)).astype("f")
    nested = P.input_variable(data.shape[1:], needs_gradient=True)
    flat = P.input_variable(data.shape[2:], needs_gradient=True)
    encode, total = ENCODERS[name](), L.Fold(P.plus)
    plain, inner = P.sin(encode(flat)), P.sin(encode(resized(nested, flat.shape)))
    outer = total(P.to_sequence(resized(inner, (PARTS, *inner.shape))))

    gradients, values = plain.grad(data.reshape(-1, STEPS, WIDTH), [flat, *plain.parameters], [plain])
    found, sums = outer.grad(data, [nested, *plain.parameters], [outer])
    np.testing.assert_allclose(sums, values.reshape(samples, PARTS, *inner.shape).sum(1), atol=1e-4)
    np.testing.assert_allclose(inner.eval(data), values, atol=1e-4)
    pairs = zip(found.values(), gradients.values(), strict=True) if plain.parameters else [(found, gradients)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-3, atol=1e-4)


def test_one_sample_gives_several_sequences(backend):
    data = np.arange(6, dtype="f").reshape(1, 2, 3, 1)
    totals = L.Recurrence(P.plus)(P.to_sequence(resized(P.input_variable((2, 3, 1)), (3, 1))))
    for _ in range(4):  # A repeated call takes a shortcut.
        assert [x.ravel().tolist() for x in totals.eval(data)] == [[0, 1, 3], [3, 7, 12]]


def test_they_cannot_meet_the_original_batch(backend):
    x = P.input_variable((2, 2, 1))
    frames, own = P.to_sequence(resized(x, (2, 1))), P.to_sequence(P.reshape(x[0], (2, 1)))
    for mistake in (frames + P.reduce_sum(x), S.broadcast_as(own, frames), S.past_value(frames, own)):
        with pytest.raises(P.AxisError, match="changed the size of the batch"):
            mistake.eval(np.ones((3, 2, 2, 1), "f"))


def test_onnx_export_refuses_them(tmp_path):
    pytest.importorskip("onnx")
    frames = P.to_sequence(resized(P.input_variable((2, 2, 1)), (2, 1)))
    with pytest.raises(P.UnsupportedError, match="a batch that to_batch resized"):
        resized(L.Fold(P.plus)(frames), (2,)).save(tmp_path / "model.onnx", P.ModelFormat.ONNX)
