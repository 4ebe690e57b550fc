"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from plait._src.base.errors import ShapeError, UnsupportedError
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    along,
    arange,
    concatenate,
    full,
    move_axis,
    narrow,
    pad,
    reduced,
    reshape,
    take,
    transpose,
    unsqueeze,
)
from plait._src.formats.onnx.importing.calls import Call, Converter, fixed
from plait._src.formats.onnx.importing.operators.reductions import norm
from plait._src.formats.onnx.importing.tensors import (
    Tensor,
    check_shape,
    derived,
    output,
    replaced,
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


def _windows(call: Call, kernel: Sequence[Extent]) -> list[_Window]:
    rank = call[0].rank - 2
    pads = call.get("pads", [0] * 2 * rank)
    settings = call.get("strides", [1] * rank), call.get("dilations", [1] * rank), pads[:rank], pads[rank:]
    windows = [_Window(*each) for each in zip(fixed(kernel, "its window"), *settings, strict=True)]
    if not windows or min(min(w.size, w.stride, w.dilation) for w in windows) < 1:
        raise ShapeError("its window, strides and dilations must all be at least 1")
    return windows


def _padding_mode(call: Call) -> str:
    return str(call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _padded_windows(call: Call, kernel: Sequence[Extent]) -> list[_Window]:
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
    return move_axis(result, 1, 0) if x.batch is None else samples(result, 0, x.shape[0])


def _biased(call: Call, x: Tensor) -> Tensor:
    return x if (bias := call.optional(2)) is None else x + along(bias, 1, x.rank)


def _convolution(call: Call) -> Tensor:
    call.ignore("kernel_shape")
    x, kernel, groups = call[0], call[1], call.get("group", 1)
    windows = _padded_windows(call, kernel.shape[2:])
    x = reshape(x, replaced(x.shape, 1, sizes.simplest([x.shape[1], kernel.shape[1] * groups])))
    for axis, window in enumerate(windows, 2):
        if not all(isinstance(n, int) and n >= 0 for n in (window.before, window.after)):
            x, windows[axis - 2] = pad(x, axis, window.before, window.after), replace(window, before=0, after=0)
    lengths = [kernel.shape[0], *(w.count(n) for w, n in zip(windows, x.shape[2:], strict=True))]
    return _biased(call, _filtered(Convolution, x, kernel, windows, groups, lengths))


def _transposed_convolution(call: Call) -> Tensor:
    """The whole result is computed, and the padding is then cut off."""
    call.ignore("kernel_shape")
    x, kernel, groups, mode = call[0], call[1], call.get("group", 1), _padding_mode(call)
    if not 0 < groups <= _MOST_TRANSPOSED_GROUPS:
        raise UnsupportedError(f"it has {groups} groups, and the limit is {_MOST_TRANSPOSED_GROUPS}")
    call.scope.model.spend(groups - 1)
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


def pooled(
    x: Tensor, reduction: str, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """The "Max" or the "Mean" of windows along the last axes, without padding."""
    windows = [_Window(*each) for each in zip(window, strides, dilations, strict=True)]
    first = x.rank - len(windows)
    shape = (*x.shape[:first], *(w.count(n) for w, n in zip(windows, x.shape[first:], strict=True)))
    if any(w.dilation != 1 for w in windows):
        for axis, w in enumerate(windows, first):
            cells = along(arange(shape[axis]) * w.stride, 0, 2) + arange(w.size) * w.dilation
            x = reduced(take(x, cells, axis), reduction, [axis + 1], keep=False)
        return x
    x = with_static(x, *range(first, x.rank))
    operation = Pooling(MAX_POOLING if reduction == "Max" else AVG_POOLING, tuple(window), Sliding(tuple(strides)))
    return _never_folded(output(operation, x.variable), shape, x, x.batch)


def _pool(call: Call) -> Tensor | list[Tensor]:
    call.ignore("storage_order")  # It concerns only the indices.
    x, windows = call[0], _padded_windows(call, call.get("kernel_shape"))
    overhangs: list[Extent] = [0] * len(windows)
    if call.get("ceil_mode", 0) and _padding_mode(call) == "NOTSET":
        for n, (w, length) in enumerate(zip(windows, x.shape[2:], strict=True)):
            # No window may start in the padding at the end.
            count = sizes.smaller(w.count(length + w.stride - 1), sizes.rounded_up(length + w.before, w.stride))
            overhangs[n] = sizes.excess((count - 1) * w.stride + w.span - length - w.before - w.after)

    def over_windows(cells: Tensor, reduction: str, padding: float = 0, beyond: float = 0) -> Tensor:
        for axis, (w, overhang) in enumerate(zip(windows, overhangs, strict=True), 2):
            cells = pad(pad(cells, axis, w.before, w.after, padding), axis, 0, overhang, beyond)
        return pooled(cells, reduction, *zip(*((w.size, w.stride, w.dilation) for w in windows), strict=True))

    if call.operator == "MaxPool":
        lowest = -math.inf if x.is_real else -(2.0**62)
        largest = over_windows(x, "Max", lowest, lowest)
        return [largest, _places_of(call, largest, windows)] if any(call.wanted[1:]) else largest
    if call.operator == "LpPool":
        return norm(x, call.get("p", 2), lambda terms: over_windows(terms, "Mean") * math.prod(w.size for w in windows))
    counts_padding, mean = call.get("count_include_pad", 0), over_windows(x, "Mean")
    if not any(overhangs) and (counts_padding or not any(w.before or w.after for w in windows)):
        return mean
    return mean / over_windows(full((1, 1, *x.shape[2:]), 1, x.dtype), "Mean", counts_padding)


def _places_of(call: Call, largest: Tensor, windows: list[_Window]) -> Tensor:
    """The flat index of each window's first largest element."""
    x = cells = call[0]
    lengths, places = x.shape[2:], reshape(arange(volume(x.shape)), x.shape)
    for axis, w in reversed(list(enumerate(windows, 2))):
        taps = along(arange(largest.shape[axis]) * w.stride - w.before, 0, 2) + arange(w.size) * w.dilation
        inside = taps.clip(0, x.shape[axis] - 1)
        cells, places = (move_axis(take(each, inside, axis), axis + 1, -1) for each in (cells, places))
        is_real = unsqueeze(taps.map("Equal", inside), 1, cells.rank - axis - 2)
        cells = is_real.select(cells, -math.inf if x.is_real else -(2**62))
    is_largest = cells.map("Equal", unsqueeze(largest, x.rank, len(windows)))
    first = reduced(is_largest.select(places, volume(x.shape)), "Min", range(x.rank, cells.rank), keep=False)
    if not call.get("storage_order", 0):
        return first
    planes = reshape(arange(volume(x.shape)), (*x.shape[:2], *lengths[::-1]))
    return take(reshape(transpose(planes, [0, 1, *range(x.rank - 1, 1, -1)]), [volume(x.shape)]), first, 0)


def _pool_regions(call: Call) -> Tensor:
    """Rows, and then columns, are masked for each cell of each region."""
    x, regions, scale = call[0], reshape(call[1], (call[1].shape[0], 5)), call.get("spatial_scale", 1)
    images, left, top, right, bottom = (narrow(regions, 1, n, 1) for n in range(5))
    result, is_filled = take(x, reshape(images, regions.shape[:1]), 0), []
    for axis, count, ends in zip((2, 3), call.get("pooled_shape"), ((top, bottom), (left, right)), strict=True):
        begin, end = ((each * scale + 0.5).map("Floor") for each in ends)
        step, cells = (end - begin + 1).map("max", 1) / count, arange(count, x.dtype)
        low, high = (
            unsqueeze(n + begin, 2) for n in ((cells * step).map("Floor"), -((-1 - cells) * step).map("Floor"))
        )
        places = arange(x.shape[axis], x.dtype)
        inside = places.map("GreaterEqual", low).map("min", places < high)
        inside = reshape(inside, (regions.shape[0], *[1] * (axis - 1), count, x.shape[axis], *[1] * (3 - axis)))
        result = reduced(inside.select(unsqueeze(result, axis), -math.inf), "Max", [axis + 1], keep=False)
        is_filled.append(reduced(inside, "Max", [axis + 1], keep=False))
    return is_filled[0].map("min", is_filled[1]).select(result, 0)


CONVERTERS: dict[str, Converter] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxRoiPool": _pool_regions,
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _pool),
}
