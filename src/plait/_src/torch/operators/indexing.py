"""Reading and writing at indices that are tensors. Most of these run on the host, which checks the indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.lookups import LookUp, Tally
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value, common_space
from plait._src.torch.operators.elementwise import truth
from plait._src.torch.operators.shapes import permuted, sizes
from plait._src.torch.operators.site import Rule, Site, batch_axes, spelled

_NO_SUCH_ROW = "the cell looks up the index {}, but its table has only {} rows"


def _places(x: Value, axis: int, indices: Value) -> Value:
    """For each of `indices`, the position in the flattened `x` that differs from its own along `axis` alone."""
    places = indices.apply(CheckedIndices(x.shape[axis])) * math.prod(sizes(x)[axis + 1 :])
    for other in range(len(x.shape)):
        if other != axis and indices.shape[other] != 1:
            places += places.iota(other) * math.prod(sizes(x)[other + 1 :])
    return places.reshape([places.type.size])


def _taken(x: Value, axis: int, indices: Value) -> Value:
    space = common_space([x, indices])
    flat = x.broadcast_rows(space).reshape([x.type.size])
    return flat.apply(LookUp(), _places(x, axis, indices.broadcast_rows(space))).reshape(indices.shape)


def _paired_axis(at: Site, dim: int) -> int:
    """The axis of `gather` or `scatter`, whose indices must have the batch wherever the tensor has."""
    if batch_axes(at.example()) not in ([], batch_axes(at.example(2))) or batch_axes(at.example(2)) == [at.axis(dim)]:
        raise at.mixing()
    return at.axis(dim)


def _gather(at: Site, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    if batch_axes(at.example()) not in ([], batch_axes(at.example(2))):
        raise at.mixing()
    return _taken(x, at.axis(dim), indices)


def _entries(x: Value, axis: int, indices: Value) -> Value:
    """The slices of `x` along `axis`, which the axes of `indices` replace."""
    shape, count = sizes(x), indices.type.size
    if axis == 0 and x.space == NONE and indices.space != NONE:
        chosen = indices.cast(x.dtype).apply(Indicator(shape[0], _NO_SUCH_ROW)).apply(Densify())
        return (chosen @ x.reshape((shape[0], math.prod(shape[1:])))).reshape((*indices.shape, *shape[1:]))
    spread = indices.reshape((count, *[1] * len(shape[axis + 1 :])))
    taken = _taken(x, axis, spread.broadcast_to((*shape[:axis], count, *shape[axis + 1 :])))
    return taken.reshape((*shape[:axis], *indices.shape, *shape[axis + 1 :]))


def _embedding(
    at: Site, table: Value, indices: Value, padding: int = -1, scale_by_frequency: bool = False, sparse: bool = False
) -> Value:
    if scale_by_frequency or sparse:
        raise at.refusal("sparse gradients" if sparse else "scale_grad_by_freq")
    if padding >= 0:
        table = table.iota(0).map("equal", padding).select(table.apply(StopGradient()), table)
    return _entries(table, at.axis(0), indices)


def own_rows_of(node: fx.Node) -> fx.Node | None:
    """The range in `x[torch.arange(x.size(0)), index]`, where each sequence takes an entry of its own row."""
    arguments: Any = node.args
    if node.target is not torch.ops.aten.index.Tensor or len(arguments[1]) != 2 or None in arguments[1]:
        return None
    x, (rows, index) = arguments
    is_range = getattr(rows.target, "overloadpacket", None) is torch.ops.aten.arange
    shapes = {
        spelled(tuple(shape)) for shape in (x.meta["val"].shape[:1], rows.meta["val"].shape, index.meta["val"].shape)
    }
    return rows if is_range and rows is not index and shapes == {"(batch,)"} else None


def _index(at: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    if own_rows_of(at.node):
        indices = [None, indices[1]]
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        raise at.refusal("several tensors of indices")
    ((axis, index),) = given
    if not at.example(1)[axis].dtype.is_signed:
        raise at.refusal("a mask")
    return _entries(x, at.axis(axis), index.map("less", 0).select(index + x.shape[axis], index)).reshape(at.shape)


def _index_put(at: Site, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool = False) -> Value:
    """Only `x[mask] = number`."""
    mask, example = indices[0], at.example(1)[0]
    if len(indices) != 1 or mask is None or example.dtype.is_signed or at.example(2).ndim or accumulate:
        raise at.refusal("indices that are tensors")
    mask = mask.reshape((*mask.shape, *[1] * (len(x.shape) - len(mask.shape))))
    return at.number(mask).select(at.number(new), x)


def _tallied(x: Value, axis: int, indices: Value, source: Value) -> Value:
    for other, size in enumerate(indices.shape if source.shape else ()):
        source = source.slice(other, 0, size)
    space = common_space([indices, source])
    flat = source.broadcast_rows(space).broadcast_to(indices.shape).reshape([indices.type.size])
    return flat.apply(Tally(x.type.size), _places(x, axis, indices.broadcast_rows(space))).reshape(x.shape)


def _scatter(at: Site, x: Value, dim: int, indices: Value, source: Any, reduce: str | None = None) -> Value:
    """Where PyTorch leaves open which of several values for one place wins, this takes their mean."""
    if reduce is not None:
        raise at.refusal("reduce")
    axis = _paired_axis(at, dim)
    hits = _tallied(x, axis, indices, at.number(1))
    written = _tallied(x, axis, indices, source) / hits.map("max", 1) if isinstance(source, Value) else source
    return truth(hits).select(written, x)


def _topk(at: Site, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    axis, order = at.axis(dim), list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    indices = permuted(permuted(x if largest else -x, order).apply(Leaders(k)), order).cast(x.dtype)
    return [_taken(x, axis, indices), indices]


def _sort(at: Site, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Value]:
    return _topk(at, x, sizes(x)[dim], dim, descending)


RULES: dict[str, Rule] = {
    "gather": _gather,
    "embedding": _embedding,
    "index_select": lambda at, x, dim, indices: _entries(x, at.axis(dim), indices).reshape(at.shape),
    "index": _index,
    "index_put": _index_put,
    "scatter": _scatter,
    "scatter_add": lambda at, x, dim, indices, source: x + _tallied(x, _paired_axis(at, dim), indices, source),
    "topk": _topk,
    "sort": _sort,
}
