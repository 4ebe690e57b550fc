"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import FLOAT32
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import along, pad, reduced, reshape, unsqueeze
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.operators.reductions import norm
from plait._src.formats.onnx.importing.operators.windows import pooled
from plait._src.formats.onnx.importing.tensors import Tensor, constant


def _statistics(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The centred tensor, its mean and its variance."""
    centred = x - (mean := reduced(x, "Mean", axes))
    return centred, mean, reduced(centred * centred, "Mean", axes)


def _inverse_deviation(call: Call, variance: Tensor) -> Tensor:
    call.ignore("stash_type")  # Nothing is computed in less than single precision.
    return 1 / (variance + call.get("epsilon", 1e-5)).map("sqrt")


def _batch(call: Call) -> list[Tensor]:
    """For inference the statistics are constants, so training leaves them as they are."""
    call.ignore("is_test", "spatial")
    x, momentum = call[0], call.get("momentum", 0.9)

    def spread(vector: Tensor) -> Tensor:
        if vector.shape == (volume(x.shape[1:]),):  # CNTK writes flat statistics for each element.
            return reshape(vector, x.shape[1:])
        return unsqueeze(vector, vector.rank, x.rank - 1 - vector.rank)

    mean, variance = call[3].frozen, call[4].frozen
    running = []
    if call.get("training_mode", 0):
        found = [reshape(each, mean.shape) for each in _statistics(x, [0, *range(2, x.rank)])[1:]]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), found, strict=True)]
        mean, variance = found
    return [(x - spread(mean)) * spread(call[1] * _inverse_deviation(call, variance)) + spread(call[2]), *running]


def _layer(call: Call) -> list[Tensor]:
    x = call[0]
    centred, mean, variance = _statistics(x, range(x.axis(call.get("axis", -1)), x.rank))
    inverse = _inverse_deviation(call, variance)
    scaled, bias = centred * inverse * call[1], call.optional(2)
    return [scaled if bias is None else scaled + bias, mean, inverse]


def _group(call: Call) -> Tensor:
    x = call[0]
    groups = call.get("num_groups") if call.operator == "GroupNormalization" else x.shape[1]
    grouped = reshape(x, (x.shape[0], groups, sizes.rounded_down(x.shape[1], groups), *x.shape[2:]))
    centred, _, variance = _statistics(grouped, range(2, grouped.rank))
    result = centred * _inverse_deviation(call, variance)
    # Opset 18 has a scale and a bias for each group.
    result = result if call[1].shape == (groups,) else reshape(result, x.shape)
    return reshape(result * along(call[1], 1, result.rank) + along(call[2], 1, result.rank), x.shape)


def _mean_variance(call: Call) -> Tensor:
    x = call[0]
    axes = call.get("axes", [0, 2, 3]) if call.opset >= 9 else range(2 - call.get("across_channels", 0), x.rank)
    centred, _, variance = _statistics(x, [x.axis(axis) for axis in axes or range(x.rank)])
    return (
        centred / (variance.map("sqrt") + call.get("epsilon", 1e-9)) if call.get("normalize_variance", 1) else centred
    )


def _unit_norm(call: Call) -> Tensor:
    x, axis = call[0], call[0].axis(call.get("axis", -1))
    length = norm(x, call.choice("p", 2, 1), lambda terms: reduced(terms, "Sum", [axis]))
    return x / length.select(length, 1)


def _local_response(call: Call) -> Tensor:
    x, size = call[0], call.get("size")
    squares = reshape(
        pad(x * x, 1, (size - 1) // 2, size // 2), (x.shape[0], 1, x.shape[1] + size - 1, volume(x.shape[2:]))
    )
    mean = reshape(pooled(squares, "Mean", [size, 1], [1, 1], [1, 1]), x.shape)
    return x / (mean * call.get("alpha", 1e-4) + call.get("bias", 1)).map("Pow", call.get("beta", 0.75))


def _image_scaler(call: Call) -> Tensor:
    """An experimental operator that CNTK wrote."""
    return call[0] * call.get("scale", 1) + along(constant(call.get("bias", [0]), FLOAT32), 1, call[0].rank)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch,
    "LayerNormalization": _layer,
    "GroupNormalization": _group,
    "InstanceNormalization": _group,
    "MeanVarianceNormalization": _mean_variance,
    "LpNormalization": _unit_norm,
    "LRN": _local_response,
    "ImageScaler": _image_scaler,
}
