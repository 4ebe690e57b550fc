"""Streams against whole sequences."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import plait as P
from plait import layers as L
from plait import sequence as S
from plait._src.engine.ir.primitives.maps import Map
from support.streamed_models import MODELS, residual_lookahead, slower_and_back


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
        _, position, histories, _ = stream._state
        kept = [*histories, *(x.starts for x in position.choices.values())]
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
        (lambda x: L.SequentialConvolution(3, 2, pad=True, strides=3)(x), "(?s)stride of 3.*sequential=True"),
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


def gates_with_matrices_of_their_own(x):
    def cell(h, x):
        return P.tanh(L.Dense(3)(h) + x) * P.sigmoid(L.Dense(3)(h))

    return L.Recurrence(cell)(x)


@pytest.mark.parametrize("build", [MODELS["padded convolution"], gates_with_matrices_of_their_own])
@pytest.mark.parametrize("is_shared", [False, True])
def test_matrices_made_of_weights_are_remade_when_those_change(build, is_shared):
    rng, model = np.random.default_rng(0), build(S.input_variable(3))
    stream, frames = P.Stream(model), rng.normal(size=(12, 3)).astype("f")
    weights = max(model.parameters, key=lambda x: len(x.shape))
    shared = weights._store.share() if is_shared else None
    for _ in range(2):
        values = rng.normal(size=weights.shape).astype("f")
        np.copyto(shared, values) if is_shared else weights.set_value(values)
        np.testing.assert_allclose(streamed(stream, frames[:, None]), model.eval([frames])[0], atol=1e-5)
    stream.feed(frames)
    assert {store.changes for store in stream._state[0].advancer.program.weights.stores} == {27 if is_shared else 2}
