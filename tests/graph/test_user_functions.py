import numpy as np
import pytest
import scipy.sparse

import plait as P

LENGTHS = (3, 1, 0, 4)


def sequences(width, seed=0, lengths=LENGTHS):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, width)) for n in lengths]


def like(x, **options):
    return P.output_variable(x.shape, x.dtype, x.dynamic_axes, **options)


def each(function, *values):
    return (
        [function(*parts) for parts in zip(*values, strict=True)] if isinstance(values[0], list) else function(*values)
    )


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


class Tanh(P.functions.UserFunction):
    def __init__(self, x, name=""):
        super().__init__([x], name=name)
        self.calls = []

    def infer_outputs(self):
        return [like(self.inputs[0])]

    def forward(self, x, device=None, outputs_to_retain=None):
        self.calls.append("kept" if outputs_to_retain else "forward")
        y = each(np.tanh, x)
        return y, y

    def backward(self, y, gradient):
        self.calls.append("backward")
        return each(lambda y, g: g * (1 - y * y), y, gradient)


class Step(P.functions.UserFunction):
    """Two outputs from a frame, a value of its sequence and a parameter: x * c * w, and x + c."""

    def __init__(self, x, c, w, name=""):
        super().__init__([x, c, w], name=name)

    def infer_outputs(self):
        return [like(self.inputs[0]), like(self.inputs[0])]

    def forward(self, arguments, outputs, device=None, outputs_to_retain=None):
        xs, cs, w = arguments
        outputs[self.outputs[0]] = [x * c * w for x, c in zip(xs, cs, strict=True)]
        outputs[self.outputs[1]] = [x + c for x, c in zip(xs, cs, strict=True)]
        return arguments

    def backward(self, state, gradients, variables):
        xs, cs, w = state
        parts = list(zip(xs, cs, *(gradients[y] for y in self.outputs), strict=True))
        variables[self.inputs[0]] = [g * c * w + h for _, c, g, h in parts]
        variables[self.inputs[1]] = np.array([(g * x * w + h).sum(0) for x, _, g, h in parts])
        variables[self.inputs[2]] = sum((g * x * c).sum(0) for x, c, g, _ in parts)


class Custom(P.functions.UserFunction):
    def __init__(self, x, declare, forward, backward=None, **options):
        super().__init__([x], **options)
        self.infer_outputs = lambda: declare(self.inputs[0])
        self.forward = lambda x, *_: forward(x)
        self.backward = backward


def same_type(x):
    return [like(x)]


def test_matches_the_built_in_operation_and_runs_once(backend):
    x = P.sequence.input_variable(3, np.float64, needs_gradient=True)
    function, data = Tanh(2 * x), {x: sequences(3)}
    ours, theirs = (y * y + y for y in (P.user_function(function), P.tanh(2 * x)))
    assert_same(ours.eval(data), theirs.eval(data))
    assert_same(ours.grad(data), theirs.grad(data))
    assert function.calls == ["forward", "kept", "backward"]


def test_backward_sees_the_sum_of_the_gradients(backend):
    x = P.input_variable(2, needs_gradient=True)
    clipped = Custom(x, same_type, lambda x: (None, x), lambda _, g: np.clip(g, -1, 1))
    assert (0.75 * clipped + 0.75 * P.alias(clipped)).grad([[5, 6]]).tolist() == [[1, 1]]


@pytest.mark.parametrize("delay", [P.sequence.past_value, P.sequence.future_value])
def test_inside_a_recurrence(backend, delay):
    x = P.sequence.input_variable(3, np.float64, needs_gradient=True)
    c = P.input_variable(3, np.float64, needs_gradient=True)
    w = P.parameter(3, P.normal(1), np.float64)

    def network(step, squash):
        h = P.placeholder(3, x.dynamic_axes)
        a, b = step(delay(h, 0.5) + x)
        new = squash(a) + 0.1 * b
        return new.replace_placeholders({h: new})

    ours = network(lambda v: Step(v, c, w).outputs, Tanh)
    theirs = network(lambda v: (v * c * w, v + c), P.tanh)
    data = {x: sequences(3), c: np.random.default_rng(1).normal(size=(4, 3))}
    assert_same(ours.eval(data), theirs.eval(data))
    found, expected = (f.grad(data, [x, c, w]) for f in (ours, theirs))
    for variable in (x, c, w):
        assert_same(found[variable], expected[variable])


def test_a_recurrence_that_passes_no_gradient_back_in_time(backend):
    x = P.sequence.input_variable(2, np.float64, needs_gradient=True)
    ours, theirs = (P.layers.Recurrence(lambda h, x, f=f: f(P.stop_gradient(h) + x))(x) for f in (Tanh, P.tanh))
    assert_same(ours.grad({x: sequences(2)}), theirs.grad({x: sequences(2)}))


def test_training_through_a_cloned_function_in_a_layer(backend):
    x = P.sequence.input_variable(2, np.float64)
    results = []
    for squash in (Tanh, P.tanh):
        w = P.parameter((2, 2), P.normal(1, seed=3), np.float64)
        loss = P.reduce_sum(P.layers.Recurrence(lambda h, x, f=squash, w=w: f(h @ w + x))(x))
        trainer = P.Trainer(None, loss, P.sgd([w], 0.1))
        for seed in range(3):
            trainer.train_minibatch({x: sequences(2, seed)})
        results.append(w.value)
    np.testing.assert_allclose(*results)


def test_sizes_that_depend_on_the_data(backend):
    x = P.input_variable(4, needs_gradient=True)

    def backward(kept, gradient):
        result = np.zeros((len(gradient), 4))
        result[:, kept] = gradient
        return result

    def declare(x):
        return [P.output_variable(P.FreeDimension, x.dtype, x.dynamic_axes)]

    positive = 2 * Custom(x, declare, lambda x: (x[0] > 0, x[:, x[0] > 0]), backward)
    assert positive.eval([[1, -2, 3, -4]]).tolist() == [[2, 6]]
    assert positive.eval([[1, 2, 3, -4]]).tolist() == [[2, 4, 6]]
    assert positive.grad([[1, -2, 3, -4]]).tolist() == [[2, 0, 2, 0]]


def test_an_output_on_a_new_sequence_axis(backend):
    x = P.sequence.input_variable(1)
    axes = [P.Axis.default_batch_axis(), P.Axis("doubled")]
    twice = Custom(
        x, lambda x: [P.output_variable(1, x.dtype, axes)], lambda xs: (None, [np.vstack([x, x]) for x in xs])
    )
    assert P.sequence.reduce_sum(twice).eval([[[1], [2]], [[5]]]).tolist() == [[6], [10]]


def test_values_and_sparse_inputs(backend):
    x, seen = P.input_variable(3, is_sparse=True), []

    def forward(value):
        seen.append((type(value), value.is_sparse))
        return None, value

    result = P.user_function(Custom(x, same_type, forward, as_numpy=False))
    assert result.eval(scipy.sparse.csr_matrix([[0, 2, 0]])).tolist() == [[0, 2, 0]]
    assert seen == [(P.Value, True)]


def test_an_output_that_needs_no_gradient_never_calls_backward():
    x = P.input_variable(1, needs_gradient=True)
    frozen = Custom(x, lambda x: [like(x, needs_gradient=False)], lambda x: (None, x))
    assert (frozen * x).grad([[3]]).tolist() == [[3]]


def test_it_is_found_cloned_and_described():
    x = P.input_variable(2)
    original = Tanh(x, "squash")
    twin = (original + 1).clone("share", {x: P.input_variable(5)})
    assert twin.eval(np.zeros((1, 5))).tolist() == [[1] * 5]
    assert (original.calls, twin.squash.calls) == ([], ["forward"])
    assert twin.squash.op_name == f"{__name__}.Tanh"
    assert Custom(x, same_type, None, attributes={"k": 3}).attributes == {"k": 3}


class Scale(P.functions.UserFunction):
    def __init__(self, x, factor, name=""):
        super().__init__([x], name=name)
        self.factor = factor

    def infer_outputs(self):
        return [like(self.inputs[0])]

    def forward(self, x, device=None, outputs_to_retain=None):
        return None, self.factor * x

    def serialize(self):
        return {"factor": self.factor}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(inputs[0], state["factor"], name)


def test_saving_and_loading(tmp_path, monkeypatch):
    monkeypatch.setattr("plait._src.model.graph.conveniences._deserializers", {})
    (Scale(P.input_variable(1), 3) + 1).save(tmp_path / "model")
    assert P.load_model(tmp_path / "model").eval([[2]]).tolist() == [[7]]
    P.Function.register_udf_deserialize_callback(f"{__name__}.Scale", lambda inputs, name, state: Scale(inputs[0], 10))
    assert P.Function.load(tmp_path / "model").eval([[2]]).tolist() == [[21]]


@pytest.mark.parametrize(
    ("declare", "forward", "message"),
    [
        (like, None, "must return a list of output_variable"),
        (lambda x: x.missing, None, "infer_outputs raised AttributeError"),
        (same_type, lambda x: x, r"must return a pair \(state, result\)"),
        (same_type, lambda x: (None, x[:, :2]), r"Custom.forward gave for output 0 does not fit"),
        (same_type, lambda x: (None, x[:1]), r"(?s)wrong size.*found: 1 of shape \(3,\).*expected: 2 of"),
        (same_type, lambda x: 1 / 0, "Custom.forward raised ZeroDivisionError"),
    ],
)
def test_mistakes_name_the_method_and_the_line(backend, declare, forward, message):
    with pytest.raises(P.PlaitError, match=message) as caught:
        P.user_function(Custom(P.input_variable(3), declare, forward)).eval(np.ones((2, 3)))
    assert "test_user_functions.py" in str(caught.value)


def test_a_clone_keeps_the_constructors_other_arguments():
    assert (Scale(P.input_variable(1), 3) + 1).clone("share").eval([[2]]) == 7


def test_a_constructor_that_makes_an_input_needs_its_own_clone():
    class ScaleSquare(Scale):
        def __init__(self, x):
            super().__init__(x * x, 3)

    with pytest.raises(P.GraphError, match="Define clone"):
        (ScaleSquare(P.input_variable(1)) + 1).clone("share")


def test_second_derivatives_are_refused():
    x = P.input_variable(1, needs_gradient=True)
    with pytest.raises(P.UnsupportedError, match="Tanh has a gradient of its own"):
        P.gradient(P.user_function(Tanh(x)), x).grad([[1]])


def test_native_plug_ins_are_refused_by_name():
    with pytest.raises(P.UnsupportedError, match=r"^register_native_user_function.*MyOp"):
        P.register_native_user_function("MyOp", "library", "factory")
    with pytest.raises(P.UnsupportedError, match=r"^native_user_function.*MyOp"):
        P.native_user_function("MyOp", [])


@pytest.mark.parametrize("make", [lambda kind, x, w: kind(x, w, 3), lambda kind, x, w: kind(x, w=w, factor=3)])
def test_a_clone_keeps_its_settings_when_an_input_was_an_array(make):
    class Scaled(P.functions.UserFunction):
        def __init__(self, x, w, factor=1, name=""):
            super().__init__([x, w], name=name)
            self.factor = factor

        def infer_outputs(self):
            return [like(self.inputs[0])]

        def forward(self, operands, device=None, outputs_to_retain=None):
            return None, operands[0] * operands[1] * self.factor

    model = P.user_function(make(Scaled, P.input_variable(2), np.float32([1, 2])))
    assert model.clone("share")([[1, 1]]).tolist() == [[3, 6]]
