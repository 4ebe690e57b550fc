"""The operations that ONNX has operators for, which are faster and more readable than what they would lower to.

Each rule gives None for a case that the operator, or ONNX Runtime's kernel for it, does not cover.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from plait._src.engine.ir.sizes import Extent, volume
from plait._src.engine.ir.types import FLOAT32, NONE
from plait._src.engine.ir.value import Value, common_space
from plait._src.formats.onnx.export.operators import operator
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import Operation
from plait._src.model.ops.cntk_values import floored_log
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.library import LibraryCall
from plait._src.model.ops.library_arguments import read_arguments
from plait._src.model.ops.products import TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK, Times, TransposeTimes
from plait._src.model.ops.reductions import ReduceElements
from plait._src.model.ops.softmaxes import Hardmax, LogSoftmax, Softmax, class_axis
from plait._src.model.ops.spatial.batch_norm import BatchNormalization
from plait._src.model.ops.spatial.filters import Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.pools import MAX_POOLING, Pooling
from plait._src.model.ops.spatial.regions import ROIPooling
from plait._src.tensor import BY_NAME
from plait._src.tensor.patches import Window

_MOST_WINDOW_AXES = 3


def lower_natively(operation: Operation, operands: Sequence[Value], node: Node) -> Value | None:
    if not operands:
        return None
    x, is_float32 = operands[0], operands[0].dtype == FLOAT32
    match operation:
        case Arithmetic("ELU") if is_float32 and node.is_cntk:  # Like CNTK's, ONNX Runtime's loses its digits near 0.
            return operator("Elu", x.shape, x)
        case Arithmetic(kind) if node.is_cntk:
            return _cntk_arithmetic(kind, *operands)
        case Arithmetic("RootOfSquares"):
            return x.map("sqrt")
        case LibraryCall(function, arguments) if is_float32:
            return _library_call(function, read_arguments(BY_NAME[function], arguments).arguments, x)
        case Softmax(axis) | LogSoftmax(axis):
            return _along(type(operation).__name__, x, class_axis(node, axis)).reshape(x.shape)
        case Hardmax() if is_float32:
            return _along("Hardmax", x, class_axis(node)).reshape(x.shape)
        case ReduceElements(reduction, over) if operation.finds_index:
            name = {"Argmax": "ArgMax", "Argmin": "ArgMin"}[reduction]
            return _along(name, x, over[0] if over else None, reduces=True).reshape(operation.reduced_shape(x.shape))
        case Times() | TransposeTimes() if operands[1].space != NONE:
            return _product(operation, *operands)
        case BatchNormalization(spatial=True) if x.shape:
            statistics = (each.reshape(x.shape[:1]) for each in operands[1:5])
            return operator(
                "BatchNormalization", x.shape, x, *statistics, of_images=True, epsilon=float(operation.epsilon)
            )
        case ConvolutionTranspose():
            return _transposed_convolution(operation, *operands) if is_float32 and x.space == NONE else None
        case Convolution() if is_float32 and x.space == NONE:
            return _convolution(operation, *operands)
        case Pooling():
            return _pooling(operation, x)
        case ROIPooling(_, grid, scale):
            image, boxes = (each.cast(FLOAT32).broadcast_rows(common_space(operands)) for each in operands)
            shape = (boxes.shape[0], image.shape[0], *grid)
            pooled = operator("MaxRoiPool", shape, image, boxes, of_images=True, pooled_shape=grid, spatial_scale=scale)
            return pooled.cast(x.dtype)
    return None


def _cntk_arithmetic(kind: str, x: Value, *others: Value) -> Value | None:
    """The same values at the edges of their domains, without what only keeps the derivatives finite."""
    match kind:
        case "Sqrt" | "RootOfSquares":
            return x.map("relu").map("sqrt")
        case "Log":
            return floored_log(x)
        case "Reciprocal":
            return x.select(1 / x, 0)
        case "ElementDivide":
            return others[0].select(x / others[0], 0)
    return None


def _library_call(function: str, settings: Mapping[str, Any], x: Value) -> Value | None:
    match function:
        case "erf" | "saturated_erf":
            return operator("Erf", x.shape, x)
        case "gelu":
            return operator("Gelu", x.shape, x, approximate="tanh" if settings.get("approximate") else "none")
    return None


def _along(name: str, x: Value, axis: int | None, reduces: bool = False) -> Value:
    """Without an axis, over all elements together."""
    if axis is None:
        x, axis = x.reshape([x.type.size]), 0
    axis %= len(x.shape)
    shape = tuple(1 if reduces and each == axis else n for each, n in enumerate(x.shape))
    return operator(name, shape, x, axis=axis - len(shape))


def _product(operation: Times | TransposeTimes, left: Value, right: Value) -> Value | None:
    """Of a right operand that has rows, which would otherwise be a sum of broadcast terms."""
    if isinstance(operation, TransposeTimes):
        kept, outputs = left.shape[:-1], right.shape[:-1] or (1,)
        matrix = right.reshape((volume(outputs), right.shape[-1])).transpose((1, 0))
    elif operation.infer_input_rank_to_map == TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK:
        return None
    else:
        count = len(right.shape) - operation.output_rank
        kept, outputs = left.shape[: len(left.shape) - count], right.shape[count:]
        matrix = right.reshape((volume(right.shape[:count]), volume(outputs)))
    if left.space == NONE:
        return None
    space = common_space([left, right])
    rows = left.reshape((volume(kept), matrix.shape[0])).broadcast_rows(space)
    return operator("MatMul", (volume(kept), volume(outputs)), rows, matrix.broadcast_rows(space)).reshape(
        kept + outputs
    )


def _spans(window: Window, length: Extent) -> bool:
    return (window.count, window.before, window.size, window.dilation) == (1, 0, length, 1)


def _settings(windows: Sequence[Window], pads: Sequence[tuple[int, int]]) -> dict[str, Any]:
    return {
        "kernel_shape": tuple(w.size for w in windows),
        "strides": tuple(w.stride for w in windows),
        "pads": (*(before for before, _ in pads), *(after for _, after in pads)),
    }


def _is_plainly_padded(window: Window, length: Extent) -> bool:
    """Whether ONNX puts its windows in the same places, given the overhang as padding."""
    count = (length + sum(window.overhang) - window.reach - 1) // window.stride + 1
    return window.before == window.overhang[0] and count == window.count


def _padded(x: Value, windows: Sequence[Window], outside: float) -> tuple[Value, list[tuple[int, int]]]:
    """An image, and the padding that is left to the operator."""
    pads = []
    for axis, window in enumerate(windows, 1):
        if _is_plainly_padded(window, x.shape[axis]):
            pads.append(window.overhang)
        else:
            begin, span = window.overhang[0] - window.before, (window.count - 1) * window.stride + window.reach + 1
            x = x.pad(axis, *window.overhang, outside).slice(axis, begin, begin + span)
            pads.append((0, 0))
    return x, pads


def _convolution(operation: Convolution, kernel: Value, image: Value) -> Value | None:
    kernel = kernel.reshape((1, *kernel.shape)[-len(image.shape) - 1 :])
    windows = operation.windows(kernel.shape, image.shape)
    result = (kernel.shape[0] * windows[0].count, *(w.count for w in windows[1:]))
    if image.space.is_sequence and operation.groups == 1 and all(map(_spans, windows, image.shape)):
        # A window of stacked frames. ONNX Runtime's Conv would read the kernel afresh for each.
        matrix = kernel.reshape((kernel.shape[0], image.type.size)).transpose((1, 0))
        return (image.reshape((image.type.size,)) @ matrix).reshape(result)
    if _spans(windows[0], image.shape[0]):
        windows = windows[1:]
    elif operation.groups == 1:
        # The kernel slides along the channels too, so they are one more axis of an image with one channel.
        kernel, image = kernel.reshape((kernel.shape[0], 1, *kernel.shape[1:])), image.reshape((1, *image.shape))
    else:
        return None
    if not windows:
        return None
    image, pads = _padded(image, windows, 0)
    settings = _settings(windows, pads) | {"dilations": tuple(w.dilation for w in windows), "group": operation.groups}
    shape = (kernel.shape[0], *(w.count for w in windows))
    return operator("Conv", shape, image, kernel, of_images=True, **settings).reshape(result)


def _transposed_convolution(operation: ConvolutionTranspose, kernel: Value, image: Value) -> Value | None:
    result = operation.symbolic_shape(kernel.shape, image.shape)
    kernel = kernel.reshape((1, *kernel.shape)[-len(image.shape) - 1 :])
    channels, *windows = operation.windows(kernel.shape, result)
    # How far the windows overhang each end of the result. Where they fall short of it, it is zero.
    excess = [
        (w.before, (w.count - 1) * w.stride + w.reach + 1 - w.before - length)
        for w, length in zip(windows, result[1:], strict=True)
    ]
    if not (windows and _spans(channels, result[0]) and all(isinstance(n, int) for n in sum(excess, ()))):
        return None
    ends = cast(list[tuple[int, int]], excess)
    settings = _settings(windows, [(max(before, 0), max(after, 0)) for before, after in ends])
    reached = (
        result[0],
        *(n + min(before, 0) + min(after, 0) for n, (before, after) in zip(result[1:], ends, strict=True)),
    )
    dilations = tuple(w.dilation for w in windows)
    y = operator("ConvTranspose", reached, image, kernel, of_images=True, dilations=dilations, **settings)
    for axis, (before, after) in enumerate(ends, 1):
        y = y.pad(axis, max(-before, 0), max(-after, 0))
    return y


def _pooling(operation: Pooling, x: Value) -> Value | None:
    windows, is_max = operation.windows(x.shape), operation.pooling_type == MAX_POOLING
    result, pairs = tuple(w.count for w in windows), list(zip(windows, x.shape, strict=True))
    if all(w.overhang == (0, 0) and w.before == 0 and (w.size == n or w.size == w.stride == 1) for w, n in pairs):
        axes = [axis for axis, w in enumerate(windows) if w.size != 1]
        return x.reduce("max", axes) if is_max else x.sum(axes) / volume(w.size for w in windows)
    first = next(axis for axis, w in enumerate(windows) if (w.size, w.stride, w.overhang) != (1, 1, (0, 0)))
    windows = windows[first:]
    is_plain = all(_is_plainly_padded(w, n) for w, n in pairs)
    if (
        len(windows) > _MOST_WINDOW_AXES
        or not all(isinstance(w.size, int) and max(w.overhang) < w.size for w in windows)
        or not (is_max or (x.dtype == FLOAT32 and (is_plain or operation.include_pad)))
    ):
        return None
    channels = volume(x.shape[:first])
    image, pads = _padded(x.reshape((channels, *x.shape[first:])), windows, -math.inf if is_max else 0)
    settings = _settings(windows, pads) | ({} if is_max else {"count_include_pad": int(operation.include_pad)})
    shape = (channels, *result[first:])
    return operator("MaxPool" if is_max else "AveragePool", shape, image, of_images=True, **settings).reshape(result)
