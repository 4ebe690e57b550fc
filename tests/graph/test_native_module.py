"""What libraries such as Keras use of CNTK's native module, and CNTK's habits that they rely on."""

import copy
import importlib

import numpy as np
import pytest

import cntk as C
import plait as P
from cntk import cntk_py
from plait._src.engine.backends.cpu.threads import thread_count

ONES = np.ones((1, 2), "f")
HALF, SLOW = C.momentum_schedule(0.5, minibatch_size=2), C.momentum_schedule(0.9, minibatch_size=2)


def sum_and_square(module):
    x = module.input_variable(2)
    model = module.layers.Dense(1, init=1)(x)
    return x, model, module.square(model)


def test_the_native_module_has_both_its_names_and_stays_out_of_plait():
    assert importlib.import_module("_cntk_py") is C._cntk_py is cntk_py
    assert isinstance(sum_and_square(C)[1], cntk_py.Function)
    assert not hasattr(P.cntk_py, "universal_learner")


def test_native_operations_have_cntks_arithmetic():
    x = C.input_variable(2)
    assert cntk_py.squared_error(x, 3 * x).eval(ONES).tolist() == [8]
    assert cntk_py.element_divide(x, 0 * x).eval(ONES).tolist() == [[0, 0]]


def test_the_limit_on_threads_works(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "3")
    cntk_py.set_max_num_cputhreads(1)
    assert thread_count() == cntk_py.get_max_num_cputhreads() == 1
    with pytest.raises(P.ArgumentError, match="cannot be -1"):
        cntk_py.set_max_num_cputhreads(-1)


def test_a_built_update_gets_summed_gradients_and_follows_its_settings():
    x, w, rate = C.input_variable(1), C.parameter(1, init=3), C.parameter((), init=0.125)
    gradient = C.constant(0, shape=1)
    learner = cntk_py.universal_learner([w], [gradient], C.combine([C.assign(w, w - rate * gradient)]))
    loss = C.square(x * w)
    trainer = C.Trainer(loss, (loss,), [learner])
    trainer.train_minibatch({x: np.ones((2, 1), "f")})
    assert w.value.tolist() == [1.5]
    rate.value = np.asarray(0.25)
    trainer.train_minibatch({x: np.ones((1, 1), "f")})
    assert w.value.tolist() == [0.75]
    with pytest.raises(P.ArgumentError, match="a constant of its shape"):
        cntk_py.universal_learner([w], [C.constant(0, shape=2)], C.assign(w, w))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("sgd_learner", [], 2.682200),
        ("momentum_sgd_learner", [HALF, False], 2.654700),
        ("nesterov_learner", [HALF, True], 2.696777),
        ("ada_grad_learner", [False], 2.905754),
        ("ada_delta_learner", [0.9, 0.1], 2.895321),
        ("rmsprop_learner", [0.9, 1.2, 0.7, 10, 0.1, False], 2.984817),
        ("fsada_grad_learner", [HALF, True, SLOW], 2.815101),
        ("adam_learner", [HALF, True, SLOW, 1e-8, False], 2.894967),
        ("adam_learner", [HALF, False, SLOW, 1e-8, True], 2.872971),
    ],
)
def test_native_learners_step_as_in_cntk(name, settings, expected):
    """The expected weights are CNTK 2.7's."""
    w = C.parameter(1, init=3)
    options = cntk_py.AdditionalLearningOptions()
    options.l2_regularization_weight = 0.1
    options.dict_options[cntk_py.Learner._MINIBATCH_SIZE] = cntk_py.SizeTWrapper(2)
    learner = getattr(cntk_py, name)([w], C.learning_parameter_schedule(0.1, 2), *settings, options)
    for gradient in (1, 3):
        learner.update({w: np.array([gradient], "f")}, 4)
    assert w.value[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("module", [C, P])
def test_results_are_keyed_by_the_functions_that_were_asked_for(module):
    x, model, loss = sum_and_square(module)
    trainer = module.Trainer(model, (loss, None), module.sgd(model.parameters, module.learning_parameter_schedule(0)))
    asked = [model, loss.output]
    for results in (
        loss.eval({x: ONES}, asked),
        loss.forward({x: ONES}, iter(asked), [loss])[1],
        loss.grad({x: ONES}, model.parameters, asked)[1],
        trainer.train_minibatch({x: ONES}, asked)[1],
    ):
        assert [id(key) for key in results] == [id(key) for key in asked]
        assert results[model].item() == results[model.output].item() == results.get(model.output).item() == 2
        assert results[loss.output].item() == copy.copy(results)[loss.output].item() == 4
        assert model.output in results and x not in results


def test_in_cntk_a_function_equals_its_only_output():
    _, model, loss = sum_and_square(C)
    both = C.combine([model, loss])
    assert model == model.output and model.output == model
    assert both.outputs.index(loss) == 1
    assert model != loss.output and both != model.output
    assert (model != model.output) is False


@pytest.mark.parametrize("flags", [list, tuple, np.array])
@pytest.mark.parametrize("place", ["alone", "with the data", "after the dict"])
def test_start_flags_in_any_container(flags, place):
    x = P.sequence.input_variable(1)
    total = P.layers.Recurrence(P.plus)(x)
    for starts, expected in ((True, [1, 2]), (False, [3, 4])):
        pair = [ONES.T], flags([starts])
        data = {"alone": pair, "with the data": {x: pair}, "after the dict": ({x: pair[0]}, pair[1])}[place]
        assert total.eval(data)[0].ravel().tolist() == expected


def test_a_pair_of_sequences_is_not_taken_for_flags():
    x = P.sequence.input_variable(())
    same = x + 0
    assert [row.tolist() for row in same.eval(((1, 2), (True, False)))] == [[1, 2], [1, 0]]
    assert [row.tolist() for row in same.eval(({x: ((1, 2), (3,))}, (True, True)))] == [[1, 2], [3]]
    with pytest.raises(P.DataError, match="brings its own"):
        same.eval(({x: ([[1, 2]], (True,))}, (True,)))


class Halves(C.UserFunction):
    """Splits each sample in two, by the native methods."""

    def __init__(self, operand):
        super().__init__([operand], as_numpy=False)

    def infer_outputs(self):
        return [C.output_variable((2, 1), np.float32, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        self.seen = argument
        return None, cntk_py.Value(argument.data().as_shape((*argument.shape().dimensions(), 1)))

    def backward(self, state, root_gradients):
        return cntk_py.Value(root_gradients.data().as_shape((root_gradients.shape()[0], 2)))


def test_a_user_function_gets_values_with_methods_and_properties():
    x = C.input_variable(2, needs_gradient=True)
    halves = Halves(x)
    assert (C.user_function(halves) * [[1], [5]]).grad({x: ONES}).tolist() == [[1, 5]]
    value = halves.seen
    assert value.shape == value.shape() == value.deep_clone().data().shape() == (1, 2)
    assert value.data.asarray().tolist() == value.data().to_ndarray().tolist() == [[1, 1]]
    assert value.device == value.device() == C.cpu()
    assert not value.is_sparse and value.is_sparse() is False
    assert value.mask() is None


def test_a_native_value_has_a_mask_where_sequences_are_padded():
    class Relay(Halves):
        def forward(self, argument, device=None, outputs_to_retain=None):
            self.seen = argument
            return None, argument

    relay = Relay(C.sequence.input_variable((2, 1)))
    C.user_function(relay).eval([np.ones((2, 2, 1), "f"), np.ones((1, 2, 1), "f")])
    assert relay.seen.mask().to_ndarray().tolist() == [[2, 1], [2, 0]]
    assert relay.seen.masked_count() == 1


@pytest.mark.parametrize("shape", [(), 3, (2, 2)])
def test_in_cntk_an_array_keeps_its_shape_whatever_is_stated(shape):
    assert C.parameter(shape, [1, 2, 3, 4]).shape == C.constant(np.arange(4), shape).shape == (4,)
    assert C.parameter(shape, np.float32(1)).shape == np.ones(shape).shape
    assert P.parameter((2, 2), [1, 2, 3, 4]).shape == (2, 2)
