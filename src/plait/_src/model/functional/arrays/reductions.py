"""NumPy's sums, products and extremes along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import along, array, call, traced, whole


def _reduced(name: str, a: Any, axis: Any, dtype: Any, keepdims: bool, where: Any, neutral: Any) -> Any:
    a = traced(a, dtype)
    if where is not True:
        a = np.where(where, a, traced(neutral, a.dtype))
    result = call(name, a, whole(axis), bool(keepdims))
    return result if dtype is None else traced(result, dtype)


def sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    total = _reduced("sum", a, axis, dtype, keepdims, where, 0)
    return total if initial is None else total + traced(initial, total.dtype)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    product = _reduced("prod", a, axis, dtype, keepdims, where, 1)
    return product if initial is None else product * traced(initial, product.dtype)


def _extreme(name: str, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    if initial is None:
        if where is not True:
            raise ArgumentError(f"{name} with where needs initial too", at=user_location())
        return _reduced(name, a, axis, None, keepdims, True, None)
    first = traced(initial, a.dtype)
    if not a.size:
        return np.broadcast_to(first, sum(a, axis, keepdims=keepdims).shape)
    return (np.maximum if name == "max" else np.minimum)(_reduced(name, a, axis, None, keepdims, where, first), first)


def max(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
    return _extreme("max", a, axis, keepdims, initial, where)


def min(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
    return _extreme("min", a, axis, keepdims, initial, where)


amax, amin = max, min


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return _reduced("any", a, axis, bool, keepdims, where, False)


def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return _reduced("all", a, axis, bool, keepdims, where, True)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(a != 0, axis, keepdims=keepdims)


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return call("argmax", a, axis, bool(keepdims))


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return call("argmin", a, axis, bool(keepdims))


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return traced(call("cumsum", traced(a, dtype), axis), dtype)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return traced(call("cumprod", traced(a, dtype), axis), dtype)


def _after(first: int, running: Any, axis: int | None) -> Any:
    widths = np.zeros((running.ndim, 2), int)
    widths[axis or 0, 0] = 1
    return np.pad(running, widths, constant_values=first)


def cumulative_sum(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Any:
    return _after(0, cumsum(x, axis, dtype), axis) if include_initial else cumsum(x, axis, dtype)


def cumulative_prod(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Any:
    return _after(1, cumprod(x, axis, dtype), axis) if include_initial else cumprod(x, axis, dtype)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = traced(a)
    if n and (prepend is not None or append is not None):
        edge = a[along(axis, slice(1))].shape
        pieces = [array(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in pieces], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = difference(a[along(axis, slice(1, None))], a[along(axis, slice(-1))])
    return a


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    differences = diff(np.ravel(ary))
    return np.concatenate(
        [traced(x, differences.dtype) for x in (to_begin, differences, to_end) if x is not None], None
    )


def _without_nan(a: Any, neutral: float) -> Any:
    return np.where(np.isnan(a), neutral, a) if a.dtype.kind == "f" else a


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return sum(_without_nan(a, 0), axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return prod(_without_nan(a, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return cumsum(_without_nan(a, 0), axis, dtype)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return cumprod(_without_nan(a, 1), axis, dtype)


def _nan_if_all(a: Any, axis: Any, keepdims: bool, result: Any) -> Any:
    return np.where(all(np.isnan(a), axis, keepdims=keepdims), np.nan, result) if a.dtype.kind == "f" else result


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_if_all(a, axis, keepdims, max(_without_nan(a, -np.inf), axis, keepdims=keepdims))


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_if_all(a, axis, keepdims, min(_without_nan(a, np.inf), axis, keepdims=keepdims))
