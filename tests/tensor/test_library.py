"""Each function of the tensor library against NumPy, SciPy and finite differences.

A case is the library's call and the independent one, as functions of two samples `a` and `b` of shape (3, 4), and of
`i`, which holds integers from -3 to 2 in that shape.
"""

import numpy as np
import pytest
from scipy import special

from plait import ArgumentError, DataError, ShapeError
from plait._src import tensor as T
from plait._src.engine.autodiff import jvp, vjp
from plait._src.engine.ir import random
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, FLOAT64, INT64, NONE, Type
from plait._src.engine.runtime.executable import Executable
from support.programs import compute

ROWS = 2
RNG = np.random.default_rng(0)
A, B, DIRECTION = RNG.normal(size=(3, ROWS, 3, 4))
INDICES = RNG.integers(-3, 3, size=(ROWS, 3, 4))
EDGES = np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 3.5, 8, 1000, 1e-30, -1e-30, 30, -30, 1e200, np.inf, -np.inf, np.nan])

UNARY = """negative reciprocal square absolute sign floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p sqrt cbrt
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh sinc isnan isinf isfinite signbit
    nan_to_num logical_not"""
BINARY = """add subtract multiply divide fmod remainder floor_divide power maximum minimum fmax fmin copysign hypot
    arctan2 logaddexp equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"""
ACTIVATIONS = {
    "erf": special.erf,
    "erfc": special.erfc,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "silu": lambda x: x * special.expit(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x * special.ndtr(x),
}
ELEMENTWISE = {name: getattr(np, name) for name in (UNARY + " " + BINARY).split()} | ACTIVATIONS


def alike(call):
    """A case that reads the same with either library."""
    return lambda *x: call(T, *x), lambda *x: call(np, *x)


def written(a, key, values, at=None):
    a = a.copy()
    at.at(a, key, values) if at else a.__setitem__(key, values)
    return a


def along(i):
    return np.arange(3)[:, None], i


def indexed(*key):
    """A None among the key's entries is a new axis, and "i" is the integers."""

    def fill(i):
        return tuple(i if isinstance(entry, str) else entry for entry in key)

    return (
        lambda a, b, i: T.getitem(T.reshape(T.stack([a, b, a * b]), (3, 3, 4)), fill(i)),
        lambda a, b, i: np.stack([a, b, a * b])[fill(i)],
    )


def summed(equation, *picks):
    return alike(lambda m, a, b, i: m.einsum(equation, *(pick(m, a, b) for pick in picks)))


def left(m, a, b):
    return a


def right(m, a, b):
    return b


def square(m, a, b):
    return m.matmul(a, m.transpose(b))


def cube(m, a, b):
    return m.reshape(m.stack([a, b]), (2, 3, 4))


S = slice
CASES = {
    "where": alike(lambda m, a, b, i: m.where(m.greater(i, 0), a * a, 2)),
    "xlogy": (lambda a, b, i: T.xlogy(T.multiply(a, i), T.absolute(i)), lambda a, b, i: special.xlogy(a * i, abs(i))),
    "xlog1py": (lambda a, b, i: T.xlog1py(b, a * a), lambda a, b, i: special.xlog1py(b, a * a)),
    "clip": alike(lambda m, a, b, i: m.clip(a, -0.5, b)),
    "sum": alike(lambda m, a, b, i: m.sum(a * a, 1)),
    "sum of bools": alike(lambda m, a, b, i: m.sum(m.greater(a, 0), 0, keepdims=True)),
    "mean": alike(lambda m, a, b, i: m.mean(a * b)),
    "prod": alike(lambda m, a, b, i: m.prod(a, (0, 1))),
    "prod of integers": alike(lambda m, a, b, i: m.prod(i, 0)),
    "max": alike(lambda m, a, b, i: m.max(a * a, 0)),
    "tied min": alike(lambda m, a, b, i: m.min(m.stack([a * a, a * a, b]), 0)),
    "first max": (lambda a, b, i: T.max(a * a, None, ties="first"), lambda a, b, i: np.max(a * a)),
    "argmax": alike(lambda m, a, b, i: m.argmax(i, 1)),
    "argmin": alike(lambda m, a, b, i: m.argmin(a, keepdims=True)),
    "any": alike(lambda m, a, b, i: m.any(m.greater(a, 1), 0)),
    "all": alike(lambda m, a, b, i: m.all(i, 1)),
    "var": alike(lambda m, a, b, i: m.var(a, 1, ddof=1)),
    "std": alike(lambda m, a, b, i: m.std(a, 0)),
    "logsumexp": (lambda a, b, i: T.logsumexp(a, 0), lambda a, b, i: special.logsumexp(a, 0)),
    "softmax": (lambda a, b, i: T.softmax(a, None), lambda a, b, i: special.softmax(a)),
    "log_softmax": (lambda a, b, i: T.log_softmax(a), lambda a, b, i: special.log_softmax(a, -1)),
    "hardmax": (lambda a, b, i: T.hardmax(a), lambda a, b, i: np.eye(4)[a.argmax(1)]),
    "standardize": (lambda a, b, i: T.standardize(a, 0), lambda a, b, i: (a - a.mean(0)) / a.std(0)),
    **{
        f"norm {order}": (
            lambda a, b, i, order=order: T.vector_norm(a, order, 1),
            lambda a, b, i, order=order: np.linalg.norm(a, order, 1),
        )
        for order in (0, 1, 2, 3, np.inf, -np.inf)
    },
    "cumsum": alike(lambda m, a, b, i: m.cumsum(a * a, 0)),
    "cumsum backwards": (lambda a, b, i: T.cumsum(i, 1, True), lambda a, b, i: i[:, ::-1].cumsum(1)[:, ::-1]),
    "cumprod": alike(lambda m, a, b, i: m.cumprod(m.where(i, a, 0))),
    "cumprod backwards": (lambda a, b, i: T.cumprod(a, 0, True), lambda a, b, i: a[::-1].cumprod(0)[::-1]),
    "reshape": alike(lambda m, a, b, i: m.reshape(a, (2, -1))),
    "unit axes": alike(lambda m, a, b, i: m.squeeze(m.expand_dims(a, (0, -1)), 0)),
    "moveaxis": alike(lambda m, a, b, i: m.moveaxis(cube(m, a, b), (0, 1), (-1, 0))),
    "swapaxes": alike(lambda m, a, b, i: m.swapaxes(cube(m, a, b), 0, 2)),
    "concatenate": alike(lambda m, a, b, i: m.concatenate([a, m.broadcast_to(m.sum(b, 0), (2, 4))], 0)),
    "flip": alike(lambda m, a, b, i: m.flip(a)),
    "roll": alike(lambda m, a, b, i: m.roll(m.roll(a, -5, 1), 2)),
    "tile": alike(lambda m, a, b, i: m.tile(a, (2, 1, 3))),
    "repeat": alike(lambda m, a, b, i: m.repeat(a, 2, 0)),
    "windows": (
        lambda a, b, i: T.windows(a, 1, 2, 2),
        lambda a, b, i: np.lib.stride_tricks.sliding_window_view(a, 2, 1)[:, ::2],
    ),
    **{
        f"pad {mode}": alike(lambda m, a, b, i, mode=mode: m.pad(a, ((1, 7), (5, 0)), mode))
        for mode in ("constant", "edge", "wrap", "reflect", "symmetric")
    },
    "pad with a value": (
        lambda a, b, i: T.pad(a, ((0, 0), (1, 2)), value=T.sum(b)),
        lambda a, b, i: np.pad(a, ((0, 0), (1, 2)), constant_values=b.sum()),
    ),
    "diagonal": alike(lambda m, a, b, i: m.diagonal(cube(m, a, b), -1, 2, 0)),
    "diag_embed": (lambda a, b, i: T.diag_embed(T.ravel(a), 2), lambda a, b, i: np.diag(a.ravel(), 2)),
    "diag_embed below": (lambda a, b, i: T.diag_embed(T.ravel(a), -1), lambda a, b, i: np.diag(a.ravel(), -1)),
    "triangles": alike(lambda m, a, b, i: m.tril(a, 1) + m.triu(b, -1)),
    "take": alike(lambda m, a, b, i: m.take(a, i, 1)),
    "take flat": alike(lambda m, a, b, i: m.take(a * a, i)),
    "take_along_axis": alike(lambda m, a, b, i: m.take_along_axis(a * a, i, 0)),
    "one_hot": (lambda a, b, i: T.one_hot(i + 3, 6), lambda a, b, i: np.eye(6, dtype=bool)[i + 3]),
    **{
        f"put {name}": (
            lambda a, b, i, name=name: T.put_along_axis(a, i, a * b, 1, name),
            lambda a, b, i, at=at: written(a, along(i), a * b, at),
        )
        for name, at in {
            "set": None,
            "add": np.add,
            "multiply": np.multiply,
            "max": np.maximum,
            "min": np.minimum,
        }.items()
    },
    "index slices": indexed(S(None, None, -1), None, -1, S(1, 9, 2)),
    "index nothing": indexed(S(2, 1), ..., None),
    "index together": indexed(S(None), "i", "i"),
    "index apart": indexed("i", S(1, None), "i"),
    "index beside an integer": indexed(1, S(None), "i"),
    "index around an ellipsis": indexed(S(None), "i", ..., 2),
    "set slices": (
        lambda a, b, i: T.setitem(a, (S(None, None, -2), S(1, 3)), T.getitem(b, (0, S(2)))),
        lambda a, b, i: written(a, (S(None, None, -2), S(1, 3)), b[0, :2]),
    ),
    "set a number": (lambda a, b, i: T.setitem(a, (..., -1), 2), lambda a, b, i: written(a, (..., -1), 2)),
    "set indices": (lambda a, b, i: T.setitem(a, (1, i), b * a), lambda a, b, i: written(a, (1, i), b * a)),
    "add at": (lambda a, b, i: T.setitem(a, (i, i), b, "add"), lambda a, b, i: written(a, (i, i), b, np.add)),
    "sort": alike(lambda m, a, b, i: m.sort(a * b, 0)),
    "argsort": (lambda a, b, i: T.argsort(i), lambda a, b, i: np.argsort(i, kind="stable")),
    "top_k": (lambda a, b, i: T.top_k(i, 2, 0)[1], lambda a, b, i: np.argsort(-i, 0, kind="stable")[:2]),
    "matmul": alike(lambda m, a, b, i: square(m, a, b)),
    "matmul of stacks": alike(lambda m, a, b, i: m.matmul(m.reshape(a, (2, 1, 2, 3)), m.reshape(b, (2, 3, 2)))),
    "matmul of a stack": alike(lambda m, a, b, i: m.matmul(cube(m, a, a * a), m.transpose(b))),
    "matmul by a stack": alike(lambda m, a, b, i: m.matmul(m.transpose(b), cube(m, a, a * a))),
    "matmul of vectors": alike(lambda m, a, b, i: m.matmul(m.matmul(m.sum(a, 1), b), m.sum(a, 0))),
    "matmul of integers": alike(lambda m, a, b, i: m.matmul(i, m.transpose(i))),
    "dot": alike(lambda m, a, b, i: m.dot(m.sum(a, 1), cube(m, a, b))),
    "tensordot": (
        lambda a, b, i: T.tensordot(cube(T, a, b), b, (2, 1), (1, 0)),
        lambda a, b, i: np.tensordot(cube(np, a, b), b, ((2, 1), (1, 0))),
    ),
    "outer and trace": alike(lambda m, a, b, i: m.trace(m.outer(a, b), 1)),
    "einsum": summed("ij,kj,kl->li", left, right, left),
    "einsum implicit": summed("ba,bc", left, right),
    "einsum diagonal": summed("ii,ij->j", square, left),
    "einsum ellipsis": summed("...j,...j->...", cube, right),
    "einsum broadcast": summed("ij,ij->i", left, lambda m, a, b: m.sum(b, 1, keepdims=True)),
    "solve": (lambda a, b, i: T.solve(square(T, a, b), b), lambda a, b, i: np.linalg.solve(a @ b.T, b)),
    "solve a vector": (
        lambda a, b, i: T.solve(T.reshape(a, (3, 2, 2)), T.getitem(b, (0, S(2)))),
        lambda a, b, i: np.linalg.solve(a.reshape(3, 2, 2), b[0, :2]),
    ),
    "inv": (lambda a, b, i: T.inv(square(T, a, a)), lambda a, b, i: np.linalg.inv(a @ a.T)),
    "cholesky": (
        lambda a, b, i: T.cholesky(square(T, a, a) + T.triu(square(T, a, b), 1)),
        lambda a, b, i: np.linalg.cholesky(a @ a.T),
    ),
    "det": (lambda a, b, i: T.det(square(T, a, b)), lambda a, b, i: np.linalg.det(a @ b.T)),
}


def pointwise(name):
    """Within each function's domain, and away from its kinks."""
    ours, theirs = T.BY_NAME[name], ELEMENTWISE[name]
    count = 2 if name in BINARY.split() else 1

    def operands(a, b, tanh):
        inside = tanh(a) * 0.4 + (2 if name == "arccosh" else 0.5)
        return [inside if "arc" in name or name in ("power", "sqrt", "rsqrt") or "log" in name else a, b][:count]

    return lambda a, b, i: ours(*operands(a, b, T.tanh)), lambda a, b, i: theirs(*operands(a, b, np.tanh))


CASES |= {name: pointwise(name) for name in ELEMENTWISE}


def run(build, outputs, arrays, backend="reference", symbols=None):
    executable = Executable(build.finish(outputs), backend=backend)
    return executable([np.ascontiguousarray(x) for x in arrays], Geometry({BATCH_SIZE: ROWS, **(symbols or {})}))[0]


def start(shared=False, shape=(3, 4)):
    build = Builder()
    a = build.input(Type(FLOAT64, BATCH, shape))
    b = build.input(Type(FLOAT64, NONE if shared else BATCH, shape))
    return build, a, b, build.input(Type(INT64, BATCH, shape))


def expected(name, a, shared=False):
    return np.array([CASES[name][1](a[n], B[0 if shared else n], INDICES[n]) for n in range(ROWS)])


@pytest.mark.parametrize("shared", [False, True], ids=["rows", "shared"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, shared):
    build, a, b, i = start(shared)
    (found,) = run(build, [CASES[name][0](a, b, i)], [A, B[:1] if shared else B, INDICES])
    np.testing.assert_allclose(found, expected(name, A, shared), rtol=1e-11, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if expected(name, A).dtype == FLOAT64])
def test_first_and_second_derivatives(name):
    build, a, b, i = start(shared=True)
    direction = build.input(a.type)
    loss = T.sin(CASES[name][0](a, b, i)).total()
    (gradient,) = vjp(build, [(loss, loss.full(1))], [a])
    slope, curvature = jvp(build, [loss, gradient], [(a, direction)])
    found = run(build, [slope, gradient, curvature], [A, B[:1], INDICES, DIRECTION])

    step = 1e-4
    before, here, after = (np.sin(expected(name, A + n * step * DIRECTION, True)).sum() for n in (-1, 0, 1))
    slopes = found[0].item(), (found[1] * DIRECTION).sum()
    np.testing.assert_allclose(slopes, (after - before) / (2 * step), rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(
        (found[2] * DIRECTION).sum(), (after - 2 * here + before) / step**2, rtol=5e-3, atol=1e-4
    )


@pytest.mark.parametrize("name", ["prod", "cumprod", "roll", "flip", "pad reflect", "var", "argmax", "sort", "cumsum"])
def test_free_dimensions(name):
    height, width = Symbol("height"), Symbol("width")
    build, a, b, i = start(shape=(height.size, width.size))
    (found,) = run(build, [CASES[name][0](a, b, i)], [A, B, INDICES], symbols={height: 3, width: 4})
    np.testing.assert_allclose(found, expected(name, A), rtol=1e-11, strict=True)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_edges(name, backend):
    operands = np.meshgrid(EDGES, EDGES) if name in BINARY.split() else [EDGES]
    with np.errstate(all="ignore"):
        wanted = ELEMENTWISE[name](*operands)
    found = compute(T.BY_NAME[name], *operands, backend=backend)
    np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-15 * (name == "sinc"), strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "multiply",
        "fmod",
        "remainder",
        "floor_divide",
        "maximum",
        "less",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "left_shift",
        "right_shift",
    ],
)
def test_integers_are_exact(name):
    operands = np.meshgrid(*[np.array([0, 1, -1, 7, -7, 62, 63, 64, 2**53 + 1, -(2**62) - 3])] * 2)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(*operands)
    np.testing.assert_array_equal(compute(T.BY_NAME[name], *operands), wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_next_to_multiples(dtype):
    rng = np.random.default_rng(0)
    divisors = rng.normal(size=3000).astype(dtype)
    multiples = divisors * np.logspace(0, 18, 3000).round().astype(dtype)
    dividends = np.nextafter(multiples, multiples * rng.integers(3, size=3000).astype(dtype))
    np.testing.assert_array_equal(compute(T.fmod, dividends, divisors, backend="cpu"), np.fmod(dividends, divisors))


def test_powers_of_integers():
    base, exponent = np.array([3, -3, 0, 2, -1, -1, 1, 5]), np.array([39, 5, 0, 62, 1001, -2, -7, -1])
    assert compute(T.power, base, exponent).tolist() == [3**39, -243, 1, 2**62, -1, 1, 1, 0]
    base, exponent = np.array([2, 3, -7]), np.array([64, 100, 2**40 + 1])
    np.testing.assert_array_equal(compute(T.power, base, exponent), base**exponent)


def test_tails_keep_their_digits_in_float32():
    x = np.linspace(-9, 9, 181, dtype=np.float32)
    np.testing.assert_allclose(compute(T.erfc, x), special.erfc(x.astype(float)), rtol=2e-5)
    np.testing.assert_allclose(compute(T.gelu, x), x * special.ndtr(x.astype(float)), rtol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_of_whole_powers_are_whole(dtype):
    exponents = np.arange(-20, 21, dtype=dtype)
    assert (compute(T.exp2, exponents) == 2**exponents).all()
    assert (compute(T.log2, 2**exponents) == exponents).all()
    assert (compute(T.log10, 10 ** exponents[20:]) == exponents[20:]).all()


@pytest.mark.parametrize(("ties", "shares"), [("shared", [0.5, 0.5]), ("first", [1, 0]), ("last", [0, 1])])
def test_who_gets_the_derivative_at_a_tie(ties, shares):
    def gradients(x, y):
        larger = T.maximum(x, y, ties)
        return T.concatenate(vjp(x.build, [(larger, larger.full(1))], [x, y]))

    assert compute(gradients, np.ones(1), np.ones(1), backend="reference").tolist() == shares


def test_classes_are_drawn_by_their_chances():
    chances = np.array([0.1, 0.0, 0.6, 0.3])
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(chances), (20_000, 1))

    def draw(logits, step):
        return T.categorical(random.random_key(7, step), logits)

    drawn = compute(draw, logits, np.array(0, np.int32), spaces=[BATCH, NONE])
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), chances, atol=0.015)
    with pytest.raises(DataError, match="cannot draw"):
        compute(draw, np.full((1, 4), -np.inf), np.array(0, np.int32), spaces=[BATCH, NONE])


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_reported(index):
    with pytest.raises(DataError, match=f"index {index} is out of range for an axis of 3"):
        compute(T.take, np.ones(3), np.array([0, index]))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda a: T.add(a, T.transpose(a)), ShapeError, r"\(3, 4\) and \(4, 3\)"),
        (lambda a: T.matmul(a, a), ShapeError, "4 is not 3"),
        (lambda a: T.sum(a, 2), ShapeError, "no axis 2"),
        (lambda a: T.reshape(a, (5, -1)), ShapeError, "cannot reshape"),
        (lambda a: T.max(T.getitem(a, [S(0)])), ShapeError, "empty axis"),
        (lambda a: T.getitem(a, (0, 0, 0)), ShapeError, "too many"),
        (lambda a: T.getitem(a, [3]), ShapeError, "index 3"),
        (lambda a: T.take(a, T.isnan(a)), ArgumentError, "bools"),
        (lambda a: T.einsum("ij,jk->il", a, a), ArgumentError, "no operand has"),
        (lambda a: T.einsum("ij,jk", a, a), ShapeError, "3 and of 4"),
        (lambda a: T.inv(a), ShapeError, "3 by 4"),
        (lambda a: T.maximum(a, a, "both"), ArgumentError, "ties"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(start()[1])
