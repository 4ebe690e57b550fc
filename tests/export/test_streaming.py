"""Streaming ONNX files in ONNX Runtime, against `Stream` call by call and against `eval` on whole sequences."""

import numpy as np
import pytest
from export.agreement import RUNS_FLOAT64
from export.live import assert_same_calls, exported

import plait as P
from plait import layers as L
from plait import sequence as S
from support.nnet3_configs import DIM, RandomConfig
from support.seeds import seeds
from support.streamed_models import MODELS, random_model


@pytest.fixture(autouse=True)
def _without_compiling(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def chunkings(rng, frames):
    for cuts in ([], range(len(frames)), np.sort(rng.integers(0, len(frames) + 1, 4))):
        yield np.split(frames, cuts)


@pytest.mark.parametrize("name", MODELS)
def test_each_call_gives_what_a_stream_does(name, tmp_path):
    rng, model = np.random.default_rng(0), MODELS[name](S.input_variable(3))
    live = exported(model, tmp_path)
    assert {each.dtype.name for each in live.state.values()} <= {"float32", "int64"}
    for length in (0, 1, 4, 14):
        for chunks in chunkings(rng, rng.normal(size=(length, 3)).astype("f")):
            assert_same_calls(model, live, chunks)


def assert_serves_a_batch(model, live, rng, calls=12):
    """Three places, whose sequences advance and end as they please. Padding holds NaN."""
    streams, name = [P.Stream(model) for _ in range(3)], next(iter(live.inputs))
    for _ in range(calls):
        lengths, ends = rng.integers(0, 7, 3), rng.random(3) < 0.2
        chunk = rng.normal(size=(lengths.max() + rng.integers(2), 3, 3)).astype("f")
        chunk[np.arange(len(chunk))[:, None] >= lengths] = np.nan
        results = list(live.run({name: chunk, name + "_lengths": lengths, "end": ends}).values())
        for n, stream in enumerate(streams):
            pieces = [stream.feed(chunk[: lengths[n], n]), *([stream.finish()] if ends[n] else [])]
            for y, frames, counts in zip(model.outputs, results, results[len(model.outputs) :], strict=False):
                expected = np.concatenate([each[y] if isinstance(each, dict) else each for each in pieces])
                np.testing.assert_allclose(frames[: counts[n], n], expected, rtol=1e-4, atol=1e-4, strict=True)
                assert len(frames) == counts.max() and not frames[counts[n] :, n].any()


@pytest.mark.parametrize("seed", seeds(6))
def test_random_models_in_a_batch_and_against_the_whole_sequence(seed, tmp_path):
    rng, x = np.random.default_rng(seed), S.input_variable(3)
    model, frames = random_model(rng, x), rng.normal(size=(30, 3)).astype("f")
    live, y = exported(model, tmp_path), model.outputs[0]
    pieces = [live.feed(model, {x: chunk})[0] for chunk in np.split(frames[:25], [0, 1, 2, 9, 9, 13])]
    pieces.append(live.feed(model, {x: frames[25:]}, end=np.array([True]))[0])
    np.testing.assert_allclose(np.concatenate(pieces), P.combine(y).eval([frames])[0], rtol=1e-4, atol=1e-4)
    assert_serves_a_batch(model, live, rng)


@pytest.mark.parametrize("seed", seeds(6))
def test_kaldi_networks_with_an_ivector_for_each_chunk(seed, tmp_path):
    config = RandomConfig(seed, backward_recurrences=False)
    rng, model = config.rng, config.network.as_function(int(config.rng.integers(1, 4)), 2)
    live = exported(model, tmp_path)
    for lengths in ([1] * 20, rng.integers(0, 15, 6), [2]):
        chunks = [
            {x: rng.normal(size=(n, DIM) if x.has_sequence_axis() else DIM).astype("f") for x in model.arguments}
            for n in lengths
        ]
        assert_same_calls(model, live, chunks, 1e-4)


def test_the_state_of_a_model_that_chooses_no_frames_has_fixed_sizes(tmp_path):
    x = S.input_variable(3)
    live = exported(S.past_value(x, time_step=7) + S.future_value(x, time_step=2), tmp_path)
    assert [live.inputs[name].shape for name in live.state] == [[2, "batch"], [9, "batch", 3]]


@pytest.mark.parametrize("name", ["slower and back", "chosen twice", "chosen at the end", "summary of chosen frames"])
def test_the_state_of_one_that_does_stays_bounded(name, tmp_path):
    model, sizes = MODELS[name](S.input_variable(3)), []
    live = exported(model, tmp_path)
    for value in (1, -1, 2):
        for length in (3, 10, 100, 10):
            live.feed(model, {model.arguments[0]: np.full((length, 3), value, "f")})
            sizes += [len(each) for each in live.state.values()]
    assert max(sizes) < 12


def test_counts_go_past_32_bits(tmp_path):
    model, frames = MODELS["lookahead"](S.input_variable(3)), np.random.default_rng(0).normal(size=(20, 3)).astype("f")
    live, stream = exported(model, tmp_path), P.Stream(model)
    live.feed(model, {model.arguments[0]: frames})
    stream.feed(frames)
    for distance in (2**31 - 22, 2**31 - 20, 2**40):
        live.state["state_frames"] += distance
        for chunk in np.split(frames, [1, 2, 3, 4, 5, 6]):
            np.testing.assert_allclose(live.feed(model, {model.arguments[0]: chunk})[0], stream.feed(chunk), atol=1e-5)


def test_a_delay_too_long_for_fixed_sizes(tmp_path):
    model, frames = S.past_value(S.input_variable(1), -1, 3000), np.arange(7000, dtype="f")[:, None]
    assert_same_calls(model, exported(model, tmp_path), np.split(frames, [5, 2999, 3001, 6500]))


def test_several_inputs_and_outputs_of_every_kind(tmp_path):
    words, speaker = S.input_variable(7, is_sparse=True, name="words"), P.input_variable(2, name="speaker")
    gain, other = P.input_variable(2, dynamic_axes=[]), S.input_variable(2, sequence_axis=P.Axis("other"))
    hidden = L.Recurrence(L.GRU(2))(L.Embedding(3)(words))
    started = L.RecurrenceFrom(L.GRU(2))(speaker, other * gain)
    model = P.combine(S.future_value(hidden), S.last(hidden) + S.last(started), P.exp(speaker), -gain, started)
    rng, chunks = np.random.default_rng(0), []
    for count, others in [(2, 0), (0, 3), (0, 0), (5, 1)]:
        values = np.eye(7)[rng.integers(7, size=count)], *map(rng.standard_normal, [2, 2, (others, 2)])
        chunks.append({x: each.astype("f") for x, each in zip((words, speaker, gain, other), values, strict=True)})
    assert_same_calls(model, exported(model, tmp_path), chunks)


def test_axes_that_are_paired_may_drift_but_must_end_together(tmp_path):
    x, y = S.input_variable(1, name="x"), S.input_variable(1, sequence_axis=P.Axis("other"), name="y")
    model, frames = x * P.reconcile_dynamic_axes(y, x), np.arange(9, dtype="f")[:, None]
    live = exported(model, tmp_path)
    cuts = zip(np.split(frames, [5, 5, 6]), np.split(frames + 1, [1, 8, 8]), strict=True)
    assert_same_calls(model, live, [{x: left, y: right} for left, right in cuts])
    with pytest.raises(Exception, match="cannot pair frames"):
        live.feed(model, {x: frames, y: frames[1:]}, end=np.array([True]))


@pytest.mark.parametrize("dtype", [bool, np.int32, np.int64, *[np.float64] * RUNS_FLOAT64])
def test_element_types(dtype, tmp_path):
    x = S.input_variable(2, dtype)
    model, frames = P.combine(S.future_value(S.past_value(x, 1, 3)), S.last(x)), np.arange(14).reshape(7, 2) % 3
    assert_same_calls(model, exported(model, tmp_path), np.split(frames.astype(dtype), [1, 1, 3]), 0)


def test_ids_that_wait_and_padding_that_is_no_id(tmp_path):
    ids = S.input_variable((), np.int64, name="ids")
    model = L.Embedding(2, num_ids=5)(S.future_value(ids, 4))
    found = exported(model, tmp_path).run(
        {"ids": np.array([[1], [3], [-77]]), "ids_lengths": [2], "end": np.array([True])}
    )
    np.testing.assert_array_equal(found["output"][:, 0], model.parameters[0].value[[3, 4]])


def test_free_dimensions(tmp_path):
    x = S.input_variable((P.FreeDimension, 2))
    model = S.future_value(L.Recurrence(P.plus)(x)) * S.past_value(x, 1, 2)
    frames = np.random.default_rng(0).normal(size=(6, 4, 2)).astype("f")
    assert_same_calls(model, exported(model, tmp_path), np.split(frames, [1, 1, 4]))


def test_a_model_that_works_across_the_batch_has_a_batch_of_one(tmp_path):
    x, speaker = S.input_variable(2, name="x"), P.input_variable(2)
    model = S.past_value(x) + P.reduce_mean(speaker, P.Axis.default_batch_axis())
    live = exported(model, tmp_path)
    assert live.inputs["x"].shape[1] == 1
    assert_same_calls(model, live, [{x: np.ones((n, 2), "f"), speaker: np.full(2, n, "f")} for n in (1, 3)])


def test_only_states_have_that_word_in_their_names(tmp_path):
    model = S.future_value(S.input_variable(1, name="states"), name="next_state")
    live = exported(model, tmp_path)
    assert list(live.run({"States": np.ones((2, 1, 1), "f"), "States_lengths": [2]})) == [
        "next_State",
        "next_State_lengths",
    ]


@pytest.mark.parametrize(
    ("value", "length", "complaint"),
    [(1, 3, "more than the steps"), (1, -1, "a length is negative"), (np.nan, 2, "NaN or absurdly large")],
)
def test_a_call_with_bad_input_fails(value, length, complaint, tmp_path):
    live = exported(S.where(S.input_variable(1, name="x")), tmp_path)
    with pytest.raises(Exception, match=complaint):
        live.run({"x": np.full((2, 1, 1), value, "f"), "x_lengths": [length]})


def test_ids_are_refused_without_a_sparse_input(tmp_path):
    with pytest.raises(P.ArgumentError, match="the model has none"):
        exported(S.past_value(S.input_variable(1)), tmp_path, ids=True)


def test_inputs_on_one_axis_need_equally_many_steps(tmp_path):
    live = exported(S.input_variable(1, name="x") + S.input_variable(1, name="y"), tmp_path)
    with pytest.raises(Exception, match="cannot be reshaped"):
        live.run({"x": np.ones((3, 1, 1), "f"), "y": np.ones((2, 1, 1), "f"), "x_lengths": [3]})
