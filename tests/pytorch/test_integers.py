"""Integers and bools are computed exactly, in compiled loops."""

import pytest
import torch
from pytorch.loops import assert_agree, loop, randn
from torch.autograd import forward_ad

from plait.torch import Recurrence


def test_a_rolling_hash_is_exact_beyond_the_digits_of_a_float():
    def cell(token, state):
        code, free = state
        return (code * 1000003 + token) % (2**40 - 87), (free * 6364136223846793005 + token) ^ (free >> 33)

    tokens, start = torch.randint(100, (6, 3, 1)), (torch.ones(3, 1, dtype=torch.int64),) * 2
    torch.testing.assert_close(Recurrence(cell)(tokens, start), loop(cell, tokens, start), rtol=0, atol=0)


def arithmetic(x, y):
    odd, count = y | 1, y % 70 - 2
    return (
        *(x + y, x - y, x * y, -x, x.abs(), x**3, x + 100, x.add(y, alpha=3), x.sign(), x.relu()),
        *(x // odd, x % odd, x.fmod(odd), x.div(odd, rounding_mode="trunc"), x / odd, x * 0.5),
        *(x & y, x ^ y, ~x, x << count, x >> count, x << 3, x >> 2),
        *(x < y, x + y > 100, x == -1, x > 0.5, x.maximum(y), x.clamp(3, 90), x.to(torch.int8), x.bool()),
        *(x.sum(1), x.sum(1, dtype=x.dtype), x.cumsum(1), x.prod(1), x.amax(1), x.argmin(1), x.sort().values),
        x[:, :, None] @ y[:, None],
        torch.conv1d(x.long()[:, None], torch.tensor([[[3, -1, 2]]]), padding=1),
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_arithmetic_wraps_as_pytorchs_does(dtype):
    limits = torch.iinfo(dtype)
    x, y = torch.randint(limits.min, limits.max, (2, 1, 5, 9), dtype=dtype)
    expected = arithmetic(x[0], y[0])
    _, found = Recurrence(lambda pair, state: arithmetic(*pair))((x, y), expected)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_derivatives_pass_beside_integers_and_bools():
    steps, weights = torch.tensor([2, 0, 1], dtype=torch.int16), randn(3)

    def cell(frame, state):
        (x, is_new), (h, place, was_new) = frame, state
        h = torch.where(was_new, x, h * weights[place] + x).tanh()
        return h, (place + steps[h.argmax(1, keepdim=True)]) % 3, is_new ^ was_new

    x, is_new = randn(5, 2, 3), torch.rand(5, 2, 1) < 0.3
    start = randn(2, 3), torch.tensor([[0], [2]]), torch.tensor([[True], [False]])

    def looped(x):
        return loop(cell, list(zip(x, is_new, strict=True)), start)

    layer = Recurrence(cell)
    assert_agree(layer((x, is_new), start), looped(x), [x, weights], order=2)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.randn_like(x))
        pair = layer((dual, is_new), start)[0], looped(dual)[0]
        torch.testing.assert_close(*(forward_ad.unpack_dual(y).tangent for y in pair))
