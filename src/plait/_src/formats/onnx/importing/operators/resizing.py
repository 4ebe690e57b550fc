"""Interpolation, one axis at a time."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INT64
from plait._src.formats.onnx.importing.arrays import along, arange, as_real, cast, take
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall, fixed
from plait._src.formats.onnx.importing.tensors import Tensor, constant, retyped

_TRANSFORMATIONS = "half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric tf_half_pixel_for_nn"


def _scaled(length: Extent, scale: float) -> Extent:
    if isinstance(length, int):
        return math.floor(FLOAT32.type(length) * FLOAT32.type(scale))
    ratio = Fraction(scale).limit_denominator(1000)
    if FLOAT32.type(ratio) != scale:
        raise UnsupportedError(f"it scales a free dimension by {scale}, which is no simple fraction")
    return length * ratio.numerator // ratio.denominator


def _real(size: Extent) -> Tensor:
    return retyped(constant(size), FLOAT64)


def _coordinates(transformation: str, old: Extent, new: Extent, scale: float | None) -> Tensor:
    """Where each new element lies among the old ones."""
    positions = arange(new, FLOAT64)

    def shrunk(x: Tensor) -> Tensor:
        return x * _real(old) / _real(new) if scale is None else x / scale

    match transformation:
        case "asymmetric":
            return shrunk(positions)
        case "tf_half_pixel_for_nn":
            return shrunk(positions + 0.5)
        case "align_corners":
            return positions * _real(old - 1) / _real(new - 1).map("maximum", 1)
        case "pytorch_half_pixel":
            return (_real(new) > 1).select(shrunk(positions + 0.5) - 0.5, 0)
        case "half_pixel_symmetric":
            return shrunk(positions + 0.5) - 0.5 + (_real(old) - shrunk(_real(new))) * 0.5
    return shrunk(positions + 0.5) - 0.5


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return (distance > 1).select((((distance - 5) * distance + 8) * distance - 4) * a, near)


def _interpolated(call: OperatorCall, x: Tensor, axis: int, places: Tensor, mode: str) -> Tensor:
    last = _real(x.shape[axis] - 1)

    def cells(indices: Tensor) -> Tensor:
        return take(x, retyped(indices.clip(0, last), INT64), axis)

    if mode == "nearest":
        roundings = {
            "round_prefer_floor": lambda: (places - 0.5).map("ceil"),
            "round_prefer_ceil": lambda: (places + 0.5).map("floor"),
            "floor": lambda: places.map("floor"),
            "ceil": lambda: places.map("ceil"),
        }
        return cells(roundings[call.choice("nearest_mode", *roundings) if call.opset > 10 else "floor"]())
    taps = [places.map("floor") + offset for offset in ((-1, 0, 1, 2) if mode == "cubic" else (0, 1))]
    distances = [(tap - places).map("absolute") for tap in taps]
    weights = [_cubic(each, call.get("cubic_coeff_a", -0.75)) if mode == "cubic" else 1 - each for each in distances]
    if call.get("exclude_outside", 0):
        weights = [tap.map("equal", tap.clip(0, last)).select(w, 0) for tap, w in zip(taps, weights, strict=True)]
        total = reduce(Tensor.__add__, weights)
        weights = [weight / total for weight in weights]
    terms = (cells(tap) * along(retyped(w, x.dtype), axis, x.rank) for tap, w in zip(taps, weights, strict=True))
    return reduce(Tensor.__add__, terms)


def _resize(call: OperatorCall) -> Tensor:
    # Each matters in only some modes, and is read there. Cropping, which alone extrapolates, is refused.
    call.ignore("nearest_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value")
    call.choice("antialias", 0)
    mode, is_old = call.choice("mode", "nearest", "linear", "cubic", "bilinear"), call.opset < 11
    transformation = (
        "asymmetric" if is_old else call.choice("coordinate_transformation_mode", *_TRANSFORMATIONS.split())
    )
    x = call[0] if mode == "nearest" else as_real(call[0])
    axes, policy = (
        call.axes(4, "axes", range(x.rank)),
        call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
    )
    olds, news = [x.shape[axis] for axis in axes], call.extents(3, default=[])
    scales: list[float | None] = [None] * len(news)
    if not news:
        scales = call.setting(1 if is_old else 2, "scales")
        news = [_scaled(old, scale or 0) for old, scale in zip(olds, scales, strict=True)]
    elif policy != "stretch":
        lengths = fixed(olds, "its input's shape")
        ratio = (min if policy == "not_larger" else max)(
            a / b for a, b in zip(fixed(news, "its sizes"), lengths, strict=True)
        )
        scales, news = [ratio] * len(news), [math.floor(ratio * n + 0.5) for n in lengths]
    for axis, old, new, scale in zip(axes, olds, news, scales, strict=True):
        if is_old and mode == "nearest" and scale is not None and scale < 1:
            raise UnsupportedError("before opset 11, ONNX does not say which neighbour a smaller image takes")
        if old != new or scale not in (None, 1):
            x = _interpolated(call, x, axis, _coordinates(transformation, old, new, scale), mode)
    return cast(x, call[0].dtype)


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
