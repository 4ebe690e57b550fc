"""Solutions, factors, determinants and exponentials of the square matrices in the last two axes."""

from __future__ import annotations

import math

from plait._src.base.errors import ShapeError
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, Solve
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.ir.value import Value, add_all
from plait._src.tensor.logic import equal, stop_gradient, where
from plait._src.tensor.operands import broadcast_shapes, on_same_rows, positions, real, real_type, stacked
from plait._src.tensor.products import matmul
from plait._src.tensor.traits import public


def _square(x: Value) -> Value:
    if len(x.shape) < 2:
        raise ShapeError(f"a square matrix is needed, and this has shape {x.shape}")
    x.build.require(x.shape[-2], x.shape[-1], "a square matrix is needed, and this one is {} by {}")
    return real(x).reshape((*x.shape[:-1], x.shape[-2]))


def _identity(like: Value) -> Value:
    """One matrix of bools."""
    last = len(like.shape) - 1
    return equal(positions(like, last - 1), positions(like, last))


@public
def solve(matrix: Value, right: Value) -> Value:
    """The `x` for which `matmul(matrix, x)` is `right`.

    Args:
        matrix: A square matrix, or a stack of them in the last two axes. A singular one gives NaN, and no error.
        right: A vector, if it has one axis. Otherwise a matrix with a column for each system, or a stack of such
            matrices, which broadcasts against the other stack.

    Example:
        >>> P.linalg.solve([[2, 1], [0, 4]], [5, 12]).eval().tolist()
        [1.0, 3.0]
    """
    dtype = real_type(matrix, right)
    matrix, right = on_same_rows(_square(matrix.cast(dtype)), right.cast(dtype))
    size = matrix.shape[-1]
    if not right.shape:
        raise ShapeError("solve needs a vector or a matrix on the right, and is given a scalar")
    message = f"cannot solve shape {matrix.shape} for shape {right.shape}: {{}} is not {{}}"
    height = right.shape[0] if len(right.shape) == 1 else right.shape[-2]
    matrix.build.require(size, height, message)
    if len(right.shape) == 1:
        return solve(matrix, right.reshape((size, 1))).reshape(matrix.shape[:-1])
    stack = broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    right = right.reshape((*right.shape[:-2], size, right.shape[-1]))
    return stacked(matrix, stack).apply(Solve(), stacked(right, stack)).reshape((*stack, *right.shape[-2:]))


@public
def inv(matrix: Value) -> Value:
    """The inverse of a square `matrix`, or of each one in a stack. That of a singular matrix is NaN.

    To multiply by an inverse, `solve` is more exact.

    Example:
        >>> P.linalg.inv([[2, 4], [0, 4]]).eval().tolist()
        [[0.5, -0.5], [0.0, 0.25]]
    """
    matrix = _square(matrix)
    return solve(matrix, _identity(matrix))


@public
def cholesky(matrix: Value) -> Value:
    """The lower triangle `L` for which `matmul(L, L.T)` is the symmetric `matrix`, or that of each one in a stack.

    Only the matrix's lower triangle is read. One that is not positive definite gives NaN, and no error.

    Example:
        >>> P.linalg.cholesky([[4, 2], [2, 10]]).eval().tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """
    matrix = _square(matrix)
    return stacked(matrix, matrix.shape[:-2]).apply(Cholesky()).reshape(matrix.shape)


@public
def slogdet(matrix: Value) -> tuple[Value, Value]:
    """The determinant of a square `matrix`, or of each one in a stack, in a form that does not overflow.

    Returns:
        A function with two outputs: the sign of the determinant, and the natural logarithm of its magnitude. For a
        singular matrix they are 0 and minus infinity.

    Example:
        >>> sign, logarithm = P.linalg.slogdet([[0, 2], [4, 0]]).outputs
        >>> (sign * P.exp(logarithm)).eval().round(3).tolist()
        -8.0
    """
    stack = matrix.shape[:-2]
    both = stacked(_square(matrix), stack).apply(Determinant())
    sign = both.slice(axis=1, begin=0, end=1).reshape(stack)
    logarithm = both.slice(axis=1, begin=1, end=2).reshape(stack)
    return sign, logarithm


@public
def det(matrix: Value) -> Value:
    """The determinant of a square `matrix`, or of each one in a stack.

    It has derivatives at singular matrices too. Where it could overflow or underflow, use `slogdet`.

    Example:
        >>> P.linalg.det([[1, 2], [3, 4]]).eval().round(3).tolist()
        -2.0
    """
    value = _by_elimination(matrix)
    size = matrix.shape[-2]
    if size == 0:
        return value
    if isinstance(size, int) and size <= 3:
        expanded = _minor(_square(matrix), row=0, columns=list(range(size)))
        return with_tangent(value, same_tangent, expanded.reshape(value.shape))
    # Elimination's derivative divides by the pivots. The mean of two neighbours is off by the square of their distance.
    wide = _square(matrix).cast(FLOAT64)
    sign, _ = slogdet(stop_gradient(wide))
    is_singular = equal(sign, 0).reshape((*value.shape, 1, 1))
    nudge = where(is_singular, _nudge(stop_gradient(wide)), 0)
    mean = (_by_elimination(wide + nudge) + _by_elimination(wide - nudge)) * 0.5
    return with_tangent(value, same_tangent, mean.cast(value.dtype))


def _by_elimination(matrix: Value) -> Value:
    sign, logarithm = slogdet(matrix)
    return sign * logarithm.map("exp")


def _nudge(matrix: Value) -> Value:
    """A matrix without any pattern, whose rows are much smaller than those of this one."""
    last = len(matrix.shape) - 1
    noise = (positions(matrix, last - 1) + 1).map("mix", positions(matrix, last)).cast(FLOAT64) * 2.0**-31
    largest_in_row = matrix.map("abs").reduce("max", [-1])
    largest = matrix.map("abs").reduce("max", [-2, -1])
    scale = largest_in_row.select(largest_in_row, largest.select(largest, 1))
    return noise * (1e-7 * scale)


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


_PADE_DEGREE = 13
_PADE_REACH = 5.37
"""Up to this norm, the approximant of that degree is exact in double precision (Higham, 2005)."""
_MOST_SQUARINGS = 20
LARGEST_EXPONENT = _PADE_REACH * 2**_MOST_SQUARINGS


def _pade(matrix: Value) -> Value:
    """Padé's approximant of the exponential: (even + odd) / (even - odd), for the two parts of one polynomial."""
    degree = _PADE_DEGREE
    coefficients = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    identity = _identity(matrix).cast(FLOAT64)
    square = matmul(matrix, matrix)
    even_powers = [identity, square]
    while len(even_powers) <= degree // 2:
        even_powers.append(matmul(even_powers[-1], square))

    def in_even_powers(weights: list[float]) -> Value:
        return add_all(power * weight for power, weight in zip(even_powers, weights, strict=True))

    even = in_even_powers(coefficients[0::2])
    odd = matmul(matrix, in_even_powers(coefficients[1::2]))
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
