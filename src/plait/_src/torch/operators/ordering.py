"""Sorting, ranks, searching, and extremes so far along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from plait._src import tensor
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.value import Value
from plait._src.tensor.combining import doubling_scan
from plait._src.tensor.operands import positions
from plait._src.torch.operators.indexing import with_an_axis
from plait._src.torch.operators.site import Rule, Site


def _lines(at: Site, x: Value, dim: int) -> tuple[Value, int]:
    return with_an_axis(x), at.axis(dim)


def _with_indices(at: Site, x: Value, indices: Value, axis: int) -> list[Value]:
    return [tensor.take_along_axis(x, indices, axis).reshape(at.shape), indices.reshape(at.shape)]


def _topk(at: Site, x: Value, k: Extent, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sequence[Value]:
    x, axis = _lines(at, x, dim)
    return [each.reshape(at.shape) for each in tensor.top_k(x, k, axis, largest)]


def _sort(at: Site, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Sequence[Value]:
    return _topk(at, x, x.shape[dim] if x.shape else 1, dim, descending)


def _kthvalue(at: Site, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> list[Value]:
    x, axis = _lines(at, x, dim)
    return _with_indices(at, x, tensor.top_k(x, k, axis, largest=False)[1].slice(axis, k - 1, k), axis)


def _index_of_median(x: Value, axis: int, skips_nan: bool) -> Value:
    """Of the lower one, if two are in the middle. NaNs are sorted last."""
    count = tensor.sum(tensor.logical_not(tensor.isnan(x)), axis, keepdims=True)
    rank = tensor.floor_divide(tensor.maximum(count - 1, 0), 2)
    if not skips_nan:
        rank = tensor.where(tensor.less(count, x.shape[axis]), count, rank)
    return tensor.take_along_axis(tensor.argsort(x, axis), rank, axis)


def _median(skips_nan: bool, at: Site, x: Value, dim: int | None = None, keepdim: bool = False) -> Value | list[Value]:
    """Ties share the derivative, unless the result comes with the index of one of them."""
    if dim is not None:
        x, axis = _lines(at, x, dim)
        return _with_indices(at, x, _index_of_median(x, axis, skips_nan), axis)
    at.axes(None)
    x = tensor.ravel(x)
    median = tensor.take(x, _index_of_median(x, 0, skips_nan), 0).reshape(())
    if x.dtype.kind != "f":
        return median
    is_tied = tensor.logical_or(tensor.equal(x, median), tensor.logical_and(tensor.isnan(x), tensor.isnan(median)))
    return with_tangent(
        median, same_tangent, tensor.sum(tensor.where(is_tied, x, 0)) / tensor.sum(is_tied).cast(x.dtype)
    )


def _running_extreme(function: str, at: Site, x: Value, dim: int) -> list[Value]:
    """The last of equal elements is the one that counts."""
    x, axis = _lines(at, x, dim)
    extremes = doubling_scan(x, axis, lambda earlier, later: earlier.map(function, later))
    is_record = tensor.logical_or(tensor.equal(x, extremes), tensor.isnan(x))
    indices = doubling_scan(tensor.where(is_record, positions(x, axis), 0), axis, tensor.maximum)
    return _with_indices(at, x, indices, axis)


def _logcumsumexp(at: Site, x: Value, dim: int) -> Value:
    return doubling_scan(*_lines(at, x, dim), tensor.logaddexp).reshape(at.shape)


def _edges_before(at: Site, edges: Any, x: Any, position: int, right: bool) -> Value:
    """Counting needs no order among the edges, which are the argument at this position."""
    at.axis(-1, at.example(position))
    dtype = torch.result_type(at.example(0), at.example(1))
    edges, x = at.number(edges, dtype), tensor.expand_dims(at.number(x, dtype), -1)
    if len(edges.shape) > 1:
        edges = tensor.expand_dims(edges, -2)
    is_after = (tensor.greater if right else tensor.greater_equal)(edges, x)
    return tensor.sum(tensor.logical_not(is_after), -1)


def _searchsorted(
    at: Site,
    edges: Value,
    x: Value | float,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    return _edges_before(at, edges, x, 0, right or side == "right")


def _bucketize(at: Site, x: Value | float, edges: Value, out_int32: bool = False, right: bool = False) -> Value:
    return _edges_before(at, edges, x, 1, right)


RULES: dict[str, Rule] = {
    "topk": _topk,
    "sort": _sort,
    "kthvalue": _kthvalue,
    "median": partial(_median, False),
    "nanmedian": partial(_median, True),
    "cummax": partial(_running_extreme, "max"),
    "cummin": partial(_running_extreme, "min"),
    "logcumsumexp": _logcumsumexp,
    "bucketize": _bucketize,
    "searchsorted": _searchsorted,
}
