"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from plait._src.base.errors import ShapeError, UnsupportedError
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import INT64
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    along,
    applied_along,
    arange,
    concatenate,
    full,
    move_axis,
    narrow,
    pad,
    reduced,
    reshape,
    squeeze,
    take,
    transpose,
    unsqueeze,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall, fixed
from plait._src.formats.onnx.importing.nodes import output
from plait._src.formats.onnx.importing.tensors import (
    MOST_ELEMENTS,
    Tensor,
    check_shape,
    derived,
    replaced,
    retyped,
    sample_of,
    samples,
    unbatched,
    with_static,
)
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.filters import Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.pools import AVG_POOLING, MAX_POOLING, Pooling
from plait._src.model.ops.spatial.windows import Sliding

_MOST_TRANSPOSED_GROUPS = 2048
_POOLINGS = {"max": MAX_POOLING, "mean": AVG_POOLING}


@dataclass(frozen=True)
class _Window:
    """Along one axis."""

    size: int
    stride: int
    dilation: int
    before: Extent = 0
    after: Extent = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Extent) -> Extent:
        return (length + self.before + self.after - self.span + self.stride) // self.stride

    def sharing(self, padding: Extent, upper: bool) -> _Window:
        """An odd cell goes to the upper end or to the lower one."""
        half = padding // 2
        return replace(self, before=half if upper else padding - half, after=padding - half if upper else half)


def _windows(call: OperatorCall, kernel: Sequence[Extent]) -> list[_Window]:
    rank = call[0].rank - 2
    pads = call.get("pads", [0] * 2 * rank)
    settings = call.get("strides", [1] * rank), call.get("dilations", [1] * rank), pads[:rank], pads[rank:]
    windows = [_Window(*each) for each in zip(fixed(kernel, "its window"), *settings, strict=True)]
    if not windows or min(min(w.size, w.stride, w.dilation) for w in windows) < 1:
        raise ShapeError("its window, strides and dilations must all be at least 1")
    return windows


def _padding_mode(call: OperatorCall) -> str:
    return str(call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _padded_windows(call: OperatorCall, kernel: Sequence[Extent]) -> list[_Window]:
    windows, mode = _windows(call, kernel), _padding_mode(call)
    if not mode.startswith("SAME"):
        return windows if mode == "NOTSET" else [replace(w, before=0, after=0) for w in windows]
    return [
        w.sharing(sizes.excess((sizes.rounded_up(n, w.stride) - 1) * w.stride + w.span - n), mode == "SAME_UPPER")
        for w, n in zip(windows, call[0].shape[2:], strict=True)
    ]


def _never_folded(variable: Variable, shape: Shape, x: Tensor, batch: int | None) -> Tensor:
    """Windows overlap, so the work may be far more than the sizes of the operands and the result suggest."""
    return replace(derived(variable, shape, x.dtype, batch), work=math.inf)


def _filtered(
    kind: type[Convolution], x: Tensor, kernel: Tensor, windows: list[_Window], groups: int, lengths: list[Extent]
) -> Tensor:
    """`lengths` is the result's shape after its first axis."""
    x, kernel = with_static(x, *range(1, x.rank)), unbatched(kernel)
    if x.batch is None:  # The samples lie along one more axis of the image, where the window has one cell.
        image, kernel = move_axis(x, 0, 1), unsqueeze(kernel, 2)
        windows, shape = [_Window(1, 1, 1), *windows], (lengths[0], x.shape[0], *lengths[1:])
    else:
        image, shape = sample_of(x), tuple(lengths)
    axes = [_Window(1, 1, 1), *windows]
    before, after = (tuple(fixed([getattr(w, end) for w in axes], "its padding")) for end in ("before", "after"))
    sliding = Sliding(
        tuple(w.stride for w in axes), (False,) * len(axes), before, after, tuple(w.dilation for w in axes)
    )
    operation = kind(sliding, groups, sizes.declared(kernel.shape[1:]))
    check_shape(tuple(n + w.before + w.after for w, n in zip(axes, image.shape, strict=True)))
    result = _never_folded(output(operation, kernel.variable, image.variable), shape, x, None)
    return move_axis(result, 1, 0) if x.batch is None else samples(result, 0, x.batch_size)


def _biased(call: OperatorCall, x: Tensor) -> Tensor:
    return x if (bias := call.optional(2)) is None else x + along(bias, 1, x.rank)


def convolution(call: OperatorCall) -> Tensor:
    call.ignore("kernel_shape")
    x, kernel, groups = call[0], call[1], call.get("group", 1)
    windows = _padded_windows(call, kernel.shape[2:])
    x = reshape(x, replaced(x.shape, 1, sizes.simplest([x.shape[1], kernel.shape[1] * groups])))
    for axis, window in enumerate(windows, 2):
        if not all(isinstance(n, int) and n >= 0 for n in (window.before, window.after)):
            x, windows[axis - 2] = pad(x, axis, window.before, window.after), replace(window, before=0, after=0)
    lengths = [kernel.shape[0], *(w.count(n) for w, n in zip(windows, x.shape[2:], strict=True))]
    return _biased(call, _filtered(Convolution, x, kernel, windows, groups, lengths))


def _transposed_convolution(call: OperatorCall) -> Tensor:
    """The whole result is computed, and the padding is then cut off."""
    call.ignore("kernel_shape")
    x, kernel, groups, mode = call[0], call[1], call.get("group", 1), _padding_mode(call)
    if not 0 < groups <= _MOST_TRANSPOSED_GROUPS:
        raise UnsupportedError(f"it has {groups} groups, and the limit is {_MOST_TRANSPOSED_GROUPS}")
    call.model.spend(groups - 1)
    windows, share = _windows(call, kernel.shape[2:]), kernel.shape[0] // groups
    sizes.simplest([x.shape[1], kernel.shape[0], share * groups])
    whole = [(n - 1) * w.stride + w.span for w, n in zip(windows, x.shape[2:], strict=True)]
    bare, lengths = [replace(w, before=0, after=0) for w in windows], [kernel.shape[1], *whole]
    pairs = ((narrow(x, 1, share * n, share), narrow(kernel, 0, share * n, share)) for n in range(groups))
    result = concatenate([_filtered(ConvolutionTranspose, *pair, bare, 1, lengths) for pair in pairs], 1)
    wanted = call.get("output_shape", [])[-len(windows) :]
    if not wanted and mode.startswith("SAME"):
        wanted = [n * w.stride for w, n in zip(windows, x.shape[2:], strict=True)]
    extras = call.get("output_padding", [0] * len(windows))
    for n, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        if wanted:
            (spare,) = fixed([whole[n] + extra - wanted[n]], "its padding")
            window = window.sharing(spare, mode == "SAME_UPPER") if spare > 0 else replace(bare[n], after=spare)
        result = pad(result, n + 2, -window.before, extra - window.after)
    return _biased(call, result)


def _cells(x: Tensor, windows: Sequence[_Window]) -> Tensor:
    """What each window covers, along as many new axes at the end."""
    for axis, w in enumerate(windows, 2):
        runs = applied_along("windows", x, axis=axis, size=w.span, step=w.stride)
        x = narrow(runs, x.rank, 0, w.size, w.dilation)
    return x


def _pooled(x: Tensor, reduction: str, windows: Sequence[_Window], **settings: float) -> Tensor:
    """Of an image that is already padded."""
    shape = (*x.shape[:2], *((n - w.span + w.stride) // w.stride for w, n in zip(windows, x.shape[2:], strict=True)))
    if reduction not in _POOLINGS or not x.is_real or any(w.dilation != 1 for w in windows):
        cells = _cells(x, windows)
        return reshape(reduced(cells, reduction, range(x.rank, cells.rank), **settings), shape)
    x = with_static(x, *range(2, x.rank))
    operation = Pooling(_POOLINGS[reduction], tuple(w.size for w in windows), Sliding(tuple(w.stride for w in windows)))
    return _never_folded(output(operation, x.variable), shape, x, x.batch)


def _pool(call: OperatorCall) -> Tensor | list[Tensor]:
    call.ignore("storage_order")  # It concerns only the indices.
    x, windows = call[0], _padded_windows(call, call.get("kernel_shape"))
    overhangs: list[Extent] = [0] * len(windows)
    if call.get("ceil_mode", 0) and _padding_mode(call) == "NOTSET":
        for n, (w, length) in enumerate(zip(windows, x.shape[2:], strict=True)):
            # No window may start in the padding at the end.
            count = sizes.smaller(w.count(length + w.stride - 1), sizes.rounded_up(length + w.before, w.stride))
            overhangs[n] = sizes.excess((count - 1) * w.stride + w.span - length - w.before - w.after)

    def padded(cells: Tensor, padding: float = 0, beyond: float = 0) -> Tensor:
        for axis, (w, overhang) in enumerate(zip(windows, overhangs, strict=True), 2):
            cells = pad(pad(cells, axis, w.before, w.after, padding), axis, 0, overhang, beyond)
        return cells

    if call.operator == "LpPool":
        return _pooled(padded(x), "vector_norm", windows, order=call.get("p", 2))
    if call.operator == "MaxPool":
        lowest = identity("max", x.dtype)
        image = padded(x, lowest, lowest)
        largest = _pooled(image, "max", windows)
        if not any(call.wanted[1:]):
            return largest
        places = padded(reshape(arange(volume(x.shape)), x.shape), MOST_ELEMENTS, MOST_ELEMENTS)
        is_largest = _cells(image, windows).map("equal", unsqueeze(largest, x.rank, len(windows)))
        candidates = is_largest.select(_cells(places, windows), MOST_ELEMENTS)
        first = reshape(reduced(candidates, "min", range(x.rank, candidates.rank)), largest.shape)
        return [largest, _by_columns(first, x.shape) if call.get("storage_order", 0) else first]
    counts_padding, mean = call.get("count_include_pad", 0), _pooled(padded(x), "mean", windows)
    if not any(overhangs) and (counts_padding or not any(w.before or w.after for w in windows)):
        return mean
    return mean / _pooled(padded(full((1, 1, *x.shape[2:]), 1, x.dtype), counts_padding), "mean", windows)


def _by_columns(places: Tensor, shape: Shape) -> Tensor:
    """Flat indices as they would be if each plane had its axes in reverse order."""
    planes = reshape(arange(volume(shape)), (*shape[:2], *shape[:1:-1]))
    return take(reshape(transpose(planes, [0, 1, *range(len(shape) - 1, 1, -1)]), [volume(shape)]), places, 0)


def _pool_regions(call: OperatorCall) -> Tensor:
    """Rows, and then columns, are masked for each cell of each region."""
    x, regions, scale = call[0], reshape(call[1], (call[1].shape[0], 5)), call.get("spatial_scale", 1)
    images, left, top, right, bottom = (narrow(regions, 1, n, 1) for n in range(5))
    result, is_filled = take(x, retyped(reshape(images, regions.shape[:1]), INT64), 0), []
    for axis, count, ends in zip((2, 3), call.get("pooled_shape"), ((top, bottom), (left, right)), strict=True):
        begin, end = ((each * scale + 0.5).map("floor") for each in ends)
        step, cells = (end - begin + 1).map("maximum", 1) / count, arange(count, x.dtype)
        low, high = (unsqueeze(n + begin, 2) for n in ((cells * step).map("floor"), ((cells + 1) * step).map("ceil")))
        places = arange(x.shape[axis], x.dtype)
        inside = places.map("greater_equal", low).map("logical_and", places < high)
        inside = reshape(inside, (regions.shape[0], *[1] * (axis - 1), count, x.shape[axis], *[1] * (3 - axis)))
        result = squeeze(reduced(inside.select(unsqueeze(result, axis), -math.inf), "max", [axis + 1]), [axis + 1])
        is_filled.append(squeeze(reduced(inside, "max", [axis + 1]), [axis + 1]))
    return is_filled[0].map("logical_and", is_filled[1]).select(result, 0)


CONVERTERS: dict[str, Converter] = {
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxRoiPool": _pool_regions,
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _pool),
}
