"""Linear quantisation. The integers are computed exactly, and no faster than real numbers."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import INT32
from plait._src.formats.onnx.importing.arrays import along, arange, as_real, cast, reshape, take
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.products import matmul
from plait._src.formats.onnx.importing.tensors import Tensor, retyped

_UINT8 = np.dtype(np.uint8)


def _spread(call: Call, position: int) -> Tensor:
    """A scale or a zero point, which is for the whole tensor, for each index along an axis, or for each block."""
    x, setting, axis, block = call[0], call[position], call.get("axis", 1), call.get("block_size", 0)
    # Training must not move a scale away from the integers that were made for it.
    setting = setting.frozen
    if volume(setting.shape) == 1:
        return reshape(setting, ())
    axis = x.axis(axis)
    if not block:
        return along(setting, axis, x.rank)
    return take(setting, arange(x.shape[axis]).map("floor_divide", block), axis)


def _quantize(call: Call) -> Tensor:
    call.ignore("saturate", "precision")
    zero, code = call.optional(2), call.get("output_dtype", 0)
    dtype = zero.dtype if zero else element_type(code) if code else _UINT8
    scale, limits = _spread(call, 1), np.iinfo(dtype)
    steps = (retyped(call[0], scale.dtype) / scale).map("rint")
    return retyped(
        (steps + retyped(_spread(call, 2), scale.dtype) if zero else steps).clip(limits.min, limits.max), dtype
    )


def _dequantize(call: Call) -> Tensor:
    scale, code = _spread(call, 1), call.get("output_dtype", 0)
    steps = retyped(call[0], scale.dtype)
    result = (steps - retyped(_spread(call, 2), scale.dtype) if call.optional(2) else steps) * scale
    return cast(result, element_type(code)) if code else result


def _integer_product(call: Call) -> Tensor:
    """Double precision holds these sums exactly, and has the fast product."""
    left, right = as_real(call[0]), as_real(call[1])
    if zero := call.optional(2):
        left = left - as_real(along(zero, 0, 2) if zero.rank == 1 and left.rank > 1 else zero)
    if zero := call.optional(3):
        right = right - as_real(zero)
    return retyped(matmul(left, right), INT32)


CONVERTERS: dict[str, Converter] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_product,
}
