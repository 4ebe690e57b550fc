"""The tensor library as users see it. What its functions compute is tested in tests/tensor/test_library.py."""

import inspect
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import plait as P
from plait._src.formats.dictionary import read_dictionary, write_dictionary
from plait._src.model.graph.function import TensorLike
from plait._src.model.ops.library import call
from plait._src.model.ops.public import LINEAR_ALGEBRA, OPERATIONS
from plait._src.tensor import BY_NAME

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(3, 3)) + 3 * np.eye(3)
CALLS = {
    "cumsum": lambda M, x: M.cumsum(x, axis=1),
    "einsum": lambda M, x: M.einsum("ij,jk,k->i", x, MATRIX, x[0].reshape(3)),
    "where": lambda M, x: M.where(M.isfinite(M.log1p(x)), x, 7),
    "take": lambda M, x: M.take(x, [2, -3], 1),
    "take_along_axis": lambda M, x: M.take_along_axis(x.T, M.argsort(x), -1),
    "stack": lambda M, x: M.stack([x, M.tile(x, 1), MATRIX], 1),
    "solve": lambda M, x: M.linalg.solve(x + MATRIX, MATRIX) @ M.linalg.inv(x * 0 + MATRIX),
}


@pytest.mark.parametrize("name", CALLS)
def test_they_mean_what_numpys_do(name, tmp_path):
    x, data = P.input_variable((3, 3), np.float64), RNG.normal(size=(2, 3, 3))
    with np.errstate(invalid="ignore"):
        expected = [CALLS[name](np, sample) for sample in data]
    P.Function(lambda a: CALLS[name](P, a)).save(tmp_path / "unapplied")
    for y in CALLS[name](P, x), P.load_model(tmp_path / "unapplied")(x):
        np.testing.assert_allclose(y.eval(data), expected, rtol=1e-6, strict=True)


def test_each_has_a_signature_a_docstring_and_a_name():
    for name, function in (OPERATIONS | LINEAR_ALGEBRA).items():
        assert getattr(P if name in OPERATIONS else P.linalg, name) is function
        assert function.__doc__
        assert list(inspect.signature(function).parameters)[-1] == "name"
    assert P.gelu(P.input_variable(1), approximate=True, name="hidden").name == "hidden"


def test_signatures_show_the_types_that_users_pass():
    for function in (OPERATIONS | LINEAR_ALGEBRA).values():
        hints = typing.get_type_hints(function)
        assert list(hints) == [*inspect.signature(function).parameters, "return"]
        assert hints["return"] is P.Function
        assert not re.search(r"\b(Any|Value|Operand)\b", str(inspect.signature(function)))
    hints = typing.get_type_hints(P.put_along_axis)
    assert hints["x"] == hints["values"] == TensorLike
    assert typing.get_args(hints["combine"]) == ("set", "add", "multiply", "max", "min")


@pytest.mark.parametrize("name", BY_NAME)
def test_the_annotations_of_every_function_can_be_read(name):
    with pytest.raises(P.ArgumentError, match="missing a required argument"):
        call(name)


def test_a_new_operation_touches_one_file(tmp_path):
    shutil.copytree(Path(P.__file__).parent, tmp_path / "plait", ignore=shutil.ignore_patterns("*.cuh"))
    with (tmp_path / "plait" / "_src" / "tensor" / "activations.py").open("a", encoding="utf-8") as file:
        file.write("\n@public\n@elementwise\ndef cube(x: Value) -> Value:\n    return x * x * x\n")
    script = """
import plait as P
P.layers.Recurrence(lambda h, x: P.cube(h) + x)(P.sequence.input_variable(1, needs_gradient=True)).save("model")
assert P.load_model("model").grad([[2, 1]])[0].tolist() == [[13], [1]]
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_they_work_on_the_state_of_a_recurrence(backend):
    x, data = P.sequence.input_variable(3, np.float64), RNG.normal(size=(4, 3))
    y = P.layers.Recurrence(lambda h, x: P.tanh(P.matmul(MATRIX, P.sort(P.cumsum(h))) + x))(x)
    h = np.zeros(3)
    for frame, found in zip(data, y.eval([data])[0], strict=True):
        h = np.tanh(MATRIX @ np.sort(np.cumsum(h)) + frame)
        np.testing.assert_allclose(found, h)


def test_the_matrix_product_pairs_stacks_where_times_has_no_meaning(tmp_path):
    left, right = RNG.normal(size=(3, 5, 4)), RNG.normal(size=(3, 4, 2))
    y = P.Function(lambda a, b: a @ b)(P.constant(left), P.constant(right))
    y.save(tmp_path / "model")
    np.testing.assert_allclose([y.eval(), P.load_model(tmp_path / "model").eval()], [left @ right] * 2)
    assert (P.input_variable((3, 4)) @ right).shape == (2,)


def test_a_part_named_t_hides_the_transpose():
    part = P.parameter((2, 3), name="T")
    assert (part + 1).T is part
    assert (P.parameter((2, 3)) + 1).T.shape == part.T.shape == part.reshape(-1, 2).shape == (3, 2)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: P.cumsum(x, axis=3), "no axis 3"),
        (lambda x: P.cumsum(x, axis="last"), "cannot take 'last' as its axis"),
        (lambda x: P.cumsum(x, axis=x), "cannot take a variable as its axis"),
        (lambda x: P.cumsum(x, dim=0), "Its arguments are x, axis, reverse"),
        (lambda x: P.cumsum(x, x.dynamic_axes[0]), "axis of the shape"),
        (lambda x: P.stack(x, x), "as its axis"),
        (lambda x: P.linalg.inv(x), "square matrix"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake(P.input_variable(2))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("__import__", '[["os"], {}]'),
        ("checked_indices", '[[{"operand": 0}, 3, false, "{0.__class__}"], {}]'),
        ("exp", "[" * 100_000),
        ("exp", " " * 2**21),
        ("exp", "7"),
        ("exp", "[7, {}]"),
        ("exp", "[[], {}]"),
        ("exp", "[[2.0], {}]"),
        ("exp", '[[{"operand": 1}], {}]'),
        ("add", '[[{"operand": 0}, {"operand": 0}], {}]'),
        ("astype", '[[{"operand": 0}, "O"], {}]'),
        ("rint", '[[{"operand": 0}, 1000000000], {}]'),
        ("tile", '[[{"operand": 0}, [4000000000000000000]], {}]'),
        ("expand_dims", f'[[{{"operand": 0}}, {list(range(10_000))}], {{}}]'),
        ("pad", '[[{"operand": 0}, [[1, 2, 3]]], {}]'),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_call_in_a_file_is_refused(function, arguments, tmp_path):
    P.gelu(P.input_variable(2)).save(path := tmp_path / "model")
    model = read_dictionary(path)
    model["primitive_functions"][0]["attributes"] = {"function": function, "arguments": arguments}
    write_dictionary(model, path)
    with pytest.raises(P.PlaitError):
        P.load_model(path)
