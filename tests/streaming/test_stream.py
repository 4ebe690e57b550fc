"""Streams against whole sequences."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import plait as P
from plait import layers as L
from plait import sequence as S
from plait._src.engine.ir.primitives.maps import Map


def residual_lookahead(x):
    h = L.Dense(3, activation=P.tanh)(x)
    for steps in (1, 3):
        h = h + L.Dense(3, activation=P.tanh)(P.splice(S.past_value(h, 0.5), S.future_value(h, -1, steps)))
    return h


def strided_then_recurrent(x):
    h = L.SequentialConvolution(3, 4, strides=2, reduction_rank=1)(x)
    return L.Recurrence(L.GRU(3))(h)


def long_delay(x):
    state = P.placeholder(3, x.dynamic_axes)
    new = P.tanh(x + L.Dense(3)(S.past_value(state, 0.3, 4)))
    return new.replace_placeholders({state: new})


def every_third(x):
    return L.Recurrence(L.GRU(2))(S.gather(x, S.broadcast_as(P.constant(1 / 3, 1), x)))


def slower_and_back(x):
    """The condition looks further ahead than what it chooses, and repeats some frames."""
    counts = P.round(P.abs(S.future_value(x, 1, 2)[0]))
    slow = S.future_value(L.Recurrence(L.GRU(3))(S.gather(x, counts)))
    return S.scatter(slow, counts) + S.future_value(x)


def chosen_twice(x):
    h = S.gather(x, P.greater(x[0], -0.5))
    return S.gather(S.future_value(h), P.less(S.future_value(h)[1], 0.5))


MODELS = {
    "every third frame": every_third,
    "slower and back": slower_and_back,
    "chosen twice": chosen_twice,
    "chosen at the end": lambda x: S.gather(x, S.is_last(x)),
    "where": lambda x: S.where(P.greater(x[0], 0)),
    "summary of chosen frames": lambda x: S.reduce_sum(chosen_twice(x)) + S.last(x),
    "window": lambda x: P.combine(L.PastValueWindow(3, axis=-2)(x).outputs[0]),
    "row by row": lambda x: L.Dense(2)(x),
    "lstm": lambda x: L.Recurrence(L.LSTM(4), initial_state=0.1)(L.Recurrence(L.GRU(5))(x)),
    "long delay": long_delay,
    "lookahead": residual_lookahead,
    "lookahead into a recurrence": lambda x: L.Recurrence(L.LSTM(2))(residual_lookahead(x)),
    "padded convolution": lambda x: L.SequentialConvolution(5, 2, pad=True)(x),
    "strided convolution": strided_then_recurrent,
    "boundaries": lambda x: x * S.is_first(x) + S.is_last(x),
    "slices": lambda x: S.slice(x, 2, 0) * S.slice(x, 0, -2),
    "head": lambda x: S.slice(x, 1, 4),
    "first frame": lambda x: x - S.broadcast_as(L.Dense(3)(S.first(x)), x),
    "fold": lambda x: L.Dense(2)(L.Fold(L.LSTM(4))(x)),
    "reductions": lambda x: S.reduce_sum(residual_lookahead(x)) * S.reduce_max(x) + S.slice(x, -3, -2),
}


def streamed(stream, chunks):
    return np.concatenate([*map(stream.feed, chunks), stream.finish()])


@pytest.mark.parametrize("name", MODELS)
def test_any_chunking_gives_the_whole_sequence(name, backend):
    rng, model = np.random.default_rng(0), MODELS[name](S.input_variable(3))
    stream = P.Stream(model)
    for length in (0, 1, 4, 23):
        frames = rng.normal(size=(length, 3)).astype("f")
        expected = model.eval([frames])
        expected = expected[0] if model.output.has_sequence_axis() else expected
        for cuts in ([], range(length), np.sort(rng.integers(0, length + 1, 4))):
            np.testing.assert_allclose(streamed(stream, np.split(frames, cuts)), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "wait"), [("lstm", 0), ("lookahead", 4), ("padded convolution", 2)])
def test_an_output_comes_as_soon_as_its_last_input_has(name, wait):
    stream = P.Stream(MODELS[name](S.input_variable(3)))
    assert [len(stream.feed(np.ones((1, 3)))) for _ in range(8)] == [0] * wait + [1] * (8 - wait)
    assert len(stream.finish()) == wait


@pytest.mark.parametrize("name", MODELS)
def test_the_state_does_not_grow(name):
    stream, sizes = P.Stream(MODELS[name](S.input_variable(3))), []
    for _ in range(6):
        stream.feed(np.ones((10, 3)))
        kept = [*stream._progress.histories.values(), *(x.starts for x in stream._progress.choices.values())]
        sizes.append(sum(rows.size for rows in kept))
    assert max(sizes[3:]) <= max(sizes[:3])


def test_no_frame_is_computed_twice(monkeypatch):
    seen, evaluate = [], Map.evaluate

    def counting(self, at, *operands):
        seen.extend([len(operands[0])] if self.function == "tanh" else [])
        return evaluate(self, at, *operands)

    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    monkeypatch.setattr(Map, "evaluate", counting)
    streamed(P.Stream(residual_lookahead(S.input_variable(3))), np.ones((5, 4, 3)))
    assert sum(seen) == 3 * 20


def test_several_inputs_and_outputs():
    words, speaker = S.input_variable(7, is_sparse=True, name="words"), P.input_variable(2, name="speaker")
    states = L.Recurrence(L.GRU(2))(P.splice(L.Embedding(3)(words), S.broadcast_as(speaker, words)))
    model = P.combine(S.future_value(states), S.last(states), P.exp(speaker))
    rows, voice = scipy.sparse.csr_matrix(np.eye(7, dtype="f")[[1, 5, 2, 2, 0]]), np.array([0.5, -1], "f")
    expected, stream = model.eval({words: [rows], speaker: [voice]}), P.Stream(model)
    results = [stream.feed({"words": rows[:2], "speaker": voice}), stream.feed(rows[2:]), stream.finish()]
    for output in model.outputs:
        got = np.concatenate([each[output] for each in results])
        np.testing.assert_allclose(got, np.reshape(expected[output], got.shape), rtol=1e-5)


def test_threads_share_a_program_through_copies(backend):
    model, rng = slower_and_back(S.input_variable(3)), np.random.default_rng(0)
    stream, sequences = P.Stream(model), [rng.normal(size=(n, 3)).astype("f") for n in range(20, 28)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda frames: streamed(stream.copy(), np.array_split(frames, 9)), sequences))
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(model.eval(sequences)), rtol=1e-5, atol=1e-5)


def test_a_copy_gives_a_partial_result_and_leaves_the_stream_as_it_was():
    model, frames = MODELS["fold"](S.input_variable(3)), np.random.default_rng(0).normal(size=(6, 3)).astype("f")
    stream = P.Stream(model)
    stream.feed(frames[:4])
    np.testing.assert_allclose(stream.copy().finish(), model.eval([frames[:4]]), rtol=1e-5)
    with pytest.raises(P.DataError):
        stream.feed(np.ones((2, 5)))
    np.testing.assert_allclose(streamed(stream, [frames[4:]]), model.eval([frames]), rtol=1e-5)
    stream.feed(frames)
    stream.reset()
    np.testing.assert_allclose(streamed(stream, [frames[:1]]), model.eval([frames[:1]]), rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: L.Recurrence(L.GRU(3), go_backwards=True)(x), "its own future"),
        (lambda x: S.softmax(x), "only when the sequence has ended"),
        (lambda x: S.slice(x, -3, 0), "whole sequence"),
        (lambda x: L.SequentialConvolution(3, 2, pad=True, strides=2)(x), "whole sequence|sequence has ended"),
        (lambda x: S.unpack(x, 0, no_mask_output=True), "whole sequence"),
        (lambda x: P.reduce_sum(x, P.Axis.all_axes()), "whole sequence"),
    ],
)
def test_unbounded_models_are_refused_at_the_users_line(build, reason):
    with pytest.raises(P.UnsupportedError, match=reason) as refusal:
        P.Stream(build(S.input_variable(3)))
    assert "test_stream.py" in str(refusal.value)


def test_bools_wait_for_later_frames(backend):
    stream = P.Stream(S.past_value(S.input_variable((), bool)))
    assert [stream.feed(frames).tolist() for frames in ([True, True], [False, True])] == [[False, True], [True, False]]
