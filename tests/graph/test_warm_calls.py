"""A call of `eval` like an earlier one takes a shortcut, which must change no result and hide no error."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as P
from plait import layers as L
from plait import sequence as S
from plait._src.engine.backends.cpu.runner import CompiledProgram

WARM = 6


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: random(4, 3, seed=seed),
        lambda seed: random(2, 4, 3, seed=seed),
        lambda seed: random(3, 8, seed=seed).T[::2],
        lambda seed: [random(4, 3, seed=seed).astype(">f8")],
        lambda seed: [random(n, 3, seed=seed) for n in (1, 0, 3)],
        lambda seed: np.array([random(n, 3, seed=seed) for n in (1, 2 + seed)], object),
    ],
)
def test_sequences_in_any_form(make, backend):
    x = S.input_variable(3)
    model = P.combine(S.past_value(x) + x, S.reduce_sum(x), P.reduce_sum(x, P.Axis.all_axes()))
    results = [model.eval(make(seed)) for seed in range(WARM)]
    for seed, got in enumerate(results):
        for output, expected in model.eval(make(seed), device=P.cpu()).items():
            assert type(got[output]) is type(expected)
            pairs = zip(got[output], expected, strict=True) if type(expected) is list else [(got[output], expected)]
            for pair in pairs:
                np.testing.assert_array_equal(*pair, strict=True)


def test_lengths_that_depend_on_the_data(backend):
    x = S.input_variable(())
    model = S.gather(x, P.greater(x, 0))
    for seed in range(WARM):
        data = random(9, seed=seed)
        np.testing.assert_array_equal(model.eval([data])[0], data[data > 0])


def test_data_is_still_checked(backend):
    ids = P.input_variable((), np.int32, name="ids")
    model = ids + 1
    for data in np.array([1.0, 2.0]), {"ids": np.array([1.0, 2.0])}, [np.array(1.0), np.array(2.0)]:
        assert [model.eval(data).tolist() for _ in range(WARM)] == [[2, 3]] * WARM
    with pytest.raises(P.DataError, match="not a whole number"):
        model.eval(np.array([1.5, 2.0]))
    with pytest.raises(P.DataError, match="no data was given"):
        model.eval({None: [np.array(1.0), np.array(2.0)]})


def test_changes_of_weights_and_constants_are_seen(backend):
    layer, scale, data = L.Dense(200, bias=False), P.constant(2.0), random(8, 200)
    model = layer(P.input_variable(200)) * scale
    for seed in range(3):
        layer.W.value, scale.value = random(200, 200, seed=seed), np.float32(seed + 1)
        for _ in range(WARM):
            np.testing.assert_allclose(model.eval(data), data @ layer.W.value * (seed + 1), atol=1e-3)


def test_threads_get_their_own_results(backend):
    model = P.input_variable(500) * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: model.eval(np.full((1, 500), n, "f")), range(300)))
    np.testing.assert_array_equal(np.concatenate(results), np.arange(300).repeat(500).reshape(300, 500) * 2)


def test_a_call_without_flags_still_ends_the_sequences_that_were_continued():
    model, data = S.past_value(S.input_variable(3)), [random(2, 3)]
    for _ in range(2):
        model.eval(data)
        model.eval((data, [True]))
    model.eval(data)
    with pytest.raises(P.DataError, match="kept no state"):
        model.eval((data, [False]))


def test_an_index_out_of_range_is_still_reported(backend):
    table = random(5, 3)
    model = P.gather(P.parameter(init=table), P.input_variable((), np.int64))
    for n in range(WARM):
        np.testing.assert_array_equal(model.eval(np.array([n % 5])), table[[n % 5]])
    with pytest.raises(P.PlaitError, match="7"):
        model.eval(np.array([7]))
    np.testing.assert_array_equal(model.eval(np.array([2])), table[[2]])


def test_an_imported_recurrence_is_laid_out_only_at_first(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    helper = pytest.importorskip("onnx.helper")
    ports = {name: helper.make_tensor_value_info(name, 1, [1, 3, 3]) for name in "xWRH"}
    graph = helper.make_graph([helper.make_node("RNN", "xWR", ["", "H"])], "g", [ports[x] for x in "xWR"], [ports["H"]])
    model = P.load_model(helper.make_model(graph).SerializeToString(), format=P.ModelFormat.ONNX)
    data = {name: random(1, 3, 3, seed=n) for n, name in enumerate("xWR")}
    for device in None, P.cpu():
        for _ in range(WARM):
            model.eval(data, device=device)
        with monkeypatch.context() as patch:
            patch.delattr(CompiledProgram, "_prepare")
            np.testing.assert_allclose(model.eval(data, device=device), np.tanh(data["x"] @ data["W"][0].T), atol=1e-6)
