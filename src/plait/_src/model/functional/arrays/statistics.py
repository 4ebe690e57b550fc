"""NumPy's means, spreads and quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import (
    array,
    axes_of,
    call,
    expect_choice,
    merged_last,
    operand,
    real,
    traced,
    unified,
    whole,
)


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    return np.sum(np.ones_like(a), axis, keepdims=keepdims, where=where)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a = real(a, dtype)
    if where is True:
        return traced(call("mean", a, whole(axis), bool(keepdims)), dtype)
    return traced(np.sum(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where), dtype)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float = 0,
) -> Any:
    a, ddof = real(a, dtype), ddof or correction
    if where is True:
        return call("var", a, whole(axis), ddof, bool(keepdims))
    centred = np.where(where, a - mean(a, axis, keepdims=True, where=where), 0)
    return np.sum(centred**2, axis, keepdims=keepdims) / np.maximum(_count(a, axis, keepdims, where) - ddof, 0)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float = 0,
) -> Any:
    if where is True:
        return call("std", real(a, dtype), whole(axis), ddof or correction, bool(keepdims))
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, correction=correction))


def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=~np.isnan(a))


def nanstd(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = traced(a)
    a, weights = map(real, unified(a, np.ones_like(a) if weights is None else array(weights)))
    if weights.shape != a.shape:
        axes = axes_of(a, axis)
        if axis is None or weights.shape != tuple(a.shape[n] for n in axes):
            message = f"weights of shape {weights.shape} do not fit axis {axis} of shape {a.shape}"
            raise ShapeError(message, at=user_location())
        spread = weights.reshape(weights.shape + (1,) * (a.ndim - len(axes)))
        weights = np.broadcast_to(np.moveaxis(spread, range(len(axes)), axes), a.shape)
    total = np.sum(weights, axis, keepdims=keepdims)
    result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    expect_choice("quantile", "method", method, "linear", "lower", "higher", "nearest", "midpoint")
    a, q = real(a), operand(q)
    if not isinstance(q, type(a)) and not np.all((q >= 0) & (q <= 1)):
        raise ShapeError("a quantile must be from 0 to 1, and a percentile from 0 to 100", at=user_location())
    ordered = np.moveaxis(np.sort(merged_last(a, axes_of(a, axis))), -1, 0)
    place = q * (len(ordered) - 1)
    first = {"higher": np.ceil, "nearest": np.rint}.get(method, np.floor)(place)
    result = ordered[first.astype(np.int64)]
    if method in ("linear", "midpoint"):
        share = place - first if method == "linear" else 0.5 * (place > first)
        share = traced(share, np.result_type(a, q)).reshape(np.shape(q) + (1,) * (ordered.ndim - 1))
        step = ordered[np.ceil(place).astype(np.int64)] - result
        result = result + share * np.where(share == 0, 0, step)
    result = np.where(np.isnan(ordered[-1]), np.nan, result)
    return np.expand_dims(result, [np.ndim(q) + n for n in axes_of(a, axis)]) if keepdims else result


def percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile(a, operand(q) / 100, axis, method=method, keepdims=keepdims)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ordered = np.sort(merged_last(real(a), axes_of(a, axis)))
    count = ordered.shape[-1]
    middle = np.mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)
    result = np.where(np.isnan(ordered[..., -1]), np.nan, middle)
    return np.expand_dims(result, axes_of(a, axis)) if keepdims else result


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ordered = np.sort(merged_last(real(a), axes_of(a, axis)))
    count = np.sum(~np.isnan(ordered), -1, keepdims=True)
    result = np.mean(np.take_along_axis(ordered, np.concatenate([count - 1, count], -1) // 2, -1), -1)
    return np.expand_dims(result, axes_of(a, axis)) if keepdims else result


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    pieces = [traced(x, dtype or np.float64) for x in (m, y) if x is not None]
    rows = np.concatenate([x.T if x.ndim == 2 and not rowvar else np.atleast_2d(x) for x in pieces])
    frequencies, importances = (
        traced(np.ones(rows.shape[1]) if x is None else x, rows.dtype) for x in (fweights, aweights)
    )
    weights = frequencies * importances
    centred = rows - average(rows, 1, weights, keepdims=True)
    lost = int(not bias) if ddof is None else ddof
    freedom = weights.sum() - lost * (weights @ importances) / weights.sum()
    return np.squeeze(centred * weights @ centred.T / np.maximum(freedom, 0))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """It is not clipped to 1, which would halve the derivative there."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    return covariance / deviations[:, None] / deviations
