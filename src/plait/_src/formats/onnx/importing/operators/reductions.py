"""Reductions, running sums and the softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import FLOAT64
from plait._src.formats.onnx.importing.arrays import along, arange, flip, full, move_axis, reduced, reshape, unsqueeze
from plait._src.formats.onnx.importing.calls import Call, Converter
from plait._src.formats.onnx.importing.operators.elementwise import cast
from plait._src.formats.onnx.importing.tensors import Tensor, derived, output, retyped, with_static
from plait._src.model.ops.softmaxes import LogSoftmax, Softmax

_Step = Callable[[Tensor], Tensor]


def _same(x: Tensor) -> Tensor:
    return x


def _squared(x: Tensor) -> Tensor:
    return x * x


def root(x: Tensor) -> Tensor:
    """The square root of a sum of squares, with a slope of 0 at 0."""
    return x.select(x.select(x, 1).map("sqrt"), 0)


_REDUCTIONS: dict[str, tuple[_Step, str, _Step]] = {
    **{f"Reduce{name}": (_same, name, _same) for name in ("Sum", "Mean", "Max", "Min", "Prod")},
    "ReduceLogSumExp": (_same, "LogSum", _same),
    "ReduceL1": (lambda x: x.map("Abs"), "Sum", _same),
    "ReduceL2": (_squared, "Sum", root),
    "ReduceSumSquare": (_squared, "Sum", _same),
    "ReduceLogSum": (_same, "Sum", lambda x: x.map("log")),
}
_OF_NOTHING = {"Sum": 0, "Prod": 1, "Mean": math.nan, "Max": -math.inf, "Min": math.inf, "LogSum": -math.inf}


def _reduce(call: Call) -> Tensor:
    x, (before, reduction, after), keep = call[0], _REDUCTIONS[call.operator], bool(call.get("keepdims", 1))
    default = [] if call.get("noop_with_empty_axes", 0) else range(x.rank)
    axes = sorted({x.axis(axis) for axis in call.integers(1, "axes", []) or default})
    if any(x.shape[axis] == 0 for axis in axes):
        if not x.is_real and not math.isfinite(_OF_NOTHING[reduction]):
            raise UnsupportedError("it reduces an empty tensor of whole numbers")
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
        return after(full(shape, _OF_NOTHING[reduction], x.dtype))
    if x.is_real or (reduction in ("Sum", "Max", "Min") and after is _same):
        return after(reduced(before(x), reduction, axes, keep))
    if reduction == "Prod":  # Plait's product goes through logarithms, so it is not quite whole.
        product = reduced(x, reduction, axes, keep)
        return product if product.is_folded else retyped((retyped(product, FLOAT64) + 0.5).map("Floor"), x.dtype)
    return cast(after(reduced(before(retyped(x, FLOAT64)), reduction, axes, keep)), x.dtype)


def _extreme_index(call: Call) -> Tensor:
    x, axis, keep = call[0], call[0].axis(call.get("axis", 0)), bool(call.get("keepdims", 1))
    if call.get("select_last_index", 0):
        return -reduced(flip(x, axis), call.operator.capitalize(), [axis], keep) + (x.shape[axis] - 1)
    return reduced(x, call.operator.capitalize(), [axis], keep)


def _running(call: Call) -> Tensor:
    """Each sum is taken by itself, so the time grows with the square of the length."""
    axis, is_sum = call[0].axis(call.integers(1)[0]), call.operator == "CumSum"
    x, positions = move_axis(call[0], axis, -1), arange(call[0].shape[axis])
    order = ("Greater" if call.get("reverse", 0) else "Less") + ("" if call.get("exclusive", 0) else "Equal")
    terms = positions.map(order, along(positions, 0, 2)).select(unsqueeze(x, x.rank - 1), int(not is_sum))
    totals = reduced(terms, "Sum" if is_sum else "Prod", [x.rank], keep=False)
    if not is_sum and not x.is_real:
        totals = retyped((retyped(totals, FLOAT64) + 0.5).map("Floor"), x.dtype)
    return move_axis(totals, -1, axis)


def _distribution(call: Call) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    x, axis = call[0], call[0].axis(call.get("axis", -1 if call.opset >= 13 else min(1, call[0].rank - 1)))
    x = with_static(x if call.opset >= 13 else reshape(x, (*x.shape[:axis], volume(x.shape[axis:]))), axis)
    if call.operator == "Hardmax":
        marks = along(arange(x.shape[axis]), axis, x.rank).map("Equal", reduced(x, "Argmax", [axis]))
        return reshape(retyped(marks, x.dtype), call[0].shape)
    operation = (Softmax if call.operator == "Softmax" else LogSoftmax)(x.static_axis(axis))
    return reshape(derived(output(operation, x.variable), x.shape, x.dtype, x.batch, x), call[0].shape)


def norm(x: Tensor, power: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if power in (1, 2):
        return total(x.map("Abs")) if power == 1 else root(total(x * x))
    return total(x.map("Abs").map("Pow", power)).map("Pow", 1 / power)


def _global_pool(call: Call) -> Tensor:
    x, axes = call[0], range(2, call[0].rank)
    if call.operator == "GlobalLpPool":
        return norm(x, call.get("p", 2), lambda terms: reduced(terms, "Sum", axes))
    return reduced(x, "Max" if call.operator == "GlobalMaxPool" else "Mean", axes)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], _extreme_index),
    **dict.fromkeys(["CumSum", "CumProd"], _running),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _distribution),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"], _global_pool),
}
