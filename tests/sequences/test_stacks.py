import numpy as np
import pytest

import plait as C
from plait import sequence as S

HIDDEN, LAYERS = 3, 2
KINDS = {"lstm": 4, "gru": 3, "rnnReLU": 1, "rnnTanh": 1}
DATA = [np.random.default_rng(n).normal(size=(n, 2)) for n in (4, 0, 1, 6)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def run_cell(kind, frames, w, r, bw, br):
    """The equations of cuDNN's manual."""
    h, c, outputs = np.zeros(HIDDEN), 0, []
    for x in frames:
        a, b = np.split(w @ x + bw, KINDS[kind]), np.split(r @ h + br, KINDS[kind])
        if kind == "lstm":
            c = sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
        elif kind == "gru":
            z = sigmoid(a[1] + b[1])
            h = (1 - z) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + z * h
        else:
            h = np.maximum(a[0] + b[0], 0) if kind == "rnnReLU" else np.tanh(a[0] + b[0])
        outputs.append(h)
    return np.reshape(outputs, (-1, HIDDEN))


def run_stack(kind, directions, packed, x):
    units, count = KINDS[kind] * HIDDEN, 2 * LAYERS * len(directions)
    matrices, biases = iter(packed.ravel()), iter(packed.ravel()[-count * units :].reshape(count, units))
    for _ in range(LAYERS):
        outputs = []
        for direction in directions:
            w, r = (np.fromiter(matrices, float, units * n).reshape(units, n) for n in (x.shape[1], HIDDEN))
            outputs.append(run_cell(kind, x[::direction], w, r, next(biases), next(biases))[::direction])
        x = np.hstack(outputs)
    return x


def stack(kind, bidirectional, x=None):
    weights = C.parameter((C.InferredDimension, 1), C.uniform(0.7, seed=1), np.float64)
    x = S.input_variable(2, np.float64) if x is None else x
    return weights, C.optimized_rnnstack(x, weights, HIDDEN, LAYERS, bidirectional, kind, name="rnn")


def assert_same(left, right):
    np.testing.assert_allclose(np.concatenate(left), np.concatenate(right), atol=1e-12)


@pytest.mark.parametrize("directions", [(1,), (1, -1)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients(backend, kind, directions):
    weights, y = stack(kind, len(directions) == 2)
    assert weights.shape[1] == HIDDEN
    assert_same(y.eval(DATA), [run_stack(kind, directions, weights.value, x) for x in DATA])
    change = np.random.default_rng(0).normal(size=weights.shape)
    up, down = (
        sum(run_stack(kind, directions, weights.value + h * change, x).sum() for x in DATA) for h in (1e-6, -1e-6)
    )
    assert np.sum(y.grad(DATA, [weights]) * change) == pytest.approx((up - down) / 2e-6)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_converting_a_stack_keeps_its_values(kind, bidirectional):
    model = C.tanh(stack(kind, bidirectional)[1])
    converted = C.misc.convert_optimized_rnnstack(model)
    assert_same(converted.eval(DATA), model.eval(DATA))
    assert converted.find_by_name("rnn_bw1" if bidirectional else "rnn_1", -1).H.shape[0] == HIDDEN
    assert not converted.find_all_with_name("rnn", -1)


def test_converted_stacks_stay_shared_or_frozen_inside_blocks():
    x, inner = S.input_variable(2, np.float64), C.placeholder()
    weights, y = stack("lstm", False, x)
    model = y * C.as_block(C.optimized_rnnstack(inner, weights, HIDDEN, LAYERS), [(inner, -x)], "Second")
    converted = C.misc.convert_optimized_rnnstack(model)
    assert_same(converted.eval({x: DATA}), model.eval(DATA))
    assert len(converted.parameters) == 3 * LAYERS
    assert not C.misc.convert_optimized_rnnstack(model.clone("freeze")).parameters


def test_convert_reaches_every_part_of_a_cycle_and_leaves_the_original():
    x, state = S.input_variable(()), C.placeholder()
    total = (S.past_value(state, 1) + x) + 1
    model = C.combine([total.replace_placeholders({state: total}), x + x])

    def rebuild(f):
        return f.inputs[0] * f.inputs[1] if f.op_name == "Plus" else 2 * S.past_value(*f.inputs)

    converted = C.misc.convert(model, lambda f: getattr(f, "op_name", "") in ("Plus", "PastValue"), rebuild)
    for function, expected in ((converted, [[4, 24], [4, 9]]), (model, [[4, 8], [4, 6]])):
        values = function.eval({x: [np.array([2.0, 3.0])]})
        assert [values[y][0].tolist() for y in function.outputs] == expected


def test_a_converter_may_wrap_its_operation():
    x = C.input_variable(())
    chosen = C.negate(x)
    model = C.abs(chosen) + chosen
    converted = C.misc.convert(model, lambda f: f.uid == chosen.root_function.uid, lambda f: f + 5)
    assert converted.eval(np.array([1.0])) == [8]
    assert C.misc.convert(model, lambda f: False, None) is model


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [((5, 4), {}, "has 84 weights"), ((-1, 1), {"recurrent_op": "relu"}, "rnnReLU")],
)
def test_mistakes(weights, options, message):
    with pytest.raises(C.PlaitError, match=message):
        C.optimized_rnnstack(S.input_variable(2), C.parameter(weights), HIDDEN, 1, **options)
