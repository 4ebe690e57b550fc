"""Loops with large, tiny or linear states: what they keep in memory, and their results at the edges."""

import ctypes
import math

import numpy as np
import pytest
import scipy.signal

import plait as P
from plait._src.engine.backends.cpu import jit, runner
from plait._src.engine.backends.cpu.assembly import INT, POINTER, Module, Pointer
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.compiler import variants
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.recomputation import recompute_states
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.matrices import Solve
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.tables import Frame, Owner
from plait._src.engine.ir.types import FLOAT32, NONE, Type
from plait._src.engine.runtime.gradient_plans import split_gradient
from support.differential import assert_matches_reference, gradient, projected, run
from support.programs import TIME, compute, over_time
from support.random_networks import Network

RNG = np.random.default_rng(0)
LONG = over_time([512, 500, 490, 480])


def selective_scan(given, old):
    step, x, b, c = given(TIME, 384, 1), given(TIME, 384, 1), given(TIME, 16), given(TIME, 16)
    new = (step * given(NONE, 384, 16)).map("exp") * old + step * x * b
    return new, (new * c).sum([1])


def delta_rule(given, old):
    q, k, v, decay = given(TIME, 4, 64, 1), given(TIME, 4, 64, 1), given(TIME, 4, 1, 64), given(TIME, 4, 1, 1)
    kept = old * decay
    new = kept + k * (v - (k * kept).sum([1]))
    return new, (q * new).sum([1])


def dense_state(given, old):
    new = (old @ given(NONE, 64, 64) + given(TIME, 64)).map("tanh")
    return new, new.sum([0])


def looped(cell, shape, direction=1):
    """A program that gives a cell's outputs and its last state."""
    build = Builder()
    state = build.declare(Type(FLOAT32, TIME, shape))
    new, output = cell(lambda space, *shape: build.input(Type(FLOAT32, space, shape)), state.shift(direction))
    build.define(state, new)
    return build.finish([output, new.gather_rows(Frame(TIME, -1 if direction > 0 else 0))])


def share_of_states(program, shape, results):
    """The memory that a program takes, beside its inputs and its first so many outputs."""
    options = Options()
    schedule = runner.cpu_schedule(ready_to_run(program, options), options, 2, host_target())
    saved = sum(math.prod(LONG.array_shape(x.type)) * x.type.dtype.itemsize for x in schedule.outputs[results:])
    scratch = MemoryPlan(schedule, 2, options).offsets(LONG.size)[1]
    return (saved + scratch) / (4 * LONG.size(TIME.rows) * math.prod(shape))


LARGE = [(selective_scan, (384, 16)), (delta_rule, (4, 64, 64))]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("cell", "shape"), [*LARGE, (dense_state, (64, 64))])
def test_without_gradients_no_state_is_stored(cell, shape, direction):
    assert share_of_states(looped(cell, shape, direction), shape, 2) < 0.02


@pytest.mark.parametrize(("cell", "shape"), LARGE)
def test_a_gradient_in_two_passes_keeps_a_tenth_of_the_states_at_most(cell, shape):
    copy = reopen(looped(cell, shape))
    inputs = [copy.build.apply(Input(n, type)) for n, type in enumerate(copy.program.inputs)]
    halves = split_gradient(copy, copy.outputs, copy.outputs, inputs, lambda halves: halves)[LONG]
    forward, backward = halves.forward, halves.backward((0, 1))
    assert share_of_states(forward, shape, 2) + share_of_states(backward, shape, len(inputs)) < 0.1


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("cell", "shape"), LARGE)
def test_derivatives_in_one_program_store_no_state(cell, shape, order):
    program, options = looped(cell, shape), Options()
    network = Network(0, program, over_time([1]), [None] * len(program.inputs), set())
    for _ in range(order):
        network = gradient(projected(network))
    schedule = runner.cpu_schedule(ready_to_run(network.program, options), options, 2, host_target())
    at_each_frame = [x for x in schedule.buffers() if x.type.space == TIME and not x.depth and not x.per_thread]
    assert max(typical(x.type.size) for x in at_each_frame) * 16 <= math.prod(shape)


@pytest.mark.parametrize("over", ["time", "an axis"])
def test_a_maximum_is_never_compared_with_a_recomputed_state(over):
    def pooled(given, old):
        new, _ = delta_rule(given, old)
        return new, new.reduce_rows("max", Owner(TIME)) if over == "time" else new.reduce("max", [1])

    program, geometry = looped(pooled, (4, 64, 64)), over_time([40, 33])
    inputs = [RNG.uniform(0, 0.2, geometry.array_shape(type)).astype(np.float32) for type in program.inputs]
    network = gradient(projected(Network(0, program, geometry, inputs, set())))
    optimized = ready_to_run(network.program, Options())
    assert recompute_states(optimized) is optimized
    assert_matches_reference(network, "cpu")


def test_a_training_step_with_clipping_still_recomputes(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    x, schedules, make = P.sequence.input_variable(32), [], runner.cpu_schedule
    monkeypatch.setattr(runner, "cpu_schedule", lambda *given: schedules.append(make(*given)) or schedules[-1])
    model = P.layers.DeltaNet(32)(P.layers.SelectiveScan(32)(x))
    learner = P.adam(model.parameters, 0.01, 0.9, gradient_clipping_threshold_per_sample=1)
    P.Trainer(model, P.reduce_sum(model * model), learner).train_minibatch({x: [np.ones((3, 32), np.float32)]})
    assert format_schedule(schedules[-1]).count("recomputing") == 2


@pytest.fixture
def variant_names(monkeypatch):
    """Any variant is used, and noted."""
    used, choose = [], variants.Chooser.__getitem__

    def noting(chooser, geometry):
        chosen = choose(chooser, geometry)
        used.extend(variant.use for variant in chooser._made if variant)
        return chosen

    monkeypatch.setattr(variants, "LEAST_SAVING", -math.inf)
    monkeypatch.setattr(variants.Chooser, "__getitem__", noting)
    return used


def test_a_singular_system_spoils_only_its_own_sequence(variant_names):
    def solving(matrices, right):
        state = right.build.declare(right.type)
        right.build.define(state, matrices.apply(Solve(), right + 0.1 * state.shift(1)))
        return state

    matrices = RNG.normal(size=(40, 1, 3, 3))
    matrices[:, 0, 0, 0] = 0  # The first row cannot be the pivot.
    matrices[23, 0, 2] = 0
    arrays, geometry = (matrices, RNG.normal(size=(40, 1, 3, 2))), over_time([2] * 20)
    got, want = (
        compute(solving, *arrays, spaces=[TIME] * 2, geometry=geometry, backend=x) for x in ("cpu", "reference")
    )
    assert variant_names == ["many sequences"]
    assert np.isnan(got[23]).all() and np.isnan(got).sum() == 6
    np.testing.assert_allclose(got, want, rtol=1e-9)


def test_stretches_in_parallel_are_as_exact_as_one_chain_for_poles_near_one(variant_names, monkeypatch):
    poles = np.float32([-1.996, 0.996008])

    def filtered(x):
        y, late = x.build.declare(x.type), x.build.declare(x.type)
        x.build.define(y, x - float(poles[0]) * y.shift(1) + late.shift(1))
        x.build.define(late, -float(poles[1]) * y.shift(1))
        return y

    x = RNG.normal(size=(20_000, 1)).astype(np.float32)
    exact = scipy.signal.lfilter([1], [1, *poles.astype(float)], x.astype(float), axis=0)

    def error():
        return np.abs(compute(filtered, x, spaces=[TIME], geometry=over_time([len(x)])) - exact).max()

    monkeypatch.setattr(variants, "_STEP_OF_A_CHAIN", 1e9)
    in_parallel = error()
    assert variant_names == ["a few long sequences"]
    monkeypatch.setattr(variants, "LEAST_SAVING", math.inf)
    assert in_parallel <= error()


@pytest.mark.parametrize(("lengths", "use"), [([3] * 40, None), ([200] * 2, None), ([200] * 64, "many sequences")])
def test_a_variant_is_compiled_only_for_a_batch_that_gains_by_it(lengths, use, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    monkeypatch.setenv("PLAIT_THREADS", "2")
    x, compiled, compile = P.sequence.input_variable(4), [], runner.CompiledProgram.__init__
    model = P.layers.Recurrence(P.layers.LSTM(4))(x)

    def noting(self, program, options, fills_lanes=False):
        compiled.append("many sequences" if fills_lanes else None)
        compile(self, program, options, fills_lanes)

    monkeypatch.setattr(runner.CompiledProgram, "__init__", noting)
    model.eval({x: [np.ones((n, 4), np.float32) for n in lengths]})
    assert compiled == [use]


@pytest.mark.parametrize("lengths", [[], [0], [0, 0]], ids=str)
@pytest.mark.parametrize(("cell", "shape"), LARGE)
def test_a_batch_without_frames_has_gradients_of_zero(cell, shape, lengths):
    program, geometry = looped(cell, shape), over_time(lengths)
    inputs = [np.ones(geometry.array_shape(type), np.float32) for type in program.inputs]
    network = gradient(projected(Network(0, program, geometry, inputs, set())))
    for got, want in zip(run(network, "cpu", Options()), run(network), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_routine_may_spill_more_than_a_page_of_its_stack():
    """On Windows such a routine calls the system's probe, which the linker must find."""
    code = Module().function("fill", [POINTER, INT], exported=True)
    result, (_, count) = Pointer(code.parameters[0], INT), code.parameters
    room = Pointer(code.at_entry(POINTER, "alloca [4096 x i64]"), INT)
    with code.loop(0, count) as n:
        room[n] = n * n
    result[0] = room[count - 1]
    found = np.zeros(1, np.int64)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(jit.link(code.module)["fill"])(found.ctypes.data, 4096)
    assert found[0] == 4095**2
