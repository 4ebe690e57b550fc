"""Normalisations."""

from __future__ import annotations

from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import FLOAT32
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import along, applied_along, pad, reduced, reshape, unsqueeze
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.tensors import Tensor, constant


def _epsilon(call: OperatorCall) -> float:
    call.ignore("stash_type")  # Nothing is computed in less than single precision.
    return float(call.get("epsilon", 1e-5))


def _inverse_deviation(call: OperatorCall, variance: Tensor) -> Tensor:
    return (variance + _epsilon(call)).map("rsqrt")


def _batch(call: OperatorCall) -> list[Tensor]:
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
        found = [reshape(reduced(x, name, [0, *range(2, x.rank)]), mean.shape) for name in ("mean", "var")]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), found, strict=True)]
        mean, variance = found
    return [(x - spread(mean)) * spread(call[1] * _inverse_deviation(call, variance)) + spread(call[2]), *running]


def _layer(call: OperatorCall) -> list[Tensor]:
    x = call[0]
    axes = range(x.axis(call.get("axis", -1)), x.rank)
    scaled, bias = applied_along("standardize", x, axis=axes, epsilon=_epsilon(call)) * call[1], call.optional(2)
    result = scaled if bias is None else scaled + bias
    if not any(call.wanted[1:]):
        return [result]
    return [result, reduced(x, "mean", axes), _inverse_deviation(call, reduced(x, "var", axes))]


def _group(call: OperatorCall) -> Tensor:
    x = call[0]
    groups = call.get("num_groups") if call.operator == "GroupNormalization" else x.shape[1]
    grouped = reshape(x, (x.shape[0], groups, sizes.rounded_down(x.shape[1], groups), *x.shape[2:]))
    result = applied_along("standardize", grouped, axis=range(2, grouped.rank), epsilon=_epsilon(call))
    # Opset 18 has a scale and a bias for each group.
    result = result if call[1].shape == (groups,) else reshape(result, x.shape)
    return reshape(result * along(call[1], 1, result.rank) + along(call[2], 1, result.rank), x.shape)


def _mean_variance(call: OperatorCall) -> Tensor:
    x = call[0]
    axes = call.get("axes", [0, 2, 3]) if call.opset >= 9 else range(2 - call.get("across_channels", 0), x.rank)
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    centred = x - reduced(x, "mean", axes)
    if not call.get("normalize_variance", 1):
        return centred
    return centred / (reduced(x, "std", axes) + call.get("epsilon", 1e-9))


def _unit_norm(call: OperatorCall) -> Tensor:
    x, axis = call[0], call[0].axis(call.get("axis", -1))
    length = reduced(x, "vector_norm", [axis], order=call.choice("p", 2, 1))
    return x / length.select(length, 1)


def _local_response(call: OperatorCall) -> Tensor:
    x, size = call[0], call.get("size")
    squares = applied_along("windows", pad(x * x, 1, (size - 1) // 2, size // 2), axis=1, size=size)
    mean = reshape(reduced(squares, "mean", [x.rank]), x.shape)
    return x / (mean * call.get("alpha", 1e-4) + call.get("bias", 1)).map("power", y=call.get("beta", 0.75))


def _image_scaler(call: OperatorCall) -> Tensor:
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
