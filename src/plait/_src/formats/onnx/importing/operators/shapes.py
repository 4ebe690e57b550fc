"""Making tensors, measuring them and rearranging them."""

from __future__ import annotations

import math

import numpy as np

from plait._src.base.errors import ShapeError, UnsupportedError
from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.types import FLOAT32, INT64
from plait._src.formats.onnx.importing import arrays, sizes
from plait._src.formats.onnx.importing.arrays import arange, broadcast_to, concatenate, narrow, reshape, transpose
from plait._src.formats.onnx.importing.calls import Converter, Item, OperatorCall, fixed
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.tensors import (
    Tensor,
    applied,
    check_shape,
    constant,
    retyped,
    sample_of,
    samples,
    unbatched,
    with_static,
)

_ANY_SIZE = 2**31 - 1
"""No axis is longer, so a bound beyond it means the end."""
_MOST_PIECES = 4096


def _constant(call: OperatorCall) -> Tensor:
    for name, dtype in (("float", FLOAT32), ("floats", FLOAT32), ("int", INT64), ("ints", INT64)):
        if (value := call.get(f"value_{name}", None)) is not None:
            return constant(value, dtype)
    if "value" not in call.attributes:
        raise UnsupportedError("its value is not a dense tensor of numbers")
    tensor: Tensor = call.get("value")
    return tensor


def _constant_of_shape(call: OperatorCall) -> Tensor:
    return broadcast_to(reshape(call.get("value", constant(0, FLOAT32)), ()), tuple(call.extents(0)))


def _constant_like(call: OperatorCall) -> Tensor:
    """An experimental operator that CNTK wrote."""
    dtype = element_type(call.get("dtype")) if "dtype" in call.attributes else call[0].dtype
    return arrays.full(call[0].shape, call.get("value", 0), dtype)


def _eye_like(call: OperatorCall) -> Tensor:
    rows, columns = call[0].shape
    dtype = element_type(call.get("dtype")) if "dtype" in call.attributes else call[0].dtype
    return retyped((reshape(arange(rows), (rows, 1)) + call.get("k", 0)).map("equal", arange(columns)), dtype)


def _range(call: OperatorCall) -> Tensor:
    call.ignore("stash_type")
    (start,), (limit,), (delta,) = (call.setting(n) for n in range(3))
    if all(isinstance(n, int | float) for n in (start, limit, delta)) and call[0].is_real:
        count: Extent = max(math.ceil((limit - start) / delta), 0)
    elif any(isinstance(n, float) and n % 1 for n in (start, limit, delta)):
        raise UnsupportedError("it has a fractional start or step, and a limit that depends on a free dimension")
    else:
        count = sizes.excess(sizes.rounded_up(call.extents(1)[0] - call.extents(0)[0], call.integers(2)[0]))
    positions = arange(count, call[0].dtype)
    return positions if (start, delta) == (0, 1) else positions * reshape(call[2], ()) + reshape(call[0], ())


def _shape(call: OperatorCall) -> Tensor:
    return constant(np.array(call[0].shape[call.get("start", 0) : call.get("end", None)], object))


def _reshape(call: OperatorCall) -> Tensor:
    x, shape = call[0], call.extents(1, "shape")
    if not call.get("allowzero", 0):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    check_shape(tuple(1 if size == -1 else size for size in shape))
    if -1 in shape:
        missing = shape.index(-1)
        shape[missing] = sizes.rounded_down(volume(x.shape), volume(shape[:missing] + shape[missing + 1 :]))
    return reshape(x, shape)


def _flatten(call: OperatorCall) -> Tensor:
    x, axis = call[0], call.get("axis", 1)
    axis = axis if axis == x.rank else x.axis(axis)
    return reshape(x, (volume(x.shape[:axis]), volume(x.shape[axis:])))


def _squeeze(call: OperatorCall) -> Tensor:
    """Without axes, it leaves those that are free, whose size might be 1 at some calls only."""
    x = call[0]
    axes = [x.axis(axis) for axis in call.integers(1, "axes", [])]
    return arrays.squeeze(x, axes or [n for n in range(x.rank) if x.shape[n] == 1])


def _unsqueeze(call: OperatorCall) -> Tensor:
    x, listed = call[0], call.integers(1, "axes")
    axes, old = {x.axis(axis, len(listed)) for axis in listed}, list(x.shape)
    return reshape(x, [1 if axis in axes else old.pop(0) for axis in range(x.rank + len(listed))])


def _place(index: Extent, size: Extent, low: int, high: Extent) -> Extent:
    """A bound of a slice, counted from the front and clamped. To stay simple, it takes no free axis to be empty."""
    if isinstance(index, int) and abs(index) >= _ANY_SIZE:
        return high if index > 0 else low
    if sizes.lowest(index, 1) < 0:
        index = index + size * sizes.is_greater(0, index)
    return sizes.smaller(sizes.larger(index, low, 1), high, 1) if index != high else high


def _slice(call: OperatorCall) -> Tensor:
    x, starts, ends = call[0], call.extents(1, "starts"), call.extents(2, "ends")
    axes, steps = call.axes(3, "axes", range(len(starts))), call.integers(4, default=[1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        last = size if step > 0 else size - 1
        begin, end = _place(start, size, 0, last), _place(end, size, -(step < 0), last)
        span = (end - begin) * (1 if step > 0 else -1)
        x = narrow(x, axis, begin, sizes.rounded_up(span if span == end else sizes.excess(span, 1), abs(step)), step)
    return x


def _pieces(call: OperatorCall, axis: int, lengths: list[Extent]) -> tuple[Tensor, ...]:
    x = call[0]
    if len(lengths) > _MOST_PIECES:
        raise UnsupportedError(f"it makes {len(lengths)} tensors, and the limit is {_MOST_PIECES}")
    call.model.spend(max(len(lengths) - len(call.wanted), 0))
    sizes.simplest([sum(lengths), x.shape[axis]])
    pieces: list[Tensor] = []
    begin: Extent = 0
    for length in lengths:
        pieces.append(narrow(x, axis, begin, length))
        begin += length
    return tuple(pieces)


def _split(call: OperatorCall) -> list[Item]:
    x, axis = call[0], call[0].axis(call.get("axis", 0))
    count = min(call.get("num_outputs", len(call.wanted)), _MOST_PIECES + 1)
    each = sizes.rounded_up(x.shape[axis], count)
    return list(
        _pieces(call, axis, call.extents(1, "split", [each] * (count - 1) + [x.shape[axis] - each * (count - 1)]))
    )


def _split_to_sequence(call: OperatorCall) -> list[Item]:
    x, axis, keep = call[0], call[0].axis(call.get("axis", 0)), call.get("keepdims", 1)
    lengths, given = call.extents(1, default=1), call.optional(1)
    if given is None or not given.rank:
        size, each = fixed([x.shape[axis], *lengths], "the number of its pieces")
        lengths = [min(each, size - begin) for begin in range(0, size, each)[: _MOST_PIECES + 1]]
    pieces = _pieces(call, axis, lengths)
    return [pieces if keep or given else tuple(arrays.pick(piece, axis, 0) for piece in pieces)]


def _tile(call: OperatorCall) -> Tensor:
    x = call[0]
    for axis, repeats in zip(range(x.rank), call.extents(1), strict=True):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if repeats != 1:
            copies = broadcast_to(arrays.unsqueeze(x, axis), (*before, repeats, size, *after))
            x = reshape(copies, (*before, repeats * size, *after))
    return x


def _pad(call: OperatorCall) -> Tensor:
    x, mode = call[0], call.choice("mode", "constant", "reflect", "edge", "wrap")
    counts = call.extents(1, "paddings" if call.opset == 1 else "pads")
    axes, filler = call.axes(3, "", range(x.rank)), call.optional(2)
    value = call.get("value", 0) if filler is None else filler if filler.value is None else call.setting(2)[0]
    for axis, before, after in zip(axes, counts[: len(axes)], counts[len(axes) :], strict=True):
        if mode == "constant":
            x = arrays.pad(x, axis, before, after, reshape(value, ()) if isinstance(value, Tensor) else value)
            continue
        cuts = [n if isinstance(n, int) and n < 0 else 0 for n in (before, after)]
        x = _extended(arrays.pad(x, axis, *cuts), axis, before - cuts[0], after - cuts[1], mode)
    return x


def _extended(x: Tensor, axis: int, before: Extent, after: Extent, mode: str) -> Tensor:
    if (size := x.shape[axis]) and before == 0 == after:
        return x
    places = arange(before + size + after) - before
    return arrays.take(x, places.map("folded_in", size, mode=mode), axis)


def _depth_to_space(call: OperatorCall) -> Tensor:
    (count, channels, height, width), side = call[0].shape, call.get("blocksize")
    depth = sizes.rounded_down(channels, side * side)
    if call.choice("mode", "DCR", "CRD") == "DCR":
        blocks = transpose(reshape(call[0], (count, side, side, depth, height, width)), [0, 3, 4, 1, 5, 2])
    else:
        blocks = transpose(reshape(call[0], (count, depth, side, side, height, width)), [0, 1, 4, 2, 5, 3])
    return reshape(blocks, (count, depth, height * side, width * side))


def _space_to_depth(call: OperatorCall) -> Tensor:
    (count, channels, *lengths), side = call[0].shape, call.get("blocksize")
    height, width = (sizes.rounded_down(length, side) for length in lengths)
    order = [0, 3, 5, 1, 2, 4] if call.choice("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = transpose(reshape(call[0], (count, channels, height, side, width, side)), order)
    return reshape(blocks, (count, channels * side * side, height, width))


def _triangle(call: OperatorCall) -> Tensor:
    x, offset = with_static(call[0], call[0].rank - 2, call[0].rank - 1), reshape(call.optional(1) or constant(0), ())
    kept = applied("triu" if call.get("upper", 1) else "tril", sample_of(x), unbatched(offset))
    return retyped(samples(kept, x.batch, x.batch_size), x.dtype)


def _crop(call: OperatorCall) -> Tensor:
    """An experimental operator that CNTK wrote."""
    x, (left, top, right, bottom) = call[0], call.get("border")
    height, width = call.get("scale", None) or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return narrow(narrow(x, 2, top, height), 3, left, width)


def _identity(call: OperatorCall) -> list[Item]:
    if call.items[0] is None:
        raise ShapeError("it has no input")
    return [call.items[0]]


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "ConstantLike": _constant_like,
    "EyeLike": _eye_like,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda call: constant(np.array(volume(call[0].shape), object)),
    "Identity": _identity,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda call: transpose(call[0], call.get("perm", range(call[0].rank)[::-1])),
    "Expand": lambda call: broadcast_to(call[0], tuple(call.extents(1))),
    "Concat": lambda call: concatenate(call.tensors(), call[0].axis(call.get("axis", 1))),
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Tile": _tile,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Trilu": _triangle,
    "Crop": _crop,
}
