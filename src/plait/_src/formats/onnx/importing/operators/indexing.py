"""Reading and writing elements by their indices."""

from __future__ import annotations

import math

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Extent, Shape, row_major_strides, volume
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    along,
    arange,
    broadcast_to,
    move_axis,
    narrow,
    pad,
    pick,
    reduced,
    reshape,
    take,
    unsqueeze,
)
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.operators.elementwise import cast
from plait._src.formats.onnx.importing.tensors import (
    INT64,
    Tensor,
    batched,
    constant,
    derived,
    elements,
    replaced,
    sample_of,
    samples,
    unbatched,
    with_static,
)
from plait._src.model.graph.function import apply
from plait._src.model.ops.indexing import TopK


def _from_front(indices: Tensor, size: Extent) -> Tensor:
    indices = cast(indices, INT64)
    if indices.is_folded and not indices.work and elements(indices).min(initial=0) >= 0:
        return indices
    return (indices < 0).select(indices + size, indices)


def _checked(indices: Tensor, size: Extent) -> Tensor:
    """For one term of a flat index, where an index past its axis would find a neighbour instead of failing."""
    indices = _from_front(indices, size)
    return indices.map("Equal", indices.clip(0, size - 1)).select(indices, -(2**52))


def _gather(call: Call) -> Tensor:
    x, axis = call[0], call[0].axis(call.get("axis", 0))
    if (steps := call.scope.model.batch.steps) and (frames := steps.at_current_step(x, call[1], axis)):
        return frames
    indices = _from_front(call[1], x.shape[axis])
    if indices.is_folded and indices.shape in ((), (1,)):
        index = elements(indices).item()
        if isinstance(spare := x.shape[axis] - index, int) and (spare < 1 or sizes.lowest(-index) > 0):
            raise ShapeError(f"it is given the index {index}, but there are only {x.shape[axis]} entries")
        return narrow(x, axis, index, 1) if indices.rank else pick(x, axis, index)
    return take(x, indices, axis)


def _flat_indices(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where, in a flattened tensor, lies each element whose index along `axis` is given."""
    if len(shape) != indices.rank:
        raise ShapeError(f"indices of shape {indices.shape} do not fit a tensor of shape {shape}")
    strides = row_major_strides(shape)
    places = _checked(indices, shape[axis]) * strides[axis]
    for other, size in enumerate(indices.shape):
        if other != axis and size != 1:
            places = places + along(narrow(arange(shape[other]), 0, 0, size), other, indices.rank) * strides[other]
    return places


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    x, indices = with_static(x, axis), with_static(indices, axis)
    batch = indices.batch if x.batch is None else x.batch
    if batch is None or x.shape[batch] != indices.shape[batch]:
        x = unbatched(x)
        return take(reshape(x, [volume(x.shape)]), _flat_indices(x.shape, indices, axis), 0)
    size = x.shape[batch]
    x, indices = batched(x, batch, size), batched(indices, batch, size)
    return samples(take_along(sample_of(x), sample_of(indices), x.static_axis(axis)), batch, size)


def _flat_tuples(shape: Shape, indices: Tensor, shared: int = 0) -> tuple[Tensor, Shape]:
    """For tuples of indices along the last axis: where each entry lies, and the shape that it lies in."""
    (depth,) = sizes.declared(indices.shape[-1:])
    if not 0 < depth <= len(shape) - shared:
        raise ShapeError(f"indices of shape {indices.shape} do not fit a tensor of shape {shape}")
    places = reshape(arange(volume(shape[:shared])), (*shape[:shared], *[1] * (indices.rank - 1 - shared)))
    for position, size in enumerate(shape[shared : shared + depth]):
        places = places * size + _checked(pick(indices, indices.rank - 1, position), size)
    return places, (volume(shape[: shared + depth]), *shape[shared + depth :])


def _gather_tuples(call: Call) -> Tensor:
    places, shape = _flat_tuples(call[0].shape, call[1], call.get("batch_dims", 0))
    return take(reshape(call[0], shape), places, 0)


def _scattered(call: Call, entries: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """Compares each entry with each index, so the time is their product."""
    count, rest = volume(places.shape), entries.shape[1:]
    updates, reduction = reshape(updates, (count, *rest)), call.choice("reduction", "none", *_SCATTERINGS)
    hits = reshape(places, (count,)).map("Equal", along(arange(entries.shape[0]), 0, 2))
    if reduction == "none":
        # An entry that nothing hits reads a row of zeros, which is there even if there are no updates.
        last = reduced(pad(hits.select(arange(count) + 1, 0), 1, 1, 0), "Max", [1], keep=False)
        result = along(last > 0, 0, entries.rank).select(take(pad(updates, 0, 1, 0), last, 0), entries)
    else:
        total, function, neutral = _SCATTERINGS[reduction]
        neutral = neutral if updates.is_real or math.isfinite(neutral) else math.copysign(2**62, neutral)
        terms = unsqueeze(hits, 2, len(rest)).select(updates, constant(neutral, updates.dtype))
        result = entries.map(function, reduced(terms, total, [1], keep=False))
    return result


_SCATTERINGS = {
    "add": ("Sum", "Plus", 0.0),
    "mul": ("Prod", "ElementTimes", 1.0),
    "max": ("Max", "max", -math.inf),
    "min": ("Min", "min", math.inf),
}


def _scatter_elements(call: Call) -> Tensor:
    x = call[0]
    places = _flat_indices(x.shape, call[1], x.axis(call.get("axis", 0)))
    return reshape(_scattered(call, reshape(x, [volume(x.shape)]), places, call[2]), x.shape)


def _scatter_tuples(call: Call) -> Tensor:
    places, shape = _flat_tuples(call[0].shape, call[1])
    return reshape(_scattered(call, reshape(call[0], shape), places, call[2]), call[0].shape)


def _one_hot(call: Call) -> Tensor:
    (depth,), values = call.extents(1), call[2].frozen
    indices = _from_front(call[0], depth) if call.opset >= 11 else cast(call[0], INT64)
    marks = unsqueeze(indices, indices.rank).map("Equal", arange(depth))
    return move_axis(marks.select(pick(values, 0, 1), pick(values, 0, 0)), -1, call.get("axis", -1))


def _descending_order(x: Tensor, axis: int) -> Tensor:
    """By comparing all pairs, for a count that depends on a free dimension."""
    x, positions = move_axis(x, axis, -1), arange(x.shape[axis])
    own, others = unsqueeze(x, x.rank), unsqueeze(x, x.rank - 1)
    is_ahead = others.map("Equal", own).select(positions < along(positions, 0, 2), others > own)
    ranks = reduced(is_ahead.select(1, 0), "Sum", [x.rank], keep=False)
    is_there = unsqueeze(ranks, x.rank - 1).map("Equal", along(positions, 0, 2))
    return move_axis(reduced(is_there.select(positions, 0), "Sum", [x.rank], keep=False), -1, axis)


def _top(call: Call) -> list[Tensor]:
    call.ignore("sorted")
    axis, (count,), is_largest = call[0].axis(call.get("axis", -1)), call.extents(1, "k"), call.get("largest", 1)
    x = with_static(call[0] if is_largest else -call[0], axis)
    if not isinstance(count, int) or not count:
        order = narrow(_descending_order(x, axis), axis, 0, count)
        return [take_along(call[0], order, axis), order]
    best, places = apply(TopK(count, x.static_axis(axis)), x.variable).outputs
    shape = replaced(x.shape, axis, count)
    values = derived(best, shape, x.dtype, x.batch, x)
    return [values if is_largest else -values, derived(places, shape, INT64, x.batch, x)]


def _reverse_sequences(call: Call) -> Tensor:
    x, time, batch = call[0], call[0].axis(call.get("time_axis", 0)), call[0].axis(call.get("batch_axis", 1))
    steps, lengths = along(arange(x.shape[time]), time, x.rank), along(cast(call[1], INT64), batch, x.rank)
    return take_along(x, broadcast_to((steps < lengths).select(lengths - 1 - steps, steps), x.shape), time)


def _compress(call: Call) -> Tensor:
    x, axis = call[0], call.get("axis", None)
    x, axis = (reshape(x, [volume(x.shape)]), 0) if axis is None else (x, x.axis(axis))
    return take(x, constant(np.flatnonzero(call.integers(1))), axis)


CONVERTERS: dict[str, Converter] = {
    "Gather": _gather,
    "GatherElements": lambda call: take_along(call[0], call[1], call[0].axis(call.get("axis", 0))),
    "GatherND": _gather_tuples,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_tuples,
    "OneHot": _one_hot,
    "TopK": _top,
    "ReverseSequence": _reverse_sequences,
    "Compress": _compress,
}
