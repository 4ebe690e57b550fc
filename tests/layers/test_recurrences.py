import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import plait as P
from plait import layers as L


def sequences(width, lengths=(4, 1, 6)):
    rng = np.random.default_rng(width)
    return [rng.standard_normal((n, width)).astype(np.float32) for n in lengths]


def assert_sequences(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert np.shape(got) == np.shape(want)
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def scan(step, states, frames):
    outputs = []
    for frame in frames:
        states = step(*states, frame)
        outputs.append(states[0])
    return np.array(outputs)


def weights(model):
    return {parameter.name: parameter.value for parameter in model.parameters}


def test_lstm_with_peepholes_and_projection(backend):
    cell = L.LSTM(3, cell_shape=5, use_peepholes=True, init_bias=0.1)
    model = L.Recurrence(cell, initial_state=(0.5, 0.25))(P.sequence.input_variable(2))
    w, batch = weights(model), sequences(2)

    def step(h, c, x):
        i, g, f, o = np.split(x @ w["W"] + h @ w["H"] + w["b"], 4)
        c = expit(f + w["Cf"] * c) * c + expit(i + w["Ci"] * c) * np.tanh(g)
        return (expit(o + w["Co"] * c) * np.tanh(c)) @ w["P"], c

    assert_sequences(model(batch), [scan(step, (np.full(3, 0.5), np.full(5, 0.25)), x) for x in batch])


def test_gru_backwards():
    model = L.Recurrence(L.GRU(3), go_backwards=True)(P.sequence.input_variable(2))
    w, batch = weights(model), sequences(2)

    def step(h, x):
        drive = x @ w["W"] + w["b"]
        z, r = np.split(expit(drive[:6] + h @ w["H"]), 2)
        return ((1 - z) * np.tanh(drive[6:] + (r * h) @ w["H1"]) + z * h,)

    assert_sequences(model(batch), [scan(step, [np.zeros(3)], x[::-1])[::-1] for x in batch])


@pytest.mark.parametrize("cell", [L.RNNStep, L.RNNUnit])
def test_fold_of_a_plain_step(cell):
    model = L.Fold(cell(3))(P.sequence.input_variable(2))
    w, batch = weights(model), sequences(2)
    expected = [scan(lambda h, x: [expit(x @ w["W"] + h @ w["H"])], [np.zeros(3)], x)[-1] for x in batch]
    assert_sequences(model(batch), expected)


@pytest.mark.parametrize(
    ("make", "recorded"),
    [
        (lambda: L.LSTM(3), "b W H"),
        (
            lambda: L.LSTM(3, 5, use_peepholes=True, enable_self_stabilization=True),
            "P alpha b W H alpha Co alpha Cf alpha Ci",
        ),
        (lambda: L.GRU(3, enable_self_stabilization=True), "b W H alpha H1"),
        (lambda: L.RNNStep(3, 5), "P W H b"),
    ],
)
def test_parameters_come_in_the_order_of_cntk(make, recorded):
    model = L.Recurrence(make())(P.sequence.input_variable(2))
    assert [parameter.name for parameter in model.parameters] == recorded.split()


def test_lstm_compiles_like_a_cell_written_by_hand():
    b, W, H = (P.parameter(shape) for shape in (256, (32, 256), (64, 256)))

    def by_hand(h, c, x):
        z = b + x @ W + h @ H
        c = P.sigmoid(z[128:192]) * c + P.sigmoid(z[:64]) * P.tanh(z[64:128])
        return P.sigmoid(z[192:]) * P.tanh(c), c

    def outline(cell):
        schedule = P.debugging.explain(L.Recurrence(cell)(P.sequence.input_variable(32)), gradient=True)
        return re.findall(r"(?m)^( *)(?:\S+ = )?(loop \w+|kernel|multiply)(?:.* (\d+ x \d+))?", schedule)

    steps = outline(L.LSTM(64))
    assert steps == outline(by_hand)
    assert [size for indent, kind, size in steps if indent and kind == "multiply"] == ["64 x 256", "256 x 64"]


def test_a_step_may_have_many_states():
    def shift_register(a, b, c, d, e, f, g, h, i, j, k, m, x):
        return b, c, d, e, f, g, h, i, j, k, m, x

    frames = np.arange(1, 15, dtype="f").reshape(1, 14, 1)
    assert L.Recurrence(shift_register)(P.sequence.input_variable(1))(frames)[0].ravel().tolist() == [0] * 11 + [
        1,
        2,
        3,
    ]


def test_a_state_need_not_read_the_input():
    mean = L.Fold(lambda total, count, x: (total + x, count + 1), return_full_state=True) >> P.element_divide
    batch = sequences(2)
    assert_sequences(mean(P.sequence.input_variable(2))(batch), [x.mean(0) for x in batch])


def test_a_step_uses_a_value_from_outside(backend):
    question = P.sequence.input_variable(2, sequence_axis=P.Axis("question"), needs_gradient=True)
    x, summary = P.sequence.input_variable(2), L.Fold(P.plus)(question)
    model = L.Sequential([P.negate, L.Recurrence(lambda h, x: h + x * summary, name="sums")])(x)
    feed = {question: sequences(2, (2, 3, 1)), x: sequences(2)}
    assert_sequences(model.eval(feed), [-a.cumsum(0) * q.sum(0) for q, a in zip(*feed.values(), strict=True)])
    expected = [np.broadcast_to(-a.cumsum(0).sum(0), q.shape) for q, a in zip(*feed.values(), strict=True)]
    assert_sequences(model.grad(feed), expected)


def test_a_step_calls_a_user_function(backend):
    class Halve(P.ops.functions.UserFunction):
        def infer_outputs(self):
            return [P.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

        def clone(self, cloned_inputs):
            return Halve(cloned_inputs)

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, [each / 2 for each in argument]

        def backward(self, state, root_gradients):
            return [each / 2 for each in root_gradients]

    x, batch = P.sequence.input_variable(2, needs_gradient=True), sequences(2)
    model = L.Fold(lambda h, x: P.user_function(Halve([h + x])))(x)
    decays = [0.5 ** np.arange(len(each), 0, -1)[:, None] * np.ones(2) for each in batch]
    assert_sequences(model(batch), [(a * b).sum(0) for a, b in zip(batch, decays, strict=True)])
    assert_sequences(model.grad({x: batch}), decays)


@pytest.mark.parametrize("as_argument", [True, False])
def test_initial_states_from_data(as_argument):
    start, x = P.input_variable(2), P.sequence.input_variable(2)
    model = L.RecurrenceFrom(P.plus)(start, x) if as_argument else L.Recurrence(P.plus, initial_state=start)(x)
    starts, batch = sequences(2, [3])[0], sequences(2)
    assert_sequences(
        model.eval({start: starts, x: batch}), [s + a.cumsum(0) for s, a in zip(starts, batch, strict=True)]
    )


def test_forward_declaration_closes_a_cycle():
    x, total = P.sequence.input_variable(2), L.ForwardDeclaration()
    running = L.sequence.past_value(total) + x
    total.resolve_to(running)
    assert_sequences(running(sequences(2)), [each.cumsum(0) for each in sequences(2)])


def test_unfolding_stops_at_the_predicate_or_the_length():
    like, batch = P.sequence.input_variable(1), sequences(1, (2, 6))
    doubling = L.UnfoldFrom(lambda s: 2 * s, lambda s: P.greater(s, 60), length_increase=1.5)(P.constant(1), like)
    assert_sequences(doubling(batch), [[2, 4, 8], [2, 4, 8, 16, 32, 64]])
    fibonacci = L.UnfoldFrom(lambda a, b: (-a, b, a + b))(P.constant(1), P.constant(1), like)
    assert_sequences(fibonacci(batch), [[-1, -1], [-1, -1, -2, -3, -5, -8]])


def test_delay_and_window():
    x, frames = P.sequence.input_variable(1), np.array([[[1], [2], [3]]], "f")
    neighbours = L.Sequential([tuple(L.Delay(T, initial_state=9) for T in (1, 0, -2)), P.splice])(x)
    assert neighbours(frames)[0].tolist() == [[9, 1, 3], [1, 2, 9], [2, 3, 9]]
    for backwards, expected in [(False, [3, 2, 1, 0]), (True, [1, 2, 3, 0])]:
        value, valid = L.PastValueWindow(4, -2, backwards)(x)(frames)
        assert (value.ravel().tolist(), valid.ravel().tolist(), value.shape) == (expected, [1, 1, 1, 0], (1, 4, 1))


@pytest.mark.parametrize("window", [{}, {"attention_span": 7, "attention_axis": -3}], ids=str)
def test_attention_ignores_padding(window):
    source, state = P.sequence.input_variable(3, sequence_axis=P.Axis("source")), P.sequence.input_variable(5)
    model = L.AttentionModel(4, **window)(source, state)
    assert [p.shape for p in model.parameters] == [(), (4, 1), (), (5, 4), (), (3, 4), ()]
    v, query, key = (p.value for p in model.parameters[1::2])
    feed = {source: sequences(3), state: sequences(5, (2, 3, 2))}
    expected = [
        softmax(np.tanh((s @ query)[:, None] + e @ key) @ v[:, 0], 1) @ e for e, s in zip(*feed.values(), strict=True)
    ]
    assert_sequences([each.reshape(-1, 3) for each in model.eval(feed)], expected)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: L.Recurrence(L.LSTM), "LSTM itself"),
        (lambda: L.Recurrence(L.Dense(3)), r"takes \(x\) and returns 1 value"),
        (lambda: L.Fold(lambda h, c, x: h + c + x), r"Fold takes \(h, c, x\)"),
        (lambda: L.Recurrence(L.GRU(3), initial_state=(0, 1)), "2 initial states"),
        (lambda: L.GRU(3, 5), "cell_shape"),
        (lambda: L.LSTM((3, 2)), "one positive number"),
        (lambda: L.AttentionModel(3, attention_span=4), "attention_axis"),
    ],
)
def test_misuse_is_explained(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake()


@pytest.mark.parametrize("go_backwards", [False, True])
def test_a_fold_of_no_frames_is_its_initial_state(go_backwards, backend):
    x, start = P.sequence.input_variable(2), P.parameter(2, [3, 4])
    data = [np.zeros((0, 2)), np.full((2, 2), 2.0)]
    product = P.layers.Fold(P.element_times, go_backwards, start)(x)
    assert product.eval(data).tolist() == [[3, 4], [12, 16]]
    assert product.grad(data, [start]).tolist() == [5, 5]
    assert P.layers.Fold(P.element_max, go_backwards, -np.inf)(x).eval(data).tolist() == [[-np.inf] * 2, [2, 2]]


def test_a_fold_of_no_frames_takes_each_state_from_its_own_start(backend):
    x, own = P.sequence.input_variable((), np.int64), P.input_variable((), np.int64)
    earlier = P.sequence.input_variable((), np.int64, sequence_axis=P.Axis("earlier"))
    fold = P.layers.Fold(lambda a, b, x: (a + x, b + x), initial_state=(own, earlier), return_full_state=True)(x)
    results = fold.eval({x: [[], [1, 1]], own: [5, 6], earlier: [[1, 2], [3]]})
    assert [results[output].tolist() for output in fold.outputs] == [[5, 8], [2, 5]]


@pytest.mark.parametrize("is_sequence", [False, True])
def test_a_folds_initial_state_may_be_a_placeholder(is_sequence, backend, tmp_path):
    fold = P.Function(lambda start, x: P.layers.Fold(P.plus, initial_state=start)(x))
    start = P.sequence.input_variable(1, sequence_axis=P.Axis("earlier")) if is_sequence else P.input_variable(1)
    model = fold(start, P.sequence.input_variable(1))
    model.save(tmp_path / "fold.model")
    starts = [[[9], [5]], [[6]]] if is_sequence else [[5], [6]]
    for each in model, P.load_model(tmp_path / "fold.model"):
        first, second = sorted(each.arguments, key=lambda x: x.dynamic_axes != start.dynamic_axes)
        assert each.eval({first: starts, second: [np.zeros((0, 1)), np.ones((2, 1))]}).tolist() == [[5], [8]]


def test_a_fold_restores_from_a_file_that_has_only_its_last_state(tmp_path):
    """As CNTK and the first release wrote it."""
    x = P.sequence.input_variable(2)
    theirs = P.sequence.last(P.layers.Recurrence(P.layers.GRU(3), initial_state=0.1)(x))
    ours = P.layers.Fold(P.layers.GRU(3), initial_state=0.1)(x)
    theirs.save(tmp_path / "theirs.model")
    ours.restore(tmp_path / "theirs.model")
    np.testing.assert_array_equal(ours.eval([np.ones((4, 2))]), theirs.eval([np.ones((4, 2))]))
