"""Variables, axes, initializers, seeds and default options."""

import numpy as np
import pytest

import plait as P
from plait._src.model.graph.initializers import Seeds

SHAPE = (200, 300)


@pytest.fixture(autouse=True)
def own_seeds(monkeypatch):
    monkeypatch.setattr(Seeds, "current", 1)
    monkeypatch.setattr(Seeds, "are_fixed", False)


@pytest.mark.parametrize(
    ("initializer", "shape", "deviation", "bound"),
    [
        (P.uniform(3), SHAPE, 3**0.5, 3),
        (P.normal(2), SHAPE, 2, None),
        (P.truncated_normal(2), SHAPE, 2 * 0.8796, 4),
        (P.xavier(), SHAPE, (1 / 200) ** 0.5, (3 / 200) ** 0.5),
        (P.glorot_uniform(2), SHAPE, 2 * (2 / 500) ** 0.5, 2 * (6 / 500) ** 0.5),
        (P.glorot_normal(), SHAPE, (2 / 500) ** 0.5, None),
        (P.he_uniform(), SHAPE, (2 / 200) ** 0.5, (6 / 200) ** 0.5),
        (P.he_normal(P.DefaultParamInitScale, P.SentinelValueForInferParamInitRank), SHAPE, 0.1, None),
        (P.initializer_with_rank(P.he_normal(), 2), (50, 30, 40), 0.2, None),
        (P.initializer_with_rank(P.glorot_normal(), -1, 2), (80, 20, 5, 5), (2 / 2500) ** 0.5, None),
    ],
)
def test_spread(initializer, shape, deviation, bound):
    value = P.parameter(shape, initializer).value
    assert value.std() == pytest.approx(deviation, rel=0.02)
    assert abs(value.mean()) < 0.03 * deviation
    assert abs(value).max() > 3 * deviation if bound is None else abs(value).max() == pytest.approx(bound, rel=0.01)


def test_bilinear():
    kernel, ramp = P.parameter((2, 2, 4, 4), P.bilinear(4, 4)).value, np.array([0.25, 0.75, 0.75, 0.25])
    np.testing.assert_array_equal(kernel, np.multiply.outer(np.eye(2), np.outer(ramp, ramp)))
    assert P.parameter((1, 1, 3, 3), P.bilinear(3, 3)).value[0, 0, 1].tolist() == [0.5, 1, 0.5]
    with pytest.raises(P.ShapeError, match="bilinear needs"):
        P.parameter((2, 9), P.bilinear(3, 3))


def test_seeds():
    def draw(seed=P.SentinelValueForAutoSelectRandomSeed):
        return P.parameter(3, P.uniform(1, seed)).value.tolist()

    switches = P.cntk_py
    switches.reset_random_seed(5)
    assert [draw(), draw()] == [draw(5), draw(6)] != [draw(5)] * 2
    assert (switches.generate_random_seed(), switches.get_random_seed()) == (7, 8)
    switches.set_fixed_random_seed(9)
    switches.force_deterministic_algorithms()
    switches.always_allow_setting_default_device()
    assert draw() == draw() == draw(9)
    assert switches.is_random_seed_fixed() and switches.should_force_deterministic_algorithms()


def test_default_options_nest_and_may_be_limited():
    def layer(size=P.default_override_or(1)):  # noqa: B008
        return P.get_default_override(layer, size=size)

    with P.default_options(size=2, dtype=np.float64):
        with P.default_options_for(layer, size=3):
            assert (layer(), layer(4)) == (3, 4)
        with P.default_options_for([P.Parameter], size=5):
            assert layer() == 2
        assert {x.dtype for x in (P.input_variable(1), P.Parameter(1), P.Constant(1), P.sqrt(2))} == {np.float64}
    assert (layer(), P.input(1).dtype) == (1, np.float32)
    assert P.is_default_override(P.default_override_or(1)) and not P.is_default_override(1)
    with pytest.raises(TypeError, match="no argument 'width'"):
        P.get_default_override(layer, width=1)


def test_global_options(monkeypatch):
    monkeypatch.setattr("plait._src.model.graph.defaults._global_options", {})
    a, b = P.input_variable(2), P.input_variable((2, 2))
    assert (P.get_global_option("python_operand_order", "unset"), (a @ b).arguments) == ("unset", (a, b))
    P.set_global_option("python_operand_order", False)
    assert (a @ b).arguments == (b, a)


def test_record():
    record = P.variables.Record(x=1, values=2)
    assert (record.values, record["x"], record.updated_with(x=3).x, record.x) == (2, 1, 3, 1)
    with pytest.raises(AttributeError):
        record.x = 2


def test_kinds():
    variables = [P.Variable(2), P.parameter(2), P.constant(1, 2), P.placeholder(2), (P.input_variable(2) + 1).output]
    flags = [[x.is_input, x.is_parameter, x.is_constant, x.is_placeholder, x.is_output] for x in variables]
    np.testing.assert_array_equal(flags, np.eye(5))
    assert [x.has_batch_axis() + x.has_sequence_axis() for x in variables] == [2, 0, 0, 0, 1]
    assert [x.needs_gradient for x in variables] == [False, True, False, False, False]
    assert (variables[1].as_parameter(), variables[2].as_constant()) == (variables[1], variables[2])
    assert variables[4].owner.op_name == "Plus"
    with pytest.raises(TypeError, match="not a parameter"):
        variables[0].as_parameter()


def test_values_are_copies_of_one_shape():
    w = P.parameter(init=np.ones((2, 3)))
    w.value[:] = 5
    assert (w.asarray().sum(), w.dtype, P.Parameter(init=np.ones(2)).dtype) == (6, np.float64, np.float32)
    w.set_value(P.NDArrayView.from_dense(np.zeros((2, 3))))
    assert not w.value.any()
    with pytest.raises(P.ShapeError, match="Transpose it"):
        w.value = np.ones((3, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: P.input_variable(7.5), "whole number"),
        (lambda: P.input_variable(float("nan")), "whole number"),
        (lambda: P.input_variable(1, "text"), "float32 or float64"),
        (lambda: P.input_variable(1, np.float16), "float16 is not supported"),
        (lambda: P.parameter(2, P.glorot_uniform), "Call it"),
        (lambda: P.constant([[1], [1, 2]]), "regular array"),
        (lambda: P.uniform(0), "positive number"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(P.PlaitError, match=message):
        make()


def test_axes():
    axis = P.Axis
    batch, steps = axis.default_input_variable_dynamic_axes()
    assert (batch, steps) == (axis.default_batch_axis(), axis.default_dynamic_axis())
    kinds = [
        (x.is_static_axis, x.is_dynamic_axis, x.is_batch_axis, x.is_sequence_axis) for x in (axis(1), batch, steps)
    ]
    assert kinds == [(True, False, False, False), (False, True, True, False), (False, True, False, True)]
    assert (axis(-2).static_axis_index(), batch.is_ordered, repr(axis.all_axes())) == (-2, False, "Axis('AllAxes')")
    assert axis("a") == axis("a") != axis.new_unique_dynamic_axis("a") != axis.new_unique_dynamic_axis("a")
    assert len({axis.all_static_axes(), axis.all_axes(), axis.new_leading_axis()}) == 3
    assert P.placeholder().dynamic_axes == axis.unknown_dynamic_axes()


def test_numpy_takes_a_variable_for_one_element():
    assert np.zeros_like(P.parameter((2, 3))).tolist() == 0
