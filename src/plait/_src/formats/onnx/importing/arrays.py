"""What NumPy does to arrays, done to tensors. Each function folds if it can, and keeps the batch axis if it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.tensors import (
    BOOL,
    INT64,
    Tensor,
    aligned,
    batched,
    check_shape,
    constant,
    derived,
    elements,
    may_fold,
    output,
    permuted,
    replaced,
    retyped,
    sample_of,
    samples,
    sized,
    storage_type,
    unbatched,
    with_shape,
    with_static,
    without,
)
from plait._src.model.ops.copies import Cast
from plait._src.model.ops.indexing import Gather
from plait._src.model.ops.products import Times
from plait._src.model.ops.reductions import ReduceElements
from plait._src.model.ops.sized import BroadcastTo, Positions, SliceFrom, bounded
from plait._src.model.ops.slicing import Pad, Slice, Splice

_EXACT_IN_FLOAT32 = 2**24


def reshape(x: Tensor, new_shape: Iterable[Extent]) -> Tensor:
    if (shape := tuple(new_shape)) == x.shape:
        return x
    check_shape(shape)
    if isinstance(spare := volume(x.shape) - volume(shape), int) and spare:
        raise ShapeError(f"it cannot reshape {x.shape} into {shape}")
    if may_fold(shape, x):
        return constant(elements(x).reshape(sizes.declared(shape)), x.dtype)
    batch = None
    if x.batch is not None:
        place = x.shape[x.batch], volume(x.shape[: x.batch])
        batch = next((axis for axis, size in enumerate(shape) if (size, volume(shape[:axis])) == place), None)
    x = unbatched(x) if batch is None else x
    return derived(with_shape(x.variable, without(shape, batch)), shape, x.dtype, batch, x)


def unsqueeze(x: Tensor, axis: int, count: int = 1) -> Tensor:
    return reshape(x, (*x.shape[:axis], *[1] * count, *x.shape[axis:]))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector that broadcasts along the other axes of a tensor with `rank` of them."""
    return reshape(vector, (volume(vector.shape), *[1] * (rank - axis - 1)))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"{list(order)} is no order of the axes of shape {x.shape}")
    if list(order) == sorted(order):
        return x
    if may_fold(shape := tuple(x.shape[axis] for axis in order), x):
        return constant(elements(x).transpose(order), x.dtype)
    variable = permuted(x.variable, [x.static_axis(axis) for axis in order if axis != x.batch])
    return derived(variable, shape, x.dtype, None if x.batch is None else list(order).index(x.batch), x)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(x.axis(target), order.pop(source))
    return transpose(x, order)


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    if (shape := sizes.broadcast_shape([shape, x.shape])) == x.shape:
        return x
    if may_fold(shape, x):
        return constant(np.broadcast_to(elements(x), sizes.declared(shape)), x.dtype)
    (sample,), batch = aligned([x], shape)
    return derived(sized(BroadcastTo, without(shape, batch), sample.variable), shape, x.dtype, batch, x)


def full(shape: Shape, value: Any, dtype: DType) -> Tensor:
    return broadcast_to(constant(value, dtype), shape)


def arange(count: Extent, dtype: DType = INT64) -> Tensor:
    if may_fold((count,)):
        return constant(np.arange(*sizes.declared([count])), dtype)
    return retyped(derived(sized(Positions, [count]), (count,), INT64, None), dtype)


def narrow(x: Tensor, axis: int, begin: Extent, count: Extent, step: int = 1) -> Tensor:
    """`count` elements along an axis: the one at `begin`, and so on at intervals of `step`."""
    if (begin, count, step) == (0, x.shape[axis], 1):
        return x
    shape = replaced(x.shape, axis, count)
    if isinstance(begin, int) and isinstance(count, int) and may_fold(shape, x):
        return constant(elements(x).take(begin + step * np.arange(count), axis), x.dtype)
    x = with_static(x, axis)
    span = sizes.excess((count - 1) * abs(step) + 1, 1) if abs(step) > 1 else count
    first = 0 if count == 0 else begin if step > 0 else begin - span + 1
    place, variable = x.static_axis(axis), x.variable
    if isinstance(first, int) and isinstance(span, int) and span:
        variable = output(Slice((place,), (first,), (first + span,), (step if count != 1 else 1,)), variable)
    else:
        variable = sized(SliceFrom, [first, span], variable, axis=place)
        variable = variable if step == 1 or count == 0 else output(Slice((place,), (0,), (0,), (step,)), variable)
    return derived(variable, shape, x.dtype, x.batch, x)


def pick(x: Tensor, axis: int, index: Extent) -> Tensor:
    """Without that axis."""
    return reshape(narrow(x, axis, index, 1), without(x.shape, axis))


def flip(x: Tensor, axis: int) -> Tensor:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    if len({x.rank for x in pieces}) != 1:
        raise ShapeError(f"it cannot join shapes {' and '.join(dict.fromkeys(str(x.shape) for x in pieces))}")
    pieces = [x for x in pieces if x.shape[axis] != 0] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    axes = enumerate(zip(*(x.shape for x in pieces), strict=True))
    shape, dtype = tuple(sum(each) if n == axis else sizes.simplest(each) for n, each in axes), pieces[0].dtype
    if may_fold(shape, *pieces):
        return constant(np.concatenate([elements(x) for x in pieces], axis), dtype)
    batch = next((x.batch for x in pieces if x.batch not in (None, axis) and x.shape[x.batch] == shape[x.batch]), None)
    pieces = [unbatched(x) if batch is None else batched(x, batch, shape[batch]) for x in pieces]
    joined = output(Splice(pieces[0].static_axis(axis)), *(x.stored_as(storage_type(dtype)) for x in pieces))
    return derived(joined, shape, dtype, batch, *pieces)


def stack(pieces: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([unsqueeze(x, axis) for x in pieces], axis)


def pad(x: Tensor, axis: int, before: Extent, after: Extent, value: Tensor | float = 0) -> Tensor:
    """A negative number of elements is cut off."""
    if min(sizes.lowest(before), sizes.lowest(after)) < 0:
        longer = pad(x, axis, sizes.excess(before), sizes.excess(after), value)
        return narrow(longer, axis, sizes.excess(-before), before + x.shape[axis] + after)
    if before == 0 == after:
        return x
    x = with_static(x, axis)
    if isinstance(before, int) and isinstance(after, int) and not isinstance(value, Tensor) and not x.is_folded:
        heads, feet = (tuple(n * (each == axis) for each in range(x.rank) if each != x.batch) for n in (before, after))
        shape = replaced(x.shape, axis, before + x.shape[axis] + after)
        return derived(output(Pad(heads, feet, value=value), x.variable), shape, x.dtype, x.batch, x)
    filler = value if isinstance(value, Tensor) else constant(value, x.dtype)
    sample, place = sample_of(x), x.static_axis(axis)
    first, last = (broadcast_to(filler, replaced(sample.shape, place, n)) for n in (before, after))
    return samples(concatenate([first, sample, last], place), x.batch, x.shape[x.batch or 0])


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries at `indices`, whose shape takes the place of the axis. None may be negative."""
    shape = replaced(x.shape, axis, *indices.shape)
    if may_fold(shape, x, indices) and not indices.work:
        return constant(np.array(elements(x).take(elements(indices), axis), elements(x).dtype), x.dtype)
    x = with_static(x, axis)
    if x.batch is None:
        batch = None if indices.batch is None else axis + indices.batch
    else:
        batch, indices = x.batch + (indices.rank - 1) * (x.batch > axis), unbatched(indices)
    # The indices take the table's element type, which must tell them all apart.
    count = x.shape[axis]
    stored = storage_type(x.dtype) if isinstance(count, int) and count <= _EXACT_IN_FLOAT32 else FLOAT64
    found = output(Gather(x.static_axis(axis)), x.stored_as(stored), indices.stored_as(stored))
    found = found if stored == storage_type(x.dtype) else output(Cast(storage_type(x.dtype)), found)
    return derived(found, shape, x.dtype, batch, x, indices)


_FOLDS: dict[str, Callable[[Extent, Extent], Extent]] = {
    "Sum": lambda a, b: a + b,
    "Prod": lambda a, b: a * b,
    "Max": sizes.larger,
    "Min": sizes.smaller,
}


def reduced(x: Tensor, reduction: str, axes: Sequence[int], keep: bool = True) -> Tensor:
    """With one of the reductions of `ReduceElements`."""
    if not axes:
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
    dtype = INT64 if reduction.startswith("Arg") else x.dtype
    if reduction in _FOLDS and may_fold(x.shape, x) and len(axes) == x.rank and dtype != BOOL and 0 not in x.shape:
        total = reduce(lambda a, b: bounded(_FOLDS[reduction](a, b)), elements(x).ravel().tolist())
        return reshape(constant(np.array(total, object), dtype), shape)
    x = with_static(x, *axes)
    batch = x.batch if keep or x.batch is None else x.batch - sum(axis < x.batch for axis in axes)
    variable = output(ReduceElements(reduction, tuple(map(x.static_axis, axes)), keep), x.variable)
    return derived(variable, shape, dtype, batch, x)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    if not left.rank or not right.rank:
        raise ShapeError("a matrix product cannot take a scalar")
    if right.rank == 1:
        return reshape(matmul(left, unsqueeze(right, 1)), left.shape[:-1])
    if left.rank == 1:
        return reshape(matmul(unsqueeze(left, 0), right), without(right.shape, right.rank - 2))
    sizes.simplest([left.shape[-1], right.shape[-2]])
    if right.rank > 2 and all(size == 1 for size in right.shape[:-2]):
        return unsqueeze(matmul(left, reshape(right, right.shape[-2:])), 0, right.rank - left.rank)
    if right.rank > 2 and left.rank == 2 and left.batch is None:
        return move_axis(matmul(move_axis(right, -1, -2), transpose(left, [1, 0])), -1, -2)
    if right.rank > 2:
        products = unsqueeze(left, left.rank) * unsqueeze(right, right.rank - 2)
        return reduced(products, "Sum", [products.rank - 2], keep=False)
    left, right = with_static(left, left.rank - 1), unbatched(right)
    stored = FLOAT32 if left.dtype == FLOAT32 else FLOAT64
    product = output(Times(), left.stored_as(stored), right.stored_as(stored))
    return derived(product, (*left.shape[:-1], right.shape[1]), left.dtype, left.batch, left, right)
