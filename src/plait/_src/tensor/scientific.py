"""Factors of the matrices in the last two axes. They run on the host.

Where two eigenvalues or singular values are equal, their vectors have no derivative, and it is NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from plait._src.base.errors import ShapeError
from plait._src.engine.autodiff.custom import TangentRule, with_tangent
from plait._src.engine.ir.primitives.scientific import Factors
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.value import Operand, Value
from plait._src.tensor.linalg import solve
from plait._src.tensor.logic import equal, greater, stop_gradient, where
from plait._src.tensor.operands import known_size, positions, real
from plait._src.tensor.products import matmul
from plait._src.tensor.series import unary_rule
from plait._src.tensor.shapes import diagonal, expand_dims, swapaxes, tril, triu

_Tangents = Callable[[Value, Value], Sequence[Value]]
"""From a matrix and its tangent, to the tangent of each of its factors."""


def _sides(matrix: Value, operation: str) -> tuple[int, int]:
    if len(matrix.shape) < 2:
        raise ShapeError(f"{operation} needs a matrix, and is given shape {matrix.shape}")
    return known_size(matrix.shape[-2], operation), known_size(matrix.shape[-1], operation)


@functools.cache
def _rule(tangents_of: _Tangents, position: int) -> TangentRule:
    @unary_rule
    def rule(factor: Value, matrix: Value, tangent: Value) -> Value:
        return tangents_of(matrix, tangent)[position]

    return rule


def _factors(kind: str, matrix: Value, shapes: tuple[Shape, ...], tangents_of: _Tangents) -> list[Value]:
    flat = matrix.apply(Factors(kind, shapes))
    factors = []
    for position, shape in enumerate(shapes):
        begin = sum(map(volume, shapes[:position]))
        factor = flat.slice(-1, begin, begin + volume(shape)).reshape((*matrix.shape[:-2], *shape))
        factors.append(with_tangent(factor, _rule(tangents_of, position), matrix))
    return factors


def _over_gaps(matrix: Value, values: Value) -> Value:
    """Each element over its column's value less its row's, and 0 on the diagonal."""
    last = len(matrix.shape) - 1
    on_diagonal = equal(positions(matrix, last - 1), positions(matrix, last))
    gaps = where(on_diagonal, 1, expand_dims(values, -2) - expand_dims(values, -1))
    return matrix * where(on_diagonal, 0, 1 / gaps)


def _of_eigh(matrix: Value, tangent: Value) -> Sequence[Value]:
    values, vectors = eigh(matrix)
    rotated = matmul(swapaxes(vectors), matmul(tril(tangent) + swapaxes(tril(tangent, -1)), vectors))
    return diagonal(rotated, axis1=-2, axis2=-1), matmul(vectors, _over_gaps(rotated, values))


def eigh(matrix: Value) -> tuple[Value, Value]:
    """The rising eigenvalues, and the eigenvectors as columns, of the symmetric matrix with this lower triangle."""
    height, width = _sides(matrix, "eigh")
    if height != width:
        raise ShapeError(f"a square matrix is needed, and this one is {height} by {width}")
    values, vectors = _factors("eigh", real(matrix), ((width,), (width, width)), _of_eigh)
    return values, vectors


def _of_qr(matrix: Value, tangent: Value) -> Sequence[Value]:
    q, r = qr(matrix)
    scaled = swapaxes(solve(swapaxes(r), swapaxes(tangent)))
    within = matmul(swapaxes(q), scaled)
    turn = tril(within, -1) - swapaxes(tril(within, -1))
    return scaled + matmul(q, turn - within), matmul(within - turn, r)


def qr(matrix: Value) -> tuple[Value, Value]:
    """Orthonormal columns and an upper triangle, as NumPy's reduced form has them."""
    height, width = _sides(matrix, "qr")
    if height < width:
        q, _ = qr(matrix.slice(-1, 0, height))
        return q, triu(matmul(swapaxes(q), matrix))
    q, r = _factors("qr", real(matrix), ((height, width), (width, width)), _of_qr)
    return q, r


def _of_svd(matrix: Value, tangent: Value) -> Sequence[Value]:
    u, values, vh = svd(matrix)
    height, width = _sides(matrix, "svd")
    by_row, by_column = expand_dims(values, -1), expand_dims(values, -2)
    from_right = matmul(tangent, swapaxes(vh))
    from_left = matmul(swapaxes(u), tangent)
    rotated = matmul(swapaxes(u), from_right)
    scaled_columns = rotated * by_column
    scaled_rows = rotated * by_row
    left = _over_gaps(scaled_columns + swapaxes(scaled_columns), values * values)
    right = _over_gaps(scaled_rows + swapaxes(scaled_rows), values * values)
    of_u = matmul(u, left)
    of_vh = matmul(swapaxes(right), vh)
    if height > width:
        of_u = of_u + (from_right - matmul(u, rotated)) / by_column
    if height < width:
        of_vh = of_vh + (from_left - matmul(rotated, vh)) / by_row
    return of_u, diagonal(rotated, axis1=-2, axis2=-1), of_vh


def svd(matrix: Value) -> tuple[Value, Value, Value]:
    """As NumPy's without `full_matrices`."""
    height, width = _sides(matrix, "svd")
    count = min(height, width)
    u, values, vh = _factors("svd", real(matrix), ((height, count), (count,), (count, width)), _of_svd)
    return u, values, vh


@unary_rule
def _of_pinv(inverse: Value, matrix: Value, tangent: Value) -> Value:
    turned = swapaxes(tangent)
    outside_range = matmul(matmul(inverse, swapaxes(inverse)), turned - matmul(matmul(turned, matrix), inverse))
    spread = matmul(turned, swapaxes(inverse))
    in_kernel = spread - matmul(inverse, matmul(matrix, spread))
    return matmul(in_kernel - matmul(inverse, tangent), inverse) + outside_range


def pinv(matrix: Value, cutoff: Operand = 1e-15, floor: Operand = 0) -> Value:
    """The pseudo-inverse, without singular values up to `cutoff` times the largest, or up to `floor`.

    Its derivative keeps the rank.
    """
    matrix = real(matrix)
    u, values, vh = svd(stop_gradient(matrix))
    threshold = (values.reduce("max", [-1]) * cutoff).map("max", floor)
    reciprocals = where(greater(values, threshold), 1 / values, 0)
    return with_tangent(matmul(swapaxes(vh) * expand_dims(reciprocals, -2), swapaxes(u)), _of_pinv, matrix)
