"""LSTM, GRU and RNN against torch.nn's, and Stack against Python loops."""

import copy
import pickle

import pytest
import torch
from pytorch.loops import assert_agree, loop, randn
from torch import nn
from torch.nn.utils import parametrizations, prune, rnn

import plait as P
import plait.torch
from plait.torch import Stack


def twins(kind, *arguments, **options):
    layers = []
    for library in plait.torch, nn:
        torch.manual_seed(1)
        layers.append(getattr(library, kind)(3, 4, *arguments, **{"dtype": torch.float64, **options}))
    return layers


def random_state(layer, *batch):
    cells = layer.num_layers * (1 + layer.bidirectional)
    h = randn(cells, *batch, layer.proj_size or layer.hidden_size)
    return (h, randn(cells, *batch, layer.hidden_size)) if layer.mode == "LSTM" else h


def assert_same(ours, theirs, input, state, order=1):
    """In values and derivatives. Each draws the same dropout."""
    data = input.data if isinstance(input, rnn.PackedSequence) else input
    parts = [] if state is None else list(state) if isinstance(state, tuple) else [state]
    results = []
    for layer in ours, theirs:
        torch.manual_seed(2)
        output, final = torch.func.functional_call(layer, dict(ours.named_parameters()), (input, state))
        if isinstance(output, rnn.PackedSequence):
            output = rnn.pad_packed_sequence(output)
        results.append((output, final))
    assert_agree(*results, [data, *parts, *ours.parameters()], order)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_layer_starts_as_pytorchs_and_has_its_two_derivatives(kind):
    ours, theirs = twins(kind)
    assert isinstance(ours, type(theirs)) and repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert_same(ours, theirs, randn(5, 2, 3), random_state(ours, 2), order=2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"proj_size": 2, "bidirectional": True, "batch_first": True}),
        ("GRU", {"bias": False, "dropout": 0.4, "batch_first": True}),
        ("RNN", {"nonlinearity": "relu", "dropout": 0.4, "bidirectional": True}),
    ],
)
def test_options_on_every_form_of_input(interpreted, kind, options):
    ours, theirs = twins(kind, 2, **options)
    batch = randn(2, 5, 3) if ours.batch_first else randn(5, 2, 3)
    in_order = rnn.pack_sequence([randn(n, 3) for n in (4, 2, 2)])
    shuffled = rnn.pack_sequence([randn(n, 3) for n in (2, 1, 4, 2)], enforce_sorted=False)
    for input, sizes in (batch, [2]), (randn(5, 3), []), (in_order, [3]), (shuffled, [4]):
        assert_same(ours, theirs, input, random_state(ours, *sizes))
        assert_same(ours, theirs, input, None)
    assert_same(ours.eval(), theirs.eval(), batch, None)


def test_half_precision_is_computed_in_float32(interpreted):
    ours, theirs = twins("GRU", dtype=torch.float32)
    sequence = torch.randn(5, 2, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(sequence)
    torch.testing.assert_close(found, theirs(sequence.float()))
    output, _ = ours.bfloat16()(sequence)
    torch.testing.assert_close(output, theirs.bfloat16().float()(sequence.float())[0].bfloat16())


def drop_weights(layer, name):
    layer.raw = getattr(layer, name)
    delattr(layer, name)
    layer.register_forward_pre_hook(lambda layer, _: setattr(layer, name, nn.functional.dropout(layer.raw, 0.5)))


def prune_weights(layer, name):
    prune.l1_unstructured(layer, name, 0.5)


@pytest.mark.parametrize("change", [parametrizations.weight_norm, drop_weights, prune_weights])
def test_weights_that_are_computed_train_alike(interpreted, change):
    layers, sequence = twins("GRU"), randn(5, 2, 3)
    for layer in layers:
        torch.manual_seed(2)
        change(layer, "weight_hh_l0")
        optimizer = torch.optim.SGD(layer.parameters(), 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            layer(sequence)[0].square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(*(layer.state_dict() for layer in layers))


def test_copies_have_weights_of_their_own(interpreted):
    (ours, theirs), sequence = twins("GRU"), randn(5, 2, 3)
    ours(sequence)
    copies = copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))
    ours.reset_parameters()
    for layer in copies:
        torch.testing.assert_close(layer(sequence), theirs(sequence))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(
    ("shape", "state", "dtype"),
    [
        ((5, 2, 7), None, torch.float64),
        ((3,), None, torch.float64),
        ((5, 2, 1, 3), None, torch.float64),
        ((0, 2, 3), None, torch.float64),
        ((5, 2, 3), None, torch.float32),
        ((5, 2, 3), (1, 1, 4), torch.float64),
        ((5, 2, 3), (2, 2, 4), torch.float64),
        ((5, 2, 3), (2, 4), torch.float64),
        ((5, 3), (1, 1, 4), torch.float64),
    ],
    ids=str,
)
def test_mistakes_raise_pytorchs_errors(kind, shape, state, dtype):
    state = state and randn(*state)
    errors = []
    for layer in twins(kind):
        with pytest.raises((ValueError, RuntimeError, AssertionError)) as caught:
            layer(torch.zeros(shape, dtype=dtype), (state, state) if kind == "LSTM" and state is not None else state)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_packed_input_is_checked_too():
    layer, _ = twins("LSTM")
    with pytest.raises(RuntimeError, match="Expected 3, got 7"):
        layer(rnn.pack_sequence([randn(2, 7)]))
    with pytest.raises(RuntimeError, match=r"Expected hidden\[0\] size"):
        layer(rnn.pack_sequence([randn(2, 3), randn(2, 3)]), random_state(layer, 1))


def test_a_stack_of_any_cells_agrees_with_loops(interpreted):
    forwards, backwards, top = nn.GRUCell(3, 4), nn.LSTMCell(3, 2), nn.RNNCell(6, 5)
    stack = Stack([(forwards, backwards), top], dropout=0.5, batch_first=True).double()
    sequence, starts = randn(5, 2, 3), [(randn(2, 4), None), randn(2, 5)]
    ahead, first = loop(forwards, sequence, starts[0][0])
    behind, second = loop(backwards, sequence, reverse=True)
    torch.manual_seed(2)
    output, third = loop(top, nn.functional.dropout(torch.cat([ahead, behind], 2), 0.5), starts[1])
    torch.manual_seed(2)
    found = stack(sequence.transpose(0, 1), starts)
    wrt = [sequence, starts[0][0], starts[1], *stack.parameters()]
    assert len(wrt) == 15
    assert_agree(found, (output.transpose(0, 1), [(first, second), third]), wrt)

    sequences = [randn(2, 3), randn(4, 3)]
    packed, finals = stack.eval()(rnn.pack_sequence(sequences, enforce_sorted=False))
    for n, output in enumerate(rnn.unpack_sequence(packed)):
        alone, expected = stack(sequences[n][None])
        torch.testing.assert_close((output, finals[1][n]), (alone[0], expected[1][0]))


def test_mistakes_with_a_stack_are_named():
    cell = nn.GRUCell(3, 3)
    for layers, message in (cell, "needs a list"), ([], "needs a list"), ([[cell] * 3], "this one has 3"):
        with pytest.raises(P.ArgumentError, match=message):
            Stack(layers)
    with pytest.raises(P.ArgumentError, match="from 0 to 1"):
        Stack([cell], dropout=2)
    with pytest.raises(P.ArgumentError, match="an item for each layer: 2 states, not 1"):
        Stack([cell, cell])(torch.ones(5, 2, 3), [None])
    with pytest.raises(P.ArgumentError, match="a pair of states, not Tensor"):
        Stack([(cell, cell)])(torch.ones(5, 2, 3), [torch.zeros(2, 3)])
