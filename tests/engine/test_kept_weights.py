"""Packed weights that outlast a call must give the same bits, and must never outlast a change."""

import gc
import weakref

import numpy as np
import pytest

import plait as P
from plait._src.engine.backends.cpu import runner
from support.dlpack import needs_writable_dlpack
from support.programs import copies_of

WIDTH, CALLS = 150, 5
KALDI = f"""input-node name=input dim={WIDTH}
component name=a type=AffineComponent input-dim={WIDTH} output-dim={WIDTH} bias-stddev=0
component-node name=a component=a input=input
output-node name=output input=a"""


@pytest.fixture(autouse=True, params=[1, 3])
def compiled(request, monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", str(request.param))
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


class Layer:
    def __init__(self):
        self.x, self.weights = P.input_variable(WIDTH), P.parameter(init=draw(WIDTH, WIDTH))
        self.model, self.data = P.times(self.x, self.weights), draw(9, WIDTH)

    def settled(self):
        for _ in range(CALLS):
            self.model(self.data)
        assert len(copies_of(self.weights)) == 1
        return self

    def trainer(self):
        return P.Trainer(self.model, P.reduce_sum(self.model), P.sgd([self.weights], 0.1))

    def check(self):
        results = [self.model(self.data) for _ in range(CALLS)]
        np.testing.assert_allclose(results, [self.data @ self.weights.value] * CALLS, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 6, 7, 40, 500])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_call_gives_the_same_bits(rows, is_transposed, dtype):
    weights, data = draw(600, 770).astype(dtype), draw(rows, 600).astype(dtype)
    parameter = P.parameter(init=weights.T.copy() if is_transposed else weights)
    model = P.times(P.input_variable(600, dtype), P.swapaxes(parameter) if is_transposed else parameter)
    first, *later = (model(data) for _ in range(CALLS))
    assert len(copies_of(parameter)) == 1
    np.testing.assert_allclose(first, data @ weights, atol=1e-3)
    np.testing.assert_array_equal(later, [first] * len(later))


def test_a_recurrence_keeps_its_weights():
    model = P.layers.Recurrence(P.layers.LSTM(WIDTH))(P.sequence.input_variable(WIDTH))
    first, *later = (model([draw(8, WIDTH)])[0] for _ in range(CALLS))
    assert sum(len(copies_of(x)) for x in model.parameters) == 2
    np.testing.assert_array_equal(later, [first] * len(later))


def test_assignments_are_noticed():
    layer = Layer()
    negated, negate = -layer.weights.value, P.assign(layer.weights, -layer.weights)
    for change in (lambda: layer.weights.set_value(negated), negate.eval, negate.eval):
        layer.settled()
        change()
        layer.check()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_training_and_restoring_are_noticed(backend, monkeypatch, tmp_path):
    layer = Layer().settled()
    monkeypatch.setenv("PLAIT_BACKEND", backend)
    trainer = layer.trainer()
    trainer.save_checkpoint(tmp_path / "start")
    learner = P.sgd([layer.weights], 0.1)
    for change in [
        lambda: trainer.train_minibatch({layer.x: layer.data}),
        lambda: learner.update({layer.weights: draw(WIDTH, WIDTH)}, 1),
    ] * 2 + [lambda: trainer.restore_from_checkpoint(tmp_path / "start")]:
        layer.settled()
        change()
        layer.check()


@pytest.mark.parametrize(
    "share", [pytest.param(np.from_dlpack, marks=needs_writable_dlpack), lambda x: np.asarray(x, copy=False)]
)
def test_weights_that_someone_else_can_write_are_not_kept(share):
    layer = Layer().settled()
    shared = share(layer.weights)
    for _ in range(CALLS):
        layer.model(layer.data)
    shared *= 2
    layer.check()


def test_a_kaldi_network_announces_its_changes():
    network, data = P.kaldi.from_config(KALDI, seed=0), draw(9, WIDTH)
    model, start = network.as_function(), network.parameter_vector()
    original = model.clone("clone")
    expected = data @ start[: WIDTH * WIDTH].reshape(WIDTH, WIDTH).T
    for change, factor in [
        (lambda: network.set_parameter_vector(start * 3), 3),
        (lambda: network.update_from(original), 1),
        (lambda: [x.set_value(x.value * 2) for x in model.parameters], 2),
    ]:
        for _ in range(CALLS):
            network.compute(data)
        assert any(map(copies_of, network._weights.parameters.values()))
        change()
        np.testing.assert_allclose(network.compute(data), expected * factor, atol=1e-4)


def test_no_memory_is_spent_where_it_would_not_pay(monkeypatch):
    layer = Layer()
    trainer = layer.trainer()
    for _ in range(CALLS):
        trainer.train_minibatch({layer.x: layer.data})
        layer.model(layer.data)
        assert not copies_of(layer.weights)
    for _ in range(CALLS):
        layer.model(draw(2000, WIDTH))
    assert not copies_of(layer.weights)
    monkeypatch.setenv("PLAIT_DISABLE", "keep-weights")
    layer = Layer()
    for _ in range(CALLS):
        layer.model(layer.data)
    assert not copies_of(layer.weights)


def test_a_copy_is_freed_with_its_model():
    layer = Layer().settled()
    copy = weakref.ref(copies_of(layer.weights)[0])
    del layer
    gc.collect()
    assert copy() is None


def test_an_interrupted_call_leaves_no_unfilled_copy(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    layer = Layer()
    with monkeypatch.context() as patch:
        patch.setattr(runner.CompiledProgram, "_call", interrupt)
        for _ in range(CALLS):
            with pytest.raises(KeyboardInterrupt):
                layer.model(layer.data)
    assert not copies_of(layer.weights)
    layer.check()
