import copy
import functools
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pytorch.loops import Fire, assert_agree, loop, randn
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture(scope="module")
def gru():
    return Recurrence(nn.GRUCell(2, 3).double())


def test_importing_plait_does_not_load_pytorch():
    subprocess.run([sys.executable, "-c", "import sys, plait; assert 'torch' not in sys.modules"], check=True)


def test_both_directions_on_packed_sequences_match_pytorchs_lstm(monkeypatch):
    monkeypatch.delenv("PLAIT_BACKEND")
    fused, state = nn.LSTM(2, 3, bidirectional=True).double(), (randn(2, 5, 3), randn(2, 5, 3))
    layers = [Recurrence(nn.LSTMCell(2, 3), reverse) for reverse in (False, True)]
    for layer, suffix in zip(layers, ["_l0", "_l0_reverse"], strict=True):
        for name, _ in list(layer.cell.named_parameters()):
            setattr(layer.cell, name, getattr(fused, name + suffix))
    for lengths, is_sorted in ([2, 4, 1, 4, 3], False), ([3, 3, 2, 1, 1], True):
        sequences = [randn(n, 2) for n in lengths]
        packed = rnn.pack_sequence(sequences, is_sorted)
        outputs, finals = zip(*(f(packed, (state[0][n], state[1][n])) for n, f in enumerate(layers)), strict=True)
        expected, final = fused(packed, state)
        found = (
            torch.cat([rnn.pad_packed_sequence(x)[0] for x in outputs], 2),
            [torch.stack(x) for x in zip(*finals, strict=True)],
        )
        wrt = [*sequences, *state, *fused.parameters()]
        assert_agree(found, (rnn.pad_packed_sequence(expected)[0], list(final)), wrt)


def test_one_capture_serves_all_sizes_and_layouts_in_each_mode(gru, work):
    for steps, batch in (3, 1), (1, 4), (6, 2), (2, 7):
        work.clear()
        sequence, state = randn(batch, steps, 2).transpose(0, 1), randn(1, 3)
        expected = loop(gru.cell, sequence, state.expand(batch, 3))
        assert_agree(gru(sequence, state), expected, [sequence, state])
        for mode in torch.no_grad, torch.inference_mode:
            with mode():
                found = gru(sequence * 1, state)
            torch.testing.assert_close(found, expected)
            assert not found[0].requires_grad
    assert gru(randn(2, 0, 2), state)[0].shape == (2, 0, 3)
    assert not work


def test_pytorchs_own_checks_of_derivatives(gru):
    arguments = randn(3, 2, 2), randn(2, 3)
    assert torch.autograd.gradcheck(gru, arguments, fast_mode=True)
    assert torch.autograd.gradgradcheck(gru, arguments, fast_mode=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_function_transforms(gru):
    sequences, state, weights = randn(2, 3, 1, 2), randn(1, 3), randn(9, 3)

    def derivatives(run):
        def loss(weights, sequence):
            return run(weights, sequence)[0].square().sum()

        each = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, sequences)
        return each, torch.func.jvp(lambda w: torch.func.grad(loss)(w, sequences[0]), (weights,), (weights,))

    def plain(weights, sequence):
        cell = gru.cell
        return loop(lambda x, h: gru_step(x, h, cell.weight_ih, weights, cell.bias_ih, cell.bias_hh), sequence, state)

    found = derivatives(lambda w, x: torch.func.functional_call(gru, {"cell.weight_hh": w}, (x, state)))
    torch.testing.assert_close(found, derivatives(plain))


def gru_step(x, h, from_input, from_state, input_bias, state_bias):
    (xr, xz, xn), (hr, hz, hn) = (
        (x @ from_input.T + input_bias).chunk(3, 1),
        (h @ from_state.T + state_bias).chunk(3, 1),
    )
    return torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz).sigmoid())


def test_checkpointing_and_a_compiled_caller(gru):
    sequence, state = randn(3, 2, 2), randn(2, 3)
    for run in functools.partial(checkpoint, gru, use_reentrant=False), torch.compile(gru, backend="eager"):
        assert_agree(run(sequence, state), loop(gru.cell, sequence, state), [sequence, state])


def test_calls_keep_their_own_values_and_notice_changes_in_place(gru, backend):
    first, second, state = randn(3, 2, 2), randn(3, 2, 2), randn(2, 3)
    found, expected = (
        [run(first, state)[0].relu_(), run(second, state)] for run in (gru, lambda *x: loop(gru.cell, *x))
    )
    assert_agree(found, expected, [first, second, *gru.parameters()])
    output, _ = gru(first, state)
    with torch.no_grad():
        gru.cell.weight_hh.mul_(0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_training_with_frozen_tied_and_replaced_parameters():
    layer, sequence = Recurrence(nn.RNNCell(3, 3)), torch.randn(4, 2, 3)
    layer(sequence)
    layer.cell.weight_ih = layer.cell.weight_hh = nn.Parameter(torch.randn(3, 3))
    layer.cell.bias_ih.requires_grad_(False)
    twin = copy.deepcopy(layer)
    for run, module in (layer, layer), (lambda x: loop(twin.cell, x), twin):
        optimizer = torch.optim.Adam(module.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            run(sequence)[0].square().sum().backward()
            optimizer.step()
    assert list(layer.state_dict()) == [f"cell.{name}" for name in layer.cell.state_dict()]
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())
    torch.save(layer, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False).double()
    torch.testing.assert_close(loaded(sequence.double(), torch.zeros(2, 3).double())[0].float(), layer(sequence)[0])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_cell_makes_its_own_first_state(reverse, backend):
    start, sequence = randn(2), randn(3, 2, 2)

    def cell(x, state):
        total, count = state or (start.expand_as(x), torch.ones_like(x))
        return (total + x) / count.sqrt(), count + x * x

    assert_agree(Recurrence(cell, reverse)(sequence), loop(cell, sequence, None, reverse), [start, sequence])


def test_nested_states_several_inputs_integers_and_a_context():
    table, context = nn.Embedding(5, 2).double(), randn(2, 4, 2)
    words, resets, h = torch.randint(5, (3, 2)), torch.rand(3, 2, 1) > 0.5, randn(2, 2)

    def cell(x, state):
        (word, reset), (h, (count, context)) = x, state
        weights = (context @ h.masked_fill(reset, 0)[:, :, None]).softmax(1)
        return (weights * context).sum(1) * count[:, None] + table(word), (count + word, context)

    state, outputs = (h, (torch.tensor([1, 2]), context)), []
    found = Recurrence(cell)((words, resets), state)
    for x in zip(words, resets, strict=True):
        outputs.append((state := cell(x, state))[0])
    assert_agree(found, (torch.stack(outputs), state), [h, context, table.weight])


def test_dropout_follows_the_mode_and_the_seed(backend):
    drop = nn.Dropout(0.5)
    layer, ones = Recurrence(lambda x, h: h * 0 + drop(x)), torch.ones(8, 4, 50, requires_grad=True)

    def run(seed):
        torch.manual_seed(seed)
        return layer(ones, ones[0].detach())[0]

    assert torch.equal(output := run(1), run(1))
    assert not torch.equal(output, run(2))
    assert not torch.equal(run(1), layer(ones, ones[0])[0])
    for create_graph in False, True:
        assert torch.equal(torch.autograd.grad(run(1).sum(), ones, create_graph=create_graph)[0], output)
    drop.eval()
    assert torch.equal(run(1), ones)


@pytest.mark.parametrize("reverse", [False, True])
def test_assertions_hold_at_every_step_of_every_sequence(monkeypatch, reverse):
    def cell(x, total):
        assert x.size(0) > 0
        if total is None:
            return x
        torch._assert_async((total > 0).all(), "overdrawn")
        return total + x

    monkeypatch.delenv("PLAIT_BACKEND")
    layer = Recurrence(cell, reverse)

    def run(*amounts):
        ordered = [torch.tensor(each[::-1] if reverse else each, requires_grad=True)[:, None] for each in amounts]
        return layer(rnn.pack_sequence(ordered))[1]

    (totals := run([1.0, 2, -9], [-1.0])).sum().backward()
    assert totals.tolist() == [[-6], [-1]]
    with pytest.raises(ValueError, match="overdrawn"):
        run([1.0, 2, 3, 4], [1.0, -2, 5])


def test_a_cell_may_step_one_of_pytorchs_whole_layers():
    gru = nn.GRU(2, 3).double()
    layer, x, start = Recurrence(lambda x, h: gru(x[None], h[None])[1][0]), randn(4, 2, 2), randn(2, 3)
    found = layer(x, start)[0]
    assert all(held is own for held, own in zip(gru._flat_weights, gru.parameters(), strict=True))
    assert_agree(found, gru(x, start[None])[0], [x, start, *gru.parameters()])


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("setting", ["checkpoint", "anomalies", "counting", "device", "thread"])
def test_a_cell_is_captured_whatever_is_at_work_around_it(setting):
    slope = float(sum(setting.encode()))  # Another capture for each.

    def cell(x, h):
        return Fire.apply(x + h, slope / 500) + nn.functional.softshrink(x + h)

    layer, sequence, state = Recurrence(cell), randn(3, 2, 2), randn(2, 2)
    if setting == "checkpoint":
        found = checkpoint(layer, sequence, state, use_reentrant=False)
    elif setting == "thread":
        with ThreadPoolExecutor(2) as pool:
            found, _ = pool.map(layer, [sequence] * 2, [state] * 2)
    else:
        managers = {"anomalies": torch.autograd.detect_anomaly, "counting": lambda: FlopCounterMode(display=False)}
        with managers.get(setting, lambda: torch.device("cpu"))():
            found = layer(sequence, state)
    assert_agree(found, loop(cell, sequence, state), [sequence, state])


def test_a_capture_is_silent_and_leaves_pytorchs_settings_alone():
    program = """
import torch
from plait.torch import Recurrence
Recurrence(lambda x, h: (x[:, :1], x if h is None else x @ h.T @ x))(torch.ones(2, 2, 3))
assert torch.distributions.Distribution._validate_args and not torch._dynamo.config.specialize_float
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
