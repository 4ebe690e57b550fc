"""Row products, factorings, leaders and running sums on the CPU, against NumPy and finite differences."""

import numpy as np
import pytest

from plait._src.engine.backends.cpu import runner
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.compiler.scheduling import make_schedule
from plait._src.engine.compiler.stacks import MultiplyStacks
from plait._src.engine.compiler.sweeps.sweep import Machine
from plait._src.engine.compiler.tasks import Host, Kernel, Multiply
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.primitives.matrices import MIRRORED, Cholesky, Determinant, Solve
from plait._src.engine.ir.primitives.ordering import Leaders, RunningSum
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, FLOAT32, FLOAT64, NONE, Type
from plait._src.engine.runtime.executable import Executable
from support import stacks
from support.differential import PLAIN, assert_matches_reference, finite_difference, gradient, projected, run, tangent
from support.programs import compute
from support.stacks import CELLS, recurrence, times

FLOATS = [np.float32, np.float64]
NUMBERS = [*FLOATS, np.int32, np.int64]


@pytest.fixture(params=[1, 2, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", str(request.param))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "sizes",
    [
        (0, 2, 5, 7, 9),
        (2, 0, 5, 7, 9),
        (2, 2, 9, 0, 7),
        (3, 2, 1, 9, 7),
        (3, 2, 9, 7, 1),
        (3, 1, 3, 3, 3),
        (3, 8, 64, 64, 64),
        (5, 5, 7, 17, 15),
        (1, 1, 100, 64, 100),
        (1, 1, 13, 300, 400),
        (1, 1, 400, 530, 144),
    ],
    ids=str,
)
def test_row_products(threads, dtype, sizes):
    stacks.check_row_products("cpu", dtype, *sizes)


@pytest.mark.parametrize("shapes", [[(1, 50, 20), (1, 20, 30)], [(5, 50, 20), (5, 20, 30)], [(1, 20, 9), (4, 9, 8)]])
def test_row_products_without_rows(threads, shapes):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype("f") for shape in shapes)
    assert np.array_equal(compute(lambda a, b: times(a.broadcast_to((b.shape[0], *a.shape[1:])), b), a, b), a @ b)


def random_view(rng, values, arrays, shape):
    """A value of this shape, as some view of one of the inputs, and the same in NumPy."""
    number = rng.integers(len(values))
    x, array = values[number], arrays[number]
    order = tuple(int(axis) for axis in rng.permutation(3))
    x, array = x.transpose(order), array.transpose(0, *(axis + 1 for axis in order))
    for axis, extent in enumerate(shape):
        begin = int(rng.integers(3))
        end = begin + (1 if rng.random() < 0.2 else extent)
        x, array = x.slice(axis, begin, end), array.take(range(begin, end), axis + 1)
    return x.broadcast_rows(BATCH).broadcast_to(shape), np.broadcast_to(array, (3, *shape))


@pytest.mark.parametrize("seed", range(30))
def test_row_products_of_any_views(seed):
    rng, expected = np.random.default_rng(seed), []
    own, shared = rng.integers(-3, 4, (3, 35, 35, 35)).astype("f"), rng.integers(-3, 4, (35, 35, 35)).astype("f")
    groups, (height, depth, width) = int(rng.integers(1, 4)), rng.choice([1, 3, 7, 16, 32], 3).tolist()
    order = rng.permutation(3)

    def product(*inputs):
        left, a = random_view(rng, inputs, (own, shared[None]), (groups, height, depth))
        right, b = random_view(rng, inputs, (own, shared[None]), (groups, depth, width))
        expected.append((a @ b).transpose(0, *(order + 1)))
        return times(left, right).transpose(order.tolist())

    assert np.array_equal(compute(product, own, shared, spaces=[BATCH, NONE]), *expected)


def test_a_right_operand_whose_groups_are_neighbours_is_copied():
    a, b = (np.random.default_rng(0).integers(-3, 4, (2, 7, 7, 7)).astype("f") for _ in range(2))
    found = stacks.by_rows(lambda a, b: times(a.transpose((2, 0, 1)), b.transpose((2, 1, 0))), a, b, backend="cpu")
    assert np.array_equal(found, a.transpose(0, 3, 1, 2) @ b.transpose(0, 3, 2, 1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "sizes",
    [(0, 2, 3, 1), (2, 1, 0, 2), (2, 3, 1, 1), (3, 2, 2, 0), (3, 3, 9, 17), (2, 1, 64, 3), (1, 1, 120, 2)],
    ids=str,
)
def test_factorings(threads, dtype, sizes):
    stacks.check_factorings("cpu", dtype, *sizes)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [2, 11])
def test_what_cannot_be_factored_gives_nan(backend, dtype, size):
    stacks.check_failed_factorings(backend, dtype, size)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    ("size", "count"), [(0, 0), (5, 0), (1, 1), (7, 7), (16, 2), (17, 17), (100, 100), (333, 1), (1000, 9), (1000, 300)]
)
def test_leaders(backend, dtype, size, count, monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    stacks.check_leaders(backend, dtype, size, count)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (2, 2, 0, 9), (3, 2, 50, 1), (2, 1, 7, 3), (1, 3, 5, 1043)], ids=str)
def test_running_sums(threads, dtype, sizes):
    stacks.check_running_sums("cpu", dtype, *sizes)


@pytest.mark.parametrize("width", [1, 5])
def test_a_long_running_sum_does_not_drift(width):
    sums = compute(lambda x: x.apply(RunningSum()), np.full((1, 500_000, width), 0.1, "f"))
    np.testing.assert_allclose(sums[0, -1], 50_000, rtol=1e-7)


def test_one_program_serves_all_sizes(threads):
    build, n, k = Builder(), Symbol("n"), Symbol("k")
    x = build.input(Type(FLOAT64, BATCH, (2, n.size, k.size)))
    square = times(x, x.transpose(MIRRORED))
    square += square.iota(1).map("equal", square.iota(2))
    outputs = [square, square.apply(Solve(), x), square.apply(Cholesky()), square.apply(Determinant())]
    outputs += [x.apply(Leaders(k.size)), x.apply(Leaders(k.size // 3, ascending=True)), x.apply(RunningSum())]
    compiled, plain = (Executable(build.finish(outputs), backend=name) for name in ("cpu", "reference"))
    for height, depth in [(3, 4), (1, 1), (0, 5), (5, 0), (70, 300)]:
        geometry = Geometry({BATCH_SIZE: 3, n: height, k: depth})
        data = np.random.default_rng(0).normal(size=(3, 2, height, depth))
        for got, want in zip(compiled([data], geometry)[0], plain([data], geometry)[0], strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(("lengths", "delay"), [((4, 0, 6, 1, 4), 1), ((5,), -2), ((0,), 1)], ids=str)
def test_recurrences_match_the_reference(threads, name, lengths, delay):
    network = recurrence(name, lengths, delay)
    assert_matches_reference(network, "cpu")
    assert_matches_reference(gradient(projected(network)), "cpu")


@pytest.mark.parametrize("name", CELLS)
def test_recurrences_in_float32_and_without_passes(name):
    assert_matches_reference(gradient(projected(recurrence(name, (3, 1, 4), dtype=FLOAT32))), "cpu")
    assert_matches_reference(gradient(projected(recurrence(name, (3, 1, 4)))), "cpu", PLAIN)


@pytest.mark.parametrize("name", CELLS)
def test_derivatives_up_to_third_order(name):
    network = projected(recurrence(name, (3, 1, 2)))
    for _ in range(3):
        forward, backward = tangent(network), gradient(network)
        directions = forward.inputs[len(network.inputs) :]
        expected = pytest.approx(finite_difference(network, directions), rel=1e-5)
        assert run(forward)[0].item() == expected
        assert (
            sum(np.vdot(g, d) for g, d in zip(run(backward, "reference", Options()), directions, strict=True))
            == expected
        )
        network = projected(backward)


def tasks_for(program):
    return list(make_schedule(optimize(program, Options()), Options(), 2, Machine(32)).tasks())


@pytest.mark.parametrize("name", CELLS)
def test_python_steps_no_loop(name):
    tasks = tasks_for(gradient(projected(recurrence(name, (2,)))).program)
    assert not any(isinstance(task, Host) for task in tasks)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, w: times(x.transpose(MIRRORED), x.transpose(MIRRORED)), [MultiplyStacks]),
        (lambda x, w: times(x, x).transpose(MIRRORED), [MultiplyStacks]),
        (lambda x, w: times(x, x.slice(2, 0, 1)).map("tanh"), [Kernel]),
        (lambda x, w: times(x, w.broadcast_rows(BATCH).broadcast_to(x.shape)), [Multiply]),
        (lambda x, w: times(x, w.broadcast_rows(BATCH).broadcast_to((2, 2, 20, 20)).reshape(x.shape)), [Multiply]),
    ],
    ids=["transposed operands", "transposed result", "thin", "shared", "shared by two leading axes"],
)
def test_a_row_product_takes_its_fastest_form(function, expected):
    build = Builder()
    x, w = build.input(Type(FLOAT32, BATCH, (4, 20, 20))), build.input(Type(FLOAT32, NONE, (20, 20)))
    assert [type(task) for task in tasks_for(build.finish([function(x, w)]))] == expected
