import numpy as np
import pytest
import scipy.sparse

import plait as C
from plait import sequence as S

LENGTHS = [3, 0, 5, 1, 5]
COUNTS = [[1, 0, 2], [], [0, 0, 0, 0, 0], [1], [0, 1, 1, 3, 0]]


def frames(lengths=LENGTHS, width=2, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, width)) for n in lengths]


def variable(shape=2, **options):
    return S.input_variable(shape, np.float64, **options)


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


def shifted(a, steps, fill):
    return np.array([a[t - steps] if 0 <= t - steps < len(a) else [fill] * 2 for t in range(len(a))]).reshape(a.shape)


def frame(a, step):
    return a[step] if -len(a) <= step < len(a) else np.zeros(2)


def steps_of(counts):
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def running_sum(x):
    state = C.placeholder()
    total = S.past_value(state) + x
    return total.replace_placeholders({state: total})


# Each case is a network, and what it means for one sequence `a` with the counts `n`.
CASES = {
    "past": (lambda x, c: S.past_value(x, 7, 2), lambda a, n: shifted(a, 2, 7)),
    "future": (lambda x, c: S.future_value(x), lambda a, n: shifted(a, -1, 0)),
    "delay": (lambda x, c: S.delay(S.delay(x, time_step=0), 3, -2), lambda a, n: shifted(a, -2, 3)),
    "after itself": (lambda x, c: S.past_value(x, x), lambda a, n: np.roll(a, 1, 0)),
    "before itself": (lambda x, c: S.future_value(x, x), lambda a, n: np.roll(a, -1, 0)),
    "is_first": (lambda x, c: x * S.is_first(x), lambda a, n: a * (np.arange(len(a)) == 0)[:, None]),
    "is_last": (lambda x, c: x * S.is_last(x), lambda a, n: a * (np.arange(len(a)) == len(a) - 1)[:, None]),
    "first": (lambda x, c: S.first(x), lambda a, n: frame(a, 0)),
    "last": (lambda x, c: S.last(x), lambda a, n: frame(a, -1)),
    "one frame": (lambda x, c: S.slice(x, -3, -2), lambda a, n: frame(a, -3)),
    "inner frames": (lambda x, c: S.slice(x, 1, -1), lambda a, n: a[1:-1]),
    "last frames": (lambda x, c: S.slice(x, -2, 0), lambda a, n: a[-2:]),
    "differences": (lambda x, c: S.slice(x, 1, 0) - S.slice(x, 0, -1), lambda a, n: a[1:] - a[:-1]),
    "loop over two slices": (
        lambda x, c: S.slice(x, 1, 0) * running_sum(S.slice(x, 0, -1)),
        lambda a, n: a[1:] * np.cumsum(a[:-1], 0),
    ),
    "gather": (lambda x, c: S.gather(x, c) * S.where(c), lambda a, n: a[steps_of(n)] * steps_of(n)[:, None]),
    "gather twice": (
        lambda x, c: S.gather(S.gather(x, c), S.gather(c, c)),
        lambda a, n: a[steps_of(n * n)],
    ),
    "loop over gathered": (lambda x, c: running_sum(S.gather(x, c)), lambda a, n: np.cumsum(a[steps_of(n)], 0)),
    "gather one": (lambda x, c: S.gather(x, S.is_last(x), (0, 1)), lambda a, n: frame(a, -1)),
    "scatter": (lambda x, c: S.scatter(S.gather(x, c), c), lambda a, n: a * n[:, None]),
    "scatter one": (
        lambda x, c: S.scatter(S.last(x), S.is_first(x)),
        lambda a, n: frame(a, -1) * (np.arange(len(a)) == 0)[:, None],
    ),
    "sum": (lambda x, c: S.reduce_sum(x), lambda a, n: a.sum(0)),
    "max": (lambda x, c: S.broadcast_as(S.reduce_max(x), x), lambda a, n: 0 * a + a.max(0, initial=-9)),
    "softmax": (lambda x, c: S.softmax(x), lambda a, n: np.exp(a) / np.exp(a).sum(0)),
    "unpack and back": (lambda x, c: C.to_sequence_like(S.unpack(x, 9, True), x), lambda a, n: a),
    "unpack and measure": (
        lambda x, c: C.to_sequence(S.unpack(x, 9, True), S.reduce_sum(0 * c + 1)),
        lambda a, n: a,
    ),
    "batch and back": (lambda x, c: C.to_batch(2 * C.unpack_batch(S.last(x))), lambda a, n: 2 * frame(a, -1)),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(backend, case):
    network, meaning = CASES[case]
    x, c = variable(needs_gradient=True), variable(())
    y, data, counts = network(x, c), frames(), [np.array(n, float) for n in COUNTS]
    feed = {v: {x: data, c: counts}[v] for v in y.arguments}
    assert_close(y.eval(feed), [meaning(a, n) for a, n in zip(data, counts, strict=True)])

    direction = frames(seed=1)
    up, down = (
        sum(np.sum(np.tanh(meaning(a + h * d, n))) for a, d, n in zip(data, direction, counts, strict=True))
        for h in (1e-6, -1e-6)
    )
    slope = sum(np.sum(g * d) for g, d in zip(C.tanh(y).grad(feed, [x]), direction, strict=True))
    assert slope == pytest.approx((up - down) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_nan_stays_in_its_own_sequence(backend, case):
    x, c = variable(needs_gradient=True), variable(())
    y, results = C.tanh(CASES[case][0](x, c)), []
    for fill in (0, np.nan):
        data = frames()
        data[2][:] = fill
        feed = {v: {x: data, c: [np.array(n, float) for n in COUNTS]}[v] for v in y.arguments}
        results.append([part[n] for part in (y.eval(feed), y.grad(feed, [x])) for n in (0, 1, 3, 4)])
    assert_close(*results)


@pytest.mark.parametrize("case", CASES)
def test_a_batch_of_empty_sequences(backend, case):
    network, meaning = CASES[case]
    x, c = variable(needs_gradient=True), variable(())
    y, a, n = network(x, c), np.zeros((0, 2)), np.zeros(0)
    feed = {v: {x: [a, a], c: [n, n]}[v] for v in y.arguments}
    assert_close(y.eval(feed), [meaning(a, n)] * 2)
    assert_close(C.tanh(y).grad(feed, [x]), [a, a])


@pytest.mark.parametrize(
    "move",
    [
        lambda x, c: S.slice(x, 1, 0),
        lambda x, c: S.last(x),
        lambda x, c: S.gather(x, c),
        lambda x, c: S.past_value(x),
        lambda x, c: S.past_value(x, np.eye(6)[2]),
        lambda x, c: S.broadcast_as(S.first(x), c),
        lambda x, c: S.unpack(x, 0, True),
    ],
)
def test_sparse_frames_reach_a_product_as_they_are(backend, monkeypatch, move):
    weights = C.parameter(init=np.arange(18.0).reshape(6, 3))
    data, results = [np.eye(6)[np.arange(n)] for n in LENGTHS], []
    for is_sparse in (False, True):
        x, c = variable(6, is_sparse=is_sparse), variable(())
        y = C.times(move(x, c), weights)
        given = {x: [scipy.sparse.csr_matrix(a) for a in data] if is_sparse else data, c: [np.array(n) for n in COUNTS]}
        feed = {v: given[v] for v in y.arguments}
        monkeypatch.setattr(scipy.sparse.csr_matrix, "toarray", None)
        monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
        results.append([*y.eval(feed), y.grad(feed, [weights])])
    assert_close(*results)


@pytest.mark.parametrize("fill", [0, 5])
def test_a_delay_broadcasts_with_its_initial_state(backend, fill):
    y = S.past_value(variable(()), C.constant(fill, (1, 2)))
    assert y.shape == (1, 2)
    assert_close(y.eval([np.array([1.0, 2.0])]), [[[[fill, fill]], [[1, 1]]]])


def test_fractions_carry_over():
    c = S.input_variable(())
    assert_close(S.where(c).eval([np.array([1.5, 1.5, 0, 2, 0.5])]), [[0, 0, 1, 3, 3, 4]])
    assert_close(S.where(c).eval([np.full(10, 1.2)]), [[0, 0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9]])
    assert_close(S.where(S.broadcast_as(1.5, c)).eval([np.zeros(3), np.zeros(1)]), [[0, 0, 1, 2, 2], [0, 0]])


def test_unpack_pads_and_marks(backend):
    x = variable(1)
    unpacked = S.unpack(x, -1)
    values = unpacked.eval([np.array([[1.0]]), np.array([[2.0], [3.0]])])
    assert_close([values[y] for y in unpacked.outputs], [[[[1], [-1]], [[2], [3]]], [[1, 0], [1, 1]]])


def test_static_axes_become_dynamic(backend):
    data = np.arange(12.0).reshape(2, 3, 2)
    assert_close(C.to_batch(C.constant(data)).eval(), data)
    assert_close(C.to_sequence(C.input_variable((3, 2))).eval(data), data)
    assert_close(C.to_sequence(C.to_batch(C.constant(data))).eval(), data)


def test_a_batch_can_be_resized_and_restored(backend):
    x, data = C.input_variable((2, 3), np.float64, needs_gradient=True), np.arange(24.0).reshape(4, 2, 3)
    weights = C.parameter(init=np.arange(6.0).reshape(3, 2))
    rows = C.to_batch(C.reshape(C.unpack_batch(x), (-1, 3))) @ weights + 1
    assert_close(rows.eval(data), data.reshape(8, 3) @ weights.value + 1)
    assert_close(rows.grad(data, [weights]), data.reshape(8, 3).T @ np.ones((8, 2)))
    restored = C.to_batch(C.reshape(C.unpack_batch(rows), (-1, 2, 2))) + x[:, :2]
    assert_close(restored.eval(data), data @ weights.value + 1 + data[..., :2])
    for mistake in (
        rows + C.reduce_sum(x),
        C.reconcile_dynamic_axes(rows, x),
        C.to_sequence_like(rows, C.to_sequence(x)),
    ):
        with pytest.raises(C.AxisError, match="changed the size of the batch"):
            mistake.eval(data)


def test_a_batch_must_match_the_inputs():
    with pytest.raises(C.ShapeError, match="has 2 samples"):
        (C.input_variable(2) + C.to_batch(np.ones((3, 2), np.float32))).eval(np.ones((2, 2)))


def test_a_loop_runs_over_a_slice_that_shares_its_axis_with_a_longer_one(backend):
    x = variable()
    both = C.combine([S.slice(x, 1, 3), running_sum(S.slice(x, 0, 2))])
    assert_close(both.eval(frames())[both.outputs[1]], [np.cumsum(a[:2], 0) for a in frames()])


def test_derived_axes_have_the_names_in_model_files():
    x, c = variable(), variable(())
    expected = {
        "defaultDynamicAxis_times_1_minus_2": S.slice(x, 1, -1),
        "defaultDynamicAxis_fixedSliceOf_2": S.slice(x, -2, 0),
        "defaultDynamicAxis_times_2_plus_3": S.gather(x, c, (2, 3)),
        "defaultDynamicAxis": S.gather(x, c, (1, 0)),
        f"whereNodeDynamicAxis_conditionVar_{c.uid}": S.where(c),
    }
    assert [y.dynamic_axes[1].name for y in expected.values()] == list(expected)


def test_reconciling_checks_the_lengths(backend):
    x, y = variable(), variable(sequence_axis=C.Axis("other"))
    total = C.reconcile_dynamic_axes(x, y) + y
    assert_close(total.eval({x: frames(), y: frames()}), [2 * a for a in frames()])
    with pytest.raises(C.DataError, match="sequence 1 has 2 on one axis and 3"):
        total.eval({x: frames([1, 2]), y: frames([1, 3])})


def test_the_older_name_of_input_variable():
    with pytest.warns(DeprecationWarning, match="input_variable"):
        assert S.input(3).dynamic_axes == S.input_variable(3).dynamic_axes


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, k: S.is_first(k), "sequence.is_first needs a sequence"),
        (lambda x, k: S.last(k), "sequence.last needs a sequence"),
        (lambda x, k: S.gather(x, x), "one number for each frame"),
        (lambda x, k: S.gather(x, S.is_last(x), 3), "must be a pair"),
        (lambda x, k: S.slice(x, 2, 1), "would keep no frame"),
        (lambda x, k: S.past_value(x, time_step=1.5), "whole number"),
        (lambda x, k: S.past_value(x, np.zeros(3)), r"initial state has shape \(3,\), but the state has shape \(2,\)"),
        (lambda x, k: S.broadcast_as(x, k), "no sequence"),
        (lambda x, k: C.to_sequence(x), "is a sequence"),
        (lambda x, k: C.to_batch(k), "already has one"),
        (lambda x, k: S.gather(x, S.broadcast_as(1, x), (0, 1)).eval(frames()), "sequence 2 has 5"),
        (lambda x, k: S.past_value(x, S.slice(x, 0, 2), 3).eval(frames()), "more than the 2 frames"),
        (lambda x, k: C.to_sequence(k, C.reduce_sum(k)).eval(np.array([[1.0, 2.0]])), "3 is outside 0 to 2"),
        (
            lambda x, k: C.to_sequence_like(k, x).eval({x: frames([3]), k: np.ones((1, 2))}),
            "3 frames from an axis of 2",
        ),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(C.PlaitError, match=message):
        mistake(variable(), C.input_variable(2, np.float64))
