from dataclasses import dataclass, replace

import numpy as np
import pytest

from plait._src.base.errors import ArgumentError, GraphError, InvalidProgram
from plait._src.base.location import Location
from plait._src.engine.autodiff import vjp
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.splitting import cut
from plait._src.engine.ir import random
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.convolution import Correlate
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INDEX, NONE, Type
from plait._src.engine.ir.verify import verify
from plait._src.engine.runtime.executable import Executable
from support.programs import TIME, compute, over_time

FRAMES = Type(FLOAT64, TIME, (2,))


def recurrence(step):
    """A function of x that gives the state h = step(x, h)."""

    def close(x):
        h = x.build.declare(x.type)
        x.build.define(h, step(x, h))
        return h

    return close


def program_of(step):
    build = Builder()
    with build.at(Location("cell.py", 7)):
        return build.finish([recurrence(step)(build.input(FRAMES))])


def test_a_program_prints_one_line_for_each_node():
    lines = [" ".join(line.split()) for line in str(program_of(lambda x, h: (x + h.shift(1)).map("tanh"))).splitlines()]
    assert lines == [
        "%0: f64[time](2) = input<0> # cell.py:7",
        "%1: f64[time](2) = shift<1> %3 # cell.py:7",
        "%2: f64[time](2) = add %0 %1 # cell.py:7",
        "%3: f64[time](2) = tanh %2 # cell.py:7",
        "return %3",
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"type": FRAMES.with_shape((3,))}, "marked f64.time..3., but gives"),
        ({"operands": (0, 3)}, "later node %3"),
        ({"operands": (0, 9)}, "%9 is not a node"),
        ({"operands": (0,)}, "add cannot take"),
    ],
)
def test_the_verifier_names_the_node_and_its_fault(change, complaint):
    program = program_of(lambda x, h: (x + h.shift(1)).map("tanh"))
    verify(program)
    nodes = (*program.nodes[:2], replace(program[2], **change), *program.nodes[3:])
    with pytest.raises(InvalidProgram, match=f"%2 .*{complaint}"):
        verify(replace(program, nodes=nodes))


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (lambda x, h: x + h, "depends on itself at the same step"),
        (lambda x, h: (x + h.shift(1)).shift(-1), "add up to zero"),
        (lambda x, h: x + h.shift(1) + h.shift(-1), "both its past and its future"),
        (lambda x, h: x + h.shift(1).reduce_rows("add", Owner(TIME)), "needs the whole of a sequence"),
    ],
)
def test_a_cycle_that_no_loop_can_run_is_refused_at_its_line(step, complaint):
    with pytest.raises(GraphError, match=f"(?s){complaint}.*cell.py:7"):
        Executable(program_of(step))


def test_a_running_sum_and_its_gradient(backend):
    running_sum, geometry = recurrence(lambda x, h: x + h.shift(1)), over_time([3, 1])
    x = np.array([1.0, 10, 2, 3])
    assert compute(running_sum, x, spaces=[TIME], backend=backend, geometry=geometry).tolist() == [1, 10, 3, 6]

    def gradient(x):
        return vjp(x.build, [(running_sum(x), x.full(1))], [x])[0]

    assert compute(gradient, x, spaces=[TIME], backend=backend, geometry=geometry).tolist() == [3, 1, 2, 1]


def test_opposite_shifts_are_not_cancelled(backend):
    result = compute(
        lambda x: x.shift(1).shift(-1), np.array([1.0, 2, 3]), spaces=[TIME], backend=backend, geometry=over_time([3])
    )
    assert result.tolist() == [1, 2, 0]


def test_a_nan_stays_in_its_own_sequence(backend):
    x = np.array([np.nan, 1, np.nan, 2])
    result = compute(
        recurrence(lambda x, h: x + h.shift(-1)), x, spaces=[TIME], backend=backend, geometry=over_time([2, 2])
    )
    assert result[1::2].tolist() == [3, 2]


@dataclass(frozen=True)
class Sort(Primitive):
    def result_type(self, x):
        return x

    def evaluate(self, at, x):
        return np.sort(x)


def test_a_primitive_without_native_code_runs_on_the_host_inside_a_loop(backend):
    x = np.array([[3.0, 1], [0, 5], [9, 0]])
    sorted_sums = recurrence(lambda x, h: (x + h.shift(1)).apply(Sort()) * 2)
    result = compute(
        lambda x: sorted_sums(-x).apply(Sort()) + 1, -x, spaces=[TIME], backend=backend, geometry=over_time([2, 1])
    )
    assert result.tolist() == [[3, 7], [1, 11], [13, 23]]


def test_a_convolution_inside_a_loop():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(9, 1, 2, 5)), rng.normal(size=(1, 2, 2, 3))

    def network(x, weights):
        return recurrence(
            lambda x, h: (x + h.shift(1).pad(2, 1, 1).apply(Correlate((0, 1, 2), 5), weights)).map("tanh")
        )(x)

    results = [
        compute(network, x, weights, spaces=[TIME, NONE], backend=name, geometry=over_time([4, 2, 3]))
        for name in ("cpu", "reference")
    ]
    np.testing.assert_allclose(*results, rtol=1e-12)


def test_updates_are_committed_after_all_reads(backend):
    build = Builder()
    a, b = (build.input(Type(FLOAT32, NONE, (20000,))) for _ in "ab")
    program = build.finish([a], {0: b, 1: a + a.sum()})
    arrays = [np.ones(20000, FLOAT32), np.full(20000, 2, FLOAT32)]
    (before,), _ = Executable(program, backend=backend)(arrays, Geometry())
    assert [set(x.ravel()) for x in (before, *arrays)] == [{1}, {2}, {20001}]


def test_a_very_deep_program_needs_no_recursion(backend):
    def deep(x):
        y = x
        for _ in range(1500):
            y = y + x
        return vjp(x.build, [(y, y)], [x])[0]

    assert compute(deep, np.ones(3), backend=backend).tolist() == [1501**2] * 3


def test_random_numbers_depend_on_the_frame_and_not_on_the_back_end_or_other_lengths():
    def draw(backend, lengths, step=0, distribution=random.uniform):
        def numbers(step):
            return distribution(random.random_key(5, step.reshape(())), Type(FLOAT64, TIME, (5000,)))

        return (
            over_time(lengths)
            .layout(TIME)
            .end_to_end(compute(numbers, np.array([step], INDEX), backend=backend, geometry=over_time(lengths)))
        )

    numbers = draw("cpu", [2, 3])
    assert np.array_equal(numbers, draw("reference", [2, 3]))
    assert np.array_equal(numbers[:2], draw("cpu", [2, 1])[:2])
    assert abs(numbers.mean() - 0.5) < 0.01 and 0 < numbers.min() < numbers.max() < 1
    correlations = np.corrcoef(np.concatenate([numbers, draw("cpu", [2, 3], step=1)]))
    assert np.abs(correlations - np.eye(10)).max() < 0.06
    assert draw("cpu", [4], distribution=random.normal).std() == pytest.approx(1, abs=0.02)


def test_native_code_never_sees_an_array_of_the_wrong_size():
    with pytest.raises(InvalidProgram, match="with 6 elements"):
        Executable(program_of(lambda x, h: x + h.shift(1)), backend="cpu")([np.ones((2, 2))], over_time([3]))


@pytest.mark.parametrize(
    ("name", "value"), [("PLAIT_BACKEND", "gpu"), ("PLAIT_DISABLE", "fusion"), ("PLAIT_THREADS", "0")]
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ArgumentError, match=repr(value)):
        Executable(program_of(lambda x, h: x + h.shift(1)), recurring=True)


def test_passes_are_switched_off_from_the_environment(monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE", "fuse, hoist")
    assert Options.from_environment().disabled == {"fuse", "hoist"}


def test_the_second_half_of_a_cut_sees_an_input_as_it_was_before_the_first_updated_it():
    build = Builder()
    counter = build.input(Type(FLOAT64, NONE, ()))
    program = build.finish([counter * 10], {0: counter + 1})
    parts, array = cut(program, [], program.outputs, effects_early=True), np.array(4.0)
    saved, _ = Executable(parts.head)([array], Geometry())
    assert (Executable(parts.tail)([array, *saved], Geometry())[0], array) == ([40], 5)
