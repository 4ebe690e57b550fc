"""Fourier transforms and mel filters. The windows have definitions in ONNX's terms."""

from __future__ import annotations

from onnx import TensorProto

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT64
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    applied_along,
    arange,
    cast,
    move_axis,
    narrow,
    reshape,
    unsqueeze,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall, fixed
from plait._src.formats.onnx.importing.fourier import transform
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.tensors import Tensor, retyped


def _check_signal(x: Tensor, length: Extent) -> None:
    if x.shape[-1] not in (1, 2):
        raise ShapeError(f"the last axis of its signal must have 1 or 2 elements, and its shape is {x.shape}")
    if isinstance(length, int) and length < 1:
        raise ShapeError(f"it cannot take a transform of length {length}")


def _bins(length: Extent, is_one_sided: bool) -> Extent:
    return length // 2 + 1 if is_one_sided else length


def _fourier(call: OperatorCall) -> Tensor:
    x, is_inverse, is_one_sided = call[0], call.get("inverse", 0), call.get("onesided", 0)
    axis = x.axis(call.integers(2, "axis", 1 if call.opset < 20 else -2)[0])
    if axis == x.rank - 1:
        raise ShapeError("it cannot run along the last axis, which holds the real and imaginary parts")
    x, count = move_axis(x, axis, -2), x.shape[axis]
    (length,) = call.extents(1, default=2 * (count - 1) if is_inverse and is_one_sided else count)
    _check_signal(x, length)
    if not is_inverse:
        result = transform(x, length, _bins(length, is_one_sided), -1)
    elif is_one_sided:
        result = _real_signal(x, length) / length
    else:
        result = transform(x, length, length, 1) / length
    return move_axis(result, x.rank - 2, axis)


def _real_signal(half: Tensor, length: Extent) -> Tensor:
    """From half a spectrum. Each bin stands for its mirror image too, unless it is its own."""
    count = sizes.smaller(half.shape[-2], _bins(length, True))
    half, is_mirrored = narrow(half, half.rank - 2, 0, count), (arange(count) * 2).map("remainder", length) > 0
    signal = transform(unsqueeze(is_mirrored, 1).select(half * 2, half), length, length, 1)
    return narrow(signal, signal.rank - 1, 0, 1)


def _short_time_fourier(call: OperatorCall) -> Tensor:
    """The window is part of the transform, and is not learned."""
    x, (step,), window = call[0], call.integers(1), call.optional(2)
    x = unsqueeze(x, 2) if x.rank == 2 else x
    lengths = [*call.extents(3, default=[]), *(window.shape if window else ())]
    (length,) = fixed([sizes.simplest(lengths or x.shape[1:2])], "the length of its frames")
    _check_signal(x, length)
    if x.rank != 3 or step < 1:
        raise ShapeError(f"it cannot take frames from the shape {x.shape} at steps of {step}")
    frames = move_axis(applied_along("windows", x, axis=1, size=length, step=step), 3, 2)
    if window:
        frames = frames * unsqueeze(window.frozen, 1)
    return transform(frames, length, _bins(length, call.get("onesided", 1)), -1)


def _mel_filters(call: OperatorCall) -> Tensor:
    """Triangles whose corners are whole bins."""
    (count,), (length,) = call.extents(0), call.extents(1)
    rate, low, high = (reshape(retyped(call[n].frozen, FLOAT64), ()) for n in (2, 3, 4))
    low, high = ((hertz / 700 + 1).map("log") for hertz in (low, high))
    corners = ((arange(count + 2, FLOAT64) * ((high - low) / (count + 2)) + low).map("exp") - 1) * 700
    # A corner that lies on a bin must not fall below it by a rounding error.
    corners = (corners * (length + 1) / rate + 1e-9).map("floor")
    left, centre, right = (narrow(corners, 0, n, count) for n in range(3))
    bins = unsqueeze(arange(_bins(length, True), FLOAT64), 1)
    rising = 1 - (centre - bins) / (centre - left).map("maximum", 1)
    falling = 1 - (bins - centre) / (right - centre).map("maximum", 1)
    weights = rising.map("minimum", falling).map("maximum", 0)
    return cast(weights, element_type(call.get("output_datatype", TensorProto.FLOAT)))


CONVERTERS: dict[str, Converter] = {"DFT": _fourier, "STFT": _short_time_fourier, "MelWeightMatrix": _mel_filters}
