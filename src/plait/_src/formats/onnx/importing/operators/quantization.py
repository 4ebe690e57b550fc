"""Linear quantisation. The integers are computed exactly, and no faster than real numbers."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.sizes import volume
from plait._src.formats.onnx.importing.arrays import along, arange, matmul, reshape, take
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.operators.elementwise import cast, round_to_even
from plait._src.formats.onnx.importing.tensors import INT64, Tensor, retyped

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)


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
    return take(setting, retyped((arange(x.shape[axis]) / block).map("Floor"), INT64), axis)


def _quantize(call: Call) -> Tensor:
    call.ignore("saturate", "precision")
    zero, code = call.optional(2), call.get("output_dtype", 0)
    dtype = zero.dtype if zero else element_type(code) if code else _UINT8
    scale, limits = _spread(call, 1), np.iinfo(dtype)
    steps = round_to_even(retyped(call[0], scale.dtype) / scale)
    return retyped(
        (steps + retyped(_spread(call, 2), scale.dtype) if zero else steps).clip(limits.min, limits.max), dtype
    )


def _dequantize(call: Call) -> Tensor:
    scale, code = _spread(call, 1), call.get("output_dtype", 0)
    steps = retyped(call[0], scale.dtype)
    result = (steps - retyped(_spread(call, 2), scale.dtype) if call.optional(2) else steps) * scale
    return cast(result, element_type(code)) if code else result


def _integer_product(call: Call) -> Tensor:
    left, right = retyped(call[0], _INT32), retyped(call[1], _INT32)
    if zero := call.optional(2):
        left = left - retyped(along(zero, 0, 2) if zero.rank == 1 and left.rank > 1 else zero, _INT32)
    return matmul(left, right - retyped(zero, _INT32) if (zero := call.optional(3)) else right)


CONVERTERS: dict[str, Converter] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_product,
}
