"""Streams that advance as one batch, against whole sequences and against streams that are fed alone."""

import copy

import numpy as np
import pytest
import scipy.sparse

import plait as P
from plait import layers as L
from plait import sequence as S
from plait._src.engine.runtime.repeating import RepeatedCall
from plait._src.model.streaming.positions import Planner
from support.streamed_models import MODELS

feed_many = P.Stream.feed_many


def frames_of(count, seed=0, width=3):
    return np.random.default_rng(seed).normal(size=(count, width)).astype("f")


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or method(*args, **kwargs))
    return calls


@pytest.mark.parametrize("name", MODELS)
def test_streams_join_pause_and_leave(name):
    rng, model = np.random.default_rng(0), MODELS[name](S.input_variable(3))
    streams, fed, heard = [P.Stream(model) for _ in range(5)], [[] for _ in range(5)], [[] for _ in range(5)]
    for turn in range(24):
        members = rng.permutation(5)[: rng.integers(6)]
        chunks = [rng.normal(size=(1 if turn % 3 else rng.integers(6), 3)).astype("f") for _ in members]
        alone = [streams[n].copy().feed(chunk) for n, chunk in zip(members, chunks, strict=True)]
        results = feed_many([streams[n] for n in members], chunks)
        for n, chunk, got, expected in zip(members, chunks, results, alone, strict=True):
            assert got.shape == expected.shape
            fed[n].append(chunk)
            heard[n].append(got)
        for n in range(5):
            if fed[n] and (turn == 23 or rng.random() < 0.05):
                whole = model.eval([np.concatenate(fed[n])])
                whole = whole[0] if model.output.has_sequence_axis() else whole
                np.testing.assert_allclose(np.concatenate([*heard[n], streams[n].finish()]), whole, atol=1e-5)
                fed[n], heard[n] = [], []


@pytest.mark.parametrize("name", ["lstm", "lookahead", "strided convolution", "head", "first frame", "reductions"])
def test_equal_chunks_soon_need_no_planning(name, monkeypatch):
    model, frames = MODELS[name](S.input_variable(3)), frames_of(60)
    stream = P.Stream(model)
    pieces = [stream.feed(frame[None]) for frame in frames[:20]]
    plans = count_calls(monkeypatch, Planner, "_plan")
    pieces += [stream.feed(frame[None]) for frame in frames[20:]]
    assert not plans
    np.testing.assert_allclose(
        np.concatenate([*pieces, stream.finish()]).ravel(), model.eval([frames])[0].ravel(), atol=1e-5
    )


def test_each_model_runs_once_for_all_its_streams(monkeypatch):
    models = [MODELS[name](S.input_variable(3)) for name in ("lstm", "row by row")]
    streams, chunks = [P.Stream(models[n % 2]) for n in range(6)], [frames_of(n, n) for n in range(6)]
    calls = count_calls(monkeypatch, RepeatedCall, "__call__")
    results = feed_many(streams, chunks)
    assert len(calls) == 2
    for n, got in enumerate(results):
        np.testing.assert_allclose(got, models[n % 2].eval([chunks[n]])[0], atol=1e-5)


def test_a_refused_chunk_leaves_every_stream_as_it_was():
    model, frames = MODELS["lstm"](S.input_variable(3)), frames_of(4)
    streams = [P.Stream(model) for _ in range(3)]
    first = feed_many(streams, [frames[:2]] * 3)
    with pytest.raises(P.DataError, match="the chunk for stream 2"):
        feed_many(streams, [frames[2:], frames[2:], np.ones((2, 5))])
    for pieces in zip(first, feed_many(streams, [frames[2:]] * 3), strict=True):
        np.testing.assert_allclose(np.concatenate(pieces), model.eval([frames])[0], atol=1e-5)


def test_an_index_out_of_range_is_traced_to_its_stream():
    model = S.past_value(P.gather(P.parameter(init=frames_of(5)), S.input_variable((), np.int64)))
    streams = [P.Stream(model) for _ in range(3)]
    feed_many(streams, np.array([[0], [1], [2]]))
    with pytest.raises(P.PlaitError, match="the chunk for stream 1"):
        feed_many(streams, np.array([[3], [9], [3]]))
    np.testing.assert_array_equal(np.concatenate(feed_many(streams, np.zeros((3, 1), int))), frames_of(3))


def test_mistaken_lists_are_refused():
    stream, chunk = P.Stream(MODELS["row by row"](S.input_variable(3))), frames_of(1)
    assert feed_many([], []) == []
    for streams, chunks, complaint in [
        ([stream, stream], [chunk, chunk], "the same stream twice"),
        ([stream], [chunk, chunk], "1 streams and 2 chunks"),
        ([chunk], [stream], "takes streams, not ndarray"),
        (stream, chunk, "a list of streams"),
    ]:
        with pytest.raises(P.ArgumentError, match=complaint):
            feed_many(streams, chunks)


def test_sparse_words_with_a_speaker_for_each_stream():
    words, speaker = S.input_variable(7, is_sparse=True, name="words"), P.input_variable(2, name="speaker")
    states = L.Recurrence(L.GRU(2))(P.splice(L.Embedding(3)(words), S.broadcast_as(speaker, words)))
    model, voices = P.combine(S.future_value(states), S.last(states), P.exp(speaker)), frames_of(2, width=2)
    texts = [scipy.sparse.csr_matrix(np.eye(7, dtype="f")[ids]) for ids in ([1, 5, 2, 2, 0], [3, 6, 4])]
    streams = [P.Stream(model), P.Stream(model)]
    first = feed_many(streams, [{"words": texts[n][:2], "speaker": voices[n]} for n in range(2)])
    second = feed_many(streams, [text[2:] for text in texts])
    expected = model.eval({words: texts, speaker: voices})
    for n, stream in enumerate(streams):
        pieces = first[n], second[n], stream.finish()
        for output in model.outputs:
            got = np.concatenate([each[output] for each in pieces])
            np.testing.assert_allclose(got, np.reshape(expected[output][n], got.shape), atol=1e-5)


@pytest.mark.parametrize("has_batch_axis", [False, True])
def test_a_stream_never_sees_the_values_of_another(has_batch_axis):
    x, gain = S.input_variable(3), P.input_variable(3, dynamic_axes=[P.Axis.default_batch_axis()] * has_batch_axis)
    model = x * (P.reduce_sum(gain, P.Axis.default_batch_axis()) if has_batch_axis else gain)
    streams, gains = [P.Stream(model), P.Stream(model)], frames_of(2)
    for _ in range(2):  # The second time, chunks of this outline are known.
        given = gains.copy()
        feed_many(streams, [{x: frames_of(1), gain: each} for each in given])
        given[...] = 0
        np.testing.assert_array_equal(np.concatenate(feed_many(streams, np.ones((2, 1, 3)))), gains)


def test_streams_may_differ_in_a_free_dimension():
    x = S.input_variable(P.FreeDimension)
    stream, widths = P.Stream(S.past_value(x) + S.past_value(2 * x)), [2, 4, 2]
    streams, chunks = [stream.copy() for _ in widths], [frames_of(2, n, width) for n, width in enumerate(widths)]
    feed_many(streams, chunks)
    for got, chunk in zip(feed_many(streams, chunks), chunks, strict=True):
        np.testing.assert_allclose(got, 3 * chunk[::-1], rtol=1e-6)
    with pytest.raises(P.DataError, match="same free dimensions"):
        feed_many(streams, [chunks[1]] * 3)


def test_a_warm_stream_follows_its_weights_and_shares_no_memory():
    x, weight = S.input_variable(3), P.parameter(3, init=1)
    stream, chunk, results = P.Stream(S.past_value(x) * weight), np.zeros((1, 3), "f"), []
    for n in range(9):
        chunk[...] = n
        weight.value = np.full(3, 1 + (n > 6), "f")
        results.append(stream.feed(chunk))
    assert [int(each[0, 0]) for each in results] == [0, 0, 1, 2, 3, 4, 5, 12, 14]
    np.testing.assert_array_equal(copy.deepcopy(stream).feed(chunk), stream.feed(chunk))
