"""Reading and writing at computed positions, on tables of shape (..., groups, entries, width)."""

from __future__ import annotations

import math

from plait._src.engine.ir.primitives.indexing import Scatter
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import INT64
from plait._src.formats.onnx.export.tensors import Tensor


def checked(ids: Tensor, check: CheckedIndices) -> Tensor:
    """ONNX's Gather fails at an index that is out of range, and counts a negative one from the end."""
    ids = ids.cast(INT64)
    return ids.graph.count(check.count).take(0, ids if check.from_end else ids.where(ids >= 0, check.count))


def gather(table: Tensor, indices: Tensor) -> Tensor:
    *stack, entries, width = table.shape
    if entries == 0:
        return table.like(0)
    places = indices.cast(INT64).clip(0, entries - 1)
    if volume(stack) != 1:
        places = places + table.graph.count(volume(stack)).reshape((*stack, 1)) * entries
    return table.reshape((volume(stack) * entries, width)).take(0, places)


def scatter(updates: Tensor, indices: Tensor, primitive: Scatter) -> Tensor:
    if primitive.entries == 0:
        return updates.like(0)
    places = indices.cast(INT64).clip(0, primitive.entries - 1).trailed(1)
    return updates.expand(places.shape).scatter(-2, places, primitive.entries, primitive.function)


def scatter_shared(updates: Tensor, indices: Tensor, primitive: Scatter) -> Tensor:
    """Both have all their rows, which become further updates of each group."""
    *lead, groups, count, width = updates.shape
    rows = volume(lead)
    updates = updates.reshape((rows, groups, count * width)).swap(0, 1).reshape((groups, rows * count, width))
    indices = indices.reshape((rows, groups, count)).swap(0, 1).reshape((groups, rows * count))
    return scatter(updates, indices, primitive)


def leaders(x: Tensor, primitive: Leaders) -> Tensor:
    """TopK gives NaN no place in the order, so it counts as infinity."""
    shape = (*x.shape[:-1], primitive.count)
    x = x.where(x.map("Equal", x), math.inf) if x.dtype.kind == "f" else x
    operands, results = [x, x.graph.size(primitive.count)], [(x.dtype, shape), (INT64, shape)]
    return x.graph.emit("TopK", operands, results, largest=int(not primitive.ascending))[1]
