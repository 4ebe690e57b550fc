"""Solving and factoring the square matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.errors import ShapeError
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, Solve
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.value import Value, add_all
from plait._src.tensor.logic import equal
from plait._src.tensor.operands import broadcast_shapes, on_same_rows, positions, real, real_type
from plait._src.tensor.traits import public


def _square(x: Value) -> Value:
    if len(x.shape) < 2:
        raise ShapeError(f"a square matrix is needed, and this has shape {x.shape}")
    x.build.require(x.shape[-2], x.shape[-1], "a square matrix is needed, and this one is {} by {}")
    return real(x).reshape((*x.shape[:-1], x.shape[-2]))


def _stacked(x: Value, stack: Sequence[Extent]) -> Value:
    return x.broadcast_to((*stack, *x.shape[-2:])).reshape((volume(stack), *x.shape[-2:]))


@public
def solve(matrix: Value, right: Value) -> Value:
    """The `x` for which `matmul(matrix, x)` is `right`: a vector, or matrices. A singular matrix gives NaN."""
    dtype = real_type(matrix, right)
    matrix, right = on_same_rows(_square(matrix.cast(dtype)), right.cast(dtype))
    size = matrix.shape[-1]
    if not right.shape:
        raise ShapeError("solve needs a vector or a matrix on the right, and is given a scalar")
    message = f"cannot solve shape {matrix.shape} for shape {right.shape}: {{}} is not {{}}"
    matrix.build.require(size, right.shape[-2:][0], message)
    if len(right.shape) == 1:
        return solve(matrix, right.reshape((size, 1))).reshape(matrix.shape[:-1])
    stack = broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    right = right.reshape((*right.shape[:-2], size, right.shape[-1]))
    return _stacked(matrix, stack).apply(Solve(), _stacked(right, stack)).reshape((*stack, *right.shape[-2:]))


@public
def inv(matrix: Value) -> Value:
    """The inverse. That of a singular matrix is NaN."""
    matrix = _square(matrix)
    last = len(matrix.shape) - 1
    return solve(matrix, equal(positions(matrix, last - 1), positions(matrix, last)))


@public
def cholesky(matrix: Value) -> Value:
    """The lower triangle `L` for which `matmul(L, L.T)` is a symmetric matrix, of which only that triangle is read.

    One that is not positive definite gives NaN.
    """
    matrix = _square(matrix)
    return _stacked(matrix, matrix.shape[:-2]).apply(Cholesky()).reshape(matrix.shape)


@public
def slogdet(matrix: Value) -> tuple[Value, Value]:
    """Two outputs: the sign of the determinant, and the logarithm of its magnitude."""
    stack = matrix.shape[:-2]
    both = _stacked(_square(matrix), stack).apply(Determinant())
    return both.slice(1, 0, 1).reshape(stack), both.slice(1, 1, 2).reshape(stack)


@public
def det(matrix: Value) -> Value:
    """The determinant. Its derivative at a singular matrix of over three rows is NaN."""
    sign, logarithm = slogdet(matrix)
    value = sign * logarithm.map("exp")
    size = matrix.shape[-2]
    if not isinstance(size, int) or not 1 <= size <= 3:
        return value
    expanded = _minor(_square(matrix), 0, list(range(size)))
    return with_tangent(value, same_tangent, expanded.reshape(value.shape))


def _minor(matrix: Value, row: int, columns: list[int]) -> Value:
    """The determinant of these columns, from `row` down, by an expansion in which nothing divides."""
    last = len(matrix.shape) - 1
    terms = []
    for place, column in enumerate(columns):
        term = matrix.slice(last - 1, row, row + 1).slice(last, column, column + 1)
        if others := [x for x in columns if x != column]:
            term = term * _minor(matrix, row + 1, others)
        terms.append(-term if place % 2 else term)
    return add_all(terms)
