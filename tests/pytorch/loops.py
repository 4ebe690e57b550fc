"""The Python loop that a Recurrence must agree with."""

import torch
from torch.utils._pytree import tree_leaves


def loop(cell, sequence, state=None, reverse=False):
    outputs = []
    for x in sequence.flip(0) if reverse else sequence:
        state = cell(x, state)
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs[::-1] if reverse else outputs), state


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def score(results):
    """A number that depends on every element, each in its own way."""
    floats = [x for x in tree_leaves(results) if x.is_floating_point()]
    return sum((x.flatten() * torch.arange(n, n + x.numel()).cos()).sin().sum() for n, x in enumerate(floats))


def derivatives(results, wrt, order):
    found = [torch.autograd.grad(score(results), wrt, retain_graph=True, materialize_grads=True)]
    for _ in range(order - 1):
        results = torch.autograd.grad(score(results), wrt, create_graph=True, materialize_grads=True)
        found.append(torch.autograd.grad(score(results), wrt, retain_graph=True, materialize_grads=True))
    return found


def assert_agree(found, expected, wrt, order=1, tolerance=1e-8):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
    pair = (derivatives(results, wrt, order) for results in (found, expected))
    torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)
