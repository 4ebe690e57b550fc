"""Checks of row products, factorings, leaders and running sums, for the tests of any back end."""

import numpy as np

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.matrices import MIRRORED, Cholesky, Determinant, RowProduct, Solve
from plait._src.engine.ir.primitives.ordering import Leaders, RunningSum
from plait._src.engine.ir.types import BATCH, FLOAT64, NONE, Type
from support.programs import compute
from support.random_networks import SOURCE, TARGET, Network, random_value


def times(left, right):
    return left.apply(RowProduct(), right)


def by_rows(function, *arrays, backend):
    return compute(function, *arrays, spaces=[BATCH] * len(arrays), backend=backend)


def check_row_products(backend, dtype, rows, groups, height, depth, width):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 4, (rows, groups, height, depth)).astype(dtype)
    b = rng.integers(-3, 4, (rows, groups, depth, width)).astype(dtype)
    expected = a @ b
    assert np.array_equal(by_rows(times, a, b, backend=backend), expected)
    mirrored = by_rows(lambda a, b: times(a.transpose(MIRRORED), b.transpose(MIRRORED)), a.mT, b.mT, backend=backend)
    assert np.array_equal(mirrored, expected)


def check_factorings(backend, dtype, rows, groups, size, width):
    rng = np.random.default_rng(size)
    a, b = (rng.normal(size=(rows, groups, size, n)).astype(dtype) for n in (size, width))
    definite = a @ a.mT + np.eye(size, dtype=dtype)
    with_rubbish = np.where(np.tri(size, dtype=bool), definite, np.nan)
    pairs = [
        (by_rows(lambda a, b: a.apply(Solve(), b), a, b, backend=backend), np.linalg.solve(a, b)),
        (
            by_rows(lambda a, b: a.transpose(MIRRORED).apply(Solve(), b), a, b, backend=backend),
            np.linalg.solve(a.mT, b),
        ),
        (by_rows(lambda a: a.apply(Determinant()), a, backend=backend), np.stack(np.linalg.slogdet(a), -1)),
        (by_rows(lambda a: a.apply(Cholesky()), with_rubbish, backend=backend), np.linalg.cholesky(definite)),
    ]
    tolerance = 1e-9 if dtype == np.float64 else 1e-6
    for got, want in pairs:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True)


def check_failed_factorings(backend, dtype, size):
    """A singular matrix, an indefinite one and one with a NaN, which must not harm the good one after them."""
    a = np.tile(np.eye(size, dtype=dtype), (1, 4, 1, 1))
    a[0, 0, :2, :2] = [[1, 2], [2, 4]]
    a[0, 1, :2, :2] = [[0, 2], [2, 0]]
    a[0, 2, 1, 0] = np.nan
    solved = by_rows(lambda a: a.apply(Solve(), a), a, backend=backend)[0]
    assert np.isnan(solved[0]).all() and np.isnan(solved[2]).any() and (solved[1::2] == np.eye(size)).all()
    determinants = by_rows(lambda a: a.apply(Determinant()), a, backend=backend)[0]
    np.testing.assert_allclose(determinants, [[0, -np.inf], [-1, np.log(4)], [np.nan, np.nan], [1, 0]], rtol=1e-6)
    factors = by_rows(lambda a: a.apply(Cholesky()), a, backend=backend)[0]
    assert np.isnan(factors[:3]).all() and np.array_equal(factors[3], np.eye(size))


def awkward_lines(dtype, size):
    """Lines with few ties and with many, with the type's extremes, and in both orders already."""
    rng = np.random.default_rng(size)
    if np.dtype(dtype).kind == "f":
        tiny = np.finfo(dtype).tiny
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, np.finfo(dtype).max]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).min + 1, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 0, -1]
    plain = [rng.normal(0, 1000, size), rng.integers(-2, 3, size), np.arange(size), -np.arange(size), np.ones(size)]
    return np.stack([*np.array(plain).astype(dtype), rng.choice(np.array(extremes, dtype), size)])


def leaders_in_python(line, count, ascending):
    keys = [(True, 0) if value != value else (False, value) for value in line.tolist()]
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=not ascending)[:count]


def check_leaders(backend, dtype, size, count):
    lines = awkward_lines(dtype, size)
    for ascending in (False, True):
        leaders = Leaders(count, ascending)
        found = by_rows(lambda x, leaders=leaders: x.apply(leaders), lines.reshape(2, 3, size), backend=backend)
        assert found.reshape(6, count).tolist() == [leaders_in_python(line, count, ascending) for line in lines]


def check_running_sums(backend, dtype, rows, groups, length, width):
    x = np.random.default_rng(0).integers(-99, 100, (rows, groups, length, width)).astype(dtype)
    if x.dtype.kind == "i":
        x *= np.iinfo(dtype).max // 100  # The sums wrap around.
    assert np.array_equal(by_rows(lambda x: x.apply(RunningSum()), x, backend=backend), x.cumsum(2, dtype))
    backwards = by_rows(lambda x: x.apply(RunningSum(backwards=True)), x, backend=backend)
    assert np.array_equal(backwards, x[:, :, ::-1].cumsum(2, dtype)[:, :, ::-1])


def _filter(new, delay):
    """Much like a Kalman filter."""
    covariance, observed, motion = new.state(2, 7, 7), new.frames(2, 7, 3), new.shared(2, 7, 7)
    identity = covariance.iota(1).map("equal", covariance.iota(2))
    moved = times(motion, covariance.shift(delay))
    predicted = times(moved, moved.transpose(MIRRORED)) + identity
    gain = predicted.apply(Solve(), observed)
    factor = predicted.apply(Cholesky())
    new.build.define(covariance, (factor - times(gain, observed.transpose(MIRRORED))).map("tanh"))
    return [covariance, (predicted + 0.1 * moved).apply(Determinant()), gain]


def _fast_weights(new, delay):
    memory, key, value = new.state(2, 6, 6), new.frames(2, 6, 1), new.frames(2, 6, 1)
    before = memory.shift(delay)
    error = (value - times(before, key)).map("tanh")
    new.build.define(memory, 0.9 * before + times(error, key.transpose(MIRRORED)))
    return [times(memory, new.frames(2, 6, 7))]


def _attention(new, delay):
    """Several queries for each head, against keys that belong to the sequence, with the heads side by side."""
    queries, keys = new.state(4, 2, 7), new.of_sequence(9, 2, 7)
    own = (queries.shift(delay) + new.frames(4, 2, 7)).transpose((1, 0, 2))
    weights = times(own, keys.transpose((1, 2, 0))).map("tanh")
    new.build.define(queries, 0.3 * times(weights, keys.transpose((1, 0, 2))).transpose((1, 0, 2)))
    return [queries]


def _heads(new, delay):
    """Shared matrices: one for each head, one for all heads, and one on the left."""
    state = new.state(2, 2, 16)
    by_head = times(state.shift(delay), new.shared(2, 16, 16)) + new.frames(2, 2, 16)
    mixed = times(new.shared(1, 2, 2).broadcast_to((2, 2, 2)), by_head)
    new.build.define(state, (0.3 * times(mixed, new.shared(1, 16, 16).broadcast_to((2, 16, 16)))).map("tanh"))
    return [state]


def _ranking(new, delay):
    state = new.state(2, 20, 1)
    sums = (state.shift(delay) + new.frames(2, 20, 1)).apply(RunningSum(backwards=delay < 0))
    order = sums.reshape((2, 20)).apply(Leaders(20)) + sums.reshape((2, 20)).apply(Leaders(1, ascending=True))
    new.build.define(state, (0.2 * sums + 0.02 * order.cast(state.dtype).reshape(state.shape)).map("tanh"))
    return [state]


CELLS = {
    "filter": _filter,
    "fast weights": _fast_weights,
    "attention": _attention,
    "heads": _heads,
    "ranking": _ranking,
}


class _Values:
    def __init__(self, dtype):
        self.build, self._dtype = Builder(), np.dtype(dtype)

    def _input(self, space, shape):
        return self.build.input(Type(self._dtype, space, shape)).broadcast_rows(TARGET)

    def state(self, *shape):
        return self.build.declare(Type(self._dtype, TARGET, shape))

    def frames(self, *shape):
        return self._input(TARGET, shape)

    def of_sequence(self, *shape):
        return self._input(BATCH, shape)

    def shared(self, *shape):
        return self._input(NONE, shape)


def recurrence(name, lengths, delay=1, dtype=FLOAT64):
    new = _Values(dtype)
    program = new.build.finish(CELLS[name](new, delay))
    geometry = Geometry(layouts={SOURCE: Layout.of(lengths), TARGET: Layout.of(lengths)})
    rng = np.random.default_rng(0)
    return Network(0, program, geometry, [random_value(rng, type, geometry) for type in program.inputs], {name})
