"""Reading and writing at indices. One that is out of range is an error, which the program reports when it runs."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.autodiff.custom import with_tangent
from plait._src.engine.ir.primitives.indexing import Gather, Scatter
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import BOOL, INDEX, NONE
from plait._src.engine.ir.value import Operand, Value, common_space
from plait._src.tensor import reductions, shapes
from plait._src.tensor.arithmetic import add, maximum, minimum, multiply
from plait._src.tensor.combining import product_by_sums
from plait._src.tensor.logic import equal, greater_equal, not_equal, where
from plait._src.tensor.operands import (
    around,
    as_value,
    axis_of,
    broadcast_shapes,
    counting,
    known_size,
    number,
    on_same_rows,
    one_of,
    with_extent,
)
from plait._src.tensor.traits import public

Index: TypeAlias = "int | slice | EllipsisType | Value | None"
Combine: TypeAlias = Literal["set", "add", "multiply", "max", "min"]
"""What an update does to its place. Of several that set one place, the last wins."""

_OUT_OF_RANGE = "the index {} is out of range for an axis of {} elements"


def checked_indices(indices: Value, count: Extent, from_end: bool = True, complaint: str = _OUT_OF_RANGE) -> Value:
    """As positions from 0 to `count` - 1. With `from_end`, a negative index counts from there."""
    if indices.dtype == BOOL:
        raise ArgumentError("indices must be integers, and these are bools", hint="To apply a mask, use where.")
    earlier = indices.primitive
    if isinstance(earlier, CheckedIndices) and earlier.count == count:
        return indices
    return indices.apply(CheckedIndices(count, complaint, from_end))


def look_up(table: Value, indices: Value) -> Value:
    """`Gather`, for operands in any spaces and indices that are already checked."""
    space = common_space([table, indices])
    table = table if table.space == NONE else table.broadcast_rows(space)
    return table.apply(Gather(), indices.broadcast_rows(space).broadcast_to((table.shape[0], indices.shape[-1])))


def take_at(x: Value, places: Value, axis: int = 0) -> Value:
    """`take`, for places that are already checked."""
    return look_up(around(x, axis), shapes.ravel(places)).reshape(with_extent(x.shape, axis, *places.shape))


@public
def take(x: Value, indices: Value, axis: int | None = None) -> Value:
    """The entries of `x` at `indices` along an axis.

    Args:
        x: The tensor to read from. An entry that is read several times gets the sum of those gradients.
        indices: Integers in any shape, which takes the place of `axis` in the result. A negative one counts from the
            end, and a float loses its fraction. One out of range is a `DataError` when the function is evaluated.
        axis: An axis of the shape. With None, the indices count through the flattened sample.

    Example:
        >>> table = np.array([[1, 2], [3, 4], [5, 6]])
        >>> ids = P.input_variable((), dtype=np.int64)
        >>> P.take(table, ids, axis=0).eval([2, 0, -1]).tolist()
        [[5, 6], [1, 2], [5, 6]]
    """
    if axis is None:
        return take(shapes.ravel(x), indices, 0)
    axis = axis_of(x.shape, axis)
    return take_at(x, checked_indices(indices, x.shape[axis]), axis)


def _lines(x: Value, axis: int, others: Shape) -> Value:
    """With two axes: `others`, which the rest are broadcast to, and `axis`."""
    size = x.shape[axis]
    return shapes.moveaxis(x, axis, -1).broadcast_to((*others, size)).reshape((volume(others), size))


def _from_lines(lines: Value, axis: int, others: Shape) -> Value:
    return shapes.moveaxis(lines.reshape((*others, lines.shape[1])), -1, axis)


def _other_axes(x: Value, indices: Value, axis: int) -> Shape:
    """The shape that the two broadcast to without `axis`. It is an error if there is none."""
    if len(x.shape) != len(indices.shape):
        raise ShapeError(f"indices of shape {indices.shape} need as many axes as shape {x.shape} has")
    return broadcast_shapes(with_extent(x.shape, axis), with_extent(indices.shape, axis))


@public
def take_along_axis(x: Value, indices: Value, axis: int = -1) -> Value:
    """From each line of `x` along an axis, the elements at that line's own indices.

    For matrices and the last axis, `result[i, j]` is `x[i, indices[i, j]]`.

    Args:
        x: The tensor to read from.
        indices: Integers with as many axes as `x`, such as `argsort` gives. Along the other axes the two broadcast. A
            negative index counts from the end, and one out of range is a `DataError` when the function is evaluated.
        axis: The axis of the shape that the indices count along.

    Example:
        >>> P.take_along_axis([[10, 11, 12], [20, 21, 22]], [[2], [0]]).eval().tolist()
        [[12], [20]]
    """
    axis = axis_of(x.shape, axis)
    others = _other_axes(x, indices, axis)
    places = _lines(checked_indices(indices, x.shape[axis]), axis, others)
    table = shapes.expand_dims(_lines(x, axis, others), -1)
    return _from_lines(look_up(table, places), axis, others)


def _of_scattered_extreme(result: Value, sources: Sequence[Value], tangents: Sequence[Value | None]) -> Value:
    table, updates, places = sources
    of_table, of_updates, _ = tangents
    scatter = Scatter(table.shape[1])
    stays = table.map("equal", result)
    wins = updates.map("equal", result.apply(Gather(), places))
    total = result.full(0) if of_table is None else stays.select(of_table, 0)
    if of_updates is not None:
        total = total + wins.select(of_updates, 0).apply(scatter, places)
    return total / (stays + wins.apply(scatter, places)).map("max", 1)


def _put(table: Value, places: Value, updates: Value, combine: Combine) -> Value:
    """The table with the updates at their places. All three have the shapes that `Scatter` takes and gives."""
    table, places, updates = on_same_rows(table, places, updates)
    entries = table.shape[1]
    match one_of(combine, "combine", "set", "add", "multiply", "max", "min"):
        case "set":
            last = shapes.expand_dims(places.iota(1), -1).apply(Scatter(entries, "max"), places)
            return where(greater_equal(last, 0), updates.apply(Gather(), last.reshape(table.shape[:2])), table)
        case "add":
            return add(table, number(updates).apply(Scatter(entries), places).cast(table.dtype))
        case "multiply":
            return multiply(table, product_by_sums(updates, lambda terms: terms.apply(Scatter(entries), places)))
    extreme_of = maximum if combine == "max" else minimum
    extreme = extreme_of(table, updates.apply(Scatter(entries, combine), places))
    return with_tangent(extreme, _of_scattered_extreme, table, updates, places)


def _new_elements(x: Value, values: Operand, shape: Shape) -> Value:
    """The values in the type of `x` and this shape. As in NumPy, they may have leading axes of one element to spare."""
    values = as_value(values, like=x)
    while len(values.shape) > len(shape) and values.shape[0] == 1:
        values = values.reshape(values.shape[1:])
    return shapes.broadcast_to(values, shape)


@public
def put_along_axis(x: Value, indices: Value, values: Operand, axis: int = -1, combine: Combine = "set") -> Value:
    """A copy of `x` with `values` in the places that `take_along_axis` would read.

    For matrices and the last axis, `values[i, j]` goes to `[i, indices[i, j]]`.

    Args:
        x: The tensor to start from, whose shape and element type the result has.
        indices: Integers with as many axes as `x`. Along the other axes they broadcast to its sizes. A negative index
            counts from the end, and one out of range is a `DataError` when the function is evaluated.
        values: One for each index, or what broadcasts to that. They are converted to the element type of `x`.
        axis: The axis of the shape that the indices count along.
        combine: What a value does to its place. With "set" it replaces the element, and the last of several for one
            place wins. "add", "multiply", "max" and "min" combine the element with all the values for it.

    Example:
        >>> P.put_along_axis([0, 0, 0], [2, 0, 2], [5, 6, 7]).eval().tolist()
        [6, 0, 7]
        >>> P.put_along_axis([0, 0, 0], [2, 0, 2], 1, combine="add").eval().tolist()
        [1, 0, 2]
    """
    axis = axis_of(x.shape, axis)
    others = with_extent(x.shape, axis)
    _other_axes(x, indices, axis)
    places = _lines(checked_indices(indices, x.shape[axis]), axis, others)
    values = _new_elements(x, values, with_extent(x.shape, axis, indices.shape[axis]))
    updates = _lines(values, axis, others)
    table = shapes.expand_dims(_lines(x, axis, others), -1)
    return _from_lines(_put(table, places, shapes.expand_dims(updates, -1), combine), axis, others)


def one_hot(ids: Value, classes: Extent, complaint: str = _OUT_OF_RANGE) -> Value:
    """Bools along a new last axis."""
    checked = checked_indices(ids, classes, from_end=False, complaint=complaint)
    return equal(shapes.expand_dims(checked, -1), counting(ids, classes))


def tag_ids(tags: Value, count: int) -> Value:
    """The int64 id that a CRF's tag stands for. It is one integer, or a one-hot vector of `count` elements."""
    if volume(tags.shape) == 1 and tags.dtype.kind == "i":
        complaint = "the CRF is given the tag {}, but it has only {} tags"
        return checked_indices(tags.reshape(()), count, from_end=False, complaint=complaint).cast(INDEX)
    if volume(tags.shape) != count:
        raise ShapeError(f"a tag of the CRF is one int64 id or a one-hot vector of {count}, not of shape {tags.shape}")
    marks = number(tags).reshape((count,))
    ids = reductions.argmax(marks)
    is_soft = reductions.any(not_equal(marks, equal(counting(ids, count), ids)))
    complaint = "the CRF is given a tag that is not a one-hot vector: each frame must have exactly one tag"
    # Only 0 is an index among one entry, so this raises the complaint or adds nothing.
    zero = checked_indices(is_soft.cast(INDEX), count=1, from_end=False, complaint=complaint)
    return add(ids, zero)


class _Span(NamedTuple):
    """The arguments of `narrow`."""

    begin: Extent
    length: Extent
    step: int = 1


def _from_start(index: int, size: Extent) -> Extent:
    return size + index if index < 0 else index


def _span(index: int | slice, size: Extent) -> _Span:
    if isinstance(index, int):
        if isinstance(size, int) and not -size <= index < size:
            raise ShapeError(_OUT_OF_RANGE.format(index, size))
        return _Span(_from_start(index, size), length=1)
    if index.step == 0:
        raise ArgumentError("the step of a slice cannot be 0")
    if isinstance(size, int) or index.step not in (None, 1):
        chosen = range(known_size(size, "a slice with a step"))[index]
        return _Span(chosen.start, len(chosen), chosen.step)
    # Along a free dimension, bounds outside the axis are an error where NumPy would move them in.
    begin = _from_start(index.start or 0, size)
    end = size if index.stop is None else _from_start(index.stop, size)
    return _Span(begin, end - begin)


def _spelled_out(key: Sequence[Index], shape: Shape) -> list[int | slice | Value | None]:
    """With an entry for every axis, and None for a new one."""
    of_axes = [index for index in key if index is not None and index is not Ellipsis]
    ellipses = [index for index in key if index is Ellipsis]
    if len(of_axes) > len(shape) or len(ellipses) > 1:
        raise ShapeError(f"there are too many indices for shape {shape}")
    if not ellipses:
        key = (*key, Ellipsis)
    spelled: list[int | slice | Value | None] = []
    for index in key:
        if isinstance(index, bool) or not isinstance(index, int | slice | EllipsisType | Value | None):
            raise ArgumentError(f"an index must be an integer, a slice, ..., None or integers, not {index!r}")
        if isinstance(index, EllipsisType):
            spelled += [slice(None)] * (len(shape) - len(of_axes))
        else:
            spelled.append(index)
    return spelled


def getitem(x: Value, key: Sequence[Index]) -> Value:
    """`x[key]`, for all that NumPy takes but masks, whose results have no fixed shape."""
    indices = _spelled_out(key, x.shape)
    for axis, index in enumerate(indices):
        if index is None:
            x = shapes.expand_dims(x, axis)
        elif not isinstance(index, Value):
            x = shapes.narrow(x, axis, *_span(index, x.shape[axis]))
    picked = [axis for axis, index in enumerate(indices) if isinstance(index, int | Value)]
    arrays = {axis: index for axis, index in enumerate(indices) if isinstance(index, Value)}
    if not arrays:
        return shapes.squeeze(x, picked)
    places = _merged_indices(arrays, x.shape)
    # The picked axes become one: in their own place if nothing stands between them in the key, and otherwise first.
    written = [n for n, index in enumerate(key) if isinstance(index, int | Value)]
    are_adjacent = written[-1] - written[0] < len(written)
    begin = picked[0] if are_adjacent else 0
    end = begin + len(picked)
    x = shapes.moveaxis(x, picked, range(begin, end))
    merged = (*x.shape[:begin], volume(x.shape[begin:end]), *x.shape[end:])
    return take_at(x.reshape(merged), places, begin)


def _merged_indices(by_axis: dict[int, Value], shape: Shape) -> Value:
    """Indices along several axes, as checked places along the one axis that those are merged into."""
    (axis, indices), *others = by_axis.items()
    places = checked_indices(indices, shape[axis])
    for axis, indices in others:
        checked = checked_indices(indices, shape[axis])
        places = add(multiply(places, shape[axis]), checked)
    return places


def setitem(x: Value, key: Sequence[Index], values: Operand, combine: Combine = "set") -> Value:
    """A copy of `x` after `x[key] = values`, or with another `combine` after the likes of `np.add.at`."""
    indices = [index for index in _spelled_out(key, x.shape) if index is not None]
    values = _new_elements(x, values, getitem(x, key).shape)
    plain = [index for index in indices if not isinstance(index, Value)]
    if combine == "set" and len(plain) == len(indices):
        spans = [_span(index, size) for index, size in zip(plain, x.shape, strict=True)]
        return _overwritten(x, values.reshape(span.length for span in spans), spans, axis=0)
    places = getitem(counting(x, x.type.size).reshape(x.shape), key).cast(INDEX)
    count = places.type.size
    table = x.reshape((1, x.type.size, 1))
    return _put(table, places.reshape((1, count)), values.reshape((1, count, 1)), combine).reshape(x.shape)


def _overwritten(x: Value, values: Value, spans: Sequence[_Span], axis: int) -> Value:
    """`x` with `values` in the box that has a span for each axis. Before `axis`, `x` is already cut down to it."""
    if axis == len(spans):
        return values.broadcast_rows(common_space([x, values]))
    span = spans[axis]
    part = _overwritten(shapes.narrow(x, axis, *span), values, spans, axis + 1)
    return shapes.put_slice(x, part, axis, span.begin, span.step)
