"""Solutions, factors, determinants and exponentials of the square matrices in the last two axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plait._src.base.errors import ShapeError
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, Solve
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value, add_all
from plait._src.tensor.logic import equal, stop_gradient, where
from plait._src.tensor.operands import broadcast_shapes, on_same_rows, positions, real, real_type
from plait._src.tensor.products import matmul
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
    """The determinant. It has derivatives at singular matrices too."""
    value, size = _by_elimination(matrix), matrix.shape[-2]
    if size == 0:
        return value
    if isinstance(size, int) and size <= 3:
        return with_tangent(value, same_tangent, _minor(_square(matrix), 0, list(range(size))).reshape(value.shape))
    # Elimination's derivative divides by the pivots. The mean of two neighbours is off by the square of their distance.
    wide = _square(matrix).cast(FLOAT64)
    is_singular = equal(slogdet(stop_gradient(wide))[0], 0).reshape((*value.shape, 1, 1))
    nudge = where(is_singular, _nudge(stop_gradient(wide)), 0)
    mean = (_by_elimination(wide + nudge) + _by_elimination(wide - nudge)) * 0.5
    return with_tangent(value, same_tangent, mean.cast(value.dtype))


def _by_elimination(matrix: Value) -> Value:
    sign, logarithm = slogdet(matrix)
    return sign * logarithm.map("exp")


def _nudge(matrix: Value) -> Value:
    """A matrix without any pattern, whose rows are much smaller than those of this one."""
    last = len(matrix.shape) - 1
    scatter = (positions(matrix, last - 1) + 1).map("mix", positions(matrix, last)).cast(FLOAT64) * 2.0**-31
    of_row, of_all = (matrix.map("abs").reduce("max", axes) for axes in ([-1], [-2, -1]))
    return scatter * (1e-7 * of_row.select(of_row, of_all.select(of_all, 1)))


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


_PADE_DEGREE, _PADE_REACH, _MOST_SQUARINGS = 13, 5.37, 20
"""Up to a norm of the second, the approximant of that degree is exact in double precision (Higham, 2005)."""
LARGEST_EXPONENT = _PADE_REACH * 2**_MOST_SQUARINGS


def _pade(matrix: Value) -> Value:
    """Padé's approximant of the exponential: (even + odd) / (even - odd), for the two parts of one polynomial."""
    degree, last = _PADE_DEGREE, len(matrix.shape) - 1
    coefficients = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [equal(positions(matrix, last - 1), positions(matrix, last)).cast(FLOAT64), matmul(matrix, matrix)]
    while len(powers) <= degree // 2:
        powers.append(matmul(powers[-1], powers[1]))
    even, odd = (add_all(p * c for p, c in zip(powers, coefficients[first::2], strict=True)) for first in (0, 1))
    odd = matmul(matrix, odd)
    return solve(even - odd, even + odd)


def expm(matrix: Value) -> Value:
    """The exponential, by scaling and squaring. It is NaN if a column's magnitudes add up to over `LARGEST_EXPONENT`.

    Every matrix pays for the most squarings that any could need, so this suits small ones.
    """
    matrix = _square(matrix)
    wide = matrix.cast(FLOAT64)
    norm = stop_gradient(wide).map("abs").sum([-2]).reduce("max", [-1])
    are_needed = [norm.map("greater", _PADE_REACH * 2**n) for n in range(_MOST_SQUARINGS)]
    scale = norm.map("less_equal", LARGEST_EXPONENT).select(1, math.nan)
    for is_needed in are_needed:
        scale = is_needed.select(scale * 0.5, scale)
    result = _pade(wide * scale)
    for is_needed in are_needed:
        factor = is_needed.select(result, 0)  # A square that is not used must not overflow into the derivative.
        result = is_needed.select(matmul(factor, factor), result)
    return result.cast(matrix.dtype)
