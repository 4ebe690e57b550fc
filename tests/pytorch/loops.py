"""The Python loop that a Recurrence must agree with."""

import torch
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


def loop(cell, sequence, state=None, reverse=False):
    outputs = []
    for x in sequence.flip(0) if reverse else sequence:
        state = cell(x, state)
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs[::-1] if reverse else outputs), state


def pair_loop(cell, sequence, state=None, reverse=False):
    """For a cell that returns (output, state)."""
    outputs = []
    for x in sequence.flip(0) if reverse else sequence:
        output, state = cell(x, state)
        outputs.append(output)
    return tree_map(lambda *steps: torch.stack(steps[::-1] if reverse else steps), *outputs), state


def each_alone(run, cell, sequences, state, reverse=False):
    """The outputs, end to end, and the final states of loops over one sequence each."""
    rows = [tree_map_only(torch.Tensor, lambda x, n=n: x[n : n + 1], state) for n in range(len(sequences))]
    outputs, finals = zip(
        *(run(cell, x[:, None], own, reverse) for x, own in zip(sequences, rows, strict=True)), strict=True
    )
    return torch.cat(outputs)[:, 0], tree_map(lambda *parts: torch.cat(parts), *finals)


def packed_together(layer, sequences, state):
    """The same from a layer."""
    output, final = layer(rnn.pack_sequence(sequences, enforce_sorted=False), state)
    return torch.cat(rnn.unpack_sequence(output)), final


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def score(results):
    """A number that depends on every element, each in its own way."""
    real = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tree_leaves(results)]
    floats = [x for x in real if x.is_floating_point()]
    return sum(
        (x.flatten() * torch.arange(n, n + x.numel(), device=x.device).cos()).sin().sum() for n, x in enumerate(floats)
    )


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


class Fire(torch.autograd.Function):
    """A step with a surrogate gradient, written with the liberties that spiking libraries take."""

    @staticmethod
    def forward(ctx, u, slope):
        ctx.save_for_backward(u)
        ctx.slope = slope
        return (u > 0).to(u.dtype)

    @staticmethod
    def backward(ctx, gradient):
        (u,), gradient = ctx.saved_tensors, gradient.clone()
        gradient[u.abs() > 1.5] = 0
        return gradient / (1 + (ctx.slope * u).pow_(2)), None
