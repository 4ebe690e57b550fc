import numpy as np
import pytest

from plait._src.engine.autodiff import jvp
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.types import INDEX
from support.programs import compute

ON_FLOATS = [name for name, function in FUNCTIONS.items() if "f" in function.kinds]
SPECIAL = [0, 1, -1, 0.5, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 88, 89, -87, -110, 709, 711, -750, 1e30, -1e30]


def operands(name, dtype):
    rng = np.random.default_rng(0)
    arity = len(FUNCTIONS[name].derivatives)
    ordinary = rng.normal(size=(arity, 3001)) * 10.0 ** rng.uniform(-4, 1.5, (arity, 3001))
    special = np.stack(np.meshgrid(*[SPECIAL] * arity)).reshape(arity, -1)
    return list(np.concatenate([ordinary, special], 1).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ON_FLOATS)
def test_functions_are_within_a_few_units_in_the_last_place(name, dtype):
    arguments = operands(name, dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name].meaning(*(x.astype(np.float64) for x in arguments)).astype(dtype)
    actual = compute(lambda x, *rest: x.map(name, *rest), *arguments)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).tiny)


@pytest.mark.parametrize("name", ON_FLOATS)
def test_each_derivative_matches_finite_differences(name):
    rng = np.random.default_rng(1)
    arity = len(FUNCTIONS[name].derivatives)
    point, direction = rng.uniform(0.1, 0.9, (arity, 50)), rng.normal(size=(arity, 50))
    if name in ("abs", "relu"):
        point -= 0.5

    def derivative(*values):
        xs, tangents = values[:arity], values[arity:]
        return jvp(xs[0].build, [xs[0].map(name, *xs[1:])], list(zip(xs, tangents, strict=True)))[0]

    above, below = (FUNCTIONS[name].meaning(*(point + h * direction)).astype(float) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(
        compute(derivative, *point, *direction, backend="reference"), (above - below) / 2e-6, atol=1e-7
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sigmoid_reaches_zero(dtype, backend):
    assert compute(lambda x: x.map("sigmoid"), np.array([-1e30, -np.inf], dtype), backend=backend).tolist() == [0, 0]


def test_a_cast_to_an_index_saturates(backend):
    x = np.array([2.9, -2.9, np.nan, 1e20, -np.inf], np.float32)
    assert compute(lambda x: x.cast(INDEX), x, backend=backend).tolist() == [2, -2, 0, 2**31 - 1, -(2**31)]
