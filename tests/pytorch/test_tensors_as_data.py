"""Tensors of every kind give their own numbers, wherever data enters."""

import warnings

import numpy as np
import pytest
import torch

import cntk
import plait as P
from plait import io, kaldi

DATA = np.float32([[1, 0, -3], [0.5, 2, 0]])


def quietly(make):
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls some of its layouts experimental.
        return make(torch.tensor(DATA))


def in_jax(dtype):
    return pytest.importorskip("jax.numpy").asarray(DATA, dtype)


KINDS = {
    "negated": lambda: torch.tensor(-1j * DATA).conj().imag,
    "with a gradient": lambda: torch.tensor(DATA, requires_grad=True) * 1,
    "bfloat16": lambda: torch.tensor(DATA).bfloat16(),
    "half": lambda: torch.tensor(DATA).half(),
    "float8": lambda: torch.tensor(DATA).to(torch.float8_e5m2),
    "transposed": lambda: torch.tensor(DATA.T.copy()).T,
    "sparse": lambda: quietly(torch.Tensor.to_sparse),
    "csr": lambda: quietly(torch.Tensor.to_sparse_csr),
    "jax": lambda: in_jax("float32"),
    "jax bfloat16": lambda: in_jax("bfloat16"),
    "numpy bfloat16": lambda: np.asarray(in_jax("bfloat16")),
}


@pytest.fixture(params=KINDS)
def tensor(request, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    return KINDS[request.param]()


def assert_is_data(*results):
    for result in results:
        np.testing.assert_array_equal(np.reshape(result, DATA.shape), DATA)


@pytest.mark.parametrize("module", [P, cntk])
def test_inputs(tensor, module):
    x, steps, images = module.input_variable(3), module.sequence.input_variable(3), module.input_variable((2, 3))
    assert_is_data((x + 0).eval(tensor), (x + 0)(tensor), (images + 0).eval([tensor]))
    assert_is_data(*(steps + 0).eval([tensor, tensor]), *(steps + 0).eval({steps: ([tensor], [True])}))
    assert_is_data((x + 0).eval(module.Value(tensor)), (x + 0).eval(module.Value.create(x, tensor)))
    assert_is_data(P.Stream(steps + 0).feed(tensor))


def test_weights(tensor):
    weight, view = P.parameter((2, 3)), P.NDArrayView((2, 3), np.float32)
    weight.value = tensor
    view.set_value(tensor)
    assert_is_data(weight.value, view.asarray(), P.parameter(init=tensor).value, P.constant(tensor).value)
    assert_is_data(P.plus(P.constant(0), tensor).eval())
    x = P.input_variable(2)
    assert_is_data(P.layers.Dense(3, init=tensor)(x).W.value, P.layers.Embedding(weights=tensor)(x).E.value)
    assert_is_data(P.layers.Convolution1D(3, 2, init=tensor, reduction_rank=0)(P.input_variable(5)).W.value)


def test_training(tensor):
    def trained(train, data):
        model = P.layers.Dense(3, init=0.5)(x := P.input_variable(3))
        train(model, x, data)
        return model.W.value

    def by_minibatch(model, x, data):
        P.Trainer(model, P.squared_error(model, x), P.sgd(model.parameters, 0.1)).train_minibatch({x: data})

    def from_memory(model, x, data):
        source = io.MinibatchSourceFromData({"x": data})
        by_minibatch(model, x, source.next_minibatch(2)[source["x"]])

    def by_train(model, x, data):
        P.squared_error(model, x).train((data,), parameter_learners=[P.sgd(model.parameters, 0.1)])

    def by_fit(model, x, data):
        P.fit(model, data, data, loss=P.squared_error, epochs=1, progress=False)

    for train in by_minibatch, from_memory, by_train, by_fit:
        np.testing.assert_allclose(trained(train, tensor), trained(train, DATA), rtol=1e-6)


def test_a_learners_gradient(tensor):
    weight = P.parameter((2, 3))
    P.sgd([weight], 1).update({weight: tensor}, 1)
    assert_is_data(-weight.value)


def test_derivatives(tensor):
    ones = np.ones((2, 3), np.float32)
    assert_is_data(P.grad(lambda x: np.sum(x * x) / 2)(tensor), P.grad(lambda w, x: np.sum(w * x))(ones, tensor))
    assert_is_data(P.jvp(lambda x: x + 1, (ones,), (tensor,))[1], P.vjp(lambda x: x + 1, ones)[1](tensor)[0])
    np.testing.assert_allclose(P.minimize(lambda x: np.sum((x - DATA) ** 2), tensor).x, DATA)
    P.check_gradients(lambda x: np.sum(x * x), tensor)


def test_a_kaldi_network(tensor):
    network = kaldi.from_config("input-node name=input dim=3\noutput-node name=output input=input")
    assert_is_data(network.compute(tensor))


def test_class_numbers_and_nested_sequences():
    assert P.Value.one_hot([torch.tensor([1, 0])], 2).asarray().tolist() == [[[0, 1], [1, 0]]]
    nested = quietly(lambda rows: torch.nested.nested_tensor([rows, rows[:1]]))
    assert P.sequence.reduce_sum(P.sequence.input_variable(3)).eval(nested).tolist() == [[1.5, 2, -3], [1, 0, -3]]


@pytest.mark.parametrize(
    ("tensor", "complaint"), [(torch.ones(1, 3, device="meta"), "cannot be read"), (torch.ones(1, 3) * 1j, "complex")]
)
def test_a_tensor_without_real_numbers_is_refused(tensor, complaint):
    with pytest.raises(P.DataError, match=complaint):
        (P.input_variable(3) + 0).eval(tensor.conj())


def test_a_tensor_as_a_convolutions_bias_has_a_number_for_each_filter():
    layer = P.layers.Convolution2D((1, 1), 2, init=0, init_bias=torch.tensor([1.0, 2.0]))
    result = layer(P.input_variable((1, 2, 2)))(np.zeros((1, 1, 2, 2), np.float32))
    assert result.tolist() == [[[[1, 1], [1, 1]], [[2, 2], [2, 2]]]]
