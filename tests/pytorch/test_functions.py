"""Gradients that a cell states for itself, or takes."""

import pytest
import torch
from pytorch.loops import Fire, assert_agree, each_alone, loop, packed_together, randn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")


class Reversed(torch.autograd.Function):
    """It calls nothing, and has only its gradient to show."""

    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return -0.5 * gradient


class Clipped(torch.autograd.Function):
    """Its backward is not linear, so it must see each step's whole gradient."""

    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.3, 0.3)


class Normed(Clipped):
    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + gradient.norm())


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain, weight):
        ctx.save_for_backward(x, gain, weight)
        return (x * gain) @ weight

    @staticmethod
    def backward(ctx, gradient):
        x, gain, weight = ctx.saved_tensors
        return gradient @ weight.T, 2 * (gradient * x).sum(0) * gain, x.T @ gradient


class Twins(torch.autograd.Function):
    """It saves its results, so second derivatives go through it again."""

    @staticmethod
    def forward(ctx, x):
        low, high, mask = x.tanh(), x.sigmoid(), x > 0
        ctx.mark_non_differentiable(mask)
        ctx.save_for_backward(low, high)
        return low, mask, high

    @staticmethod
    def backward(ctx, of_low, _, of_high):
        low, high = ctx.saved_tensors
        return of_low * high + of_high * low * high


LIBRARY = torch.library.Library("plait_tests", "DEF")
LIBRARY.define("fire(Tensor x) -> Tensor")
for key in "CPU", "AutogradCPU":
    LIBRARY.impl("fire", lambda x: Fire.apply(x, 2.0) * 2, key)
torch.library.register_fake("plait_tests::fire", torch.empty_like, lib=LIBRARY)


@torch.library.custom_op("plait_tests::round", mutates_args=())
def quarters(x: torch.Tensor) -> torch.Tensor:
    return (4 * x).round() / 4


quarters.register_fake(lambda x: torch.empty_like(x))
quarters.register_autograd(lambda ctx, gradient: 0.7 * gradient)


def twins(x, w):
    low, mask, high = Twins.apply(x)
    return low * mask + high


def written_unseen(x, w):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y * x


def viewed_before_a_write(x, w):
    buffer = torch.zeros(x.size(0), 4, dtype=x.dtype)
    middle = buffer[:, 1:3]
    buffer[:, :2] = x
    buffer += w.flatten()
    return middle


def hooked(x, w):
    y = x @ w
    y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return y * y


class Steep(torch.autograd.Function):
    steepness = 3.0

    @staticmethod
    def forward(ctx, x):
        ctx.x = x
        return x.sign()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (Steep.steepness * ctx.x.abs() + 1) ** 2


def by_autograd(x, w):
    with torch.enable_grad():
        (force,) = torch.autograd.grad((x @ w).cos().sum(), x, create_graph=True)
    return force


APART = {
    "surrogate": lambda x, w: Fire.apply(x, 3.0) + Fire.apply(x * x - 1, 1.0).detach(),
    "hooked": hooked,
    "with an attribute": lambda x, w: Steep.apply(x),
    "identity": lambda x, w: Reversed.apply(x).sin(),
    "nonlinear": lambda x, w: (y := Clipped.apply(x)) * y,
    "on weights": lambda x, w: x @ Fire.apply(w, 1.0),
    "with weights": lambda x, w: Scaled.apply(x, w[0], w),
    "several results": twins,
    "behind an operator": lambda x, w: torch.ops.plait_tests.fire(x),
    "with the name of PyTorch's": lambda x, w: torch.ops.plait_tests.round(x) * x,
    "checkpointed": lambda x, w: checkpoint(lambda y: Reversed.apply(y @ w).tanh(), x, use_reentrant=False),
    "func.grad": lambda x, w: torch.func.grad(lambda y: F.softplus(y @ w).tanh().square().sum())(x),
    "func.vmap": lambda x, w: torch.func.vmap(torch.func.grad(lambda y: (y @ w).logsumexp(0)))(x),
    "autograd.grad": by_autograd,
    "viewed before a write": viewed_before_a_write,
    "written under no_grad": written_unseen,
}
TOGETHER = {
    "nonlinear on weights": lambda x, w: x @ Clipped.apply(w),
    "backward across the batch": lambda x, w: Normed.apply(x) * x,
    "grad of a mean": lambda x, w: torch.func.grad(lambda y: (y @ w).tanh().mean())(x),
}


def cell_of(function, w):
    return lambda x, h: function(x + 0.5 * h, w).tanh()


@pytest.mark.parametrize("name", APART)
def test_packed_sequences_get_the_gradients_of_their_own_loops(name):
    w, sequences, state = randn(2, 2), [randn(n, 2) for n in (3, 1, 4)], randn(3, 2)
    cell = cell_of(APART[name], w)
    found = packed_together(Recurrence(cell), sequences, state)
    expected, wrt = each_alone(loop, cell, sequences, state), [w, *sequences, state]
    if name not in ("hooked", "nonlinear"):
        assert_agree(found, expected, wrt, order=2)
        return
    assert_agree(found, expected, wrt)
    with pytest.raises(NotImplementedError, match="not linear in its gradient"):
        assert_agree(found, expected, wrt, order=2)


@pytest.mark.parametrize("name", TOGETHER)
def test_a_gradient_that_joins_the_sequences_needs_an_even_batch(name):
    w, sequence, state = randn(2, 2), randn(3, 4, 2), randn(4, 2)
    cell = cell_of(TOGETHER[name], w)
    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [w, sequence, state])
    with pytest.raises(NotImplementedError, match="batch"):
        packed_together(Recurrence(cell), [randn(n, 2) for n in (3, 1, 4, 2)], state)


def test_what_a_backward_reads_is_current(monkeypatch):
    sequence, state = randn(3, 2, 2), randn(2, 2)
    layer = Recurrence(cell := cell_of(APART["with an attribute"], None))
    for steepness in 3.0, 5.0:
        monkeypatch.setattr(Steep, "steepness", steepness)
        assert_agree(layer(sequence, state), loop(cell, sequence, state), [sequence])


def test_a_surrogate_gradient_in_a_compiled_loop(monkeypatch):
    monkeypatch.delenv("PLAIT_BACKEND")
    decay, sequence, state = randn(3), randn(6, 4, 3), (randn(4, 3), randn(4, 3))

    def cell(x, state):
        v = decay.sigmoid() * state[1] + x - state[0]
        return Fire.apply(v - 0.2, 2.0), v

    assert_agree(Recurrence(cell)(sequence, state), loop(cell, sequence, state), [decay, sequence, *state])
