"""Solving and factoring matrices. Where PyTorch has a code for a failure, it is 1 here, and the result is NaN."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src import tensor
from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.value import Value
from plait._src.tensor.linalg import LARGEST_EXPONENT
from plait._src.tensor.operands import positions
from plait._src.torch.operators.site import Rule, Site, are_equal


def matrix_of(at: Site, x: Value) -> Value:
    """The first argument, whose last two axes must not be the batch."""
    at.axes([-2, -1])
    return x


def transposed_if(is_wanted: bool, x: Value) -> Value:
    return tensor.swapaxes(x) if is_wanted else x


def _code(at: Site, has_failed: Value, fault: str, check_errors: bool) -> Value:
    if check_errors:
        at.context.forbid(has_failed, f"{at.title} is given a matrix that is {fault}", at.location)
    return has_failed


def _is_singular(matrix: Value) -> Value:
    return tensor.equal(tensor.slogdet(tensor.stop_gradient(matrix))[0], 0)


def _solved(matrix: Value, right: Value, left: bool) -> Value:
    """The x for which `matrix @ x` is `right`, or unless `left`, `x @ matrix`."""
    return transposed_if(not left, tensor.solve(transposed_if(not left, matrix), transposed_if(not left, right)))


def _solve(at: Site, matrix: Value, right: Value, left: bool = True, check_errors: bool = False) -> list[Value | None]:
    are_vectors = len(right.shape) == 1 or are_equal(at.example(1).shape, at.example().shape[:-1])
    if are_vectors:
        right = tensor.expand_dims(right, -1 if left else -2)
    solution = _solved(matrix_of(at, matrix), right, left).reshape(at.shape)
    return [solution, None, None, _code(at, _is_singular(matrix), "singular", check_errors)]


def _solve_triangular(
    at: Site, matrix: Value, right: Value, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    triangle = (tensor.triu if upper else tensor.tril)(matrix_of(at, matrix))
    if unitriangular:
        rank = len(matrix.shape)
        triangle = tensor.where(tensor.equal(positions(matrix, rank - 2), positions(matrix, rank - 1)), 1, triangle)
    return _solved(triangle, right, left)


def _inverse(at: Site, matrix: Value, check_errors: bool = False) -> list[Value]:
    return [tensor.inv(matrix_of(at, matrix)), _code(at, _is_singular(matrix), "singular", check_errors)]


def _symmetric_tangent(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    assert tangents[0] is not None
    return (tangents[0] + tensor.swapaxes(tangents[0])) * 0.5


def sharing_its_gradient(matrix: Value) -> Value:
    """PyTorch reads one triangle of a symmetric matrix, but shares the gradient between both."""
    return with_tangent(matrix, _symmetric_tangent, matrix)


def _cholesky(at: Site, matrix: Value, upper: bool = False, check_errors: bool = False) -> list[Value]:
    factor = tensor.cholesky(sharing_its_gradient(transposed_if(upper, matrix_of(at, matrix))))
    has_failed = tensor.any(tensor.isnan(factor), [-2, -1])
    return [transposed_if(upper, factor), _code(at, has_failed, "not positive definite", check_errors)]


def _cholesky_solve(at: Site, right: Value, factor: Value, upper: bool = False) -> Value:
    at.axis(-2)
    lower = tensor.tril(transposed_if(upper, factor))
    return tensor.solve(tensor.swapaxes(lower), tensor.solve(lower, right))


def _cholesky_inverse(at: Site, factor: Value, upper: bool = False) -> Value:
    identity = tensor.diag_embed(at.number(1).broadcast_to(factor.shape[-1:]))
    return _cholesky_solve(at, identity, matrix_of(at, factor), upper)


def _triangular_solve(
    at: Site, right: Value, matrix: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> list[Value]:
    at.axis(-2)
    return [
        _solve_triangular(at, transposed_if(transpose, matrix), right, upper != transpose, True, unitriangular),
        matrix,
    ]


def _matrix_exp(at: Site, matrix: Value) -> Value:
    norm = tensor.sum(tensor.absolute(matrix_of(at, matrix)), -2)
    is_too_large = tensor.logical_and(tensor.greater(norm, LARGEST_EXPONENT), tensor.isfinite(norm))
    complaint = f"{at.title} is given a matrix with a norm over {LARGEST_EXPONENT:.0f}, which is Plait's limit"
    at.context.forbid(is_too_large, complaint, at.location)
    return tensor.expm(matrix)


TAKING_FORMULAS = ("cholesky_solve", "cholesky_inverse")
"""Whether the triangle that they do not read has a gradient depends on the version of PyTorch."""

RULES: dict[str, Rule] = {
    "_linalg_solve_ex": _solve,
    "linalg_solve_triangular": _solve_triangular,
    "linalg_inv_ex": _inverse,
    "linalg_cholesky_ex": _cholesky,
    "cholesky": lambda at, matrix, upper=False: _cholesky(at, matrix, upper, check_errors=True)[0],
    "cholesky_solve": _cholesky_solve,
    "cholesky_inverse": _cholesky_inverse,
    "triangular_solve": _triangular_solve,
    "linalg_matrix_exp": _matrix_exp,
    "_linalg_slogdet": lambda at, matrix: [*tensor.slogdet(matrix_of(at, matrix)), None, None],
    "_linalg_det": lambda at, matrix: [tensor.det(matrix_of(at, matrix)), None, None],
}
