"""The parts of a transformer that ONNX Runtime's optimiser fuses, and what its quantiser makes of them."""

from __future__ import annotations

from dataclasses import replace

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INT32, INT64
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import (
    applied_along,
    arange,
    cast,
    concatenate,
    full,
    move_axis,
    narrow,
    pick,
    reduced,
    reshape,
    stack,
    take,
    transpose,
    unsqueeze,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall, fixed
from plait._src.formats.onnx.importing.operators.quantization import plus, real_operand
from plait._src.formats.onnx.importing.products import matmul
from plait._src.formats.onnx.importing.tensors import Tensor


def _normalized(call: OperatorCall, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    standard = applied_along("standardize", x, axis=[x.rank - 1], epsilon=float(call.get("epsilon", 1e-12)))
    return plus(standard * scale, bias)


def _skip_normalization(call: OperatorCall) -> list[Tensor]:
    total = plus(call[0] + call[1], call.optional(4))
    result = _normalized(call, total, call[2], call.optional(3))
    if not any(call.wanted[1:]):
        return [result]
    mean, variance = (reduced(total, function, [total.rank - 1]) for function in ("mean", "var"))
    return [result, mean, (variance + call.get("epsilon", 1e-12)).map("rsqrt"), total]


def _embedding(call: OperatorCall) -> list[Tensor]:
    """Gives the normalised sum, the length of each sequence, and the sum itself."""
    call.ignore("mask_index_type")
    (count, length), positions = call[0].shape, call.optional(8)
    total = take(call[2], call[0], 0) + take(call[3], positions or arange(length), 0)
    if segments := call.optional(1):
        total = total + take(call[4], segments, 0)
    lengths = full((count,), 0, INT32)
    if mask := call.optional(7):
        lengths = reshape(reduced(cast(mask.map("equal", 1), INT32), "sum", [1]), (count,))
    return [_normalized(call, total, call[5], call[6]), lengths, total]


def _quantized_embedding(call: OperatorCall) -> list[Tensor]:
    tables = [real_operand(call, n, n + 6, n + 11) if call.optional(n) else None for n in range(2, 7)]
    return _embedding(replace(call, items=[*call.items[:2], *tables, call.optional(7)]))


def _visible(mask: Tensor, count: Extent, keys: Extent) -> Tensor:
    """Which keys each query sees, to broadcast against (batch, heads, queries, keys)."""
    if mask.rank == 2:
        return unsqueeze(mask > 0, 1, 2)
    if mask.rank == 3:
        return unsqueeze(mask > 0, 1)
    if mask.shape not in ((count,), (2 * count,)):
        raise UnsupportedError(f"its mask has the shape {mask.shape}, for a batch of {count}")
    bounds = unsqueeze(cast(mask, INT64), 1, 3)
    visible = arange(keys) < narrow(bounds, 0, 0, count)
    if mask.shape == (count,):
        return visible
    return visible.map("logical_and", arange(keys).map("greater_equal", narrow(bounds, 0, count, count)))


def _attention(call: OperatorCall) -> list[Tensor]:
    """Gives the result, and the keys and values so far."""
    call.choice("do_rotary", 0)
    call.choice("past_present_share_buffer", 0)
    call.ignore("rotary_embedding_dim")
    (count, length, _), heads = call[0].shape, call.get("num_heads")
    joined = plus(matmul(call[0], call[1]), call.optional(2))
    widths = call.get("qkv_hidden_sizes", [sizes.rounded_down(joined.shape[2], 3)] * 3)
    parts = [narrow(joined, 2, sum(widths[:n]), width) for n, width in enumerate(widths)]
    queries, keys, values = (
        transpose(reshape(x, (count, length, heads, sizes.rounded_down(x.shape[2], heads))), [0, 2, 1, 3])
        for x in parts
    )
    if past := call.optional(4):
        keys, values = (concatenate([pick(past, 0, n), x], 2) for n, x in enumerate((keys, values)))
    (depth,), total = fixed(queries.shape[3:], "the size of its heads"), keys.shape[2]
    scores = matmul(queries, move_axis(keys, 3, 2)) * (call.get("scale", 0) or depth**-0.5)
    scores, penalty = plus(scores, call.optional(5)), call.get("mask_filter_value", -10000)
    if mask := call.optional(3):
        scores = _visible(mask, count, total).select(scores, scores + penalty)
    if call.get("unidirectional", 0):
        is_later = arange(total) > unsqueeze(arange(length) + (total - length), 1)
        scores = is_later.select(float("-inf"), scores)
    mixed = matmul(applied_along("softmax", scores, axis=3), values)
    result = reshape(transpose(mixed, [0, 2, 1, 3]), (count, length, widths[2]))
    return [result, stack([keys, values], 0)] if any(call.wanted[1:]) else [result]


def _quantized_attention(call: OperatorCall) -> list[Tensor]:
    x, weights = real_operand(call, 0, 3, 6), real_operand(call, 1, 4, 7)
    return _attention(replace(call, items=[x, weights, call[2], call.optional(5), call.optional(8)]))


def _transposed_product(call: OperatorCall) -> Tensor:
    call.choice("transBatchA", 0)
    call.choice("transBatchB", 0)
    left, right = (
        move_axis(x, x.rank - 1, -2) if call.get(name, 0) and x.rank > 1 else x
        for x, name in ((call[0], "transA"), (call[1], "transB"))
    )
    return matmul(left, right) * call.get("alpha", 1)


RUNTIME_CONVERTERS: dict[str, Converter] = {
    "Attention": _attention,
    "QAttention": _quantized_attention,
    "EmbedLayerNormalization": _embedding,
    "QEmbedLayerNormalization": _quantized_embedding,
    "SkipLayerNormalization": _skip_normalization,
    "FusedMatMul": _transposed_product,
    "Gelu": lambda call: call[0].map("gelu"),
    "BiasGelu": lambda call: (call[0] + call[1]).map("gelu"),
    "FastGelu": lambda call: plus(call[0], call.optional(1)).map("gelu", approximate=True),
    "QuickGelu": lambda call: call[0] * (call[0] * call.get("alpha", 1.702)).map("sigmoid"),
}
