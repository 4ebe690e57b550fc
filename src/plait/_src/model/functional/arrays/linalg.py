"""`np.linalg`. Where NumPy raises `LinAlgError`, the result is NaN."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import (
    array,
    axes_of,
    call,
    expect_choice,
    real,
    traced,
    unified,
    whole,
)


class _Slogdet(NamedTuple):
    sign: Any
    logabsdet: Any


class _Eigh(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class _QR(NamedTuple):
    Q: Any
    R: Any


class _SVD(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def solve(a: Any, b: Any) -> Any:
    return call("solve", *unified(real(a), real(b)))


def inv(a: Any) -> Any:
    return call("inv", real(a))


def tensorsolve(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    return solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


def tensorinv(a: Any, ind: int = 2) -> Any:
    return inv(a.reshape(math.prod(a.shape[:ind]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


def det(a: Any) -> Any:
    return call("det", real(a))


def slogdet(a: Any) -> Any:
    return _Slogdet(*call("slogdet", real(a)))


def cholesky(a: Any, *, upper: bool = False) -> Any:
    return call("cholesky", real(a).mT).mT if upper else call("cholesky", real(a))


def eigh(a: Any, UPLO: str = "L") -> Any:
    expect_choice("eigh", "UPLO", UPLO, "L", "U")
    return _Eigh(*call("eigh", real(a) if UPLO == "L" else real(a).mT))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


def qr(a: Any, mode: str = "reduced") -> Any:
    expect_choice("qr", "mode", mode, "reduced", "r", "complete" if a.shape[-2] <= a.shape[-1] else "r")
    factors = _QR(*call("qr", real(a)))
    return factors.R if mode == "r" else factors


def svdvals(x: Any) -> Any:
    return call("svd", real(x))[1]


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(a)
    if a.shape[-2] != a.shape[-1]:
        expect_choice("svd of a matrix that is not square", "full_matrices", full_matrices, False)
    return _SVD(*call("svd", real(a)))


def pinv(a: Any, rcond: Any = None, *, rtol: Any = None) -> Any:
    return call("pinv", real(a), float(next((x for x in (rcond, rtol) if x is not None), 1e-15)))


def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """The residuals are there whenever `a` is tall, since their shape cannot depend on its rank."""
    a, b = unified(real(a), real(b))
    epsilon = float(np.finfo(a.dtype).eps)
    cutoff = epsilon * max(a.shape) if rcond is None else epsilon if rcond < 0 else rcond
    solution, values = pinv(a, cutoff) @ b, svdvals(a)
    residuals = np.atleast_1d(np.sum((a @ solution - b) ** 2, 0))
    return (
        solution,
        residuals if a.shape[0] > a.shape[1] else residuals[:0],
        np.sum(values > cutoff * values[0], dtype=np.int32),
        values,
    )


def matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"a square matrix is needed, and this has shape {a.shape}", at=user_location())
    n = whole(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def multi_dot(arrays: Any) -> Any:
    return functools.reduce(np.dot, map(array, arrays))


def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return call("vector_norm", real(x), ord, whole(axis), bool(keepdims))


def _matrix_norm(x: Any, order: Any) -> Any:
    if order in (None, "fro", "f"):
        return vector_norm(x, axis=(-2, -1))
    if order == "nuc":
        return np.sum(svdvals(x), -1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise ArgumentError(f"matrices have no norm of order {order!r}", at=user_location())
    candidates = svdvals(x) if abs(order) == 2 else np.sum(abs(x), -2 if abs(order) == 1 else -1)
    return (np.max if order > 0 else np.min)(candidates, -1)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = real(x)
    axes = axes_of(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"a norm is of one axis or two, not {len(axes)}", at=user_location())
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def cond(x: Any, p: Any = None) -> Any:
    if p is None or p == 2:
        values = svdvals(x)
        return values[..., 0] / values[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)


def matmul(x1: Any, x2: Any) -> Any:
    return np.matmul(x1, x2)


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return np.vecdot(np.moveaxis(traced(x1), axis, -1), np.moveaxis(traced(x2), axis, -1))


def outer(x1: Any, x2: Any) -> Any:
    return np.outer(x1, x2)


def cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return np.cross(x1, x2, axis=axis)


def tensordot(x1: Any, x2: Any, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)


def diagonal(x: Any, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


def matrix_transpose(x: Any) -> Any:
    return np.matrix_transpose(x)
