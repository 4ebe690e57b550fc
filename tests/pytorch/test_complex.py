import pytest
import torch
from pytorch.loops import assert_agree, each_alone, packed_together, pair_loop, randn, score
from torch.nn import functional as F

from plait.torch import Recurrence


def complex_randn(*shape):
    return torch.randn(*shape, dtype=torch.complex128, requires_grad=True)


def written(z, x, w):
    y = z.clone()
    y[:, 0] = 1j
    y[:, 1:] *= x[:, 1:]
    y.real.add_(1)
    return y


CASES = {
    "arithmetic": lambda z, x, w: (z + 2j) * x - 1 / (z - x) + z / w[0] + (3 - z) / 2j + x / z + z.add(z, alpha=1j),
    "powers": lambda z, x, w: z**2 + z**0.7 + z**-1 + z ** w[0] + 2**z + z.sqrt() + (1j) ** x + z.square(),
    "functions": lambda z, x, w: z.exp() + z.log() + z.sin() + z.cos() + z.tanh() + z.sigmoid() + z.expm1(),
    "parts": lambda z, x, w: z.real * z.imag + z.abs() + z.angle() + z.conj().imag + (z == w[0]),
    "made": lambda z, x, w: torch.polar(x.abs(), x) + torch.complex(x, x * x) + torch.exp(1j * x) + x.to(z.dtype),
    "conjugates": lambda z, x, w: z.conj() * z + z.sgn() + z @ w.mH + z.detach() * z,
    "as pairs": lambda z, x, w: torch.view_as_complex(torch.view_as_real(z).flip(2).tanh()),
    "products": lambda z, x, w: F.linear(z, w, w[0]) + torch.einsum("bi,bj,ij->bj", z, z, w),
    "shapes": lambda z, x, w: torch.cat([z.flip(1), x, torch.stack(z.unbind(1), 1)], 1).cumsum(1)[:, ::3],
    "reductions": lambda z, x, w: z.sum(1) + z.mean(1) + z.norm(dim=1),
    "choices": lambda z, x, w: torch.where(x > 0, z, 2j) + torch.zeros_like(z) + F.pad(z, (1, -1)) + z[:, [2, 0, 0]],
    "written": written,
    "at zero": lambda z, x, w: (z * x.relu()).abs() + (z * x.relu()).sgn(),
}


def test_values_and_gradients_are_pytorchs(interpreted):
    z, x, w = complex_randn(4, 3), randn(4, 3), complex_randn(3, 3)
    expected = tuple(case(z, x, w) for case in CASES.values())
    layer = Recurrence(lambda pair, state: tuple(case(*pair, w) for case in CASES.values()))
    _, found = layer((z[None], x[None]), tuple(y.detach() for y in expected))
    for name, *pair in zip(CASES, found, expected, strict=True):
        gradients = [torch.autograd.grad(score(y), [z, x, w], retain_graph=True, materialize_grads=True) for y in pair]
        for compared in pair, gradients:
            torch.testing.assert_close(*compared, msg=lambda text, name=name: f"{name}: {text}")


def test_a_linear_recurrent_unit_on_packed_sequences(backend):
    rates, into, out = randn(2, 3), complex_randn(2, 3), complex_randn(3, 2)

    def cell(x, h):
        h = torch.exp(1j * rates[0] - rates[1].exp()) * h + x.to(h.dtype) @ into
        return (h @ out).real, h

    sequences, state = [randn(n, 2) for n in (2, 4, 1)], complex_randn(3, 3)
    found, expected = packed_together(Recurrence(cell), sequences, state), each_alone(pair_loop, cell, sequences, state)
    assert_agree(found, expected, [rates, into, out, state, *sequences], order=2)


def test_an_operator_without_a_rule_is_refused():
    with pytest.raises(NotImplementedError, match=r"fft.* on complex numbers"):
        Recurrence(lambda x, h: torch.fft.fft(x + h))(complex_randn(2, 2, 4), complex_randn(2, 4))
