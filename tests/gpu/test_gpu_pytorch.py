"""PyTorch's cells on a GPU."""

from contextlib import nullcontext

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pytorch.loops import assert_agree, loop, randn  # noqa: E402
from torch.nn.utils.rnn import pack_sequence  # noqa: E402

import plait as P  # noqa: E402
import plait.torch  # noqa: E402
from plait._src.engine.backends.cuda.memory import DeviceArray  # noqa: E402
from plait._src.engine.runtime.devices import card_of  # noqa: E402
from plait._src.torch import autograd as _autograd  # noqa: E402
from plait._src.torch.tensors import as_result  # noqa: E402
from plait.torch import Module, Recurrence  # noqa: E402

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


def check_cell(device):
    cell = torch.nn.LSTMCell(3, 6).double().to(device)
    sequence = randn(4, 2, 3).detach().to(device).requires_grad_()
    assert_agree(Recurrence(cell)(sequence), loop(cell, sequence), [sequence, *cell.parameters()], order=2)


def test_a_cell_whose_values_stay_on_the_card(emulator, monkeypatch):
    """PyTorch knows nothing of the emulator, so each tensor is copied where one on a GPU would be shared."""

    def upload(tensor, shape, _):
        with card_of(P.gpu(0)) as card:
            return DeviceArray.holding(card, tensor.contiguous().numpy(force=True).reshape(shape))

    monkeypatch.setattr(_autograd, "device_for", lambda _: P.gpu(0))
    monkeypatch.setattr(_autograd, "as_pytorch_would", nullcontext)
    monkeypatch.setattr(_autograd, "as_input", upload)
    monkeypatch.setattr(_autograd, "as_result", lambda result, shape, _: as_result(result, shape, P.cpu()))
    check_cell("cpu")
    assert emulator.counts["launches"] >= 4


def test_tensors_on_the_cpu_ignore_the_default_device(emulator):
    P.try_set_default_device(P.gpu(0))
    check_cell("cpu")
    assert not emulator.counts


@needs_card
def test_a_cell_on_a_card():
    check_cell("cuda")


@needs_card
def test_a_module_on_a_card():
    module = Module(P.layers.Dense(2)(P.input_variable(3))).cuda()
    data = torch.ones(4, 3, device="cuda")
    module(data).sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    np.testing.assert_allclose(module.model(np.ones((4, 3))), module(data).numpy(force=True), atol=1e-6)


@needs_card
def test_a_cell_on_a_card_uses_the_current_stream():
    cell = torch.nn.GRUCell(40, 96).double().cuda()
    data = torch.randn(9, 20, 40, dtype=torch.float64, device="cuda")
    layer = Recurrence(cell)
    expected = loop(cell, data)[0]
    wanted = torch.autograd.grad(expected.sum(), list(cell.parameters()))
    expected = expected.detach()  # Its graph would tie the weights to this stream.
    layer(data)[0].sum().backward()
    torch.cuda.synchronize()
    found = []
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            late = torch.zeros_like(data)
            torch.cuda._sleep(50_000_000)  # Any other stream would read the zeros.
            outputs = layer(late.copy_(data))[0]
            found.append((outputs.detach().clone(), torch.autograd.grad(outputs.sum(), list(cell.parameters()))))
            del outputs
    torch.cuda.synchronize()
    torch.testing.assert_close(found, [(expected, wanted)] * 3)


@needs_card
def test_a_cell_on_a_card_refuses_to_be_captured():
    layer = Recurrence(torch.nn.RNNCell(3, 4).cuda())
    data = torch.ones(2, 2, 3, device="cuda")
    layer(data)
    with pytest.raises(P.UnsupportedError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        layer(data + 1)


@needs_card
def test_a_compiled_model_on_a_card():
    cell = torch.nn.LSTMCell(3, 6).double().cuda()
    data = randn(4, 2, 3).detach().cuda().requires_grad_()
    compiled = torch.compile(Recurrence(cell), backend="aot_eager", fullgraph=True)
    found = compiled(data)[0]
    expected = loop(cell, data)[0]
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y.sum(), [data, *cell.parameters()])) for y in (found, expected))
    )


@needs_card
def test_constants_and_numbers_on_the_cpu_in_a_cell_on_a_card():
    scale = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)

    def cell(x, h):
        shift = torch.tensor([1.0, 2.0, 3.0], device=x.device)
        return torch.distributions.Normal(scale * h + shift, 1.5, validate_args=False).log_prob(x).tanh()

    data, start = (randn(*shape).detach().cuda().requires_grad_() for shape in [(4, 2, 3), (2, 3)])
    assert_agree(Recurrence(cell)(data, start), loop(cell, data, start), [data, start, scale])


@needs_card
@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_packed_sequences_on_a_card_agree_with_cudnn(name):
    ours, theirs = (getattr(x, name)(5, 70, 2, bidirectional=True).double().cuda() for x in (plait.torch, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    packed = pack_sequence([randn(n, 5).detach().cuda() for n in [3, 7, 1] * 6], enforce_sorted=False)
    results = []
    for layer in (ours, theirs):
        output, last = layer(packed)
        results.append([output.data, last, torch.autograd.grad(output.data.square().sum(), list(layer.parameters()))])
    torch.testing.assert_close(*results)


@needs_card
def test_dropout_and_autocast_on_a_card():
    dense = torch.nn.Linear(64, 64).cuda()
    data = torch.randn(6, 8, 64, device="cuda")
    layer = Recurrence(lambda x, h: torch.nn.functional.dropout(torch.tanh(x + dense(h)), 0.5))
    outputs = []
    for _ in range(2):
        torch.manual_seed(0)
        with torch.autocast("cuda", torch.bfloat16):
            outputs.append(layer(data, torch.zeros_like(data[0]))[0])
    outputs[0].sum().backward()
    assert torch.equal(*outputs) and 0.4 < (outputs[0] == 0).float().mean() < 0.6
    assert dense.weight.grad.is_cuda and dense.weight.grad.abs().sum() > 0
