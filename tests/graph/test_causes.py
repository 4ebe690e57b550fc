"""Errors name what the user wrote, and the line that is to blame."""

import re

import numpy as np
import pytest

import plait as P
from plait import layers as L


def line_of(function):
    return f"test_causes.py:{function.__code__.co_firstlineno}"


def message_of(kind, function, *arguments):
    with pytest.raises(kind) as caught:
        function(*arguments)
    return str(caught.value)


IN_A_CELL = {
    "BatchNormalization 'norm' needs": lambda h: L.BatchNormalization(name="norm")(h),
    "BatchNormalization in Dense needs": lambda h: L.Dense(3, activation=L.BatchNormalization())(h),
    "sequence.softmax needs": lambda h: P.sequence.softmax(h),
    "sequence.slice needs": lambda h: P.sequence.last(P.sequence.slice(h, 1, 0)),
    "reduce_mean needs": lambda h: P.reduce_mean(h, P.Axis.all_axes()),
    "AttentionModel needs": lambda h: L.AttentionModel(2)(h, h),
    "in PastValueWindow needs": lambda h: P.reduce_sum(L.PastValueWindow(2, -2)(h)[0]),
    "Convolution at .* reads a later frame": lambda h: L.SequentialConvolution(3, 3, pad=True)(h),
    "holds a recurrence, Fold at": lambda h: L.Fold(P.plus)(h),
    "holds a recurrence, SelectiveScan at": lambda h: L.SelectiveScan(3)(h),
    "the axis that sequence.gather made": lambda h: P.sequence.gather(h, h[0]),
}


@pytest.mark.parametrize("words", IN_A_CELL)
def test_what_spans_frames_inside_a_cell(words):
    def train():
        x = P.sequence.input_variable(3, needs_gradient=True)
        L.Recurrence(lambda h, frame: frame + IN_A_CELL[words](h + frame))(x).grad([np.ones((2, 3))])

    message = message_of(P.PlaitError, train)
    assert re.search(words, message)
    assert line_of(IN_A_CELL[words]) in message


def test_a_cell_may_span_the_frames_of_its_input():
    x = P.sequence.input_variable(1)
    y = L.Recurrence(lambda h, frame: h + frame + P.sequence.reduce_sum(frame) * P.sequence.is_last(h))(x)
    assert y([[1, 2]])[0].ravel().tolist() == [1, 6]


NEW_AXES = [
    ("UnfoldFrom", lambda x: L.UnfoldFrom(P.exp, lambda y: P.greater(y, 9))(P.constant([1.0]), x)),
    ("UnfoldFrom", lambda x: L.UnfoldFrom(P.exp, length_increase=2)(P.constant([1.0]), x)),
    ("sequence.slice", lambda x: P.sequence.slice(x, 1, 0)),
    ("sequence.where", lambda x: P.sequence.where(x)),
    ("Convolution", lambda x: L.SequentialConvolution(2, 1)(x)),
    ("to_sequence", lambda x: P.to_sequence(P.input_variable((3, 1)))),
]


@pytest.mark.parametrize(("maker", "make"), NEW_AXES)
@pytest.mark.parametrize("pair", [P.squared_error, lambda a, b: L.Recurrence(lambda h, x: h + x + b)(a)])
def test_an_axis_is_named_by_what_made_it(maker, make, pair):
    x = P.sequence.input_variable(1)
    message = message_of(P.AxisError, pair, P.tanh(make(x)), x)
    assert re.search(f"the axis that .*{maker} made at {line_of(make)}", message)
    assert "reconcile_dynamic_axes" in message
    assert not re.search("DynamicAxis|toSequence|sequence.gather|both inputs", message)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.eval({f.arguments[0]: x}),
        lambda f, x: f.eval({"x": x}),
        lambda f, x: f.eval(x),
        lambda f, x: f(x),
    ],
)
def test_missing_data_is_traced_to_the_outputs_that_need_it(call):
    x, data = P.input_variable(2, name="x"), np.ones((1, 2))
    model = L.Dense(2)(x)
    both = P.combine([model, P.squared_error(model, P.input_variable(2))])
    message = message_of(P.PlaitError, call, both, data)
    assert re.search(r"outputs\[1\], from squared_error .* needs .*\n  outputs\[0\], from Dense .* does not", message)
    assert "combine([f.outputs[0]])" in message
    assert np.array_equal(P.combine([both.outputs[0]])(data), model(data))


def freed(model, method="freeze"):
    return model.clone(method, {model.arguments[0]: P.placeholder()})


def loaded(model, tmp_path):
    model.save(tmp_path / "model")
    return P.load_model(tmp_path / "model")


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    "apply",
    [
        lambda model, x: model.clone("freeze")(x),
        lambda model, x: freed(model)(x),
        lambda model, x: model.clone("clone", {model.arguments[0]: x.output}),
        lambda model, x: freed(model, "share").replace_placeholder(x),
        lambda model, x: L.Sequential([P.tanh, freed(model), L.Dense(2)])(x),
    ],
)
def test_a_model_on_an_input_of_another_size(apply, is_loaded, tmp_path):
    def declare():
        return P.input_variable((3, 12, 12))

    layers = [L.Convolution((3, 3), 4), L.MaxPooling((2, 2), 2), L.Dense(2)]
    model = L.Sequential(layers)(P.input_variable((3, 8, 8)))
    message = message_of(P.PlaitError, apply, loaded(model, tmp_path) if is_loaded else model, declare() / 255)
    assert re.search(r"3, ?8, ?8.*3, ?12, ?12", message)
    assert f"the input declared at test_causes.py:{declare.__code__.co_firstlineno + 1}" in message


def test_layers_that_were_sized_by_another_input():
    layers = L.Sequential([L.Convolution((3, 3), 4), L.Dense(2)])
    layers(P.input_variable((3, 8, 8)))
    message = message_of(P.ShapeError, layers.clone("freeze"), P.input_variable((3, 12, 12), name="large"))
    assert "shape (3, 12, 12), the input 'large' declared at test_causes.py" in message
