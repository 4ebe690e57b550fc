"""Primitives on stacks of matrices, of shape (groups, height, width), where each row of a space has its own stack."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plait._src.engine.ir.primitives.base import Multilinear, Primitive, Site, expect
from plait._src.engine.ir.types import Array, Type

if TYPE_CHECKING:
    from plait._src.engine.ir.value import Value

MIRRORED = (0, 2, 1)
"""The order of axes that transposes each matrix of a stack."""


def _is_stack(x: Type) -> bool:
    return x.is_dense and len(x.shape) == 3 and x.dtype.kind == "f"


def _is_square(x: Type) -> bool:
    return _is_stack(x) and x.shape[1] == x.shape[2]


def _can_multiply(left: Type, right: Type) -> bool:
    if not (_is_stack(left) and _is_stack(right) and (left.dtype, left.space) == (right.dtype, right.space)):
        return False
    return left.shape[0] == right.shape[0] and left.shape[2] == right.shape[1]


@dataclass(frozen=True)
class RowProduct(Multilinear):
    """(groups, m, k) times (groups, k, n)."""

    def result_type(self, *operands: Type) -> Type:
        left, right = operands
        expect(_can_multiply(left, right), self, *operands)
        return left.with_shape((*left.shape[:2], right.shape[2]))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        return np.matmul(*operands)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        left, right = operands
        if position == 0:
            return cotangent.apply(RowProduct(), right.transpose(MIRRORED))
        return left.transpose(MIRRORED).apply(RowProduct(), cotangent)


@dataclass(frozen=True)
class Solve(Primitive):
    """The x for which matrix @ x = right, by elimination with partial pivoting. A pivot of 0 makes all of x NaN."""

    def result_type(self, *operands: Type) -> Type:
        matrix, right = operands
        expect(_is_square(matrix) and _can_multiply(matrix, right), self, *operands)
        return right

    def evaluate(self, site: Site, *operands: Array) -> Array:
        matrices, rights = operands
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(matrices, rights)
        is_singular = (np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        regular = np.where(is_singular, np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices)
        return np.where(is_singular, np.nan, np.linalg.solve(regular, rights))

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        of_matrix, of_right = tangents
        if of_matrix is not None:
            moved = of_matrix.apply(RowProduct(), result)
            of_right = -moved if of_right is None else of_right - moved
        assert of_right is not None
        return operands[0].apply(self, of_right)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        expect(position == 1, self, cotangent.type)
        return operands[0].transpose(MIRRORED).apply(self, cotangent)


@dataclass(frozen=True)
class Determinant(Primitive):
    """Of shape (groups, 2): the determinant's sign, and the logarithm of its magnitude. If that is NaN, both are."""

    def result_type(self, *operands: Type) -> Type:
        (matrix,) = operands
        expect(_is_square(matrix), self, matrix)
        return matrix.with_shape((matrix.shape[0], 2))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (matrices,) = operands
        sign, logarithm = np.linalg.slogdet(matrices)
        # Some builds of LAPACK take a NaN for a pivot of 0.
        is_nan = np.isnan(logarithm) | np.isnan(matrices).any(axis=(-2, -1))
        return np.where(is_nan[..., None], np.nan, np.stack([sign, logarithm], axis=-1))

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (matrix,) = operands
        (tangent,) = tangents
        assert tangent is not None
        unit = matrix.iota(1).map("equal", matrix.iota(2))
        inverse = matrix.apply(Solve(), unit)
        trace = (tangent * inverse.transpose(MIRRORED)).sum([1, 2])
        of_logarithm = trace.reshape((matrix.shape[0], 1))
        return of_logarithm.pad(axis=1, before=1, after=0)  # The sign's tangent is 0.


def _factors(matrices: Array) -> Array:
    """NumPy refuses a whole stack for the sake of one matrix."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrices)
    if matrices.ndim == 2:
        return np.full_like(matrices, np.nan)
    return np.stack([_factors(part) for part in matrices])


@dataclass(frozen=True)
class Cholesky(Primitive):
    """The lower triangle L for which L @ L.T is the symmetric matrix that has the operand's lower triangle.

    If that is not positive definite, all of L is NaN.
    """

    def result_type(self, *operands: Type) -> Type:
        (matrix,) = operands
        expect(_is_square(matrix), self, matrix)
        return matrix

    def evaluate(self, site: Site, *operands: Array) -> Array:
        factors = _factors(operands[0])
        has_nan = np.isnan(factors).any(axis=(-2, -1), keepdims=True)
        return np.where(has_nan, np.nan, factors)

    def jvp(self, result: Value, operands: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
        (tangent,) = tangents
        assert tangent is not None
        is_below = result.iota(1).map("greater", result.iota(2))
        on_diagonal = result.iota(1).map("equal", result.iota(2))
        symmetric = (is_below + on_diagonal).select(tangent, tangent.transpose(MIRRORED))
        halfway = result.apply(Solve(), symmetric)
        whitened = result.apply(Solve(), halfway.transpose(MIRRORED))
        lower = is_below.select(whitened, on_diagonal.select(0.5 * whitened, 0))
        return result.apply(RowProduct(), lower)
