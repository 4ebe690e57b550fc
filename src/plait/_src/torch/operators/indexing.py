"""Reading and writing at indices that are tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor

from plait._src import tensor
from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.value import Value
from plait._src.tensor.indexing import Combine, Index
from plait._src.torch.operators.own_rows import counts_sequences
from plait._src.torch.operators.site import Rule, Site

_Put: TypeAlias = Callable[[Value, Any, Combine], Value]
"""Writes values into a tensor, at places that it knows."""

_NO_SUCH_ROW = "the cell looks up the index {}, but its table has only {} rows"
_COMBINATIONS: dict[str, Combine] = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "multiply"),
    "amax": "max",
    "amin": "min",
}


def _from_start(indices: Value, x: Value, axis: int) -> Value:
    """Only between square brackets may an index be negative."""
    return tensor.checked_indices(indices, x.shape[axis], from_end=False)


def with_an_axis(x: Value) -> Value:
    """PyTorch takes a scalar for a vector of one element."""
    return x.reshape(x.shape or (1,))


def _corner(x: Value, shape: Shape, but: int | None = None) -> tuple[Index, ...]:
    """The part of a tensor that indices of this shape are paired with."""
    return tuple(slice(None if axis == but else shape[axis]) for axis in range(len(x.shape)))


def _gather(at: Site, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    if at.batch_axes(at.example()) not in ([], at.batch_axes(at.example(2))):
        raise at.mixing()
    axis, x, indices = at.axis(dim), with_an_axis(x), with_an_axis(indices)
    corner = tensor.getitem(x, _corner(x, indices.shape, axis))
    return tensor.take_along_axis(corner, _from_start(indices, x, axis), axis).reshape(at.shape)


def _index_select(at: Site, x: Value, dim: int, indices: Value) -> Value:
    x = with_an_axis(x)
    return tensor.take(x, _from_start(indices, x, dim), at.axis(dim)).reshape(at.shape)


def _embedding(
    at: Site, table: Value, indices: Value, padding: int = -1, scale_by_frequency: bool = False, sparse: bool = False
) -> Value:
    if scale_by_frequency or sparse:
        raise at.refusal("sparse gradients" if sparse else "scale_grad_by_freq")
    rows = tensor.take(
        table, tensor.checked_indices(indices, table.shape[0], from_end=False, complaint=_NO_SUCH_ROW), at.axis(0)
    )
    if padding < 0:
        return rows
    return tensor.where(tensor.equal(tensor.expand_dims(indices, -1), padding), tensor.stop_gradient(rows), rows)


def _is_mask(example: Tensor | None) -> bool:
    return example is not None and not example.dtype.is_signed


def _key(at: Site, indices: Sequence[Value | None]) -> list[Index]:
    """What stands between square brackets."""
    if any(map(_is_mask, at.example(1))):
        raise at.refusal("a mask")
    nodes: Any = at.node.args[1]
    for axis, node in enumerate(nodes):
        if node is not None and not counts_sequences(node, at.context.sizes):
            at.axis(axis)
    return [slice(None) if index is None else index for index in indices]


def _overwritten(x: Value, put: _Put, source: Any) -> Value:
    """Of several values for one place the last stays, but as in PyTorch they all have its gradient."""
    result = put(x, source, "set")
    if x.dtype.kind != "f":
        return result
    return with_tangent(result, same_tangent, put(put(x, 0, "set"), source, "add"))


def _written(x: Value, key: Sequence[Index], new: Value, accumulate: bool) -> Value:
    def put(table: Value, values: Any, combine: Combine) -> Value:
        return tensor.setitem(table, key, values, combine)

    return put(x, new, "add") if accumulate else _overwritten(x, put, new)


def _index_put(at: Site, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool = False) -> Value:
    given = [(axis, example) for axis, example in enumerate(at.example(1)) if example is not None]
    first, mask = given[0]
    trailing = len(x.shape) - first - mask.ndim
    if len(given) == 1 and _is_mask(mask) and len(new.shape) <= trailing:
        chosen = indices[first]
        assert chosen is not None
        written = tensor.add(x, at.number(new)) if accumulate else at.number(new)
        return tensor.where(chosen.reshape((*chosen.shape, *[1] * trailing)), written, x)
    key = _key(at, indices)
    # The batch may run through what is written only once: along a slice, or along one axis of all the indices.
    passes = {axis - example.ndim for _, example in given for axis in at.batch_axes(example)}
    sliced = set(at.batch_axes(at.example())) - {axis for axis, _ in given}
    if len(passes) + len(sliced) > 1:
        raise at.mixing()
    return _written(x, key, new, accumulate)


def _reduce_into(at: Site, x: Value, put: _Put, source: Any, reduce: str | None, include_self: bool) -> Value:
    if reduce is None:
        return _overwritten(x, put, source)
    combine = _COMBINATIONS[reduce]
    if combine == "multiply" and at.dtype.kind != "f":
        raise at.refusal("a product of integers")
    start = x if include_self else put(x, 1 if combine == "multiply" else identity(combine, x.dtype), "set")
    result = put(start, source, combine)
    if combine in ("max", "min") and not include_self and at.dtype.kind == "f":
        # An element that is left out takes its share of the derivative all the same, if it ties.
        is_tied = tensor.logical_and(tensor.equal(x, result), tensor.not_equal(x, start))
        return put(tensor.where(is_tied, tensor.stop_gradient(x), start), source, combine)
    if reduce != "mean":
        return result
    count = tensor.maximum(put(x.full(include_self), 1, "add"), 1)
    return result / count if at.dtype.kind == "f" else tensor.floor_divide(at.number(result), count)


def _scatter(
    at: Site, x: Value, dim: int, indices: Value, source: Any, reduce: str | None = None, include_self: bool = True
) -> Value:
    axis = at.axis(dim)
    if at.batch_axes(at.example()) not in ([], at.batch_axes(at.example(2))) or at.batch_axes(at.example(2)) == [axis]:
        raise at.mixing()
    x, indices = with_an_axis(x), with_an_axis(indices)
    corner, places, source = _corner(x, indices.shape, axis), _from_start(indices, x, axis), at.number(source)

    def put(table: Value, values: Any, combine: Combine) -> Value:
        return tensor.put_along_axis(table, places, values, axis, combine)

    source = tensor.getitem(source, _corner(source, indices.shape))
    written = _reduce_into(at, tensor.getitem(x, corner), put, source, reduce, include_self)
    return tensor.setitem(x, corner, written).reshape(at.shape)


def _index_reduce(
    at: Site, x: Value, dim: int, indices: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    at.axis(0, at.example(2))
    x = with_an_axis(x)
    key: list[Index] = [slice(None)] * at.axis(dim)
    key.append(_from_start(tensor.ravel(indices), x, dim))
    written = _reduce_into(at, x, lambda table, *new: tensor.setitem(table, key, *new), source, reduce, include_self)
    return written.reshape(at.shape)


def _take(at: Site, x: Value, indices: Value) -> Value:
    at.axes(None)
    return tensor.take(x, indices)


def _put(at: Site, x: Value, indices: Value, source: Value, accumulate: bool = False) -> Value:
    if any(at.batch_axes(at.example(position)) for position in range(3)):
        raise at.mixing()
    return _written(tensor.ravel(x), [tensor.ravel(indices)], tensor.ravel(source), accumulate).reshape(at.shape)


def _masked_scatter(at: Site, x: Value, mask: Value, source: Value) -> Value:
    """The source is used up in order, so where a sequence's part of it starts depends on the others."""
    if at.batch_axes(at.results[0]) or at.batch_axes(at.example(2)):
        raise at.mixing()
    mask = mask.broadcast_to(at.shape)
    places = tensor.where(mask, tensor.cumsum(mask).reshape(at.shape) - 1, 0)
    if source.type.size == 0:
        at.context.forbid(mask, "masked_scatter is given an empty source", at.location)
        return x
    return tensor.where(mask, tensor.take(source, places), x)


RULES: dict[str, Rule] = {
    "gather": _gather,
    "embedding": _embedding,
    "index_select": _index_select,
    "index": lambda at, x, indices: tensor.getitem(x, _key(at, indices)),
    "index_put": _index_put,
    "index_reduce": _index_reduce,
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduce="add"),
    "scatter_reduce": _scatter,
    "take": _take,
    "put": _put,
    "masked_scatter": _masked_scatter,
}
