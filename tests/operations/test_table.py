"""Every public operation against NumPy in float64: its values, and by finite differences its derivatives.

A case's name starts with the operation that it tests.
"""

import inspect
import pickle

import numpy as np
import pytest
from operations import images, sequences, tensors
from operations.case import flat, moved

import plait as C
from plait._src.model.ops.derivatives import pull_back, push_forward
from plait._src.model.ops.public import OPERATIONS

CASES = {**tensors.CASES, **sequences.CASES, **images.CASES}
DIFFERENTIABLE = [name for name, case in CASES.items() if not case.values_only]

NOT_OPERATIONS = {
    *["constant", "input", "input_variable", "output_variable", "parameter", "placeholder"],
    *["sequence.input", "sequence.input_variable"],
    *["BlockFunction", "as_block", "as_composite", "associative_multi_arg", "combine", "load_model"],
}
NEVER_EVALUATED = {
    "custom_proxy_op",
    "lattice_sequence_with_softmax",
    "native_user_function",
    "register_native_user_function",
}


def test_every_public_operation_is_in_the_table():
    namespaces = [("", C.ops), ("", C.losses), ("", C.metrics), ("sequence.", C.sequence), ("random.", C.random)]
    public = {
        prefix + name
        for prefix, module in namespaces
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    # tests/tensor/test_library.py has a table of its own for the library's functions.
    assert public - set(OPERATIONS) - NOT_OPERATIONS - NEVER_EVALUATED | {"gradient"} == {
        name.split()[0] for name in CASES
    }


class Trial:
    """A case at a random point."""

    def __init__(self, name, free=False):
        self.case, self.rng = CASES[name], np.random.default_rng(0)
        self.inputs, self.data = self.case.variables(free), self.case.data(self.rng)

    def feed(self, function, variables=(), data=()):
        pairs = zip([*self.inputs, *variables], [*self.data, *data], strict=True)
        return {x: each for x, each in pairs if x in function.arguments}

    def evaluate(self, y, outputs, variables=(), data=()):
        function = C.combine(y, *outputs)
        kept = y.outputs if self.case.training else None
        _, values = function.forward(self.feed(function, variables, data), outputs, kept)
        return [values[output] for output in outputs]

    def check_values(self, y):
        (found,), expected = self.evaluate(y, y.outputs), self.case.expected(self.data)
        assert y.dtype == np.float64
        shapes = [[np.shape(each) for each in x] if y.dynamic_axes else np.shape(x) for x in (found, expected)]
        assert shapes[0] == shapes[1]
        static = (shapes[0][0][len(y.dynamic_axes) - 1 :]) if y.dynamic_axes else shapes[0]
        assert all(declared in (size, C.FreeDimension) for declared, size in zip(y.shape, static, strict=True))
        np.testing.assert_allclose(flat(found), flat(expected), rtol=1e-9, atol=1e-12)

    def slope(self, direction, step=1e-6):
        ahead, behind = (flat(self.case.expected(moved(self.data, h, direction))) for h in (step, -step))
        return (ahead - behind) / (2 * step)

    def curvature(self, u, v, step=5e-5):
        """The second derivative of sum(sin(y)) along two directions."""
        corners = [(a * b, moved(moved(self.data, a * step, u), b * step, v)) for a in (1, -1) for b in (1, -1)]
        return sum(sign * np.sin(flat(self.case.expected(point))) for sign, point in corners).sum() / (2 * step) ** 2


@pytest.mark.parametrize("name", CASES)
def test_values(backend, name):
    trial = Trial(name)
    trial.check_values(trial.case.build(*trial.inputs))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.free])
def test_values_with_a_free_dimension(name):
    trial = Trial(name, free=True)
    trial.check_values(trial.case.build(*trial.inputs))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.deferred])
def test_values_when_written_on_placeholders(name):
    trial = Trial(name)
    slots = {C.placeholder(): x for x in trial.inputs}
    trial.check_values(trial.case.build(*slots).replace_placeholders(slots))


@pytest.mark.parametrize("name", CASES)
def test_values_after_pickling(name):
    trial = Trial(name)
    trial.inputs, y = pickle.loads(pickle.dumps((trial.inputs, trial.case.build(*trial.inputs)), 0))
    trial.check_values(y)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_reverse_mode(backend, name):
    trial = Trial(name)
    y = C.sin(trial.case.build(*trial.inputs))
    if trial.case.training is not False:  # `grad` always trains.
        gradients = y.grad(trial.feed(y), trial.inputs)
        gradients = [gradients[x] for x in trial.inputs] if len(trial.inputs) > 1 else [gradients]
    else:
        gradients = trial.evaluate(y, [each.output for each in C.gradient(y, trial.inputs)])
    weights, direction = np.cos(flat(trial.case.expected(trial.data))), trial.case.direction(trial.rng)
    assert flat(gradients) @ flat(direction) == pytest.approx(weights @ trial.slope(direction), rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_mode_and_second_derivatives(backend, name):
    trial = Trial(name)
    inputs, tangents = trial.inputs, trial.case.variables()
    u, v = (trial.case.direction(trial.rng) for _ in range(2))
    y = trial.case.build(*inputs)
    gradients = [each.output for each in C.gradient(C.sin(y), inputs)]
    outputs = [
        *push_forward(inputs, tangents, [y.output]),
        *push_forward(inputs, tangents, gradients),
        *pull_back(gradients, tangents, inputs),
    ]
    tangent, *products = trial.evaluate(y, outputs, tangents, v)
    np.testing.assert_allclose(flat(tangent), trial.slope(v), rtol=1e-6, atol=1e-7)
    forward_over_reverse, reverse_over_reverse = flat(products[: len(inputs)]), flat(products[len(inputs) :])
    assert forward_over_reverse @ flat(u) == pytest.approx(trial.curvature(u, v), rel=1e-4, abs=1e-5)
    assert reverse_over_reverse @ flat(u) == pytest.approx(forward_over_reverse @ flat(u), rel=1e-9, abs=1e-12)
