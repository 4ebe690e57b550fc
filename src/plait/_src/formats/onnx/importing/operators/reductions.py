"""Reductions, running sums and the softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import volume
from plait._src.formats.onnx.importing.arrays import (
    applied_along,
    as_real,
    cast,
    flip,
    pad,
    reduced,
    reshape,
    results_along,
    squeeze,
)
from plait._src.formats.onnx.importing.calls import Converter, OperatorCall
from plait._src.formats.onnx.importing.tensors import Tensor, constant

_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: reduced(x, "sum", axes),
    "ReduceProd": lambda x, axes: reduced(x, "prod", axes),
    "ReduceMax": lambda x, axes: _extreme(x, "max", axes),
    "ReduceMin": lambda x, axes: _extreme(x, "min", axes),
    "ReduceL1": lambda x, axes: reduced(x.map("absolute"), "sum", axes),
    "ReduceSumSquare": lambda x, axes: reduced(x * x, "sum", axes),
    "ReduceMean": lambda x, axes: reduced(as_real(x), "mean", axes),
    "ReduceL2": lambda x, axes: reduced(as_real(x), "vector_norm", axes),
    "ReduceLogSum": lambda x, axes: reduced(as_real(x), "sum", axes).map("log"),
    "ReduceLogSumExp": lambda x, axes: reduced(as_real(x), "logsumexp", axes),
}
_DISTRIBUTIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Hardmax": "hardmax"}


def _extreme(x: Tensor, function: str, axes: Sequence[int]) -> Tensor:
    """ONNX gives an empty axis the identity, where NumPy refuses it."""
    for axis in axes:
        if x.shape[axis] == 0:
            x = pad(x, axis, 0, 1, constant(identity(function, x.dtype), x.dtype))
    return reduced(x, function, axes)


def _kept(call: OperatorCall, result: Tensor, axes: Sequence[int]) -> Tensor:
    return result if call.get("keepdims", 1) else squeeze(result, axes)


def _reduce(call: OperatorCall) -> Tensor:
    x = call[0]
    default = [] if call.get("noop_with_empty_axes", 0) else range(x.rank)
    axes = sorted({x.axis(axis) for axis in call.integers(1, "axes", []) or default})
    return _kept(call, cast(_REDUCTIONS[call.operator](x, axes), x.dtype), axes)


def _extreme_index(call: OperatorCall) -> Tensor:
    x, axis, from_end = call[0], call[0].axis(call.get("axis", 0)), call.get("select_last_index", 0)
    (index,) = results_along(call.operator.lower(), flip(x, axis) if from_end else x, axis=axis, keepdims=True)
    return _kept(call, -index + (x.shape[axis] - 1) if from_end else index, [axis])


def _running(call: OperatorCall) -> Tensor:
    x, axis, backwards = call[0], call[0].axis(call.integers(1)[0]), bool(call.get("reverse", 0))
    if call.get("exclusive", 0):
        step = -1 if backwards else 1
        x = pad(x, axis, step, -step, 0 if call.operator == "CumSum" else 1)
    return applied_along(call.operator.lower(), x, axis=axis, reverse=backwards)


def _distribution(call: OperatorCall) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    x, axis = call[0], call[0].axis(call.get("axis", -1 if call.opset >= 13 else min(1, call[0].rank - 1)))
    x = x if call.opset >= 13 else reshape(x, (*x.shape[:axis], volume(x.shape[axis:])))
    return reshape(applied_along(_DISTRIBUTIONS[call.operator], x, axis=axis), call[0].shape)


def _global_pool(call: OperatorCall) -> Tensor:
    x, axes = call[0], range(2, call[0].rank)
    if call.operator == "GlobalLpPool":
        return reduced(x, "vector_norm", axes, order=call.get("p", 2))
    return reduced(x, "max" if call.operator == "GlobalMaxPool" else "mean", axes)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], _extreme_index),
    **dict.fromkeys(["CumSum", "CumProd"], _running),
    **dict.fromkeys(_DISTRIBUTIONS, _distribution),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"], _global_pool),
}
