import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import plait as P
from plait._src.base.errors import PlaitError
from plait.torch import Recurrence, Stack, scan

SEQUENCE, STATE, FIXED, NORM = torch.zeros(2, 3, 4), torch.zeros(3, 4), torch.ones(3, 4), nn.BatchNorm1d(4)
PACKED = pack_sequence([torch.zeros(n, 4) for n in (3, 2, 2)])


class Spike(torch.autograd.Function):
    """It has no backward."""

    @staticmethod
    def forward(context, x):
        return x.sign()


HOOKED = nn.Identity()
HOOKED.register_full_backward_hook(lambda module, given, found: (given[0] * 2,))


def assert_refused_at_its_line(cell, input, complaint):
    with pytest.raises(PlaitError, match=complaint) as caught:
        Recurrence(cell)(input, STATE)
    assert f"test_mistakes.py:{cell.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        (lambda x, h: h if x.sum() > 0 else x, "branches on a tensor's data"),
        (lambda x, h: h * x.sum().item(), "reads it into Python"),
        (lambda x, h: h + x[x > 0].sum(), "size depends on the data"),
        (lambda x, h: h + torch.special.airy_ai(x), "uses special_airy_ai"),
        (lambda x, h: Spike.apply(x + h), "backward"),
        (lambda x, h: HOOKED(x + h), "backward hook"),
        (lambda x, h: torch.cond(x.sum() > 0, torch.sin, torch.cos, (h,)), "branches on a tensor's data"),
        (lambda x, h: h + nn.functional.one_hot(h[:, 3].long() + 3, 4), "smaller than num_classes"),
        (lambda x, h: h + nn.functional.one_hot(h[:, 3].long() - 1, 4), "negative"),
        (lambda x, h: torch.distributions.Normal(x, h, validate_args=True).rsample(), "satisfy its.* constraint"),
        (lambda x, h: h + x.long() // h.long(), "divided by zero"),
        (lambda x, h: h + x.gather(1, h.long() - 1), "index -1 is out of range"),
        (lambda x, h: h + x.multinomial(1), "cannot draw"),
        (lambda x, h: torch.linalg.inv_ex(h.view(-1, 2, 2), check_errors=True)[0].flatten(1), "singular"),
        (lambda x, h: torch.linalg.cholesky(h.view(-1, 2, 2)).flatten(1), "not positive definite"),
        (lambda x, h: h @ x, "the cell failed"),
        (lambda x, h: h.data.clamp_(0, 1), "autograd does not see it"),
    ],
)
def test_a_fault_in_a_cell_is_reported_at_its_line(cell, complaint):
    assert_refused_at_its_line(cell, SEQUENCE, complaint)


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        (lambda x, h: h + x.mean(0), "mean works across the batch"),
        (lambda x, h: h + x.softmax(0), "softmax works across the batch"),
        (lambda x, h: x @ h.T @ h, "matmul works across the batch"),
        (lambda x, h: h + torch.cat([x, h]).view(x.size(0), 8)[:, :4], "works across the batch"),
        (lambda x, h: h + x[0], "works across the batch"),
        (lambda x, h: h + x[x[:, 0].long()], "works across the batch"),
        (lambda x, h: torch.ops.aten.index_put(h, [None, x[:, 0].long()], FIXED[0, 0]), "works across the batch"),
        (lambda x, h: NORM(x + h), "works across the batch"),
        (lambda x, h: h / x.size(0), "size of the batch"),
        (lambda x, h: h + torch.arange(x.size(0))[:, None], "size of the batch"),
        (lambda x, h: h + x[torch.arange(x.size(0)) - 1], "size of the batch"),
        (lambda x, h: h * FIXED, "size of the batch"),
    ],
)
def test_the_cell_of_a_packed_input_must_treat_each_sequence_on_its_own(cell, complaint):
    assert_refused_at_its_line(cell, PACKED, complaint)


@pytest.mark.parametrize(
    ("cell", "arguments", "complaint"),
    [
        (lambda x, h: torch.cat([h, x], 1), (SEQUENCE, STATE), "not like the one that it was given"),
        (lambda x, n: (x, n + 1), (SEQUENCE, 0), "not like the one that it was given"),
        (lambda x, h: None, (SEQUENCE, STATE), "must return its new state"),
        (torch.add, (SEQUENCE,), "Pass an initial state"),
        (torch.add, (SEQUENCE.to("meta"), STATE), "on the device meta"),
        (torch.add, (SEQUENCE.to(torch.uint64), STATE), "uint64"),
        (torch.add, (SEQUENCE[:0], STATE), "at least one step"),
        (torch.add, (SEQUENCE.numpy(), STATE), "not ndarray"),
        (torch.add, (SEQUENCE, STATE.numpy()), "holds ndarray"),
        (torch.add, (SEQUENCE, STATE[:2]), "has 3 sequences"),
        (torch.add, (PackedSequence(STATE, torch.tensor([2, 2])), STATE[:2]), "do not describe its data"),
    ],
)
def test_a_wrong_call_is_refused(cell, arguments, complaint):
    with pytest.raises(PlaitError, match=complaint) as caught:
        Recurrence(cell)(*arguments)
    assert "at test_mistakes.py" in str(caught.value)


def test_a_wrong_length_or_dropout_is_refused_by_name():
    with pytest.raises(PlaitError, match="length must be at least 0"):
        scan(lambda carry, x: (carry, carry), torch.zeros(()), None, length=-1)
    with pytest.raises(PlaitError, match="dropout must be a number"):
        Stack([nn.GRUCell(1, 1)], dropout=None)


def test_a_cell_in_the_order_of_plait_is_warned_of():
    class Swapped(nn.Module):
        def forward(self, state, x):
            return 0.5 * state + x

    for cell in Swapped(), lambda state, x: 0.5 * state + x:
        with pytest.warns(RuntimeWarning, match=r"with \(x, state\), and this one takes \(state, x\)") as seen:
            Recurrence(cell)
        assert seen[0].filename == __file__


def test_each_recurrence_refuses_the_cells_of_the_other():
    with pytest.raises(P.ArgumentError, match="got one of Plait's layers"):
        Recurrence(P.layers.GRU(4))
    with pytest.raises(P.ArgumentError, match=r"use plait\.torch\.Recurrence"):
        P.layers.Recurrence(nn.GRUCell(3, 4))
