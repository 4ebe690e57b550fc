"""What NumPy does to arrays, done to tensors. Each function folds if it can, and keeps the batch axis if it can."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import BOOL, FLOAT64, INT64, DType
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.nodes import output, permuted, sized, with_shape
from plait._src.formats.onnx.importing.tensors import (
    Tensor,
    aligned,
    applied,
    batched,
    check_shape,
    constant,
    derived,
    elements,
    is_known,
    may_fold,
    replaced,
    results_of,
    retyped,
    sample_of,
    samples,
    storage_type,
    unbatched,
    with_static,
    without,
)
from plait._src.model.ops.sized import BroadcastTo, Positions, SliceFrom, bounded
from plait._src.model.ops.slicing import Pad, Slice, Splice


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
    return retyped(derived(sized(Positions, [count]), (count,), FLOAT64, None), dtype)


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
    joined = output(Splice(pieces[0].static_axis(axis)), *(x.variable for x in pieces))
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
    if isinstance(before, int) and isinstance(after, int) and not isinstance(value, Tensor) and x.is_real:
        heads, feet = (tuple(n * (each == axis) for each in range(x.rank) if each != x.batch) for n in (before, after))
        shape = replaced(x.shape, axis, before + x.shape[axis] + after)
        return derived(output(Pad(heads, feet, value=value), x.variable), shape, x.dtype, x.batch, x)
    filler = value if isinstance(value, Tensor) else constant(value, x.dtype)
    if x.shape[axis] == 0:
        return broadcast_to(filler, replaced(x.shape, axis, before + after))
    sample, place = sample_of(x), x.static_axis(axis)
    first, last = (broadcast_to(filler, replaced(sample.shape, place, n)) for n in (before, after))
    return samples(concatenate([first, sample, last], place), x.batch, x.batch_size)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries at `indices`, whose shape takes the place of the axis."""
    shape = replaced(x.shape, axis, *indices.shape)
    if may_fold(shape, x, indices) and not indices.work:
        return constant(np.array(elements(x).take(elements(indices), axis), elements(x).dtype), x.dtype)
    x = with_static(x, axis)
    if x.batch is None:
        batch = None if indices.batch is None else axis + indices.batch
    else:
        batch, indices = x.batch + (indices.rank - 1) * (x.batch > axis), unbatched(indices)
    size = indices.batch_size if x.batch is None else x.batch_size
    found = applied("take", sample_of(x), sample_of(indices), axis=x.static_axis(axis))
    return retyped(samples(found, batch, size), x.dtype)


def results_along(function: str, *operands: Tensor, axis: int | Sequence[int], **settings: Any) -> list[Tensor]:
    """One of the library's functions that work along some axes, and leave the others where they are.

    The operands have the same sizes along those others.
    """
    axes = [axis] if isinstance(axis, int) else axis
    tensors = [with_static(x, *axes) for x in operands]
    batch = next((x.batch for x in tensors if x.batch is not None), None)
    if batch is not None:
        tensors = [batched(x, batch, tensors[0].shape[batch]) for x in tensors]
    first = tensors[0]
    static = first.static_axis(axis) if isinstance(axis, int) else tuple(map(first.static_axis, axis))
    results = results_of(function, *map(sample_of, tensors), axis=static, **settings)
    return [samples(result, batch, first.batch_size) for result in results]


def applied_along(function: str, *operands: Tensor, axis: int | Sequence[int], **settings: Any) -> Tensor:
    """Like `results_along`, for one result with the first operand's type."""
    (result,) = results_along(function, *operands, axis=axis, **settings)
    return retyped(result, operands[0].dtype)


_FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def reduced(x: Tensor, function: str, axes: Sequence[int], **settings: Any) -> Tensor:
    """With one of the library's reductions. The axes stay, with one element."""
    if function in _FOLDS and may_fold(x.shape, x) and len(axes) == x.rank and x.dtype != BOOL and 0 not in x.shape:
        total = reduce(lambda a, b: bounded(sizes.FUNCTIONS[_FOLDS[function]](a, b)), elements(x).ravel().tolist())
        return reshape(constant(np.array(total, object), x.dtype), [1] * x.rank)
    return applied_along(function, x, axis=axes, keepdims=True, **settings)


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


def wrapped(x: Tensor) -> Tensor:
    """Integers that are held in a wider type, brought back into the range of their own."""
    if x.is_folded or x.dtype.itemsize == storage_type(x.dtype).itemsize:
        return x
    limits, wide = np.iinfo(x.dtype), retyped(x, storage_type(x.dtype))
    return retyped((wide - limits.min).map("bitwise_and", 2**limits.bits - 1) + limits.min, x.dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype == BOOL and x.dtype != BOOL:
        return x.map("not_equal", 0)
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return retyped(x, dtype)
    if x.is_real and is_known(x) and may_fold(x.shape):
        return constant(elements(x), dtype)
    return wrapped(retyped(x, dtype))


def as_real(x: Tensor) -> Tensor:
    """The library would give integers single precision."""
    return x if x.is_real else retyped(x, FLOAT64)
