"""Whatever PyTorch does to a module's tensors, its model has their values."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, parametrizations, parametrize, prune, vector_to_parameters

import plait as P
from plait import kaldi
from plait.torch import Module

X = torch.tensor([[1.0, -2.0], [0.5, 3.0]])


def network():
    return P.layers.Dense(2)(P.layers.Dense(2, P.tanh)(P.input_variable(2)))


def train(module, data=X):
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    optimizer.zero_grad()
    (module(data) - 1).square().mean().backward()
    optimizer.step()


def assert_computes(model, expected):
    np.testing.assert_allclose(model.eval(X.numpy()), expected.detach(), atol=1e-6)


class Doubled(nn.Module):
    def forward(self, weight):
        return nn.functional.dropout(2 * weight, 0.5, self.training)


CHANGES = {
    "share_memory": lambda m: m.share_memory(),
    "vector": lambda m: vector_to_parameters(parameters_to_vector(m.parameters()) + 1, m.parameters()),
    "assign": lambda m: m.load_state_dict(copy.deepcopy(m.state_dict()), assign=True),
    "data": lambda m: setattr(m.W, "data", m.W.data + 1),
    "transposed": lambda m: setattr(m.W, "data", m.W.data.T),
    "replaced": lambda m: setattr(m, "W", nn.Parameter(torch.eye(2))),
    "tied": lambda m: setattr(m, "W", m.W_1),
    "exchanged": lambda m: m.load_state_dict({"W": m.W_1, "W_1": m.W}, strict=False, assign=True),
    "parametrized": lambda m: parametrize.register_parametrization(m, "W", Doubled()),
    "weight_norm": lambda m: parametrizations.weight_norm(m, "W"),
    "spectral_norm": lambda m: parametrizations.spectral_norm(m, "W"),
    "to": lambda m: m.to(torch.float64).to(torch.float32),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_model_has_what_was_trained(change, tmp_path):
    module = Module(model := network())
    for _ in range(4):  # Until the program has kept all that it keeps.
        before = model.eval(X.numpy())
    CHANGES[change](module)
    for _ in range(2):
        train(module.train())
        expected, state = module.eval()(X), copy.deepcopy(module.state_dict())
        assert not np.allclose(expected.detach(), before)
        module.train()
        assert_computes(model, expected)
        torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    twin = copy.deepcopy(module)
    train(twin)
    assert_computes(twin.model, twin.eval()(X))
    train(module)
    expected = module.eval()(X).detach()
    del module
    model.save(tmp_path / "model")
    assert_computes(P.load_model(tmp_path / "model"), expected)


def test_weights_that_were_set_aside_come_back_whole():
    module = Module(model := network())
    expected, trained = module(X), module.W.data
    module.W.data = torch.zeros(2, 2)
    assert_computes(model, module(X))
    module.W.data = trained
    assert_computes(model, expected)


def test_what_plait_writes_reaches_a_moved_tensor():
    x, w = P.input_variable(2), P.parameter(2, 1, name="w")
    loss = P.reduce_sum(x * w)
    module = Module(loss).share_memory()
    w.value = [3, 4]
    assert module.w.tolist() == [3, 4]
    module.w.data += 1
    P.Trainer(loss, (loss, None), [P.sgd([w], 1)]).train_minibatch({x: np.float32([[1, 2]])})
    assert module.w.tolist() == [3, 3] and module.w.is_shared()


def test_moved_statistics_are_saved():
    module = Module(P.layers.BatchNormalization(normalization_time_constant=-1)(P.input_variable(2))).share_memory()
    module(X)
    assert_computes(pickle.loads(pickle.dumps(module)).model, module.eval()(X))


def test_rounding_a_module_costs_its_model_no_digits():
    w = P.parameter(1, 0.1, np.float64)
    module = Module(P.input_variable(1, np.float64) * w).float()
    assert module.model.parameters[0].value == 0.1


def test_modules_of_one_model_follow_each_other_or_say_so():
    model = network()
    first, second = Module(model).share_memory(), Module(model)
    for trained, other in (first, second), (second, first):
        train(trained)
        torch.testing.assert_close(other(X), trained(X))
    first.W.data += 1
    second.W.data -= 1
    with pytest.raises(P.GraphError, match="W has two copies"):
        model.eval(X.numpy())
    second.W = first.W
    assert_computes(model, second(X))


def test_what_the_model_cannot_follow_is_an_error(tmp_path):
    module = Module(model := network())
    prune.l1_unstructured(module, "W", 2)
    train(module)
    with pytest.raises(P.GraphError, match="W is no longer a parameter"):
        model.save(tmp_path / "model")
    prune.remove(module, "W")
    assert_computes(model, module(X))
    parametrizations.weight_norm(module, "W")
    with pytest.raises(P.GraphError, match="W is computed by a parametrization"):
        model.parameters[0].value = np.eye(2)
    module.b.data = torch.zeros(3)
    with pytest.raises(P.ShapeError, match=r"b has the shape \(3,\)"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize("reading", ["compute", "save", "copy", "vector"])
def test_a_kaldi_network_has_what_was_trained(reading, tmp_path):
    original = kaldi.from_config(
        "input-node name=input dim=2\n"
        "component name=a type=AffineComponent input-dim=2 output-dim=3\n"
        "component-node name=a component=a input=input\n"
        "output-node name=output input=a\n"
    )
    module, read = Module(original).share_memory(), copy.deepcopy(original)
    train(module, X[:, None])
    match reading:
        case "compute":
            read = original
        case "save":
            original.save(tmp_path / "raw")
            read = kaldi.load(tmp_path / "raw")
        case "copy":
            read = copy.deepcopy(original)
        case "vector":
            read.set_parameter_vector(original.parameter_vector())
    np.testing.assert_allclose(read.compute(X.numpy()), module(X[:, None])[:, 0].detach(), atol=1e-6)
