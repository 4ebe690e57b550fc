"""The functions of NumPy's that make new arrays, or describe one. Those such as `zeros` arrive if they have `like`."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.model.functional.arrays import operands
from plait._src.model.functional.arrays.operands import call, expect_choice, sizes, traced, unified


def shape(a: Any) -> Any:
    return a.shape


def ndim(a: Any) -> Any:
    return a.ndim


def size(a: Any, axis: int | None = None) -> Any:
    return a.size if axis is None else a.shape[axis]


def result_type(*arrays_and_dtypes: Any) -> Any:
    return operands.result_type(*arrays_and_dtypes)


def diag_indices_from(arr: Any) -> Any:
    return np.diag_indices_from(np.broadcast_to(0, arr.shape))


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    return np.tril_indices_from(np.broadcast_to(0, arr.shape), k)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    return np.triu_indices_from(np.broadcast_to(0, arr.shape), k)


def iscomplexobj(x: Any) -> bool:
    return False


def isrealobj(x: Any) -> bool:
    return True


def iscomplex(x: Any) -> Any:
    return np.zeros(x.shape, bool)[()]


def isreal(x: Any) -> Any:
    return np.ones(x.shape, bool)[()]


def imag(val: Any) -> Any:
    return zeros_like(val)


def copy(a: Any, order: str = "K") -> Any:
    return traced(a)


def array(object: Any, dtype: Any = None) -> Any:
    return traced(object, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return call("broadcast_to", traced(fill_value, dtype), sizes(shape))


def zeros(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1.0, dtype)


def empty(shape: Any, dtype: Any = None) -> Any:
    return zeros(shape, dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: str = "C") -> Any:
    return traced(np.eye(N, M, k, dtype))


def identity(n: int, dtype: Any = None) -> Any:
    return traced(np.identity(n, dtype))


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


def empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return zeros_like(prototype, dtype, shape=shape)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = map(operands.real, unified(start, stop))
    span, intervals = stop - start, num - 1 if endpoint else num
    shares = np.linspace(0, 1, num, endpoint, dtype=span.dtype).reshape(-1, *[1] * span.ndim)
    points = np.moveaxis(np.where(shares == 1, stop, start + shares * span), 0, axis)
    if dtype is not None:
        points = traced(np.floor(points) if np.dtype(dtype).kind == "i" else points, dtype)
    return (points, span / intervals if intervals > 0 else np.nan) if retstep else points


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    expect_choice("logspace", "base.ndim", np.ndim(base), 0)
    return traced(base ** linspace(start, stop, num, endpoint, axis=axis), dtype)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    start, stop = traced(start, np.float64), traced(stop, np.float64)
    return traced(np.moveaxis(start * np.exp(linspace(0, np.log(stop / start), num, endpoint)), 0, axis), dtype)


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    expect_choice("meshgrid", "copy", copy, True)
    expect_choice("meshgrid", "indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        np.reshape(traced(x), [-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(map(traced, lines if sparse else np.broadcast_arrays(*lines)))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    count = len(x) if N is None else N
    powers = np.cumprod(np.where(np.arange(count) == 0, np.int64(1), x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]


def diagflat(v: Any, k: int = 0) -> Any:
    return call("diag_embed", np.ravel(v), k)


def tril(m: Any, k: int = 0) -> Any:
    return call("tril", m if m.ndim > 1 else np.broadcast_to(m, m.shape * 2), k)


def triu(m: Any, k: int = 0) -> Any:
    return call("triu", m if m.ndim > 1 else np.broadcast_to(m, m.shape * 2), k)
