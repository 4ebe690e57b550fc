"""Gathers, scatters and checks of indices in compiled kernels, against NumPy and the reference back end."""

import numpy as np
import pytest

import plait as P
from plait._src.base.errors import DataError
from plait._src.engine.backends.cpu import runner
from plait._src.engine.compiler.options import PASSES, Options
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.primitives.indexing import Gather, Scatter, ScatterShared
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, FLOAT32, INT64, NONE, Type
from plait._src.engine.runtime.executable import Executable
from support.programs import TIME, compute, over_time

LENGTHS = [4, 0, 2, 1]
# Groups, entries, count and width.
SIZES = [(1, 5, 1, 1), (1, 5, 37, 1), (1, 9, 3, 21), (19, 4, 2, 1), (2, 1, 20, 3), (3, 0, 2, 40), (2, 3, 0, 2)]


@pytest.fixture(autouse=True)
def _threads_for_any_work(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "2")
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)


def wild_indices(rng, entries, shape):
    return rng.choice([*range(entries), -1, entries, 2**40, -(2**62)], shape)


def assert_as_on_the_reference(backend, function, *arrays, spaces):
    actual, expected = (
        compute(function, *arrays, spaces=spaces, geometry=over_time(LENGTHS), backend=name)
        for name in (backend, "reference")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("table_space", [NONE, TIME], ids=str)
def test_a_gather_takes_the_nearest_entry(sizes, table_space, backend):
    (groups, entries, count, width), rng = sizes, np.random.default_rng(0)
    table = rng.normal(size=(7, groups, entries, width))
    indices = wild_indices(rng, entries, (7, groups, count))
    tables = table if table_space == TIME else table[[0] * 7]
    expected = np.zeros((7, groups, count, width))
    if entries:
        expected = np.take_along_axis(tables, indices.clip(0, entries - 1)[..., None], 2)
    actual = compute(
        lambda table, indices: table.apply(Gather(), indices),
        table if table_space == TIME else table[0],
        indices,
        spaces=[table_space, TIME],
        geometry=over_time(LENGTHS),
        backend=backend,
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_gather_reads_through_views_and_missing_rows(backend):
    rng = np.random.default_rng(0)

    def look_up(table, indices):
        view = table.shift(1).transpose((0, 2, 1)).slice(1, 1, 5)
        return (
            view.apply(Gather(), indices.shift(-1)).map("tanh") + table.full(2).shift(2).apply(Gather(), indices).sum()
        )

    arrays = rng.normal(size=(7, 2, 19, 6)), wild_indices(rng, 4, (7, 2, 5))
    assert_as_on_the_reference(backend, look_up, *arrays, spaces=[TIME, TIME])


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(("scatter", "function"), [(Scatter, "add"), (ScatterShared, "add"), (ScatterShared, "max")])
def test_a_scatter_combines_every_update(sizes, scatter, function, backend):
    (groups, entries, count, width), rng = sizes, np.random.default_rng(0)
    arrays = rng.normal(size=(7, groups, count, width)), wild_indices(rng, entries, (7, groups, count))

    def combined(updates, indices):
        return (updates * updates).apply(scatter(entries, function), indices)

    assert_as_on_the_reference(backend, combined, *arrays, spaces=[TIME, TIME])


@pytest.mark.parametrize("entries", [0, 3])
def test_a_table_whose_size_is_free_may_be_empty(entries, backend):
    size, build = Symbol("entries"), Builder()
    table, indices = build.input(Type(FLOAT32, NONE, (1, size.size, 4000))), build.input(Type(INT64, BATCH, (1, 1)))
    found = table.apply(Gather(), indices)
    program = build.finish([found, (found + 1).apply(ScatterShared(size.size), indices)])
    inputs = [np.ones((1, entries, 4000), np.float32), np.array([[[2]], [[7]]])]
    (found, added), _ = Executable(program, backend=backend)(inputs, Geometry({BATCH_SIZE: 2, size: entries}))
    assert (found == min(entries, 1)).all()
    assert added[0, 0, :, -1].tolist() == [0, 0, 4][:entries]


@pytest.mark.parametrize("complaint", [None, "{} of {}"])
def test_indicators_become_comparisons_gathers_and_scatters(complaint, backend):
    rng = np.random.default_rng(0)
    ids = rng.choice([0, 1.5, 4] if complaint else [0, 1.5, 4, 5, -0.5, np.nan], (7, 3))
    table = rng.normal(size=(5, 2))

    def through_indicator(ids, table):
        marks = ids.apply(Indicator(5, complaint))
        return marks.outer(marks @ table) + marks.apply(Densify()).sum([0]).reduce_rows().reshape((5, 1))

    marks = ((ids[..., None] >= np.arange(5)) & (ids[..., None] < np.arange(1, 6))).reshape(-1, 5) * 1.0
    actual = compute(through_indicator, ids, table, spaces=[BATCH, NONE], backend=backend)
    np.testing.assert_allclose(actual, marks.T @ marks @ table + marks.sum(0)[:, None], atol=1e-12)


@pytest.mark.parametrize("disabled", [(), PASSES], ids=["optimized", "plain"])
@pytest.mark.parametrize(("steps", "stray"), [(1, 6), (-1, 7)])
def test_a_bad_index_in_a_loop_is_reported_and_changes_nothing(steps, stray, disabled, backend):
    build = Builder()
    x, calls = build.input(Type(INT64, TIME, (1, 2))), build.input(Type(FLOAT32, NONE, ()))
    table = build.input(Type(INT64, NONE, (1, 3, 1)))
    state = build.declare(x.type)
    indices = (state.shift(steps) + x).apply(CheckedIndices(3, from_end=True))
    build.define(state, table.apply(Gather(), indices).reshape(x.shape))
    # The column that goes wrong is not even read.
    program = build.finish([state.slice(1, 0, 1)], {1: calls + 1})
    run = Executable(program, backend=backend, options=Options(frozenset(disabled)))
    count, entries = np.zeros((), np.float32), np.array([[[1], [1], [2]]])
    (states,), _ = run([np.full((3, 1, 2), -1), count, entries], over_time([3]))
    assert states.reshape(-1).tolist() == [2, 1, 1][::steps]
    with pytest.raises(DataError, match=f"the index {stray}, but there are only 3 entries"):
        run([np.array([[[0, 6]], [[0, 0]], [[0, 7]]]), count, entries], over_time([3]))
    assert count == 1


def test_a_bad_index_is_reported_at_the_line_that_used_it(backend):
    ids = P.input_variable(2)
    model = P.gather(P.parameter((4, 3), init=1), ids)
    with pytest.raises(DataError, match=r"(?s)index nan.*test_indexing\.py:\d+"):
        model.eval({ids: np.array([[0, 1], [np.nan, 9]], np.float32)})


def test_a_function_of_the_user_is_not_called_after_a_bad_index(backend):
    class Unreached(P.ops.functions.UserFunction):
        def infer_outputs(self):
            return [P.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            pytest.fail("it was called")

    ids = P.input_variable(1)
    model = P.user_function(Unreached([P.gather(P.parameter((4, 3), init=1), 2 * ids)]))
    with pytest.raises(DataError, match="the index 6"):
        model.eval({ids: np.array([[3]], np.float32)})


def weights(*shape):
    return P.parameter(shape, init=np.random.default_rng(0).normal(size=shape).astype(np.float32))


def one_hot_image(h):
    return P.reshape(P.one_hot(P.floor(P.sigmoid(h) * 4.9), 5, sparse_output=True), (1, 4, 5))


STEPS = {
    "gather": lambda h: P.gather(weights(4, 4), P.argmax(h, 0)),
    "gather from the state": lambda h: P.gather(h, P.floor(P.sigmoid(h) * 3.9)),
    "top_k": lambda h: P.splice(*P.top_k(h, 2).outputs),
    "one_hot": lambda h: P.one_hot(P.floor(P.sigmoid(h[0]) * 3.9), 4),
    "sparse product": lambda h: P.times(P.one_hot(P.floor(P.sigmoid(h) * 4.9), 5, True), weights(4, 5, 4)),
    "sparse convolution": lambda h: P.convolution(
        weights(1, 1, 3, 2), one_hot_image(h), (1, 2, 3), auto_padding=[False, True, True]
    ),
    "roipooling": lambda h: P.roipooling(
        P.reshape(P.reshape(h, (4, 1)) * weights(4, 10), (2, 4, 5)),
        P.reshape(h * 4, (1, 4)),
        P.MAX_POOLING,
        (1, 2),
        0.9,
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_no_operation_on_a_state_makes_python_step_the_loop(name, monkeypatch):
    data = list(np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float32))

    def results(backend, disabled):
        monkeypatch.setenv("PLAIT_BACKEND", backend)
        monkeypatch.setenv("PLAIT_DISABLE", disabled)
        x = P.sequence.input_variable(4, needs_gradient=True)
        step = P.layers.Recurrence(
            lambda h, x: P.tanh(x + P.reshape(STEPS[name](h), 4)), initial_state=np.zeros(4, "f")
        )
        model = step(x)
        gradients = model.grad({x: data}, [x, *model.parameters])
        return [model.eval({x: data}), *(gradients.values() if model.parameters else [gradients])]

    expected = results("reference", "all")
    monkeypatch.setattr(runner.CompiledProgram, "_step_through", lambda *_: pytest.fail("Python steps the loop"))
    for got, want in zip(results("cpu", ""), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)
