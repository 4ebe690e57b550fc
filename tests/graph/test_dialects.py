"""Plait's arithmetic beside CNTK's, and which of the two a graph gets."""

import importlib
import inspect
import math
import pickle
import pkgutil

import numpy as np
import pytest

import cntk
import plait as P

INF, NAN = math.inf, math.nan


def reloaded(function, tmp_path):
    function.save(tmp_path / "model")
    return P.load_model(tmp_path / "model")


def value_and_gradient(y, values):
    (x,) = y.arguments
    gradient, value = y.grad({x: np.array([values], "f")}, [x], [y.output])
    return np.ravel(value), np.ravel(gradient)


@pytest.mark.parametrize(
    ("build", "values", "expected", "gradient"),
    [
        (P.log, [-1, 0, 2], [NAN, -INF, math.log(2)], [-1, INF, 0.5]),
        (P.sqrt, [-1, 0, 4], [NAN, 0, 2], [NAN, INF, 0.25]),
        (P.reciprocal, [0, 2], [INF, 0.5], [-INF, -0.25]),
        (lambda x: x / x, [41, 1e30], [1, 1], [0, 0]),
        (P.round, [-1.5, 0.49999997, 0.5, 2**23 + 1, INF], [-1, 0, 1, 2**23 + 1, INF], [0] * 5),
        (P.elu, [-1e-8], [-1e-8], [1]),
        (lambda x: P.element_max(x, 1), [NAN, 1, 2], [NAN, 1, 2], [1, 0.5, 1]),
        (lambda x: P.element_min(1, x), [NAN, 1, 2], [NAN, 1, 1], [1, 0.5, 0]),
        (lambda x: P.clip(x, 1, 2), [0, 1, 1.5, NAN], [1, 1, 1.5, NAN], [0, 0.5, 1, 1]),
        (lambda x: P.element_or(x, [1, 0]), [NAN, NAN], [1, 0], [0, 0]),
        (lambda x: P.element_or([1, 0], x), [NAN, NAN], [1, 0], [0, 0]),
        (P.element_not, [NAN, 1], [1, 0], [0, 0]),
        (P.argmax, [1, NAN, 5], [1], [0, 0, 0]),
        (P.reduce_max, [5, 1, 5], [5], [0.5, 0, 0.5]),
        (lambda x: P.reduce_min(x, P.Axis.all_axes()), [1, 1, 5], [1], [0.5, 0.5, 0]),
        (lambda x: P.sequence.reduce_max(P.to_sequence(x)), [5, 1, 5], [5], [0.5, 0, 0.5]),
        (P.reduce_prod, [-2, 0, 3], [0], [0, -6, 0]),
        (P.reduce_l2, [0, 0], [0], [0, 0]),
        (lambda x: P.layers.LayerNormalization(epsilon=0.5)(x)[0], [0, 0], [0], [1, -1]),
        (lambda x: P.mean_variance_normalization(x, 0.5)[0], [0, 0], [0], [1, -1]),
        (lambda x: P.cosine_distance(x * 1e30, [1e-30, 0]), [3, 4], [0.6], [0.128, -0.096]),
        (lambda x: P.fmeasure(x, [0, 0]), [0, 0], [1], [0, 0]),
        (lambda x: P.cross_entropy_with_softmax(x, [0, 1, 0]), [0, 0, -INF], [math.log(2)], [0.5, -0.5, 0]),
        (lambda x: P.cross_entropy_with_softmax(x, [0, 0]), [1, 2], [0], [0, 0]),
        (lambda x: P.cross_entropy_with_softmax(x, [3, 0]), [0, 0], [3 * math.log(2)], [-1.5, 1.5]),
    ],
)
def test_plaits_edges(backend, build, values, expected, gradient, tmp_path):
    y = build(P.input_variable(len(values), needs_gradient=True))
    for each in y, reloaded(y, tmp_path):
        found = value_and_gradient(each, values)
        np.testing.assert_allclose(found[0], expected, rtol=1e-7 if max(values) > 2**23 else 1e-6)
        np.testing.assert_allclose(found[1], gradient, rtol=1e-5, atol=1e-8)


def test_blended_batch_normalization_has_a_true_gradient():
    x, data = P.input_variable(2, np.float64, needs_gradient=True), np.random.default_rng(0).normal(size=(4, 2))
    with P.default_options(dtype=np.float64):
        y = P.sin(P.layers.BatchNormalization(normalization_time_constant=5, blend_time_constant=3)(x))
    y.grad({x: data * 3})

    def trial(data):
        fresh = y.clone("clone")
        return fresh.grad(data, outputs=fresh.outputs)

    direction = np.arange(8.0).reshape(4, 2)
    slope = (trial(data + 1e-6 * direction)[1] - trial(data - 1e-6 * direction)[1]).sum() / 2e-6
    assert (trial(data)[0] * direction).sum() == pytest.approx(slope, rel=1e-5)


SCRIPTS = [
    "x = M.input_variable(1); y = 1 / x",
    "x = M.input_variable(1); y = np.ones(1, 'f') / M.tanh(x)",
    "x = M.input_variable(1); y = M.Function(lambda a: 1 / a)(x)",
    "x = M.input_variable(1); p = M.placeholder(); y = (1 / p).replace_placeholder(x)",
    "x = M.input_variable(1); y = 1 / M.layers.Dense(1)(x)",
    "x = M.input_variable(1); y = M.layers.LayerNormalization(epsilon=0)(x)",
    "x = M.sequence.input_variable(1); y = M.layers.Recurrence(lambda h, x: 1 / (h + x))(x)",
    "x = M.Variable(1); y = 1 / x",
    "y = M.Function(lambda a: 1 / a); y.update_signature(1)",
    "y = M.Function.with_signature(M.layers.Tensor[1])(lambda a: 1 / a)",
    "y = M.Function.with_signature(M.layers.Sequence[M.layers.Tensor[1]])(lambda a: 1 / a)",
    "y = M.Function.with_signature(float)(lambda a: 1 / a)",
    "y = M.constant(1) / M.parameter(1)",
    "y = M.Constant(1) / M.Parameter(1)",
    "y = M.plus(1, 2) / 0",
    "y = M.random.uniform(1) / 0",
]


def run(script):
    names = {"np": np}
    exec(script, names)
    return names["y"]


def gives_cntks_zero(y):
    return np.ravel(y.eval({x: np.zeros((1, 1), "f") for x in y.arguments})).item() == 0


@pytest.mark.parametrize("module", ["cntk", "plait"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gets_the_numbers_of_the_module_that_it_imports(module, script, tmp_path):
    y = run(f"import {module} as M\n{script}")
    for each in y, y.clone("clone"), y.clone("freeze"), reloaded(y, tmp_path):
        assert gives_cntks_zero(each) == (module == "cntk")


def test_a_function_has_its_modules_dialect_and_an_operator_its_operands(tmp_path):
    ours, theirs = P.input_variable(1), cntk.input_variable(1)
    assert gives_cntks_zero(cntk.reciprocal(ours))
    assert not gives_cntks_zero(P.reciprocal(theirs))
    assert gives_cntks_zero(1 / P.layers.Dense(1)(theirs))
    assert gives_cntks_zero(cntk.Function.with_signature(cntk.layers.Tensor[1])(lambda a: 1 / a))
    assert not gives_cntks_zero(theirs / ours)
    unapplied = reloaded(P.Function(lambda a: 1 / a), tmp_path)
    assert gives_cntks_zero(unapplied(theirs))
    assert not gives_cntks_zero(unapplied(ours))
    assert gives_cntks_zero(1 / reloaded(theirs * 2, tmp_path))


def test_cntk_has_no_integers():
    made = cntk.input_variable(1, np.int64), cntk.constant(1, dtype=int), cntk.cast(cntk.input_variable(1), np.int32)
    assert {x.dtype for x in made} == {np.float32}
    assert run("from cntk import *\ny = Constant(1, dtype=int)").dtype == np.float32


def test_the_modules_share_their_classes_but_not_the_new_names():
    assert (cntk.Function, cntk.Variable, cntk.layers.Dense) == (P.Function, P.Variable, P.layers.Dense)
    assert {"where", "sort", "stack", "linalg"}.isdisjoint(cntk.__all__)
    assert pickle.loads(pickle.dumps(cntk.log)) is cntk.log


def test_no_module_of_cntk_exports_plaits_version_of_a_function():
    own = [x for module in (cntk, cntk.sequence, cntk.random) for x in vars(module).values() if inspect.isfunction(x)]
    own = {inspect.unwrap(x): x for x in own if x.__module__.startswith("plait._src.cntk.dialect")}
    for found in pkgutil.walk_packages(cntk.__path__, "cntk."):
        for name, x in vars(importlib.import_module(found.name)).items():
            if inspect.isfunction(x):
                assert own.get(inspect.unwrap(x), x).__module__ == x.__module__, f"{found.name}.{name}"


def nested(M):
    return M.layers.Recurrence(lambda h, x: h + M.layers.Recurrence(M.plus)(x))(M.sequence.input_variable(1))


def by_position(M):
    a, b = M.input_variable(1), M.input_variable(1)
    return (b - a)([[1]], [[2]])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda M: M.squared_error(M.input_variable((5, 1)), M.input_variable(5)), r"\(5, 1\) and \(5,\)"),
        (lambda M: M.Function(M.squared_error)(M.input_variable(5), M.input_variable((5, 1))), "each element"),
        (lambda M: M.binary_cross_entropy(M.input_variable((5, 1)), M.input_variable(5)), "each element"),
        (lambda M: M.fmeasure(M.input_variable((5, 1)), M.input_variable((1, 5))), "each element"),
        (lambda M: M.weighted_binary_cross_entropy(np.ones((5, 1)), np.ones((5, 1)), np.ones(5)), "each element"),
        (lambda M: M.classification_error(np.ones((5, 1, 3)), np.ones((5, 3))), "each element"),
        (lambda M: M.binary_cross_entropy(M.input_variable(2), [1, 0]).eval([[0.5, 1.1]]), "probabilities"),
        (lambda M: M.weighted_binary_cross_entropy(M.input_variable(1), 1, 1).eval([[-0.1]]), "probabilities"),
        (lambda M: M.fmeasure(M.input_variable(2), [1, 0]).eval([[0.5, 3]]), "probabilities"),
        (nested, "do not nest"),
        (by_position, "in doubt"),
    ],
)
def test_what_is_never_meant_is_refused_but_not_to_cntks_scripts(backend, mistake, words):
    with pytest.raises(P.PlaitError, match=words) as caught:
        mistake(P)
    assert caught.value.at is None or caught.value.at.file == __file__
    mistake(cntk)


def test_a_cell_may_read_a_recurrence_from_outside():
    x = P.sequence.input_variable(1)
    total = P.layers.Fold(P.plus)(x)
    y = P.layers.Recurrence(lambda h, frame: h + frame * total)(x)
    assert y.eval([[1, 2]])[0].ravel().tolist() == [3, 9]
