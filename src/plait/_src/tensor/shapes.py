"""Reshaping, slicing, joining and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir import value as ir
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.primitives.shapes import Lattice, Place, Strided
from plait._src.engine.ir.sizes import Extent, row_major_strides, volume
from plait._src.engine.ir.value import Operand, Value
from plait._src.tensor.arithmetic import clip, minimum, remainder, subtract
from plait._src.tensor.logic import equal, greater_equal, less_equal, where
from plait._src.tensor.operands import (
    Axes,
    around,
    as_value,
    axes_of,
    axis_of,
    broadcast_shapes,
    common_type,
    counting,
    known_size,
    on_same_rows,
    one_of,
    positions,
    with_extent,
)
from plait._src.tensor.traits import elementwise, public


def _has_negative(sizes: Sequence[Extent]) -> bool:
    return any(isinstance(size, int) and size < 0 for size in sizes)


def reshape(x: Value, shape: Sequence[Extent]) -> Value:
    """One size may be -1, which takes what is left."""
    shape = tuple(shape)
    known = volume(size for size in shape if size != -1)
    fitted = shape
    if shape.count(-1) == 1 and known != 0:
        fitted = with_extent(shape, shape.index(-1), x.type.size // known)
    spare = x.type.size - volume(fitted)
    if (isinstance(spare, int) and spare != 0) or _has_negative(fitted):
        raise ShapeError(f"cannot reshape {x.shape} into {shape}")
    return x.reshape(fitted)


def ravel(x: Value) -> Value:
    return x.reshape([x.type.size])


def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    added = 1 if isinstance(axis, int) else len(axis)
    shape = list(x.shape)
    for new_axis in sorted(axes_of(x.shape, axis, added)):
        shape.insert(new_axis, 1)
    return x.reshape(shape)


def squeeze(x: Value, axis: Axes = None) -> Value:
    axes = [n for n, size in enumerate(x.shape) if size == 1] if axis is None else axes_of(x.shape, axis)
    if any(x.shape[n] != 1 for n in axes):
        raise ShapeError(f"cannot drop axis {axis} of shape {x.shape}, which has more than one element")
    return x.reshape(size for n, size in enumerate(x.shape) if n not in axes)


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    order = list(reversed(range(len(x.shape)))) if axes is None else axes_of(x.shape, axes)
    if len(order) != len(x.shape):
        raise ShapeError(f"{axes} is no order of the axes of shape {x.shape}")
    # Moving axes of one element moves no data.
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return x.reshape(x.shape[axis] for axis in order)
    return x.transpose(order)


@public
def moveaxis(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """`x` with the axes `source` in the places `destination`. The others keep their order.

    Both are one axis of the shape, or equally many.

    Example:
        >>> image = P.input_variable((32, 48, 3))
        >>> P.moveaxis(image, -1, 0).shape
        (3, 32, 48)
    """
    sources = axes_of(x.shape, source)
    destinations = axes_of(x.shape, destination)
    if len(sources) != len(destinations):
        raise ArgumentError(f"cannot move the axes {source} to the places {destination}")
    order = [axis for axis in range(len(x.shape)) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def swapaxes(x: Value, axis1: int = -2, axis2: int = -1) -> Value:
    order = list(range(len(x.shape)))
    first, second = axis_of(x.shape, axis1), axis_of(x.shape, axis2)
    order[first], order[second] = second, first
    return transpose(x, order)


def broadcast_to(x: Value, shape: Sequence[Extent]) -> Value:
    shape = tuple(shape)
    if _has_negative(shape) or len(broadcast_shapes(shape, x.shape)) > len(shape):
        raise ShapeError(f"cannot broadcast shape {x.shape} to {shape}")
    return x.broadcast_to(shape)


def concatenate(pieces: Sequence[Value], axis: int = 0) -> Value:
    if not pieces:
        raise ArgumentError("there is nothing to join")
    first = pieces[0]
    dtype = common_type(*pieces)
    axis = axis_of(first.shape, axis)
    fitted = []
    for piece in on_same_rows(*pieces):
        if len(piece.shape) != len(first.shape):
            raise ShapeError(f"cannot join shapes {first.shape} and {piece.shape}")
        shape = with_extent(first.shape, axis, piece.shape[axis])
        for want, have in zip(shape, piece.shape, strict=True):
            first.build.require(want, have, f"cannot join shapes {first.shape} and {piece.shape} along axis {axis}")
        fitted.append(piece.cast(dtype).reshape(shape))
    return ir.concatenate(fitted, axis)


@public
def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    """A list of `pieces` of one shape, side by side along a new axis, which is the result's `axis`.

    To join along an axis that they already have, use `splice`.

    Example:
        >>> P.stack([[1, 2, 3], [4, 5, 6]], axis=1).eval().tolist()
        [[1, 4], [2, 5], [3, 6]]
    """
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)


def _lattice(x: Value, axis: int, begin: Extent, count: Extent, step: int) -> Lattice:
    if count != 0:
        for index in begin, begin + (count - 1) * step:
            x.build.require(0, index, "a slice reaches {1}, before its axis starts", at_most=True)
            x.build.require(index, x.shape[axis] - 1, "a slice reaches {}, past its axis's end at {}", at_most=True)
    x.build.require(0, count, "a slice cannot have {1} elements", at_most=True)
    strides = row_major_strides(x.shape)
    stepped = with_extent(strides, axis, strides[axis] * step)
    return Lattice(with_extent(x.shape, axis, count), stepped, begin * strides[axis])


def narrow(x: Value, axis: int, begin: Extent, count: Extent, step: int = 1) -> Value:
    """`count` elements along an axis: the one at `begin`, and so on at intervals of `step`."""
    axis = axis_of(x.shape, axis)
    if count == 0:
        return x.slice(axis, 0, 0)
    if step == 1 or count == 1:
        return x.slice(axis, begin, begin + count)
    return x.apply(Strided(_lattice(x, axis, begin, count, step)))


def put_slice(x: Value, part: Value, axis: int, begin: Extent, step: int = 1) -> Value:
    """`x` with `part` in the place of what `narrow` would give."""
    axis = axis_of(x.shape, axis)
    part = part.cast(x.dtype)
    count = part.shape[axis_of(part.shape, axis)]
    if count == 0:
        return x
    if step == 1 or count == 1:
        return concatenate([x.slice(axis, 0, begin), part, x.slice(axis, begin + count, x.shape[axis])], axis)
    place = Place(_lattice(x, axis, begin, count, step), x.shape)
    # Placing adds, which bools cannot do.
    addends = part if x.dtype.kind != "b" else part.cast(common_type(part, 0))
    return where(addends.full(1).apply(place), addends.apply(place).cast(x.dtype), x)


def windows(x: Value, axis: int, size: int, step: int = 1) -> Value:
    """Each run of `size` elements along an axis that starts at a multiple of `step`, along a new last axis."""
    axis = axis_of(x.shape, axis)
    strides = row_major_strides(x.shape)
    if size < 0 or step < 1:
        raise ArgumentError(f"windows cannot have the size {size} and the step {step}")
    x.build.require(size, x.shape[axis], "a window of {} elements does not fit an axis of {}", at_most=True)
    shape = with_extent(x.shape, axis, (x.shape[axis] - size) // step + 1)
    between_windows = with_extent(strides, axis, strides[axis] * step)
    return x.apply(Strided(Lattice((*shape, size), (*between_windows, strides[axis]))))


@public
def flip(x: Value, axis: Axes = None) -> Value:
    """`x` in reverse order along an `axis` of its shape, along several, or with None along all.

    The order of a batch's samples and of a sequence's frames stays as it is.

    Example:
        >>> P.flip([[1, 2, 3], [4, 5, 6]], axis=1).eval().tolist()
        [[3, 2, 1], [6, 5, 4]]
    """
    strides = row_major_strides(x.shape)
    for flipped in axes_of(x.shape, axis):
        if x.shape[flipped] not in (0, 1):
            last = (x.shape[flipped] - 1) * strides[flipped]
            backwards = with_extent(strides, flipped, -strides[flipped])
            x = x.apply(Strided(Lattice(x.shape, backwards, last)))
    return x


@public
def roll(x: Value, shift: int, axis: int | None = None) -> Value:
    """The elements of each sample, moved along in a circle: what falls off the end comes first.

    Args:
        x: The tensor, whose shape the result has too.
        shift: By how many places the elements move towards the end. A negative number moves them towards the start.
        axis: One axis of the shape. With None, the elements move through the flattened sample.

    Example:
        >>> P.roll([1, 2, 3, 4], 1).eval().tolist()
        [4, 1, 2, 3]
    """
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    axis = axis_of(x.shape, axis)
    size = x.shape[axis]
    if not isinstance(size, int):
        return _entries(x, axis, remainder(counting(x, size) - shift, size))
    cut = -shift % max(size, 1)
    return concatenate([x.slice(axis, cut, size), x.slice(axis, 0, cut)], axis)


def _entries(x: Value, axis: int, indices: Value) -> Value:
    """Those at a vector of indices, which are known to be in range."""
    table = around(x, axis)
    spread = indices.broadcast_rows(x.space).broadcast_to((table.shape[0], *indices.shape))
    return table.apply(Gather(), spread).reshape(with_extent(x.shape, axis, *indices.shape))


@public
def tile(x: Value, repeats: int | Sequence[int]) -> Value:
    """Copies of the whole of `x`, laid end to end.

    `repeats` has the number of copies along each of the last axes, and one number stands for the last axis alone. If
    there are more numbers than axes, `x` first gets leading axes of one element.

    Example:
        >>> P.tile([1, 2], (2, 3)).eval().tolist()
        [[1, 2, 1, 2, 1, 2], [1, 2, 1, 2, 1, 2]]
    """
    repeats = [repeats] if isinstance(repeats, int) else repeats
    rank = max(len(repeats), len(x.shape))
    counts = (1,) * (rank - len(repeats)) + tuple(repeats)
    shape = (1,) * (rank - len(x.shape)) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    # Each axis gets a new one in front of it, along which it is repeated, and then the two are merged.
    spaced = x.reshape(itertools.chain.from_iterable((1, size) for size in shape))
    repeated = broadcast_to(spaced, tuple(itertools.chain.from_iterable(pairs)))
    return repeated.reshape(count * size for count, size in pairs)


def repeat(x: Value, repeats: int, axis: int | None = None) -> Value:
    if axis is None:
        return repeat(ravel(x), repeats, 0)
    axis = axis_of(x.shape, axis)
    spread = broadcast_to(expand_dims(x, axis + 1), with_extent(x.shape, axis, x.shape[axis], repeats))
    return spread.reshape(with_extent(x.shape, axis, x.shape[axis] * repeats))


def pad(
    x: Value,
    widths: Sequence[Sequence[Extent]],
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = "constant",
    value: Operand = 0,
) -> Value:
    """`widths` has, for each axis, the number of elements to put before it and after it."""
    one_of(mode, "the mode of padding", "constant", "edge", "wrap", "reflect", "symmetric")
    if len(widths) != len(x.shape) or any(map(_has_negative, widths)):
        raise ShapeError(f"cannot pad shape {x.shape} by {widths}")
    for axis, (before, after) in enumerate(widths):
        if before == 0 and after == 0:
            continue
        if mode != "constant":
            x.build.require(1, x.shape[axis], "an empty axis has no elements to pad itself with", at_most=True)
            places = counting(x, before + x.shape[axis] + after) - before
            x = _entries(x, axis, folded_in(places, x.shape[axis], mode))
        elif isinstance(value, int | float):
            x = x.pad(axis, before, after, value)
        else:
            filler = as_value(value, like=x)
            head = filler.broadcast_to(with_extent(x.shape, axis, before))
            tail = filler.broadcast_to(with_extent(x.shape, axis, after))
            x = concatenate([head, x, tail], axis)
    return x


@elementwise
def folded_in(places: Value, size: Operand, mode: Literal["edge", "wrap", "reflect", "symmetric"]) -> Value:
    """For places beyond the ends of an axis too, the index of the element that `pad` puts there."""
    if mode == "edge":
        return clip(places, 0, size - 1)
    if mode == "wrap":
        return remainder(places, size)
    if mode == "reflect":
        within = remainder(places, 2 * size - 2)
        return minimum(within, subtract(2 * size - 2, within))
    within = remainder(places, 2 * size)
    return minimum(within, subtract(2 * size - 1, within))


@public
def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """A diagonal of a matrix, or of each matrix in a stack.

    Args:
        x: A tensor with at least two axes.
        offset: How far above the main diagonal it lies: its column's index less its row's.
        axis1, axis2: The axes of the rows and of the columns. For a stack of matrices in the last two, give -2 and -1.

    Returns:
        The other axes of `x`, and then a new last one along the diagonal.

    Example:
        >>> matrix = np.arange(9).reshape(3, 3)
        >>> P.diagonal(matrix).eval().tolist(), P.diagonal(matrix, offset=1).eval().tolist()
        ([0, 4, 8], [1, 5])
    """
    first, second = axes_of(x.shape, (axis1, axis2))
    height, width = x.shape[first] - max(-offset, 0), x.shape[second] - max(offset, 0)
    if height == width and not offset:
        length = height
    else:
        length = max(min(known_size(height, "diagonal"), known_size(width, "diagonal")), 0)
    strides = row_major_strides(x.shape)
    kept = [axis for axis in range(len(x.shape)) if axis not in (first, second)]
    start = offset * strides[second] if offset >= 0 else -offset * strides[first]
    shape = (*(x.shape[axis] for axis in kept), length)
    steps = (*(strides[axis] for axis in kept), strides[first] + strides[second])
    if length == 0:
        start = 0  # The diagonal may lie outside the matrix.
    return x.apply(Strided(Lattice(shape, steps, start)))


def _above_diagonal(x: Value) -> Value:
    """How far above the main diagonal each element of the matrices in the last two axes is."""
    return positions(x, axis_of(x.shape, -1)) - positions(x, axis_of(x.shape, -2))


@public
def diag_embed(x: Value, offset: int = 0) -> Value:
    """Square matrices of zeros that have the last axis of `x` on a diagonal.

    That diagonal lies `offset` above the main one, or below it for a negative number. The matrices are just large
    enough to hold it.

    Example:
        >>> P.diag_embed([1, 2]).eval().tolist()
        [[1, 0], [0, 2]]
        >>> P.diag_embed([1, 2], offset=1).eval().tolist()
        [[0, 1, 0], [0, 0, 2], [0, 0, 0]]
    """
    row = x.pad(axis_of(x.shape, -1), max(offset, 0), max(-offset, 0))
    rows = expand_dims(row, -2).broadcast_to((*row.shape, row.shape[-1]))
    return where(equal(_above_diagonal(rows), offset), rows, rows.full(0))


@public
def tril(x: Value, offset: Operand = 0) -> Value:
    """The lower triangle of the matrices in the last two axes of `x`, with zeros above it.

    The highest diagonal that is kept lies `offset` above the main one, so -1 clears the main one too. The offset may be
    computed.

    Example:
        >>> P.tril(np.ones((3, 3), int)).eval().tolist()
        [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """
    return where(less_equal(_above_diagonal(x), offset), x, x.full(0))


@public
def triu(x: Value, offset: Operand = 0) -> Value:
    """The upper triangle of the matrices in the last two axes of `x`, with zeros below it.

    The lowest diagonal that is kept lies `offset` above the main one, so 1 clears the main one too. The offset may be
    computed.

    Example:
        >>> P.triu(np.ones((3, 3), int), offset=1).eval().tolist()
        [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    """
    return where(greater_equal(_above_diagonal(x), offset), x, x.full(0))
