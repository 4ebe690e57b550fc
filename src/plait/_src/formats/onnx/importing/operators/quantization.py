"""Linear quantisation. The integers are computed exactly, and no faster than real numbers."""

from __future__ import annotations

from dataclasses import replace

from plait._src.engine.ir.types import FLOAT64, INT32
from plait._src.formats.onnx.importing.arrays import along, as_real, cast, transpose, unsqueeze
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.messages import element_type
from plait._src.formats.onnx.importing.operators import recurrent, windows
from plait._src.formats.onnx.importing.products import matmul
from plait._src.formats.onnx.importing.quantized import (
    UINT8,
    Grid,
    as_integers,
    as_steps,
    dequantized,
    quantized,
    quantized_by_range,
    rounded_to_bytes,
)
from plait._src.formats.onnx.importing.tensors import Tensor


def _grid(call: OperatorCall) -> Grid:
    return Grid(call[1], call.optional(2), call.get("axis", 1), call.get("block_size", 0))


def _quantize(call: OperatorCall) -> Tensor:
    call.ignore("saturate", "precision")
    zero, code = call.optional(2), call.get("output_dtype", 0)
    dtype = zero.dtype if zero else element_type(code) if code else UINT8
    return quantized(call.model, call[0], _grid(call), dtype)


def _dequantize(call: OperatorCall) -> Tensor:
    result, code = dequantized(call.model, call[0], _grid(call)), call.get("output_dtype", 0)
    return cast(result, element_type(code)) if code else result


def _centred(call: OperatorCall, position: int, axis: int) -> Tensor:
    """An operand of a product of integers, less its zero point. Double precision holds their sums exactly."""
    x = as_steps(call.model, call[position], FLOAT64)
    if (zero := call.optional(position + 2)) is None:
        return x
    return x - as_real(along(zero, x.axis(axis), x.rank) if zero.rank == 1 and x.rank > 1 else zero)


def _integer_product(call: OperatorCall) -> Tensor:
    return as_integers(call.model, matmul(_centred(call, 0, -2), _centred(call, 1, -1)), INT32)


def _integer_convolution(call: OperatorCall) -> Tensor:
    real = replace(call, items=[_centred(call, 0, 1), _centred(call, 1, 0)])
    return as_integers(call.model, windows.convolution(real), INT32)


def real_operand(call: OperatorCall, integers: int, scale: int, zero: int) -> Tensor:
    """From the inputs at these positions. A vector of scales has one for each column."""
    return dequantized(call.model, call[integers], Grid(call[scale], call.optional(zero)))


def plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


def _scaled_product(call: OperatorCall) -> Tensor:
    return plus(matmul(real_operand(call, 0, 2, 4), real_operand(call, 1, 3, 5)), call.optional(6))


def _dynamic_product(call: OperatorCall) -> Tensor:
    return plus(matmul(rounded_to_bytes(call.model, call[0]), real_operand(call, 1, 2, 3)), call.optional(4))


def _dynamic_lstm(call: OperatorCall) -> list[Tensor]:
    """The state is not rounded. Its range would span the batch, and so tie the sequences to each other."""
    weights = []
    for integers, scale, zero in ((1, 8, 9), (2, 10, 11)):
        # Each direction has one scale, or one for each column.
        scales, zeros = (unsqueeze(call[n].frozen, 1, 3 - call[n].rank) for n in (scale, zero))
        weights.append(transpose(dequantized(call.model, call[integers], Grid(scales, zeros)), [0, 2, 1]))
    items = [rounded_to_bytes(call.model, call[0]), *weights, *call.items[3:8]]
    return recurrent.recurrence(replace(call, operator="LSTM", items=items))


CONVERTERS: dict[str, Converter] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda call: quantized_by_range(call.model, call[0]),
    "MatMulInteger": _integer_product,
    "ConvInteger": _integer_convolution,
}
RUNTIME_CONVERTERS: dict[str, Converter] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulIntegerToFloat": _scaled_product,
    "DynamicQuantizeMatMul": _dynamic_product,
    "DynamicQuantizeLSTM": _dynamic_lstm,
}
