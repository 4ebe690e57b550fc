import copy

import numpy as np
import pytest
import torch
from pytorch.loops import assert_agree, loop, randn
from torch.nn.utils import rnn

import plait as P
from plait import kaldi
from plait.torch import Module


def elman():
    x = P.sequence.input_variable(2, dtype=np.float64, name="x")
    w, r = (P.parameter((n, 3), P.normal(0.5), np.float64, name="W") for n in (2, 3))
    return P.layers.Recurrence(lambda h, x: P.tanh(x @ w + h @ r))(x)


def test_values_and_two_derivatives_of_a_recurrence(backend):
    module, sequence = Module(elman()), randn(4, 3, 2)
    assert list(module.state_dict()) == ["W", "W_1"]
    w, r = sorted(module.parameters(), key=len)
    expected, _ = loop(lambda x, h: torch.tanh(x @ w + h @ r), sequence, torch.zeros(3, 3).double())
    assert_agree(module(x=sequence), expected, [sequence, w, r], order=2)


def test_packed_sequences_keep_their_order_on_derived_axes():
    frames = elman()
    model = P.combine(P.sequence.gather(frames, P.greater(frames[0], -2)), P.sequence.last(frames))
    sequences = [randn(n, 2) for n in (2, 3, 2, 1)]
    packed = rnn.pack_sequence([sequences[n] for n in (1, 2, 0, 3)])
    kept, last = Module(model)(rnn.PackedSequence(packed.data, packed.batch_sizes, torch.tensor([1, 2, 0, 3])))
    expected = frames.eval([x.detach().numpy() for x in sequences])
    for ours, final, theirs in zip(rnn.unpack_sequence(kept), last, expected, strict=True):
        np.testing.assert_allclose(ours.detach(), theirs)
        np.testing.assert_allclose(final.detach(), theirs[-1])
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), sequences[3], retain_graph=True) for y in (last, kept.data))
    )


def test_training_changes_the_model_and_not_its_copies():
    words = P.input_variable(5, is_sparse=True)
    module = Module(model := P.layers.Dense(5)(P.layers.Embedding(4)(words)))
    twin, ids = copy.deepcopy(module), torch.arange(5)
    before, optimizer = twin(ids), torch.optim.Adam(module.parameters(), 0.2)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(ids), ids.flip(0)).backward()
        optimizer.step()
    assert model.eval(np.eye(5, dtype=np.float32)).argmax(1).tolist() == [4, 3, 2, 1, 0]
    torch.testing.assert_close(twin(torch.eye(5)), before)
    twin.load_state_dict(module.state_dict())
    np.testing.assert_allclose(twin.model.eval(np.eye(5, dtype=np.float32)), module(ids).detach(), atol=1e-4)


def test_modes_switch_dropout_and_running_statistics():
    normalize = P.layers.BatchNormalization(normalization_time_constant=-1)
    module, data = Module(P.layers.Dropout(0.5)(normalize(P.input_variable(3)))), torch.randn(50, 3) + 4
    outputs = [(torch.manual_seed(seed), module(data.requires_grad_()))[1] for seed in (1, 1, 2)]
    assert [torch.equal(outputs[0], y) for y in outputs] == [True, True, False]
    torch.autograd.grad(outputs[0].square().sum(), data, create_graph=True)[0].sum().backward()
    assert module.aggregate_count == 150
    torch.testing.assert_close(module.aggregate_mean, data.mean(0))
    torch.testing.assert_close(module.eval()(data), (data - data.mean(0)) / data.std(0), atol=1e-3, rtol=0)


def test_a_kaldi_network_trains():
    network = kaldi.from_config(
        "input-node name=input dim=2\n"
        "component name=a type=AffineComponent input-dim=4 output-dim=3\n"
        "component-node name=a component=a input=Append(input, Offset(input, -1))\n"
        "output-node name=output input=a\n"
    )
    module, frames = Module(network), torch.randn(5, 1, 2)
    module(frames).sum().backward()
    before = module(frames)
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert module(frames).sum() < before.sum()
    np.testing.assert_allclose(network.compute(frames[:, 0].numpy()), module(frames)[:, 0].detach(), atol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"'x' takes data of shape \(steps, batch, 2\), and got \(3, 2\)"):
        Module(elman())(randn(3, 2))
    with pytest.raises(ValueError, match="keeps the element type"):
        Module(elman()).float()(randn(1, 3, 2))
    with pytest.raises(TypeError, match="needs a Plait function"):
        Module(torch.nn.ReLU())


def test_a_saved_model_has_the_same_state_dict(tmp_path):
    model = P.input_variable(3) * P.constant(2, (3,)) + P.constant([1, 2, 3]) + 5
    model.save(tmp_path / "model")
    loaded = Module(P.load_model(tmp_path / "model"))
    loaded.load_state_dict(Module(model).state_dict())
    assert loaded(torch.ones(1, 3)).tolist() == [[8, 9, 10]]


@pytest.mark.parametrize(("dtype", "number"), [(np.int64, 0.5), (np.int32, 2**40), (bool, 2)], ids=str)
def test_an_input_of_integers_refuses_what_it_cannot_hold(dtype, number):
    module = Module(P.input_variable((), dtype) + 1)
    assert module(torch.tensor([1.0])).tolist() == [2]
    with pytest.raises(P.DataError, match=str(number)):
        module(torch.tensor([number]))


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_computed_in_float32(half):
    module = Module(P.sequence.last(P.layers.Dense(3)(P.sequence.input_variable(2))))
    before, packed = torch.nn.Linear(2, 2), rnn.pack_sequence([torch.randn(n, 2) for n in (3, 1)])
    with torch.autocast("cpu", half):
        rows = before(packed.data)
        output = module(packed._replace(data=rows))
    expected = rows[[3, 1]].float() @ module.W + module.b
    assert rows.dtype is half
    assert_agree(output, expected, [before.weight, module.W], tolerance=1e-5)
    torch.testing.assert_close(module(rows[None, [3, 1]]), expected)
