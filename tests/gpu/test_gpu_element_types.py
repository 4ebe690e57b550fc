"""Bools, integers and long sums on a GPU, against NumPy and the reference back end."""

import itertools

import numpy as np
import pytest
from engine.test_element_types import (  # noqa: F401
    EXACT_TYPES,
    awkward,
    test_a_large_int64_constant_is_exact,
    test_functions_are_exact,
)

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.primitives.maps import converted
from plait._src.engine.ir.primitives.shapes import Lattice, Place
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import BATCH, BOOL, ELEMENT_TYPES, NONE, Type
from plait._src.engine.runtime.executable import Executable
from support.programs import TIME, compute, over_time


def test_every_cast(gpu):
    build = Builder()
    arrays = [awkward(dtype) for dtype in ELEMENT_TYPES]
    inputs = [build.input(Type(x.dtype, NONE, x.shape)) for x in arrays]
    program = build.finish([x.cast(dtype) for x, dtype in itertools.product(inputs, ELEMENT_TYPES)])
    outputs, _ = Executable(program, backend="cuda")(arrays, Geometry())
    for actual, (x, dtype) in zip(outputs, itertools.product(arrays, ELEMENT_TYPES), strict=True):
        np.testing.assert_array_equal(actual[0], converted(x, dtype), f"{x.dtype} to {dtype}", strict=True)


@pytest.mark.parametrize("dtype", EXACT_TYPES, ids=str)
def test_reductions_shifts_and_overlapping_windows(dtype, gpu):
    """One sequence is empty, and so shows each function's identity."""
    data = np.random.default_rng(0).choice(awkward(dtype), (7, 3, 67))
    build = Builder()
    x = build.input(Type(dtype, TIME, data.shape[1:]))
    outputs = [x.shift(1), x.apply(Place(Lattice(x.shape, (2, 1), 1), (75,)))]
    for function in ["max", "min"] if dtype == BOOL else ["add", "max", "min"]:
        outputs += [x.reduce(function, axes) for axes in ([0], [0, 1])]
        outputs += [x.reduce_rows(function, groups) for groups in (None, Owner(TIME))]
    program = build.finish(outputs)
    actual, expected = (
        Executable(program, backend=name)([data], over_time([5, 0, 2]))[0] for name in ("cuda", "reference")
    )
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_bool_is_carried_through_a_loop_and_updated(gpu):
    build = Builder()
    x = build.input(Type(BOOL, TIME, (3,)))
    seen = build.input(Type(BOOL, NONE, (3,)))
    parity = build.declare(x.type)
    build.define(parity, parity.shift(1).map("xor", x))
    program = build.finish([parity], {1: seen.map("or", x.reduce_rows("max"))})
    data = np.array([[1, 0, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0], [1, 0, 0]], bool)
    flags = np.array([0, 0, 1], bool)
    (actual,), _ = Executable(program, backend="cuda")([data, flags], over_time([5]))
    np.testing.assert_array_equal(actual, data.cumsum(0) % 2 == 1, strict=True)
    assert flags.tolist() == [True, False, True]


COUNT = 1 << 20
TENTHS = np.full(COUNT, 0.1, np.float32)


def assert_is_the_sum(actual, count):
    """Added one by one in float32, even a 256th of these terms is 4e-5 off."""
    np.testing.assert_allclose(actual, count * float(TENTHS[0]), rtol=1e-6)


@pytest.mark.parametrize("shape", [(COUNT, 1), (COUNT // 256, 256)], ids=str)
def test_a_long_sum_within_a_row(shape, gpu):
    assert_is_the_sum(compute(lambda x: x.sum([0]), TENTHS.reshape(shape), backend="cuda"), shape[0])


def test_a_long_sum_of_rows(gpu):
    geometry = Geometry({BATCH_SIZE: COUNT})
    actual = compute(lambda x: x.reduce_rows(), TENTHS, spaces=[BATCH], geometry=geometry, backend="cuda")
    assert_is_the_sum(actual, COUNT)


@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_a_long_sum_over_time(is_in_a_loop, gpu):
    def total(x):
        if is_in_a_loop:
            state = x.build.declare(x.type)
            x = state.shift(1).map("max", x)
            x.build.define(state, x)
        return x.reduce_rows("add", Owner(TIME))

    assert_is_the_sum(compute(total, TENTHS[:1000], spaces=[TIME], geometry=over_time([1000]), backend="cuda"), 1000)
