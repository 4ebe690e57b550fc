"""Eigenvalues, singular values, QR, and what follows from them. LAPACK computes the factors, outside the native loop.

As between PyTorch's own devices, the sign of an eigenvector or a singular vector may differ from PyTorch's.
"""

from __future__ import annotations

import numpy as np

from plait._src import tensor
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.linalg import matrix_of, sharing_its_gradient, transposed_if
from plait._src.torch.operators.site import Rule, Site, sizes


def _eigh(at: Site, matrix: Value, UPLO: str = "L", compute_v: bool = True) -> list[Value | None]:
    values, vectors = tensor.eigh(sharing_its_gradient(transposed_if(UPLO.upper() == "U", matrix_of(at, matrix))))
    return [values, vectors if compute_v else None]


def _completed(columns: Value) -> Value:
    """Orthonormal columns, with as many more as make a square. As in PyTorch, those are arbitrary and constant."""
    height, width = sizes(columns)[-2:]
    projection = tensor.stop_gradient(tensor.matmul(columns, tensor.swapaxes(columns)))
    return tensor.concatenate([columns, tensor.eigh(projection)[1].slice(-1, 0, height - width)], -1)


def _svd(
    at: Site, matrix: Value, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> list[Value | None]:
    u, values, vh = tensor.svd(matrix_of(at, matrix))
    if not compute_uv:
        return [None, values, None]
    return (
        [_completed(u), values, tensor.swapaxes(_completed(tensor.swapaxes(vh)))] if full_matrices else [u, values, vh]
    )


def _qr(at: Site, matrix: Value, mode: str = "reduced") -> list[Value | None]:
    height, width = sizes(matrix_of(at, matrix))[-2:]
    if mode == "complete" and height > width:
        raise at.refusal("complete factors of a tall matrix")
    q, r = tensor.qr(matrix)
    return [None if mode == "r" else q, r]


def _pinv(
    at: Site, matrix: Value, atol: Value | None = None, rtol: Value | None = None, hermitian: bool = False
) -> Value:
    """The default relative tolerance holds only where no absolute one is given."""
    floor = tensor.expand_dims(at.number(0 if atol is None else atol), -1)
    default = float(np.finfo(at.dtype).eps) * max(sizes(matrix_of(at, matrix))[-2:])
    if rtol is None:
        cutoff = tensor.where(tensor.greater(floor, 0), 0, at.number(default))
    else:
        cutoff = tensor.expand_dims(at.number(rtol), -1)
    if hermitian:
        matrix = tensor.tril(matrix) + tensor.swapaxes(tensor.tril(matrix, -1))
    return tensor.pinv(matrix, cutoff, floor)


TAKING_FORMULAS = ("linalg_pinv",)

RULES: dict[str, Rule] = {"_linalg_eigh": _eigh, "_linalg_svd": _svd, "linalg_qr": _qr, "linalg_pinv": _pinv}
