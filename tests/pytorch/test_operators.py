"""Each family of operators is one cell, whose state holds the result of every case."""

import functools
import itertools

import pytest
import torch
from pytorch.loops import randn, score
from torch.distributions import Categorical, Gamma, MultivariateNormal, Normal
from torch.nn import functional as F

from plait import DataError, UnsupportedError
from plait.torch import Recurrence

pytestmark = pytest.mark.usefixtures("interpreted")

ORDER = torch.tensor([4, 0, 0, 5])


def assigned(x, w):
    y = x * 2
    y[:, 1] = 3
    y[:, 2:4] += x[:, :2]
    y[:, ::2] = x[:, 3:]
    y[x > 1] = 0.5
    return y.mul_(w[0])


def without_gradient(x, w):
    with torch.no_grad():
        scale = x.exp()
        scale += x
    return scale * x + x.detach() * x + x.data


def clamped_by_tensors(x, w):
    """At the kinks, x is on the lower bound, on the upper one or on both, and some bounds are crossed."""
    low, high = x.roll(1, 1), x.roll(-1, 1)
    return torch.stack([x.clamp(low, low + 1), x.clamp(high - 1, high), x.clamp(low, high), x.clamp_max(high)], 1)


def in_inference_mode(x, w):
    with torch.inference_mode():
        scale = x.exp()
    return scale.clone() * x


def written_at_indices(x, w):
    y, rows = cube(x * 2), torch.arange(x.size(0))
    y[rows, (x[:, 0] > 0).long()] = x[:, :3]
    y[rows[:, None], 1, x[:, :3].argsort(stable=True)[:, :2]] += w[0, :2]
    y[:, [0, 1], [2, -3]] = x[:, 4:]
    y[x[:, 1] > 0] = w[:2, :3]
    return y.index_add(2, ORDER % 3, w[:2, :4].expand(x.size(0), 2, 4)).index_fill(2, ORDER[1:2], 3)


def scatter_reductions(x, w):
    places, source = ORDER.expand(x.size(0), 4), x[:, 2:] * w[0, 2:] + w[1, 2:]
    ways = itertools.product(["sum", "prod", "mean", "amax", "amin"], [True, False])
    results = [x.scatter_reduce(1, places, source, way, include_self=own) for way, own in ways]
    results += [x.index_reduce(1, ORDER, source, way, include_self=False) for way in ("mean", "amax")]
    return torch.stack([*results, x.scatter_reduce(1, places, x[:, :4], "amax")], 1)


def square(x, w):
    return x[:, :3, None] * x[:, None, 3:] + w[:3, :3] + 2 * torch.eye(3)


def positive(x, w):
    return square(x, w) @ square(x, w).mT + torch.eye(3)


def triangular_solves(x, w):
    ways = itertools.product([True, False], repeat=3)
    solve = functools.partial(torch.linalg.solve_triangular, positive(x, w) + w[3:, :3].tanh(), square(x, w))
    return torch.stack([solve(upper=upper, left=left, unitriangular=unit) for upper, left, unit in ways], 1)


def unary(*functions):
    return {f.__name__: (lambda x, w, f=f: f(x)) for f in functions}


def cube(x):
    return x.view(-1, 2, 3)


FAMILIES = {
    "elementwise": {
        **unary(torch.abs, torch.sign, torch.ceil, torch.floor, torch.trunc, torch.round, torch.expm1, torch.erf),
        **unary(torch.sin, torch.atan, torch.asinh, torch.cosh, torch.exp2, torch.square),
        **unary(F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.leaky_relu, F.hardtanh, F.glu),
        **unary(F.softsign, F.logsigmoid, F.hardswish, F.hardsigmoid),
        "hard kinks": lambda x, w: F.hardswish(3 * x) + F.hardsigmoid(3 * x),
        "softplus": lambda x, w: F.softplus(x * 500) / 500 + F.softplus(x, 2, 1),
        "tanh gelu": lambda x, w: F.gelu(x, approximate="tanh"),
        "roots": lambda x, w: (y := x * x + 1.5).rsqrt() + y.log2() + y.log10() + y.acosh() + y**-2 + y**0.3 + 2**x,
        "ties": lambda x, w: torch.maximum(x, x.flip(1)) + torch.minimum(x, w[0]) + x.clamp(-1, 1) + x.clamp(min=w[1]),
        "bounds": lambda x, w: x.clamp_min(0) + 2 * x.clamp_max(1) + 3 * x.clamp(0, 0) + 4 * x.clamp(1, -1),
        "tensor bounds": clamped_by_tensors,
        "division": lambda x, w: x % 0.7 + x.fmod(0.7) + x.div(0.7, rounding_mode="floor") + 1 / (x + 9),
        "atan2": lambda x, w: torch.atan2(x, w[0]),
        "tails": lambda x, w: (x.abs() + 6).erfc().log() + x.sinc(),
        "xlogy": lambda x, w: (
            x.xlogy(x * x + 1) + torch.special.xlog1py(x.relu(), x.abs()) + x.relu().xlogy(w[0].exp())
        ),
        "signs": lambda x, w: x.copysign(w[0]) + x.signbit() + x.fmax(w[1]) + x.fmin(x.flip(1)) + x.ldexp(ORDER[0]),
        "alpha": lambda x, w: x.add(w[0], alpha=2).sub(w[1], alpha=3).addcmul(x, x, value=0.5),
        "logic": lambda x, w: torch.where((x > 0) & ~(x >= 1) | (x == -1), x, 2.0) + x.masked_fill(x < w[0], 3),
        "types": lambda x, w: (x * 3).long() * x.float() + x.bool() + (x > 0).sum(1, keepdim=True),
        "prelu": lambda x, w: F.prelu(x, w[0]),
        "logaddexp": lambda x, w: torch.logaddexp(x, w[0]),
        "no_grad": without_gradient,
        "inference_mode": in_inference_mode,
    },
    "shapes": {
        "assigned": assigned,
        "slices": lambda x, w: x[:, 1::2] * x[:, -3:] + x[:, -1, None] + x.narrow(1, 1, 3),
        "pieces": lambda x, w: torch.stack([*x.unbind(1)[:2], x.split([1, 5], 1)[0].squeeze(1)], 1),
        "stacked first": lambda x, w: torch.stack([x, x * x]).mean(0),
        "merged": lambda x, w: (cube(x).transpose(0, 1).reshape(-1, 3) @ w[:3]).view(2, -1, 6).sum(0),
        "repeated": lambda x, w: w[0].repeat(x.size(0), 2) * x.repeat(1, 2) + x.repeat_interleave(2, 1),
        "made": lambda x, w: torch.cat([x.new_zeros(x.size(0), 2), w[:1].expand(x.size(0), -1), x], 1),
        "moved": lambda x, w: x.roll(2, 1) + F.pad(x, (2, -2), value=1) + x.flip(1) * torch.arange(1, 13, 2),
        "diagonals": lambda x, w: (x[:, :, None] * x[:, None]).tril().diagonal(-1, 1, 2),
        "windows": lambda x, w: x.unfold(1, 3, 2),
        "indexed": lambda x, w: x[:, ORDER] + x.index_select(1, ORDER) + x[:, [-1, 2, 1, 1]],
        "gathered": lambda x, w: x.gather(1, x.argmin(1, keepdim=True)) + w[x.argmax(1)],
        "own rows": lambda x, w: (
            x[(rows := torch.arange(x.size(0))), x.argmin(1)][:, None] + cube(x)[rows, -(x[:, 0] > 0).long()]
        ),
        "embedded": lambda x, w: F.embedding(x.argmax(1), w, padding_idx=2) + F.one_hot(x.argmin(1), 6),
        "scattered": lambda x, w: x.scatter(1, i := x.argmax(1, True), 2.0) + x.scatter_add(1, i, x[:, :1]),
        "sorted": lambda x, w: (x + w[0]).topk(2).values + (x + w[1]).sort().values[:, :2],
    },
    "indices": {
        "several": lambda x, w: cube(x)[:, ORDER % 2, ORDER % 3] + w[x.argmax(1, True), ORDER],
        "apart": lambda x, w: x.view(-1, 2, 1, 3)[:, ORDER % 2, :, ORDER % 3].transpose(0, 1),
        "own rows": lambda x, w: cube(x)[torch.arange(x.size(0))[:, None], :, x[:, :3].argsort(stable=True)],
        "written": written_at_indices,
        "written twice": lambda x, w: (
            x.scatter(1, ORDER.expand(x.size(0), 4), x[:, :4]) + x.index_copy(1, ORDER, x[:, 2:])
        ),
        "reduced": scatter_reductions,
        "corner": lambda x, w: (
            cube(x).scatter(2, i := cube(x)[:, :1].argmax(2, True), cube(x)[:, 1:, :1]) + cube(x).gather(2, i)
        ),
    },
    "matrices": {
        "solve": lambda x, w: torch.linalg.solve(square(x, w), cube(x).mT),
        "vectors": lambda x, w: torch.linalg.solve(square(x, w), x[:, :3]) + torch.linalg.solve(w, x.T).T[:, :3],
        "from the right": lambda x, w: torch.linalg.solve_ex(square(x, w), cube(x), left=False)[0],
        "inverse": lambda x, w: torch.linalg.inv(square(x, w)),
        "determinants": lambda x, w: square(x, w).det() + positive(x, w).logdet() + square(x, w).slogdet()[0],
        "cholesky": lambda x, w: torch.linalg.cholesky_ex(square(x, w).tril() + 20 * torch.eye(3))[0],
        "upper": lambda x, w: torch.linalg.cholesky(positive(x, w), upper=True),
        "failed": lambda x, w: x + torch.linalg.cholesky_ex(positive(x, w) * x[:, :1, None]).info.bool()[:, None],
        "by a factor": lambda x, w: torch.cholesky_solve(cube(x).mT, positive(x, w).tril()),
        "triangular": triangular_solves,
        "density": lambda x, w: MultivariateNormal(w[0, :3], positive(x, w), validate_args=False).log_prob(x[:, 3:]),
    },
    "rarer": {
        "gamma": lambda x, w: (y := x + 0.3).lgamma() + y.digamma() + y.polygamma(2) + torch.special.zeta(3, y),
        "normal": lambda x, w: x.tanh().erfinv() + torch.special.log_ndtr(x * 20) + torch.special.i1e(x),
        "polynomials": lambda x, w: torch.special.hermite_polynomial_he(x, 4) * x,
        "half": lambda x, w: x.float().bfloat16().double().detach() + x.float().half().double().detach() + x,
        "equal bounds": lambda x, w: x.clamp(w[0], w[0]),
        "small norm": lambda x, w: (x + (x[:, :1] == 0)).relu().norm(0.5, 1),
        "ranks": lambda x, w: x.median(1).values + x.logcumsumexp(1)[:, 3] + torch.bucketize(x[:, 0] * 2, ORDER[1:]),
        "padded": lambda x, w: F.pad(cube(x), (2, -1), "reflect") + F.pad(cube(x), (0, 1), "replicate"),
        "pooled": lambda x, w: F.avg_pool1d(x, 3, 2, 1, count_include_pad=False) + F.adaptive_max_pool1d(x, 4)[:, 1:],
        "warped": lambda x, w: F.grid_sample(cube(x)[:, None], x.view(-1, 1, 3, 2), "bilinear", "border", True),
        "exponential": lambda x, w: torch.linalg.matrix_exp(square(x, w) - square(x, w).mT),
        "factors": lambda x, w: torch.linalg.svd(cube(x) + w[:2, :3]).S + torch.linalg.pinv(square(x, w))[:, 0, :2],
    },
    "reductions": {
        "extremes": lambda x, w: x.amax(1) + x.min(1).values + x.max(1).indices + (x > 1).any(1) + (x > -2).all(1),
        "statistics": lambda x, w: x.var(1) + x.std(1, correction=0) + x.mean(1) + x.prod(1) + w.sum(),
        "norms": lambda x, w: x.norm(dim=1) + x.norm(1, 1) + x.norm(3, 1) + x.norm(torch.inf, 1) + x.logsumexp(1),
        "scans": lambda x, w: x.softmax(1).cumsum(1) + x.cumprod(1) + x.log_softmax(-1),
        "layer norm": lambda x, w: F.layer_norm(x, [6], w[0], w[1]) + F.rms_norm(x, [6], w[2], 0.1),
        "group norm": lambda x, w: F.group_norm(x, 2, w[0], w[1]) + F.instance_norm(cube(x)).flatten(1),
        "batch norm": lambda x, w: F.batch_norm(x, w[0].detach(), w[1].detach().exp(), w[2], w[3]),
        "cosine": lambda x, w: F.cosine_similarity(x[:, None] + 0.1, w, 2) + F.normalize(x, eps=0.01),
        "distributions": lambda x, w: Normal(x, w[0].exp(), True).log_prob(w[1]) * Categorical(logits=x).probs,
        "checked in no_grad": lambda x, w: x * torch.no_grad()(lambda: Normal(x + 1, 1.0, True))().log_prob(w[1]),
        "products": lambda x, w: (w @ x.T).T + (x @ w[0])[:, None] + torch.addmm(x, x, w, beta=2, alpha=3),
        "heads": lambda x, w: torch.einsum("bhi,hij->bhj", cube(x), w.view(2, 3, 6)),
        "fast weights": lambda x, w: (x[:, :, None] @ x[:, None]) @ x[:, :, None] + F.bilinear(x, x, w[None])[:, None],
        "attention": lambda x, w: F.scaled_dot_product_attention(y := cube(x)[:, None], y, y),
        "conv1d": lambda x, w: F.conv1d(cube(x), w.view(6, 2, 3), w[0], padding=2, stride=2),
        "conv2d": lambda x, w: F.conv2d(x.view(-1, 2, 1, 3), w.view(4, 1, 3, 3), padding=1, groups=2),
    },
}


@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients_are_pytorchs(family):
    cases, w = FAMILIES[family], randn(6, 6)
    kinks = torch.tensor([[0.0] * 6, [1, -1, 0.5, 2.5, 2.5, -1]])
    x = torch.cat([torch.randn(3, 6), kinks]).double().requires_grad_()

    def cell(x, state):
        return tuple(case(x, w) for case in cases.values())

    expected = cell(x, None)
    _, found = Recurrence(cell)(x[None], tuple(y.detach() for y in expected))
    for name, *pair in zip(cases, found, expected, strict=True):
        gradients = [torch.autograd.grad(score(y), [x, w], retain_graph=True, materialize_grads=True) for y in pair]
        for compared in pair, gradients:
            torch.testing.assert_close(*compared, rtol=1e-6, atol=1e-6, msg=lambda text, name=name: f"{name}: {text}")


def test_random_numbers_have_their_distributions_and_differ_by_step_and_sequence():
    def cell(x, state):
        shared = torch.rand(x.size(1)) + 0 * x
        return torch.stack([torch.rand_like(x), torch.randn(x.shape), x.bernoulli(), F.dropout(x, 0.2), shared], 1)

    drawn, _ = Recurrence(cell)(torch.full((2, 2, 4000), 0.25), torch.zeros(2, 5, 4000))
    expected = torch.tensor([[0.5, 0, 0.25, 0.25, 0.5], [12**-0.5, 1, 3**0.5 / 4, 0.125, 12**-0.5]])
    torch.testing.assert_close(torch.stack([drawn.mean((0, 1, 3)), drawn.std((0, 1, 3))]), expected, atol=0.03, rtol=0)
    assert (drawn[0] != drawn[1]).any(-1).all()
    assert (drawn[:, 0] != drawn[:, 1]).any(-1).tolist() == [[True] * 4 + [False]] * 2


def test_classes_are_drawn_with_their_chances_and_differ_by_step_and_sequence():
    weights = torch.tensor([1.0, 0, 3, 4])

    def cell(x, state):
        shared = weights.multinomial(1) + torch.zeros_like(state[:, :1])
        return torch.cat([x.multinomial(1), Categorical(x).sample([2]).T, shared], 1)

    drawn, _ = Recurrence(cell)(weights.expand(3000, 2, 4), torch.zeros(2, 4, dtype=torch.int64))
    torch.testing.assert_close(F.one_hot(drawn).float().mean(0), (weights / 8).expand(2, 4, 4), atol=0.04, rtol=0)
    assert (drawn != 1).all() and (drawn[..., 1] != drawn[..., 2]).any()
    assert (drawn[:, 0] != drawn[:, 1]).any(0).tolist() == [True, True, True, False]


def test_integers_and_counts_have_their_distributions():
    def cell(x, state):
        integers = torch.randint(-2, 5, x.shape) + torch.randint_like(x, 2**40, dtype=torch.int64) / 2**40
        return torch.stack([integers, torch.poisson(x)], 1)

    drawn, _ = Recurrence(cell)(torch.full((2, 2, 8000), 2.0), torch.zeros(2, 2, 8000))
    expected = torch.tensor([[1.5, 2], [7 / 12**0.5, 2**0.5]])
    torch.testing.assert_close(torch.stack([drawn.mean((0, 1, 3)), drawn.std((0, 1, 3))]), expected, atol=0, rtol=0.03)
    assert (drawn[0] != drawn[1]).any(-1).all() and (drawn[:, 0] != drawn[:, 1]).any(-1).all()


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch 2.11 cannot trace a gamma draw")
def test_gamma_numbers_have_their_distribution_and_no_gradient():
    shapes = torch.full((2, 2, 8000), 2.0, requires_grad=True)
    drawn, _ = Recurrence(lambda x, h: Gamma(x, 2.0).sample())(shapes, torch.zeros(2, 8000))
    torch.testing.assert_close([drawn.mean().item(), drawn.var().item()], [1.0, 0.5], atol=0.03, rtol=0)
    with pytest.raises(UnsupportedError, match="gradient of standard_gamma"):
        Recurrence(lambda x, h: torch._standard_gamma(x))(shapes, torch.zeros(2, 8000))[0].sum().backward()


def test_draws_without_replacement():
    def cell(x, state):
        return torch.cat([x.multinomial(2), torch.randperm(3).expand(x.size(0), 3)], 1)

    drawn, _ = Recurrence(cell)(torch.tensor([1.0, 0, 3, 4]).expand(3000, 2, 4), torch.zeros(2, 5, dtype=torch.int64))
    chances = F.one_hot(drawn).float().mean((0, 1))
    second = [1 / 8 * (3 / 5 + 4 / 4), 0, 3 / 8 * (1 / 7 + 4 / 4), 4 / 8 * (1 / 7 + 3 / 5)]
    expected = torch.tensor([[1 / 8, 0, 3 / 8, 4 / 8], second, *[[1 / 3, 1 / 3, 1 / 3, 0]] * 3])
    torch.testing.assert_close(chances, expected, atol=0.04, rtol=0)
    assert (drawn[..., 0] != drawn[..., 1]).all() and (drawn[..., 2:].sort().values == torch.arange(3)).all()


@pytest.mark.parametrize(
    ("cell", "error", "words"),
    [
        (lambda x, h: torch.linalg.matrix_exp(x * 1e7), DataError, "norm over"),
        (lambda x, h: torch.special.legendre_polynomial_p(x, x * 65), DataError, "degrees over 64"),
        (lambda x, h: (x * 2).polygamma_(1), UnsupportedError, "in place"),
    ],
    ids=["norm", "degree", "in place"],
)
def test_limits_are_errors(cell, error, words):
    with pytest.raises(error, match=words):
        Recurrence(cell)(torch.ones(1, 2, 2, 2), torch.zeros(2, 2, 2))


def test_a_capture_serves_only_its_own_methods_and_opaque_functions():
    def opaque(function):
        return torch.compiler.allow_in_graph(lambda x, y: function(x, y))

    x = torch.tensor([[3.0], [4.0]])
    for function in torch.Tensor.__radd__, torch.Tensor.__rmul__, opaque(torch.sub), opaque(torch.hypot):
        _, found = Recurrence(lambda x, h, function=function: function(x, h))(x[None], x + 2)
        torch.testing.assert_close(found, function(x, x + 2))
