"""The functions of the tensor library in ONNX Runtime, against the reference back end."""

import numpy as np
import pytest
from export.agreement import RUNS_FLOAT64, session
from export.programs import export
from tensor.test_library import CASES, INDICES, ROWS, A, B, run

import plait as P
from plait import UnsupportedError
from plait._src import tensor as T
from plait._src.engine.autodiff import vjp
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.types import BATCH, NONE, Type

SHARED_GRADIENTS = ["take", "take_along_axis", "put max", "matmul of stacks", "cumsum", "solve", "cholesky"]


def in_both(call, folder, *arrays, spaces=None):
    """Each array has a leading axis of rows."""
    build, spaces = Builder(), spaces or [BATCH] * len(arrays)
    inputs = [build.input(Type(x.dtype, space, x.shape[1:])) for x, space in zip(arrays, spaces, strict=True)]
    result = call(*inputs).broadcast_rows(BATCH)
    export(build.finish([result]), folder / "model.onnx")
    feed = {f"x{n}": x[0] if spaces[n] == NONE else x for n, x in enumerate(arrays)}
    return session(folder / "model.onnx").run(None, feed)[0], run(build, [result], arrays)[0]


def assert_exact(call, folder, *arrays):
    np.testing.assert_array_equal(*in_both(call, folder, *(np.stack([x] * ROWS) for x in arrays)), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_values(name, tmp_path):
    for dtype in (np.float32, np.float64)[: 1 + RUNS_FLOAT64]:
        found, wanted = in_both(CASES[name][0], tmp_path, A.astype(dtype), B.astype(dtype), INDICES)
        np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", SHARED_GRADIENTS)
def test_gradients_of_shared_operands(name, tmp_path):
    def gradient(a, b, i):
        loss = T.sin(CASES[name][0](a, b, i)).total()
        return vjp(a.build, [(loss, loss.full(1))], [a])[0]

    arrays = np.float32(A[:1]), np.float32(B), INDICES
    np.testing.assert_allclose(*in_both(gradient, tmp_path, *arrays, spaces=[NONE, BATCH, BATCH]), 2e-3, 1e-4)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "name",
    [
        "add",
        "multiply",
        "fmod",
        "remainder",
        "floor_divide",
        "maximum",
        "minimum",
        "less",
        "equal",
        "bitwise_or",
        "bitwise_xor",
    ],
)
def test_integers_are_exact_and_wrap(name, dtype, tmp_path):
    limits = np.iinfo(dtype)
    numbers = np.array([0, 1, -1, 7, -7, 2**31 - 1, limits.max // 3, limits.max // 2**31 * 2**30, limits.min], dtype)
    assert_exact(T.BY_NAME[name], tmp_path, *np.meshgrid(numbers, numbers))


@pytest.mark.parametrize("name", ["sum", "max", "min", "cumsum", "sort", "argmax"])
def test_large_integers_along_an_axis(name, tmp_path):
    numbers = np.array([5, 2**31, 3, 2**32 - 1, 2**53 + 1, 2**53 + 2**31, -(2**60) - 1, 0, 1])
    assert_exact(lambda x: T.BY_NAME[name](x, axis=1), tmp_path, np.stack([numbers, numbers % 2**32]))


@pytest.mark.parametrize(
    "call",
    [T.less, T.equal, T.maximum, T.logical_xor, lambda x, y: T.where(x, y, x), lambda x, y: T.pad(x, [(1, 2)] * 2)],
)
def test_bools(call, tmp_path):
    assert_exact(call, tmp_path, *np.meshgrid([False, True], [False, True]))


@pytest.mark.parametrize("function", [T.log1p, T.expm1])
def test_small_values_keep_their_digits(function, tmp_path):
    x = np.float32([[1e-30, 1e-8, 1e-5, 0.01, 1, 30, 0, np.inf]]) * np.float32([[1], [-1]])
    np.testing.assert_allclose(*in_both(function, tmp_path, x), rtol=1e-6)


def test_elu_keeps_its_digits(tmp_path):
    P.elu(P.input_variable(1, name="x")).save(tmp_path / "elu.onnx", P.ModelFormat.ONNX, dynamic=True)
    (found,) = session(tmp_path / "elu.onnx").run(None, {"x": np.float32([[-1e-8]])})
    np.testing.assert_allclose(found, -1e-8, rtol=1e-6)


@pytest.mark.parametrize("function", [T.inv, T.det, T.cholesky])
def test_a_singular_matrix(function, tmp_path):
    assert_exact(function, tmp_path, np.float32([[1, 2], [2, 4]]))


def test_a_matrix_of_a_free_size_is_refused(tmp_path):
    build, size = Builder(), Symbol("size").size
    inverse = T.inv(build.input(Type(A.dtype, BATCH, (size, size))))
    with pytest.raises(UnsupportedError, match="solving or factoring a matrix whose size is free"):
        export(build.finish([inverse]), tmp_path / "model.onnx")


@pytest.mark.parametrize("space", [NONE, BATCH])
def test_an_index_out_of_range_fails(space, tmp_path):
    with pytest.raises(Exception, match="out of data bounds"):
        in_both(T.take, tmp_path, A, INDICES + 12, spaces=[space, BATCH])
