import random

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint

from plait._src.base.errors import PlaitError
from plait.torch import Recurrence

SEQUENCE, STATE, FIXED, NORM, SEEN = torch.zeros(2, 3, 4), torch.zeros(3, 4), torch.ones(3, 4), nn.BatchNorm1d(4), []


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()


class Reversed(torch.autograd.Function):
    """It calls nothing, and has only its gradient to show."""

    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(context, inputs, output):
        pass


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        with torch.enable_grad():
            return Spike.apply(x)


HOOKED, LIBRARY = nn.Identity(), torch.library.Library("plait_tests", "DEF")
HOOKED.register_full_backward_hook(lambda module, given, found: (given[0] * 2,))
LIBRARY.define("fire(Tensor x) -> Tensor")
for key in "CPU", "AutogradCPU":
    LIBRARY.impl("fire", lambda x: Spike.apply(x) * 2, key)
torch.library.register_fake("plait_tests::fire", torch.empty_like, lib=LIBRARY)


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        (lambda x, h: h if x.sum() > 0 else x, "branches on a tensor's data"),
        (lambda x, h: h + torch.lgamma(x), "uses lgamma"),
        (lambda x, h: Spike.apply(x + h), "autograd.Function"),
        (lambda x, h: Reversed.apply(x + h), "autograd.Function"),
        (lambda x, h: Recomputed.apply(x + h), "autograd.Function"),
        (lambda x, h: torch.ops.plait_tests.fire(x + h), "autograd.Function"),
        (lambda x, h: checkpoint(torch.tanh, x + h, use_reentrant=True), "autograd.Function"),
        (lambda x, h: HOOKED(x + h), "backward hook"),
        (lambda x, h: h + x.mean(0), "mean works across the batch"),
        (lambda x, h: h + x.softmax(0), "softmax works across the batch"),
        (lambda x, h: x @ h.T @ h, "matmul works across the batch"),
        (lambda x, h: h + torch.cat([x, h]).view(x.size(0), 8)[:, :4], "view works across the batch"),
        (lambda x, h: h + x[0], "works across the batch"),
        (lambda x, h: NORM(x + h), "use LayerNorm"),
        (lambda x, h: h / x.size(0), "size of the batch"),
        (lambda x, h: h if x.size(0) > 2 else x, "size of the batch"),
        (lambda x, h: h if x.size(0) == 1 else x, "size of the batch"),
        (lambda x, h: h if x.numel() > 4 else x, "size of the batch"),
        (lambda x, h: h + torch.arange(x.size(0))[:, None], "size of the batch"),
        (lambda x, h: torch.cond(x.sum() > 0, torch.sin, torch.cos, (h,)), "branches on a tensor's data"),
        (lambda x, h: h + nn.functional.one_hot(h[:, 3].long() + 3, 4), "smaller than num_classes"),
        (lambda x, h: h + nn.functional.one_hot(h[:, 3].long() - 1, 4), "negative"),
        (lambda x, h: torch.distributions.Normal(x, h, validate_args=True).rsample(), "satisfy its.* constraint"),
        (lambda x, h: h + x.long() // h.long(), "divided by zero"),
        (lambda x, h: h + x.gather(1, h.long() - 1), "index -1 is out of range"),
        (lambda x, h: h + x.multinomial(1), "cannot draw"),
        (lambda x, h: h + x.multinomial(2)[:, :1], "without replacement"),
        (lambda x, h: h + x[x[:, 0].long()], "works across the batch"),
        (lambda x, h: h + x[torch.arange(x.size(0)) - 1], "size of the batch"),
        (lambda x, h: torch.ops.aten.index_put(h, [None, x[:, 0].long()], FIXED[0, 0]), "works across the batch"),
        (lambda x, h: torch.linalg.inv_ex(h.view(-1, 2, 2), check_errors=True)[0].flatten(1), "singular"),
        (lambda x, h: torch.linalg.cholesky(h.view(-1, 2, 2)).flatten(1), "not positive definite"),
        (lambda x, h: h * FIXED, "size of the batch"),
        (lambda x, h: h @ x, "the cell failed"),
        (lambda x, h: h.data.clamp_(0, 1), "autograd does not see it"),
    ],
)
def test_a_fault_in_a_cell_is_reported_at_its_line(cell, complaint):
    with pytest.raises(PlaitError, match=complaint) as caught:
        Recurrence(cell)(SEQUENCE, STATE)
    assert f"test_mistakes.py:{cell.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize(
    ("cell", "arguments", "complaint"),
    [
        (lambda x, h: SEEN.append(1) or h, (SEQUENCE, STATE), "changes SEEN"),
        (lambda x, h: setattr(NORM, "mask", x) or h, (SEQUENCE, STATE), "changes NORM.mask"),
        (lambda x, h: h * random.random(), (SEQUENCE, STATE), "random numbers from Python"),
        (lambda x, h: (h, x), (SEQUENCE, STATE), "not like the one that it was given"),
        (torch.add, (SEQUENCE,), "Pass an initial state"),
        (torch.add, (SEQUENCE.to("meta"), STATE), "on the device meta"),
        (torch.add, (SEQUENCE.half(), STATE), "float16"),
        (torch.add, (SEQUENCE[:0], STATE), "at least one step"),
        (torch.add, (SEQUENCE.numpy(), STATE), "not ndarray"),
        (torch.add, (SEQUENCE, STATE[:2]), "has 3 sequences"),
        (torch.add, (PackedSequence(STATE, torch.tensor([2, 2])), STATE[:2]), "do not describe its data"),
    ],
)
def test_a_wrong_call_is_refused(cell, arguments, complaint):
    with pytest.raises(PlaitError, match=complaint) as caught:
        Recurrence(cell)(*arguments)
    assert "at test_mistakes.py" in str(caught.value)
    assert not hasattr(NORM, "mask")
