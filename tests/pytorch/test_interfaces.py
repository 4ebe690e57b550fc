"""The forms of cells, states and inputs."""

from collections import namedtuple

import pytest
import torch
from pytorch.loops import assert_agree, each_alone, loop, packed_together, pair_loop, randn
from torch import nn

from plait.torch import Recurrence, scan

pytestmark = pytest.mark.usefixtures("interpreted")

Memory = namedtuple("Memory", "h c")


def pair_cell(x, state):
    h, c = Memory(x.cos(), x * 0 + 1) if state is None else state
    return (h * c).sum(1, keepdim=True), Memory(torch.tanh(x + h), c + h)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "kind", [Memory, lambda *parts: list(parts), lambda *parts: None], ids=["same", "list", "none"]
)
def test_a_cell_returns_its_output_apart_from_its_state(kind, reverse, work):
    layer, state = Recurrence(pair_cell, reverse), kind(randn(3, 2), randn(3, 2))
    for steps in 1, 4, 3:
        work.clear()
        sequence = randn(steps, 3, 2)
        assert_agree(layer(sequence, state), pair_loop(pair_cell, sequence, state, reverse), [sequence])
    assert not work
    sequences = [randn(n, 2) for n in (3, 1, 4)]
    expected = each_alone(pair_loop, pair_cell, sequences, state, reverse)
    assert_agree(packed_together(layer, sequences, state), expected, sequences)


def test_the_keys_of_a_state_may_come_back_in_another_order():
    def cell(x, state):
        h = torch.tanh(x + state["h"] + 0.5 * state["c"])
        return {"h": h, "c": state["c"] + h}

    sequence, state = randn(3, 2, 2), {"c": randn(2, 2), "h": randn(2, 2)}
    expected = pair_loop(lambda x, state: ((new := cell(x, state))["h"], new), sequence, state)
    assert_agree(Recurrence(cell)(sequence, state), expected, [sequence, *state.values()])


def test_a_state_may_begin_with_none_or_a_number_and_hold_constants():
    def cell(x, state):
        h, total, mode = state
        h = x if h is None else (h + x).tanh()
        return {"sum": total + h, "h": [h]}, (h, total + h, mode)

    sequence, state = randn(3, 2, 2), (None, 0.0, "exact")
    (found, final), (expected, last) = Recurrence(cell)(sequence, state), pair_loop(cell, sequence, state)
    assert final[2] == "exact"
    assert_agree((found, final[:2]), (expected, last[:2]), [sequence])


def test_the_loop_takes_the_first_step_where_none_means_zeros(monkeypatch):
    cell, sequence = nn.LSTMCell(2, 3).double(), randn(3, 2, 2)
    expected = loop(cell, sequence)
    monkeypatch.delattr("plait._src.torch.looping._Run._step_by_pytorch")
    assert_agree(Recurrence(cell)(sequence), expected, [sequence, *cell.parameters()])


def test_batch_first():
    cell, sequences = nn.GRUCell(2, 3).double(), randn(4, 5, 2)
    output, final = Recurrence(cell, batch_first=True)(sequences)
    assert_agree((output.transpose(0, 1), final), loop(cell, sequences.transpose(0, 1)), [sequences])


def attend(x, h, keys):
    return torch.tanh(x + ((keys @ h[..., None] / keys.size(1)).softmax(1) * keys).sum(1))


def test_a_context_of_any_length_is_compiled_once(work, backend):
    def cell(x, state):
        h, covered, keys, mask = state
        weights = (keys @ h[..., None])[..., 0].sub(covered).masked_fill(mask, -torch.inf).softmax(1)
        return attend(x, h, keys) + (weights[:, None] @ keys)[:, 0], covered + weights, keys, mask

    for batch, length in (3, 3), (2, 5), (4, 2), (3, 17):
        sequence, keys = randn(3, batch, 3), randn(batch, length, 3)
        state = randn(batch, 3), randn(batch, length), keys, (torch.arange(length) == 1).expand(batch, -1)
        assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, keys])
        assert work["loops"] <= 1
        work["loops"] = 1


def test_a_state_whose_size_has_varied_may_get_that_of_a_weight():
    weight, sequence = nn.Parameter(randn(2, 4)), randn(3, 2, 2)

    def cell(x, scores):
        return (x + scores.mean(1, keepdim=True)) @ weight

    for width in 3, 5, 4, 6, 4:
        state = randn(2, width)
        assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, state, weight])


def test_a_context_in_a_closure_is_compiled_until_its_sizes_have_varied(work):
    for batch, length in (3, 4), (2, 5), (4, 7), (5, 2):
        work.clear()
        sequence, state, keys = randn(3, batch, 6), randn(batch, 6), randn(batch, length, 6)

        def cell(x, h, keys=keys):
            return attend(x, h, keys)

        assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, keys])
    assert not work


@pytest.mark.parametrize(
    "cell",
    [
        lambda x, h: h * 0.5 + x.mean(0) + x.softmax(0) + x[0],
        lambda x, h: (x @ h.T @ h / len(x)).tanh(),
        lambda x, h: h.roll(1, 0) + torch.cat([x, h]).view(x.size(0), 4)[:, :2] + torch.arange(x.size(0))[:, None],
        lambda x, h: h + x if x.size(0) > 2 else h * x if x.size(0) == 1 else x[x[:, 0].argsort()] - h,
    ],
)
def test_a_cell_may_work_across_an_even_batch(cell):
    for batch in 3, 1, 2, 4:
        sequence, state = randn(3, batch, 2), randn(batch, 2)
        assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [sequence, state])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_scan_has_the_convention_of_jax(shape, reverse, backend):
    gain, xs, init = randn(()), randn(4, *shape), {"h": randn(shape), "count": torch.tensor(0)}

    def step(carry, x):
        h = torch.tanh(carry["h"] * gain + x)
        return {"h": h, "count": carry["count"] + 1}, (h * carry["count"], h.sum())

    ys, carry = pair_loop(lambda x, carry: step(carry, x)[::-1], xs, init, reverse)
    assert_agree(scan(step, init, xs, reverse=reverse), (carry, ys), [gain, xs, init["h"]])


def test_scan_without_inputs_outputs_or_a_carry():
    assert scan(lambda n, _: (2 * n, n), torch.tensor(1), None, length=4)[1].tolist() == [1, 2, 4, 8]
    assert scan(lambda n, x: (n + x, None), 0, torch.arange(5)) == (10, None)
    carry, products = scan(lambda _, x: (None, x[0] * x[1]), None, (torch.arange(2), torch.ones(2, 3)))
    assert carry is None and products.tolist() == [[0] * 3, [1] * 3]
    with pytest.raises(ValueError, match="length 3, and 2 steps"):
        scan(lambda n, x: (n, x), 0, torch.ones(2), length=3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["autocast", "inputs", "all"])
def test_half_precision_is_computed_in_float32(way, dtype):
    cell, sequence = nn.GRUCell(2, 3).to(dtype).float(), torch.randn(30, 2, 2).to(dtype).requires_grad_()
    expected = loop(cell, sequence.float())[0]
    gradients = torch.autograd.grad(expected.sum(), [sequence, cell.weight_hh])
    if way == "all":
        cell.to(dtype)
    with torch.autocast("cpu", dtype, enabled=way == "autocast"):
        found = Recurrence(cell)(sequence, torch.zeros(2, 3, dtype=cell.weight_hh.dtype))[0]
    assert found.dtype is (dtype if way == "all" else torch.float32)
    found = found, *torch.autograd.grad(found.sum(), [sequence, cell.weight_hh])
    for ours, theirs in zip(found, [expected, *gradients], strict=True):
        torch.testing.assert_close(ours, theirs.to(ours.dtype))
