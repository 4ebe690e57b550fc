"""Bools and integers in compiled kernels, against NumPy."""

import itertools

import numpy as np
import pytest

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.primitives.maps import Cast, converted
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import BATCH, BOOL, ELEMENT_TYPES, FLOAT32, INT32, INT64, Type
from plait._src.engine.ir.value import concatenate
from support.programs import TIME, compute, over_time

EXACT_TYPES = (BOOL, INT32, INT64)


def awkward(dtype):
    if dtype == BOOL:
        return np.array([False, True, True])
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.5, -2.9, 2**31, -(2**31), 2**40, 2**63, -(2**64), np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, -1, 2, 7, -7, 256, limits.max // 2 + 1, limits.max, limits.max - 1, limits.min], dtype)


@pytest.mark.parametrize("dtype", EXACT_TYPES, ids=str)
def test_functions_are_exact(dtype, backend):
    functions = {name: function for name, function in FUNCTIONS.items() if dtype.kind in function.kinds}
    arguments = [x.reshape(1, -1) for x in np.meshgrid(*[awkward(dtype)] * 3)]

    def all_functions(x, *others):
        return concatenate([x.map(name, *others[: len(f.derivatives) - 1]) for name, f in functions.items()], 0)

    for (name, function), actual in zip(
        functions.items(), compute(all_functions, *arguments, backend=backend), strict=True
    ):
        with np.errstate(all="ignore"):
            expected = function.meaning(*arguments[: len(function.derivatives)]).astype(dtype)
        np.testing.assert_array_equal(actual, expected[0], err_msg=name, strict=True)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(ELEMENT_TYPES, 2)), ids=str)
def test_casts(source, target):
    x = awkward(source)
    np.testing.assert_array_equal(compute(lambda x: x.cast(target), x), converted(x, target), strict=True)


def test_two_casts_are_not_joined_if_the_first_loses_something():
    for source, middle, target in itertools.product(ELEMENT_TYPES, repeat=3):
        x = awkward(source)
        actual = compute(
            lambda x, a=middle, b=target: x.cast(a).reshape([x.shape[0], 1]).cast(b), x, backend="reference"
        )
        np.testing.assert_array_equal(actual[:, 0], converted(converted(x, middle), target), strict=True)


@pytest.mark.parametrize(
    ("dtype", "function"), [x for x in itertools.product(EXACT_TYPES, ["add", "max", "min"]) if x != (BOOL, "add")]
)
def test_reductions_and_shifts(dtype, function):
    x = np.random.default_rng(0).choice(awkward(dtype), (7, 3, 19))

    def reduced(x):
        within = concatenate([x.reduce(function, [0]), x.reduce(function, [1]).reshape([1, 3])], 1)
        across = concatenate([x.shift(1).slice(0, 0, 1), within], 1).reduce_rows(function, Owner(TIME))
        return concatenate([across, across.reduce_rows(function).broadcast_rows(BATCH)], 0)

    actual, expected = (
        compute(reduced, x, spaces=[TIME], geometry=over_time([5, 0, 2]), backend=name) for name in ("cpu", "reference")
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_large_int64_constant_is_exact(backend):
    large = 2**62 + 1
    assert compute(lambda x: x + large + x.iota(0), np.array([2, 2]), backend=backend).tolist() == [
        large + 2,
        large + 3,
    ]


def test_conditions_and_positions_leave_no_casts_behind():
    build = Builder()
    x = build.input(Type(FLOAT32, BATCH, (4, 4)))
    positive = x.sum([1]).map("greater", 0).cast(BOOL).broadcast_to(x.shape)
    down, across = (build.apply(Iota(x.shape, axis)).cast(INT64) for axis in (0, 1))
    below = down.map("greater", across).cast(BOOL)
    result = positive.cast(FLOAT32).select(below.cast(FLOAT32).select(x, 0), 1)
    program = optimize(build.finish([result]), Options())
    assert [node.primitive for node in program.nodes if isinstance(node.primitive, Cast)] == [Cast(FLOAT32)]
