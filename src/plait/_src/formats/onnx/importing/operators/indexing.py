"""Reading and writing elements by their indices."""

from __future__ import annotations

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import INT64
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    along,
    applied_along,
    arange,
    broadcast_to,
    cast,
    move_axis,
    narrow,
    pick,
    reshape,
    results_along,
    take,
    unsqueeze,
    wrapped,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall, fixed
from plait._src.formats.onnx.importing.tensors import (
    MOST_AXES,
    Tensor,
    aligned,
    applied,
    constant,
    elements,
    retyped,
    samples,
    unbatched,
    without,
)


def _from_front(indices: Tensor, size: Extent) -> Tensor:
    indices = cast(indices, INT64)
    return (indices < 0).select(indices + size, indices)


def _gather(call: OperatorCall) -> Tensor:
    x, axis = call[0], call[0].axis(call.get("axis", 0))
    if (steps := call.model.batch.steps) and (frames := steps.at_current_step(x, call[1], axis)):
        return frames
    if not call[1].is_folded or call[1].shape not in ((), (1,)):
        return take(x, call[1], axis)
    index = elements(_from_front(call[1], x.shape[axis])).item()
    if isinstance(spare := x.shape[axis] - index, int) and (spare < 1 or sizes.lowest(-index) > 0):
        raise ShapeError(f"it is given the index {index}, but there are only {x.shape[axis]} entries")
    return narrow(x, axis, index, 1) if call[1].rank else pick(x, axis, index)


def _gather_elements(call: OperatorCall) -> Tensor:
    """Along the other axes the indices may be shorter than the data."""
    x, indices, axis = call[0], call[1], call[0].axis(call.get("axis", 0))
    for other, size in zip(range(x.rank), indices.shape, strict=True):
        x = x if other == axis else narrow(x, other, 0, size)
    return applied_along("take_along_axis", x, indices, axis=axis)


def _counters(shape: Shape, count: int) -> list[Tensor]:
    """The positions along each of the first axes, which broadcast against the shape."""
    return [along(arange(size), axis, len(shape)) for axis, size in enumerate(shape[:count])]


def _key(indices: Tensor, shared: int = 0) -> list[Tensor]:
    """From tuples along the last axis, an index for each axis. The first `shared` axes are paired with the data's."""
    (depth,) = fixed(indices.shape[-1:], "the length of its indices")
    if not 0 < depth <= MOST_AXES:
        raise ShapeError(f"it cannot take indices of shape {indices.shape}")
    return [*_counters(indices.shape[:-1], shared), *(pick(indices, indices.rank - 1, n) for n in range(depth))]


def _gather_tuples(call: OperatorCall) -> Tensor:
    shape = call[1].shape[:-1]
    key, batch = aligned(_key(call[1], call.get("batch_dims", 0)), shape)
    found = retyped(applied("getitem", unbatched(call[0]), key), call[0].dtype)
    return found if batch is None else samples(found, batch, shape[batch])


_COMBINATIONS = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def _combination(call: OperatorCall) -> str:
    return _COMBINATIONS[call.choice("reduction", *_COMBINATIONS)]


def _written(call: OperatorCall, key: list[Tensor]) -> Tensor:
    x, updates = unbatched(call[0]), unbatched(call[2])
    return wrapped(retyped(applied("setitem", x, [*map(unbatched, key)], updates, combine=_combination(call)), x.dtype))


def _scatter_elements(call: OperatorCall) -> Tensor:
    x, indices, axis = call[0], call[1], call[0].axis(call.get("axis", 0))
    if without(x.shape, axis) == without(indices.shape, axis):
        return wrapped(applied_along("put_along_axis", x, indices, call[2], axis=axis, combine=_combination(call)))
    key = _counters(indices.shape, x.rank)
    key[axis] = indices
    return _written(call, key)


def _one_hot(call: OperatorCall) -> Tensor:
    (depth,), values = call.extents(1), call[2].frozen
    indices = _from_front(call[0], depth) if call.opset >= 11 else cast(call[0], INT64)
    marks = unsqueeze(indices, indices.rank).map("equal", arange(depth))
    return move_axis(marks.select(pick(values, 0, 1), pick(values, 0, 0)), -1, call.get("axis", -1))


def _top(call: OperatorCall) -> list[Tensor]:
    call.ignore("sorted")
    x, axis, (count,) = call[0], call[0].axis(call.get("axis", -1)), call.extents(1, "k")
    is_largest = bool(call.get("largest", 1))
    if isinstance(count, int):
        values, places = results_along("top_k", x, axis=axis, k=count, largest=is_largest)
        return [retyped(values, x.dtype), places]
    (order,) = results_along("argsort", x, axis=axis, descending=is_largest)
    places = narrow(order, axis, 0, count)
    return [applied_along("take_along_axis", x, places, axis=axis), places]


def _reverse_sequences(call: OperatorCall) -> Tensor:
    x, time, batch = call[0], call[0].axis(call.get("time_axis", 0)), call[0].axis(call.get("batch_axis", 1))
    steps, lengths = along(arange(x.shape[time]), time, x.rank), along(cast(call[1], INT64), batch, x.rank)
    places = broadcast_to((steps < lengths).select(lengths - 1 - steps, steps), x.shape)
    return applied_along("take_along_axis", x, places, axis=time)


def _compress(call: OperatorCall) -> Tensor:
    x, axis = call[0], call.get("axis", None)
    x, axis = (reshape(x, [volume(x.shape)]), 0) if axis is None else (x, x.axis(axis))
    return take(x, constant(np.flatnonzero(call.integers(1))), axis)


CONVERTERS: dict[str, Converter] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_tuples,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda call: _written(call, _key(call[1])),
    "OneHot": _one_hot,
    "TopK": _top,
    "ReverseSequence": _reverse_sequences,
    "Compress": _compress,
}
