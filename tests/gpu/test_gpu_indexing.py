"""Gathers, scatters and checks of indices on a GPU."""

import numpy as np
import pytest
from engine.test_indexing import (  # noqa: F401
    STEPS,
    test_a_bad_index_in_a_loop_is_reported_and_changes_nothing,
    test_a_gather_reads_through_views_and_missing_rows,
    test_a_table_whose_size_is_free_may_be_empty,
    test_indicators_become_comparisons_gathers_and_scatters,
    wild_indices,
)
from tensor.test_library import CASES

import plait as P
from plait._src.engine.autodiff import vjp
from plait._src.engine.backends.cuda.cards import Properties
from plait._src.engine.backends.cuda.loops import launches
from plait._src.engine.backends.cuda.loops.choosing import Stepped
from plait._src.engine.backends.cuda.runner import cuda_schedule
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.indexing import Gather, Scatter, ScatterShared
from plait._src.engine.ir.types import BATCH, FLOAT64, INT64, NONE, Type
from plait._src.engine.runtime.executable import Executable
from support.gpu_models import assert_same_gradients
from support.programs import TIME, compute, over_time

# Groups, entries, count and width.
SIZES = [(1, 5, 1, 1), (1, 70, 37, 1), (1, 9, 3, 300), (19, 4, 2, 1), (2, 1, 20, 3), (3, 0, 2, 40), (2, 3, 0, 2)]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_gathers_and_scatters_of_any_shape(sizes, gpu):
    groups, entries, count, width = sizes
    rng = np.random.default_rng(0)
    build = Builder()
    arrays = [rng.normal(size=(7, groups, count, width)), wild_indices(rng, entries, (7, groups, count))]
    updates = build.input(Type(FLOAT64, TIME, arrays[0].shape[1:]))
    indices = build.input(Type(INT64, TIME, (groups, count)))
    tables = [
        updates.apply(scatter(entries, function), indices)
        for scatter in (Scatter, ScatterShared)
        for function in ("add", "max")
    ]
    program = build.finish([*tables, *(table.apply(Gather(), indices.shift(1)) for table in tables)])
    actual, expected = (
        Executable(program, backend=name)(arrays, over_time([4, 0, 2, 1]))[0] for name in ("cuda", "reference")
    )
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("scatter", "space", "shape"),
    [(ScatterShared, BATCH, (100, 1, 7, 40)), (Scatter, BATCH, (1, 1, 700, 3)), (Scatter, NONE, (1, 9000, 1))],
    ids=["shared", "in a row", "large"],
)
def test_a_scatter_adds_in_the_order_of_its_updates(scatter, space, shape, gpu):
    rng = np.random.default_rng(0)
    updates = rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape)
    indices = rng.integers(0, 11, shape[:-1])
    expected = np.zeros((11, shape[-1]))
    np.add.at(expected, indices, updates)
    actual = compute(lambda x, ids: x.apply(scatter(11), ids), updates, indices, spaces=[space] * 2, backend="cuda")
    np.testing.assert_array_equal(actual.reshape(expected.shape), expected)


def recurrence_through(operation):
    x = P.sequence.input_variable(4)
    step = P.layers.Recurrence(lambda h, x: P.tanh(x + P.reshape(operation(h), 4)), initial_state=np.zeros(4, "f"))
    data = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
    return P.reduce_sum(P.square(step(x * P.parameter(4, init=1)))), {x: [data[0], data[1, :1], data[2, :3]]}


@pytest.mark.parametrize("name", STEPS)
def test_no_operation_on_a_state_makes_python_step_the_loop(name, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_SteppedLoop", lambda *_: pytest.fail("Python steps the loop"))
    assert_same_gradients(*recurrence_through(STEPS[name]), gpu, 2e-5)


def ways_of_looping_over(function):
    """Those of a recurrence that applies a function of the tensor library to its state, and of its gradient."""
    build = Builder()
    options = Options()
    x = build.input(Type(FLOAT64, TIME, (3, 4)))
    state = build.declare(x.type)
    before = state.shift(1) + x
    build.define(state, x * function(before, before * before, before.cast(INT64)).cast(FLOAT64).sum().reshape(()))
    loss = state.total()
    program = ready_to_run(build.finish([loss, *vjp(build, [(loss, loss.full(1))], [x])]), options)
    card = Properties("H100", 90, 132, 227 << 10, 80 << 30, True)
    _, strategies = cuda_schedule(program, options, Target(card, "tf32"))
    return list(strategies.values())


def test_no_function_of_the_tensor_library_makes_python_step_a_loop():
    ways = {name: ways_of_looping_over(function) for name, (function, _) in CASES.items()}
    assert [name for name in CASES if any(isinstance(way, Stepped) for way in ways[name])] == []
    assert all(ways[name] for name in ("sort", "cumsum", "matmul", "solve"))


@pytest.mark.parametrize(("disabled", "graphs"), [("", 0), ("resident-loops", 1)])
def test_a_loop_with_a_gather_is_resident_or_a_graph(disabled, graphs, emulator, monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE", disabled)
    assert_same_gradients(*recurrence_through(STEPS["gather"]), P.gpu(0), 2e-5)
    assert emulator.counts["graph launches"] == graphs


def test_python_steps_a_loop_in_which_the_host_makes_sparse_values(gpu, monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE", "native-indexing")
    loss, data = recurrence_through(STEPS["sparse product"])
    assert "stepped from Python" in P.debugging.explain(loss, device=gpu)
    assert_same_gradients(loss, data, gpu, 2e-5)


class Embedded:
    """Trains a table, on ids that the host supplies or that the card computes."""

    def __init__(self, is_computed):
        self.ids = P.input_variable(())
        self.table = P.parameter((3, 2), init=1)
        found = P.gather(self.table, P.abs(self.ids) if is_computed else self.ids)
        self.trainer = P.Trainer(None, P.reduce_sum(P.square(found)), P.sgd([self.table], 0.125))

    def train(self, ids, device):
        self.trainer.train_minibatch({self.ids: np.float32(ids)}, device=device)


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_bad_index_stops_its_own_training_step(is_computed, gpu):
    task = Embedded(is_computed)
    task.train([0], gpu)
    with pytest.raises(P.DataError, match=r"(?s)index 5, but there are only 3.*test_gpu_indexing\.py:\d+"):
        task.train([1, 5, 7], gpu)
    task.train([2], gpu)
    assert task.table.value[:, 0].tolist() == [0.75, 1, 0.75] and task.trainer.total_number_of_samples_seen == 2


@pytest.mark.parametrize("is_computed", [False, True])
def test_the_card_has_work_while_the_host_waits_for_a_check(is_computed, emulator, monkeypatch):
    task = Embedded(is_computed)
    queued = []
    synchronize = emulator.Event.synchronize

    def note_what_is_left(event):
        synchronize(event)
        queued.append(len(emulator.Stream.null._queue))

    monkeypatch.setattr(emulator.Event, "synchronize", note_what_is_left)
    task.train([0, 1], P.gpu(0))
    assert len(queued) == (1 if is_computed else 0) and all(queued) and not emulator.counts["waits"]


def test_a_user_function_never_sees_what_a_bad_index_found(gpu):
    class Watcher(P.UserFunction):
        def infer_outputs(self):
            return [P.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]

        def forward(self, *_, **__):
            pytest.fail("it was called")

    ids = P.input_variable(())
    with pytest.raises(P.DataError, match="index 4"):
        P.user_function(Watcher([P.gather(P.parameter((3, 2)), 2 * ids)])).eval([2.0], device=gpu)
